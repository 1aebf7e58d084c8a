"""Tasks of a few states, which are written as tables.

- Scale: one podcast app, six times over. The best policy is the same in all.
- A wrong model: no σ with the α of the spec explains the contexts. Context 0 pays.
- Churn: one context ends the episode, and the history sets its chance.
- Two that are held out. The shipped agents were tuned without them.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from envs import driver as car
from envs.dcmdp import Environment, State
from envs.suite.items import Feed
from envs.suite.table_task import MAX_HORIZON, GridPlan, Tables, TableTask, check_size


def plain(horizon: int = 20, seed: int = 0) -> TableTask:
    return _podcast(horizon, seed)


def large_rewards(horizon: int = 20, seed: int = 0) -> TableTask:
    return _podcast(horizon, seed, unit=1000.0)


def small_rewards(horizon: int = 20, seed: int = 0) -> TableTask:
    return _podcast(horizon, seed, unit=0.001)


def wide_bounds(horizon: int = 20, seed: int = 0) -> TableTask:
    task = _podcast(horizon, seed)
    task.spec = dataclasses.replace(task.spec, reward_bound=1000.0, feature_bound=1000.0)
    return task


def large_input(horizon: int = 20, seed: int = 0) -> TableTask:
    return _podcast(horizon, seed, noise=5000.0)


def fine(horizon: int = 20, seed: int = 0) -> TableTask:
    return _podcast(horizon, seed, fine=1000.0)


def _podcast(horizon: int, seed: int, unit: float = 1.0, noise: float = 1.0, fine: float = 0.0) -> TableTask:
    # For a listener who wants talk: talk, music, an advert and a repeat, each if heard and if skipped.
    """The task of every scale.

    A listener is in the mood for talk or for music, and listens (context 0) or skips. Playing what they want
    builds goodwill. An advert pays most and spends it. A fourth action, a repeat, is never worth taking.
    """
    reward = np.array([[0.55, 0.0], [0.1, 0.0], [1.0, 0.0], [-fine, -fine]])
    features = np.array([[0.8, 0.5], [-0.2, -0.3], [-0.6, -0.4], [-0.5, -0.5]])
    by_wish = np.array([[0, 1, 2, 3], [1, 0, 2, 3]])
    moves = np.array([[0.6, 0.4], [0.4, 0.6]])[:, None, None]
    tables = Tables((2, 4, 2), unit * reward[by_wish], features[by_wish, :, None], moves, (0.8,), (0.0,))
    return TableTask(tables.shuffled(seed), horizon, start=(0.5, 0.5), noise=noise)


_COIN = 0.5, 0.5  # two states, drawn anew at every step


def two_memories(horizon: int = 40, seed: int = 0) -> TableTask:
    """Annoyance fades in a few steps, and trust in dozens. The logit is their sum, and α is told as 0.8.

    The actions are to rest, to advise and to push. A push is worth more in state 1.
    """
    reward = np.array([[0.0, 0.3, 0.6], [0.0, 0.3, 1.0]])[..., None] * [1, 0]
    features = np.array([[0.8, 0.0], [0.0, 0.3], [-1.5, -0.1]])[:, None]
    tables = Tables(
        (2, 3, 2), reward, features, _COIN, (0.5, 0.97), (0.0, 0.0), lambda mood: mood.sum(-1, keepdims=True)
    )
    return TableTask(tables.shuffled(seed), horizon, alpha=0.8, start=_COIN)


def not_logistic(horizon: int = 30, seed: int = 0) -> TableTask:
    """A player stays keen while the game is neither too dull nor too hectic.

    The actions are a calm, a plain and a wild level. A wild level excites twice as much in state 1.
    """
    reward = np.array([0.5, 0.7, 1.0])[:, None] * [1, 0]
    features = np.array([[-0.6, 0.0, 0.6], [-0.6, 0.0, 1.2]])[..., None, None]
    tables = Tables((2, 3, 2), reward, features, _COIN, (0.8,), (0.0,), lambda mood: 3 - 3 * abs(mood - 1.2))
    return TableTask(tables.shuffled(seed), horizon, start=_COIN)


def wrong_alpha(horizon: int = 40, alpha: float = 0.95, told: float = 0.3, seed: int = 0) -> TableTask:
    """A donor remembers far longer than the spec says.

    The actions are to thank, to inform and to ask. Asking brings more in state 1, and a refusal rankles.
    """
    reward = np.array([[0.0, 0.2, 0.5], [0.0, 0.2, 1.0]])[..., None] * [1, 0]
    features = np.array([[0.5, 0.4], [0.1, 0.0], [-0.2, -0.6]])[..., None]
    tables = Tables((2, 3, 2), reward, features, _COIN, (alpha,), (0.0,))
    return TableTask(tables.shuffled(seed), horizon, alpha=told, start=_COIN)


def tutor(horizon: int = 30, seed: int = 0) -> TableTask:
    """A pupil answers rightly (context 0) by their skill, σ, less the difficulty of the question.

    The questions are easy, fair and hard. Fair ones teach most and pay least. A tired pupil (state 1) finds
    them all harder.
    """
    reward = np.array([0.35, 0.2, 1.0])[:, None] * [1, 0]
    features = np.array([[0.0, 0.0], [0.8, 0.2], [0.2, -0.3]])[..., None]
    ease = (np.array([2.5, 0.0, -2.5]) - np.array([[0.0], [1.0]]))[..., None]
    tables = Tables((2, 3, 2), reward, features, _COIN, (0.93,), (-0.5,), action_logits=ease)
    return TableTask(tables.shuffled(seed), horizon, start=_COIN)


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
    leaving = np.array([[-0.7, -0.9, -1.0], [0.3, 0.1, -1.0]])
    buying = np.array([-0.4, 0.6, 0.2])
    features = np.stack(np.broadcast_arrays(leaving, buying), -1)[:, :, None]
    problem = np.array([[0.2, 0.2, 0.2], [1.0, 1.0, 0.0]])
    moves = np.stack([1 - problem, problem], -1)[:, :, None] * np.array([0, 1, 1])[:, None]
    return TableTask(
        Tables((2, 3, 3), reward, features, moves, (0.8, 0.8), (-4.0, 0.0)).shuffled(seed), horizon
    )


def held_out_1(horizon: int = 25, seed: int = 0) -> TableTask:
    """A grocer's customer orders, cancels for good or skips a week. Rewards are in cents.

    The pantry is empty, half full or full (states 0 to 2). An order fills it, and a skipped week uses some
    up. The actions are silence, a reminder, a voucher and a surcharge. Nagging a customer whose pantry is
    full, or a surcharge, drives them away.
    """
    order = np.array([[400, 400, 200, 650], [300, 300, 120, 480], [120, 120, -40, 200]])
    reward = order[..., None] * [1, 0, 0] - np.array([0, 10, 10, 0])[:, None]
    keen = np.array([[-0.3, 0.5, 0.9, -0.7], [-0.1, 0.2, 0.7, -0.7], [0.2, -0.4, 0.3, -0.7]])
    fed_up = np.array([[-1.2, -1.2, -1.5, -0.3], [-1.2, -0.8, -1.4, -0.2], [-1.3, 0.2, -0.6, 0.0]])
    features = np.stack([keen, fed_up], -1)[:, :, None]
    filled = np.eye(3)[[2, 2, 2]]
    used = np.array([[1.0, 0, 0], [0.8, 0.2, 0], [0.3, 0.6, 0.1]])
    moves = np.stack([filled, np.zeros((3, 3)), used], 1)[:, None]
    tables = Tables((3, 4, 3), reward, features, moves, (0.75, 0.75), (-0.5, -4.5))
    return TableTask(tables.shuffled(seed), horizon, start=(0.3, 0.4, 0.3), noise=60.0)


class Notifications(Feed):
    """A message earns most if it is urgent and personal. Urgency tires unless it is timely."""

    def effects(self, traits: Any) -> tuple[Any, Any]:
        urgent = traits[..., 0]
        personal = traits[..., 1]
        timely = traits[..., 2]
        return 0.02 * (0.15 + urgent * personal), 0.35 - 1.35 * urgent * (1 - timely**2)


def held_out_2(horizon: int = 50, actions: int = 6, seed: int = 0) -> Notifications:
    return Notifications(horizon, actions, 0.95, seed)
