"""All that the agent predicts of an action: the response, the reward, the ending, and what follows them.

Each prediction has a plain part, which reads the observation and the traces, and a correction, which reads
the whole memory. A correction counts by its *trust*, from 0 to 1: the share of it that has best predicted new
episodes. Letters: A actions, of which N are scored; X contexts. Rewards are in their unit.
"""

import dataclasses
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from dczero.agents.default.units import Units, View
from dczero.nets.dense import Draws, new_scorer, score, squash, stretch
from dczero.nets.memory import Memory, Moment, Recall, Remembered
from dczero.nets.sigma import Event, Traces, trace_logits
from dczero.nets.slate import Slate, describe_pairs, item_vectors, some_actions
from envs.dcmdp import Observation, Spec
from tabular.short_axes import total

LARGEST_WHOLE_SLATE = 64  # numbers
UNAVAILABLE = -1e30
CERTAIN = 30.0  # a logit


class Fit(Protocol):
    """A model of the responses that is known beforehand, as that of a log is."""

    rewards: Any  # [A, X]

    @property
    def leaves_by_history(self) -> bool: ...
    def view(self, world: Any) -> Observation: ...
    def seeing(self, past: Any, shared: Array) -> Any: ...
    def first_past(self) -> Any: ...
    def held_at(self, past: Any) -> "Fit": ...
    def after(self, past: Any, action: Array, response: Array) -> Any: ...
    def response_logits(self, past: Any, actions: Array) -> Array: ...
    def ending_chances(self, step: Array) -> Array: ...
    def logged_log_probs(self, past: Any) -> Array: ...


class Outputs(NamedTuple):
    """Of the networks. The reward and the last two are stretched before use."""

    logits: Array  # [N, X]
    reward: Array  # [N, X]
    ending: Array  # [N, X], a logit
    gain: Array  # [N], what an action adds to the baseline
    baseline: Array  # [], the return after this step if the episode goes on, over the root of the steps left

    def corrected(self, correction: "Outputs", trust: "Outputs") -> "Outputs":
        return jax.tree.map(lambda plain, more, share: plain + share * more, self, correction, trust)


class Usual(NamedTuple):
    """Running measures of the replay, by which the networks' outputs keep a small size."""

    gap: Array  # the median between the two best actions
    doubt: Array  # the median in the actions taken
    reward: Array  # the mean that the best action pays
    length: Array  # of an episode

    def later(self, horizon: int, step: Array) -> Array:
        """The usual return after a step."""
        return self.reward * jnp.clip(horizon - 1 - step, 0, self.length)


class Heads(NamedTuple):
    plain: Outputs
    correction: Outputs


class Last(NamedTuple):
    """The step before this one."""

    shared: Array  # [D]
    item: Slate  # of one action
    action: Array  # [], its place in the slate
    context: Array  # []
    reward: Array  # []

    @classmethod
    def of(cls, view: View, action: Array, context: Array, reward: Array) -> "Last":
        return cls(view.shared, some_actions(view.slate, action[None]), action, context, reward)


class Past(NamedTuple):
    traces: Array | None  # [M, K]
    memory: Remembered


class Situation(NamedTuple):
    view: View  # in units
    step: Array
    traces: Array | None
    recall: Recall


class Prediction(NamedTuple):
    logits: Array  # [A, X]
    rewards: Array  # [A, X]
    reward: Array  # [A], expected
    going_on: Array  # [A], the discount times the chance that the episode goes on
    later: Array  # [A], the return after this step if it does
    q: Array  # [A], hugely negative where not available


@dataclasses.dataclass(frozen=True)
class Model:
    spec: Spec
    width: int
    discount: float
    memory: Memory
    traces: Traces | None
    by_index: bool
    alike: bool  # whether the contexts differ in nothing but their vectors
    fit: Fit | None

    def init(self, draw: Draws, view: View) -> dict[str, Any]:
        spec, zero = self.spec, jnp.int32(0)
        last = Last.of(view, zero, zero, jnp.zeros(()))
        weights = {"memory": self.memory.init(draw, self._moment(view, zero, last))}
        if self.traces:
            weights["traces"] = self.traces.init(draw, self.event(view.ids, zero, last))
        situation = self.step(weights, self.empty(view), view, zero, last)[1]

        def scorer(draw: Draws, state: Array, rows: Array, outputs: tuple[int, int]) -> Any:
            shape, indices = (rows[..., 0].size, rows.shape[-1]), spec.num_actions * self.by_index
            return new_scorer(draw, len(state), shape, outputs, self.width, indices)

        if not self.fit:
            weights["outcomes"] = scorer(draw, self._state(view.shared, zero), self.pairs(view.slate), (0, 3))
        per_context = jnp.zeros((spec.num_actions, spec.num_contexts))
        plain, whole = self._inputs(weights, situation, view.ids, per_context, per_context)
        weights["value"] = scorer(draw, *plain, (1, 1))
        weights["correction"] = scorer(draw, *whole, (1 + spec.num_contexts, 1 + 3 * spec.num_contexts))
        return weights

    def empty(self, view: View) -> Past:
        zero = jnp.int32(0)
        moment = self._moment(view, zero, Last.of(view, zero, zero, jnp.zeros(())))
        return Past(jnp.zeros(self.traces.shape) if self.traces else None, self.memory.empty(moment))

    def step(self, weights: Any, past: Past, view: View, step: Array, last: Last) -> tuple[Past, Situation]:
        traces = past.traces
        if self.traces and traces is not None:
            traces = self.traces.step(weights["traces"], traces, self.event(view.ids, step, last))
        memory, recall = self.memory.step(weights["memory"], past.memory, self._moment(view, step, last))
        return Past(traces, memory), Situation(view, step, traces, recall)

    def scan(self, weights: Any, views: View, steps: Array, lasts: Last) -> Situation:
        """`step` for T steps, of one episode or of several in a row."""
        traces = None
        if self.traces:
            events = jax.vmap(self.event)(views.ids, steps, lasts)
            traces = self.traces.scan(weights["traces"], jnp.zeros(()), events)
        recalls = self.memory.scan(weights["memory"], jax.vmap(self._moment)(views, steps, lasts))
        return Situation(views, steps, traces, recalls)

    def heads(self, weights: Any, units: Units, situation: Situation, places: Array | None = None) -> Heads:
        """For some `places` of the slate, or for all."""
        spec, chosen = self.spec, slice(None) if places is None else places
        ids = situation.view.ids[chosen]
        logits, reward, ending = self._outcomes(weights, units, situation, chosen)
        plain, whole = self._inputs(weights, situation, chosen, logits, reward)
        baseline, rows = score(weights["value"], *plain, ids)
        common, own = score(weights["correction"], *whole, ids)
        more = jnp.split(own[:, 1:], 3, axis=-1)
        if self.alike:
            more[1:] = [jnp.broadcast_to(part[:, :1], part.shape) for part in more[1:]]
        more[0] = common[1:] + spec.contexts_follow_action * more[0]
        if self.fit:  # it leaves only the history's part in the endings to learn
            more = [0 * more[0], 0 * more[1], self.fit.leaves_by_history * more[2]]
        correction = Outputs._make([*more, own[:, 0], common[0]])
        return Heads(Outputs(logits, reward, ending, rows[:, 0], baseline[0]), correction)

    def predict(self, heads: Heads, trust: Outputs, usual: Usual, situation: Situation) -> Prediction:
        outputs, available = heads.plain.corrected(heads.correction, trust), situation.view.slate.available
        probs, rewards = jax.nn.softmax(outputs.logits), stretch(outputs.reward)
        ending = total(probs * jax.nn.sigmoid(outputs.ending), axis=-1) if self.spec.terminates else 0.0
        reward, root = total(probs * rewards, axis=-1), self.root_of_later_steps(situation.step)
        going_on = self.discount * (1 - ending) * (root > 0) * jnp.ones_like(reward)
        baseline = usual.later(self.spec.horizon, situation.step) + root * stretch(outputs.baseline)
        gain = stretch(outputs.gain)
        offered = jnp.where(True if available is None else available, reward, UNAVAILABLE)
        # The baseline is that of the best action, so a gain that is too high cannot raise the value.
        later = baseline + gain - gain[jnp.argmax(offered + going_on * (baseline + gain))]
        q = jnp.maximum(offered + going_on * later, UNAVAILABLE)
        return Prediction(outputs.logits, rewards, reward, going_on, later, q)

    def root_of_later_steps(self, step: Array) -> Array:
        return jnp.sqrt(jnp.maximum(self.spec.horizon - 1 - step, 0.0))

    def pairs(self, slate: Slate) -> Array:
        """[A, X, P]; [1, X, P] if the actions have no vectors."""
        count = max([1, *(len(part) for part in slate[:2] if part is not None)])
        return describe_pairs(slate, dataclasses.replace(self.spec, num_actions=count))

    def event(self, ids: Array, step: Array, last: Last) -> Event:
        state = self._state(last.shared, step - 1)
        return Event(state, self.pairs(last.item)[0], ids[last.action], last.context, step > 0)

    def _outcomes(self, weights: Any, units: Units, situation: Situation, chosen: Any) -> tuple[Array, ...]:
        """The plain logits, rewards and endings. Only the logits depend on the history, as in the paper."""
        view = situation.view
        ids = view.ids[chosen]
        if self.fit and view.logits is not None:
            reward = squash(units.reward.measure(jnp.asarray(self.fit.rewards)[ids]))
            ending = jnp.clip(
                jax.scipy.special.logit(self.fit.ending_chances(situation.step)), -CERTAIN, CERTAIN
            )
            return view.logits[chosen], reward, jnp.broadcast_to(ending, reward.shape)
        pairs = self.pairs(some_actions(view.slate, chosen))
        pairs = jnp.broadcast_to(pairs, (len(ids), *pairs.shape[1:]))
        outputs = score(weights["outcomes"], self._state(view.shared, situation.step), pairs, ids[:, None])[1]
        logits = self.spec.contexts_follow_action * outputs[..., 0]
        if self.traces and situation.traces is not None:
            logits += trace_logits(weights["traces"], situation.traces)
        return logits, outputs[..., 1], outputs[..., 2]

    def _inputs(
        self, weights: Any, situation: Situation, chosen: Any, logits: Array, reward: Array
    ) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        """The state and the rows, of the plain value and of the corrections."""
        view, left = situation.view, jnp.maximum(self.spec.horizon - situation.step, 1)
        share, items, probs = (
            left / self.spec.horizon,
            item_vectors(view.slate, len(view.ids)),
            jax.nn.softmax(logits),
        )
        state = [jnp.stack([2 * share - 1, 2 * jnp.exp(-5 * share), 2 / left])]
        if view.slate.per_context is not None:
            state.append(view.slate.per_context.ravel())
        if self.traces and situation.traces is not None:
            now = jax.nn.softmax(trace_logits(weights["traces"], situation.traces))
            # Nothing here depends on the order of contexts that are alike, so a few users teach it.
            state += (
                [jnp.stack([now.max(), now[-1], now @ now])]
                if self.alike
                else [now, squash(situation.traces).ravel()]
            )
        rows = [items[chosen], squash(squash(total(probs * stretch(reward), axis=-1)))]
        if view.logits is not None:
            rows += [probs, squash(jax.nn.log_softmax(logits))]
            # They stand for the fit's own memory.
            every = jnp.column_stack(
                [2 * jax.nn.softmax(view.logits), squash(jax.nn.log_softmax(view.logits))]
            )
            state.append(every.ravel() if every.size <= LARGEST_WHOLE_SLATE else every.mean(0))
        known, row = jax.lax.stop_gradient((jnp.concatenate(state), jnp.column_stack(rows)))
        slate = items.ravel() if items.size <= LARGEST_WHOLE_SLATE else items.mean(0)
        whole = (
            jnp.concatenate([known, slate, situation.recall.state]),
            jnp.column_stack([row, situation.recall.rows[chosen]]),
        )
        if self.fit or not self.spec.slate_changes:
            row = jnp.column_stack([row, situation.recall.rows[chosen, : self.memory.own_width] / 2])
        return (jnp.append(view.shared, known), row), whole

    def _moment(self, view: View, step: Array, last: Last) -> Moment:
        items, item = item_vectors(view.slate, len(view.ids)), item_vectors(last.item, 1)[0]
        return Moment(
            view.shared, items, view.ids, step, last.action, item, last.context, squash(squash(last.reward))
        )

    def _state(self, shared: Array, step: Array) -> Array:
        """Without an observation the step is left out, since a few episodes would be learnt by heart."""
        return jnp.append(shared, 2 * step / self.spec.horizon - 1) if shared.size else shared
