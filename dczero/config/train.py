"""The config of `dczero train`, and which of its keys each agent reads."""

from collections.abc import Collection, Iterable
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field

from dczero.config.env import EnvConfig
from dczero.config.muzero import (
    EnsembleConfig,
    ForecastConfig,
    LearnerConfig,
    NetworkConfig,
    OptimizerConfig,
    SearchConfig,
)
from dczero.config.section import Count, Options, Section, Seeds, Share, flatten
from envs.documents import key_name
from envs.errors import InputError

MUZEROS = "dczero", "muzero", "hist_muzero", "gru_muzero", "hybrid"
FORECASTERS = "dczero", "muzero", "gru_muzero"
# An agent's place gives it its colour, so add new ones last.
AGENTS = *MUZEROS, "ppo", "slateq"


def agent_name(text: str) -> str:
    """A shipped agent's name, or `path.py:Class` as it was typed. Raises ValueError for anything else."""
    if key_name(text) in AGENTS:
        return key_name(text)
    path, _, name = (part.strip() for part in text.rpartition(":"))
    if not (path and name.isidentifier()):
        raise ValueError(f"should be path.py:Class or one of {', '.join(AGENTS)}")
    return f"{path}:{name}"


class AgentConfig(Section):
    """Which agent, and what it remembers."""

    name: Annotated[str, pydantic.AfterValidator(agent_name)] = "dczero"
    """`dczero`, `muzero`, `hist_muzero`, `gru_muzero`, `hybrid`, `ppo`, `slateq`, or your own as
    `path.py:Class`."""
    recipe: Literal["paper", "forecast"] = "paper"
    """How a MuZero is built: `paper` is Algorithm 3 as written, and `forecast` is that of `default`."""
    options: Options = Field(default={})
    """`agent.options.NAME=VALUE` reaches `ppo`, or your own class, as the keyword NAME."""
    discount: float = Field(default=0.997, gt=0, le=1)
    """γ, in the agent's values. Reported returns are never discounted."""
    optimism: float = Field(default=1.0, ge=0)
    """DCZero's box is σ̂ ± optimism · spread."""
    learn_alpha: bool = False
    """Whether the ensemble learns α. It is then told neither α nor η."""
    alpha: Share | None = None
    """An ablation: the α that the ensemble is told, in place of the environment's."""
    sigma: Literal["estimate", "backup_only", "zero", "oracle"] = "estimate"
    """An ablation: `backup_only` hides σ̂ from the networks, `zero` holds it at 0, and `oracle` replaces it by
    the environment's hidden σ, which no real agent can see."""
    history: int = Field(default=30, ge=1, le=4096)
    """Observations in the stack of `hist_muzero` and `hybrid`, the current one included; the steps that
    `gru_muzero`'s gradients go back."""
    history_network: Literal["transformer", "mlp"] = "transformer"
    """What reads the stack."""
    history_layers: int = Field(default=1, ge=1, le=16)
    """Blocks in that Transformer."""
    fixed_slate: bool = False
    """Treats the slate as fixed for the episode, even if the environment's code might change it. The search
    then grows a tree on the root's items, which is wrong if they do change."""

    @property
    def label(self) -> str:
        """The name in messages and figures, where an oracle must not pass for an agent."""
        return f"{self.name} (oracle)" if self.is_oracle else self.name

    @property
    def forecasts(self) -> bool:
        return self.recipe == "forecast" and self.name in MUZEROS

    @property
    def is_of_default(self) -> bool:
        """Whether it learns as `default` does, and reads the same keys."""
        return self.forecasts or self.name == "slateq"

    @property
    def takes_options(self) -> bool:
        """Whether it is `ppo` or a user's class, which are set by `agent.options` alone."""
        return self.name not in (*MUZEROS, "slateq")

    @property
    def is_oracle(self) -> bool:
        return self.sigma == "oracle" and self.name in MUZEROS

    @pydantic.model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.forecasts and self.name not in FORECASTERS:
            raise ValueError(
                f"agent.recipe=forecast builds only {', '.join(FORECASTERS)}; set agent.recipe=paper"
            )
        if self.forecasts and self.sigma != "estimate":
            raise ValueError("agent.sigma is an ablation of agent.recipe=paper")
        if self.learn_alpha and (self.alpha is not None or self.sigma == "oracle"):
            raise ValueError("agent.learn_alpha excludes agent.alpha and agent.sigma=oracle")
        return self


class ActorConfig(Section):
    """How experience is gathered."""

    episodes: Count = 16
    """Episodes played side by side in an iteration."""
    epsilon: Share = 0.1
    """Share of random actions in a MuZero's training."""
    count_padding: bool = False
    """Whether an episode that ends early counts as H steps all the same, so that `steps` buys a fixed number
    of episodes."""


class EvaluationConfig(Section):
    """Evaluations during training. They all use the same episodes."""

    every: Count = 24_000
    """Environment steps between evaluations; there is also one at the start and one at the end."""
    episodes: int = Field(default=64, ge=1, le=1_000_000)
    """Episodes in an evaluation."""


class CheckpointConfig(Section):
    """When a run is saved."""

    every_seconds: float = Field(default=30.0, ge=0)
    """Time between checkpoints; there is also one at each evaluation, and on Ctrl-C or SIGTERM."""
    keep: int = Field(default=2, ge=2)
    """How many checkpoints are kept."""


class CompilerConfig(Section):
    """How the programs are compiled for a CPU."""

    quick: bool = False
    """Compiles in half the time, and runs about four times slower. Results differ by rounding."""


class TrainConfig(Section):
    """One run: an agent, an environment and some seeds."""

    seeds: Seeds = (0,)
    """A count (3 means 0, 1 and 2) or a list."""
    steps: int = Field(default=96_000, ge=1, le=10**12)
    """Environment steps that each seed really plays, rounded up to whole iterations."""
    start_from: str | None = None
    """The folder of a run whose weights this one starts from. A seed takes those of the same seed, if there
    is one."""
    env: EnvConfig = EnvConfig()
    agent: AgentConfig = AgentConfig()
    network: NetworkConfig = NetworkConfig()
    ensemble: EnsembleConfig = EnsembleConfig()
    forecast: ForecastConfig = ForecastConfig()
    search: SearchConfig = SearchConfig()
    actor: ActorConfig = ActorConfig()
    learner: LearnerConfig = LearnerConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    evaluation: EvaluationConfig = EvaluationConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    compiler: CompilerConfig = CompilerConfig()

    @pydantic.model_validator(mode="after")
    def _sizes_fit(self) -> Self:
        if self.agent.takes_options:
            return self
        if self.agent.options:
            key = f"agent.options.{next(iter(self.agent.options))[:80]}"
            raise ValueError(
                f"{key}: {self.agent.name} takes no options; set it for one agent under per_agent"
            )
        if self.agent.is_of_default:
            if self.actor.episodes % self.forecast.lanes:
                raise ValueError(
                    f"actor.episodes must be a multiple of forecast.lanes ({self.forecast.lanes})"
                )
            return self
        if self.network.width % self.network.heads:
            raise ValueError(f"network.width must be a multiple of network.heads ({self.network.heads})")
        if self.learner.replay_episodes < self.actor.episodes:
            raise ValueError(
                f"learner.replay_episodes must be at least actor.episodes ({self.actor.episodes})"
            )
        return self


# The keys that each agent does not read. A key that is not listed counts as read by all.
# A name that ends in a dot stands for a whole section.
_STACK_READER = "agent.history_network", "agent.history_layers"
_BOX = "agent.optimism", "ensemble.", "learner.cancel_luck"
_IGNORED_BY_PAPER = {
    "dczero": ("agent.history", *_STACK_READER, "learner.context_weight"),
    "muzero": ("agent.history", *_STACK_READER, *_BOX),
    "hist_muzero": _BOX,
    "gru_muzero": (*_STACK_READER, *_BOX),
    "hybrid": ("learner.context_weight",),
}
_IGNORED_BY_FORECAST = (
    *("agent.history", *_STACK_READER, "agent.fixed_slate", "network.heads"),
    *("ensemble.layers", "ensemble.batch_size", "ensemble.replay_ratio"),
    *("search.every_action", "search.value_scale", "learner.", "optimizer."),
)
_READ_BY_FORECAST = "learner.replay_ratio", "optimizer.learning_rate"
_IGNORED_BY_SLATEQ = (
    *(
        "agent.recipe",
        "agent.optimism",
        "agent.learn_alpha",
        "agent.alpha",
        "agent.sigma",
        "ensemble.",
        "search.",
    ),
    *("forecast.traces", "forecast.repeats", "forecast.imagine", "forecast.counts"),
)
_IGNORED_BY_OTHERS = (
    *("agent.recipe", "agent.discount", "agent.optimism", "agent.learn_alpha", "agent.alpha", "agent.sigma"),
    *("agent.history", *_STACK_READER, "agent.fixed_slate", "actor.epsilon"),
    *("network.", "ensemble.", "forecast.", "search.", "learner.", "optimizer."),
)


def reads(agent: AgentConfig, key: str) -> bool:
    """False only if the key's value can change nothing in a run of this agent, in any environment."""
    if agent.is_of_default and key in _READ_BY_FORECAST:
        return True
    return not any(key.startswith(name) if name.endswith(".") else key == name for name in _ignored(agent))


def refuse_ignored_keys(agent: AgentConfig, keys: Iterable[str]) -> None:
    """Of the dotted keys that a user has set. Only the MuZeros, which share settings, may skip some."""
    if agent.takes_options and (ignored := [key for key in keys if not reads(agent, key)]):
        option = ignored[0].rpartition(".")[2]
        raise InputError(
            f"{agent.name} does not read {', '.join(ignored)}; leave that out. Its own settings are the "
            f"parameters of its class, as in agent.options.{option}"
        )


def read_settings(config: TrainConfig, but: Collection[str] = ()) -> dict[str, Any]:
    """By dotted key, without the sections `but`. Two configs that agree in these give the same run."""
    settings = flatten(config.model_dump(mode="json", exclude=set(but)))
    return {key: value for key, value in settings.items() if reads(config.agent, key)}


def _ignored(agent: AgentConfig) -> tuple[str, ...]:
    if agent.name == "slateq":
        return "agent.options.", *_IGNORED_BY_FORECAST, *_IGNORED_BY_SLATEQ
    if agent.name not in MUZEROS:
        return _IGNORED_BY_OTHERS
    if agent.forecasts:
        return "agent.options.", *_IGNORED_BY_FORECAST
    layers = ("agent.history_layers",) if agent.history_network == "mlp" else ()
    return "agent.options.", "forecast.", *_IGNORED_BY_PAPER.get(agent.name, ()), *layers
