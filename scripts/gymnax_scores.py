"""`default`, untuned, on three of gymnax's tasks: `python scripts/gymnax_scores.py --out FOLDER`.

It resumes the runs in FOLDER, and writes gymnax.csv there.
"""

import argparse
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import pandas as pd
from jax import Array

import dczero
import envs
from dczero.cli.arguments import path
from dczero.runs.folder import write_whole

SEEDS, EPISODES, LONG_EPISODES = 3, 4000, 200
# The treasure less the cost of the way; the right answer; and a point for each step up to the limit.
OPTIMA = {"DeepSea-bsuite": 0.99, "MemoryChain-bsuite": 1.0, "CartPole-v1": 500.0}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=path, required=True, metavar="FOLDER")
    out: Path = parser.parse_args().out
    rows = []
    for task in OPTIMA:
        run = dczero.train("default", {"seeds": SEEDS, "env.factory": f"gymnax:{task}"}, out=out / task)
        rows.append(scores(task, "none", run))
    for context in bit_shown, bit_shown_or_asked:
        env = envs.GymnaxEnv("MemoryChain-bsuite", context=context, contexts=3)
        run = dczero.train("default", {"seeds": SEEDS}, env=env, out=out / context.__name__)
        rows.append(scores("MemoryChain-bsuite", context.__name__, run))
    write_whole(out / "gymnax.csv", pd.DataFrame(rows).to_csv(index=False, float_format="%.4g"))


def bit_shown(observation: Array, action: Array, reward: Array, following: Array) -> Array:
    return jnp.where(observation[2] == 0, 2, observation[2] > 0)


def bit_shown_or_asked(observation: Array, action: Array, reward: Array, following: Array) -> Array:
    asked = jnp.where(reward > 0, action, 1 - action)
    return jnp.where(reward == 0, bit_shown(observation, action, reward, following), asked)


def scores(task: str, context: str, run: dczero.Run) -> dict[str, Any]:
    episodes = EPISODES if run.env.spec.horizon < 100 else LONG_EPISODES
    result = run.evaluate(episodes)
    seeds = {f"seed_{seed}": mean for seed, mean in result["seed_returns"].items()}
    sizes = {"task": task, "context": context, "steps": run.steps, "episodes": episodes}
    return sizes | result["returns"] | {"optimum": OPTIMA[task]} | seeds


if __name__ == "__main__":
    main()
