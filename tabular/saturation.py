"""κ of §3, which measures how far the softmax saturates. A constant of the model, found once in float64."""

import itertools

import numpy as np
import scipy.special

from envs.errors import InputError
from envs.tabular_model import TabularModel

MAX_POINTS = 20_000  # for each state and step


def kappa(model: TabularModel) -> float:
    """The largest 1 / λ_min over the histories that can occur, of the M × M block of diag(z) - z zᵀ.

    That is a convex function of σ, so it peaks at a corner of any box around the σ that can occur. Where a
    state has more than `MAX_POINTS` of them at a step, the corners of their box stand in. The result is then
    an upper bound, and still exact for M = 1.
    """
    reached = {model.initial_state: model.initial_sigma[None]}
    worst = 0.0
    for step in range(model.horizon):
        reached = {state: sigmas for state, sigmas in reached.items() if state not in model.terminal_states}
        worst = max([worst, *(_inverse_curvature(model.temperature * sigmas) for sigmas in reached.values())])
        if step + 1 < model.horizon:
            reached = _advance(model, step, reached)
    return worst


def _inverse_curvature(logits: np.ndarray) -> float:
    """The block's inverse is diag(1 / z) + 1 / z_reference, whose largest eigenvalue is safe to compute."""
    with np.errstate(over="ignore"):
        inverse_probs = np.exp(-scipy.special.log_softmax(np.pad(logits, ((0, 0), (0, 1))), axis=1))
    if not (inverse_probs < 1e300).all():
        return np.inf
    inverse = inverse_probs[:, :-1, None] * np.eye(logits.shape[1]) + inverse_probs[:, -1:, None]
    return float(np.linalg.eigvalsh(inverse).max())


def _advance(model: TabularModel, step: int, reached: dict[int, np.ndarray]) -> dict[int, np.ndarray]:
    transition = model.transition[step % len(model.transition)]
    features = model.features[step % len(model.features)]
    following = {}
    for next_state in range(model.num_states):
        sources = [
            (model.alpha * old, features[s][transition[s, ..., next_state] > 0]) for s, old in reached.items()
        ]
        sources = [(old, added) for old, added in sources if len(added)]
        if not sources:
            continue
        if len(model.initial_sigma) == 1 or sum(len(old) * len(added) for old, added in sources) > MAX_POINTS:
            lower = np.min([old.min(0) + added.min(0) for old, added in sources], 0)
            upper = np.max([old.max(0) + added.max(0) for old, added in sources], 0)
            following[next_state] = _corners(lower, upper)
        else:
            sums = [(old[:, None] + added).reshape(-1, old.shape[1]) for old, added in sources]
            following[next_state] = np.unique(np.concatenate(sums), axis=0)
    return following


def _corners(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    if 2 ** len(lower) > MAX_POINTS:
        raise InputError(
            f"κ is out of reach for this many histories at M = {len(lower)}; lower M or the horizon"
        )
    return np.array(list(itertools.product(*zip(lower, upper, strict=True))))
