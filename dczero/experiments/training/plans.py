"""What the cells of the training studies train, at each size."""

import dataclasses
import functools

from dczero.config.loading import load_config
from dczero.config.train import TrainConfig


@dataclasses.dataclass(frozen=True)
class Size:
    seeds: int  # in Figure 2
    fewer_seeds: int  # in the other studies
    test_episodes: int
    alphas: tuple[float, ...]
    overrides: tuple[str, ...] = ()


_TINY = (
    "steps=256 env.horizon=8 network.width=4 network.heads=1 ensemble.width=4 search.simulations=0 "
    "learner.unroll=1 agent.history=3 evaluation.every=128 evaluation.episodes=16 actor.episodes=16"
)
_LONG = (
    "steps=1536000 optimizer.decay_steps=1536000 actor.episodes=64 learner.replay_episodes=512 "
    "learner.batch_size=512 ensemble.batch_size=32 evaluation.every=96000 evaluation.episodes=256"
)
ALPHAS = 0.1, 0.5, 0.9, 0.99
SIZES = {
    "smoke": Size(2, 2, 16, (0.1, 0.99), tuple(_TINY.split())),
    "laptop": Size(5, 3, 192, ALPHAS, ("evaluation.episodes=48",)),
    "full": Size(20, 20, 2048, ALPHAS, tuple(_LONG.split())),
}
# What the studies compare: the overrides of each, and its name in figures.
CONTENDERS = {
    "dczero": ((), "DCZero"),
    "muzero": (("agent.name=muzero",), "MuZero"),
    "hist_muzero": (("agent.name=hist_muzero",), "Hist-MuZero"),
    "hist_muzero_mlp": (("agent.name=hist_muzero", "agent.history_network=mlp"), "Hist-MuZero (MLP)"),
    "gru_muzero": (("agent.name=gru_muzero",), "GRU-MuZero"),
    "hybrid": (("agent.name=hybrid",), "Hybrid"),
}


@dataclasses.dataclass(frozen=True)
class Plan:
    """Of one cell."""

    setting: str  # the environment, such as attraction-0.99
    contender: str
    label: str
    arguments: tuple[str, ...]  # of `dczero train`
    test_episodes: int

    @property
    def name(self) -> str:
        return f"{self.setting}-{self.contender}"

    @functools.cached_property
    def config(self) -> TrainConfig:
        return load_config(TrainConfig, self.arguments[0], self.arguments[1:])

    def variant(self, name: str, label: str, *overrides: str) -> "Plan":
        return dataclasses.replace(self, contender=name, label=label, arguments=(*self.arguments, *overrides))


def movielens_plan(dynamics: str, alpha: float, contender: str, size: Size, seeds: int) -> Plan:
    overrides, label = CONTENDERS[contender]
    base: tuple[str, ...] = (dynamics,)
    if dynamics == "current_taste":
        base = "attraction", f"env.dynamics={dynamics}"
    elif dynamics == "attraction" and alpha < 0.99:
        base = ("attraction_medium" if alpha >= 0.9 else "attraction_short",)
    arguments = *base, f"env.alpha={alpha}", *overrides, f"seeds={seeds}", *size.overrides
    return Plan(f"{dynamics}-{alpha}", contender, label, arguments, size.test_episodes)
