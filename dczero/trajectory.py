"""What happened in some episodes. B is their number, and H the horizon."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from envs.dcmdp import Observation


class Trajectory(NamedTuple):
    """Every array starts with [B, H], or with [H] for one episode. Entry t is step t."""

    observation: Observation  # what the agent saw before it acted
    action: Array  # with a last axis of k, for a slate
    context: Array  # likewise
    reward: Array  # 0 where not `valid`
    terminated: Array  # the environment ended the episode at this step; a truncation does not
    # False for the steps after the end, which show the first observation and action again. Only the one that
    # follows a truncation shows what the agent would have seen next, so that its value can be estimated.
    valid: Array
    probs: Array | None  # [A], from the agent's `Choice`
    extras: Any = None  # likewise


def blank_episodes(
    observation: Observation, count: int, horizon: int, probs: Array | None = None, extras: Any = None
) -> Trajectory:
    """With no valid step, for their shapes and types."""
    whole, flag = jnp.zeros(jnp.shape(observation.last_action), jnp.int32), jnp.bool_(False)
    step = Trajectory(observation, whole, whole, jnp.zeros(()), flag, flag, probs, extras)
    return jax.tree.map(lambda part: jnp.broadcast_to(part, (count, horizon, *jnp.shape(part))), step)
