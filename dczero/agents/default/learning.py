"""One iteration's learning: store the episodes, update the networks on the replay, and try the rules."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from dczero.agents.default.descent import BATCH_STEPS, UPDATES, descend, due, early_share
from dczero.agents.default.lanes import each_lane, over_lanes
from dczero.agents.default.losses import TRUSTS, VALUE_HEADS, Taught, lane_losses
from dczero.agents.default.model import UNAVAILABLE, Outputs, Usual
from dczero.agents.default.parts import Parts, Weights
from dczero.agents.default.replay import Episode, Replay
from dczero.agents.default.rules import try_rules
from dczero.agents.paper.descent import Losses, Moments
from dczero.core.trajectory import without_padding

TRIALS = 0.025  # for each root of a real step, at a replay ratio of 1


class Learner(NamedTuple):
    """What updates change. The field names here and in `State` are those in stored files."""

    networks: Array  # as one vector, for which Adam compiles to a few loops and not to hundreds
    moments: Moments
    losses: Losses  # running means
    by_trust: Array  # each head's recent loss on new episodes, for each of the `TRUSTS`
    rarity: Array  # of each episode in the replay


class Lane(NamedTuple):
    """Steps of several episodes in a row. Every array starts with their number."""

    happened: Episode
    steps: Array  # of the episode
    slots: Array  # of the replay
    weight: Array
    is_new: Array


class Running(NamedTuple):
    """The fields of `Weights` that every update moves."""

    networks: Array
    usual: Usual
    foresight: Array


class State(NamedTuple):
    replay: Replay
    learner: Learner


def first_state(parts: Parts, weights: Weights, like: Episode) -> State:
    """`like` is a batch of one episode."""
    names = [
        *Outputs._fields,
        *["reach", "members"] * bool(parts.ensemble),
        *["transition"] * bool(parts.transitions),
    ]
    networks, by_trust = ravel_pytree(weights.networks)[0], jnp.zeros((len(Outputs._fields), len(TRUSTS)))
    replay = Replay.empty(like, parts.config.forecast.replay_megabytes, parts.config.actor.episodes)
    losses, rarity = (
        dict.fromkeys(names, jnp.zeros(())),
        jnp.zeros((len(replay.lengths), 1 + bool(parts.ensemble))),
    )
    return State(replay, Learner(networks, Moments.start(networks), losses, by_trust, rarity))


def learn(
    key: Array, parts: Parts, weights: Weights, state: State, episodes: Episode
) -> tuple[Weights, State, Losses]:
    before, replay = weights.steps, state.replay.add(episodes)
    weights, (update_key, trial_key) = _measured(parts, weights, episodes), jax.random.split(key)
    updates = jnp.maximum(due(parts.config, weights.steps, UPDATES) - due(parts.config, before, UPDATES), 1)

    mean, unflatten = ravel_pytree(weights.networks)

    def improve(length: int) -> tuple[Running, Learner]:
        def turn(carry: Any) -> Any:
            """The new episodes are scored first, by the same program as the updates."""
            number, unscored, running, learner = carry
            is_scoring = unscored.max() > 0
            unseen = jnp.where(is_scoring, unscored, jnp.where(number == 0, new, 0))

            def draw(key: Array, lane: Array) -> Lane:
                return _lane(key, parts, replay, learner.rarity, length, lane * new, unseen[lane])

            lanes = each_lane(parts.config, draw, jax.random.fold_in(update_key, number))
            now = _update(parts, weights, running, learner, lanes, is_scoring)
            return number + ~is_scoring, unscored - jnp.sum(lanes.steps == 0, 1), *now

        new = len(episodes.valid) // parts.config.forecast.lanes  # for each lane
        start = (
            0,
            jnp.full(parts.config.forecast.lanes, new),
            Running(mean, weights.usual, weights.foresight),
            state.learner,
        )
        return jax.lax.while_loop(lambda carry: carry[0] < updates, turn, start)[2:]

    longest = jnp.arange(parts.spec.horizon) < replay.lengths.max()
    running, learner = without_padding(parts.spec, longest, improve, BATCH_STEPS)
    # Scores fade as fast as if the latest fifth of the steps were all that counted.
    kept = jnp.maximum(1 - 5 * (1 - before / weights.steps), 0.5)
    trust = Outputs(*jnp.asarray(TRUSTS)[learner.by_trust.argmin(1)])
    weights = weights._replace(**running._asdict())._replace(
        networks=unflatten(running.networks), trust=trust
    )
    learner = learner._replace(by_trust=kept * learner.by_trust)
    metrics = {f"{name}_loss": loss for name, loss in learner.losses.items()}
    metrics |= {f"{name}_trust": trust for name, trust in weights.trust._asdict().items()}
    if len(parts.rules) > 1:
        # Earlier trials count for more once the weights change slowly.
        share = 1 - jnp.minimum(0.6, before / 20_000)
        trials = jax.lax.cond(
            due(parts.config, weights.steps, TRIALS) > due(parts.config, before, TRIALS),
            lambda: optax.incremental_update(
                try_rules(trial_key, parts, weights, replay), weights.trials, share
            ),
            lambda: weights.trials,
        )
        weights, metrics["rule"] = weights._replace(trials=trials), jnp.argmax(trials).astype(float)
    return (
        weights,
        State(replay, learner),
        metrics | ({"foresight": weights.foresight} if parts.transitions else {}),
    )


def _measured(parts: Parts, weights: Weights, episodes: Episode) -> Weights:
    units = weights.units
    if parts.config.forecast.rescale:
        units = units.updated(
            episodes.view, episodes.reward, episodes.valid, weights.steps, parts.spec.terminates
        )
    earlier = weights.reward_range * weights.units.reward.size / units.reward.size
    paid = jnp.append(episodes.valid * units.reward.measure(episodes.reward), earlier)
    return weights._replace(
        units=units,
        reward_range=jnp.stack([paid.min(), paid.max()]),
        steps=weights.steps + episodes.valid.sum(),
    )


def _lane(
    key: Array, parts: Parts, replay: Replay, rarity: Array, length: int, age: Array, unseen: Array
) -> Lane:
    """Of episodes that have at most `length` steps. The `unseen` ones from that `age` on come first."""
    count = BATCH_STEPS // 2 if parts.spec.terminates else max(round(BATCH_STEPS / length), 1)
    (slots, weights), places = replay.draw(key, count, rarity), jnp.arange(count)
    slots = jnp.where(places < unseen, replay.slots(age + unseen - 1 - places), slots)
    happened, steps, which = replay.lane(
        slots, max(length, BATCH_STEPS) if parts.spec.terminates else count * length
    )
    # What is in unusual doubt keeps some extra weight, or a treasure that was found once would be lost.
    kept = jnp.zeros(count)
    if parts.ensemble:
        doubts = jnp.sqrt(rarity[:, 1])
        usual = jnp.sum(doubts > 0) / (1e-9 + jnp.sum(1 / doubts, where=doubts > 0))
        kept = 0.8 * jnp.maximum(1 - 2 * usual / (doubts[slots] + 1e-9), 0)
    weights = jnp.where(places[:, None] < unseen, 1.0, jnp.column_stack([weights, weights ** (1 - kept)]))
    return Lane(happened, steps, slots[which], weights[which], which < unseen)


def _update(
    parts: Parts, weights: Weights, running: Running, learner: Learner, lanes: Lane, is_scoring: Array
) -> tuple[Running, Learner]:
    """One step of Adam; or, if it `is_scoring`, a test of the weights that act on episodes that are new."""
    weights, noise = weights._replace(usual=running.usual), jnp.sqrt(2 * learner.losses["gain"])

    def loss(flat: Array, lane: Lane) -> tuple[Any, Any]:
        networks = ravel_pytree(weights.networks)[1](flat)
        taught = lane_losses(parts, networks, weights, lane.happened, lane.steps, lane.weight, noise)
        losses, foreseen = taught.losses, jnp.full(len(lane.steps), running.foresight)
        if parts.transitions:
            given = weights.units, lane.happened.view, lane.steps, lane.happened.action, lane.happened.context
            losses["transition"], foreseen = parts.transitions.losses(networks["transitions"], *given)
        # The errors of values have no natural size, and must not drown the other heads.
        shares = {name: 1 / (0.05 + jnp.sqrt(learner.losses[name])) for name in VALUE_HEADS}
        shares["ending"] = jnp.float32(parts.spec.terminates)
        return sum(shares.get(name, 1.0) * part for name, part in losses.items()), (
            losses,
            (taught._replace(losses={}), foreseen),
        )

    flat = jnp.where(is_scoring, running.networks, learner.networks)
    gradient, (losses, by_step) = over_lanes(loss, flat, lanes)
    losses = jax.tree.map(jnp.mean, losses)
    lane, (taught, foreseen) = jax.tree.map(lambda part: jax.lax.collapse(part, 0, 2), (lanes, by_step))
    learner = learner._replace(rarity=learner.rarity.at[lane.slots].set(0).at[lane.slots].max(taught.rarity))

    def scored() -> tuple[Running, Learner]:
        counted = lane.is_new & jnp.append(lane.steps[1:] > 0, False)
        rise = jnp.sum(counted * (foreseen - running.foresight)) / (200 + counted.sum())
        excess = lane.is_new[:, None, None] * (taught.by_trust - taught.by_trust[..., :1])
        return (
            running._replace(foresight=running.foresight + rise),
            learner._replace(by_trust=learner.by_trust + excess.sum(0)),
        )

    def updated() -> tuple[Running, Learner]:
        given = learner.networks, running.networks, learner.moments
        networks, mean, moments = descend(parts.config, weights.networks, gradient(), *given)
        share = jnp.maximum(early_share(moments), 0.01)
        means = optax.incremental_update(losses, learner.losses, share)
        return (
            running._replace(networks=mean, usual=_usual(running.usual, taught, lane, share / 2)),
            learner._replace(networks=networks, moments=moments, losses=means),
        )

    return jax.lax.cond(is_scoring, scored, updated)


def _usual(usual: Usual, taught: Taught, lane: Lane, share: Array) -> Usual:
    """It moves slowly, since the networks must make up for every change."""
    weight = lane.weight[:, 0]

    def median(old: Array, values: Array, counted: Array, speed: float, least: float) -> Array:
        return jnp.maximum(old * jnp.exp(speed * jnp.mean(counted * jnp.sign(values - old))), least)

    # A step with one available action has no gap.
    gap = median(usual.gap, taught.gaps, taught.gaps < -UNAVAILABLE / 2, 0.05, 1e-3)
    means = jnp.mean(weight * taught.rewards), jnp.mean(weight * (2.0 * lane.steps + 1))
    doubt = median(usual.doubt, taught.doubts, weight, 0.1, 1e-4)
    return Usual(gap, doubt, *optax.incremental_update(means, (usual.reward, usual.length), share))
