"""The agents: the parts that plug into the one training loop."""

from dczero.agents.agent import Agent
from dczero.agents.dczero import DCZero
from dczero.agents.muzero import HistMuZero, MuZero
from dczero.config.train import TrainConfig
from envs.dcmdp import Spec

AGENTS: dict[str, type[Agent]] = {"dczero": DCZero, "muzero": MuZero, "hist_muzero": HistMuZero}


def build_agent(config: TrainConfig, spec: Spec) -> Agent:
    return AGENTS[config.agent.name](config, spec)
