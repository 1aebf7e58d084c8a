"""The evaluator: numbers that tell why a run fails. This is the only reader of the true σ."""

import jax.numpy as jnp
import optax
import rlax
from jax import Array

from dczero.agents.agent import Agent
from dczero.training.acting import Episode, Trace
from envs.logistic import context_logits


def diagnose(agent: Agent, episode: Episode, trace: Trace) -> dict[str, Array]:
    """One episode's return and length, and sums over its steps of the other measures."""
    spec, config, feedback = agent.spec, agent.config.agent, episode.feedback

    def log_loss(sigma: Array) -> Array:
        logits = context_logits(sigma, spec.temperature)
        return optax.softmax_cross_entropy_with_integer_labels(logits, feedback.context)

    to_go = rlax.discounted_returns(feedback.reward, config.discount * feedback.valid, 0.0)
    per_step = {
        "return": feedback.reward,
        "length": jnp.ones_like(feedback.reward),
        "value_bias": spec.reward_bound * trace.value - to_go,
        "true_context_log_loss": log_loss(trace.sigma),
    }
    if trace.box is not None:
        covered = jnp.abs(trace.sigma - trace.box.mean) <= config.optimism * trace.box.spread
        per_step |= {
            "context_log_loss": log_loss(trace.box.mean),
            "box_coverage": covered.mean(-1),
            "optimism_gap": spec.reward_bound * trace.optimism_gap,
        }
    return {name: jnp.sum(values, where=feedback.valid) for name, values in per_step.items()}
