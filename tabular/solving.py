"""Planning in a known model: the planners, jitted, behind checks of size."""

import functools
from typing import NamedTuple

import numpy as np
from jax import Array

from envs.machine import repeatable_jit
from envs.markov_dcmdp import Mdp
from envs.tabular_model import TabularModel
from tabular import limits
from tabular.exact_planner import context_tree, evaluate_exact, plan_exact
from tabular.grid_planner import plan_grid
from tabular.mdp import plan_mdp
from tabular.policy import Policy
from tabular.tables import Tables, single

_USE_GRID = "the grid planner (solve_grid, bracket_value)"


class Solution(NamedTuple):
    value: float
    policy: Policy


class Bracket(NamedTuple):
    lower: float
    upper: float


def solve_exact(model: TabularModel, radius: float = 0.0) -> Solution:
    """V* and an optimal policy; with a radius, Eq. 8 with every feature known to ± it, and no clipping."""
    limits.check_exact(model, _USE_GRID)
    value, policy = repeatable_jit(plan_exact)(Tables.of(model, radius))
    return Solution(float(value), policy)


def policy_value(model: TabularModel, policy: Policy) -> float:
    """The exact expected return of `policy`."""
    limits.check_exact(model, _USE_GRID)
    evaluate = repeatable_jit(lambda tables: evaluate_exact(tables, policy, context_tree(tables)))
    return float(evaluate(Tables.of(model)))


def solve_grid(model: TabularModel, radius: float = 0.0, cells: int | None = None) -> Solution:
    """An upper bound on `solve_exact`'s value, and its optimistic policy. `cells` is for each axis of σ."""
    value, policy = _upper_plan(
        Tables.of(model, radius), limits.checked_cells(model, cells, "cells", kept=True)
    )
    return Solution(float(value) + rounding_error(model), policy)


def bracket_value(model: TabularModel, radius: float = 0.0, cells: int | None = None) -> Bracket:
    """Bounds on `V*`. With a radius, on `V*` of every model whose features lie within it of these."""
    tables, cells = Tables.of(model, radius), limits.checked_cells(model, cells, "cells", kept=False)
    lower, upper = (float(_bound(tables, cells, upper)) for upper in (False, True))
    return Bracket(lower - rounding_error(model), upper + rounding_error(model))


def solve_mdp(mdp: Mdp) -> tuple[float, np.ndarray]:
    """The optimal value of an MDP, such as a reduced Markov DCMDP, and the optimal actions [H, N]."""
    plan = repeatable_jit(plan_mdp, static_argnums=2)
    values, actions = plan(single(mdp.reward[None]), single(mdp.transition[None]), mdp.horizon)
    return float(mdp.initial @ np.asarray(values)), np.asarray(actions)


def rounding_error(model: TabularModel) -> float:
    """Bounds are widened by this for float32: each backup rounds a value of up to H rewards."""
    return float(
        np.finfo(np.float32).eps * np.abs(model.reward).max() * model.horizon * (model.horizon + 7) / 2
    )


@functools.partial(repeatable_jit, static_argnums=1)
def _upper_plan(tables: Tables, cells: int) -> tuple[Array, Policy]:
    plan = plan_grid(tables, cells)
    return plan.value, plan.policy


@functools.partial(repeatable_jit, static_argnums=(1, 2))
def _bound(tables: Tables, cells: int, upper: bool) -> Array:
    return plan_grid(tables, cells, upper=upper).value
