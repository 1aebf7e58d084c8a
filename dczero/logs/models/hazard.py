"""How the history changes the usual chance that a user leaves after a step.

Among the traces of all actions, a prior would shrink away the one that matters. So the few *drivers*, whose
uses clearly go with leaving, get weights of their own. A driver is an action and one of the tally's decays.
"""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array

from dczero.logs.models.events import Events, Rows, steps_of, sums_before
from dczero.logs.models.regression import Table, Term, Whitened
from dczero.logs.models.rung import Weights, fit_members, linear_weights
from dczero.logs.models.tally import Counts, Tally

_MOST_DRIVERS = 6
_FALSE_DRIVERS = 0.01  # the chance of finding any where actions do nothing
_SEARCHED = 30_000_000  # rows times actions


def find_drivers(
    tally: Tally, events: Events, usual: np.ndarray, left: np.ndarray, counted: np.ndarray
) -> np.ndarray:
    """[K, 2], an action and the place of a decay. By score tests, each beyond the drivers before it."""
    if "item" not in tally.scopes:
        return np.zeros((0, 2), np.int32)
    steps = steps_of(events.first)[counted]
    errors = (left - usual)[counted]
    variances = (usual * (1 - usual))[counted]

    def centred(driver: tuple[int, int]) -> np.ndarray:
        uses = logged_uses(tally, events, np.array([driver]))[counted, 0]
        return uses - np.bincount(steps, uses * variances)[steps] / np.bincount(steps, variances)[steps]

    def score(inputs: np.ndarray) -> float:
        # Few users leave, so either estimate of the variance may be too low.
        variance = max(inputs**2 @ variances, inputs**2 @ errors**2)
        return abs(inputs @ errors) / np.sqrt(variance + 1e-9)

    commonest = np.argsort(-np.bincount(events.action), kind="stable")[: _SEARCHED // len(left)]
    decays = 0, len(tally.decays) // 2, len(tally.decays) - 1
    scores = {(action, decay): score(centred((action, decay))) for action in commonest for decay in decays}
    needed = -scipy.special.ndtri(_FALSE_DRIVERS / 2 / len(scores))
    chosen: dict[tuple[int, int], np.ndarray] = {}
    for driver in sorted(scores, key=lambda driver: -scores[driver]):
        if scores[driver] < needed or len(chosen) == _MOST_DRIVERS:
            break
        inputs = centred(driver)
        for other in chosen.values():
            inputs -= other * (inputs @ (other * variances)) / (other**2 @ variances)
        if score(inputs) > needed:
            chosen[driver] = inputs
    return np.array(list(chosen), np.int32).reshape(-1, 2)


def logged_uses(tally: Tally, events: Events, drivers: np.ndarray) -> np.ndarray:
    """[N, K]: `counted_uses` after each row of a log."""
    uses = np.zeros((len(events.action), len(drivers)), np.float32)
    for place, (action, decay) in enumerate(drivers):
        taken = (events.action == action)[:, None].astype(float)
        rate = float(tally.decays[decay])
        uses[:, place] = np.log1p(taken + rate * sums_before(taken, events.first, rate))[:, 0]
    return uses


def counted_uses(tally: Tally, counts: Counts, drivers: np.ndarray) -> Array:
    """[K]. The logarithm keeps the odds a power of the uses, where a policy has far more than the log."""
    return jnp.log1p(jnp.array([tally.uses(counts, action)[decay] for action, decay in drivers]))


def fit_hazard(tally: Tally, rows: Rows, usual: np.ndarray, uses: np.ndarray, left: np.ndarray) -> Weights:
    """`usual` is each row's chance by its step and response alone, and `left` whether the user did."""
    inputs = {name: Whitened(np.asarray(part)) for name, part in _inputs(tally, rows, usual, uses).items()}
    terms: dict[str, Term] = {"bias": Table(np.zeros(len(left), int), 1), **inputs}
    weights = linear_weights(terms, fit_members(terms, left.astype(int), 2, None))
    return {name: part[0, ..., 1] - part[0, ..., 0] for name, part in weights.items()}


def hazard(
    tally: Tally, weights: Weights, rows: Rows, usual: Array | np.ndarray, uses: Array | np.ndarray
) -> Array:
    """What is certain by the step and the response stays so."""
    inputs = _inputs(tally, rows, usual, uses)
    logit = weights["bias"] + sum(part @ weights[name] for name, part in inputs.items())
    return jnp.where((usual > 0) & (usual < 1), jax.nn.sigmoid(logit), usual)


def _inputs(
    tally: Tally, rows: Rows, usual: Array | np.ndarray, uses: Array | np.ndarray
) -> dict[str, Array]:
    history = [rows.features[..., tally.columns["anything"].ravel()], tally.code(rows.events)]
    history += [part for name, part in tally.traits(rows.events).items() if name in ("of_item", "of_row")]
    logit = jax.scipy.special.logit(jnp.clip(usual, 1e-6, 1 - 1e-6))
    inputs = {"usual": logit[..., None], "history": jnp.concatenate(history, axis=-1)}
    return inputs | ({"uses": jnp.asarray(uses)} if uses.shape[-1] else {})
