"""The agents: the parts that plug into the one training loop. Imports no JAX."""

import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dczero.agents.agent import Agent
    from dczero.config.train import TrainConfig
    from envs.dcmdp import Spec

# An entry here gives an agent its `agent.name`. Its place gives it its colour, so add new ones last.
AGENTS = {
    "dczero": "dczero.agents.dczero:DCZero",
    "muzero": "dczero.agents.muzero:MuZero",
    "hist_muzero": "dczero.agents.muzero:HistMuZero",
    "gru_muzero": "dczero.agents.gru_muzero:GruMuZero",
    "hybrid": "dczero.agents.hybrid:Hybrid",
}


def build_agent(config: "TrainConfig", spec: "Spec") -> "Agent":
    return pkgutil.resolve_name(AGENTS[config.agent.name]).create(config, spec)
