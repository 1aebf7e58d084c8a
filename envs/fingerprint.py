"""A few numbers that change when an environment does, wherever the change was made.

Runs store them, so what is played and summed here must stay as it is.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from envs.dcmdp import Environment, State, random_action
from envs.host_env import HostEnv
from envs.probing import Move, probe

EPISODES = 32
_SPEC = "horizon", "num_actions", "num_contexts", "alpha", "temperature", "feature_bound", "reward_bound"
_ROUNDING = 2e-5


def fingerprint(env: Environment) -> dict[str, Any]:
    """The spec, and for each policy and episode a sum of each quantity, with the size of its terms."""
    sums = _sums_on_host(env) if isinstance(env, HostEnv) else _compiled_sums(env)
    rounded = np.vectorize(lambda number: float(f"{number:.8g}"))
    return {
        "spec": [float(getattr(env.spec, name)) for name in _SPEC],
        "episodes": {policy: rounded(each).tolist() for policy, each in sums.items()},
    }


def _sums_on_host(env: HostEnv) -> dict[str, np.ndarray]:
    return {"random": np.array([_over_steps(each.sums) for each in env.sample])}


def _compiled_sums(env: Environment) -> dict[str, np.ndarray]:
    def persist(key: Array, state: State) -> Array:
        """Long runs of one action reach states that uniform play does not."""
        coin_key, action_key = jax.random.split(key)
        available, last = env.observe(state).available, state.last_action
        may_repeat = jnp.all((last >= 0) & (True if available is None else available[last]))
        other = random_action(action_key, env.spec, available)
        return jnp.where(may_repeat & jax.random.bernoulli(coin_key, 0.97), last, other)

    def record(move: Move) -> Array:
        # The feedback has the rewards.
        seen = env.observe(move.state)._replace(last_reward=None)  # type: ignore[arg-type]
        parts = seen, move.feedback, env.drawn_logits(move.state, move.action), move.moved.sigma
        return move.feedback.valid * jnp.stack([_weighted_sums(part) for part in jax.tree.leaves(parts)])

    policies = env.references() | {"": lambda first: persist}
    steps = probe(env, policies, EPISODES, record).astype(np.float64)
    return dict(zip(policies, _over_steps(steps), strict=True))


def _over_steps(steps: np.ndarray) -> np.ndarray:
    """From [..., steps, quantities, 2] to [..., quantities, 2]."""
    return np.einsum("...sqk,s->...qk", steps, 1.5 + np.sin(np.arange(steps.shape[-3])))


def same_environment(first: dict[str, Any], second: dict[str, Any]) -> bool:
    """Another machine rounds otherwise, which may even turn one draw, so one episode may differ."""
    differing = 0
    for policy in first["episodes"].keys() & second["episodes"].keys():
        one, other = (np.array(each["episodes"][policy]) for each in (first, second))
        if one.shape != other.shape:
            return False
        differing += (np.abs(one - other) > _ROUNDING * (one[..., 1:] + 1e-30)).any((1, 2)).sum()
    return differing <= 1 and np.allclose(first["spec"], second["spec"], rtol=_ROUNDING, atol=0)


def _weighted_sums(quantity: Array) -> Array:
    """Of the numbers and of their sizes. Uneven weights catch a swap, and arcsinh a change beside a giant."""
    numbers = jnp.ravel(quantity).astype(float)
    weighted = jnp.nan_to_num(jnp.arcsinh(numbers), posinf=99, neginf=-99) * (
        1.5 + np.sin(np.arange(len(numbers)))
    )
    return jnp.stack([weighted.sum(), jnp.abs(weighted).sum()])
