"""What a policy would have earned, from the episodes of another. Letters: N steps, E episodes, F inputs.

The estimators are per-decision weighted importance sampling (Precup et al., 2000), fitted Q (Le et al., 2019)
and their weighted doubly robust mix (Thomas and Brunskill, 2016). A product of ratios soon leaves all weight
on a few episodes. So the mix replaces uneven weights by their regression on the state, which estimates the
ratio of the two policies' states (Kallus and Uehara, 2020).
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

EVEN_SHARE = 0.5  # of the episodes; weights that are worth fewer are smoothed
_FEWEST_EPISODES = 3  # smoothed weights that are worth fewer would only add noise, and fitted Q stands alone
_ROWS_FOR_AN_INPUT, _RIDGE, _RIDGE_ROWS = 12, 1.0, 3


@dataclasses.dataclass(frozen=True)
class Steps:
    """Those of an episode lie together and in order."""

    step: np.ndarray  # [N], from 0
    reward: np.ndarray  # [N]
    ratio: np.ndarray  # [N], the policy's chance of the logged action over the log's
    # From n rows to Q's inputs, [n, F], the most telling first: for the logged action and for the policy's.
    inputs: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
    # [N], for slates: the mean of the positions' own ratios. Unlike `ratio`, it shows what the log lacks.
    matched: np.ndarray | None = None

    @functools.cached_property
    def episode(self) -> np.ndarray:
        return np.cumsum(self.step == 0) - 1

    @functools.cached_property
    def by_step(self) -> list[np.ndarray]:
        return np.split(np.argsort(self.step, kind="stable"), np.cumsum(np.bincount(self.step))[:-1])

    def following(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Of the step after each of `rows`, and 0 after an episode's last."""
        after = (rows + 1) % len(self.step)
        return values[after] * (self.step[after] > 0)


class Values(NamedTuple):
    taken: np.ndarray  # [N], Q of the logged action
    chosen: np.ndarray  # [N], Q of the policy's


class Worth(NamedTuple):
    """An estimate of the mean return."""

    value: float
    influence: np.ndarray  # [E], what each episode adds to its error
    weights: np.ndarray  # [N], of mean 1 at each step
    lost: float  # the share of the steps that come after the weights gave out, and have 0
    # The variance if the errors were as large where the weights are as elsewhere. With rare rewards, the few
    # steps that count may all have paid nothing.
    usual_variance: float


def slate_ratios(
    logged: np.ndarray, chosen: np.ndarray, propensity: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`ratio` and `matched`, from [N, k]. A propensity is of an item at its position. -1 is no item.

    This is the pseudo-inverse estimator (Swaminathan et al., 2017), which is right where each position adds
    its own part to a slate's worth. If a log fills its positions independently, the ratio is 1 + Σ (ρ - 1),
    over the positions' own ratios ρ. Real logs do not, so those are corrected until the weighted log does as
    the policy does: its item is at each position, at no other, and what the log prefers in its place is gone.
    """
    shown = logged >= 0
    matches = shown & (logged == chosen)
    moved = shown & ~matches & (logged[:, :, None] == chosen[:, None]).any(2)
    preferred = np.sum(shown * ~matches * propensity, 1)
    tests = np.column_stack([np.ones(len(logged)), matches, moved.sum(1), preferred])
    terms = np.column_stack([tests[:, 0], matches / propensity, np.sum(moved / propensity, 1), preferred])
    ratio = 1 + np.sum(matches / propensity - shown, 1)
    lack = np.concatenate([[len(logged)], shown.sum(0), [0, 0]]) - tests.T @ ratio
    products = tests.T @ terms
    # The ridge is worth a few rows, so a position with hardly any match is left as it is.
    ridge = _RIDGE_ROWS * (np.diag(products) + 1) / (np.count_nonzero(tests, 0) + 1)
    return ratio + terms @ np.linalg.lstsq(products + np.diag(ridge), lack)[0], np.sum(
        matches / propensity, 1
    ) / shown.sum(1)


def importance_sampling(steps: Steps) -> Worth:
    return doubly_robust(steps, Values(*np.zeros((2, len(steps.step)))), smooths=False)


def fitted_q(steps: Steps) -> Values:
    """A ridge regression for each step, from the last to the first. No row has a say in its own values."""
    values = Values(*np.zeros((2, len(steps.step))))
    for rows in reversed(steps.by_step):
        targets = steps.reward[rows] + steps.following(values.chosen, rows)
        for part, predicted in zip(values, _regress(*steps.inputs(rows), targets), strict=True):
            part[rows] = np.clip(predicted, targets.min(), targets.max())
    return values


def doubly_robust(steps: Steps, values: Values, smooths: bool = True) -> Worth:
    first = values.chosen[steps.by_step[0]]
    value, influence, variance = first.mean(), first - first.mean(), first.var()
    carried, weights, lost = np.ones(len(first)), np.zeros(len(steps.step)), 0.0
    for rows in steps.by_step:
        own = steps.episode[rows]
        if smooths and carried[own].sum() ** 2 < EVEN_SHARE * len(own) * np.sum(carried[own] ** 2):
            carried[own] = _smoothed(steps.inputs(rows)[1], carried[own])
        # An episode that has ended keeps its weight, and pays nothing.
        carried[own] *= steps.ratio[rows]
        if not carried.sum() > np.sqrt(smooths * _FEWEST_EPISODES * np.sum(carried**2)):
            lost = float(np.mean(steps.step >= steps.step[rows[0]]))
            break
        carried /= carried.mean()
        errors = np.zeros(len(first))
        errors[own] = steps.reward[rows] + steps.following(values.chosen, rows) - values.taken[rows]
        mean, weights[rows] = np.mean(carried * errors), carried[own]
        value, influence = value + mean, influence + carried * (errors - mean)
        variance += errors[own].var() * np.sum(carried[own] ** 2) / len(first)
    return Worth(float(value), influence / len(first), weights, lost, float(variance / len(first)))


def _smoothed(inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """They give the inputs nearly the same weighted means, with the least variance."""
    (inputs,) = _standardised(inputs)
    return np.linalg.solve(_gram(inputs), inputs @ weights) @ inputs


def _regress(taken: np.ndarray, chosen: np.ndarray, targets: np.ndarray) -> list[np.ndarray]:
    """At both inputs of each row, by the regression on `taken` that leaves that row out."""
    if len(targets) == 1:
        return [targets, targets]
    taken, chosen = _standardised(taken, chosen)
    pulls = np.linalg.inv(_gram(taken)) @ taken
    coefficients, leverage = pulls @ targets, np.einsum("fn,fn->n", pulls, taken)
    left_out = (targets - coefficients @ taken) / (1 - leverage)
    return [targets - left_out, coefficients @ chosen - np.einsum("fn,fn->n", pulls, chosen) * left_out]


def _standardised(*inputs: np.ndarray) -> list[np.ndarray]:
    """From [n, F] to [F, n]: a constant, and as many inputs as the rows can bear, in the first's units."""
    mean, spread = inputs[0].mean(0, float), inputs[0].std(0, float)
    kept = np.flatnonzero(spread > 1e-4)[: len(inputs[0]) // _ROWS_FOR_AN_INPUT]
    results = [np.ones((1 + len(kept), len(part))) for part in inputs]
    for result, part in zip(results, inputs, strict=True):
        np.subtract(part.T[kept], mean[kept, None], out=result[1:])
        result[1:] /= spread[kept, None]
    return results


def _gram(inputs: np.ndarray) -> np.ndarray:
    return inputs @ inputs.T + _RIDGE * np.diag(np.arange(len(inputs)) > 0)
