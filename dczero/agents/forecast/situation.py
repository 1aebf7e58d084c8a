"""All that the critic reads of one step: the observation, and what the model forecasts for each action.

Letters: A actions, S and F inputs for the state and for an action.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from dczero.agents.forecast.forecasts import Forecast, forecast
from dczero.agents.forecast.model import Model, Offer
from dczero.agents.forecast.units import View, squash, squashed
from dczero.history.traces import discounted_steps
from tabular.short_axes import largest, total

LARGEST_WHOLE_SLATE = 64  # numbers
UNAVAILABLE = -1e30


class Situation(NamedTuple):
    state: Array  # [S]
    rows: Array  # [A, F]
    reward: Array  # [A], expected at this step
    lasting: Array  # [A], the reward per step if the action were repeated to the end
    going_on: Array  # [A], the chance that the episode does
    available: Array  # [A]
    steps_left: Array  # [], discounted


def situation_of(
    model: Model, weights: Any, view: View, offer: Offer, traces: Array | None, step: Array
) -> tuple[Situation, Forecast]:
    """`offer` and `traces` are the members' means, and `view` is in units.

    Where contexts are alike, nothing here depends on their order or on a user's own vectors. That is why a
    few users are enough.
    """
    spec, (shared, slate) = model.spec, squashed(view)
    left = jnp.maximum(spec.horizon - step, 1).astype(float)
    seen = forecast(model, weights, offer, traces, left)
    available = jnp.ones(spec.num_actions, bool) if slate.available is None else slate.available

    def best(values: Array) -> Array:
        return largest(jnp.where(available[:, None], values, UNAVAILABLE))

    reward = paid = seen.expect(offer.reward)
    if traces is not None:
        # What the contexts to come could pay, if the best action for each were taken.
        ceiling = seen.expect(best(offer.reward))
        paid = jnp.column_stack([reward, reward @ seen.shares, ceiling, ceiling @ seen.shares])
    # Squashed twice, or a rare treasure would be an input that no other step has prepared the networks for.
    own, behind, top = (squash(squash(part)) for part in (paid, paid - best(paid), best(paid)))
    rows, state = [own, behind], [shared, top]

    going_on = jnp.ones(spec.num_actions)
    if offer.ending is not None:
        ending = seen.expect(offer.ending)
        going_on, risk = 1 - ending[:, 0], jnp.log(ending + 1e-3) / 2 + 2
        rows, state = [*rows, risk], [*state, -best(-risk)]
    if traces is not None:
        now = total(seen.probs[:, 0]) / spec.num_actions
        if model.responses.alike:
            state.append(jnp.stack([largest(now), now[-1], total(now * now)]))
        else:
            state += [now, squash(traces).ravel(), squash(seen.logits[0, 0])]
            rows.append(squash(seen.added).reshape(spec.num_actions, -1))
    if slate.per_action is not None:
        rows.append(slate.per_action)
    if spec.state_is_steered:
        # The forecasts know nothing of where an item leads.
        rows += [] if slate.affinity is None else [slate.affinity]
        whole = jnp.concatenate([jnp.zeros(0), *(part.ravel() for part in slate if part is not None)])
        state += [whole] * (whole.size <= LARGEST_WHOLE_SLATE)

    share = left / spec.horizon
    state.append(jnp.stack([2 * share - 1, 2 * jnp.exp(-5 * share), 2 / left]))
    steps_left = discounted_steps(left, model.discount)
    described = jnp.concatenate(state), jnp.column_stack(rows)
    return Situation(*described, reward[:, 0], reward @ seen.shares, going_on, available, steps_left), seen
