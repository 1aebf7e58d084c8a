"""An agent beside the reference policies, on the same episodes."""

import functools
import math
from typing import Any

import jax
import numpy as np

from dczero.intervals import mean_interval
from dczero.training.keys import Stream, stream_key
from envs.dcmdp import Environment, episode_return

EPISODES_AT_ONCE = 1024


def reference_returns(
    env: Environment, episodes: int, stream: Stream, seed: int = 0
) -> dict[str, np.ndarray]:
    """Each reference's returns, [episodes], on the episodes that `Trainer.evaluate` plays."""

    @jax.jit
    @functools.partial(jax.vmap, in_axes=(None, 0))
    def play(seed: jax.Array, number: jax.Array) -> list[jax.Array]:
        key = stream_key(seed, stream, number)
        return [episode_return(env, reference, key) for reference in env.references().values()]

    size = min(episodes, EPISODES_AT_ONCE)
    batches = [np.array(play(seed, first + np.arange(size))) for first in range(0, episodes, size)]
    return dict(zip(env.references(), np.concatenate(batches, axis=1)[:, :episodes], strict=True))


def compare(references: dict[str, np.ndarray], agent: dict[int, np.ndarray] | None = None) -> dict[str, Any]:
    """Means with 95% intervals over episodes. `agent` has each seed's returns; the agent is their mean."""
    returns = ({"agent": np.mean(list(agent.values()), axis=0)} if agent else {}) | references
    result: dict[str, Any] = {"episodes": len(references["random"])}
    result["returns"], result["intervals"] = _means_and_intervals(returns)
    if agent:
        leads = {name: returns["agent"] - values for name, values in references.items()}
        result["leads"], result["lead_intervals"] = _means_and_intervals(leads)
        result["seed_returns"] = {str(seed): float(values.mean()) for seed, values in agent.items()}
        result["seed_interval"] = _interval(list(result["seed_returns"].values()))
    return result


def _means_and_intervals(samples: dict[str, np.ndarray]) -> tuple[dict[str, float], dict[str, Any]]:
    means = {name: float(values.mean(dtype=np.float64)) for name, values in samples.items()}
    return means, {name: _interval(values) for name, values in samples.items()}


def _interval(samples: Any) -> list[float] | None:
    mean, half_width = map(float, mean_interval(samples))
    return None if math.isnan(half_width) else [mean - half_width, mean + half_width]
