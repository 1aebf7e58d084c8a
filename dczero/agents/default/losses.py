"""What a row of replayed steps teaches the model and the critic.

Letters: N steps, d picks, C candidates, X contexts. Rewards and values are in the reward's unit.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from dczero.agents.default.network import UNAVAILABLE, Network, Outlook, Predicted, Values, values
from dczero.agents.default.optimiser import Measures
from dczero.agents.default.perception import replayed_events
from dczero.agents.default.replay import Steps, kept_candidates
from dczero.agents.default.statistics import Statistics
from dczero.nets.scans import fade_back

# Long traces add noise, which more data can bear. So 1 - λ is the root of this over the steps so far.
TRACE_STEPS = 250.0
LAMBDA_RANGE = 0.8, 0.95
# An action can move an ending that lies far ahead. If all episodes end, a trace lasts so many times longer.
LONGER_FOR_ENDINGS = 5.0
LARGEST_REWARD_ERROR = 10.0  # beyond it the loss is linear
LARGEST_CRITIC_ERROR = 5.0  # likewise, in units of the usual error
GREEDY_CONTRAST = 0.1  # lets an action that was certain teach its advantage over the best
GAP_RANGE = 1e-3, 10.0
CLOSE = 4.0  # a regret of so many usual errors halves a trace
LARGEST_RISE = 100.0  # of one square error over the usual, which a jackpot should not set
# The last two give the slope of the returns on the advantages.
FIRST_MEASURES = {"model_loss": 0.0, "square_error": 1.0, "log_gap": -1.2, "product": 0.0, "square": 0.0}


class Errors(NamedTuple):
    """The λ-return after each pick, less its prediction. All are [N, d].

    The first two are equal. They differ in which of the critic's outputs their gradient moves.
    """

    advantage: Array
    value: Array
    is_known: Array  # whether the row has what follows the pick
    root: Array  # of the number of steps in that return
    usual: Array  # [], the root mean square of the errors in recent updates


def network_loss(
    network: Network,
    critic_loss: Callable[[Errors], Array],
    statistics: Statistics,
    discount: float,
    trust: Array,
    weights: Any,
    recent: Measures,
    steps: Steps,
) -> tuple[Array, Measures]:
    """Of each step, with the measures of `FIRST_MEASURES`."""
    picks = network.picks
    inputs = replayed_events(picks, steps), steps.offer.overview, steps.offer.candidates, steps.picked
    predicted: Predicted = network.apply(weights, *inputs)  # type: ignore[assignment]
    target = jax.lax.stop_gradient(predicted)

    is_last = jnp.arange(picks.count) == picks.count - 1
    outlook = Outlook.of(picks.spec, discount, statistics, steps.step, is_last)
    trusted = values(target, outlook, steps.offer.candidates.available, trust)
    error, is_known = lambda_error(target, trusted, steps, outlook, statistics, recent)
    centre = functools.partial(centred, steps, target.logits, trusted.q)
    errors = Errors(
        advantage=error - centre(predicted.advantage - target.advantage),
        value=error - outlook.root * (predicted.value - target.value),
        is_known=is_known,
        root=outlook.root,
        usual=jnp.sqrt(recent["square_error"]),
    )
    of_model = model_loss(predicted, steps, outlook)
    loss = of_model + critic_loss(errors)

    advantage = jnp.where(is_known, centre(target.advantage), 0)
    measures = {
        "model_loss": of_model,
        "square_error": jnp.minimum(error**2, LARGEST_RISE * recent["square_error"] + 1),
        "log_gap": _log_gaps(trusted.q, kept_candidates(picks)[1], recent["log_gap"]),
        "product": advantage * (advantage + error),
        "square": advantage**2,
    }
    return loss.mean(1), {name: each.mean(1) for name, each in measures.items()}


def happened(steps: Steps, table: Array) -> Array:
    """A table's entry for the candidate that was taken and its response: from [N, d, C, X] to [N, d]."""
    return jnp.sum(_marks(steps, table.shape[-1]) * table, (-2, -1))


def model_loss(predicted: Predicted, steps: Steps, outlook: Outlook) -> Array:
    """Plain supervised losses, [N, d]. A pick's part is what it adds to the step's expected reward.

    A pick can take a click from those above it, so its target keeps their luck. It drops the others'.
    """
    response = -happened(steps, jax.nn.log_softmax(predicted.logits))
    has_ended = (steps.terminated[:, None] & outlook.may_end).astype(float)
    ending = optax.sigmoid_binary_cross_entropy(happened(steps, predicted.ending), has_ended)
    parts = happened(steps, predicted.reward)
    luck = _reward_luck(predicted, steps)
    luck_below = luck.sum(1, keepdims=True) - jnp.cumsum(luck, 1)
    others = jax.lax.stop_gradient(_sum_above(jnp.sinh(parts) - luck) + luck_below)
    # Dividing by the slope of sinh keeps the loss least at the mean reward, whatever its size.
    error = (others + jnp.sinh(parts) - steps.reward[:, None]) / jax.lax.stop_gradient(jnp.cosh(parts))
    ending = jnp.where(outlook.may_end & (outlook.discount > 0), ending, 0)
    return response + ending + optax.huber_loss(error, delta=LARGEST_REWARD_ERROR)


def huber_critic_loss(errors: Errors) -> Array:
    """[N, d], in units of the usual error, so that its weight beside the model's loss suits any task."""
    size = errors.usual + 0.05

    def loss(miss: Array) -> Array:
        return optax.huber_loss(miss, delta=LARGEST_CRITIC_ERROR * size + 1) / size

    total = loss(errors.advantage) + loss(errors.value) / errors.root
    return jnp.where(errors.is_known, total, 0)


def centred(steps: Steps, logits: Array, q: Array, table: Array) -> Array:
    """A table's entry for what happened, less its mean by the chances with which that was drawn, [N, d].

    The value's own error is the same whatever was drawn, so it cancels, as in a randomised trial.
    """
    is_best = jax.nn.one_hot(q.argmax(-1), q.shape[-1])
    chances = steps.chances + GREEDY_CONTRAST * (is_best - steps.chances)
    expected = jnp.sum(chances[..., None] * jax.nn.softmax(logits) * table, (-2, -1))
    return happened(steps, table) - expected


def lambda_error(
    predicted: Predicted,
    trusted: Values,
    steps: Steps,
    outlook: Outlook,
    statistics: Statistics,
    recent: Measures,
) -> tuple[Array, Array]:
    """Q(λ)'s error, [N, d], for the policy that takes the best `trusted` value; and whether it is known.

    A response counts by what the model expects, which takes its luck out. An ending counts as it came: what
    looks like luck to the model may be the only trace of an action long before. The picks of a step are
    steps of their own, with a λ of 1.
    """
    usual_error = jnp.sqrt(recent["square_error"])
    is_last = jnp.arange(steps.taken.shape[1]) == steps.taken.shape[1] - 1
    is_known = ~is_last | steps.follows[:, None]
    later = happened(steps, trusted.later)
    best = trusted.q.max(-1)
    unpaid = steps.reward - happened(steps, jnp.sinh(predicted.reward)).sum(1)
    unforeseen = jax.nn.sigmoid(happened(steps, predicted.ending)) - steps.terminated[:, None]
    surprise = jnp.where(is_last, unpaid[:, None], 0)
    surprise += jnp.where(outlook.may_end, outlook.discount * unforeseen * later, 0)
    # A trace fades at a step whose picks are clearly worse than the best.
    regret = jnp.sum(best - jnp.take_along_axis(trusted.q, steps.taken[..., None], -1)[..., 0], 1)
    closeness = 1 / (1 + (jnp.roll(regret, -1) / (CLOSE * usual_error + jnp.exp(recent["log_gap"]))) ** 2)
    # A target far outside all the returns so far could feed on itself.
    low, high = statistics.return_range / statistics.reward_unit.size
    wholly_trusted = happened(steps, values(predicted, outlook, steps.offer.candidates.available, 1.0).later)

    def following(table: Array) -> Array:
        return jnp.roll(table, -1)  # over the picks of all steps in a row

    td_lambda = jnp.clip(1 - jnp.sqrt(TRACE_STEPS / statistics.steps), *LAMBDA_RANGE)
    longer = 1 + (LONGER_FOR_ENDINGS - 1) * statistics.ended_share
    carried = jnp.where(is_last, (td_lambda * closeness[:, None]) ** (1 / longer), 1)
    own = jnp.where(is_known, following(best) - later + carried * following(surprise), 0)
    decays = jnp.where(is_known, carried * following(outlook.discount), 0)
    target = later + fade_back(decays.ravel(), own.ravel()).reshape(later.shape)
    # The surprise took out the luck of the picks above, on which this one has a bearing.
    target += jnp.where(is_last, 0, _sum_above(_reward_luck(predicted, steps)))
    error = jnp.clip(target, 2 * low - high, 2 * high - low) - wholly_trusted
    return jnp.where(is_known, error, 0), is_known


def _reward_luck(predicted: Predicted, steps: Steps) -> Array:
    """What each pick's response added to its expected part of the reward, [N, d]."""
    rewards = jnp.sinh(predicted.reward)
    return happened(steps, rewards - jnp.sum(jax.nn.softmax(predicted.logits) * rewards, -1, keepdims=True))


def _sum_above(each: Array) -> Array:
    return jnp.cumsum(each, 1) - each


def _log_gaps(q: Array, spread: int, otherwise: Array) -> Array:
    """The mean log of the gaps from the best candidate to the last `spread`, [N, d], if there are any."""
    gaps = q.max(-1, keepdims=True) - q[..., -spread:]
    is_other = (gaps > 0) & (q[..., -spread:] > UNAVAILABLE)
    mean = jnp.mean(jnp.log(jnp.clip(gaps, *GAP_RANGE)), -1, where=is_other)
    return jnp.where(is_other.any(-1), mean, otherwise)


def _marks(steps: Steps, contexts: int) -> Array:
    taken = jax.nn.one_hot(steps.taken, steps.chances.shape[-1])
    return taken[..., None] * jax.nn.one_hot(steps.context, contexts)[..., None, :]
