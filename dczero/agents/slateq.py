"""SlateQ (Ie et al., 2019), with SARSA's targets and greedy slates, on the memory and replay of `default`.

It assumes what `default` does not: a user makes one choice among the items and nothing, by a softmax that
ignores their positions. A slate's Q is then the mean over that choice of each item's own Q. An item's
*advantage* is its Q less that of choosing nothing. Letters: N steps, C candidates, k positions.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from dczero.agents.default import losses, perception
from dczero.agents.default.agent import DefaultAgent, Extras, Remembered, Weights
from dczero.agents.default.config import DefaultConfig
from dczero.agents.default.contest import WARM, Manner
from dczero.agents.default.network import UNAVAILABLE, Outlook
from dczero.agents.default.optimiser import Loss, Measures, Optimiser
from dczero.agents.default.replay import Steps
from dczero.agents.default.statistics import Statistics
from dczero.core.agent import Choice
from dczero.nets.candidates import Candidates, Picks
from dczero.nets.layers import with_axes
from dczero.nets.memory import Events, Memory
from dczero.nets.picking import Scored, action_probs, pick_action
from dczero.nets.scans import fade_back
from dczero.nets.scorer import Above, Mlp, Scorer
from envs.dcmdp import Observation, Spec
from envs.errors import InputError

TD_LAMBDA = 0.75
LARGEST_LOGIT = 30.0  # whose exponential can still be summed


class Items(NamedTuple):
    logits: Array  # [N, C], of being chosen; choosing nothing has 0
    advantage: Array  # [N, C]
    value: Array  # [N], the Q of the usual slate: less the usual return, per root of the steps left


class ChoiceNetwork(nn.Module):
    picks: Picks  # of one item, since an item's outputs do not depend on the others
    memory: Memory
    width: int

    def setup(self) -> None:
        self.trunk = Mlp((4 * self.width, 2 * self.width))
        self.scorer = Scorer(self.picks, self.width, 2)
        self.value = nn.Dense(1, kernel_init=nn.initializers.zeros)

    def __call__(self, events: Events, overview: Array, candidates: Candidates, picked: Candidates) -> Items:
        """Of the items that were `picked`, [N, k], in whole episodes in a row."""
        return self.read(None, events, overview, picked)[1]

    def read(self, past: Any, events: Events, overview: Array, items: Candidates) -> tuple[Any, Items]:
        past, recall = self.memory(past, events)
        state = self.trunk(jnp.column_stack([recall.state, overview / 2]))
        items = jax.tree.map(lambda part: part[:, None], items)
        outputs, _ = self.scorer(state, recall.ledger, None, items)
        logits, advantage = jnp.unstack(outputs[:, 0], axis=-1)
        return past, Items(logits, advantage, self.value(state)[:, 0])


class SlateQ(DefaultAgent):
    def __init__(self, spec: Spec, config: DefaultConfig) -> None:
        if spec.slate_size == 1 or spec.num_contexts == 1:
            raise InputError(
                "slateq needs slates of at least 2, and responses that tell which item was chosen"
            )
        super().__init__(spec, config)

    def act(
        self, weights: Weights, memory: Remembered, observation: Observation, key: Array, explore: Array
    ) -> tuple[Choice, Remembered]:
        picks = Picks.of(self.spec, observation)
        statistics = weights.statistics
        warmth_key, pick_key = jax.random.split(key)
        warmth = jnp.where(observation.step > 0, memory.manner.warmth, jax.random.uniform(warmth_key))
        manner = Manner(player=jnp.int32(WARM), warmth=warmth, boldness=-jnp.ones(()))
        offer = statistics.normalised(perception.read_offer(picks, observation, None, None))
        last = perception.last_step(picks, statistics, memory.offer, observation)
        given = Events.of(picks, offer.shared, observation.step, last), offer.overview, offer.candidates
        network = self._network(picks, statistics).bind(weights.networks["network"])
        past, items = network.read(memory.past, *with_axes(given))
        appeal = jnp.exp(jnp.minimum(items.logits[0], LARGEST_LOGIT))
        # A slate's Q is the ratio of the sums of these two, with a 1 for choosing nothing.
        terms = jnp.column_stack([appeal * items.advantage[0], appeal])

        def adds_above(position: Array, item: Candidates) -> Above:
            return Above(jnp.ones_like(position), jnp.zeros(0), terms[item.ids])

        def score(above: Above, candidates: Candidates) -> Scored:
            weighted, total = (above.vector + terms[candidates.ids]).T
            q = jnp.where(candidates.available, weighted / (1 + total), UNAVAILABLE)
            logits = self._softmax_logits(weights, q, jnp.zeros_like(q), manner)
            return Scored(jnp.where(explore, logits, q), None)

        action, drawn, _ = pick_action(
            picks, offer.candidates, observation.available, score, adds_above, pick_key, explore
        )
        extras = Extras(manner, forecast=jnp.zeros(()), uncertainty=jnp.zeros(()), drawn=None)
        choice = Choice(action, action_probs(picks, drawn), extras=extras)
        return choice, memory._replace(past=past, offer=offer, manner=manner)

    def _loss(
        self,
        picks: Picks,
        statistics: Statistics,
        weights: Any,
        recent: Measures,
        steps: Steps,
    ) -> tuple[Array, Measures]:
        """The commonest response means that an item was passed over. Several chosen ones share the choice."""
        network = self._network(picks, statistics)
        inputs = perception.replayed_events(picks, steps), steps.offer.overview, None, steps.picked
        items = network.apply(weights, *inputs)
        target = jax.lax.stop_gradient(items)

        is_chosen = steps.context != statistics.responses.argmax()
        shares = is_chosen / jnp.maximum(is_chosen.sum(1, keepdims=True), 1)
        choice_loss = jax.nn.logsumexp(_with_nothing(items.logits), 1) - jnp.sum(shares * items.logits, 1)

        # The chosen item's Q differs from the slate's by the luck of the choice.
        chances = jax.nn.softmax(_with_nothing(target.logits))[:, :-1]
        luck = jnp.sum((shares - chances) * target.advantage, 1)
        outlook = Outlook.of(self.spec, self.discount, statistics, steps.step - 1, jnp.ones(1, bool))
        root = outlook.root[:, 0]
        value = outlook.usual[:, 0] + root * target.value
        has_ended = steps.terminated | (steps.step == self.spec.horizon - 1)
        discount = jnp.where(has_ended, 0, self.discount)
        is_known = steps.follows | has_ended
        error = jnp.where(is_known, steps.reward + discount * jnp.roll(value, -1) - value - luck, 0)
        error = fade_back(TD_LAMBDA * discount * steps.follows, error)

        errors = losses.Errors(
            advantage=error - jnp.sum((shares - chances) * (items.advantage - target.advantage), 1),
            value=error - root * (items.value - target.value),
            is_known=is_known,
            root=root,
            usual=jnp.sqrt(recent["square_error"]),
        )
        loss = choice_loss + self.critic_loss(errors)
        gap = jnp.clip(jnp.std(chances * target.advantage, 1), *losses.GAP_RANGE)
        measures = {name: jnp.zeros_like(loss) for name in recent}
        return loss, measures | {"model_loss": choice_loss, "square_error": error**2, "log_gap": jnp.log(gap)}

    def _teachers(
        self, picks: Picks, statistics: Statistics, trust: Array
    ) -> dict[str, tuple[Optimiser, Loss]]:
        optimiser, _ = super()._teachers(picks, statistics, trust)["network"]
        return {"network": (optimiser, functools.partial(self._loss, picks, statistics))}

    def _network(self, picks: Picks, statistics: Statistics) -> Any:
        one_item = dataclasses.replace(picks, spec=dataclasses.replace(self.spec, slate_size=1))
        return ChoiceNetwork(one_item, self.make_memory(), self.config.network.width)

    def _ensemble(self, picks: Picks) -> None:
        return None


def _with_nothing(logits: Array) -> Array:
    return jnp.pad(logits, ((0, 0), (0, 1)))
