"""`dczero.estimate`: a policy's worth on the real users of a log."""

import copy
import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dczero.agent import Choice
from dczero.config.loading import read_config, validate, with_overrides
from dczero.config.train import TrainConfig
from dczero.history.events import take
from dczero.logs.ensemble import Past
from dczero.logs.evidence import weigh_evidence
from dczero.logs.following import Follower, Turn
from dczero.logs.judging import InPython, Judge
from dczero.logs.reading import Source, read_log
from dczero.logs.simulator import FitEnv
from dczero.runs.comparison import Policy, checked_choice
from dczero.runs.env_building import build_env
from dczero.runs.env_source import load_source
from dczero.runs.terminal import say
from envs.dcmdp import Environment, Observation
from envs.errors import InputError

COLUMN_FLAGS = (
    "user",
    "action",
    "response",
    "episode",
    "time",
    "propensity",
    "slate",
    "position",
    "time_format",
    "blank",
)


def estimate(
    policy: Policy | str,
    env: Environment | Mapping[str, Any] | str | Path,
    log: Source,
    *,
    memory: Any = None,
    jit: bool = True,
    **columns: str | None,
) -> dict[str, Any]:
    """What `dczero estimate --json` prints, with the policy in the place of the agent.

    Args:
        policy: as for `dczero.evaluate`, or the name of one of the fit's references. In place of an action it
            may return each action's chance, which gives narrower intervals than a draw does.
        env: a fit as an environment, such as `run.env`; its `env.*` keys as a dict; or a config's path.
        memory: what the policy starts each episode with, or a function from the first observation to that.
        jit: whether the policy is a pure JAX function.
        columns: the command's flags, such as `propensity`, where they differ from the fit's.
    """
    if isinstance(env, Mapping | str | os.PathLike):
        document = with_overrides({}, dict(env)) if isinstance(env, Mapping) else read_config(env)
        config = validate(TrainConfig, document).env
        env = build_env(config, load_source(config))
    if not isinstance(env, FitEnv):
        raise InputError("an estimate needs a fit as its environment, such as that of a run with env.fit")
    if isinstance(policy, str):
        if policy not in env.references():
            raise InputError(f"the fit has no policy {policy[:40]!r}; it has {', '.join(env.references())}")
        return estimate_with(Follower.of_reference(env, policy), env, log, columns)
    first_memory = memory if callable(memory) else lambda seen: copy.deepcopy(memory)
    if not jit:
        return estimate_with(functools.partial(_ask_in_python, policy, first_memory), env, log, columns)

    def act(memory: Any, past: Past, seen: Observation, key: Array) -> tuple[Choice, Any]:
        if env.spec.slate_size > 1:
            slate, memory = checked_choice(env.spec, policy, memory, seen, key)
            return Choice(slate), memory
        probs, memory = _chances(policy(memory, seen, key), env.spec.num_actions)
        return Choice(jax.random.categorical(jax.random.fold_in(key, 1), jnp.log(probs)), probs), memory

    follower = Follower(lambda past, seen: jax.tree.map(jnp.asarray, first_memory(seen)), act)
    try:
        return estimate_with(follower, env, log, columns)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise InputError(
            "the policy cannot be compiled by JAX; pass jit=False to call it from Python"
        ) from error


def estimate_with(
    policy: Follower | InPython, env: FitEnv, source: Source, flags: Mapping[str, str | None]
) -> dict[str, Any]:
    for name in flags.keys() - set(COLUMN_FLAGS):
        raise InputError(f"an estimate takes no `{name}`; it takes {', '.join(COLUMN_FLAGS)}")
    fit = env.description
    log = read_log(source, fit.columns.but_for(flags), say, vocabulary=fit.vocabulary)
    with jax.default_matmul_precision("highest"):
        return weigh_evidence(Judge(env, policy), log, say)


def _chances(result: Any, actions: int, numpy: Any = jnp) -> tuple[Any, Any]:
    """Of each action, and the memory. What is neither an action nor chances becomes NaN."""
    if not (isinstance(result, tuple) and len(result) == 2):
        raise InputError("the policy must return (action, memory)")
    answer = numpy.asarray(result[0])
    if answer.shape == () and numpy.issubdtype(answer.dtype, numpy.integer):
        answer = numpy.arange(actions) == answer
    if answer.shape != (actions,):
        raise InputError(
            f"the policy must give one whole number, or {actions} chances, got {list(answer.shape)}"
        )
    return numpy.where((abs(answer.sum() - 1) < 1e-3) & (answer.min() >= 0), answer, numpy.nan), result[1]


def _ask_in_python(
    policy: Policy, first_memory: Callable[[Observation], Any], env: FitEnv, turns: Turn
) -> np.ndarray:
    actions, random = np.arange(env.spec.num_actions), np.random.default_rng(0)
    found = np.zeros((len(turns.action), 1 + env.spec.slate_size), np.float32)
    for row in range(len(found)):
        turn = take(turns, row)
        if turn.event.first:
            uses = np.zeros(len(actions))
        if turn.is_shown:
            shared = np.zeros(0) if turn.event.covariates is None else turn.event.covariates
            fields = {"shared": shared.astype(np.float32), "action_features": env.file.arrays.get("items")}
            seen = Observation(**fields | turn.seen | {"available": uses < env.limits})
            if seen.step == 0:
                memory = first_memory(seen)
            key = jax.random.key(turn.draw)
            if env.spec.slate_size > 1:
                found[row, 1:] = checked_choice(env.spec, policy, copy.deepcopy(memory), seen, key)[0]
            else:
                probs = _chances(policy(copy.deepcopy(memory), seen, key), len(actions), np)[0]
                found[row] = probs[turn.action], np.argmax(np.cumsum(probs) > random.random() * probs.sum())
            taken = np.isin(actions, turn.action)
            memory = policy(
                memory, seen._replace(available=taken | (taken.sum() < env.spec.slate_size)), key
            )[1]
        uses += np.isin(actions, turn.event.action)
    return found
