"""A trained agent that acts one step at a time."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special

from dczero.agent import Agent, Choice
from envs.dcmdp import Environment, Observation, as_arrays
from envs.errors import InputError
from envs.faults import too_few
from envs.revealed import RevealedEnv


class Plan(NamedTuple):
    """What an agent makes of an observation. Values are discounted, and in the reward's units.

    All but the action is None for an agent that does not give it.
    """

    action: Any  # a whole number; or for a slate a list of k, and then each array starts with [k]
    policy: np.ndarray | None  # [A]; a MuZero's is the search's improved policy
    q: np.ndarray | None  # [A], from one step of a MuZero's model; -inf where not available
    value: float | None
    context_probs: np.ndarray | None  # [X], of the next context; for agents with an ensemble


class Player:
    """Plays as in an evaluation: no noise, no optimism. Show it each observation of an episode in turn."""

    def __init__(self, agent: Agent, weights: Any, env: Environment) -> None:
        self.agent, self.weights, self.env = agent, jax.tree.map(jnp.asarray, weights), env
        self._like = jax.eval_shape(lambda: env.observe(env.example_state(jax.random.key(0))))
        self._step = -1
        self._before: Any = None  # the memory before the latest observation
        self._after: Any = None
        self._first_memory, self._choose = jax.jit(agent.first_memory), jax.jit(self._choice)

    def act(self, observation: Observation) -> Any:
        return self.plan(observation).action

    def plan(self, observation: Observation) -> Plan:
        """An observation of step 0 starts a new episode. The latest one may be shown again."""
        if isinstance(self.env, RevealedEnv):
            raise InputError("an oracle reads the hidden state, so it cannot play from observations")
        seen = self._checked(observation)
        step = int(seen.step)
        with jax.default_matmul_precision("highest"):
            memory = self._before if step == self._step else self._after
            memory = self._first_memory(self.weights, seen) if step == 0 else memory
            choice, self._after = self._choose(self.weights, memory, seen)
        self._before, self._step = memory, step
        action, chances, estimates, _ = jax.device_get(choice)
        policy = estimates.get("policy", chances)
        value, logits = estimates.get("value"), estimates.get("context_logits")
        probs = None if logits is None else scipy.special.softmax(logits, axis=-1)
        return Plan(
            np.asarray(action).tolist(),
            policy,
            estimates.get("q"),
            None if value is None else float(value),
            probs,
        )

    def _choice(self, weights: Any, memory: Any, seen: Observation) -> tuple[Choice, Any]:
        key = jax.random.fold_in(jax.random.key(0), seen.step)
        return self.agent.act_in_full(weights, memory, seen, key)

    def _checked(self, observation: Observation) -> Observation:
        """JAX would clip an index, and the shared weights would take any number of items, without a word."""
        if not isinstance(observation, Observation):
            raise InputError(f"expected an envs.Observation, got {type(observation).__name__}")
        for name, given, like in zip(Observation._fields, observation, self._like, strict=True):
            _check_field(name, given, like)
        spec, step = self.env.spec, int(observation.step)
        if not 0 <= step < spec.horizon:
            raise InputError(
                f"the observation is of step {step}, but an episode has steps 0 to {spec.horizon - 1}"
            )
        if step not in (0, self._step, self._step + 1):
            expected = "0" if self._step < 0 or self._step + 1 == spec.horizon else f"{self._step + 1} or 0"
            raise InputError(f"expected the observation of step {expected}, got that of step {step}")
        for name, count in ("last_action", spec.num_actions), ("last_context", spec.num_contexts):
            last = np.asarray(getattr(observation, name))
            if not np.all((last >= 0) & (last < count) if step else last == -1):
                allowed = f"from 0 to {count - 1}" if step else "-1"
                raise InputError(f"the observation's `{name}` must be {allowed} at step {step}, got {last}")
        if observation.available is not None and np.sum(observation.available) < spec.slate_size:
            raise InputError(too_few(spec).partition(";")[0])
        return as_arrays(observation)


def _check_field(name: str, given: Any, like: Any) -> None:
    field = f"the observation's `{name}`"
    if given is None or like is None:
        if given is not like:
            raise InputError(f"{field} must be {'None' if like is None else 'set'}, as it was in training")
        return
    try:
        numbers = np.asarray(given, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{field} must be an array of numbers") from None
    if numbers.shape != like.shape:
        raise InputError(f"{field} must have shape {like.shape}, as it had in training, got {numbers.shape}")
    if not (np.abs(numbers) <= np.finfo(np.float32).max).all():
        raise InputError(f"{field} is not finite")
    if like.dtype == bool and not np.isin(numbers, (0, 1)).all():
        raise InputError(f"{field} must hold only true and false")
    if like.dtype == np.int32 and np.any(numbers % 1):
        raise InputError(f"{field} must be a whole number, got {given}")
