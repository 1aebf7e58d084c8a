"""What one lane of replayed steps teaches. Every array starts with [T], the steps; A is the actions."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from dczero.agents.default.model import UNAVAILABLE, Heads, Last, Outputs, Prediction
from dczero.agents.default.optimism import optimism_losses
from dczero.agents.default.parts import Parts, Weights
from dczero.agents.default.replay import Episode
from dczero.nets.dense import slope, stretch
from dczero.nets.scans import fade_back

LAMBDA, SHORT_LAMBDA, LARGEST_ERROR = 0.9, 0.6, 10.0
SURE_SHARE = 0.2  # of a gain's loss, where a second draw gave the same action
ANCHOR = 0.002  # holds the best action's gain near 0, where `stretch` is most precise
TRUSTS = np.array([0.0, 0.15, 0.3, 0.5, 0.75, 1.0], np.float32)
FEW_PAIRS = 8
VALUE_HEADS = "gain", "baseline"


class Targets(NamedTuple):
    context: Array
    reward: Array
    terminated: Array
    later: Array  # the return after the step
    follows: Array  # whether the lane has the episode's next step, without which `later` is unknown
    root: Array  # of the number of later steps
    contrast: Array  # the weight of the gain's loss
    closeness: Array  # of the action taken to the best, from 0 to 1


class Taught(NamedTuple):
    losses: dict[str, Array]  # each a mean over the steps
    by_trust: Array  # [T, heads, trusts], each head's loss for each of the `TRUSTS`
    gaps: Array  # between the two best actions
    rewards: Array  # that the best actions are expected to pay
    doubts: Array  # in the actions taken
    rarity: Array  # [T, ·], the squares of the error and of the doubt


def lane_losses(
    parts: Parts, learnt: Any, weights: Weights, lane: Episode, steps: Array, weight: Array, noise: Array
) -> Taught:
    """`learnt` is what the gradient is taken of. `weights` gives all else.

    `weight`, [T, 2], is for the model's losses and for the values'. `noise` is the usual error of a gain.
    """
    model, units, usual, horizon = parts.model, weights.units, weights.usual, parts.spec.horizon
    views, reward = jax.vmap(units.measure)(lane.view), units.reward.measure(lane.reward)
    lasts = jax.vmap(Last.of)(views, lane.action, lane.context, reward)
    situations = model.scan(learnt, views, steps, jax.tree.map(lambda part: jnp.roll(part, 1, 0), lasts))
    heads = jax.vmap(model.heads, (None, None, 0))(learnt, units, situations)
    predicted = jax.vmap(model.predict, (0, None, None, 0))(
        jax.lax.stop_gradient(heads), weights.trust, usual, situations
    )

    q, best, follows = predicted.q, predicted.q.argmax(1), jnp.append(steps[1:] > 0, False)
    others = jnp.where(jnp.arange(q.shape[1]) == best[:, None], UNAVAILABLE / 2, q)
    behind, by_chance = q.max(1) - jax.vmap(_rows)(q, lane.action), lane.redrawn != lane.action
    closeness = 1 / (1 + (behind / (2 * noise + usual.gap)) ** 2)
    # As far as the traces explain the rewards, the values know the history, and short returns will do.
    lam = LAMBDA - (LAMBDA - SHORT_LAMBDA) * (1 - weights.trust.reward) * bool(model.traces)
    bounds = weights.reward_range[:, None] * (horizon - steps)
    later = later_returns(predicted, lane, reward, follows, lam * closeness, bounds) - usual.later(
        horizon, steps
    )
    root, contrast = model.root_of_later_steps(steps), jnp.where(by_chance, 1.0, SURE_SHARE)
    targets = Targets(lane.context, reward, lane.terminated, later, follows, root, contrast, closeness)

    # Gradients need only three actions. Scoring those again is quicker, unless there are hardly more.
    three = jnp.column_stack([lane.action, jnp.where(by_chance, lane.redrawn, best), best])
    if predicted.rewards[0].size > FEW_PAIRS:
        heads = jax.vmap(model.heads, (None, None, 0, 0))(learnt, units, situations, three)
    else:
        heads = jax.vmap(lambda own, three: jax.tree.map(lambda part: _rows(part, three), own))(heads, three)
    each = jax.vmap(_variant_losses, (0, None, 0))(heads, weights.trust, targets)
    losses = {
        name: jnp.mean(weight[:, int(name in VALUE_HEADS), None] * part[:, :2])
        for name, part in each._asdict().items()
    }

    surprise = each.gain[:, 0] + each.baseline[:, 0] + jnp.sqrt(each.reward[:, 0])
    rarity, doubt = [surprise**2], jnp.zeros(len(q))
    if parts.ensemble:
        given = learnt["ensemble"], weights.priors, usual.doubt
        doubts = jax.vmap(functools.partial(parts.ensemble.doubts, *given))(units.without_noise(views), steps)
        losses |= optimism_losses(doubts, q > UNAVAILABLE, lane, follows, lane.terminated | (root == 0))
        rarity.append(jnp.exp(2 * jax.vmap(_rows)(doubts.own, lane.action)))
        doubt = jnp.mean(jax.vmap(_rows)(doubts.members, lane.action) ** 2, axis=1)
    gaps, paid = q.max(1) - others.max(1), jax.vmap(_rows)(predicted.reward, best)
    return Taught(losses, jnp.stack(each, 1)[..., 2:], gaps, paid, doubt, jnp.column_stack(rarity))


def later_returns(
    predicted: Prediction, lane: Episode, reward: Array, follows: Array, share: Array, bounds: Array
) -> Array:
    """Q(λ) for the policy that always takes the best action.

    Contexts and endings count by what the model expects of them, which takes their luck out. `share`
    is each step's λ, which falls where another action was taken unless it was a close call.
    """
    taken = jnp.arange(len(follows)), lane.action
    # No value can lie outside what the rewards so far allow, and one that did could feed on itself.
    value, expected = jnp.clip(predicted.q.max(1), *bounds), jnp.clip(predicted.later[taken], *bounds)
    value += share * (reward - predicted.rewards[(*taken, lane.context)])
    carried = share * follows * (predicted.going_on[taken] > 0)
    returns = fade_back(carried, value - carried * expected)
    return jnp.clip(jnp.append(returns[1:], 0.0), *bounds)


def _variant_losses(heads: Heads, trust: Outputs, target: Targets) -> Outputs:
    """Each head's loss at one step: plain, wholly corrected, and at each of the `TRUSTS`.

    The first trains the plain part, and the second the correction. The rows are the action taken, the
    one that it is contrasted with, and the best.
    """
    plain, correction = heads
    base, more = jax.lax.stop_gradient((plain, correction))

    def variant(plain_learns: Array, correction_learns: Array, share: Array, is_scored: Array) -> Outputs:
        def mixed(plain: Array, base: Array, correction: Array, more: Array) -> Array:
            return (
                base + share * more + plain_learns * (plain - base) + correction_learns * (correction - more)
            )

        outputs = jax.tree.map(mixed, plain, base, correction, more)
        held = base.corrected(more, jax.tree.map(lambda own: jnp.where(is_scored, own, share), trust))
        return _step_losses(outputs, held, target)

    place = jnp.arange(2 + len(TRUSTS))
    return jax.vmap(variant)(place == 0, place == 1, jnp.append(jnp.arange(2.0), TRUSTS), place > 1)


def _step_losses(outputs: Outputs, held: Outputs, target: Targets) -> Outputs:
    """Each head's loss, with the other heads as they are `held`.

    An error is divided by the slope of `stretch`, so a loss is least at the mean of its targets.
    """

    def numbers(outputs: Outputs) -> Array:
        return stretch(jnp.stack([_rows(outputs.reward[0], target.context), outputs.baseline, *outputs.gain]))

    now, was = numbers(outputs), numbers(held)
    (_, baseline, own, other, _), slopes, root = now - was, slope(was), jnp.maximum(target.root, 1)
    error = root * was[1] + was[2] - was[4] - target.later
    # The error counts for the action taken and against one that was as likely. So whatever the two share
    # cancels: the baseline's error, and how wildly the rest of the episode explores.
    of_gap = _huber((error + own - other) / slopes[2:].max())
    return Outputs(
        logits=-_rows(jax.nn.log_softmax(outputs.logits[0]), target.context),
        reward=((now[0] - target.reward) / slopes[0]) ** 2 / 2,
        ending=jax.nn.softplus(
            jnp.where(target.terminated, -1, 1) * _rows(outputs.ending[0], target.context)
        ),
        gain=target.follows * (target.contrast * of_gap + ANCHOR * outputs.gain[2] ** 2 / 2),
        baseline=target.follows * target.closeness * _huber((error / root + baseline) / slopes[1]),
    )


def _rows(table: Array, index: Array) -> Array:
    """`table[index]` by a product, whose gradient needs no scatter. A single number stays as it is."""
    if not table.ndim:
        return table
    marks = jax.nn.one_hot(index, len(table))
    return jnp.sum(marks.reshape(marks.shape + (1,) * (table.ndim - 1)) * table, axis=jnp.ndim(index))


def _huber(error: Array) -> Array:
    return optax.huber_loss(error, delta=LARGEST_ERROR)
