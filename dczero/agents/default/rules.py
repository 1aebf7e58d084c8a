"""The rules by which the agent may act, and their trials in the model. Letters: A actions, X contexts.

Values learn from a change of one action at a time. That takes many users, and cannot show which habit is the
best to settle into. So plain rules that need only the model compete with them, on the same imagined users.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from dczero.agents.default.model import UNAVAILABLE, Last, Prediction, Situation
from dczero.agents.default.parts import Parts, Weights
from dczero.agents.default.replay import Replay
from dczero.agents.default.units import View
from dczero.nets.sigma import repeated, repeats, trace_logits
from dczero.nets.slate import read_slate
from tabular.short_axes import total

TRIAL_EPISODES, LATER_TIMES = 16, 5


def rule_scores(
    parts: Parts, weights: Weights, rule: Array, situation: Situation, predicted: Prediction, fits_past: Any
) -> Array:
    """[A], by one of `parts.rules`. Those of `logged` are logits; the others take the best action."""
    fit = parts.model.fit
    scores = {
        "value": lambda: predicted.q,
        "myopic": lambda: predicted.reward,
        "repeat": lambda: reward_of_repeating(parts, weights, situation, predicted),
        "logged": lambda: fit and fit.logged_log_probs(fits_past)[situation.view.ids],
    }
    chosen = jax.lax.switch(rule, [scores[name] for name in parts.rules])
    return jnp.where(predicted.q > UNAVAILABLE, chosen, UNAVAILABLE)


def rule_probs(parts: Parts, rule: Array, scores: Array) -> Array:
    best = jax.nn.one_hot(jnp.argmax(scores), len(scores))
    return (
        jnp.where(rule == parts.rules.index("logged"), jax.nn.softmax(scores), best)
        if "logged" in parts.rules
        else best
    )


def reward_of_repeating(parts: Parts, weights: Weights, situation: Situation, predicted: Prediction) -> Array:
    """Per step, if an action were taken to the end with the observation held as it is, [A].

    Traces are sums, so this takes no rollout: the mean event is repeated in closed form.
    """
    model, traces, own, view = parts.model, parts.model.traces, weights.networks["traces"], situation.view
    now = situation.traces
    assert traces and now is not None
    times, shares = repeats(
        parts.spec.horizon, jnp.maximum(parts.spec.horizon - situation.step, 1), LATER_TIMES
    )

    def of_action(action: Array, logits: Array, rewards: Array) -> Array:
        def added(context: Array) -> Array:
            last = Last.of(view, action, context, jnp.zeros(()))
            return traces.added(own, model.event(view.ids, situation.step + 1, last))

        mean = jnp.einsum("x,xmk->mk", jax.nn.softmax(logits), jax.vmap(added)(jnp.arange(len(logits))))
        reached = trace_logits(own, repeated(now, traces.decays(own), mean, times[:, None, None]))
        return shares @ total(jax.nn.softmax(logits + reached - reached[0]) * rewards, axis=-1)

    return jax.vmap(of_action)(jnp.arange(len(view.ids)), predicted.logits, predicted.rewards)


def try_rules(key: Array, parts: Parts, weights: Weights, replay: Replay) -> Array:
    """Each rule's mean return in the model. The observations are those of real episodes."""
    horizon, (slot_key, draw_key) = parts.spec.horizon, jax.random.split(key)
    slots = replay.draw(slot_key, TRIAL_EPISODES)[0][:, None]
    views = jax.vmap(lambda slot: replay.lane(slot, horizon)[0].view)(slots)
    views = views if parts.model.fit else jax.vmap(jax.vmap(weights.units.measure))(views)
    draws = jax.random.uniform(draw_key, (TRIAL_EPISODES, horizon, 2))
    trial = jax.vmap(imagined_return, (None, None, None, 0, 0))
    # On a CPU the rules take turns, since side by side each would pay for the work of all.
    at_once = None if jax.default_backend() == "cpu" else len(parts.rules)
    rules = jnp.arange(len(parts.rules))
    returns = jax.lax.map(lambda rule: trial(parts, weights, rule, views, draws), rules, batch_size=at_once)
    # A fit's own model is right in it, so there another rule must beat `myopic` by more than luck.
    luck = jnp.std(returns - returns[parts.rules.index("myopic")], axis=1) / TRIAL_EPISODES**0.5
    return returns.mean(1) - bool(parts.model.fit) * luck


def imagined_return(parts: Parts, weights: Weights, rule: Array, views: View, draws: Array) -> Array:
    """Of one episode, in which the model draws the responses. Rewards and endings count by their means.

    The `views` are in units, except in a fit, which must read their features.
    """
    fit, zero = parts.model.fit, jnp.int32(0)

    def whole(view: View, fits_past: Any) -> View:
        """The replay may lack some actions, but a fit knows them all."""
        if not fit:
            return view
        ids, slate = jnp.arange(parts.spec.num_actions), read_slate(fit.view(fits_past))
        return weights.units.measure(View(view.shared, slate, ids, fit.response_logits(fits_past, ids)))

    def step(carry: Any, given: tuple[Array, View, Array]) -> tuple[Any, Array]:
        (past, fits_past, last, present), (number, view, draw) = carry, given
        fits_past = fit and fit.seeing(fits_past, view.shared)
        past, situation, predicted = parts.observe(
            weights, past, view := whole(view, fits_past), number, last
        )
        probs = rule_probs(parts, rule, rule_scores(parts, weights, rule, situation, predicted, fits_past))
        action = draw_from(probs, draw[0])
        context = draw_from(jax.nn.softmax(predicted.logits[action]), draw[1])
        last = Last.of(view, action, context, predicted.rewards[action, context])
        following = past, fit and fit.after(fits_past, action, context), last
        return (*following, present * predicted.going_on[action]), present * (probs @ predicted.reward)

    fits_past = fit and fit.first_past()
    first = whole(jax.tree.map(lambda part: part[0], views), fits_past)
    start = parts.model.empty(first), fits_past, Last.of(first, zero, zero, jnp.zeros(())), jnp.ones(())
    return jax.lax.scan(step, start, (jnp.arange(len(draws)), views, draws))[1].sum()


def draw_from(probs: Array, uniform: Array) -> Array:
    """An index, by its chance. Drawing outside a loop is much faster on a CPU than inside."""
    totals = jnp.cumsum(probs)
    return jnp.minimum(jnp.sum(totals <= uniform * totals[-1]), jnp.sum(totals < totals[-1]))
