"""The paper's networks, where they are written for speed, against the plain form."""

import flax.linen as nn
import jax
import numpy as np

from dczero.agents.paper.networks import NewestAttention


def test_the_newest_entrys_attention_is_flaxs_with_the_same_weights():
    random = np.random.default_rng(0)
    entries = random.normal(size=(5, 12)).astype(np.float32)
    seen = np.array([False, False, True, True, True])
    ours = NewestAttention(heads=3)
    flaxs = nn.MultiHeadDotProductAttention(num_heads=3)
    weights = jax.jit(ours.init)(jax.random.key(0), entries, seen)
    expected_start = jax.jit(flaxs.init)(jax.random.key(0), entries)
    jax.tree.map(lambda *both: np.testing.assert_allclose(*both, rtol=1e-6), weights, expected_start)

    # The biases start at 0.
    weights = jax.tree.map(lambda part: 0.3 * random.normal(size=part.shape).astype(np.float32), weights)
    expected = jax.jit(flaxs.apply)(weights, entries, mask=seen[None, None])[-1]
    np.testing.assert_allclose(jax.jit(ours.apply)(weights, entries, seen), expected, atol=1e-5)
