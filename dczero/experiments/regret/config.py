"""The config of `dczero regret`, what it implies for a model, and whether it can run. Imports no JAX."""

from typing import Annotated, Literal, NamedTuple

import pydantic
from pydantic import Field

from dczero.core.section import Count, Section, Seeds, Share
from dczero.core.wording import counted
from dczero.runs.config.env import EnvConfig
from envs.documents import key_name
from envs.errors import InputError
from envs.tabular_model import TabularModel
from tabular import limits

LEARNERS = "tractable_ldc_ucb", "ldc_ucb", "ucbvi", "ucbvi_augmented", "greedy", "epsilon_greedy", "random"
# A run plans and evaluates for every episode and seed, so it takes fewer histories than one plan does.
MAX_HISTORIES = 10**6
_LEARNERS_CELLS = 128
_PLANNING_AGENTS = ("tractable_ldc_ucb", "greedy", "epsilon_greedy")


def _learner_name(text: str) -> str:
    if key_name(text) in LEARNERS:
        return key_name(text)
    path, _, name = (part.strip() for part in text.rpartition(":"))
    if not (path and path.isprintable() and name.isidentifier()):
        raise ValueError(f"should be path.py:Class or one of {', '.join(LEARNERS)}")
    return f"{path}:{name}"


Agent = Annotated[str, pydantic.AfterValidator(_learner_name)]
Scale = Annotated[float, Field(ge=0, le=1e6)]


class RegretConfig(Section):
    """Tabular learners on one model."""

    env: EnvConfig = EnvConfig.model_validate({"model": "engagement"})
    """The model, which `env.model` names."""
    episodes: int = Field(10_000, ge=1, le=10**8)
    """K."""
    seeds: Seeds = tuple(range(20))
    """A count or a list. A seed fixes the episodes; `env.seed` fixes a generated model."""
    agents: tuple[Agent, ...] = Field(("tractable_ldc_ucb", "ucbvi", "greedy"), min_length=1)
    """The learners: [shipped ones](../algorithm.md#tabular-learners), or your own as `path.py:Class`."""
    stationary: bool | None = None
    """Pool the counts of all steps; `false` is the paper's per-step model. Unset: as the model is."""

    constants: Literal["scaled", "theory"] = "scaled"
    """`theory` keeps the paper's bonuses, radii and λ, and reads none of the next five keys."""
    reward_scale: Scale = 0.05
    """Multiplies the paper's reward bonus."""
    ucbvi_reward_scale: Scale = 0.1
    """The same for UCBVI, to which the context is noise in the reward."""
    transition_scale: Scale = 0.001
    """Multiplies the paper's transition bonus."""
    radius_scale: Scale = 0.5
    """c in the feature radius (c / η) √(ℓ / (n' + 4λ)), and in Algorithm 1's β = c √ℓ."""
    regularisation: float = Field(0.1, ge=1e-4, le=1e6)
    """λ."""
    delta: float = Field(0.05, ge=1e-12, lt=1)
    """δ, in ℓ = log(8 S A M H K / δ)."""
    epsilon: Share = 0.1
    """The share of uniform actions that `epsilon_greedy` takes."""
    augmentation: Literal["last_step", "last_context"] = "last_step"
    """What `ucbvi_augmented` adds to the state: the last (s, a, x), or the last context alone."""

    planner: Literal["exact", "grid"] = "exact"
    """For `tractable_ldc_ucb`, `greedy` and `epsilon_greedy`. `exact` is Algorithm 4."""
    cells: Count | None = None
    """The grid planner's cells along each of the M axes of σ. Unset: about 128 in all."""
    radius_cells: Count = 4
    """The grid planner's cells along the axis of the radius."""
    replan: Literal["episode", "refit"] | None = None
    """When learners other than UCBVI plan. Unset: every `episode` if exact, at each `refit` on a grid."""
    evaluation: Literal["exact", "monte_carlo"] | None = None
    """How a policy's value is found. Unset: `exact` up to a million histories."""
    evaluation_cells: Count | None = None
    """For `monte_carlo`: cells along each axis of the grid that brackets V*. Unset: as in `dczero solve`."""

    @pydantic.field_validator("agents")
    @classmethod
    def _distinct(cls, agents: tuple[str, ...]) -> tuple[str, ...]:
        if len(set(agents)) < len(agents):
            raise ValueError("must not name an agent twice")
        return agents


class Need(NamedTuple):
    size: int  # in bytes
    keys: str  # those that lower it


def evaluates_exactly(config: RegretConfig, model: TabularModel) -> bool:
    if config.evaluation is None:
        return limits.count_histories(model) <= MAX_HISTORIES
    return config.evaluation == "exact"


def learners_grid(config: RegretConfig, model: TabularModel) -> tuple[int, int] | None:
    """The cells along σ and along the radius, or None for the exact planner."""
    if config.planner == "exact":
        return None
    return config.cells or limits.cells_per_axis(model, _LEARNERS_CELLS), config.radius_cells


def check_size(config: RegretConfig, model: TabularModel) -> None:
    """Refuses a config that is too large for its planners or for the free memory."""
    grid = learners_grid(config, model)
    if "ldc_ucb" in config.agents:
        if grid:
            raise InputError("ldc_ucb needs planner=exact; on a grid, use tractable_ldc_ucb")
        limits.check_exact(model, "agents=[tractable_ldc_ucb] with planner=grid", MAX_HISTORIES)
    if set(config.agents) & set(_PLANNING_AGENTS):
        if grid:
            limits.check_grid(model, grid[0], "cells, radius_cells", grid[1])
        else:
            limits.check_exact(model, "planner=grid", MAX_HISTORIES)

    seeds = len(config.seeds)
    shared = _shared_needs(config, model)
    for agent in config.agents:
        own = [Need(seeds * need.size, f"seeds or {need.keys}") for need in _seed_needs(agent, config, model)]
        total = sum(need.size for need in shared + own)
        limits.check_memory(total, f"{agent} with {counted(seeds, 'seed')}", max(shared + own).keys)


def _shared_needs(config: RegretConfig, model: TabularModel) -> list[Need]:
    """The regrets on the device and on the host, the table of all agents, and the evaluator."""
    seeds = len(config.seeds)
    needs = [
        Need(seeds * config.episodes * 48, "episodes or seeds"),
        Need(seeds * min(config.episodes, 50_000) * len(config.agents) * 200, "seeds"),
    ]
    if evaluates_exactly(config, model):
        limits.check_exact(model, "evaluation=monte_carlo", MAX_HISTORIES)
        return [*needs, Need(seeds * limits.exact_bytes(model), "seeds or env.horizon")]
    cells = limits.checked_cells(model, config.evaluation_cells, "evaluation_cells")
    return [
        *needs,
        Need(2 * limits.grid_bytes(model, cells), "evaluation_cells"),
        Need(seeds * model.horizon * (model.num_states + 16) * model.num_contexts * 16, "seeds"),
    ]


def _seed_needs(agent: str, config: RegretConfig, model: TabularModel) -> list[Need]:
    """The largest arrays of one seed of a learner, at 4 bytes a number and with a few copies each."""
    states, actions, contexts = model.reward.shape[1:]
    pooled = model.stationary if config.stationary is None else config.stationary
    tables = 1 if pooled else model.horizon
    size_keys = "the model's size" if pooled else "env.horizon (or stationary=true)"
    if agent == "random" or agent not in LEARNERS:
        return []
    if agent in ("ucbvi", "ucbvi_augmented"):
        remembered = contexts if config.augmentation == "last_context" else states * actions * contexts
        size = states * (1 + remembered) if agent == "ucbvi_augmented" else states
        return [Need(16 * actions * size * (tables * size + model.horizon), size_keys)]

    columns = 1 + tables * states * actions * contexts
    features = contexts - 1
    needs = [Need(16 * columns * states + 32 * (columns * features) ** 2, size_keys)]
    if agent == "ldc_ucb" or limits.counts_by_past(states, actions, contexts, model.horizon, config.episodes):
        rows = 2 * limits.count_histories(model) // states
    else:
        rows = max(limits.STEPS_PER_PAGE, model.horizon)
        needs.append(Need(16 * config.episodes * model.horizon, "episodes"))
    needs.append(Need(8 * rows * columns * (features**2 + 1), size_keys))
    if grid := learners_grid(config, model):
        needs.append(Need(limits.grid_bytes(model, *grid), "cells"))
    else:
        needs.append(Need(limits.exact_bytes(model), "env.horizon"))
    # Algorithm 1 climbs from several starts at once, and keeps what the gradients need.
    return [Need(8 * need.size, need.keys) for need in needs] if agent == "ldc_ucb" else needs
