"""Writes a run's files. On every host but the first it writes nothing."""

import contextlib
import csv
import io
import json
import platform
from collections.abc import Callable, Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from dczero.runs import hosts, run_folder
from dczero.runs.checkpoints import Checkpoint, save_checkpoint, save_weights
from dczero.runs.config.loading import dump_document
from dczero.runs.config.train import TrainConfig, reads
from dczero.runs.env_source import env_name, keep_module_checksums
from dczero.runs.figures.learning_curve import draw_learning_curve
from dczero.runs.folder import Damaged, is_recorded, read_stored, remove, store
from dczero.runs.launch import Launch
from dczero.runs.metrics import CLOCKS, Callback, MetricsLog, Row, calling_back, place_of
from dczero.runs.named_arrays import UNREADABLE

LIBRARIES = "dczero", "jax", "jaxlib", "flax", "optax", "mctx", "chex", "rlax", "numpy"


class Recorder:
    """`call_back` gets each row as it first enters `metrics.csv`, as `old_rows` have already."""

    def __init__(
        self,
        launch: Launch,
        log: MetricsLog | None,
        call_back: Callable[[Row], None] | None = None,
        old_rows: Sequence[Row] = (),
    ) -> None:
        self._folder = launch.folder
        self._config = launch.config
        self._log = log
        self._published = published_steps(launch.folder) if log else 0
        self._slowest = published_steps(launch.folder, (run_folder.WEIGHTS, run_folder.RESULTS)) if log else 0
        self._call_back = call_back
        self._logged = _logged_rows(launch.folder, old_rows) if log else set()

    def save(self, checkpoint: Checkpoint) -> None:
        if self._log:
            save_checkpoint(self._folder / run_folder.CHECKPOINTS, checkpoint, self._config)
        self.publish(checkpoint)

    def publish(self, checkpoint: Checkpoint) -> None:
        """Brings the weights and the logs in line with a checkpoint, unless they are ahead of it."""
        furthest = max(tally.steps for tally in checkpoint.tallies)
        is_behind = furthest < self._published or checkpoint.steps < min(self._slowest, self._config.steps)
        if self._log and not is_behind:
            if furthest > self._published or checkpoint.steps > self._slowest:
                remove(self._folder, run_folder.RESULTS)
            save_weights(self._folder, checkpoint)
            self._log.write(checkpoint.rows)
            for row in checkpoint.rows:
                if self._call_back and (place := place_of(row)) not in self._logged:
                    self._logged.add(place)
                    self._call_back({name: value for name, value in row.items() if name not in CLOCKS})

    def finish(self, rows: list[Row], results: dict[str, Any]) -> None:
        if self._log:
            references = {name: mean for name, mean in results["returns"].items() if name != "agent"}
            agent = self._config.agent
            title = env_name(self._config.env)
            draw_learning_curve(self._folder / run_folder.CURVE, rows, references, agent, title)
            store(self._folder, run_folder.RESULTS, json.dumps(results, indent=1, allow_nan=False) + "\n")


@contextlib.contextmanager
def recording(
    launch: Launch,
    steps_done: int,
    callbacks: Sequence[Callback] = (),
    old_rows: Sequence[Row] = (),
) -> Iterator[Recorder]:
    """The caller holds the folder."""
    folder = launch.folder
    if not hosts.is_writer():
        yield Recorder(launch, None)
        return
    # The config comes last: a folder that has one has the environment's data too.
    begun = run_folder.has_begun(folder)
    for name, content in launch.kept_files.items():
        if not (begun and is_recorded(folder, name)):
            store(folder, name, (begun and read_stored(folder, name)) or content)
    keep_module_checksums(folder, launch.source, launch.agent_code)
    _note_versions(folder, steps_done)
    with contextlib.closing(MetricsLog(folder)) as log:
        store(folder, run_folder.CONFIG, _config_file(launch.config))
        with calling_back(callbacks, folder, launch.config) as call_back:
            yield Recorder(launch, log, call_back, old_rows)


def _config_file(config: TrainConfig) -> str:
    """An agent with options of its own gets none of the MuZeros' keys, which would pass for its settings."""
    document = config.model_dump(mode="json")
    if config.agent.takes_options:
        for name, section in document.items():
            if isinstance(section, dict):
                read = {key: value for key, value in section.items() if reads(config.agent, f"{name}.{key}")}
                document[name] = read
        document = {name: section for name, section in document.items() if section != {}}
    return dump_document(document)


def _logged_rows(folder: Path, old_rows: Sequence[Row]) -> set[tuple[int, int]]:
    """Their seeds and steps. After a kill or a damaged checkpoint, the file and the checkpoint differ."""
    try:
        rows = _metrics_rows(run_folder.read_file(folder, run_folder.METRICS) or b"")
    except Damaged:  # the user has deleted it
        return set(map(place_of, old_rows))
    return set(map(place_of, rows))


def _metrics_rows(content: bytes) -> list[Any]:
    return list(csv.DictReader(io.StringIO(content.decode())))


def published_steps(folder: Path, files: Sequence[str] = run_folder.FROM_CHECKPOINT) -> int:
    """How far the run's files say that it has got. Weights and results go by the slowest seed."""
    return max((_steps_in(folder, name) for name in files if (folder / name).exists()), default=0)


def _steps_in(folder: Path, name: str) -> int:
    content = run_folder.required_file(folder, name)
    try:
        if name == run_folder.WEIGHTS:
            return int(np.lib.npyio.NpzFile(io.BytesIO(content))["steps"])
        if name == run_folder.METRICS:
            return max(int(row["step"]) for row in _metrics_rows(content))
        return json.loads(content)["steps"]
    except (*UNREADABLE, TypeError):  # format 1 has no checksums
        raise run_folder.damage(folder, name) from None


def _note_versions(folder: Path, steps_done: int) -> None:
    """Keeps, for each step at which the run began or resumed, what it ran on from there."""
    versions = {"python": platform.python_version()} | {name: metadata.version(name) for name in LIBRARIES}
    stretches = run_folder.read_json(folder, run_folder.VERSIONS) or []
    stretches = [stretch for stretch in stretches if stretch["from_step"] < steps_done]
    stretches.append({"from_step": steps_done, "devices": hosts.describe_devices()} | versions)
    store(folder, run_folder.VERSIONS, json.dumps(stretches, indent=1) + "\n")
