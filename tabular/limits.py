"""How large a problem each planner takes. Needs no JAX, so that a refusal comes at once."""

import math

from envs.errors import InputError
from envs.machine import check_memory
from envs.tabular_model import TabularModel

MAX_HISTORIES = 10**7  # to plan once
MAX_GRID_BACKUPS = 10**11
STEPS_PER_PAGE = 2048  # of a log of episodes, read at a time
_DEFAULT_GRID_BACKUPS = 2**26
_DEFAULT_CELLS_RANGE = 2**12, 2**18


def count_histories(model: TabularModel) -> int:
    """(S A X)^(H - 1): the histories at the last step."""
    return _branches(model) ** (model.horizon - 1)


def check_exact(model: TabularModel, remedy: str, limit: int = MAX_HISTORIES) -> None:
    """Refuses a model with too many histories. `remedy` says how the caller picks the grid planner."""
    if count_histories(model) > limit:
        exponent = math.log10(_branches(model))
        raise InputError(
            f"too large for the exact planner: (S A X)^(H-1) = {_branches(model)}^{model.horizon - 1}, about "
            f"10^{exponent * (model.horizon - 1):.1f} histories, and the limit is {limit:,}; "
            f"use {remedy}, or a horizon of at most {1 + int(math.log10(limit) / exponent)}"
        )
    check_memory(exact_bytes(model), "the exact planner", "the horizon")


def exact_bytes(model: TabularModel) -> int:
    """An estimate of the memory that one exact plan or evaluation takes."""
    return 8 * count_histories(model) * (model.num_actions + 2) * (model.num_contexts + 1)


def counts_by_past(states: int, actions: int, contexts: int, horizon: int, episodes: int) -> bool:
    """Whether counts for every past are shorter than the log of episodes that a typical refit reads."""
    return (states * actions * contexts) ** (horizon - 1) <= states * max(
        STEPS_PER_PAGE, episodes * horizon // 8
    )


def default_cells(model: TabularModel) -> int:
    """Cells along each axis of σ: as many as give a plan of about a second."""
    fewest, most = _DEFAULT_CELLS_RANGE
    in_all = min(max(_DEFAULT_GRID_BACKUPS // (model.horizon * _branches(model)), fewest), most)
    return cells_per_axis(model, in_all)


def cells_per_axis(model: TabularModel, in_all: int) -> int:
    return max(2, int(in_all ** (1 / (model.num_contexts - 1)) + 1e-9))


def checked_cells(model: TabularModel, cells: int | None, key: str, kept: bool = True) -> int:
    """`cells`, or the default, if one plan on that grid fits. `key` is the caller's name for it."""
    cells = cells or default_cells(model)
    check_grid(model, cells, key)
    check_memory(grid_bytes(model, cells, kept=kept), "the grid planner", key)
    return cells


def check_grid(model: TabularModel, cells: int, key: str, radius_cells: int = 1) -> None:
    """Refuses a grid that would take hours. `key` is the caller's name for `cells`."""
    features = model.num_contexts - 1
    backups = model.horizon * _branches(model) * radius_cells * cells**features
    if backups > MAX_GRID_BACKUPS:
        raise InputError(
            f"too large for the grid planner: {cells}^{features} cells make 10^{math.log10(backups):.1f} "
            f"backups, and the limit is {MAX_GRID_BACKUPS:.0e}; lower {key}, M or the horizon"
        )


def grid_bytes(model: TabularModel, cells: int, radius_cells: int = 1, kept: bool = True) -> int:
    """An estimate of the memory that one grid plan takes. `kept`: with its table of actions or values."""
    per_cell = 6 * _branches(model) + (2 * model.horizon * model.num_states if kept else 0)
    return 4 * per_cell * radius_cells * cells ** (model.num_contexts - 1)


def _branches(model: TabularModel) -> int:
    return model.num_states * model.num_actions * model.num_contexts
