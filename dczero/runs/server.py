"""A trained agent as one pure function for many users. B is their number, and every array starts with [B]."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dczero.agent import Agent
from dczero.keys import Stream, stream_key
from dczero.runs.named_arrays import leaf_name, name_leaves
from envs.dcmdp import Environment, Observation, keys_of_step
from envs.errors import InputError
from envs.revealed import RevealedEnv
from envs.tracing import reached_outputs

Arrays = Mapping[str, Any]
REFUSED = -1  # in place of an action


class Server:
    """Acts as in an evaluation, and holds nothing between calls.

    A memory is a dict of arrays with a row for each user. `step` is the step that a row expects next, and
    `episode` chooses its random draws: those of that episode of `dczero evaluate`. The rest is the agent's.
    """

    def __init__(self, agent: Agent, weights: Any, env: Environment) -> None:
        if isinstance(env, RevealedEnv):
            raise InputError("an oracle reads the hidden state, so it cannot play from observations")
        self._agent, self._weights, self._spec = agent, jax.tree.map(jnp.asarray, weights), env.spec
        self._seen = jax.eval_shape(lambda: env.observe(env.example_state(jax.random.key(0))))
        self._remembered = jax.eval_shape(agent.first_memory, self._weights, self._seen)
        counter = jax.ShapeDtypeStruct((), jnp.int32)
        self._memory = jax.eval_shape(_plain, self._remembered) | {"step": counter, "episode": counter}
        self._observed = name_leaves(self._seen)
        if not self._reads_last_reward():
            del self._observed["last_reward"]
        self._compiled = jax.jit(self._act)

    def first_memory(self, users: int) -> dict[str, np.ndarray]:
        """Of users who have seen nothing yet. Their `episode` counts from 0."""
        return _zeros(self._memory, users) | {"episode": np.arange(users, dtype=np.int32)}

    def blank_observations(self, users: int) -> dict[str, np.ndarray]:
        """Zeros, with the names, shapes and types that `act` needs."""
        return _zeros(self._observed, users)

    def act(self, memory: Arrays, observations: Observation | Arrays) -> tuple[dict[str, Array], Array]:
        """The next memory and the actions. An observation of step 0 starts its row anew.

        A row whose observation is out of turn or cannot occur gets the action -1, and keeps its memory.
        """
        fields = observations._asdict() if isinstance(observations, Observation) else observations
        given = _as_arrays("observation", fields, self._observed, self._seen._asdict())
        kept = _as_arrays("memory", memory, self._memory, {})
        if (users := kept["step"].shape[0]) != given["step"].shape[0]:
            raise InputError(f"the memory has {users} rows, and the observations {given['step'].shape[0]}")
        return self._compiled(self._weights, kept, given)

    def _act(self, weights: Any, memory: Arrays, observations: Arrays) -> tuple[dict[str, Array], Array]:
        def restart(memory: Arrays, fields: Arrays) -> dict[str, Array]:
            first = _plain(self._agent.first_memory(weights, _filled(self._seen, fields)))
            return {**memory} | {
                name: jnp.where(fields["step"] == 0, part, memory[name]).astype(memory[name].dtype)
                for name, part in first.items()
            }

        def choose(before: Arrays, memory: Arrays, fields: Arrays) -> tuple[dict[str, Array], Array]:
            seen, remembered = _filled(self._seen, fields), _filled({"agent": self._remembered}, memory)
            _, key = keys_of_step(stream_key(0, Stream.TESTING, memory["episode"]), seen.step)
            choice, following = self._agent.act(weights, remembered["agent"], seen, key, jnp.bool_(False))
            after = {**memory} | _plain(following) | {"step": seen.step + 1}
            action = jnp.asarray(choice.action, jnp.int32)
            pick = functools.partial(jnp.where, self._can_follow(before["step"], seen))
            return jax.tree.map(pick, (after, action), ({**before}, jnp.int32(REFUSED)))

        with jax.default_matmul_precision("highest"):
            # Most requests start no episode, and a first memory can cost as much as a step.
            anyone_starts = jnp.any(observations["step"] == 0)
            started = jax.lax.cond(
                anyone_starts, jax.vmap(restart), lambda memory, _: memory, memory, observations
            )
            return jax.vmap(choose)(memory, started, observations)

    def _reads_last_reward(self) -> bool:
        """A service need not report rewards, which may come late, to an agent that makes nothing of them."""

        def first_step(reward: Array, seen: Observation, memory: Any) -> Any:
            seen = seen._replace(last_reward=reward)
            acted = self._agent.act(self._weights, memory, seen, jax.random.key(0), jnp.bool_(False))
            return self._agent.first_memory(self._weights, seen), acted

        program = jax.make_jaxpr(first_step)(self._seen.last_reward, self._seen, self._remembered)
        return bool(reached_outputs(program.jaxpr, {0}))

    def _can_follow(self, expected: Array, seen: Observation) -> Array:
        """JAX would clip an index without a word, and one NaN would stay in the memory for good."""
        spec, step = self._spec, jnp.asarray(seen.step)
        sound = [(step == 0) | (step == expected), step < spec.horizon]
        for last, count in (seen.last_action, spec.num_actions), (seen.last_context, spec.num_contexts):
            sound.append(jnp.where(step == 0, last == -1, (last >= 0) & (last < count)).all())
        sound += [jnp.isfinite(part).all() for part in jax.tree.leaves(seen)]
        return jnp.array(sound).all() & (seen.available is None or seen.available.sum() >= spec.slate_size)


def _plain(remembered: Any) -> dict[str, Array]:
    """An agent's memory by name, with any random key as its numbers."""
    arrays = name_leaves({"agent": jax.tree.map(jnp.asarray, remembered)})
    return {name: jax.random.key_data(part) if _is_key(part) else part for name, part in arrays.items()}


def _filled(template: Any, arrays: Arrays) -> Any:
    def fill(path: Any, like: Any) -> Array:
        if leaf_name(path) not in arrays:  # it is empty, or the agent does not read it
            return jnp.zeros(like.shape, like.dtype)
        part = arrays[leaf_name(path)]
        return jax.random.wrap_key_data(part) if _is_key(like) else part

    return jax.tree.map_with_path(fill, template)


def _is_key(part: Any) -> bool:
    return jnp.issubdtype(part.dtype, jax.dtypes.prng_key)


def _zeros(rows: Arrays, users: int) -> dict[str, np.ndarray]:
    return {name: np.zeros((users, *like.shape), like.dtype) for name, like in rows.items()}


def _as_arrays(what: str, given: Any, rows: Arrays, optional: Arrays) -> dict[str, Any]:
    """`given` with the types of `rows`. A field that `optional` has may be given, and is not read."""
    if not isinstance(given, Mapping):
        raise InputError(f"the {what} must be a dict of arrays, got {type(given).__name__}")
    for name, part in given.items():
        if part is not None and name not in rows and optional.get(name) is None:
            raise InputError(f"this agent's {what} has no `{name}`; it has {', '.join(rows)}")
    arrays: dict[str, Any] = {}
    for name, like in rows.items():
        if (part := given.get(name)) is None:
            raise InputError(f"the {what} lacks `{name}`")
        try:
            # NumPy's conversion is the quicker, but cannot take what is being traced.
            part = part if isinstance(part, Array) else np.asarray(part, like.dtype)
        except (TypeError, ValueError, OverflowError):
            raise InputError(f"the {what}'s `{name}` must be an array of numbers") from None
        users = next(iter(arrays.values()), part).shape[:1]
        if not users or part.shape != (*users, *like.shape):
            wanted = ", ".join(map(str, (*(users if arrays else ["users"]), *like.shape)))
            raise InputError(f"the {what}'s `{name}` must have shape [{wanted}], got {list(part.shape)}")
        arrays[name] = part if part.dtype == like.dtype else part.astype(like.dtype)
    return arrays
