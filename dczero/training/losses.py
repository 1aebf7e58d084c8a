"""The latent model's loss: an unroll from one replayed position (Algorithm 3, lines 6 and 7)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from dczero.agents.agent import Agent
from dczero.agents.ensemble import Box
from dczero.networks.percept import Percept
from dczero.training.acting import Episode, Weights, stacked_steps


class Notes(NamedTuple):
    """What an agent would have remembered before each step of an episode, had it had today's weights."""

    box: Box | None  # [H, M]
    features: Box | None  # [H, M], the ensemble's
    digest: Array | None  # [H, W]


class Window(NamedTuple):
    """A replayed position and the U steps after it."""

    stack: Percept  # [L + 1], up to the observation after the position
    seen: Array  # [L + 1]
    box: Box | None
    digests: tuple[Array | None, Array | None]  # before the stacks of the position and of the next step
    steps: Episode  # [U + 1]
    features: Box | None  # [U + 1, M], the ensemble's


def annotate(agent: Agent, weights: Weights, episode: Episode) -> Notes:
    box, features, digest = None, None, agent.first_digest()
    if agent.ensemble and weights.members:
        seen = episode.percept, episode.action, episode.feedback.context
        box, features = agent.ensemble.annotate(weights.members, *seen)
    if episode.oracle is not None:
        box = Box(episode.oracle, jnp.zeros_like(episode.oracle))
    if digest is not None:
        after = agent.bind(weights.model).digest(episode.percept, episode.feedback.valid, digest)
        digest = jnp.concatenate([digest[None], after[:-1]])
    return Notes(box, features, digest)


def cut_window(agent: Agent, episodes: Episode, notes: Notes, slot: Array, step: Array) -> Window:
    """Builds the stack from single steps."""
    horizon = agent.spec.horizon

    def take(tree: Any, steps: Array) -> Any:
        return jax.tree.map(lambda part: part[slot, jnp.clip(steps, 0, horizon - 1)], tree)

    past = stacked_steps(step + 1, agent.history + 1)
    ahead = step + jnp.arange(agent.config.learner.unroll + 1)
    steps = take(episodes, ahead)
    feedback = steps.feedback._replace(valid=steps.feedback.valid & (ahead < horizon))
    return Window(
        stack=take(episodes.percept, past),
        seen=past >= 0,
        box=take(notes.box, step),
        digests=(take(notes.digest, past[0]), take(notes.digest, past[1])),
        steps=steps._replace(feedback=feedback),
        features=take(notes.features, ahead),
    )


def unroll_losses(agent: Agent, weights: Any, window: Window) -> dict[str, Array]:
    """Each loss, averaged over the unroll. Steps after the episode's end count as 0."""
    model, spec, steps = agent.bind(weights), agent.spec, window.steps
    valid = steps.feedback.valid
    now = jax.tree.map(lambda part: part[:-1], window.stack)
    after = jax.tree.map(lambda part: part[1:], window.stack)
    scene, node = model.root(now, window.seen[:-1], window.box, window.digests[0])

    nodes, followed = [node], []
    for action, context in zip(steps.action[:-1], steps.feedback.context[:-1], strict=True):
        followed.append(model.follow(scene, nodes[-1], action, context))
        nodes.append(followed[-1].node)
    successors = _stack(followed)
    logits, values = jax.vmap(lambda node: agent.bind(weights).predict(scene, node))(_stack(nodes))

    def mean(losses: Array) -> Array:
        return jnp.mean(jnp.where(valid[: len(losses)], losses, 0.0))

    scale = jnp.maximum(model.discounted_steps_left(steps.percept.step), 1.0)
    next_latent = jax.lax.stop_gradient(model.represent(after, window.seen[1:], window.digests[1]))
    losses = {
        "reward": mean((successors.reward - steps.feedback.reward[:-1] / spec.reward_bound) ** 2),
        "value": mean(((values - steps.value_target) / scale) ** 2),
        "policy": mean(optax.softmax_cross_entropy(logits, steps.policy_target)),
        "consistency": valid[1] * jnp.mean((nodes[1].latent - next_latent) ** 2),
    }
    if spec.terminates:
        losses["ending"] = mean(
            optax.sigmoid_binary_cross_entropy(successors.ending, steps.feedback.terminated[:-1])
        )
    if successors.context_logits is not None:
        logits, drawn = (
            successors.context_logits,
            jax.nn.one_hot(steps.feedback.context[:-1], spec.num_contexts),
        )
        losses["context"] = mean(optax.softmax_cross_entropy(logits, drawn))
    if window.features is not None:
        errors = jnp.stack(successors.features) - jnp.stack(window.features)[:, :-1]
        losses["stand_in"] = mean(jnp.mean((errors / (spec.feature_bound or 1.0)) ** 2, axis=(0, 2)))
    return losses


def total_loss(agent: Agent, losses: dict[str, Array]) -> Array:
    config = agent.config.learner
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
