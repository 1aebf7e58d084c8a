"""Means with 95% intervals."""

import numpy as np
import scipy.special
from numpy.typing import ArrayLike


def mean_interval(samples: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The mean over the first axis, and the half-width of its Student-t interval (NaN for one sample)."""
    samples = np.asarray(samples, np.float64)
    mean, count = samples.mean(0), len(samples)
    if count < 2:
        return mean, np.full_like(mean, np.nan)
    return mean, scipy.special.stdtrit(count - 1, 0.975) * samples.std(0, ddof=1) / np.sqrt(count)
