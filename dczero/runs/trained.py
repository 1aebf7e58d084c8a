"""Training, and trained runs, for use from Python."""

import copy
import functools
import io
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pandas as pd

from dczero.agents.default.agent import DefaultAgent
from dczero.core.rollout import Stream
from dczero.core.trainer import Trainer
from dczero.logs.following import Follower
from dczero.logs.prediction import actor_of, predict_returns
from dczero.logs.reading import Source
from dczero.logs.simulator import FitEnv
from dczero.runs import run_folder
from dczero.runs.building import MakeAgent, agent_maker, build_trainer, trainer_for
from dczero.runs.checkpoints import load_weights, read_weights
from dczero.runs.comparison import check_episodes, compare, reference_returns
from dczero.runs.config.env import EnvConfig
from dczero.runs.config.loading import validate, with_values
from dczero.runs.config.train import AGENTS, MUZEROS, TrainConfig
from dczero.runs.env_building import (
    GYMNASIUM_KEYS,
    build_env,
    changed_config,
    changed_source,
    misfit_for_agent,
)
from dczero.runs.env_source import (
    OBJECT,
    EnvObject,
    check_modules,
    is_gymnasium,
    kept_code,
    kept_source,
    named_after,
)
from dczero.runs.estimating import FittedRun, checked_question
from dczero.runs.launch import Launch, train_config
from dczero.runs.metrics import Callback, checked_callbacks
from dczero.runs.named_arrays import fill_tree, misfit, name_leaves, with_horizon_of
from dczero.runs.server import Player, Server, export_platforms, write_export
from dczero.runs.terminal import say
from dczero.runs.training_run import restore, run_training
from envs.dcmdp import Environment
from envs.errors import InputError
from envs.tracing import told_spec
from envs.user_code import UserCode

if TYPE_CHECKING:
    import gymnasium


def train(
    config: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    out: str | Path,
    env: "Environment | gymnasium.Env | None" = None,
    callbacks: Callback | Iterable[Callback] = (),
) -> "Run":
    """`dczero train`: starts or resumes the run in `out`.

    Args:
        overrides: their keys nest with dots.
        env: takes the place of the config's `env` section. Pass it again to resume or to open the run.
            One of Gymnasium's takes the `env` keys `horizon`, `contexts`, `alpha`, `temperature` and `slate`.
        callbacks: each gets every new row of `metrics.csv` once, as a dict, after the row is saved.
    """
    if not isinstance(config, str | os.PathLike):
        raise InputError('train takes a config first, as in dczero.train("default", env=env, out=folder)')
    given = section = None
    if env is not None:
        given = EnvObject(env)
        keys = with_values(dict(overrides or {})).get("env") or {}
        if keys.keys() - (GYMNASIUM_KEYS if is_gymnasium(env) else set()):
            raise InputError("env.* keys cannot change an environment object; make it as you want it")
        section = keys | {"factory": given.address}
    folder = Path(out).expanduser()
    checked = train_config(config, [dict(overrides or {})], folder, section)
    return train_in(folder, checked, given, checked_callbacks(callbacks))


def train_in(
    folder: Path, config: TrainConfig, given: EnvObject | None = None, callbacks: Sequence[Callback] = ()
) -> "Run":
    launch = Launch.checked(folder, config, given)
    if launch.finished_results():
        return Run(folder, env=given.env if given else None)
    _, env, trainer = run_training(launch, callbacks)
    return Run(folder, _built=(env, trainer))


def clocked_rows(run: "Run") -> list[dict[str, float]]:
    """Those of `metrics.csv` with their clocks, which only a checkpoint keeps."""
    checkpoint = restore(run.folder / run_folder.CHECKPOINTS, run._trainer, run.config)
    return checkpoint.rows if checkpoint else []


class Run:
    """The folder of a training run, finished or not, with the weights that it saved last.

    A run that was trained on an environment object needs it again, as `env`.
    """

    def __init__(
        self,
        folder: str | Path,
        *,
        env: "Environment | gymnasium.Env | None" = None,
        _built: tuple[Environment, Trainer] | None = None,
    ) -> None:
        self.folder = Path(folder).expanduser()
        self.config: TrainConfig = run_folder.stored_config(self.folder)
        if env is not None and not named_after(OBJECT, self.config.env):
            raise InputError(f"{self.folder} keeps its own environment; to play in another, use run.transfer")
        stored = read_weights(self.folder, self.config.seeds)
        self._as_stored = functools.partial(
            run_folder.upgrade(self.folder).player_maker, weights=stored.arrays, version=stored.version
        )
        self._stored_env = run_folder.upgrade(self.folder).environment
        self._env, self._trainer = _built or self._build(env)
        self._trained_in = self._env
        self._make = self._maker(self._env)
        self._told = told_spec(self._env)
        self._searching: dict[int, Trainer] = {}
        self._weights, self.steps = load_weights(self.folder, stored, self._trainer)

    @property
    def env(self) -> Environment:
        """Set it to score the agent and the references in another, of which the agent is told nothing."""
        return self._env

    @env.setter
    def env(self, other: Environment) -> None:
        if is_gymnasium(other):
            other = build_env(self.config.env, EnvObject(other), self._stored_env)
        rule = "run.env must be an Environment with the run's horizon, actions, contexts and observation"
        if not isinstance(other, Environment) or other.spec.horizon != self._env.spec.horizon:
            raise InputError(rule)
        if fault := misfit_for_agent(self._told, self._env, other):
            raise InputError(f"{rule}, but {fault}")
        self._move_to(other, trainer_for(self._trainer.agent, other, self.config))

    def transfer(self, changes: Mapping[str, Any] | Environment, *, tell_agent: bool = False) -> "Run":
        """The same weights in a changed environment. This run and its folder stay as they are.

        Args:
            changes: `env.*` keys, such as {"env.alpha": 0.5}, on top of those in training; or an environment.
            tell_agent: whether the agent gets the new spec: α, η, the bounds, the sizes and the horizon.
        """
        moved = copy.copy(self)
        trained_with = run_folder.stored_config(self.folder)
        if isinstance(changes, Mapping):
            moved.config = changed_config(trained_with, changes)
            source = changed_source(self.folder, trained_with.env, moved.config.env, changes)
        else:
            source = EnvObject(changes)
            kept = trained_with.env.model_dump(include=GYMNASIUM_KEYS) if is_gymnasium(changes) else {}
            moved.config = trained_with.model_copy(update={"env": EnvConfig(factory=source.address, **kept)})
        other = build_env(moved.config.env, source, self._stored_env)
        if tell_agent:
            trainer = build_trainer(moved.config, other, self._maker(other), learns=False)
            needed = {"weights": trainer.shapes().weights}
            arrays = with_horizon_of(needed, name_leaves({"weights": self._weights}))
            if fault := misfit(arrays, needed):
                raise InputError(f"the run's weights do not fit an agent for this environment: {fault}")
            moved._weights = fill_tree(needed, arrays, len(trainer.seeds))["weights"]
            moved._told, moved._make = told_spec(other), self._maker(other)
        elif fault := misfit_for_agent(self._told, self._env, other):
            raise InputError(
                f"the agent cannot play in this environment, since {fault}; with --tell-agent "
                "(tell_agent=True) it can, if its weights fit"
            )
        else:
            trainer = trainer_for(self._trainer.agent, other, moved.config)
            if other.spec.horizon > self._told.horizon:
                say(f"warning: the agent is not told that episodes go on past step {self._told.horizon:,}")
        moved._move_to(other, trainer)
        return moved

    @functools.cached_property
    def metrics(self) -> pd.DataFrame:
        return pd.read_csv(io.BytesIO(run_folder.required_file(self.folder, run_folder.METRICS)))

    def evaluate(
        self,
        episodes: int = 1000,
        seed: int = 0,
        simulations: int | None = None,
        *,
        report: Callable[[int], None] | None = None,
    ) -> dict[str, Any]:
        """What `dczero evaluate --json` prints. `report` is told how many episodes have been played."""
        agent, references = self.episode_returns(episodes, seed, simulations, report)
        return (
            {"steps": self.steps}
            | compare(self._env, references, agent)
            | self.predicted(episodes, seed, simulations)
        )

    def episode_returns(
        self,
        episodes: int,
        seed: int = 0,
        simulations: int | None = None,
        report: Callable[[int], None] | None = None,
    ) -> tuple[dict[int, np.ndarray], dict[str, np.ndarray]]:
        """The returns, [episodes], of each of the run's seeds and of each reference, on the same episodes.

        `seed` chooses the episodes, and `simulations` replaces the search's budget of the paper's agents.
        """
        check_episodes(episodes, seed)
        trainer = self._trainer if simulations is None else self._searching_with(simulations)
        measures = trainer.evaluate(trainer.place(self._weights), episodes, Stream.TESTING, seed, report)
        references = reference_returns(self._env, episodes, Stream.TESTING, seed)
        return dict(zip(self.config.seeds, measures["return"], strict=True)), references

    def estimate(
        self,
        log: Source,
        seed: int | None = None,
        *,
        share: float | None = None,
        carry_over: int | None = None,
        additive: bool = False,
        **columns: str | None,
    ) -> dict[str, Any]:
        """`dczero estimate`, for one of the run's seeds: what `--json` prints. The keywords are its flags."""
        return fitted_run(self, seed).estimate(log, checked_question(share, carry_over, additive), columns)

    def advise(
        self,
        log: Source,
        seed: int | None = None,
        *,
        policy: str | None = None,
        top: int | None = None,
        **columns: str | None,
    ) -> pd.DataFrame:
        """The table that `dczero advise` writes. The keywords are its flags."""
        return fitted_run(self, seed).advise(log, policy, top, columns)

    def player(self, seed: int | None = None) -> Player:
        """The agent that one of the run's seeds trained; by default the first."""
        return Player(self._trainer.agent, self._weights_of(seed), self._trainer.env)

    def server(self, seed: int | None = None) -> Server:
        """The same agent as a pure function for many users at once."""
        return Server(self._trainer.agent, self._weights_of(seed), self._trainer.env)

    def export(
        self, path: str | Path, seed: int | None = None, platforms: Sequence[str] | None = None
    ) -> None:
        """`dczero export`: writes the server to a file that runs without this package."""
        write_export(Path(path).expanduser(), self.server(seed), self._env, export_platforms(platforms))

    def predicted(self, episodes: int, seed: int, simulations: int | None) -> dict[str, Any]:
        """For a run in a fit, the entry `predicted` of `evaluate`. For any other, nothing."""
        if not isinstance(self._env, FitEnv):
            return {}
        trainer = self._trainer if simulations is None else self._searching_with(simulations)
        return predict_returns(self._env, episodes, seed, actor_of(trainer), self._weights)

    def _weights_of(self, seed: int | None) -> Any:
        seeds = self.config.seeds
        if seed is not None and seed not in seeds:
            raise InputError(f"{self.folder} has no seed {seed}; it has {', '.join(map(str, seeds))}")
        return jax.tree.map(lambda part: part[0 if seed is None else seeds.index(seed)], self._weights)

    def _move_to(self, env: Environment, trainer: Trainer) -> None:
        self._env = env
        self._trainer = trainer
        self._searching = {}

    def _agent_code(self) -> UserCode | None:
        name = self.config.agent.name
        return None if name in AGENTS else kept_code(self.folder, "agent.name", name)

    def _maker(self, env: Environment) -> MakeAgent:
        return self._as_stored(agent_maker(env, self._agent_code()), env)

    def _build(self, given: Any) -> tuple[Environment, Trainer]:
        config = self.config
        source = kept_source(self.folder, config.env) if given is None else EnvObject(given)
        check_modules(self.folder, source, self._agent_code())
        env = build_env(config.env, source, self._stored_env)
        return env, build_trainer(config, env, self._maker(env), learns=False)

    def _searching_with(self, simulations: int) -> Trainer:
        is_default = isinstance(self._trainer.agent, DefaultAgent)
        if is_default or self.config.agent.name not in MUZEROS or self._told.slate_size > 1:
            agent = "the agent of `default`" if is_default else self.config.agent.name
            raise InputError(f"{agent} has no search tree here, so leave out --simulations (simulations=)")
        if simulations in self._searching:
            return self._searching[simulations]
        config = validate(
            TrainConfig, with_values(self.config.model_dump(), {"search.simulations": simulations})
        )
        trainer = trainer_for(self._make(config, self._told), self._env, config)
        self._searching = {simulations: trainer}
        return trainer


def fitted_run(run: Run, seed: int | None) -> FittedRun:
    """One seed of a run that was trained in a fit, as estimates and advice need it."""
    if not isinstance(run._env, FitEnv) or run.config.agent.is_oracle:
        raise InputError("this needs a run that was trained with env.fit, and is no oracle")
    agent = Follower.of_agent(run._trainer.agent, run._weights_of(seed))
    config = run.config.model_copy(update={"seeds": (run.config.seeds[0] if seed is None else seed,)})
    folder = run.folder if run._env is run._trained_in else None
    return FittedRun(folder, config, run.steps, run._env, agent, run._agent_code)
