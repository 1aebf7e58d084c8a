"""The features of a tabular model from logged episodes, outside any regret loop."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from envs.errors import InputError
from envs.tabular_model import TabularModel
from tabular.episodes import Episode, play
from tabular.feature_vector import unpack
from tabular.learner import Known
from tabular.policy import Policy
from tabular.tables import Tables
from tabular.tractable_ldc_ucb import Estimate, TractableLdcUcb, TractableState
from tabular.widths import scaled_widths


class FeatureEstimate(NamedTuple):
    features: np.ndarray  # [T, S, A, X, M]
    initial_sigma: np.ndarray  # [M]
    visits: np.ndarray  # [T, S, A, X], those that another step followed; with none, the estimate is 0


def sample_episodes(model: TabularModel, policy: Policy, episodes: int, seed: int = 0) -> Episode:
    """Every field is [episodes, H]. After an episode's end, the context is -1."""
    sample = jax.jit(jax.vmap(lambda key: play(Tables.of(model), policy, key)))
    logs = sample(jax.random.split(jax.random.key(seed), episodes))
    return jax.device_get(logs._replace(context=jnp.where(logs.valid, logs.context, -1)))


def estimate_features(
    known: Known, states: ArrayLike, actions: ArrayLike, contexts: ArrayLike
) -> FeatureEstimate:
    """The maximum of Eq. 3. The arrays are [episodes, H]; after an episode's end, `contexts` is -1."""
    state, action, context = _checked(known, states=states, actions=actions, contexts=contexts)
    count, valid = len(state), context >= 0
    # The likelihood reads neither rewards nor next states.
    fields = state, action, context * valid, np.zeros(state.shape), state, valid & False, valid
    episodes = Episode(*map(jnp.asarray, fields))
    learner = TractableLdcUcb(known, scaled_widths(known, episodes=count))

    @jax.jit
    def fit(episodes: Episode) -> Estimate:
        def observe(index: Array, learnt: TractableState) -> TractableState:
            return learner.observe(learnt, jax.tree.map(lambda part: part[index], episodes), index)

        learnt = jax.lax.fori_loop(0, count, observe, learner.start(count))
        return learner.refit(learnt, jnp.int32(count), jax.random.key(0)).estimate

    estimate = jax.device_get(fit(episodes))
    initial_sigma, features = unpack(known, estimate.features)
    return FeatureEstimate(
        np.asarray(features), np.asarray(initial_sigma), estimate.visits[1:].reshape(known.shape)
    )


def _checked(known: Known, **logs: ArrayLike) -> list[np.ndarray]:
    arrays = {name: np.asarray(log) for name, log in logs.items()}
    shape = (*arrays["states"].shape[:1], known.horizon)
    for name, array in arrays.items():
        if array.shape != shape or not array.size or array.dtype.kind not in "iu":
            raise InputError(f"{name} must be whole numbers of shape [episodes, {known.horizon}]")
    valid = arrays["contexts"] != -1
    if (valid[:, 1:] > valid[:, :-1]).any():
        raise InputError("contexts has a step after a -1, which marks an episode's end")
    for (name, array), size in zip(arrays.items(), known.shape[1:], strict=True):
        if ((array < 0) | (array >= size))[valid].any():
            raise InputError(f"{name} must lie from 0 to {size - 1}")
    state, action, context = (array.astype(np.int32) for array in arrays.values())
    return [state * valid, action * valid, context]
