"""The paper's model as a rung: the action's term plus σ, where σ' = ασ + f(a, x).

f has a part for the response, and one for the pair of it and the kind of action. Where the actions are too
many to be kinds, each adds a part of its own. The paper's η and f₀ are absorbed into f and the intercept.
The interval of α comes from its profile likelihood.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.interpolate
import scipy.optimize
import scipy.stats
from jax import Array

from dczero.logs.models.events import Events, Rows, in_chunks, moment_starts, steps_of
from dczero.logs.models.regression import Regression, Table, Term, Whitened
from dczero.logs.models.rung import (
    Rung,
    TrainingData,
    Weights,
    fit_members,
    id_logits,
    id_terms,
    linear_weights,
    look_up,
)
from dczero.logs.models.tally import Tally
from dczero.nets.scans import fade
from envs.machine import repeatable_jit

# The search runs over the logarithm of the memory length 1 / (1 - α), from α = 0 to α = 0.9997.
_GRID = np.array([0.0, 0.5, 1.2, 2.0, 3.0, 4.0, 5.5, 8.0])
_REFINEMENTS = 6
_BIAS = np.log(1.2)
# Weak and the same for every α, so that it favours none.
_SUMS_PRECISION = 0.25


@dataclasses.dataclass(frozen=True)
class Logistic(Rung):
    def fit(self, data: TrainingData, base: Weights | None, resamples: np.ndarray | None = None) -> Weights:
        events = data.training.events
        design, members = Design(self.tally, events), []
        for member, alpha in enumerate(data.alphas):
            terms = design.terms(alpha)[1]
            own = None if resamples is None else resamples[member : member + 1]
            parameters = fit_members(terms, events.response, self.tally.predicted, own, member)
            weights = linear_weights(terms, parameters)
            if isinstance(lasting := terms.get("lasting"), Lasting):
                weights["lasting"] *= lasting.scale
            members.append(weights | {"alpha": np.array([alpha], np.float32)})
        return jax.tree.map(lambda *parts: np.concatenate(parts), *members)

    @property
    def memory_size(self) -> int:
        return self.tally.predicted

    def added(self, weights: Weights, events: Events) -> Array:
        """f, [..., R]."""
        features = self.tally.code(events) @ weights["kernel"]
        return features + look_up(weights["lasting"], events.action) if "lasting" in weights else features

    def update(self, weights: Weights, memory: Array, added: Array) -> Array:
        return weights["alpha"] * memory + added

    def logits(self, weights: Weights, memory: Array, rows: Rows) -> Array:
        return weights["bias"] + id_logits(self.tally, weights, rows.events) + memory


class Design:
    """With α fixed the model is linear, in the traces of the events' codes."""

    def __init__(self, tally: Tally, events: Events) -> None:
        self.tally, self.events, self.steps = tally, events, steps_of(events.first)
        self.codes = in_chunks(lambda _, chunk: (None, _code(tally, chunk)), None, events)
        self.last, self.starts = np.roll(events.first, -1), moment_starts(events)

    def terms(self, alpha: float) -> tuple[Whitened, dict[str, Term]]:
        """The term of the traces, and all terms."""
        sums = Whitened(traces_before(self.codes, self.last, alpha)[self.starts])
        terms = {"sums": sums} | id_terms(self.tally, self.events)
        if self.tally.actions > max(self.tally.kinds, 1):
            terms["lasting"] = Lasting(self, alpha)
        return sums, terms


class Lasting(Table):
    """What each action adds to σ. It is scaled so that its prior on σ is the same for every α."""

    def __init__(self, design: Design, alpha: float) -> None:
        super().__init__(design.events.action, design.tally.actions)
        self.first, self.last, self.starts, self.alpha = (
            design.events.first,
            design.last,
            design.starts,
            alpha,
        )
        self.scale = np.float32(np.mean((1 - alpha ** (2.0 * design.steps + 2)) / (1 - alpha**2)) ** -0.5)

    def forward(self, parameters: np.ndarray) -> np.ndarray:
        return traces_before(super().forward(self.scale * parameters).T, self.last, self.alpha)[self.starts].T

    def backward(self, residuals: np.ndarray) -> np.ndarray:
        residuals = np.array([np.bincount(self.starts, row, len(row)) for row in residuals], np.float32)
        later = traces_before(residuals.T[::-1], self.first[::-1], self.alpha)[::-1]
        return self.scale * super().backward(later.T)


def traces_before(added: np.ndarray, last: np.ndarray, alpha: float) -> np.ndarray:
    """[N, C], from what each event adds, [N, C], and whether it is the last of its episode."""
    start = np.zeros(added.shape[1], np.float32)
    return in_chunks(lambda traces, chunk: _traces(traces, *chunk, alpha), start, (added, last))


@repeatable_jit
def _traces(traces: Array, added: Array, last: Array, alpha: Array) -> tuple[Array, Array]:
    decays, added = alpha * ~last[:, None], added * ~last[:, None]
    after = fade(traces, decays, added)
    return after[-1], jnp.concatenate([traces[None], after[:-1]])


_code = repeatable_jit(Tally.code, static_argnums=0)


class Alpha(NamedTuple):
    estimate: float
    low: float
    high: float

    def widened(self) -> "Alpha":
        """A state that the log lacks biases the memory length, which no number of rows would show."""
        length = -np.log1p(-self.estimate)
        return Alpha(
            self.estimate,
            min(self.low, _alpha(max(length - _BIAS, 0))),
            max(self.high, _alpha(length + _BIAS)),
        )

    def members(self, count: int) -> tuple[float, ...]:
        """Values of α that are as far apart as the interval says."""
        middle, low, high = (-np.log1p(-each) for each in self)
        scores = scipy.stats.zscore(scipy.stats.norm.ppf((np.arange(count) + 0.5) / count), ddof=1) / 1.96
        return tuple(map(_alpha, middle + scores * np.where(scores < 0, middle - low, high - middle)))


def estimate_alpha(tally: Tally, events: Events, user: np.ndarray) -> Alpha:
    """The 95% interval is widened where users disagree more than the model expects, as a sandwich does."""
    design, user = Design(tally, events), np.unique(user, return_inverse=True)[1]
    precisions = Regression(design.terms(0.8)[1], events.response, tally.predicted).likeliest_precisions()[0]
    precisions["sums"] = _SUMS_PRECISION
    profile: dict[float, float] = {}
    by_user: dict[float, np.ndarray] = {}
    fits: dict[float, dict[str, np.ndarray]] = {}

    def fit(length: float) -> None:
        sums, terms = design.terms(_alpha(length))
        # Each α has principal axes of its own, so a fit is kept along the axes of the features.
        nearest = min(fits, key=lambda other: abs(other - length), default=None)
        start = None if nearest is None else _turned(fits[nearest], sums.rotation)
        found = Regression(terms, events.response, tally.predicted).solve(precisions, start)
        profile[length], by_user[length] = found.objective, np.bincount(user, found.losses[0])
        fits[length] = _turned(found.parameters, sums.rotation.T)

    for length in _GRID:
        fit(length)
    for _ in range(_REFINEMENTS):
        best, *ends = _read_off(profile, by_user)
        reach = max((ends[1] - ends[0]) / 8, 1e-3)
        if not (
            wanted := [each for each in (best, *ends) if min(abs(each - np.array(list(profile)))) > reach]
        ):
            break
        for length in wanted:
            fit(length)
    return Alpha(*map(_alpha, _read_off(profile, by_user)))


def _read_off(profile: dict[float, float], by_user: dict[float, np.ndarray]) -> tuple[float, float, float]:
    """The best length and the ends of its interval, on a spline through the lengths tried."""
    tried = np.array(sorted(profile))
    curve = scipy.interpolate.Akima1DInterpolator(tried, [profile[each] for each in tried])
    lengths = np.linspace(tried[0], tried[-1], 16001)
    heights = curve(lengths)
    best, heights = lengths[heights.argmin()], heights - heights.min()
    users = len(by_user[tried[0]])
    limit = scipy.stats.t.ppf(0.975, max(users - 1, 1)) ** 2 / 2
    # If the model is right, a rise of h has the variance 2h, summed over users.
    losses = scipy.interpolate.make_interp_spline(tried, [by_user[each] for each in tried], k=1)
    inside = lengths[heights <= limit]
    spreads = [users * np.var(losses(end) - losses(best)) / (2 * limit) for end in inside[[0, -1]]]
    inside = lengths[heights <= limit * max(1.0, *spreads)]
    return float(best), float(inside[0]), float(inside[-1])


def _turned(parameters: dict[str, np.ndarray], rotation: np.ndarray) -> dict[str, np.ndarray]:
    return parameters | {"sums": parameters["sums"] @ rotation}


def _alpha(length: float) -> float:
    return float(-np.expm1(-length)) + 0.0
