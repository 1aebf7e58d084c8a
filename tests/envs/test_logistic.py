import jax.numpy as jnp
import numpy as np
import pytest

from envs.dcmdp import context_probs
from envs.temperature import effective_horizon


def test_the_softmax_is_equation_1_and_survives_saturation():
    np.testing.assert_allclose(
        context_probs(jnp.log(jnp.array([4.0, 9.0])), 0.5), [2 / 6, 3 / 6, 1 / 6], rtol=1e-6
    )
    np.testing.assert_array_equal(context_probs(jnp.array([1e30, -1e30]), 1.0), [1, 0, 0])


def test_the_effective_horizon_is_continuous_at_no_forgetting():
    assert effective_horizon(1.0, 7) == pytest.approx(effective_horizon(1 - 1e-7, 7), rel=1e-5)
