"""How the history changes the usual chance that a user leaves after a step."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dczero.history.events import Rows
from dczero.history.linear import fit_members, linear_weights
from dczero.history.regression import Table, Term, Whitened
from dczero.history.rung import Weights
from dczero.history.tally import Tally


def fit_hazard(tally: Tally, rows: Rows, usual: np.ndarray, left: np.ndarray) -> Weights:
    """`usual` is each row's chance by its step and response alone, and `left` whether the user did."""
    inputs = {name: Whitened(np.asarray(part)) for name, part in _inputs(tally, rows, usual).items()}
    terms: dict[str, Term] = {"bias": Table(np.zeros(len(left), int), 1), **inputs}
    weights = linear_weights(terms, fit_members(terms, left.astype(int), 2, None))
    return {name: part[0, ..., 1] - part[0, ..., 0] for name, part in weights.items()}


def hazard(tally: Tally, weights: Weights, rows: Rows, usual: Array | np.ndarray) -> Array:
    """What is certain by the step and the response stays so."""
    logit = weights["bias"] + sum(part @ weights[name] for name, part in _inputs(tally, rows, usual).items())
    return jnp.where((usual > 0) & (usual < 1), jax.nn.sigmoid(logit), usual)


def _inputs(tally: Tally, rows: Rows, usual: Array | np.ndarray) -> dict[str, Array]:
    history = [rows.features[..., tally.columns["anything"].ravel()], tally.code(rows.events)]
    history += [part for name, part in tally.traits(rows.events).items() if name in ("of_item", "of_row")]
    logit = jax.scipy.special.logit(jnp.clip(usual, 1e-6, 1 - 1e-6))
    return {"usual": logit[..., None], "history": jnp.concatenate(history, axis=-1)}
