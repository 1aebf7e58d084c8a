"""The features of a tabular model from logged episodes, outside any regret loop."""

import warnings
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array
from numpy.typing import ArrayLike

from envs.errors import InputError
from envs.machine import repeatable_jit
from envs.tabular_model import TabularModel
from tabular.context_data import EpisodeLog
from tabular.episodes import Episode, play
from tabular.feature_vector import packed_bound, unpack
from tabular.learner import Known
from tabular.likelihood import maximise_likelihood
from tabular.policy import Policy
from tabular.tables import Tables
from tabular.tractable_ldc_ucb import TractableLdcUcb, TractableState
from tabular.widths import scaled_widths

_FALSE_ALARMS = 1e-4  # the chance of a warning about a bound that holds
_LOSS_ROUNDING = 1e-6


class FeatureEstimate(NamedTuple):
    features: np.ndarray  # [T, S, A, X, M]
    initial_sigma: np.ndarray  # [M]
    visits: np.ndarray  # [T, S, A, X], those that another step followed; with none, the estimate is 0


def sample_episodes(model: TabularModel, policy: Policy, episodes: int, seed: int = 0) -> Episode:
    """Every field is [episodes, H]. After an episode's end, the context is -1."""
    sample = repeatable_jit(jax.vmap(lambda key: play(Tables.of(model), policy, key)))
    logs = sample(jax.random.split(jax.random.key(seed), episodes))
    return jax.device_get(logs._replace(context=jnp.where(logs.valid, logs.context, -1)))


def estimate_features(
    known: Known, states: ArrayLike, actions: ArrayLike, contexts: ArrayLike
) -> FeatureEstimate:
    """The maximum of Eq. 3. The arrays are [episodes, H]; after an episode's end, `contexts` is -1.

    The estimate lies within the bounds of `known`. It warns if the logs show that the features do not.
    """
    _check_known(known)
    state, action, context = _checked(known, states=states, actions=actions, contexts=contexts)
    count, valid = len(state), context >= 0
    # The likelihood reads neither rewards nor next states.
    fields = state, action, context * valid, np.zeros(state.shape), state, valid & False, valid
    episodes = Episode(*map(jnp.asarray, fields))
    learner = TractableLdcUcb(known, scaled_widths(known, episodes=count))
    start = learner.start(count)
    if (state[valid[:, 0], 0] != int(known.initial_state)).any():
        # Counts by past would take every episode to start in the model's initial state.
        start = start._replace(data=EpisodeLog.empty(known, count))

    @repeatable_jit
    def fit(episodes: Episode, bound: Array) -> tuple[Array, Array, Array]:
        def observe(index: Array, learnt: TractableState) -> TractableState:
            return learner.observe(learnt, jax.tree.map(lambda part: part[index], episodes), index)

        learnt = jax.lax.fori_loop(0, count, observe, start)
        expand = learnt.data.likelihood(known, learner.widths.regularisation, jnp.int32(count))
        features = maximise_likelihood(expand, start.estimate.features, bound)
        return features, expand(features).loss, learnt.revealing_visits

    bound = np.asarray(packed_bound(known))
    packed, loss, visits = jax.device_get(fit(episodes, bound))
    if clipped := int(((np.abs(packed) >= 0.999 * bound) & (visits > 0)).sum()):
        free, free_loss, _ = jax.device_get(fit(episodes, np.full_like(bound, np.inf)))
        # A likelihood-ratio test: where a true feature lies on its bound, chance alone clips half the fits.
        if loss * (1 - _LOSS_ROUNDING) - free_loss > scipy.special.chdtri(clipped, _FALSE_ALARMS) / 2:
            warnings.warn(
                f"the feature bound clips {clipped} of the estimates, which would reach ± "
                f"{np.abs(free).max():.3g} without it; raise the model's feature_bound, or check its alpha "
                "and temperature",
                stacklevel=2,
            )
    initial_sigma, features = unpack(known, packed)
    return FeatureEstimate(np.asarray(features), np.asarray(initial_sigma), visits[1:].reshape(known.shape))


def _check_known(known: Known) -> None:
    if not isinstance(known, Known):
        raise InputError(
            f"expected tabular.Known.of(model) as the first argument, got {type(known).__name__}"
        )
    if not np.any(known.feature_bound):
        raise InputError(
            "the feature bound is 0, so every estimate would be 0; it defaults to the model's largest "
            "feature, so give a placeholder model a feature_bound, such as feature_bound=5"
        )


def _whole_numbers(name: str, log: ArrayLike, horizon: int) -> np.ndarray:
    message = f"{name} must be whole numbers of shape [episodes, {horizon}]"
    try:
        array = np.asarray(log)
    except ValueError:
        raise InputError(f"{message}; pad short episodes, with -1 for their contexts") from None
    if array.shape[1:] != (horizon,) or not array.size:
        raise InputError(f"{message}, got shape {list(array.shape)}")
    # Tables that are read from text often hold whole numbers as floats.
    if array.dtype.kind not in "biuf" or (array != np.floor(array)).any() or np.isinf(array).any():
        raise InputError(f"{message}, with no text, fractions or missing values")
    return array.astype(np.float64)


def _checked(known: Known, **logs: ArrayLike) -> list[np.ndarray]:
    arrays = {name: _whole_numbers(name, log, known.horizon) for name, log in logs.items()}
    if len({len(array) for array in arrays.values()}) > 1:
        counts = ", ".join(f"{len(array)} in {name}" for name, array in arrays.items())
        raise InputError(f"the logs must have the same number of episodes, got {counts}")
    valid = arrays["contexts"] != -1
    if not valid.any():
        raise InputError("the logs have no steps: every context is -1, which marks an episode's end")
    if (valid[:, 1:] > valid[:, :-1]).any():
        raise InputError("contexts has a step after a -1, which marks an episode's end")
    for (name, array), size in zip(arrays.items(), known.shape[1:], strict=True):
        if ((array < 0) | (array >= size))[valid].any():
            raise InputError(f"{name} must lie from 0 to {size - 1}")
    state, action, context = arrays.values()
    return [array.astype(np.int32) for array in (state * valid, action * valid, context)]
