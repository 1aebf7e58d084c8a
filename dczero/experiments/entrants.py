"""Who is scored on the tasks of the suite and of `outside`, and on which seeds."""

import dataclasses
import zlib

from dczero.config.train import AGENTS, agent_name
from dczero.experiments.training import plans as training
from dczero.figures.style import short_address
from envs.errors import InputError

FIRST_SEED = 100  # the shipped agents were tuned on seeds below 10
SEEDS = {"smoke": 2, "laptop": 3, "full": 10}
_LABELS = {name: label for name, (_, label) in training.CONTENDERS.items()} | {
    "ppo": "PPO",
    "slateq": "SlateQ",
}


@dataclasses.dataclass(frozen=True)
class Entrant:
    """A column of the picture: `default` with some overrides."""

    name: str  # in the names of cells and folders
    label: str
    overrides: tuple[str, ...]
    tasks: tuple[str, ...] | None = None  # unset: all of the study's

    @classmethod
    def of_agent(cls, text: str) -> "Entrant":
        """From a shipped agent's name, or from `path.py:Class`."""
        if text.strip().lower() == DEFAULT.name:
            return DEFAULT
        try:
            agent = agent_name(text)
        except ValueError as error:
            raise InputError(f"--agent {error}, got {text[:80]!r}") from None
        overrides = (f"agent.name={agent}",)
        if agent in AGENTS:
            return cls(agent, _LABELS[agent], overrides)
        name = f"{agent.rpartition(':')[2]}-{zlib.crc32(ascii(agent).encode()):08x}"
        return cls(name, short_address(agent), overrides)


DEFAULT = Entrant("default", "default", ())


def seeds_override(size: str) -> str:
    return f"seeds=[{','.join(str(FIRST_SEED + place) for place in range(SEEDS[size]))}]"
