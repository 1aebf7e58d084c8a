import jax
import numpy as np
import pytest

from envs.dcmdp import context_probs
from tabular import optimistic_value
from tabular.short_axes import LONGEST_WRITTEN_OUT, context_log_probs, first_largest, total


@pytest.mark.parametrize("features", [1, 2, 5])
def test_equals_the_best_of_all_corners(features, best_corner):
    rng = np.random.default_rng(features)
    q = rng.normal(size=(200, features + 1))
    q[:60] = q[:60].round()  # ties
    lower = rng.normal(size=(200, features)) * rng.choice([1, 3, 1e4], (200, 1))  # a third saturate
    upper = lower + rng.exponential(2, lower.shape) * rng.choice([0, 1, 1, 1e4], lower.shape)
    lower, upper = lower.astype(np.float32), upper.astype(np.float32)
    expected = [best_corner(*box, 0.5) for box in zip(q, lower, upper, strict=True)]
    one_by_one = jax.jit(jax.vmap(optimistic_value, (0, 0, 0, None)))(q, lower, upper, 0.5)
    np.testing.assert_allclose(one_by_one, expected, atol=1e-5)
    np.testing.assert_allclose(jax.jit(optimistic_value)(q.T, lower.T, upper.T, 0.5), expected, atol=1e-5)


def test_a_box_of_the_wrong_size_is_refused():
    with pytest.raises(AssertionError):
        optimistic_value(np.zeros(3), np.zeros(3), np.zeros(3), 1.0)


def test_the_written_out_softmax_is_the_environments():
    sigma = np.random.default_rng(0).normal(size=(3, 50)) * np.logspace(-1, 4, 50)
    log_probs = jax.jit(context_log_probs)(sigma, 0.3)
    assert np.isfinite(log_probs).all()
    np.testing.assert_allclose(np.exp(log_probs).T, jax.jit(context_probs)(sigma.T, 0.3), atol=1e-6)


@pytest.mark.parametrize("length", [1, 3, LONGEST_WRITTEN_OUT + 1])
def test_reductions_agree_with_numpy(length):
    values = np.random.default_rng(0).integers(3, size=(20, length))
    sums, best = jax.jit(lambda values: (total(values, -1), first_largest(values, 1)))(values)
    np.testing.assert_array_equal(sums, values.sum(1))
    np.testing.assert_array_equal(best, values.argmax(1))
