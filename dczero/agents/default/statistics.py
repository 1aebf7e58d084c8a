"""Running measures of all the steps so far, which give inputs and rewards their units."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from dczero.agents.default.replay import Offer, Steps
from dczero.nets.candidates import Picks
from dczero.nets.normalisation import Normaliser, RewardUnit
from dczero.nets.scans import fade_back

USUAL_REWARD = 5.0  # in units; what is larger is left out of the mean reward, and to the critic


class Statistics(NamedTuple):
    shared: Normaliser
    overview: Normaliser
    features: Normaliser | None  # those of controls need none
    reward_unit: RewardUnit
    mean_reward: Array
    reached: Array  # [H], how many episodes came to each step
    spans: Array  # [H], the usual discounted number of steps after each, if the episode goes on
    return_range: Array  # [2], the least and the most that followed any step; it includes 0
    ended: Array  # how many episodes ended before the horizon
    responses: Array  # [X], how often each was seen
    steps: Array

    @classmethod
    def start(cls, picks: Picks, like: Offer) -> "Statistics":
        zero = jnp.zeros(())
        return cls(
            shared=Normaliser.start(like.shared.shape[-1]),
            overview=Normaliser.start(like.overview.shape[-1]),
            features=None if picks.spec.controls else Normaliser.start(like.candidates.features.shape[-1]),
            reward_unit=RewardUnit.start(),
            mean_reward=zero,
            reached=jnp.zeros(picks.spec.horizon),
            spans=jnp.zeros(picks.spec.horizon),
            return_range=jnp.zeros(2),
            ended=zero,
            responses=jnp.zeros(picks.spec.num_contexts),
            steps=zero,
        )

    @property
    def has_ended(self) -> Array:
        """1 once an episode has ended before the horizon."""
        return jnp.minimum(self.ended, 1)

    @property
    def ended_share(self) -> Array:
        return self.ended / jnp.maximum(self.reached[0], 1)

    def normalised(self, offer: Offer) -> Offer:
        candidates = offer.candidates
        if self.features:
            candidates = candidates._replace(features=self.features(candidates.features))
        return Offer(self.shared(offer.shared), self.overview(offer.overview), candidates)

    def normalised_steps(self, steps: Steps) -> Steps:
        return steps._replace(offer=self.normalised(steps.offer), reward=steps.reward / self.reward_unit.size)

    def with_units_of(self, new: Steps, alike: int) -> "Statistics":
        """Of some new episodes, [B, H], before they are counted."""
        share = new.valid.sum() / (self.steps + new.valid.sum())
        candidates = new.offer.candidates
        is_offered = new.valid[..., None, None] & candidates.available
        return self._replace(
            shared=self.shared.updated(new.offer.shared, new.valid, share),
            overview=self.overview.updated(new.offer.overview, new.valid, share),
            features=self.features and self.features.updated(candidates.features, is_offered, share, alike),
            reward_unit=self.reward_unit.updated(new.reward, new.valid),
        )

    def counted(self, new: Steps, discount: float) -> "Statistics":
        share = new.valid.sum() / (self.steps + new.valid.sum())
        limit = USUAL_REWARD * self.reward_unit.size
        mean_reward = jnp.mean(jnp.clip(new.reward, -limit, limit), where=new.valid)
        returns = jnp.append(jax.vmap(fade_back)(discount * new.valid, new.reward), self.return_range)
        responses = jax.nn.one_hot(new.context, len(self.responses))
        reached = self.reached + new.valid.sum(0)
        going_on = jnp.append(reached[1:], 0)
        return self._replace(
            mean_reward=self.mean_reward + share * (mean_reward - self.mean_reward),
            reached=reached,
            spans=fade_back(jnp.full_like(going_on, discount), going_on) / jnp.maximum(going_on, 1),
            return_range=jnp.stack([returns.min(), returns.max()]),
            ended=self.ended + jnp.any(new.terminated[:, :-1], 1).sum(),
            responses=self.responses + responses.sum((0, 1, 2), where=new.valid[..., None, None]),
            steps=self.steps + new.valid.sum(),
        )
