"""The references here are slow, plain float64, and share no code with the package."""

import itertools

import jax
import numpy as np
import pytest


def _probs(sigma, temperature):
    logits = np.append(temperature * np.asarray(sigma, float), 0)
    weights = np.exp(logits - logits.max())
    return weights / weights.sum()


def _best_corner(q, lower, upper, temperature):
    return max(
        _probs(corner, temperature) @ q for corner in itertools.product(*zip(lower, upper, strict=True))
    )


def _value(model, radius=0.0, cap=np.inf, policy=None):
    """Recursion over histories. `policy(history, state)` gives action probabilities; without it, the best."""

    def value(history, state, sigma, spread):
        step = len(history)
        if step == model.horizon:
            return 0.0
        reward, transition, features = (
            t[step % len(t)][state] for t in (model.reward, model.transition, model.features)
        )
        q = reward.copy()
        for action, context, following in np.ndindex(transition.shape):
            later = value(
                (*history, (state, action, context)),
                following,
                model.alpha * sigma + features[action, context],
                model.alpha * spread + radius,
            )
            q[action, context] += transition[action, context, following] * min(later, cap)
        values = [_best_corner(row, sigma - spread, sigma + spread, model.temperature) for row in q]
        return max(values) if policy is None else np.dot(policy(history, state), values)

    return value((), model.initial_state, model.initial_sigma, 0.0)


@pytest.fixture(autouse=True)
def _compile_quickly():
    """These programs are tiny, so optimising them takes longer than running them."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


@pytest.fixture
def best_corner():
    return _best_corner


@pytest.fixture
def brute_force():
    return _value
