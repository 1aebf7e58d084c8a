"""An agent that was trained in a fit, on trial in the environment that the log came from."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dczero.core.agent import Choice
from dczero.core.rollout import Actor, Choose
from dczero.logs.collection import ids_of
from dczero.logs.ensemble import Past
from dczero.logs.features import near_one
from dczero.logs.following import Follower
from dczero.logs.names import find_names
from dczero.logs.simulator import FitEnv
from envs.dcmdp import Environment, Observation, State
from envs.errors import InputError


def actor_from_fit(env: Environment, fit: FitEnv, advised: Follower) -> Actor:
    """The policy of `advice.following`. It sees what a log would hold, matched by id."""
    (own_actions, own_responses), (actions, responses) = (
        [list(map(str, each)) for each in ids_of(side)[:2]] for side in (fit, env)
    )
    if env.spec.slate_size != fit.spec.slate_size:
        raise InputError(
            f"the run's slates are of {fit.spec.slate_size}, and the environment's of {env.spec.slate_size}"
        )
    if -1 in (outward := find_names(own_actions, actions)):
        raise InputError(
            f"the environment lacks the action {own_actions[outward.index(-1)][:40]!r} of the run's fit"
        )

    def inward(texts: list[str], names: list[str], counts: np.ndarray) -> Array:
        """What the log never had is taken for its commonest. The last entry keeps -1 as it is."""
        places = np.array(find_names(texts, names))
        return jnp.append(np.where(places < 0, counts.argmax(), places), -1)

    counts = fit.ensemble.counts
    last_actions, last_contexts = (
        inward(actions, own_actions, counts.sum(1)),
        inward(responses, own_responses, counts.sum(0)),
    )

    features = _features(env, fit)

    def shown(state: State, past: Past) -> tuple[Past, Observation]:
        past = fit.seeing(past, features(env.observe(state).shared))
        seen = fit.view(past)._replace(
            last_action=last_actions[state.last_action],
            last_context=last_contexts[state.last_context],
            step=state.step,
            last_reward=state.last_reward,
        )
        every = jnp.ones(fit.spec.num_actions, bool)
        return past, seen._replace(available=every) if seen.available is None else seen

    def choose(carry: tuple[Any, Past], state: State, key: Array) -> tuple[Choice, Any]:
        memory, past = carry
        later = fit.after(past, last_actions[state.last_action], last_contexts[state.last_context])
        past, seen = shown(state, jax.tree.map(functools.partial(jnp.where, state.step > 0), later, past))
        choice, memory = advised.act(memory, past, seen, key)
        return Choice(jnp.array(outward)[choice.action], extras=choice.extras["propensity"]), (memory, past)

    def begin(first: State) -> tuple[Choose, Any]:
        past, seen = shown(first, fit.first_past())
        return choose, (advised.first_memory(past, seen), past)

    return begin


def _features(env: Environment, fit: FitEnv) -> Callable[[Array], Array]:
    """From the environment's observation to the fit's, by the names of `collect`'s columns."""
    wanted = fit.description.vocabulary.features
    if isinstance(env, FitEnv) and env.description.vocabulary.features == wanted:
        return lambda shared: shared

    def inputs(shared: Array) -> Array:
        columns = {f"observation_{place}": place for place in range(len(shared))}
        for each in wanted:
            if each.name not in columns or each.levels:
                raise InputError(f"the run's fit reads {each.name[:40]!r}, which is not in the observation")
        return jnp.array([near_one(each, shared[columns[each.name]], jnp) for each in wanted], float)

    return inputs
