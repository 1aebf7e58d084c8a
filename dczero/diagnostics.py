"""The evaluator: numbers that tell why a run fails. It reads the true logits, which agents cannot.

An agent's estimate of one number becomes a column of its own name. These are compared with the truth:

- `value`, [], with the return that followed, discounted by the agent's `discount`;
- `context_logits`, [X], with the context that was drawn;
- `context_radius`, [X], which goes with those, with their distance from the true logits.

For a slate the last two start with [k], and their measures are means over the positions.
"""

import jax.numpy as jnp
import optax
from jax import Array

from dczero.rollout import Trace
from dczero.scans import fade_back
from dczero.trajectory import Trajectory


def diagnose(episode: Trajectory, trace: Trace, discount: float) -> dict[str, Array]:
    """One episode's return and length, and sums over its steps of the other measures."""

    def log_loss(logits: Array) -> Array:
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, episode.context)
        return losses.reshape(len(losses), -1).mean(1)

    estimates = dict(trace.estimates)
    per_step = {
        "return": episode.reward,
        "length": jnp.ones_like(episode.reward),
    }
    if trace.logits is not None:
        per_step["true_context_log_loss"] = log_loss(trace.logits)
    if "value" in estimates:
        per_step["value_bias"] = estimates.pop("value") - fade_back(discount * episode.valid, episode.reward)
    if (logits := estimates.get("context_logits")) is not None:
        per_step["context_log_loss"] = log_loss(logits)
        if "context_radius" in estimates and logits.shape[-1] > 1 and trace.logits is not None:
            error = trace.logits - trace.logits[..., -1:] - (logits - logits[..., -1:])
            covered = (jnp.abs(error) <= estimates["context_radius"])[..., :-1]
            per_step["box_coverage"] = covered.reshape(len(covered), -1).mean(1)
    per_step |= {name: values for name, values in estimates.items() if values.ndim == 1}
    return {name: jnp.sum(values, where=episode.valid, dtype=float) for name, values in per_step.items()}
