"""The cells of `dczero sweep`. Each is an ordinary folder, filled by a command in a process of its own."""

import contextlib
import functools
import json
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import IO, Any

import psutil

from dczero.config.grid import Point
from dczero.config.loading import dump_config
from dczero.config.regret import RegretConfig
from dczero.config.train import TrainConfig
from dczero.experiments.regret.folder import RegretFolder
from dczero.experiments.runner import POLL_SECONDS, STOP_SIGNALS, Cell, Status
from dczero.runs import run_folder
from dczero.runs.env_source import source_for_run
from dczero.runs.folder import Damaged, check_folder, folder_kind
from dczero.runs.launch import Launch
from dczero.runs.terminal import Stopped, say
from dczero.tabular_models import build_model
from envs.errors import InputError

KIND = "sweep"
DCZERO = (sys.executable, "-m", "dczero")


class SweepCell(Cell):
    in_process = False

    def __init__(self, point: Point, sweep: Path) -> None:
        self.point, self.name, self.folder = point, point.name, sweep / point.name
        self.bytes_now = self.peak_bytes = 0
        self.prefix = ""  # of its lines, if other cells share the terminal
        self._stop = threading.Event()
        self._began_at: int | None = None  # the iteration

    @functools.cached_property
    def kind(self) -> str:
        """The same for cells that differ only in real numbers, and so need the same memory."""
        config = self.point.config
        if not isinstance(config, TrainConfig):
            return self.name
        settings = config.model_dump(mode="json")
        if config.agent.name == "ppo":
            settings["agent"]["options"] = _without_real_numbers(settings["agent"]["options"])
        return json.dumps(_without_real_numbers(settings))

    def stop(self) -> None:
        self._stop.set()

    def shows_its_needs(self) -> bool:
        """Whether it has trained for an iteration, and on the CPU: processes cannot share an accelerator."""
        if self._began_at is None or self._saved_iteration() <= self._began_at:
            return False
        with contextlib.suppress(OSError, ValueError):
            return json.loads((self.folder / run_folder.VERSIONS).read_bytes())[-1]["devices"].endswith("CPU")
        return False

    def describe(self) -> dict[str, Any]:
        return {"folder": str(self.folder), "settings": self.point.settings}

    def status(self) -> Status:
        config = self.point.config
        if config is None:
            raise InputError(self.point.error)
        if isinstance(config, RegretConfig):
            return RegretFolder(self.folder, config, build_model(config.env)).status()
        return _training_status(self.folder, config)

    def run(self) -> None:
        config = self.point.config
        assert config is not None
        if isinstance(config, TrainConfig):
            _check_same_files(self.folder, config)
            # The file names every key, so it must name the defaults that the run began with.
            config = run_folder.check_resumable(self.folder, config)
        self.fill(config)

    def fill(self, config: TrainConfig | RegretConfig) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "config.yaml")
            path.write_bytes(dump_config(config).encode())
            command = "regret" if isinstance(config, RegretConfig) else "train"
            self._began_at = self._saved_iteration()
            status = self._call([*DCZERO, command, str(path), f"--out={self.folder}"])
        for number in STOP_SIGNALS:
            if status in (-number, 128 + number):
                raise Stopped("run the same command to go on", number)
        if status:
            raise ChildProcessError(f"exit status {status}" if status > 0 else f"killed by signal {-status}")

    def _call(self, command: list[str]) -> int:
        """The command's exit status. Its output goes to standard error, with the progress."""
        output = subprocess.PIPE if self.prefix else 2
        with psutil.Popen(command, stdout=output, stderr=subprocess.STDOUT) as process:
            relay = threading.Thread(target=_relay, args=(process.stdout or (), self.prefix))
            relay.start()
            try:
                while process.poll() is None and not self._stop.wait(POLL_SECONDS):
                    with contextlib.suppress(psutil.Error):
                        self.bytes_now = process.memory_info().rss
                    self.peak_bytes = max(self.peak_bytes, self.bytes_now)
            finally:
                # Never SIGINT: a terminal has sent the cell one, and a second would cut its save short.
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.terminate()
                relay.join()
            return int(process.wait())

    def _saved_iteration(self) -> int:
        names = [path.name for path in (self.folder / run_folder.CHECKPOINTS).glob("*")]
        return max([0, *map(int, filter(str.isdecimal, names))])


def _training_status(run: Path, config: TrainConfig) -> Status:
    check_folder(run, run_folder.KIND)
    if not run_folder.has_begun(run):
        return "waiting"
    # Refuses a run whose config, model file, ratings or code has changed since.
    launch = Launch.checked(run, config)
    # `dczero train` writes missing results anew.
    return (
        "finished"
        if run_folder.is_finished(run, launch.config) and not run_folder.damaged_files(run)
        else "started"
    )


def _check_same_files(run: Path, config: TrainConfig) -> None:
    """Refuses a cell whose fit, model, ratings or code has changed since another cell began with it."""
    named = {"fit", "model", "factory", "ratings"}
    for other in sorted(path.parent for path in run.parent.glob(f"*/{run_folder.CONFIG}")):
        with contextlib.suppress(Damaged):
            env = run_folder.stored_config(other).env if folder_kind(other) == run_folder.KIND else None
            if env and env.model_dump(include=named) == config.env.model_dump(include=named):
                source_for_run(other, env)
                return


def _relay(lines: IO[bytes], prefix: str) -> None:
    for line in lines:
        say(prefix + line.decode(errors="replace").rstrip())


def _without_real_numbers(settings: Any) -> Any:
    if isinstance(settings, dict):
        # Users' own options may set any size.
        kept = "options", "replay_megabytes"
        return {key: part if key in kept else _without_real_numbers(part) for key, part in settings.items()}
    return None if isinstance(settings, float) else settings
