"""Deep exploration: *bold* episodes add a bonus for what was seldom tried, and for what leads there.

The B members of an ensemble each have a random prior, and learn the toss of a coin for each pick that was
played (Lobel et al., 2023). Their mean square, the *uncertainty*, falls as one over the visits. A second
network learns the *reach*: the largest uncertainty that can follow, less a share for each step on the way.
Both are logarithms. Letters: N steps, d picks, C candidates.
"""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dczero.agents.default.optimiser import Measures
from dczero.agents.default.replay import Steps
from dczero.nets.candidates import Candidates, Picks
from dczero.nets.scans import peak_back
from dczero.nets.scorer import Mlp

CODE_WIDTH = 16  # numbers that stand for a candidate
PRIOR_SIZE = 2.0  # so that an untried candidate is wholly uncertain
COIN = 0.35  # small beside the prior, so that one visit tells
LEAST_UNCERTAINTY = 0.004  # keeps the logarithm finite
REACH_DECAY = float(np.log(0.9))  # for each step, so that the nearer of two finds is sought first
LEAST_REACH = -9.0  # stands for nothing within reach
REACH_GAIN = 2.0  # of the network's output
BONUS_DECADES = 3.5  # an untried action is worth from 1 to so many powers of ten whole episodes
BOLD_SHARES = 0.05, 0.6  # of the episodes of a softmax: the least and the most
FIND_GAIN = 4.0  # the share, for each unit of uncertainty that bold episodes meet and others do not
RECENT_EPISODES = 100
AVERAGING = 0.05  # quick, or bold episodes would go back to what they have just found
FIRST_MEASURES = {"log_square": -4.0}
TREASURE_MARGIN = 0.5  # of the range of the other returns


class Uncertainty(NamedTuple):
    """All start with [N, d, C]."""

    members: Array  # [B]
    own: Array
    reach: Array

    @property
    def largest(self) -> Array:
        """Of a candidate itself, or of what it leads to."""
        return jnp.maximum(self.own, jnp.minimum(self.reach, REACH_DECAY))


class Ensemble(nn.Module):
    picks: Picks
    members: int
    width: int
    looks_ahead: bool

    @nn.compact
    def __call__(self, shared: Array, step: Array, candidates: Candidates, floor: Array) -> Uncertainty:
        """The inputs are normalised. A mean square of `floor` counts as 0."""
        codes = self._codes(candidates)

        def head(name: str, inputs: Array, width: int, outputs: int, size: float) -> Array:
            hidden = Mlp((width,), name=f"{name}_trunk")(inputs)
            start = nn.initializers.normal(size / width**0.5)
            table = nn.DenseGeneral((outputs, codes.shape[-1]), kernel_init=start, name=name)(hidden)
            return jnp.sum(codes[..., None, :] * table[:, None, None], -1)

        # Rare values stand out, so that what varies all the time, as noise does, leaves little uncertainty.
        inputs = jnp.column_stack([shared**3 / 2, jnp.ones(len(step))])
        prior = jax.lax.stop_gradient(head("prior", inputs, self.width, self.members, PRIOR_SIZE))
        members = prior + head("members", inputs, 2 * self.width, self.members, 0)
        own = jnp.log(jnp.clip(jnp.mean(members**2, -1) - floor, 0, 1) + LEAST_UNCERTAINTY)
        clock = 2 * step / self.picks.spec.horizon - 1
        reach = REACH_GAIN * head("reach", jnp.column_stack([inputs, clock]), self.width, 1, 0)[..., 0]
        reach = reach if self.looks_ahead else jnp.full_like(reach, LEAST_REACH)
        return Uncertainty(members, jax.lax.stop_gradient(own), reach)

    def _codes(self, candidates: Candidates) -> Array:
        """Each of length 1."""
        codes = self.picks.keys(candidates)
        if not self.picks.by_id:
            codes = jnp.concatenate([codes, jnp.ones_like(codes[..., :1])], -1)
        if codes.shape[-1] > CODE_WIDTH:
            codes = codes @ np.random.RandomState(0).randn(codes.shape[-1], CODE_WIDTH)
        return codes / jnp.linalg.norm(codes, axis=-1, keepdims=True)


def ensemble_loss(ensemble: Ensemble, weights: Any, recent: Measures, steps: Steps) -> tuple[Array, Measures]:
    """Of each step, and the logarithm of the members' mean square at its picks."""
    given = steps.offer.shared, steps.step, steps.offer.candidates, error_floor(recent)
    uncertainty: Uncertainty = ensemble.apply(weights, *given)  # type: ignore[assignment]
    is_taken = jnp.arange(steps.chances.shape[-1]) == steps.taken[..., None]
    members = jnp.sum(uncertainty.members, 2, where=is_taken[..., None])
    coin_loss = jnp.mean((members - jnp.where(steps.coins, COIN, -COIN)) ** 2, (1, 2))

    # For the candidate that was taken, the episode itself shows what comes next.
    follows = steps.follows[:, None]
    largest = jnp.where(is_taken & follows[..., None], uncertainty.own, uncertainty.largest)
    largest = jnp.max(largest, (1, 2), where=steps.offer.candidates.available, initial=LEAST_REACH)
    falls = jnp.where(steps.follows, REACH_DECAY, -jnp.inf)
    ahead = jnp.maximum(jnp.roll(peak_back(falls, jax.lax.stop_gradient(largest)), -1) + falls, LEAST_REACH)
    # After the last step nothing is within reach, which a candidate's own uncertainty already says.
    target = jnp.where(follows, ahead[:, None], jnp.sum(uncertainty.own, 2, where=is_taken) + REACH_DECAY)
    error = (jnp.sum(uncertainty.reach, 2, where=is_taken) - target) / REACH_GAIN
    is_known = steps.follows | steps.terminated | (steps.step == ensemble.picks.spec.horizon - 1)
    loss = coin_loss + jnp.where(is_known, jnp.mean(error**2, 1), 0)
    return loss, {"log_square": jnp.log(jnp.mean(members**2, (1, 2)) + 1e-4)}


def error_floor(recent: Measures) -> Array:
    """A network never fits exactly, so the members' usual mean square counts as no uncertainty."""
    return jnp.exp(recent["log_square"])


class Finds(NamedTuple):
    """What bold episodes and the others have found."""

    # The largest uncertainty that an episode met, in running means.
    bold: Array
    other: Array
    other_returns: Array  # [2], the least and the most; the wrong way round until there are any

    @classmethod
    def start(cls) -> "Finds":
        return cls(jnp.ones(()), jnp.zeros(()), jnp.array([1.0, -1.0]))

    @property
    def bold_share(self) -> Array:
        """Bold episodes are played as far as they find what the others do not."""
        return jnp.clip(FIND_GAIN * (self.bold - self.other), *BOLD_SHARES)

    @property
    def least_treasure(self) -> Array:
        """A return that is far above all those of the others. Luck alone would have shown in them too."""
        least, most = self.other_returns
        return jnp.where(most >= least, most + TREASURE_MARGIN * (most - least), jnp.inf)

    def updated(self, met: Array, returns: Array, was_bold: Array, earlier: Array, lanes: int) -> "Finds":
        """With some episodes, after so many `earlier` ones."""
        remembered = jnp.minimum(earlier / 8 + 1, lanes * RECENT_EPISODES)

        def moved(mean: Array, counted: Array) -> Array:
            return mean + jnp.sum(met - mean, where=counted) / (remembered + counted.sum())

        least, most = self.other_returns
        counted = jnp.append(~was_bold, jnp.full(2, most >= least))
        returns = jnp.append(returns, self.other_returns)
        extremes = (
            jnp.min(returns, where=counted, initial=jnp.inf),
            jnp.max(returns, where=counted, initial=-jnp.inf),
        )
        other_returns = jnp.where(counted.any(), jnp.stack(extremes), self.other_returns)
        return Finds(moved(self.bold, was_bold), moved(self.other, ~was_bold), other_returns)


def bonus(uncertainty: Uncertainty, horizon: int, boldness: Array) -> Array:
    """In the reward's unit. No bound says what a treasure is worth, so `boldness` is drawn from 0 to 1.

    It is negative in an episode that is not bold, which gets no bonus.
    """
    size = horizon * jnp.where(boldness >= 0, 10 ** (BONUS_DECADES * boldness), 0)
    return size * jnp.maximum(jnp.exp(uncertainty.largest) - 2 * LEAST_UNCERTAINTY, 0)
