"""A self-driving car whose driver takes over for good once they have had enough: a TerMDP (Appendix B.2).

Speed pays, but speed in a bend unsettles the driver, who calms down only slowly. The car sees the road and
never the driver's mood. Copy this file to write an environment of your own.
"""

import jax
import jax.numpy as jnp
from jax import Array

from envs import LogisticEnv

State = dict[str, Array]
TAKES_OVER = 0  # a context; in the other, which is last and so has logit 0, the driver lets the car be


def start(key: Array) -> State:
    return {"bend": jnp.bool_(False), "taken_over": jnp.bool_(False)}


def reward(state: State, action: Array, context: Array) -> Array:
    """The actions are slow, brisk and fast."""
    return jnp.where(context == TAKES_OVER, 0.0, jnp.array([0.3, 0.7, 1.0])[action])


def transition(key: Array, state: State, action: Array, context: Array) -> State:
    road_changes = jax.random.bernoulli(key, 0.3)
    return {"bend": state["bend"] ^ road_changes, "taken_over": context == TAKES_OVER}


def features(state: State, action: Array, context: Array) -> Array:
    """What a step adds to the logit of a takeover. Below 0, it reassures."""
    return jnp.where(state["bend"], jnp.array([-0.6, 0.5, 1.0]), jnp.array([-0.6, -0.5, -0.3]))[action]


def make(horizon: int = 40, alpha: float = 0.9) -> LogisticEnv:
    return LogisticEnv(
        start=start,
        reward=reward,
        transition=transition,
        features=features,
        terminal=lambda state: state["taken_over"],
        horizon=horizon,
        actions=3,
        contexts=2,
        alpha=alpha,
        temperature=1.0,
        initial_sigma=-4.0,
        references={
            "slow": lambda key, state: 0,
            "fast": lambda key, state: 2,
            "slow_in_bends": lambda key, state: jnp.where(state["bend"], 0, 2),
        },
    )
