"""The evaluator: numbers that tell why a run fails. It reads the true logits, which agents cannot."""

import jax.numpy as jnp
import optax
import rlax
from jax import Array

from dczero.agents.agent import Agent
from dczero.training.acting import Episode, Trace
from envs.logistic import context_logits


def diagnose(agent: Agent, episode: Episode, trace: Trace) -> dict[str, Array]:
    """One episode's return and length, and sums over its steps of the other measures.

    `agent` holds the α and η that it played with.
    """
    spec, config, feedback = agent.spec, agent.config.agent, episode.feedback

    def log_loss(logits: Array) -> Array:
        return optax.softmax_cross_entropy_with_integer_labels(logits, feedback.context)

    to_go = rlax.discounted_returns(feedback.reward, config.discount * feedback.valid, 0.0)
    per_step = {
        "return": feedback.reward,
        "length": jnp.ones_like(feedback.reward),
        "value_bias": spec.reward_bound * trace.value - to_go,
        "true_context_log_loss": log_loss(trace.logits),
    }
    if trace.box is not None:
        logits, spread = (context_logits(part, spec.temperature) for part in trace.box)
        covered = jnp.abs(trace.logits - trace.logits[:, -1:] - logits) <= config.optimism * spread
        per_step |= {
            "context_log_loss": log_loss(logits),
            "box_coverage": covered[:, :-1].mean(-1),
            "optimism_gap": spec.reward_bound * trace.optimism_gap,
        }
    if config.learn_alpha:
        per_step["alpha"] = jnp.full_like(feedback.reward, spec.alpha)
    return {name: jnp.sum(values, where=feedback.valid) for name, values in per_step.items()}
