"""Made-up logs whose truth is known, of the kinds that mislead an estimate.

Each function takes a random generator, a number of users and a share ε. It plays the mixture that takes the
action "new" at that share of the steps, and follows the logged policy otherwise. At ε = 0 it gives the log.
"""

import functools
import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.special
from numpy.random import Generator


class Kind(NamedTuple):
    play: Callable[[Generator, int, float], pd.DataFrame]
    horizon: int
    users: tuple[int, ...]
    columns: Mapping[str, Any] = {}  # beside user, action, response and propensity
    good_up_to: float = 0.0  # the largest share at which the mixture is better than the logged policy


def _draw(random: Generator, chance: Any, users: int, share: float) -> tuple[np.ndarray, np.ndarray]:
    """Whether "new" is taken, if the log takes it with that chance; and the propensity."""
    is_new = random.random(users) < share + (1 - share) * chance
    return is_new, np.where(is_new, chance, 1 - chance)


def _rows(user: np.ndarray, is_new: np.ndarray, response: np.ndarray, **columns: Any) -> pd.DataFrame:
    action = pd.Categorical.from_codes(is_new.astype(int), ["old", "new"])
    return pd.DataFrame({"user": user, "action": action, "response": response * 1} | columns)


def _in_order(steps: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(steps).sort_values("user", kind="stable")


def fatigue(random: Generator, users: int, share: float, harm: float = 0.03) -> pd.DataFrame:
    """The log rarely takes "new". It gets more clicks, and each use raises the chance of leaving for good."""
    present, uses, steps = np.arange(users), np.zeros(users), []
    for _ in range(20):
        is_new, propensity = _draw(random, 0.05, len(present), share)
        clicks = random.random(len(present)) < 0.3 + 0.15 * is_new
        steps.append(_rows(present, is_new, clicks, propensity=propensity))
        uses[present] += is_new
        present = present[random.random(len(present)) > 0.01 + harm * uses[present]]
    return _in_order(steps)


def ramp(random: Generator, users: int, share: float) -> pd.DataFrame:
    """A season lifts the clicks while "new", which is a little worse, is rolled out."""
    day = (random.integers(60, size=(users, 1)) + np.arange(5)).ravel()
    is_new, propensity = _draw(random, 0.1 + 0.8 * day / 64, len(day), share)
    clicks = random.random(len(day)) < 0.15 + 0.2 * day / 64 - 0.02 * is_new
    return _rows(np.arange(users).repeat(5), is_new, clicks, day=day, propensity=propensity)


def loyal(random: Generator, users: int, share: float) -> pd.DataFrame:
    """A few users stay for up to 300 steps. "new" gets more clicks, and drives those few away."""
    present, is_loyal, steps = np.arange(users), random.random(users) < 0.07, []
    for _ in range(300):
        is_new, propensity = _draw(random, 0.5, len(present), share)
        clicks = random.random(len(present)) < 0.3 + 0.1 * is_new
        steps.append(_rows(present, is_new, clicks, propensity=propensity))
        present = present[random.random(len(present)) > np.where(is_loyal[present], 0.01 * is_new, 0.3)]
    return _in_order(steps)


def adaptive(random: Generator, users: int, share: float) -> pd.DataFrame:
    """The actions are alike. The log prefers "new" after a click, and its export loses the order of a day."""
    rate, clicks, steps = random.choice([0.05, 0.55], users), np.zeros(users, bool), []
    for _ in range(5):
        is_new, propensity = _draw(random, np.where(clicks, 0.8, 0.2), users, share)
        clicks = random.random(users) < rate
        steps.append(_rows(np.arange(users), is_new, clicks, day=1, propensity=propensity))
    return pd.concat(steps).sort_values(["user", "action", "response"])


def whales(random: Generator, users: int, share: float) -> pd.DataFrame:
    """The response is money. "new" doubles the buyers, and loses the one in a hundred who spends 1,500."""
    is_new, propensity = _draw(random, 0.5, users, share)
    spent = np.where(~is_new & (random.random(users) < 0.01), 1500, random.lognormal(2.18, 0.5, users))
    buys = random.random(users) < 0.05 + 0.05 * is_new
    return _rows(np.arange(users), is_new, (buys * spent).round(2), propensity=propensity)


def stores(random: Generator, users: int, share: float) -> pd.DataFrame:
    """No propensities. Half of 200 stores are rich, and mostly got "new", which is a little worse."""
    store = random.integers(200, size=users)
    is_new, _ = _draw(random, np.where(store % 2, 0.1, 0.9), users, share)
    clicks = random.random(users) < np.where(store % 2, 0.1, 0.4) - 0.02 * is_new
    return _rows(np.arange(users), is_new, clicks, store=pd.Series(store).map("s{}".format))


def rare(random: Generator, users: int, share: float, rate: float = 0.2) -> pd.DataFrame:
    """The actions are alike, and the log takes "new" once in 300 times."""
    is_new, propensity = _draw(random, 1 / 300, users, share)
    return _rows(np.arange(users), is_new, random.random(users) < rate, propensity=propensity)


def trend(random: Generator, users: int, share: float, effect: float = 0.0) -> pd.DataFrame:
    """Users differ, and all click less and less over 30 days."""
    is_new, propensity = _draw(random, 0.6, 30 * users, share)
    logit = random.normal(-3.3, 1.3, users).repeat(30) - 0.045 * np.tile(np.arange(30), users)
    clicks = random.random(30 * users) < scipy.special.expit(logit + effect * is_new)
    return _rows(np.arange(users).repeat(30), is_new, clicks, propensity=propensity)


def debt(random: Generator, users: int, share: float) -> pd.DataFrame:
    """Taking "new" only brings a click forward by 40 steps, so the lead is 0 in episodes of 100 steps."""
    is_new, propensity = _draw(random, 0.5, 100 * users, share)
    early = np.where(np.arange(100) < 60, is_new.reshape(users, 100), 0)
    clicks = random.random((users, 100)) < 0.4 + 0.3 * (early - np.roll(early, 40, axis=1))
    return _rows(np.arange(users).repeat(100), is_new, clicks.ravel(), propensity=propensity)


def overdose(random: Generator, users: int, share: float) -> pd.DataFrame:
    """A little of "new" is good. Five in a row, which the log hardly has, drive the user away."""
    present, streak, steps = np.arange(users), np.zeros(users), []
    for _ in range(30):
        is_new, propensity = _draw(random, 0.1, len(present), share)
        clicks = random.random(len(present)) < 0.3 + 0.2 * is_new
        steps.append(_rows(present, is_new, clicks, propensity=propensity))
        streak[present] = (streak[present] + 1) * is_new
        present = present[streak[present] < 5]
    return _in_order(steps)


def barred(random: Generator, users: int, share: float) -> pd.DataFrame:
    """Most users like "new" a little better. The log never gives it to the others, whom it would put off."""
    is_minor = random.random(users) < 0.1
    is_new, propensity = _draw(random, np.where(is_minor, 0, 0.5), users, share)
    clicks = random.random(users) < np.where(is_minor, 0.9 * ~is_new, 0.3 + 0.05 * is_new)
    return _rows(np.arange(users), is_new, clicks, propensity=propensity)


def rankers(random: Generator, users: int, share: float, clash: float = 0.0) -> pd.DataFrame:
    """Slates of 3 from 6, mostly by three fixed rankers. The judged slate, 0 1 2, mixes their worse parts.

    With a `clash`, those parts are better by so much in every other slate, which no sum over positions shows.
    """
    rates = np.array([[1, 3, 3, 4, 3, 4], [3, 2, 3, 4, 5, 3], [3, 3, 4, 3, 5, 5]]) / 10
    slates, places = np.array(list(itertools.permutations(range(6), 3))), np.arange(3)
    chances = 0.1 / len(slates) + 0.3 * sum(
        (slates == each).all(1) for each in [(0, 4, 5), (3, 1, 4), (5, 3, 2)]
    )
    shown = slates[random.choice(len(slates), users, p=chances) * (random.random(users) >= share)]
    propensity = np.einsum("s,ska->ka", chances, np.eye(6)[slates])[places, shown]
    is_apart = (shown == places) & ~(shown == places).all(1, keepdims=True)
    clicks = random.random(shown.shape) < rates[places, shown] + clash * is_apart
    columns = {"action": shown, "response": clicks * 1, "propensity": propensity}
    rows = {name: part.ravel() for name, part in columns.items()}
    return pd.DataFrame(
        {"user": np.arange(users).repeat(3), "slate": 1, "position": np.tile(places, users)} | rows
    )


_SHORT, _LONG = (30, 300, 3000, 100_000), (30, 300, 3000, 10_000)
_SLATES = {"slate": "slate", "position": "position"}
KINDS = {
    "fatigue": Kind(fatigue, 20, (30, 300, 3000, 30_000)),
    "ramp": Kind(ramp, 5, _SHORT, {"time": "day"}),
    "loyal": Kind(loyal, 300, (30, 300, 3000, 30_000)),
    "adaptive": Kind(adaptive, 5, _SHORT, {"time": "day"}),
    "whales": Kind(whales, 1, _SHORT, {"numeric": True}),
    "stores": Kind(stores, 1, _SHORT, {"features": ("store",), "propensity": None}),
    "rare": Kind(rare, 1, _SHORT),
    "rare_misses": Kind(functools.partial(rare, rate=0.9), 1, _SHORT),
    "trend": Kind(trend, 30, _LONG),
    "debt": Kind(debt, 100, (30, 300, 3000)),
    "overdose": Kind(overdose, 30, _LONG, good_up_to=0.4),
    "barred": Kind(barred, 1, _SHORT),
    "rankers": Kind(rankers, 1, _SHORT, _SLATES),
    "clash": Kind(functools.partial(rankers, clash=0.5), 1, _SHORT, _SLATES),
    "harmless": Kind(functools.partial(fatigue, harm=0), 20, (30, 300, 3000, 8000), good_up_to=1),
    "trial": Kind(functools.partial(trend, effect=1.5), 30, (30, 300, 3000), good_up_to=1),
}
