"""The start of `dczero train`: all that can be checked, or answered, before JAX is loaded."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dczero.logs.fit_file import FitFile
from dczero.runs import run_folder
from dczero.runs.config.loading import (
    flatten,
    is_shipped_config,
    read_config,
    validate,
    with_overrides,
    with_values,
)
from dczero.runs.config.train import AgentConfig, TrainConfig, reads, refuse_ignored_keys
from dczero.runs.env_source import (
    EnvObject,
    Source,
    agent_code_for_run,
    check_modules,
    check_same_ids,
    kept_fit,
    source_files,
    source_for_run,
)
from dczero.runs.terminal import say
from envs.documents import key_name
from envs.errors import InputError
from envs.user_code import UserCode

# Earlier releases wrote every key to a run's `config.yaml` and to a search's `best.yaml`.
_IN_EVERY_DUMP = {"seeds", "steps", "network", "ensemble", "search", "learner", "optimizer", "checkpoint"}


def train_config(
    source: str | Path, overrides: Sequence[dict[str, Any]], folder: Path, env: dict[str, Any] | None = None
) -> TrainConfig:
    """The config of the run in `folder`, from a file or a shipped name. `env` replaces its section."""
    written = read_config(source)
    document = with_overrides(written, *overrides)
    if "sweep" in document:
        raise InputError(f"{source} has a `sweep` section; run it with `dczero sweep`")
    if env is not None:
        document["env"] = env
    config = validate(TrainConfig, document)
    # Earlier releases took such keys, and the command that began a run must go on resuming it.
    if config.agent.takes_options and not run_folder.has_begun(folder):
        refuse_ignored_keys(config.agent, flatten(with_values(*overrides)))
        if not is_shipped_config(source):
            _check_keys_of_a_file(source, written, config)
    return config


def _check_keys_of_a_file(source: str | Path, written: dict[str, Any], config: TrainConfig) -> None:
    """A file may serve several agents, so a key is refused only where the file means it for this one."""
    agent = config.agent
    sections = written.get("per_agent") or {}
    refuse_ignored_keys(agent, flatten(with_values(sections.get(key_name(agent.name)) or {})))

    defaults = flatten(TrainConfig().model_dump())
    values = flatten(config.model_dump())
    changed = [key for key in flatten(written) if key in defaults and values[key] != defaults[key]]
    if _is_named_in(written, agent) and not written.keys() >= _IN_EVERY_DUMP:
        refuse_ignored_keys(agent, changed)
    elif ignored := [key for key in changed if not reads(agent, key)]:
        say(f"warning: {agent.name} does not read {', '.join(ignored)}, which {source} sets")


def _is_named_in(written: dict[str, Any], agent: AgentConfig) -> bool:
    return key_name(str(flatten(written).get("agent.name"))) == key_name(agent.name)


class Launch(NamedTuple):
    """A run, with what it needs from outside its config."""

    folder: Path
    config: TrainConfig
    source: Source
    agent_code: UserCode | None
    start: bytes | None = None  # the weights of `start_from`

    @classmethod
    def checked(cls, folder: Path, config: TrainConfig, given: EnvObject | None = None) -> "Launch":
        """Refuses a folder that is damaged, or holds another run or other code. Writes nothing."""
        config = run_folder.check_resumable(folder, config)
        if run_folder.has_begun(folder):
            run_folder.check_sound(folder)
        agent_code = agent_code_for_run(folder, config.agent.name)
        source = given or source_for_run(folder, config.env)
        check_modules(folder, source, agent_code)
        return cls(folder, config, source, agent_code, starting_weights(folder, config, source))

    @property
    def kept_files(self) -> dict[str, bytes]:
        files = source_files(self.source)
        if self.agent_code:
            files |= source_files(self.agent_code)
        if self.start:
            files[run_folder.START] = self.start
        return files

    def finished_results(self) -> dict[str, Any] | None:
        """None if there is training to do."""
        return run_folder.finished_results(self.folder, self.config)


def starting_weights(folder: Path, config: TrainConfig, source: Source) -> bytes | None:
    """As a weights file. A run that has begun goes on with its copy, whatever became of the other run."""
    if config.start_from is None:
        return None
    if run_folder.has_begun(folder):
        return run_folder.required_file(folder, run_folder.START)

    from dczero.runs.checkpoints import read_weights

    other = Path(config.start_from).expanduser()
    try:
        trained_with = run_folder.stored_config(other)
        if isinstance(source, FitFile) and trained_with.env.fit:
            check_same_ids(kept_fit(other), source)
        return read_weights(other, trained_with.seeds).to_bytes()
    except InputError as error:
        raise InputError(f"start_from: {error}") from None
