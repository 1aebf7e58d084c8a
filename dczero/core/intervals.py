"""Means with 95% intervals."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.special
from numpy.typing import ArrayLike

RISK = 0.05  # that an interval misses


class Estimate(NamedTuple):
    """A mean, with Student's distribution for its error. Its intervals are of 95% unless a level is given."""

    mean: float
    error: float  # the standard one; NaN for a single sample
    freedom: float

    @property
    def half_width(self) -> float:
        return self.half_width_at(1 - RISK)

    @property
    def lower(self) -> float:
        return self.mean - self.half_width

    @property
    def upper(self) -> float:
        return self.mean + self.half_width

    @property
    def p_value(self) -> float:
        """Two-sided, against a mean of 0."""
        if self.error == 0:
            return float(self.mean == 0)
        return float(2 * scipy.special.stdtr(self.freedom, -abs(self.mean) / self.error))

    def interval(self, level: float = 1 - RISK) -> list[float] | None:
        """As reports store it."""
        half_width = self.half_width_at(level)
        return [self.mean - half_width, self.mean + half_width] if math.isfinite(half_width) else None

    def sign(self, level: float) -> int:
        """0 unless the interval leaves out 0."""
        return int(np.sign(self.mean)) if abs(self.mean) > self.half_width_at(level) else 0

    def within(self, margin: float) -> bool | None:
        """Whether the interval lies inside ± `margin` or outside; None if it does both."""
        if abs(self.mean) + self.half_width <= margin:
            return True
        return False if abs(self.mean) - self.half_width > margin else None

    def half_width_at(self, level: float) -> float:
        return float(scipy.special.stdtrit(self.freedom, (1 + level) / 2) * self.error)


def contrast(terms: Sequence[np.ndarray], paired: bool = True) -> Estimate:
    """The sum of the means of `terms`, each [seeds, episodes], all on the same episodes if `paired`.

    The error allows for the seeds of each term and for the choice of episodes, with Welch and
    Satterthwaite's degrees of freedom. It errs wide, since both parts hold the noise of single episodes.
    """
    by_episode = [term.mean(0) for term in terms]
    by_episode = [np.sum(by_episode, axis=0)] if paired else by_episode
    mean = float(sum(each.mean() for each in by_episode))
    samples = [each for each in (*by_episode, *(term.mean(1) for term in terms)) if len(each) > 1]
    if not samples:
        return Estimate(mean, math.nan, 1.0)
    variances = np.array([sample.var(ddof=1) / len(sample) for sample in samples])
    if not variances.any():
        return Estimate(mean, 0.0, 1.0)
    freedom = 1 / np.sum((variances / variances.sum()) ** 2 / [len(sample) - 1 for sample in samples])
    return Estimate(mean, float(variances.sum() ** 0.5), float(freedom))


def mean_of(samples: ArrayLike) -> Estimate:
    """Of independent samples."""
    return contrast([np.asarray(samples, np.float64)[None]])


def mean_interval(samples: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The mean over the first axis, and the half-width of its Student-t interval (NaN for one sample)."""
    samples = np.asarray(samples, np.float64)
    mean, count = samples.mean(0), len(samples)
    if count < 2:
        return mean, np.full_like(mean, np.nan)
    return mean, scipy.special.stdtrit(count - 1, 1 - RISK / 2) * samples.std(0, ddof=1) / np.sqrt(count)


def paired_leads(own: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The differences of two policies' returns. Sums in float32 round differently, and that is no lead."""
    return np.where(np.isclose(own, other, rtol=1e-5, atol=0), 0, own - other)
