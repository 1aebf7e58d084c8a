"""Churn: one context ends the episode, and the history sets its chance."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from envs import driver as car
from envs.dcmdp import Environment, State
from envs.suite.planning import GridPlan, Tables
from envs.suite.table_task import MAX_HORIZON, TableTask, check_size


def driver(horizon: int = 40, alpha: float = 0.9) -> Environment:
    """The shipped driver as it is, with a `best`. Its `fast` is myopic, and its `slow` gives up."""
    check_size("horizon", horizon, MAX_HORIZON)
    env = car.make(horizon, alpha)
    bend, action, context = np.indices((2, 3, 2)).reshape(3, -1)
    reward, features = (
        np.reshape(jax.jit(jax.vmap(part))({"bend": bend == 1}, action, context), (2, 3, 2))
        for part in (car.reward, car.features)
    )
    goes_on = (np.arange(2) != car.TAKES_OVER)[:, None]
    moves = np.array([[0.7, 0.3], [0.3, 0.7]])[:, None, None] * goes_on
    first = tuple(env.initial_sigma().tolist())
    plan = GridPlan(Tables((2, 3, 2), reward, features[..., None], moves, (alpha,), first), horizon)

    def best(key: Array, state: State) -> Array:
        return plan.action(state.step, jnp.int32(state.world["bend"]), state.sigma)

    references = env.references() | {"best": lambda first: best}
    env.references = lambda: references  # type: ignore[method-assign]
    return env


def neglect(horizon: int = 40, seed: int = 0) -> TableTask:
    """A subscriber leaves, buys or idles. Now and then they have a problem (state 1), until they get help.

    The actions are to sell, to wait and to help. Help costs the step's fee, and a subscriber who goes without
    it grows likely to leave. Selling tires them of buying.
    """
    reward = [[0.0, 1.0, 0.3], [0.0, 0.3, 0.3], [0.0, 0.0, 0.0]]
    leaving, buying = np.array([[-0.7, -0.9, -1.0], [0.3, 0.1, -1.0]]), np.array([-0.4, 0.6, 0.2])
    features = np.stack(np.broadcast_arrays(leaving, buying), -1)[:, :, None]
    problem = np.array([[0.2, 0.2, 0.2], [1.0, 1.0, 0.0]])
    moves = np.stack([1 - problem, problem], -1)[:, :, None] * np.array([0, 1, 1])[:, None]
    return TableTask(
        Tables((2, 3, 3), reward, features, moves, (0.8, 0.8), (-4.0, 0.0)).shuffled(seed), horizon
    )
