"""Writes a run's files. On every host but the first it writes nothing."""

import contextlib
import json
import platform
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

from dczero.config.loading import dump_config
from dczero.config.train import TrainConfig
from dczero.figures.learning_curve import draw_learning_curve
from dczero.runs import hosts, run_folder
from dczero.runs.checkpoints import Checkpoint, Row, save_checkpoint
from dczero.runs.env_source import Source, env_name, keep_source
from dczero.runs.folder import write_whole
from dczero.runs.metrics import MetricsLog
from dczero.runs.weights_file import save_weights

LIBRARIES = "dczero", "jax", "jaxlib", "flax", "optax", "mctx", "chex", "rlax", "orbax-checkpoint", "numpy"


class Recorder:
    def __init__(self, folder: Path, config: TrainConfig, log: MetricsLog | None) -> None:
        self._folder, self._config, self._log = folder, config, log

    def save(self, checkpoint: Checkpoint, steps: int) -> None:
        """Every host must call this: the state is gathered from all."""
        checkpoint = checkpoint._replace(state=hosts.to_host(checkpoint.state))
        if self._log:
            save_checkpoint(self._folder / run_folder.CHECKPOINTS, checkpoint, self._config.checkpoint.keep)
        self.publish(checkpoint, steps)

    def publish(self, checkpoint: Checkpoint, steps: int) -> None:
        """Brings the weights and the logs in line with a checkpoint."""
        if self._log:
            save_weights(self._folder / run_folder.WEIGHTS, checkpoint.state.weights, steps)
            self._log.write(checkpoint.rows)

    def finish(self, rows: list[Row], results: dict[str, Any]) -> None:
        if self._log:
            references = {name: mean for name, mean in results["returns"].items() if name != "agent"}
            agent, title = self._config.agent, env_name(self._config.env)
            draw_learning_curve(self._folder / run_folder.CURVE, rows, references, agent, title)
            write_whole(self._folder / run_folder.RESULTS, json.dumps(results, indent=1) + "\n")


@contextlib.contextmanager
def recording(folder: Path, config: TrainConfig, source: Source, steps_done: int) -> Iterator[Recorder]:
    """The caller holds the folder."""
    if not hosts.is_writer():
        yield Recorder(folder, config, None)
        return
    # The config comes last: a folder that has one has the environment's data too.
    if not (folder / run_folder.CONFIG).is_file():
        keep_source(folder, source)
    (folder / run_folder.RESULTS).unlink(missing_ok=True)
    _note_versions(folder / run_folder.VERSIONS, steps_done)
    write_whole(folder / run_folder.CONFIG, dump_config(config))
    with contextlib.closing(MetricsLog(folder)) as log:
        yield Recorder(folder, config, log)


def _note_versions(path: Path, steps_done: int) -> None:
    """Keeps, for each step at which the run began or resumed, what it ran on from there."""
    versions = {"python": platform.python_version()} | {name: metadata.version(name) for name in LIBRARIES}
    stretches = json.loads(path.read_bytes()) if path.is_file() else []
    stretches = [stretch for stretch in stretches if stretch["from_step"] < steps_done]
    stretches.append({"from_step": steps_done, "devices": hosts.describe_devices()} | versions)
    write_whole(path, json.dumps(stretches, indent=1) + "\n")
