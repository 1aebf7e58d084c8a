"""Shows a policy what happened in a log, row by row, and asks what it would do."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from dczero.agent import Agent, Choice
from dczero.history.events import CHUNK_ROWS, Events, in_chunks, take
from dczero.logs.ensemble import Past
from dczero.logs.log import Log
from dczero.logs.simulator import FitEnv
from envs.dcmdp import Observation

_STEPS_AT_ONCE = 32  # of each lane, where there are several


class Follower(NamedTuple):
    """A policy. Beside an observation, it gets what the fit remembers of the real rows."""

    first_memory: Callable[[Past, Observation], Any]
    act: Callable[[Any, Past, Observation, Array], tuple[Choice, Any]]

    @classmethod
    def of_agent(cls, agent: Agent, weights: Any) -> "Follower":
        weights = jax.device_put(weights)

        def act(memory: Any, past: Past, seen: Observation, key: Array) -> tuple[Choice, Any]:
            return agent.with_fits_past(past).act(weights, memory, seen, key, jnp.bool_(False))

        return cls(lambda past, seen: agent.with_fits_past(past).first_memory(weights, seen), act)

    @classmethod
    def of_reference(cls, env: FitEnv, name: str) -> "Follower":
        """Its estimate `q` is the expected reward for `myopic`, and else each action's chance."""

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


def turns_of(env: FitEnv, log: Log, is_shown: np.ndarray, is_asked: np.ndarray) -> Turn:
    events, counts = log.events, env.ensemble.counts + env.ensemble.counts.sum(0) / env.ensemble.counts.sum()
    # An observation can name only the fit's actions, so the one with the most usual responses stands in.
    usual = np.abs(counts / counts.sum(1, keepdims=True) - counts.sum(0) / counts.sum()).sum(1).argmin()
    action = np.where(events.action < len(counts), events.action, usual).astype(np.int32)
    step = pd.Series(is_shown).groupby(np.cumsum(events.first)).cumsum().to_numpy() - is_shown
    latest = np.roll(np.maximum.accumulate(np.where(is_shown, np.arange(len(log)), 0)), 1)
    response = np.where(events.response < counts.shape[1], events.response, -1)
    action = np.where(response < 0, -1, action) if action.ndim > 1 else action
    last_action, last_context = (np.where(step > 0, part[latest].T, -1).T for part in (action, response))
    seen = jax.tree.map(np.int32, {"last_action": last_action, "last_context": last_context, "step": step})
    paid = np.where(last_action >= 0, env.rewards[last_action, last_context], 0)
    seen["last_reward"] = paid.reshape(len(log), -1).sum(1, np.float32)
    draw = pd.util.hash_array(log.users)[log.user].astype(np.uint32) + step.astype(np.uint32)
    return Turn(events, seen, action, is_shown, is_asked, draw)


def mention_unknowns(log: Log, say: Callable[[str], None]) -> None:
    vocabulary = log.vocabulary
    if new := np.count_nonzero(log.events.action >= len(vocabulary.actions)):
        say(f"rows with an action that the fit lacks, which count as an unknown item: {new:,}")
    if new := np.count_nonzero(log.events.response >= len(vocabulary.responses + vocabulary.given)):
        say(f"warning: rows with a response that the fit lacks, which the agent cannot be shown: {new:,}")


class Walk:
    """Episodes take turns in some lanes, so the time follows the rows, however they are shared out."""

    def __init__(self, env: FitEnv, follower: Follower, ask: Ask, lanes: int = 1) -> None:
        self._env, self._follower, self._ask, self._lanes = env, follower, ask, lanes
        self._begin, self._scan = jax.jit(self._first_carry), jax.jit(self._scan_lanes)

    def __call__(self, turns: Turn, common: Any = None) -> np.ndarray:
        """[N, K], what `ask` gave for each turn that is asked, and 0 for the others."""
        count, starts = len(turns.action), np.flatnonzero(turns.event.first)
        firsts = starts[np.searchsorted(starts, np.arange(self._lanes) * count // self._lanes, "right") - 1]
        lengths = np.diff(firsts, append=count)
        places = np.arange(lengths.max())[:, None]
        rows, size = np.minimum(firsts + places, count - 1), _STEPS_AT_ONCE if self._lanes > 1 else CHUNK_ROWS
        past = self._env.first_past(self._env.ensemble.tally.empty_for(turns.event))
        with jax.default_matmul_precision("highest"):
            carry = self._begin(past, take(turns, 0))
            found = in_chunks(
                lambda carry, rows: self._scan(carry, take(turns, rows), common), carry, rows, size
            )
        return found.swapaxes(0, 1)[(places < lengths).T]

    def _first_carry(self, past: Past, turn: Turn) -> Any:
        carry = self._follower.first_memory(past, self._observation(past, turn)), past
        return jax.tree.map(lambda part: jnp.broadcast_to(part, (self._lanes, *jnp.shape(part))), carry)

    def _scan_lanes(self, carry: Any, turns: Turn, common: Any) -> tuple[Any, Array]:
        def lane(carry: Any, turns: Turn) -> tuple[Any, Array]:
            return jax.lax.scan(functools.partial(self._turn, common), carry, turns)

        if self._lanes > 1:
            return jax.vmap(lane, (0, 1), (0, 1))(carry, turns)
        # Alone, a lane skips what a turn does not need.
        carry, found = lane(take(carry, 0), take(turns, (slice(None), 0)))
        return take(carry, None), found[:, None]

    def _turn(self, common: Any, carry: tuple[Any, Past], turn: Turn) -> tuple[tuple[Any, Past], Array]:
        env, follower = self._env, self._follower
        past = env.seeing(env.ensemble.begun(carry[1], turn.event.first), turn.event.covariates)
        seen, key = self._observation(past, turn), jax.random.key(turn.draw)
        memory = jax.lax.cond(seen.step == 0, lambda: follower.first_memory(past, seen), lambda: carry[0])

        def act(available: Array) -> tuple[Choice, Any]:
            return follower.act(memory, past, seen._replace(available=available), key)

        def answer() -> Array:
            assert seen.available is not None
            return self._ask(lambda available: act(available)[0], seen.available, past, turn, common)

        # A policy may remember its own choice, so in the past it is offered only what the log did.
        taken = jnp.isin(jnp.arange(env.spec.num_actions), turn.action)
        taken |= taken.sum() < env.spec.slate_size
        following = jax.lax.cond(turn.is_shown, lambda: act(taken)[1], lambda: memory)
        traced_once = jax.jit(answer)
        found = jax.lax.cond(turn.is_asked, traced_once, lambda: jnp.zeros_like(traced_once.eval_shape()))
        return (following, env.after_event(past, turn.event)), found

    def _observation(self, past: Past, turn: Turn) -> Observation:
        seen = self._env.view(past)._replace(**turn.seen)
        every = jnp.ones(self._env.spec.num_actions, bool)
        return seen._replace(available=every) if seen.available is None else seen
