"""The paper's model as a rung: the action's term plus σ, where σ' = ασ + f(a, x).

f has a part for the response, and one for the pair of it and the kind of action. Where the actions are too
many to be kinds, each adds a part of its own. The paper's η and f₀ are absorbed into f and the intercept.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dczero.history.events import Events, Rows, in_chunks, moment_starts, steps_of
from dczero.history.linear import fit_members, id_logits, id_terms, linear_weights
from dczero.history.regression import Table, Term, Whitened
from dczero.history.rung import Rung, TrainingData, Weights, look_up
from dczero.history.tally import Tally
from dczero.scans import fade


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
    if isinstance(added, jax.core.Tracer):
        return _traces(start, added, last, alpha)[1]
    return in_chunks(lambda traces, chunk: _traces(traces, *chunk, alpha), start, (added, last))


@jax.jit
def _traces(traces: Array, added: Array, last: Array, alpha: Array) -> tuple[Array, Array]:
    decays, added = alpha * ~last[:, None], added * ~last[:, None]
    after = fade(traces, decays, added)
    return after[-1], jnp.concatenate([traces[None], after[:-1]])


_code = jax.jit(Tally.code, static_argnums=0)
