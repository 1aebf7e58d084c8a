"""The paper's model of the responses, and a plan in it.

σ is a discounted sum of features f(s, a, x), and gives the logits of the next context. One network gives f
for all contexts, so what is learnt of one holds for the others, and a few users teach it. Values judge one
change of action at a time, and can miss a better habit. So at an episode's start, the plan plays each habit
to the end in the model: holding one action, or always taking the highest expected reward.
Letters: A actions, X = M + 1 contexts, K sums with learnt decays, N steps.
"""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from dczero.agents.default.losses import LARGEST_REWARD_ERROR
from dczero.agents.default.network import FIRST_ENDING_LOGIT
from dczero.agents.default.optimiser import Measures
from dczero.agents.default.replay import Offer, Steps
from dczero.nets.candidates import Candidates, Picks
from dczero.nets.memory import Last
from dczero.nets.scans import fade
from dczero.nets.scorer import Embedding

# Adam moves every weight at about the same speed, and these have further to go than the others.
FIRST_GAIN = 4.0
DECAY_GAIN = 2.0
UNTOLD_GAIN = 0.3  # of the sums whose decay does not start at α
AVERAGING = 0.01


class Outcomes(NamedTuple):
    """Of an action in each context, whatever the history. All end with [X]."""

    logits: Array  # what the action adds to those of σ
    reward: Array  # its symlog
    ending: Array  # a logit


class Plan(NamedTuple):
    held: Array  # [], an action; or A, for the highest expected reward at each step
    forecast: Array  # [], the return in the model, in the reward's unit
    sigma: Array  # [M, K], at the present step


class PaperModel(nn.Module):
    """Its inputs are normalised."""

    picks: Picks
    width: int
    sums: int  # K
    alpha: float
    holds: bool  # whether a plan may hold an action

    def setup(self) -> None:
        width = self.width
        shared_by_contexts = 1 if self.picks.alike else self.picks.spec.num_features
        self.first = self.param("first", nn.initializers.zeros, (shared_by_contexts, self.sums))
        self.decay = self.param("decay", nn.initializers.zeros, (self.sums,))
        self.same = self.param("same", nn.initializers.normal(0.7), (2 * width,))
        self.state = nn.Dense(3 * width, bias_init=nn.initializers.normal(0.5))
        self.ids = Embedding(self.picks.num_ids, 3 * width, 0.7)
        self.own = nn.Dense(2 * width, use_bias=False)
        self.others = nn.Dense(2 * width, use_bias=False)
        self.features = nn.Dense(self.sums, use_bias=False, kernel_init=nn.initializers.normal(0.01))
        self.rows = nn.Dense(width, use_bias=False)
        self.hidden = nn.Dense(width, kernel_init=nn.initializers.he_normal())
        self.heads = nn.Dense(3, kernel_init=nn.initializers.zeros)

    def __call__(self, shared: Array, step: Array, picked: Candidates, context: Array) -> Outcomes:
        """Of N steps in a row, with the logits of σ added."""
        added = jnp.roll(self.added(shared, picked, context), 1, 0)
        has_begun = (step > 0)[:, None, None]
        decays = jnp.where(has_begun, self.decays(), 0)
        sigma = fade(jnp.zeros(()), decays, jnp.where(has_begun, added, self.first_sigma()))
        outcomes = self.outcomes(shared, picked)
        return outcomes._replace(logits=outcomes.logits + sigma_logits(sigma))

    def first_sigma(self) -> Array:
        """[M, K]."""
        return jnp.broadcast_to(FIRST_GAIN * self.first, (self.picks.spec.num_features, self.sums))

    def decays(self) -> Array:
        """[K]. The first starts at α, and the others last from two steps to the whole episode."""
        longest = max(self.picks.spec.horizon, 4)
        told = jnp.clip(1 / jnp.maximum(1 - self.alpha, 1e-9), 1.05, 4 * longest)
        lengths = jnp.append(told, np.geomspace(2, longest, self.sums - 1))
        return jax.nn.sigmoid(jnp.log(lengths - 1) + DECAY_GAIN * self.decay)

    def added(self, shared: Array, picked: Candidates, context: Array) -> Array:
        """f of N events, [N, M, K]."""
        pairs = self._pairs(picked)
        drawn = jax.nn.one_hot(context, self.picks.spec.num_contexts)[..., None]
        # Besides its own, a context's f reads the pairs of the one that was drawn and of the last.
        others = jnp.column_stack([jnp.sum(drawn * pairs, 1), pairs[:, -1] / 2])
        common = self._common(shared, picked)[:, self.width :] + self.others(others)
        hidden = self.own(pairs[:, :-1]) + common[:, None] + drawn[:, :-1] * self.same
        features = self.features(nn.relu(hidden))
        # The root keeps σ at a like size for every decay, and the square lets a rare event be huge.
        scale = jnp.sqrt(1 - self.decays() + 0.5 / self.picks.spec.horizon)
        scale *= jnp.where(jnp.arange(self.sums) == 0, 1, UNTOLD_GAIN)
        return scale * features * (1 + jnp.abs(features) / 2)

    def outcomes(self, shared: Array, candidates: Candidates) -> Outcomes:
        """Of N candidates, [N, X]."""
        hidden = self.rows(self._pairs(candidates)) + self._common(shared, candidates)[:, None, : self.width]
        logits, reward, ending = jnp.unstack(self.heads(nn.relu(self.hidden(nn.relu(hidden)))), axis=-1)
        return Outcomes(logits, reward, ending + FIRST_ENDING_LOGIT)

    def plan(self, offer: Offer, has_ended: Array) -> Plan:
        """The best habit, if the observation stayed as it is and σ moved by its expected features."""
        spec = self.picks.spec
        actions = jnp.arange(spec.num_actions)
        catalogue = offer.candidates
        shared = jnp.tile(offer.shared, (len(actions), 1))
        outcomes = self.outcomes(shared, catalogue)
        contexts = jnp.tile(jnp.arange(spec.num_contexts), (len(actions), 1))
        added = jax.vmap(self.added, (None, None, 1), 1)(shared, catalogue, contexts)
        rewards = jnp.sinh(outcomes.reward)
        staying = jnp.where(has_ended > 0, jax.nn.sigmoid(-outcomes.ending), 1)
        decays = self.decays()

        def advance(carry: tuple[Array, Array, Array], _: None) -> tuple[tuple[Array, Array, Array], None]:
            sigma, present, total = carry  # for each habit
            logits = sigma_logits(sigma)
            taken = jnp.append(actions, myopic_action(outcomes, logits[-1], catalogue.available))
            probs = jax.nn.softmax(logits + outcomes.logits[taken])
            sigma = decays * sigma + jnp.sum(probs[..., None, None] * added[taken], 1)
            total += present * jnp.sum(probs * rewards[taken], -1)
            return (sigma, present * jnp.sum(probs * staying[taken], -1), total), None

        habits = len(actions) + 1
        start = jnp.tile(self.first_sigma(), (habits, 1, 1)), jnp.ones(habits), jnp.zeros(habits)
        returns = jax.lax.scan(advance, start, length=spec.horizon)[0][2]
        returns = jnp.where(jnp.append(catalogue.available & self.holds, True), returns, -jnp.inf)
        held = returns.argmax()
        return Plan(held, returns[held], self.first_sigma())

    def follow(self, plan: Plan, last: Last, offer: Offer, step: Array) -> tuple[Plan, Array, Array]:
        """One real step: the plan with its new σ, its action, and each action's logits, [A, X]."""
        moved = self.decays() * plan.sigma + self.added(last.shared[None], last.picked, last.context)[0]
        sigma = jnp.where(step > 0, moved, plan.sigma)
        available = offer.candidates.available
        outcomes = self.outcomes(jnp.tile(offer.shared, (len(available), 1)), offer.candidates)
        myopic = myopic_action(outcomes, sigma_logits(sigma), available)
        action = jnp.where(jnp.append(available, False)[plan.held], plan.held, myopic)
        return plan._replace(sigma=sigma), action, outcomes.logits + sigma_logits(sigma)

    def _common(self, shared: Array, candidates: Candidates) -> Array:
        common = self.state(jnp.column_stack([shared, jnp.zeros(len(shared))]))
        return common + self.ids(candidates.ids) if self.picks.by_id else common

    def _pairs(self, candidates: Candidates) -> Array:
        """A vector for each of N candidates in each context, [N, X, ·]."""
        contexts = self.picks.spec.num_contexts
        alike = self.picks.alike
        marks = jnp.broadcast_to(jnp.eye(contexts), (len(candidates.ids), contexts, contexts))
        if alike:
            # The contexts then differ only in their dot products, but for the last, whose logit is fixed.
            marks = jnp.stack([candidates.features[:, :alike], marks[..., -1]], -1)
        return jnp.concatenate([marks, jnp.repeat(candidates.features[:, None, alike:], contexts, 1)], -1)


def sigma_logits(sigma: Array) -> Array:
    """From [..., M, K] to [..., X]. The last is 0."""
    logits = sigma.sum(-1)
    return jnp.concatenate([logits, jnp.zeros_like(logits[..., :1])], -1)


def myopic_action(outcomes: Outcomes, logits: Array, available: Array) -> Array:
    expected = jnp.sum(jax.nn.softmax(logits + outcomes.logits) * jnp.sinh(outcomes.reward), -1)
    return jnp.argmax(jnp.where(available, expected, -jnp.inf))


def paper_model_loss(
    model: PaperModel, has_ended: Array, weights: Any, recent: Measures, steps: Steps
) -> tuple[Array, Measures]:
    """Of each step: the response's, the reward's and the ending's."""
    context = steps.context[:, 0]
    given = steps.offer.shared, steps.step, steps.picked.at((slice(None), 0)), context
    outcomes: Outcomes = model.apply(weights, *given)  # type: ignore[assignment]
    drawn = jax.nn.one_hot(context, outcomes.logits.shape[-1])
    predicted = jnp.sum(drawn * outcomes.reward, -1)
    error = (jnp.sinh(predicted) - steps.reward) / jax.lax.stop_gradient(jnp.cosh(predicted))
    ending = optax.sigmoid_binary_cross_entropy(
        jnp.sum(drawn * outcomes.ending, -1), steps.terminated.astype(float)
    )
    response = optax.softmax_cross_entropy(outcomes.logits, drawn)
    may_end = (has_ended > 0) & (steps.step < model.picks.spec.horizon - 1)
    return response + optax.huber_loss(error, delta=LARGEST_REWARD_ERROR) + jnp.where(may_end, ending, 0), {}
