"""The config of `dczero regret`."""

from typing import Annotated, Literal

import pydantic
from pydantic import Field

from dczero.core.section import Count, Section, Seeds, Share
from dczero.runs.config.env import EnvConfig
from envs.documents import key_name

LEARNERS = "tractable_ldc_ucb", "ldc_ucb", "ucbvi", "ucbvi_augmented", "greedy", "epsilon_greedy", "random"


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
