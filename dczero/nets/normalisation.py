"""Units that are taken from the data, so that no scale or stated bound makes a difference."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

LARGEST_INPUT = 5.0  # after normalisation; only a value that was never seen before reaches it
SETTLING_STEPS = 3000  # paid ones, after which the unit hardly moves, since values are learnt in it
_GAIN = 1.5  # gives normal noise a deviation of about 0.7
_HUGE = 1e15  # whose square is still finite


@jax.custom_jvp
def symlog(values: Array) -> Array:
    """arcsinh, which is linear near 0 and logarithmic beyond. XLA's own is several times slower on a CPU."""
    size = jnp.minimum(jnp.abs(values), _HUGE)
    return jnp.sign(values) * jnp.log(size + jnp.sqrt(1 + size**2))


symlog.defjvps(lambda tangent, _, values: tangent * jax.lax.rsqrt(1 + values**2))


class Normaliser(NamedTuple):
    """Running measures of D inputs, each [D].

    An input's unit is the geometric mean of its deviation and of its largest distance from the mean. A rare
    flag is then neither lost nor huge.
    """

    mean: Array
    deviation: Array
    largest: Array

    @classmethod
    def start(cls, size: int) -> "Normaliser":
        return cls(jnp.zeros(size), jnp.ones(size), jnp.ones(size))

    def __call__(self, values: Array) -> Array:
        rounding = 1e-6 * jnp.abs(self.mean) + 1e-30
        unit = jnp.sqrt(self.deviation) * jnp.sqrt(self.largest) + rounding
        return jnp.clip(symlog(_GAIN * (values - self.mean) / unit), -LARGEST_INPUT, LARGEST_INPUT)

    def updated(self, values: Array, counted: Array, share: Array, alike: int = 0) -> "Normaliser":
        """With new `values`, [..., D], which make up a `share` of all so far. `counted` is [...].

        The first `alike` inputs are of one kind, and get one unit.
        """
        if not self.mean.size:
            return self
        values = values.reshape(-1, self.mean.size)
        counted = counted.reshape(-1, 1)

        def pooled(measure: Array) -> Array:
            return measure.at[:alike].set(measure[:alike].mean()) if alike else measure

        mean = pooled(self.mean + share * jnp.mean(values - self.mean, 0, where=counted))
        distance = jnp.where(counted, jnp.abs(values - mean), 0)
        largest = pooled(jnp.maximum(jnp.where(share < 1, self.largest, 0), distance.max(0)))
        # Squares are taken of ratios, which cannot overflow.
        scale = largest + 1e-30
        earlier = jnp.where(share < 1, self.deviation / scale, 0) ** 2
        variance = earlier + share * (jnp.mean((distance / scale) ** 2, 0, where=counted) - earlier)
        return Normaliser(mean, scale * jnp.sqrt(pooled(variance)), largest)


class RewardUnit(NamedTuple):
    """The geometric mean size of the rewards that are not 0, which a jackpot or a fine hardly moves."""

    log_size: Array
    paid_steps: Array

    @classmethod
    def start(cls) -> "RewardUnit":
        return cls(*jnp.zeros(2))

    @property
    def size(self) -> Array:
        return jnp.exp(self.log_size)

    def updated(self, rewards: Array, valid: Array) -> "RewardUnit":
        is_paid = valid & (rewards != 0)
        paid_steps = self.paid_steps + is_paid.sum()
        inertia = jnp.maximum(paid_steps + self.paid_steps**2 / SETTLING_STEPS, 1)
        rise = jnp.sum(jnp.log(jnp.abs(rewards)) - self.log_size, where=is_paid) / inertia
        return RewardUnit(self.log_size + rise, paid_steps)
