"""An observation as one vector, and the bounds of its entries."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from envs.dcmdp import Environment, Observation, Spec, as_arrays
from envs.errors import InputError, suggestion

_FIELDS = "shared", "per_action", "per_context", "action_features", "available"


def as_vector(spec: Spec, seen: Observation) -> Array:
    past = [
        jax.nn.one_hot(seen.last_action, spec.num_actions),
        jax.nn.one_hot(seen.last_context, spec.num_contexts),
        seen.step / spec.horizon,
    ]
    return jnp.concatenate([jnp.ravel(part).astype(np.float32) for part in [*_shown(seen).values(), *past]])


def vector_bounds(env: Environment) -> tuple[np.ndarray, np.ndarray]:
    """What the environment states, 0 to 1 for booleans and for the past, and otherwise infinite."""

    def look() -> tuple[Observation, dict[str, Array]]:
        seen = env.view(env.start(jax.random.key(0)))
        return as_arrays(seen), {name: jnp.asarray(part) for name, part in _shown(seen).items()}

    seen, as_given = jax.eval_shape(look)
    parts, stated = _shown(seen), env.observation_bounds()
    for name in stated.keys() - parts.keys():
        raise InputError(
            f"observation_bounds names '{name}', which the observation lacks{suggestion(name, parts)}"
        )
    limits = []
    for name, part in parts.items():
        is_boolean = part.dtype == bool or as_given[name].dtype == bool
        limits.append(
            _limits(name, stated.get(name, (0, 1) if is_boolean else (-np.inf, np.inf)), part.shape)
        )
    limits.append(
        _limits(
            "the past", (0, 1), (env.spec.slate_size * (env.spec.num_actions + env.spec.num_contexts) + 1,)
        )
    )
    low, high = np.concatenate(limits, axis=1)
    return low, high


def _shown(seen: Observation) -> dict[str, Array]:
    return {name: getattr(seen, name) for name in _FIELDS if getattr(seen, name) is not None}


def _limits(name: str, pair: Any, shape: tuple[int, ...]) -> np.ndarray:
    """[2, entries]."""
    try:
        low, high = (np.broadcast_to(np.asarray(each, np.float32), shape).ravel() for each in pair)
    except (TypeError, ValueError):
        raise InputError(
            f"observation_bounds must give `{name}` a pair (low, high) of numbers, or of arrays of shape "
            f"{shape}"
        ) from None
    if not (low <= high).all():
        raise InputError(f"observation_bounds must give `{name}` low ≤ high; np.inf stands for no bound")
    return np.stack([low, high])
