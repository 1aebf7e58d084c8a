import jax.numpy as jnp
import numpy as np
import pytest

from envs.dcmdp import aggregate_episode, context_probs
from envs.temperature import effective_horizon


@pytest.mark.parametrize(("alpha", "horizon"), [(0.0, 5), (0.5, 1), (0.99, 37), (1.0, 5)])
def test_an_episode_aggregates_as_the_closed_form(alpha, horizon):
    random = np.random.default_rng(horizon)
    first, features = random.normal(size=3), random.normal(size=(horizon, 3))
    expected = [
        alpha**h * first + sum(alpha ** (h - t - 1) * features[t] for t in range(h)) for h in range(horizon)
    ]
    np.testing.assert_allclose(
        aggregate_episode(jnp.array(first), jnp.array(features), alpha), expected, atol=1e-5
    )


def test_the_softmax_is_equation_1_and_survives_saturation():
    np.testing.assert_allclose(
        context_probs(jnp.log(jnp.array([4.0, 9.0])), 0.5), [2 / 6, 3 / 6, 1 / 6], rtol=1e-6
    )
    np.testing.assert_array_equal(context_probs(jnp.array([1e30, -1e30]), 1.0), [1, 0, 0])


def test_the_effective_horizon_is_continuous_at_no_forgetting():
    assert effective_horizon(1.0, 7) == pytest.approx(effective_horizon(1 - 1e-7, 7), rel=1e-5)
