"""Shows a policy what happened in a log, row by row, and asks what it would do."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from dczero.core.agent import Agent, Choice
from dczero.logs.ensemble import Past
from dczero.logs.log import Log
from dczero.logs.models.events import CHUNK_ROWS, Events, at_start_of_moment, in_chunks, take
from dczero.logs.simulator import FitEnv
from envs.dcmdp import Observation
from envs.machine import repeatable_jit, usable_cores

_STEPS_AT_ONCE = 32  # of each lane, where there are several
_MOST_THREADS, _ROWS_FOR_THREADS = 4, 100_000  # one program is too small for several cores


class Follower(NamedTuple):
    """A policy. Beside an observation, it gets what the fit remembers of the real rows."""

    first_memory: Callable[[Past, Observation], Any]
    act: Callable[[Any, Past, Observation, Array], tuple[Choice, Any]]
    knows_horizon: bool = True  # then it was made for episodes no longer than the environment's

    @classmethod
    def of_agent(cls, agent: Agent, weights: Any) -> "Follower":
        weights = jax.device_put(weights)

        def act(memory: Any, past: Past, seen: Observation, key: Array) -> tuple[Choice, Any]:
            return agent.with_fits_past(past).act(weights, memory, seen, key, jnp.bool_(False))

        return cls(lambda past, seen: agent.with_fits_past(past).first_memory(weights, seen), act)

    @classmethod
    def of_reference(cls, env: FitEnv, name: str) -> "Follower":
        """Its estimate `q` is the expected reward for `myopic`, and else each action's chance.

        For a slate it is the scores of `reference_scores`.
        """

        def act(memory: None, past: Past, seen: Observation, key: Array) -> tuple[Choice, None]:
            scores = env.reference_scores(name, past)
            offered = jnp.where(True if seen.available is None else seen.available, scores, -jnp.inf)
            action = env.reference_choice(name, offered, key)
            if name == "myopic" or action.ndim:
                return Choice(action, None, {"q": scores}), None
            return Choice(action, jax.nn.softmax(offered), {"q": jax.nn.softmax(scores)}), None

        return cls(lambda past, seen: None, act)


class Turn(NamedTuple):
    """A row of the log or a whole slate, or a question about the present. Each field starts with [N]."""

    event: Events
    seen: dict[str, Any]  # the fields of the observation before it that tell of the last step
    action: Any  # as the policy is shown it
    is_shown: Any  # whether it becomes a step in the policy's memory
    is_asked: Any
    draw: Any  # seeds the policy's random choice
    given: Any = None  # for whoever asks


# From the policy's choice among some available actions, all that are, the fit's past, the turn and whatever
# is the same for all turns, to some numbers.
Ask = Callable[[Callable[[Array], Choice], Array, Past, Turn, Any], Array]


def is_step(log: Log) -> np.ndarray:
    """[N]. A response that the system imposed is none. One that the fit lacks is, or the rest are biased."""
    response = log.events.response.reshape(len(log), -1).max(1) - len(log.vocabulary.responses)
    return (response < 0) | (response >= len(log.vocabulary.given))


def turns_of(env: FitEnv, follower: Follower, log: Log, is_shown: np.ndarray, is_asked: np.ndarray) -> Turn:
    """What a turn shows depends on earlier rows alone, so advice and estimates are of the same policy."""
    events, horizon = log.events, env.spec.horizon
    counts = env.ensemble.counts + env.ensemble.counts.sum(0) / env.ensemble.counts.sum()
    # An observation can name only the fit's actions, so the one with the most usual responses stands in.
    usual = np.abs(counts / counts.sum(1, keepdims=True) - counts.sum(0) / counts.sum()).sum(1).argmin()
    action = np.where(events.action < len(counts), events.action, usual).astype(np.int32)
    step = pd.Series(is_shown).groupby(np.cumsum(events.first)).cumsum().to_numpy() - is_shown
    draw = pd.util.hash_array(log.users)[log.user].astype(np.uint32) + step.astype(np.uint32)
    if follower.knows_horizon:
        # At its last step an agent invests in nothing, so past that it always has half a horizon left.
        step = np.where(step < horizon, step, horizon // 2)
        if horizon == 1:  # it has never seen a history
            events = events._replace(first=np.ones(len(log), bool), gap=np.ones(len(log), np.float32))

    latest = np.roll(np.maximum.accumulate(np.where(is_shown, np.arange(len(log)), 0)), 1)
    response = np.where(events.response < counts.shape[1], events.response, -1)
    action = np.where(response < 0, -1, action) if action.ndim > 1 else action
    last_action, last_context = (np.where(step > 0, part[latest].T, -1).T for part in (action, response))
    seen = jax.tree.map(np.int32, {"last_action": last_action, "last_context": last_context, "step": step})
    paid = np.where(last_action >= 0, env.rewards[last_action, last_context], 0)
    seen["last_reward"] = paid.reshape(len(log), -1).sum(1, np.float32)
    return Turn(events, seen, action, is_shown, is_asked, draw)


def only(env: FitEnv, action: Array) -> Array:
    """A policy may remember its own choice, so where another was taken it is offered only that."""
    taken = jnp.isin(jnp.arange(env.spec.num_actions), action)
    return taken | (taken.sum() < env.spec.slate_size)


def mention_unknowns(log: Log, say: Callable[[str], None]) -> None:
    vocabulary = log.vocabulary
    if new := np.count_nonzero(log.events.action >= len(vocabulary.actions)):
        say(f"rows with an action that the fit lacks, which count as an unknown item: {new:,}")
    if new := np.count_nonzero(log.events.response >= len(vocabulary.responses + vocabulary.given)):
        say(f"warning: rows with a response that the fit lacks, which the agent cannot be shown: {new:,}")


class Walk:
    """Episodes take turns in some lanes, so the time follows the rows, however they are shared out.

    The order within a moment is unknown, so the policy chooses for all its rows from what came before it.
    """

    def __init__(self, env: FitEnv, follower: Follower, ask: Ask, lanes: int = 1) -> None:
        self._env, self._follower, self._ask, self._lanes = env, follower, ask, lanes
        self._begin = repeatable_jit(self._first_carry, static_argnums=2)
        self._scan = repeatable_jit(self._scan_lanes)

    def __call__(self, turns: Turn, common: Any = None) -> np.ndarray:
        """[N, K], what `ask` gave for each turn that is asked, and 0 for the others."""
        count = len(turns.action)
        threads = min(usable_cores(), _MOST_THREADS) if self._lanes > 1 and count > _ROWS_FOR_THREADS else 1
        lanes = self._lanes * threads
        starts = np.flatnonzero(turns.event.first)
        firsts = starts[np.searchsorted(starts, np.arange(lanes) * count // lanes, "right") - 1]
        lengths = np.diff(firsts, append=count)
        places = np.arange(lengths.max())[:, None]
        groups = np.hsplit(np.minimum(firsts + places, count - 1), threads)
        size = _STEPS_AT_ONCE if self._lanes > 1 else CHUNK_ROWS
        past = self._env.first_past(self._env.ensemble.tally.empty_for(turns.event))

        def walk(rows: np.ndarray) -> np.ndarray:
            with jax.default_matmul_precision("highest"):
                carry = self._begin(past, take(turns, 0), not turns.event.gap.all())
                return in_chunks(
                    lambda carry, rows: self._scan(carry, take(turns, rows), common), carry, rows, size
                )

        if threads == 1:
            found = walk(groups[0])
        else:
            walk(groups[0][: 2 * size])  # which compiles, and so runs alone
            with ThreadPoolExecutor(threads) as pool:
                found = np.hstack(list(pool.map(walk, groups)))
        return found.swapaxes(0, 1)[(places < lengths).T]

    def _first_carry(self, past: Past, turn: Turn, has_ties: bool) -> Any:
        memory = self._follower.first_memory(past, self._observation(past, turn.seen))
        carry = memory, past, (memory, past, turn.seen, turn.draw) if has_ties else None
        return jax.tree.map(lambda part: jnp.broadcast_to(part, (self._lanes, *jnp.shape(part))), carry)

    def _scan_lanes(self, carry: Any, turns: Turn, common: Any) -> tuple[Any, Array]:
        def lane(carry: Any, turns: Turn) -> tuple[Any, Array]:
            return jax.lax.scan(functools.partial(self._turn, common), carry, turns)

        if self._lanes > 1:
            return jax.vmap(lane, (0, 1), (0, 1))(carry, turns)
        # Alone, a lane skips what a turn does not need.
        carry, found = lane(take(carry, 0), take(turns, (slice(None), 0)))
        return take(carry, None), found[:, None]

    def _turn(self, common: Any, carry: tuple[Any, Past, Any], turn: Turn) -> tuple[Any, Array]:
        env, follower = self._env, self._follower
        memory, past, at_moment = carry
        past = env.seeing(env.ensemble.begun(past, turn.event.first), turn.event.covariates)
        seen = self._observation(past, turn.seen)
        memory = jax.lax.cond(seen.step == 0, lambda: follower.first_memory(past, seen), lambda: memory)
        known = at_start_of_moment(turn.event, at_moment, (memory, past, turn.seen, turn.draw))

        @jax.jit  # so that it is traced once
        def answer() -> Array:
            memory, past, fields, draw = known
            past = env.seeing(past, turn.event.covariates)
            seen = self._observation(past, fields)

            def choose(available: Array) -> Choice:
                return follower.act(memory, past, seen._replace(available=available), jax.random.key(draw))[0]

            assert seen.available is not None
            return self._ask(choose, seen.available, past, turn, common)

        def remember() -> Any:
            shown = seen._replace(available=only(env, turn.action))
            return follower.act(memory, past, shown, jax.random.key(turn.draw))[1]

        following = jax.lax.cond(turn.is_shown, remember, lambda: memory)
        found = jax.lax.cond(turn.is_asked, answer, lambda: jnp.zeros_like(answer.eval_shape()))
        return (following, env.after_event(past, turn.event), at_moment and known), found

    def _observation(self, past: Past, fields: dict[str, Any]) -> Observation:
        seen = self._env.view(past)._replace(**fields)
        every = jnp.ones(self._env.spec.num_actions, bool)
        return seen._replace(available=every) if seen.available is None else seen
