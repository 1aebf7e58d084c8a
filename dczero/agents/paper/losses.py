"""The latent model's loss: an unroll from one replayed position (Algorithm 3, lines 6 and 7)."""

from typing import Any

import chex
import jax
import jax.numpy as jnp
import optax
from jax import Array

from dczero.agents.paper.ensemble import Box
from dczero.agents.paper.model import LatentModel
from dczero.agents.paper.replay import Recalled, Replay, recall_memory, slate_at, take
from dczero.agents.paper.search import root_node


def unroll_losses(
    model: LatentModel, weights: Any, replay: Replay, recalled: Recalled, slot: Array, step: Array
) -> dict[str, Array]:
    """Each loss, averaged over the U steps after a position. Steps after the episode's end count as 0."""
    chex.assert_rank([slot, step], 0)
    bound = model.bound(weights)
    spec = model.spec
    episodes = replay.episodes
    ahead = step + jnp.arange(model.config.learner.unroll + 1)
    steps = take(episodes._replace(slate=None), slot, ahead)  # type: ignore[arg-type]
    valid = steps.valid & (ahead < spec.horizon)
    now, following = (recall_memory(model, episodes, recalled, slot, number) for number in ahead[:2])

    # Each action is an index into the slate of its own step.
    slates = [bound.encode(now.slate)] * len(ahead)
    if model.slate_changes:
        slates[1:] = [bound.encode(slate_at(episodes, slot, number)) for number in ahead[1:]]
    nodes = [root_node(bound, now)]
    followed = []
    for slate, action, context in zip(slates[:-1], steps.action, steps.context, strict=False):
        followed.append(bound.follow(slate, nodes[-1], action, context))
        nodes.append(followed[-1].node)
    successors = _stack(followed)
    shown, axis = (_stack(slates), 0) if model.slate_changes else (slates[0], None)
    logits, values = jax.vmap(lambda *at: model.bound(weights).predict(*at), (axis, 0))(shown, _stack(nodes))

    def mean(losses: Array) -> Array:
        return jnp.mean(jnp.where(valid[: len(losses)], losses, 0.0))

    def imitation(guess: Box, exact: Box | None, scale: float) -> Array:
        errors = jnp.stack(guess) - jnp.stack(take(exact, slot, ahead[:-1]))
        return mean(jnp.sum((errors / scale) ** 2, axis=(0, 2)) / (2 * max(spec.num_features, 1)))

    scale = jnp.maximum(model.discounted_steps_left(ahead), 1.0)
    next_latent = jax.lax.stop_gradient(root_node(bound, following).latent)
    losses = {
        "reward": mean((successors.reward - steps.reward[:-1] / spec.reward_bound) ** 2),
        "value": mean(((values - take(replay.value_target, slot, ahead)) / scale) ** 2),
        "policy": mean(optax.softmax_cross_entropy(logits, steps.policy)),
        "consistency": valid[1] * jnp.mean((nodes[1].latent - next_latent) ** 2),
    }
    if model.slate_changes:
        expected = bound.assess(slates[0], nodes[1], taken=steps.action[0])[1]
        losses["slate_change"] = valid[1] * (expected - jax.lax.stop_gradient(values[1])) ** 2
    if spec.terminates:
        losses["ending"] = mean(optax.sigmoid_binary_cross_entropy(successors.ending, steps.terminated[:-1]))
    if successors.context_logits is not None:
        drawn = jax.nn.one_hot(steps.context[:-1], spec.num_contexts)
        losses["context"] = mean(optax.softmax_cross_entropy(successors.context_logits, drawn))
    if successors.features is not None:
        losses["stand_in"] = imitation(successors.features, recalled.features, spec.feature_bound or 1.0)
    if successors.action_logits is not None:
        losses["stand_in"] += imitation(successors.action_logits, recalled.action_logits, 1.0)
    return losses


def total_loss(model: LatentModel, losses: dict[str, Array]) -> Array:
    config = model.config.learner
    weights = {
        "reward": config.reward_weight,
        "value": config.value_weight,
        "policy": config.policy_weight,
        "consistency": config.consistency_weight,
        "context": config.context_weight,
    }
    return jnp.stack([weights.get(name, 1.0) * loss for name, loss in losses.items()]).sum()


def _stack(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *parts: jnp.stack(parts), *trees)
