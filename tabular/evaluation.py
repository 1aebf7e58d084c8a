"""The regret of one policy: V* - V^π. This side knows the true model; learners never see it."""

import functools
from typing import Protocol

import jax
import jax.numpy as jnp
from jax import Array

from envs.dcmdp import context_probs
from envs.machine import repeatable_jit
from envs.tabular_model import TabularModel
from tabular import limits
from tabular.episodes import play
from tabular.exact_planner import context_tree, evaluate_exact, plan_exact
from tabular.grid_planner import Grid, plan_grid
from tabular.policy import Policy
from tabular.pytree import pytree, static
from tabular.short_axes import total
from tabular.solving import rounding_error
from tabular.tables import Tables, at_step, single

ROLLOUTS = 2


class Evaluator(Protocol):
    @property
    def tables(self) -> Tables:
        """The true model."""

    @property
    def optimal(self) -> Array:
        """V*."""

    @property
    def optimal_error(self) -> Array:
        """How far `optimal` may be from V*, and so each episode's regret from the truth, beyond sampling."""

    def regret(self, policy: Policy, key: Array) -> tuple[Array, Array]:
        """V* - V^π, and the variance of that figure."""


@pytree
class ExactEvaluator:
    """Sums over every history."""

    tables: Tables
    optimal: Array
    optimal_error: Array
    contexts: list[Array]

    @classmethod
    def of(cls, model: TabularModel) -> "ExactEvaluator":
        limits.check_exact(model, "MonteCarloEvaluator")
        tables = Tables.of(model)
        optimal, contexts = _solve(tables)
        return cls(tables, optimal, single(0), contexts)

    def regret(self, policy: Policy, key: Array) -> tuple[Array, Array]:
        # An optimal policy can come out a rounding error above V*.
        return jnp.maximum(self.optimal - evaluate_exact(self.tables, policy, self.contexts), 0), jnp.float32(
            0
        )


@pytree
class MonteCarloEvaluator:
    """For horizons beyond the exact planner: plays the policy in episodes of its own, which no learner sees.

    For any V, the mean of Σ_h V(s_h, σ_h) - E[r_h + V(s_h+1, σ_h+1) | s_h, σ_h, a_h] is V(start) - V^π.
    With V the middle of the grid planner's bounds, a term is near 0 wherever the action is optimal, so this
    sum varies far less than a return does.
    """

    tables: Tables
    optimal: Array
    optimal_error: Array
    grid: Grid
    values: Array  # [H + 1, S, N]
    rollouts: int = static()

    @classmethod
    def of(
        cls, model: TabularModel, cells: int | None = None, rollouts: int = ROLLOUTS
    ) -> "MonteCarloEvaluator":
        cells = limits.checked_cells(model, cells, "cells")
        tables = Tables.of(model)
        lower, upper, grid, values = _bracket(tables, cells)
        lower, upper = float(lower), float(upper)
        error = (upper - lower) / 2 + rounding_error(model)
        return cls(tables, single((upper + lower) / 2), single(error), grid, values, rollouts)

    def regret(self, policy: Policy, key: Array) -> tuple[Array, Array]:
        samples = jax.vmap(lambda key: self._sample(policy, key))(jax.random.split(key, self.rollouts))
        return samples.mean(), samples.var(ddof=1) / self.rollouts

    def _sample(self, policy: Policy, key: Array) -> Array:
        episode = play(self.tables, policy, key)
        steps = jnp.arange(self.tables.horizon), episode.state, episode.action
        points = jax.lax.scan(
            lambda point, step: (self.grid.move(point, *step), point),
            self.grid.origin[0],
            (*steps, episode.context),
        )[1]
        return jax.vmap(self._shortfall)(points, *steps).sum()

    def _shortfall(self, point: Array, step: Array, state: Array, action: Array) -> Array:
        def context_value(context: Array) -> Array:
            cell = self.grid.cell(self.grid.move(point, step, state, action, context), step + 1)
            transition = at_step(self.tables.transition, step)[state, action, context]
            reward = at_step(self.tables.reward, step)[state, action, context]
            return reward + total(transition * self.values[step + 1, :, cell])

        probs = context_probs(point[1:], self.tables.temperature)
        expected = total(probs * jax.vmap(context_value)(jnp.arange(len(probs))))
        return self.values[step, state, self.grid.cell(point, step)] - expected


@repeatable_jit
def _solve(tables: Tables) -> tuple[Array, list[Array]]:
    return plan_exact(tables)[0], context_tree(tables)


@functools.partial(repeatable_jit, static_argnums=1)
def _bracket(tables: Tables, cells: int) -> tuple[Array, Array, Grid, Array]:
    lower, upper = plan_grid(tables, cells, upper=False), plan_grid(tables, cells)
    middle = jnp.pad((lower.values + upper.values) / 2, ((0, 1), (0, 0), (0, 0)))
    return lower.value, upper.value, upper.policy.grid, middle
