"""An agent that was trained in a fit, on trial in the environment that the log came from."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from dczero.agent import Agent, Choice
from dczero.logs.collection import chance_of, ids_of
from dczero.logs.features import near_one
from dczero.logs.names import find_names
from dczero.logs.simulator import FitEnv
from dczero.rollout import Actor
from envs.dcmdp import Environment, Observation, State
from envs.errors import InputError


def actor_from_fit(env: Environment, fit: FitEnv, agent: Agent, weights: Any) -> Actor:
    """It sees what a log would hold, matched by id."""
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

    items, features = fit.view(fit.first_past()).action_features, _features(env, fit)

    def shown(state: State, uses: Array) -> Observation:
        past = last_actions[state.last_action], last_contexts[state.last_context], state.step
        available = uses < fit.limits if np.isfinite(fit.limits).any() else None
        return Observation(
            features(env.observe(state).shared), None, None, *past, available, items, state.last_reward
        )

    def choose(carry: tuple[Any, Array], state: State, key: Array) -> tuple[Choice, Any]:
        memory, uses = carry
        choice, memory = agent.act(weights, memory, shown(state, uses), key, jnp.bool_(False))
        outer = Choice(jnp.array(outward)[choice.action], extras=chance_of(choice))
        return outer, (memory, uses.at[choice.action].add(1))

    unused = jnp.zeros(len(outward))
    return lambda first: (choose, (agent.first_memory(weights, shown(first, unused)), unused))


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
