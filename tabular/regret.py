"""The loop of Algorithms 1 and 2, with the regret of every episode measured on the side.

Episodes run in stretches, each one compiled loop that starts with a refit. A stretch is a tenth of the
episodes before it, so all the refits together read the data about eleven times: cost is linear in K.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as Split

from envs.errors import InputError
from envs.machine import GRAPHS, repeatable_jit
from tabular.episodes import play
from tabular.evaluation import Evaluator
from tabular.learner import Learner
from tabular.plain_learner import PlainLearner, gave_probabilities, traceable

REFIT_GROWTH = 0.1


class Regret(NamedTuple):
    cumulative: np.ndarray  # [seeds, K]
    standard_error: np.ndarray  # [seeds, K], from sampling; 0 with the exact evaluator


class Run(NamedTuple):
    """One seed's progress."""

    key: Array
    state: Any  # the learner's
    regrets: Array  # [K, 2], each episode's regret and the variance of that figure


def measure_regret(
    learner: Learner | list[Learner],
    evaluator: Evaluator | list[Evaluator],
    episodes: int,
    seeds: Sequence[int],
    report: Callable[[int, Any], None] | None = None,
) -> Regret:
    """Runs `learner` once for each seed. Seeds are spread over all local devices.

    Lists give each seed its own learner and evaluator, for models that differ only in their numbers.
    After each stretch, `report` gets the episodes done and the learner's states, stacked over the seeds. The
    next stretch reuses their memory, and spare seeds that fill the last device come last.
    """
    mesh = Mesh(jax.local_devices()[: len(seeds)], "seeds")
    places = np.resize(np.arange(len(seeds)), len(seeds) + -len(seeds) % mesh.size)
    if isinstance(learner, list) and isinstance(evaluator, list):
        each = [(traceable(learner[place]), evaluator[place]) for place in places]
        setting = jax.tree.map(lambda *parts: np.stack(parts), *each)
        axis = 0
    else:
        setting = traceable(cast(Learner, learner)), evaluator
        axis = None
    learners, evaluators = jax.device_put(setting, NamedSharding(mesh, _split(axis)))
    runs = start_runs(learners, np.array(seeds, np.int32)[places], episodes, mesh, axis)
    for first, last in stretches(episodes):
        runs = advance_runs(learners, evaluators, np.int32(first), np.int32(last), runs, mesh, axis)
        if report is not None:
            report(last, jax.block_until_ready(runs).state)
    totals = np.asarray(runs.regrets)[: len(seeds)].cumsum(1, dtype=np.float64)
    if isinstance(learners, PlainLearner) and np.isnan(totals).any():
        raise InputError(
            f"in episode {np.isnan(totals).any((0, 2)).argmax() + 1:,}, `action_probs` did not return "
            "probabilities, which are at least 0 and sum to 1"
        )
    return Regret(totals[..., 0], np.sqrt(totals[..., 1]))


def stretches(episodes: int) -> Iterator[tuple[int, int]]:
    """The first episode of each stretch, from 0, and the first after it."""
    first = 0
    while first < episodes:
        last = min(episodes, first + max(1, int(first * REFIT_GROWTH)))
        yield first, last
        first = last


def _split(axis: int | None) -> Split:
    """Of the learner and the evaluator. `axis` runs over the seeds, and is None if all share one."""
    return Split() if axis is None else Split("seeds")


@functools.partial(repeatable_jit, static_argnums=(2, 3, 4))
def start_runs(learner: Learner, seeds: Array, episodes: int, mesh: Mesh, axis: int | None) -> Run:
    def start(learner: Learner, seed: Array) -> Run:
        return Run(jax.random.key(seed), learner.start(episodes), jnp.zeros((episodes, 2)))

    runs = jax.vmap(start, (axis, 0))(learner, seeds)
    return jax.lax.with_sharding_constraint(runs, NamedSharding(mesh, Split("seeds")))


@functools.partial(repeatable_jit, on_gpu=GRAPHS, static_argnums=(5, 6), donate_argnums=4)
def advance_runs(
    learner: Learner, evaluator: Evaluator, first: Array, last: Array, runs: Run, mesh: Mesh, axis: int | None
) -> Run:
    """One stretch for every seed. Devices exchange nothing."""
    over_seeds = jax.vmap(_run_stretch, (axis, axis, None, None, 0))
    splits = _split(axis), _split(axis), Split(), Split(), Split("seeds")
    over_devices = jax.shard_map(
        over_seeds, mesh=mesh, in_specs=splits, out_specs=splits[-1], check_vma=False
    )
    return over_devices(learner, evaluator, first, last, runs)


def _run_stretch(learner: Learner, evaluator: Evaluator, first: Array, last: Array, run: Run) -> Run:
    refit_key, play_key, evaluation_key = jax.random.split(run.key, 3)
    state = learner.refit(run.state, first, jax.random.fold_in(refit_key, first))
    kept = None if learner.replans else learner.plan(state)

    def run_episode(index: Array, run: Run) -> Run:
        policy = learner.plan(run.state) if kept is None else kept
        episode = play(evaluator.tables, policy, jax.random.fold_in(play_key, index))
        actions = evaluator.tables.reward.shape[2]
        sound = gave_probabilities(policy, episode, actions) if isinstance(learner, PlainLearner) else True
        regret = jnp.stack(evaluator.regret(policy, jax.random.fold_in(evaluation_key, index)))
        regret = jnp.where(sound, regret, jnp.nan)
        return Run(run.key, learner.observe(run.state, episode, index), run.regrets.at[index].set(regret))

    return jax.lax.fori_loop(first, last, run_episode, run._replace(state=state))
