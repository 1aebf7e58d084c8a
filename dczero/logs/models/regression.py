"""Multinomial regression with Gaussian priors, for several weightings of the rows at once.

The logits are a sum of terms, each linear in P parameters for every member and response. Rows come last in
every array, where NumPy is quick. It runs on the host, so nothing is compiled for the size of a log.
"""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy.optimize

from dczero.logs.models.events import CHUNK_ROWS

SPREAD_FLOOR = 0.1  # added to a feature's spread, so that one which hardly varies is not blown up
_PRECISIONS = np.geomspace(0.1, 1e6, 36)
# The tolerance is in standard errors, and a short memory keeps large tables cheap.
_LBFGS = {"gtol": 0.02, "ftol": 1e-8, "maxls": 8, "maxcor": 6}


class Term(abc.ABC):
    """C is the number of members times the number of responses."""

    information: np.ndarray  # [P] or [R, P], each parameter's sum of squared inputs
    first_precision = 10.0  # of its prior, until the data have chosen one

    def hunch(self, precision: float) -> float:
        """Twice the log-prior of the precision itself."""
        return 0.0

    @abc.abstractmethod
    def forward(self, parameters: np.ndarray) -> np.ndarray:
        """From [C, P] to [C, N]."""

    @abc.abstractmethod
    def backward(self, residuals: np.ndarray) -> np.ndarray:
        """The transpose of `forward`."""


class Table(Term):
    """A parameter for each id."""

    def __init__(self, ids: np.ndarray, size: int) -> None:
        self.ids, self.size = ids.astype(np.intp), size
        self.information = np.bincount(ids, minlength=size)

    def hunch(self, precision: float) -> float:
        """A few ids that are alike do not prove that the next one is."""
        return np.log(precision) - precision / 50

    def forward(self, parameters: np.ndarray) -> np.ndarray:
        return parameters.take(self.ids, axis=1)

    def backward(self, residuals: np.ndarray) -> np.ndarray:
        return np.array([np.bincount(self.ids, row, self.size) for row in residuals])


class Slopes(Table):
    """For each id, a parameter that multiplies the rows' inputs, [N]."""

    def __init__(self, ids: np.ndarray, size: int, inputs: np.ndarray) -> None:
        super().__init__(ids, size)
        self.inputs, self.information = inputs.astype(np.float32), np.bincount(ids, inputs**2, size)

    def forward(self, parameters: np.ndarray) -> np.ndarray:
        return super().forward(parameters) * self.inputs

    def backward(self, residuals: np.ndarray) -> np.ndarray:
        return super().backward(residuals * self.inputs)


class Whitened(Term):
    """The features, [N, F], centred and along their principal axes. L-BFGS stalls on traces as they are."""

    def __init__(self, features: np.ndarray) -> None:
        self.features, self.mean = features, features.mean(0, dtype=np.float64).astype(np.float32)
        products = np.zeros((features.shape[1],) * 2)
        for start in range(0, len(features), CHUNK_ROWS):
            centred = features[start : start + CHUNK_ROWS] - self.mean
            products += centred.T @ centred
        self.spread = np.sqrt(np.diag(products) / len(features)) + SPREAD_FLOOR
        sizes, self.rotation = np.linalg.eigh(products / np.outer(self.spread, self.spread))
        self.axes = (self.rotation / self.spread[:, None]).astype(np.float32)
        self.information = np.maximum(sizes, 0)

    def kernel_and_bias(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For the features as they are: [..., F] and [...]."""
        kernel = parameters @ self.axes.T
        return kernel, -kernel @ self.mean

    def forward(self, parameters: np.ndarray) -> np.ndarray:
        kernel, bias = self.kernel_and_bias(parameters)
        return kernel @ self.features.T + bias[:, None]

    def backward(self, residuals: np.ndarray) -> np.ndarray:
        return (residuals @ self.features - residuals.sum(1, keepdims=True) * self.mean) @ self.axes


class ByResponse(Term):
    """Each response has a term of its own."""

    def __init__(self, terms: Sequence[Whitened]) -> None:
        self.terms, self.information = terms, np.array([term.information for term in terms])

    def forward(self, parameters: np.ndarray) -> np.ndarray:
        return self._each(Whitened.forward, parameters)

    def backward(self, residuals: np.ndarray) -> np.ndarray:
        return self._each(Whitened.backward, residuals)

    def _each(self, apply: Callable[[Whitened, np.ndarray], np.ndarray], inputs: np.ndarray) -> np.ndarray:
        count = len(self.terms)
        found = [apply(term, inputs[place::count].copy()) for place, term in enumerate(self.terms)]
        return np.stack(found, axis=1).reshape(len(inputs), -1)


class Solution(NamedTuple):
    parameters: dict[str, np.ndarray]  # [B, R, P], by term
    losses: np.ndarray  # [B, N], unweighted
    objective: float  # the negative log-posterior, summed over the members


class Regression:
    """`weights` is [B, N]. A row whose response is not among the first `predicted` counts for nothing."""

    def __init__(
        self,
        terms: Mapping[str, Term],
        response: np.ndarray,
        predicted: int,
        weights: np.ndarray | None = None,
    ) -> None:
        self.terms, self.counts = terms, response < predicted
        self.targets = response == np.arange(predicted)[:, None]
        self.weights = (self.counts * (np.ones((1, 1)) if weights is None else weights)).astype(np.float32)
        shares = (self.targets.sum(1, keepdims=True) + 1) / (self.counts.sum() + predicted)
        self.curvature = {name: shares * (1 - shares) * term.information for name, term in terms.items()}

    def solve(
        self,
        precisions: Mapping[str, float],
        start: Mapping[str, np.ndarray] | None = None,
        centres: Mapping[str, np.ndarray] | None = None,
        iterations: int = 100,
    ) -> Solution:
        """The mode of the posterior. `centres` are the means of the priors, and by default 0."""
        # In these units a parameter's standard error is about 1, so one tolerance suits all.
        units = {name: (part + precisions[name]) ** -0.5 for name, part in self.curvature.items()}
        edges = np.cumsum([unit.shape[1] for unit in units.values()])
        shape = len(self.weights), len(self.targets), edges[-1]

        def unpack(flat: np.ndarray) -> dict[str, np.ndarray]:
            parts = zip(units, np.split(flat.reshape(shape), edges[:-1], axis=2), strict=True)
            return {name: (units[name] * part).astype(np.float32) for name, part in parts}

        def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
            parameters = unpack(flat)
            losses, slopes = self._losses_and_slopes(parameters)
            total = np.sum(self.weights * losses, dtype=np.float64)
            for name, part in parameters.items():
                away = part - (centres[name] if centres else 0)
                total += precisions[name] / 2 * np.sum(away**2, dtype=np.float64)
                slopes[name] = (slopes[name] + precisions[name] * away) * units[name]
            return float(total), np.concatenate(list(slopes.values()), axis=2).ravel()

        first = np.concatenate([start[name] / unit for name, unit in units.items()], axis=2) if start else 0.0
        first = np.broadcast_to(first, shape).ravel()
        options = _LBFGS | {"maxiter": iterations}
        found = scipy.optimize.minimize(objective, first, jac=True, method="L-BFGS-B", options=options)
        parameters = unpack(found.x)
        return Solution(parameters, self._losses_and_slopes(parameters)[0], float(found.fun))

    def likeliest_precisions(self) -> tuple[dict[str, float], Solution]:
        """The prior that suits each term's effects (empirical Bayes), and the rough fit behind it."""
        rough = self.solve({name: term.first_precision for name, term in self.terms.items()}, iterations=15)
        slopes, precisions = self._losses_and_slopes(rough.parameters)[1], {}
        for name, curvature in self.curvature.items():
            # What the data say for each parameter, if it is taken out and the others stay.
            pull = curvature * rough.parameters[name][0] - slopes[name][0]
            evidence = [
                np.sum(pull**2 / (curvature + each) - np.log1p(curvature / each))
                + self.terms[name].hunch(each)
                for each in _PRECISIONS
            ]
            precisions[name] = float(_PRECISIONS[np.argmax(evidence)])
        return precisions, rough

    def _losses_and_slopes(
        self, parameters: Mapping[str, np.ndarray]
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        members, (responses, rows) = len(self.weights), self.targets.shape
        logits = np.zeros((members * responses, rows), np.float32)
        for name, term in self.terms.items():
            logits += term.forward(parameters[name].reshape(len(logits), -1))
        logits = logits.reshape(members, responses, rows)
        logits -= logits.max(1, keepdims=True)
        chosen = np.einsum("brn,rn->bn", logits, self.targets)
        # The floor keeps clear of denormal numbers, which are many times slower.
        residuals = np.exp(np.maximum(logits, -40, out=logits), out=logits)
        totals = residuals.sum(1)
        residuals /= totals[:, None]
        residuals -= self.targets
        residuals *= self.weights[:, None]
        flat = residuals.reshape(-1, rows)
        slopes = {
            name: term.backward(flat).reshape(members, responses, -1) for name, term in self.terms.items()
        }
        return (np.log(totals) - chosen) * self.counts, slopes
