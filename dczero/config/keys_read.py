"""Which keys of a config each agent reads. A key that is not listed here counts as read by all."""

from collections.abc import Collection
from typing import Any

from dczero.config.loading import flatten
from dczero.config.train import MUZEROS, AgentConfig, TrainConfig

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
