"""The settings of the paper's recipe: DCZero and the other MuZeros. Imports no JAX."""

from typing import Self

import pydantic
from pydantic import Field

from dczero.agents.config import MUZEROS, ActorConfig, AgentConfig
from dczero.core.section import Count, Section, Share


class NetworkConfig(Section):
    """The size of the networks that all MuZeros share."""

    width: int = Field(default=32, ge=1, le=8192)
    """Size of the latent state and of hidden layers; a multiple of `network.heads`."""
    heads: int = Field(default=4, ge=1, le=64)
    """Attention heads."""


class EnsembleConfig(Section):
    """DCZero's feature networks."""

    size: int = Field(default=3, ge=1, le=1024)
    """B, the number of members."""
    width: int = Field(default=16, ge=1, le=8192)
    """Size of a member's hidden layers."""
    layers: int = Field(default=1, ge=1, le=16)
    """Hidden layers in a member."""
    batch_size: Count = 8
    """Whole episodes in an update."""
    replay_ratio: float = Field(default=12.0, gt=0, le=10_000)
    """Episodes replayed for each episode played."""
    learning_rate: float = Field(default=0.01, gt=0)
    """Adam's first step size; it decays as `optimizer.learning_rate` does."""


class SearchConfig(Section):
    """Gumbel MuZero's search."""

    simulations: int = Field(default=8, ge=0, le=100_000)
    """Simulations for each move. 0 looks one ply ahead, without a tree, as does any search of a slate that
    changes."""
    max_depth: Count = 4
    """The deepest level of the tree."""
    considered_actions: Count = 16
    """The most actions that are searched at the root."""
    every_action: bool = False
    """Whether one ply looks at every action, past `search.considered_actions`. It then costs A² a move."""
    value_scale: float = Field(default=2.0, gt=0)
    """Weight of Q against the prior: about 50 times this many logits for a gap of one reward bound."""


class LearnerConfig(Section):
    """How the latent model learns."""

    replay_episodes: Count = 128
    """Episodes that the replay holds."""
    replay_ratio: float = Field(default=2.0, gt=0, le=10_000)
    """Positions replayed for each step played."""
    batch_size: Count = 128
    """Positions in an update."""
    unroll: int = Field(default=2, ge=1, le=64)
    """Latent steps taken from each position."""
    td_lambda: Share = 0.95
    """λ of the value's targets."""
    cancel_luck: bool = True
    """An ablation: whether DCZero's value targets take out the luck of the drawn context."""
    reanalyse: float = Field(default=0.0, ge=0, le=10_000)
    """Replayed episodes whose value targets are computed again with today's weights, for each one played."""
    reward_weight: float = Field(default=10.0, ge=0)
    """Weight of the reward's squared error."""
    value_weight: float = Field(default=30.0, ge=0)
    """Weight of the value's squared error, which is measured in reward per step left."""
    policy_weight: float = Field(default=0.1, ge=0)
    """Weight of the policy's cross-entropy."""
    consistency_weight: float = Field(default=1.0, ge=0)
    """Weight of the distance from the predicted latent state to that of the next observation. From
    about 30 up, it collapses the latent state of an agent that keeps its memory there."""
    context_weight: float = Field(default=1.0, ge=0)
    """Weight of the cross-entropy on the next context, for agents that have no ensemble to learn it."""


class OptimizerConfig(Section):
    """AdamW, for the latent model."""

    learning_rate: float = Field(default=0.003, gt=0)
    """The first step size."""
    decay_steps: Count = 96_000
    """Step sizes fall along a cosine over this many environment steps, then stay. `steps` has no say in
    it, so that an extended run equals one that was long from the start."""
    final_share: Share = 0.1
    """The share of the first step size at which the fall ends."""
    weight_decay: float = Field(default=1e-4, ge=0)
    """Decoupled weight decay."""
    max_grad_norm: float = Field(default=5.0, gt=0)
    """Gradients are clipped to this norm."""


class PaperConfig(Section):
    """All that one of the paper's agents reads."""

    agent: AgentConfig = AgentConfig()
    network: NetworkConfig = NetworkConfig()
    ensemble: EnsembleConfig = EnsembleConfig()
    search: SearchConfig = SearchConfig()
    actor: ActorConfig = ActorConfig()
    learner: LearnerConfig = LearnerConfig()
    optimizer: OptimizerConfig = OptimizerConfig()

    @pydantic.model_validator(mode="after")
    def _sizes_fit(self) -> Self:
        if self.agent.name not in MUZEROS or self.agent.forecasts:
            return self
        if self.network.width % self.network.heads:
            raise ValueError(f"network.width must be a multiple of network.heads ({self.network.heads})")
        if self.learner.replay_episodes < self.actor.episodes:
            raise ValueError(
                f"learner.replay_episodes must be at least actor.episodes ({self.actor.episodes})"
            )
        return self
