"""A sweep. Each cell is an ordinary folder, filled in a batch or by a command in a process of its own."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from dczero.core.wording import counted
from dczero.experiments.grid import (
    Point,
    distinct_points,
    load_grid,
    refuse_unread_overrides,
    written_settings,
)
from dczero.experiments.regret.config import RegretConfig, check_size
from dczero.experiments.regret.experiment import RegretExperiment
from dczero.experiments.runner import (
    STOP_SIGNALS,
    Cell,
    CellState,
    Status,
    Training,
    raise_failure,
    run_cells,
    survey,
)
from dczero.experiments.together import run_together
from dczero.runs import run_folder
from dczero.runs.config.loading import dump_document, with_values
from dczero.runs.config.train import TrainConfig
from dczero.runs.env_source import source_for_run
from dczero.runs.folder import Damaged, check_folder, claim_folder, folder_kind
from dczero.runs.launch import Launch
from dczero.runs.terminal import Stopped, say
from envs import machine
from envs.errors import InputError

KIND = "sweep"
DCZERO = (sys.executable, "-m", "dczero")
BYTES_FOR_A_JOB = 4 * 10**9  # of memory, by default; larger runs need a lower `--jobs`
_ENVIRONMENT_FILES = {"fit", "model", "factory", "ratings"}  # the keys of `env` that may name one


def sweep(
    config: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    out: str | Path,
    jobs: int | None = None,
) -> list[dict[str, Any]]:
    """`dczero sweep`: starts or resumes the sweep in `out`.

    Args:
        overrides: their keys nest with dots, and a list of values sweeps its key.
        jobs: the most cells that run at once, each in a process. Unset: as for the command.

    Returns:
        Each cell's `folder` and swept `settings`. If a cell fails, the others finish before that is raised.
    """
    if not (jobs is None or (isinstance(jobs, int) and jobs >= 1)):
        raise InputError(f"jobs must be a whole number of at least 1, got {jobs!r}")
    folder = Path(out).expanduser()
    spelled = [
        f"{key}={json.dumps(value, default=_plain, ensure_ascii=False)}"
        for key, value in (overrides or {}).items()
    ]
    points = sweep_points(load_grid(config, spelled), spelled, folder)
    states = survey([SweepCell(point, folder) for point in points])
    run_sweep(states, folder, jobs)
    raise_failure(states)
    return [state.cell.describe() for state in states]


def sweep_points(grid: Sequence[Point], overrides: Sequence[str], folder: Path) -> list[Point]:
    """Those of the grid that get a cell in `folder`. Writes nothing."""
    check_folder(folder, KIND)
    if not folder_kind(folder):  # the command that began a sweep must go on resuming it
        refuse_unread_overrides([point.config for point in grid], overrides)
    points = distinct_points(grid, lambda point: (folder / point.name).is_dir())
    if len(points) < len(grid):
        say(
            f"The {len(grid):,} combinations make {counted(len(points), 'cell')}, since some differ only in "
            "keys that their agent ignores."
        )
    return points


def run_sweep(
    states: Sequence[CellState], folder: Path, jobs: int | None, together: int | None = None
) -> None:
    """Without `jobs` or `together`, an accelerator trains batches, and a CPU has a job for each core."""
    # The jobs of an array share the folder, so it is held only to mark it.
    with claim_folder(folder, KIND, wait=True):
        pass
    cells = {state.index: cast(SweepCell, state.cell) for state in states if state.pending}
    if jobs is None and cells and (together or machine.has_accelerator()):
        for cell in cells.values():
            cell.runs_here = True
        run_together(states, folder, together)
        return
    jobs = jobs or max(1, min(machine.usable_cores(), machine.total_memory() // BYTES_FOR_A_JOB))
    for index, cell in cells.items():
        cell.prefix = f"[{index}] " if min(jobs, len(cells)) > 1 else ""
    run_cells(states, folder, threads=jobs)


class SweepCell(Cell):
    def __init__(self, point: Point, sweep_folder: Path) -> None:
        self.point = point
        self.name = point.name
        self.folder = sweep_folder / point.name
        self.prefix = ""  # of its lines, if other cells share the terminal
        self.runs_here = False  # in this process, which then holds the accelerator
        self._process: subprocess.Popen[bytes] | None = None
        self._is_stopped = False

    def describe(self) -> dict[str, Any]:
        return {"folder": str(self.folder), "settings": self.point.settings}

    def status(self) -> Status:
        config = self.point.config
        if config is None:
            raise InputError(self.point.error)
        if isinstance(config, RegretConfig):
            return RegretExperiment(self.folder, config).status()
        check_folder(self.folder, run_folder.KIND)
        if not run_folder.has_begun(self.folder):
            return "waiting"
        # Refuses a damaged run, and one whose config, model file, ratings or code has changed since.
        launch = Launch.checked(self.folder, config)
        return "finished" if run_folder.is_finished(self.folder, launch.config) else "started"

    def training(self) -> Training | None:
        if not isinstance(config := self.point.config, TrainConfig):
            return None
        _check_same_files(self.folder, config)
        # The file names every key, so it must name the defaults that the run began with.
        return Training(self.folder, run_folder.check_resumable(self.folder, config))

    def run(self) -> None:
        training = self.training()
        config = training.config if training else self.point.config
        assert config is not None
        if self.runs_here:
            self._run_here(config)
        else:
            self._run_command(config)

    def _run_here(self, config: TrainConfig | RegretConfig) -> None:
        from jax.errors import JaxRuntimeError

        from dczero.runs.training_run import run_training

        try:
            if isinstance(config, TrainConfig):
                run_training(Launch.checked(self.folder, config))
            else:
                experiment = RegretExperiment(self.folder, config)
                check_size(config, experiment.model)
                experiment.complete(survey(experiment.cells()))
        except JaxRuntimeError as error:  # such as a lack of memory, which must stop no other cell
            raise OSError(str(error).partition("\n")[0]) from error

    def _run_command(self, config: TrainConfig | RegretConfig) -> None:
        command = "regret" if isinstance(config, RegretConfig) else "train"
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "config.yaml")
            path.write_bytes(dump_document(with_values(written_settings(config))).encode())
            status = self._call([*DCZERO, command, str(path), f"--out={self.folder}"])
        for number in STOP_SIGNALS:
            if status in (-number, 128 + number):
                raise Stopped("run the same command to go on", number)
        if status:
            raise ChildProcessError(f"exit status {status}" if status > 0 else f"killed by signal {-status}")

    def stop(self) -> None:
        self._is_stopped = True
        if self._process:
            # Never SIGINT: a terminal has sent the cell one, and a second would cut its save short.
            self._process.terminate()

    def _call(self, command: list[str]) -> int:
        """The command's exit status. Its output goes to standard error, with the progress."""
        output = subprocess.PIPE if self.prefix else sys.__stderr__
        with subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT) as process:
            self._process = process
            if self._is_stopped:  # while it was starting
                process.terminate()
            for line in process.stdout or ():
                say(self.prefix + line.decode(errors="replace").rstrip())
        return process.returncode


def _check_same_files(run: Path, config: TrainConfig) -> None:
    """Refuses a cell whose fit, model, ratings or code has changed since another cell began with it."""
    named = config.env.model_dump(include=_ENVIRONMENT_FILES)
    for other in sorted(path.parent for path in run.parent.glob(f"*/{run_folder.CONFIG}")):
        with contextlib.suppress(Damaged):
            env = run_folder.stored_config(other).env if folder_kind(other) == run_folder.KIND else None
            if env and env.model_dump(include=_ENVIRONMENT_FILES) == named:
                source_for_run(other, env)
                return


def _plain(value: Any) -> Any:
    """What JSON can spell, for the values that a program is likely to sweep."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, range):
        return list(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise InputError(f"a config cannot hold a value of the type {type(value).__name__}")
