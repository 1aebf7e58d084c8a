"""A model and a critic that share only the memory, and the values that follow from them:

    Q(h, a) = Σₓ p(x | h, a) · (r(h, a, x) + γ (1 - end(h, a, x)) · later(h, a, x))

Each pick of a step is valued so, given the picks above it. Its `r` is what it adds to the expected reward.
Letters: N steps, d picks, C candidates, X contexts, W the width. Rewards and values are in the reward's unit.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from dczero.agents.default.statistics import Statistics
from dczero.nets.candidates import Candidates, Picks
from dczero.nets.memory import Events, Memory
from dczero.nets.normalisation import symlog
from dczero.nets.scorer import Above, Mlp, PickEncoder, Scorer
from envs.dcmdp import Spec

UNAVAILABLE = -1e30
FIRST_ENDING_LOGIT = -3.0
LINEAR_VALUES = 4.0  # the critic's outputs count exponentially beyond this size, so it can reach a jackpot


class Scene(NamedTuple):
    """What the picks of a step share. Every array starts with [N]."""

    model_state: Array
    critic_state: Array
    ledger: Array


class Predicted(NamedTuple):
    """All are [N, d, C, X], but for the last."""

    logits: Array  # of the response
    reward: Array  # its symlog
    ending: Array  # a logit
    advantage: Array  # in the return after this pick, up to a constant
    value: Array  # [N, d]: that return for the best candidate, less the usual, per root of the steps left


class Network(nn.Module):
    picks: Picks
    memory: Memory
    width: int
    rewards: Array | None  # [A, X], where a fit gives them and the candidates' logits

    def setup(self) -> None:
        contexts = self.picks.spec.num_contexts
        width = self.width
        self.model_trunk = Mlp((4 * width, 4 * width))
        self.model = Scorer(self.picks, width, 3 * contexts)
        self.critic_trunk = Mlp((4 * width, 2 * width))
        self.critic = Scorer(self.picks, width, contexts)
        self.value = nn.Dense(1, kernel_init=nn.initializers.zeros)
        self.pick = PickEncoder(self.picks, width)

    def __call__(
        self, events: Events, overview: Array, candidates: Candidates, picked: Candidates
    ) -> Predicted:
        """Of whole episodes in a row, in which those `candidates`, [N, d], were `picked`."""
        return self.predict(self.read(None, events, overview)[1], self.pick.above(picked), candidates)

    def read(self, past: object, events: Events, overview: Array) -> tuple[object, Scene]:
        past, recall = self.memory(past, events)
        left = jnp.maximum(self.picks.spec.horizon - events.step, 1)
        known = jnp.column_stack([recall.state, overview / 2, 2 / left])
        return past, Scene(self.model_trunk(known), self.critic_trunk(known), recall.ledger)

    def predict(self, scene: Scene, above: Above, candidates: Candidates) -> Predicted:
        outcomes, _ = self.model(scene.model_state, scene.ledger, above, candidates)
        logits, reward, ending = jnp.split(outcomes, 3, -1)
        if self.rewards is not None and candidates.logits is not None:
            logits = candidates.logits
            reward = symlog(self.rewards[candidates.ids])
        advantage, state = self.critic(scene.critic_state, scene.ledger, above, candidates)
        value = self.value(state)[..., 0]
        return Predicted(
            logits, reward, ending + FIRST_ENDING_LOGIT, _stretched(advantage), _stretched(value)
        )


class Values(NamedTuple):
    q: Array  # [N, d, C], hugely negative where a candidate is not available
    later: Array  # [N, d, C, X], the return after the pick if the episode goes on


class Outlook(NamedTuple):
    """What is known of the return after a pick before any network looks. All are [N, d]."""

    usual: Array
    root: Array  # of the number of steps that it usually has
    discount: Array  # 1 within a step, and 0 at the horizon
    may_end: Array  # whether the episode can end there

    @classmethod
    def of(
        cls, spec: Spec, discount: float, statistics: Statistics, step: Array, is_last: Array
    ) -> "Outlook":
        """`step` is [N], and `is_last`, [d], tells the pick that completes it."""
        left = jnp.maximum(spec.horizon - 1 - step, 0)[:, None]
        span = statistics.spans[spec.horizon - 1 - left]
        usual = statistics.mean_reward / statistics.reward_unit.size * span
        kept = jnp.where(is_last, jnp.where(left > 0, discount, 0), 1)
        may_end = is_last & (statistics.has_ended > 0)
        return cls(*jnp.broadcast_arrays(usual, jnp.sqrt(jnp.maximum(span, 1)), kept, may_end))


def values(predicted: Predicted, outlook: Outlook, available: Array, trust: Array | float) -> Values:
    """The advantages count by `trust`, from 0 to 1."""
    probs = jax.nn.softmax(predicted.logits)
    staying = jnp.where(outlook.may_end[..., None, None], jax.nn.sigmoid(-predicted.ending), 1)
    going_on = outlook.discount[..., None, None] * staying

    def q_of(later: Array) -> Array:
        q = jnp.sum(probs * (jnp.sinh(predicted.reward) + going_on * later), -1)
        return jnp.where(available, q, UNAVAILABLE)

    advantage = trust * predicted.advantage
    later = (outlook.usual + outlook.root * predicted.value)[..., None, None] + advantage
    # The value is that of the best candidate, so an advantage that is too high cannot raise it.
    is_best = jax.nn.one_hot(q_of(later).argmax(-1), available.shape[-1])
    later -= jnp.sum(is_best[..., None] * probs * advantage, (-2, -1), keepdims=True)
    return Values(q_of(later), later)


def _stretched(output: Array) -> Array:
    """Its gradient is left as the output's, or a jackpot's would drown all others."""
    stretched = LINEAR_VALUES * jnp.sinh(jnp.clip(output / LINEAR_VALUES, -30, 30))
    return output + jax.lax.stop_gradient(stretched - output)
