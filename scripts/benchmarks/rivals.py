"""The peers, each in its own Python, and our speed in steps beside theirs."""

import json
import os
import statistics
import subprocess
import time
from pathlib import Path
from typing import Any

from dczero.agents.muzero.agent import MuZeroAgent
from dczero.programs import compiler_options
from envs.model_file import SHIPPED

from .rows import Row, row
from .trainers import new_trainer, steps_per_second, weight_count

_MUJAX_WIDTH = 41  # gives its plain MLPs as many weights as our networks have at a width of 32
_MEMORAX_WIDTH = 19  # likewise for its two GRUs, against our PPO
# Our PPO's. The races replace some.
PPO_SETTINGS = {"width": 32, "memory": "gru", "episodes": 16, "minibatches": 4, "epochs": 3} | {
    "discount": 0.99,
    "gae_lambda": 0.95,
    "entropy_weight": 0.01,
    "learning_rate": 0.003,
    "reward_scale": 0.1,
}


def python_of(peer: str) -> str | None:
    return os.environ.get(f"DCZERO_{peer.upper()}_PYTHON")


def skipped(name: str, peer: str) -> Row:
    return row(name, None, "", None, note=f"skipped: DCZERO_{peer.upper()}_PYTHON is not set")


def run_peer(peer: str, argument: dict[str, Any]) -> dict[str, Any]:
    """It gets the compiler's options that we use, and no cache."""
    flags = " ".join(f"--{name}={str(value).lower()}" for name, value in compiler_options(False).items())
    variables = {
        "XLA_FLAGS": flags,
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "JAX_COMPILATION_CACHE_DIR": "",
    }
    script = Path(__file__).with_name("peers") / f"{peer}_peer.py"
    command = [str(python_of(peer)), str(script), json.dumps(argument | {"started": time.time()})]
    done = subprocess.run(command, env=os.environ | variables, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def against_memorax() -> list[Row]:
    """On Attraction, with the same episodes, epochs and minibatches, and about as many weights."""
    name = "our PPO's steps/s over memorax's"
    if not python_of("memorax"):
        return [skipped(name, "memorax")]
    trainer = new_trainer("default", "agent.name=ppo")
    ours, compile_s = steps_per_second(trainer, 9)
    race = {"task": "attraction", "seed": 0, "goal": 1e9, "limit": 0, "rounds": 9}
    theirs = run_peer("memorax", race | {"settings": PPO_SETTINGS | {"width": _MEMORAX_WIDTH}})
    return [_beside(name, 1, ours, weight_count(trainer), compile_s, theirs)]


def against_mujax() -> list[Row]:
    """Both learn the chain: with `tabular`'s 128 episodes at a time, and with the MovieLens configs' 16."""
    if not python_of("mujax"):
        return [skipped("muzero's steps/s over mujax's", "mujax")]
    return [_beside_mujax(), _beside_mujax("actor.episodes=16", "learner.replay_ratio=2")]


def _beside_mujax(*overrides: str) -> Row:
    """The same search, batch, unroll and replay ratio, and about as many weights."""
    trainer = new_trainer("tabular", "env.model=chain", "agent.name=muzero", *overrides)
    assert isinstance(trainer.agent, MuZeroAgent)
    (ours, compile_s), config = steps_per_second(trainer, 31), trainer.agent.config
    settings = config.search.model_dump() | config.learner.model_dump() | {"width": _MUJAX_WIDTH}
    settings |= {"model": str(SHIPPED / "chain.json"), "episodes": config.actor.episodes, "steps": 30_000}
    settings["replay_steps"] = config.learner.replay_episodes * trainer.env.spec.horizon
    runs = [run_peer("mujax", settings) for _ in range(3)]
    theirs = runs[0] | {"steps_per_second": statistics.median(run["steps_per_second"] for run in runs)}
    name = f"muzero's steps/s over mujax's, {config.actor.episodes} episodes at a time"
    return _beside(name, 3, ours, weight_count(trainer), compile_s, theirs)


def _beside(name: str, target: float, ours: float, weights: int, compile_s: float, theirs: Any) -> Row:
    rate = theirs["steps_per_second"]
    note = f"{ours:,.0f} against {rate:,.0f}; {weights:,} weights against {theirs['weights']:,}"
    return row(name, ours / rate, "times", target, compile_s, note)
