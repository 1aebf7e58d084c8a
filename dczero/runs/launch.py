"""The start of `dczero train`: all that can be checked, or answered, before JAX is loaded."""

from pathlib import Path
from typing import Any, NamedTuple

from dczero.config.train import TrainConfig
from dczero.runs import run_folder
from dczero.runs.env_source import EnvObject, Source, agent_code_for_run, source_files, source_for_run
from dczero.runs.folder import claim_folder
from dczero.runs.repair import repair_files
from dczero.runs.starting_weights import starting_weights
from envs.user_code import UserCode


class Launch(NamedTuple):
    """A run, with what it needs from outside its config."""

    folder: Path
    config: TrainConfig
    source: Source
    agent_code: UserCode | None
    start: bytes | None = None  # the weights of `start_from`

    @classmethod
    def checked(cls, folder: Path, config: TrainConfig, given: EnvObject | None = None) -> "Launch":
        """Writes nothing."""
        config = run_folder.check_resumable(folder, config)
        agent_code = agent_code_for_run(folder, config.agent.name)
        source = given or source_for_run(folder, config.env)
        return cls(folder, config, source, agent_code, starting_weights(folder, config, source))

    @property
    def kept_files(self) -> dict[str, bytes]:
        files = source_files(self.source) | (source_files(self.agent_code) if self.agent_code else {})
        return files | ({run_folder.START: self.start} if self.start else {})

    def finished_results(self) -> dict[str, Any] | None:
        """None if there is training to do. A finished run gets its small files back if they are damaged."""
        results = run_folder.finished_results(self.folder, self.config)
        if results and run_folder.damaged_files(self.folder):
            with claim_folder(self.folder, run_folder.KIND, wait=True):
                repair_files(self.folder, self.kept_files)
        return results
