"""From a policy and a log to the steps that the estimators read, for it and for `myopic`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dczero.agent import Choice
from dczero.history.events import Rows, take
from dczero.logs.ensemble import Past
from dczero.logs.estimators import Steps, slate_ratios
from dczero.logs.following import Follower, Turn, Walk, turns_of
from dczero.logs.log import Log
from dczero.logs.simulator import FitEnv
from dczero.logs.slates import by_slate
from envs.errors import InputError
from envs.faults import action_faults

# For a policy that JAX cannot compile: each turn's chance of the logged action, and the policy's own action,
# [N, 1 + k].
InPython = Callable[[FitEnv, Turn], np.ndarray]
_MOST_LANES, _NUMBERS_AT_ONCE = 128, 2**15
_RESPONSES, _KINDS, _TRACES, _COMPONENTS = 3, 8, 64, 6  # the most that Q reads of each
_ROWS_FOR_IMITATION, _VALIDATION_EVERY, _LEAST_CHANCE = 200_000, 6, 1e-3


class Judge:
    """Keeps its compiled program, so a second log costs no compiling."""

    def __init__(self, env: FitEnv, policy: Follower | InPython) -> None:
        self.env, self._myopic = env, Follower.of_reference(env, "myopic")
        self._in_python = None if isinstance(policy, Follower) else policy
        lanes = int(np.clip(_NUMBERS_AT_ONCE // env.spec.num_actions, 1, _MOST_LANES))
        self._walk = Walk(env, policy if isinstance(policy, Follower) else self._myopic, self._ask, lanes)
        self._responses = np.argsort(-env.ensemble.counts.sum(0), kind="stable")[: _RESPONSES + 1]

    def steps(self, log: Log) -> tuple[dict[str, Steps], np.ndarray]:
        """By policy, and each episode's user. Only the steps within the horizon count."""
        env, size = self.env, self.env.spec.slate_size
        imitated = self._imitated(log) if log.propensity is None else None
        log = by_slate(log)
        turns = turns_of(env, log, log.predicted, log.predicted)
        within = turns.seen["step"] < env.spec.horizon
        log, turns = log.rows(within), take(turns, within)
        if self._in_python:
            turns = turns._replace(given=self._in_python(env, turns))
        found = self._walk(turns, imitated)[turns.is_asked]
        log, turns = log.rows(turns.is_asked), take(turns, turns.is_asked)
        *answers, logged, found = np.split(found, np.arange(1, 4) * size, axis=1)
        if size > 1 and not np.isfinite(answers[0]).all():
            raise InputError(f"the policy must give {size} distinct actions that are available")
        if size == 1 and not (
            np.isfinite(found).all() and np.all((answers[0] >= 0) & (answers[0] <= 1 + 1e-4))
        ):
            raise InputError("the policy must give an available action, or chances that add up to 1")

        width = 2 * len(self._responses) - 1 + self._kinds
        taken, *chosen, traces = np.split(found, np.arange(1, 4) * width, axis=1)
        state = np.hstack([_components(part) for part in (traces, log.events.covariates) if part is not None])
        propensity = np.maximum(logged, _LEAST_CHANCE) if log.propensity is None else log.propensity
        reward = env.rewards[turns.action, np.minimum(log.events.response, env.spec.num_features)].astype(
            float
        )
        if env.pays_amounts and log.amount is not None:
            reward = log.amount - env.costs[turns.action]
        reward, steps = np.sum((reward * (turns.action >= 0)).reshape(len(log), -1), 1), {}
        for name, answer, own in zip(("agent", "myopic"), answers, chosen, strict=True):
            if size > 1:
                ratio, matched = slate_ratios(
                    np.where(turns.action < 0, -1, log.events.action), answer, propensity
                )
            else:
                ratio, matched = (
                    answer[:, 0] * (log.events.action < env.spec.num_actions) / propensity.ravel(),
                    None,
                )
            steps[name] = Steps(turns.seen["step"], reward, ratio, self._inputs(taken, own, state), matched)
        return steps, log.user[turns.seen["step"] == 0]

    def _ask(
        self, choose: Callable[[Array], Choice], available: Array, past: Past, turn: Turn, imitated: Any
    ) -> Array:
        """The logged action's chance by both policies and by the log's; those three actions; the traces.

        For a slate, both policies give their own items in place of a chance.
        """
        env, traces = self.env, past.counts.traces
        myopic = env.reference_choice("myopic", env.reference_scores("myopic", past), jax.random.key(0))
        if turn.given is None:
            choice = choose(available)
            action = jnp.asarray(choice.action, jnp.int32)
            chance = (
                action == turn.action if choice.probs is None or action.ndim else choice.probs[turn.action]
            )
        else:
            chance, action = turn.given[0], turn.given[1:].reshape(myopic.shape).astype(int)
        answers = jnp.stack([action, myopic] if action.ndim else [chance, myopic == turn.action])
        answers = jnp.where(jnp.array(action_faults(env.spec, available, action)).any(), jnp.nan, answers)

        def logged_chance(position: Array, item: Array) -> Array:
            return jnp.exp(
                env.ensemble.imitation.log_probs(imitated, past.counts, past.covariates, position)[item]
            )

        positions = jnp.arange(env.spec.slate_size)
        logged = (
            jnp.ones(len(positions))
            if imitated is None
            else jax.vmap(logged_chance)(positions, turn.action.ravel())
        )
        # A policy is judged at the positions that the log filled.
        actions = jnp.where(turn.action < 0, -1, jnp.stack([turn.action, action, myopic]))
        described = jax.vmap(self._described, (None, 0))(past, actions)
        traces = traces if traces.size <= _TRACES else traces[:, self._responses]
        return jnp.concatenate([answers.ravel(), logged, described.ravel(), traces.ravel()])

    def _described(self, past: Past, action: Array) -> Array:
        """What the fit expects of an action, and its kind. A good fit narrows the intervals."""
        env, items = self.env, action.ravel()
        logits = jax.nn.log_softmax(env.members_logits(past, action).mean(0)).reshape(len(items), -1)
        reward = jnp.sum(jnp.exp(logits) * jnp.asarray(env.rewards)[items], 1) / env.spec.reward_bound
        common, others = logits[:, self._responses[:1]], logits[:, self._responses[1:]]
        kind = env.ensemble.tally.kind(env.ensemble.event(past, items))[:, 1 : 1 + self._kinds]
        return (items >= 0) @ jnp.column_stack([reward, others - common, jnp.exp(others), kind])

    @property
    def _kinds(self) -> int:
        """The inputs for them. The first kind needs none."""
        kinds = self.env.ensemble.tally.kinds
        return kinds - 1 if 0 < kinds <= _KINDS else 0

    def _inputs(
        self, taken: np.ndarray, chosen: np.ndarray, state: np.ndarray
    ) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]:
        expected = taken.shape[1] - self._kinds

        def of(action: np.ndarray, own: np.ndarray, state: np.ndarray) -> np.ndarray:
            """What the policy would do tells of the state too."""

            def by_kind(part: np.ndarray) -> np.ndarray:
                return (action[:, expected:, None] * part[:, None]).reshape(len(part), -1)

            return np.hstack(
                [action, own, by_kind(action[:, :expected]), state, by_kind(own), by_kind(state)]
            )

        return lambda rows: (
            of(taken[rows], chosen[rows], state[rows]),
            of(chosen[rows], chosen[rows], state[rows]),
        )

    def _imitated(self, log: Log) -> Any:
        """The policy that made this log, which need not be the one that made the fit's."""
        ensemble, is_within = self.env.ensemble, log.steps < self.env.spec.horizon
        log = log.rows(is_within).at_most(_ROWS_FOR_IMITATION)
        rows, is_known = (
            Rows(log.events, ensemble.tally.features(log.events)),
            log.events.action < ensemble.tally.actions,
        )
        validates = np.unique(log.user, return_inverse=True)[1] % _VALIDATION_EVERY == 0
        if not ((is_known & validates).any() and (is_known & ~validates).any()):
            raise InputError("the log has too few rows with the fit's actions to estimate its policy")
        training, validation = take(rows, is_known & ~validates), take(rows, is_known & validates)
        return ensemble.imitation.fit(training, validation, np.array(log.vocabulary.group_of, np.int32))


def _components(values: np.ndarray) -> np.ndarray:
    """The first principal ones of [N, D]."""
    sample = values[:: 1 + len(values) // 20_000].astype(np.float32)
    spread = sample.std(0) + 0.1
    axes = np.linalg.svd((sample - sample.mean(0)) / spread, full_matrices=False)[2][:_COMPONENTS]
    return values @ (axes / spread).T
