"""What every agent makes of an observation before any weights touch it."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from envs.dcmdp import Observation, Spec


class Percept(NamedTuple):
    """An observation as the replay stores it.

    Where actions and contexts both come with vectors, only their dot products are kept: an episode is one
    problem instance, and a run sees too few of them to learn a dot product.
    """

    shared: Array  # [D]
    affinity: Array | None  # [A, X]
    per_action: Array | None  # [A, P]
    per_context: Array | None  # [X, P]
    last_action: Array  # []
    last_context: Array  # []
    step: Array  # []


def perceive(observation: Observation) -> Percept:
    shared, per_action, per_context, *past = observation
    last_action, last_context, step = (jnp.asarray(part, jnp.int32) for part in past)
    if per_action is None or per_context is None:
        return Percept(shared, None, per_action, per_context, last_action, last_context, step)
    affinity = jnp.sum(per_action[:, None] * per_context, axis=-1)
    return Percept(shared, affinity, None, None, last_action, last_context, step)


def describe_pairs(percept: Percept, spec: Spec) -> Array:
    """A vector for each action in each context, [A, X, P].

    An index is shown only for what has no vector of its own, so that what is learnt about one place of a
    slate holds for the others. The reference context is marked because its logit is fixed.
    """
    actions, contexts = jnp.eye(spec.num_actions), jnp.eye(spec.num_contexts)
    if percept.affinity is not None:
        parts = [percept.affinity[..., None], contexts[None, :, -1:]]
    else:
        parts = [(actions if percept.per_action is None else percept.per_action)[:, None], contexts[None]]
        if percept.per_context is not None:
            parts.append(percept.per_context[None])
    shape = spec.num_actions, spec.num_contexts
    return jnp.concatenate([jnp.broadcast_to(part, (*shape, part.shape[-1])) for part in parts], axis=-1)
