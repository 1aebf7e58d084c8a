"""Units for inputs and rewards, taken from the data, so that no scale or stated bound makes a difference.

Each is a mean over all real steps so far, so it follows the data and moves ever more slowly.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from dczero.nets.dense import squash
from dczero.nets.slate import Slate

LARGEST_INPUT = 5.0
# Unforeseen variances. Normal noise has 0.4, and a flag that is set at one step in ten has 0.2.
STEADY, NOISY = 0.2, 0.3


class View(NamedTuple):
    """An observation without its past. Letters: A actions, X contexts."""

    shared: Array  # [D]
    slate: Slate
    ids: Array  # [A], which of the environment's actions the slate holds
    logits: Array | None = None  # [A, X], of the responses, where a fit knows them


class Unit(NamedTuple):
    centre: Array
    size: Array  # 0 until the quantity has varied

    def measure(self, values: Array) -> Array:
        distance = (values - self.centre) / jnp.maximum(self.size, 1e-5 * jnp.abs(self.centre) + 1e-30)
        return jnp.clip(squash(distance), -LARGEST_INPUT, LARGEST_INPUT)

    def updated(self, values: Array, counted: Array, share: Array) -> "Unit":
        """The size is the root of the fourth moment, by which a rare flag is neither lost nor huge."""
        if not self.size.size:
            return self
        counted = jnp.broadcast_to(
            counted.reshape(counted.shape + (1,) * (values.ndim - counted.ndim)), values.shape
        )
        values, counted = (part.reshape(-1, *self.size.shape) for part in (values, counted))
        centre = self.centre + share * jnp.mean(values - self.centre, axis=0, where=counted)
        distance = counted * jnp.abs(values - centre)
        largest = jnp.maximum(jnp.maximum(distance.max(0), self.size), 1e-30)
        moment = jnp.mean((distance / largest) ** 4, axis=0, where=counted)
        return Unit(centre, largest * ((1 - share) * (self.size / largest) ** 4 + share * moment) ** 0.25)


class RewardUnit(NamedTuple):
    """The size is the geometric mean of the distances from the centre, which a jackpot hardly moves."""

    centre: Array
    log_size: Array
    seen: Array  # of the rewards that were not at the centre

    @property
    def size(self) -> Array:
        return jnp.exp(self.log_size)

    def measure(self, rewards: Array) -> Array:
        return (rewards - self.centre) / self.size

    def updated(self, rewards: Array, valid: Array, may_shift: Array) -> "RewardUnit":
        """A shift is harmless only before anything is learnt, and where all episodes are equally long."""
        centre = jnp.where(may_shift, jnp.sort(rewards.ravel())[rewards.size // 2], self.centre)
        distance = jnp.abs(rewards - centre)
        counted = valid & (distance > 1e-6 * jnp.abs(centre))
        count = self.seen + counted.sum()
        rise = jnp.sum(jnp.log(distance) - self.log_size, where=counted) / jnp.maximum(count, 1)
        return RewardUnit(centre, self.log_size + rise, count)


class Units(NamedTuple):
    shared: Unit  # [D]
    slate: tuple[Unit | None, ...]  # of its first three fields; the dot products share one
    reward: RewardUnit
    unforeseen: Array  # [D], the variance in units that an input's own last value does not explain

    @classmethod
    def first(cls, view: View) -> "Units":
        """They change nothing."""

        def unit(part: Array | None, pooled: bool = False) -> Unit | None:
            shape = () if part is None or pooled else part.shape[-1:]
            return None if part is None else Unit(jnp.zeros(shape), jnp.ones(shape))

        slate = unit(view.slate.affinity, True), unit(view.slate.per_action), unit(view.slate.per_context)
        return cls._make((unit(view.shared), slate, RewardUnit(*jnp.zeros(3)), jnp.zeros(view.shared.shape)))

    def measure(self, view: View) -> View:
        parts = (unit and unit.measure(part) for unit, part in zip(self.slate, view.slate, strict=False))  # type: ignore[arg-type]
        return view._replace(
            shared=self.shared.measure(view.shared), slate=Slate._make((*parts, view.slate.available))
        )

    def without_noise(self, view: View) -> View:
        """From a view in units. An input that is drawn anew at each step would make every state look new."""
        return view._replace(
            shared=view.shared * jnp.clip((NOISY - self.unforeseen) / (NOISY - STEADY), 0, 1)
        )

    def updated(self, views: View, rewards: Array, valid: Array, steps: Array, terminates: bool) -> "Units":
        """With some episodes, [B, H, ...], that follow so many `steps`. A fixed slate has 1 in place of H."""
        share = valid.sum() / (steps + valid.sum())

        def update(unit: Unit, values: Array) -> Unit:
            return unit.updated(values, valid[:, : values.shape[1]], share)

        inputs = jax.tree.map(
            update, self[:2], (views.shared, views.slate[:3]), is_leaf=lambda part: isinstance(part, Unit)
        )
        reward = self.reward.updated(rewards, valid, (steps == 0) & (not terminates))
        unforeseen = _unforeseen(inputs[0].measure(views.shared), valid)
        return Units._make((*inputs, reward, self.unforeseen + share * (unforeseen - self.unforeseen)))


def _unforeseen(inputs: Array, valid: Array) -> Array:
    """From [B, H, D] to [D]: what is left of each input's variance by a regression on its last value."""
    counted = valid[:, 1:, None]

    def mean(values: Array) -> Array:
        return jnp.sum(counted * values, (0, 1)) / jnp.maximum(counted.sum(), 1)

    before, after = (part - mean(part) for part in (inputs[:, :-1], inputs[:, 1:]))
    return mean(after**2) - mean(before * after) ** 2 / (mean(before**2) + 1e-6)
