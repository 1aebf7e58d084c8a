"""The lead of a *mixture*, which follows a policy at a share ε of the steps, and the logged one otherwise.

    lead = mean over episodes of Σₜ (wₜ - wₜ₋₁) (Gₜ - V(hₜ)),    wₜ = Πₛ≤ₜ (1 + ε (ρₛ - 1))

This is per-decision importance sampling (Precup et al., 2000), less the logged return. The ratio ρ is the
policy's chance of the logged action over the propensity, and G is the real return from a step on. The
baseline V reads only what came before the action, so it narrows the interval and cannot move the centre.

Letters: N steps, M moments, F inputs, L lags. The steps of one moment were chosen in an unknown order, so
they count as one joint action.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import scipy.stats

from dczero.core.intervals import RISK

FOLDS = 5
RIDGES = 1e-4, 1e-2, 1.0, 100.0  # for each row; the folds choose one
ROWS_AT_ONCE = 100_000  # a baseline learns from no more


@dataclasses.dataclass(frozen=True)
class Steps:
    """Those of an episode lie together and in order, and so do those of a user."""

    user: np.ndarray  # [N]
    first: np.ndarray  # [N], whether it begins an episode
    moments: np.ndarray  # [M], the step at which each begins
    reward: np.ndarray  # [N]
    before: np.ndarray  # [M, F], what was known before each moment; the first column is its step
    reward_range: tuple[float, float]  # what a step could pay, even if none did

    @functools.cached_property
    def episode(self) -> np.ndarray:
        """[M]."""
        return np.cumsum(self.first[self.moments]) - 1

    @functools.cached_property
    def owner(self) -> np.ndarray:
        """[M], the users, numbered from 0."""
        return pd.factorize(self.user[self.moments])[0]

    def summed(self, values: np.ndarray) -> np.ndarray:
        """From [N] to [M]."""
        return np.add.reduceat(values.astype(float), self.moments)

    def shifted(self, values: np.ndarray, lag: int, beyond: float) -> np.ndarray:
        """Of the moment `lag` later, or `beyond` if the episode has none."""
        other = np.arange(len(values)) + lag
        within = other.clip(0, len(values) - 1)
        return np.where((other == within) & (self.episode[within] == self.episode), values[within], beyond)

    def to_come(self, values: np.ndarray) -> np.ndarray:
        """The sums from each moment to the end of its episode."""
        return pd.Series(values[::-1]).groupby(self.episode[::-1]).cumsum().to_numpy()[::-1]


class Mean(NamedTuple):
    """The sums over users from which a mean Σy / Σn and its interval follow. Those of two logs add up."""

    products: np.ndarray  # [3, 3], of 1, n and y
    lowest: float  # the least that a user whom the log missed could add to Σ(y - mean n)
    highest: float

    @classmethod
    def of(cls, steps: Steps, y: np.ndarray, n: np.ndarray, unseen: Sequence[float] = (0, 0)) -> Self:
        """From the parts that each moment adds."""
        y, n = (np.bincount(steps.owner, part) for part in (y, n))
        users = np.stack([np.ones(len(y)), n, y])
        return cls(users @ users.T, min(*unseen, 0), max(*unseen, 0))

    def joined(self, other: Self) -> Self:
        lowest = min(self.lowest, other.lowest)
        return type(self)(self.products + other.products, lowest, max(self.highest, other.highest))

    @property
    def users(self) -> int:
        return round(self.products[0, 0])

    @property
    def size(self) -> float:
        return float(self.products[0, 1])

    @property
    def value(self) -> float:
        return float(self.products[0, 2] / self.size)

    @property
    def error(self) -> float:
        """The standard one, clustered by user."""
        deviation = np.array([0, -self.value, 1])
        squares = max(deviation @ self.products @ deviation, 0) * self.users / max(self.users - 1, 1)
        return float(np.sqrt(squares) / self.size)

    def interval(self, users: float, inflation: float = 1.0) -> tuple[float, float]:
        """Student's. Each end allows for one more user, who is as extreme to that side as can be.

        A sample that happens to lack the rare events that matter would otherwise look precise.
        """
        quantile = scipy.stats.t.ppf(1 - RISK / 2, max(users - 1, 1))
        unseen = np.array([-self.lowest, self.highest]) / self.size
        below, above = unseen + quantile * np.hypot(inflation * self.error, unseen)
        return float(self.value - below), float(self.value + above)


class Mixture(NamedTuple):
    lead: Mean
    value: Mean  # the logged return and the lead
    weight: Mean  # of whole episodes, or of the moments that a reward depends on
    squared_weight: Mean

    @property
    def effective_users(self) -> float:
        """So many users of the mixture itself would tell as much."""
        evenness = self.weight.value**2 / (self.squared_weight.value or np.inf)
        return float(self.lead.users * np.nan_to_num(evenness))


def outcomes(steps: Steps, carry_over: int | None) -> np.ndarray:
    """[L, M], what a moment answers for: the return from there on, or else each of the next rewards."""
    reward = steps.summed(steps.reward)
    if carry_over is None:
        return steps.to_come(reward)[None]
    lags = min(carry_over + 1, np.bincount(steps.episode).max())
    return np.stack([steps.shifted(reward, lag, 0) for lag in range(lags)])


def logged_return(steps: Steps) -> Mean:
    returns = np.bincount(steps.episode, steps.summed(steps.reward))
    unseen = _extremes(steps, returns - returns.mean())
    return Mean.of(steps, steps.summed(steps.reward), steps.first[steps.moments], unseen)


def mixture(steps: Steps, ratio: np.ndarray, share: float, errors: np.ndarray, is_brief: bool) -> Mixture:
    """`errors` are the `outcomes` less their baselines, and `is_brief` if those are of a carry-over."""
    mixed = np.multiply.reduceat(1 + share * (ratio - 1), steps.moments)
    first = steps.first[steps.moments]
    if is_brief:
        # A reward is weighted by the ratios of the L moments up to its own, and by no earlier one.
        earlier = [steps.shifted(mixed, -lag, 1) for lag in range(1, len(errors))]
        before = np.cumprod([np.ones(len(mixed)), *earlier], axis=0)[::-1]
        counted = np.ones(len(mixed), bool)
    else:
        before = steps.shifted(pd.Series(mixed).groupby(steps.episode).cumprod().to_numpy(), -1, 1)[None]
        counted = np.roll(first, -1)
    changes = before * (mixed - 1)
    leads = np.sum(changes * errors, axis=0)
    weight = np.where(counted, before[0] * mixed, 0)
    unseen = np.outer([changes.min(), changes.max()], _extremes(steps, errors)).ravel().tolist()
    paid = np.outer([weight.max(), 1], _extremes(steps, errors)).ravel().tolist()
    return Mixture(
        lead=Mean.of(steps, leads, first, unseen),
        value=Mean.of(steps, leads + steps.summed(steps.reward), first, [*unseen, *paid]),
        weight=Mean.of(steps, weight, counted),
        squared_weight=Mean.of(steps, weight**2, counted),
    )


def beyond_carry_over(steps: Steps, ratio: np.ndarray, carry_over: int) -> list[Mean]:
    """The policy's effects on the later rewards, and on how long users stay. A carry-over says both are 0."""
    later = steps.shifted(steps.to_come(steps.summed(steps.reward)), carry_over + 1, 0)
    staying = steps.to_come(np.ones(len(later)))
    change = np.multiply.reduceat(ratio, steps.moments) - 1
    first = steps.first[steps.moments]
    return [Mean.of(steps, change * each, first) for each in residuals(steps, np.stack([later, staying]))]


def residuals(steps: Steps, targets: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """[L, M], of a ridge regression on `before`, in which no user has a say in their own prediction."""
    sample = np.arange(0, len(steps.moments), 1 + len(steps.moments) // ROWS_AT_ONCE)
    centre = steps.before[sample].mean(0, float)
    spread = steps.before[sample].std(0, float) + 1e-3

    def inputs(rows: np.ndarray) -> np.ndarray:
        """What the past says of the return shrinks as the steps run out, hence the products."""
        known = (steps.before[rows] - centre) / spread
        return np.hstack([np.ones((len(rows), 1)), known, known * known[:, :1]])

    fold = steps.owner % FOLDS
    weights = np.ones(len(fold)) if weights is None else weights
    sampled = [sample[fold[sample] == each] for each in range(FOLDS)]
    tables = [np.hstack([inputs(rows), targets.T[rows]]) * np.sqrt(weights[rows, None]) for rows in sampled]
    own = np.stack([table.T @ table for table in tables])
    others = own.sum(0) - own
    width = own.shape[1] - len(targets)

    def solved(ridge: float) -> np.ndarray:
        penalty = np.full(width, ridge * weights[sample].sum())
        penalty[:2] = 0  # the mean and its fall with the step are too plain to doubt
        gram = others[:, :width, :width] + np.diag(penalty + 1e-6)
        return np.linalg.solve(gram, others[:, :width, width:])

    def held_out_loss(slopes: np.ndarray) -> float:
        return np.sum(slopes * (own[:, :width, :width] @ slopes - 2 * own[:, :width, width:]))

    slopes = min(map(solved, RIDGES), key=held_out_loss)
    predicted = np.empty(targets.shape)
    for each in range(FOLDS):
        for rows in np.array_split(np.flatnonzero(fold == each), 1 + len(fold) // ROWS_AT_ONCE):
            predicted[:, rows] = (inputs(rows) @ slopes[each]).T
    return targets - predicted


def _extremes(steps: Steps, errors: np.ndarray) -> tuple[float, float]:
    """The largest to either side, and at least that of a step with the rarest reward."""
    lowest, highest = np.subtract(steps.reward_range, steps.reward.mean())
    return min(errors.min(), lowest), max(errors.max(), highest)
