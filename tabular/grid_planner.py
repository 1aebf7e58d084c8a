"""Bounds on the value at a cost linear in H, from a grid over the sufficient statistic.

A cell of the grid is a box of σ, so the threshold rule bounds the value of all its points at once. A step
moves a cell onto at most two cells along each axis; the best of those gives an upper bound and the worst a
lower one. A first axis holds the aggregated radius, which is always rounded up.

G = 1 + M is the number of axes, and N the number of cells.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from envs.dcmdp import aggregate
from tabular.policy import Policy, certain
from tabular.pytree import pytree, static
from tabular.short_axes import first_largest, largest
from tabular.tables import Tables, at_step, expect_next
from tabular.threshold import optimistic_values


@pytree
class Grid:
    """At each step, equal cells over all that (radius, σ) can reach."""

    origin: Array  # [H + 1, G]
    width: Array  # [H + 1, G], of one cell; 0 at the first step
    increments: Array  # [T, S, A, X, G]
    alpha: Array  # []
    shape: tuple[int, ...] = static()  # cells along each axis

    def move(self, point: Array, step: Array, state: Array, action: Array, context: Array) -> Array:
        return aggregate(point, at_step(self.increments, step)[state, action, context], self.alpha)

    def cell(self, point: Array, step: Array) -> Array:
        """The number of the cell that holds `point`, [G]."""
        index = jnp.floor(_in_cells(point - self.origin[step], self.width[step])).astype(jnp.int32)
        return jnp.ravel_multi_index(tuple(index), self.shape, mode="clip")


@pytree
class GridPolicy(Policy):
    """An action for every step, state and cell. Its memory is the exact (radius, σ)."""

    grid: Grid
    actions: Array  # [H, S, N]

    def first_memory(self) -> Array:
        return self.grid.origin[0]

    def remember(self, memory: Array, step: Array, state: Array, action: Array, context: Array) -> Array:
        return self.grid.move(memory, step, state, action, context)

    def action_probs(self, memory: Array, step: Array, state: Array) -> Array:
        action = self.actions[step, state, self.grid.cell(memory, step)]
        return certain(action, self.grid.increments.shape[2])


class GridPlan(NamedTuple):
    value: Array  # []
    policy: GridPolicy
    values: Array  # [H, S, N]


def plan_grid(
    tables: Tables, cells: int, radius_cells: int = 1, cap: float = jnp.inf, upper: bool = True
) -> GridPlan:
    """An upper bound on the optimistic value of Eq. 8 (on V*, with radius 0), and the policy that it favours.

    Args:
        cells: along each of the M axes of σ.
        radius_cells: along the axis of the radius. One is exact if all features have the same radius.
        cap: as in `plan_exact`.
        upper: if false, a lower bound on V*, which its policy is sure to earn.
    """
    grid = _lay_grid(tables, (radius_cells, *[cells] * len(tables.initial_sigma)))
    sign = 1 if upper else -1

    def back_up(next_values: Array, step: Array) -> tuple[Array, tuple[Array, Array]]:
        expected = expect_next(
            at_step(tables.transition, step), jnp.minimum(next_values, cap)[:, None, None, None]
        )
        q = sign * at_step(tables.reward, step)[..., None] + _best_reached(grid, step, sign * expected)
        action_values = sign * optimistic_values(q, *_boxes(grid, step), tables.temperature)
        values = largest(action_values, 1)
        return values, (values, first_largest(action_values, 1))

    last = jnp.zeros((tables.reward.shape[1], math.prod(grid.shape)))
    first, steps = jax.lax.scan(back_up, last, jnp.arange(tables.horizon), reverse=True)
    values, actions = steps
    return GridPlan(first[tables.initial_state, 0], GridPolicy(grid, actions), values)


def _lay_grid(tables: Tables, shape: tuple[int, ...]) -> Grid:
    # One radius, the largest, stands for all M: the box is never too small, and the grid has M + 1 axes.
    increments = jnp.concatenate([tables.radius.max(-1, keepdims=True), tables.features], -1)
    start = jnp.concatenate([tables.initial_radius.max(keepdims=True), tables.initial_sigma])
    least, most = increments.min((1, 2, 3)), increments.max((1, 2, 3))
    added = jnp.stack([least, (most - least) / np.array(shape)], 1)

    def widen(extent: Array, step: Array) -> tuple[Array, Array]:
        return aggregate(extent, at_step(added, step % tables.horizon), tables.alpha), extent

    extents = jax.lax.scan(widen, jnp.stack([start, jnp.zeros_like(start)]), jnp.arange(tables.horizon + 1))[
        1
    ]
    return Grid(extents[:, 0], extents[:, 1], increments, tables.alpha, shape)


def _boxes(grid: Grid, step: Array) -> tuple[Array, Array]:
    """The centre and half-width, [M, N] each, of the σ that each cell may stand for."""
    index = jnp.indices(grid.shape).reshape(len(grid.shape), -1)
    origin, width = grid.origin[step, :, None], grid.width[step, :, None]
    centre = origin + (index + 0.5) * width
    return centre[1:], width[1:] / 2 + centre[0] + width[0] / 2


def _best_reached(grid: Grid, step: Array, values: Array) -> Array:
    """For each (s, a, x) and cell, the largest of `values` [S, A, X, N] over the cells that it moves onto."""
    increments = at_step(grid.increments, step).reshape(-1, len(grid.shape))
    # Measured from the next origin, so that a large σ costs no precision.
    shifts = _in_cells(increments - increments.min(0), grid.width[step + 1])
    shrink = _in_cells(grid.alpha * grid.width[step], grid.width[step + 1])

    def reach(values: Array, shift: Array) -> Array:
        for axis, cells in enumerate(grid.shape):
            if cells > 1:
                left = jnp.arange(cells) * shrink[axis] + shift[axis]
                first = jnp.floor(left).astype(jnp.int32)
                last = first + (left + shrink[axis] > first + 1)
                best = jnp.take(values, last, axis, mode="clip")
                # A wider radius is never worth less, so its last cell is its best.
                values = jnp.maximum(best, jnp.take(values, first, axis, mode="clip")) if axis else best
        return values

    return jax.vmap(reach)(values.reshape(-1, *grid.shape), shifts).reshape(values.shape)


def _in_cells(length: Array, width: Array) -> Array:
    return jnp.where(width > 0, length / jnp.where(width > 0, width, 1), 0)
