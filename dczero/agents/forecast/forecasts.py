"""What the model expects if one action were taken again and again, with the observation held as it is.

Traces are sums, so this takes no rollout: the mean event is repeated in closed form. Letters: A actions,
X = M + 1 contexts, K traces, J numbers of repeats.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from dczero.agents.forecast.model import Model, Offer
from dczero.history.responses import Direct
from dczero.history.traces import repeat
from envs.logistic import context_probs
from tabular.short_axes import LONGEST_WRITTEN_OUT, total

LATER_TIMES = 5


class Forecast(NamedTuple):
    """Entry 0 of J is the present step."""

    logits: Array  # [A, J, M]
    probs: Array  # [A, J, X]
    times: Array  # [J]
    shares: Array  # [J], of the steps that are left
    added: Array  # [A, M, K], by the mean event

    def expect(self, table: Array) -> Array:
        """From a number for each action and context, [A, X] or [X], to [A, J]."""
        return total(self.probs * table[..., None, :], axis=-1)


def forecast(model: Model, weights: Any, offer: Offer, traces: Array | None, left: Array) -> Forecast:
    """`offer` and `traces` are the members' means, without their axis."""
    actions, horizon = model.spec.num_actions, model.spec.horizon
    if traces is None or offer.drive is None:
        nothing = jnp.zeros((actions, 1, 0))
        return Forecast(nothing, jnp.ones((actions, 1, 1)), jnp.zeros(1), jnp.ones(1), nothing)
    responses, own = model.responses, weights["responses"]
    now = jnp.broadcast_to(responses.logits(own, traces, offer.direct), (actions, len(traces)))
    probs = context_probs(now, 1.0)
    if model.spec.num_contexts <= LONGEST_WRITTEN_OUT:
        drive = total(probs[:, :, None, None] * offer.drive, axis=1)
    else:
        drive = jnp.einsum("ax,axmk->amk", probs, offer.drive)
    # A GRU's gates are held where they are now.
    decays, added = responses.effect(own, traces, drive)

    later = np.unique(np.geomspace(1, max(horizon - 1, 1), LATER_TIMES * model.repeats).round())
    times = jnp.minimum(np.append(0.0, later), left - 1)
    reached = repeat(
        traces, decays[:, None] if decays.ndim > 1 else decays, added[:, None], times[:, None, None]
    )
    logits = responses.logits(
        own, reached, offer.direct and Direct(*(part[:, None] for part in offer.direct))
    )
    # Each number of repeats stands for the steps that are nearest to it.
    edges = jnp.concatenate([jnp.full(1, -0.5), (times[1:] + times[:-1]) / 2, left[None] - 0.5])
    return Forecast(logits, context_probs(logits, 1.0), times, jnp.diff(edges) / left, added)
