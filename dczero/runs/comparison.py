"""An agent beside the reference policies, on the same episodes."""

import math
import numbers
from typing import Any

import numpy as np

from dczero.intervals import mean_interval
from dczero.keys import Stream
from dczero.play import Rollout, episode_return
from dczero.rollout import reference_actor
from dczero.templates import env_template
from envs.dcmdp import Environment
from envs.errors import InputError

REFERENCES_AT_ONCE = 1024
_BRIEF_WORK = 200_000  # actions valued, below which compiling well takes longer than it saves


def reference_returns(
    env: Environment, episodes: int, stream: Stream, seed: int = 0
) -> dict[str, np.ndarray]:
    """Each reference's returns, [episodes], on the episodes that `Trainer.evaluate` plays."""
    template = env_template(env)
    # Only of shipped environments is it known that a step is cheap.
    brief = bool(template.identity) and episodes * env.spec.horizon * env.spec.num_actions <= _BRIEF_WORK

    def returns_of(name: str) -> np.ndarray:
        who = f"the reference '{name}'"
        rollout = Rollout(
            env,
            lambda numbers: reference_actor(template.filled(numbers).references()[name]),
            episode_return,
            who,
            varied=template.filled,
            at_once=REFERENCES_AT_ONCE,
            runs_briefly=brief,
        )
        return finite_returns(rollout.play(episodes, seed, template.values, stream=stream), who)

    return {name: returns_of(name) for name in env.references()}


def finite_returns(returns: np.ndarray, who: str) -> np.ndarray:
    if not np.isfinite(returns).all():
        raise InputError(f"the return of {who} is not finite in float32; scale the rewards down")
    return returns


def check_episodes(episodes: int, seed: int) -> None:
    for name, value, least, most in ("episodes", episodes, 1, 10**7), ("seed", seed, 0, 2**31 - 1):
        if not (isinstance(value, numbers.Integral) and least <= int(value) <= most):
            raise InputError(
                f"{name} must be a whole number of at least {least} and at most {most:,}, got {value!r}"
            )


def compare(
    env: Environment, references: dict[str, np.ndarray], agent: dict[int, np.ndarray] | None = None
) -> dict[str, Any]:
    """Means with 95% intervals over episodes. `agent` has each seed's returns; the agent is their mean."""
    returns = ({"agent": np.mean(list(agent.values()), axis=0)} if agent else {}) | references
    result: dict[str, Any] = {"episodes": len(references["random"]), "returns": _means(returns)}
    result["intervals"] = {name: return_interval(env, values) for name, values in returns.items()}
    if agent:
        leads = {name: returns["agent"] - values for name, values in references.items()}
        result["leads"] = _means(leads)
        result["lead_intervals"] = {
            name: return_interval(env, values, True) for name, values in leads.items()
        }
        result["seed_returns"] = {str(seed): float(values.mean()) for seed, values in agent.items()}
        result["seed_interval"] = return_interval(env, list(result["seed_returns"].values()))
    return result


def return_interval(env: Environment, samples: Any, of_leads: bool = False) -> list[float] | None:
    mean, half_width = map(float, mean_interval(samples))
    if math.isnan(half_width):
        return None
    if (bounds := env.return_bounds()) is None:
        return [mean - half_width, mean + half_width]
    low, high = (bounds[0] - bounds[1], bounds[1] - bounds[0]) if of_leads else bounds
    # A reward that no episode met may still come in three of as many episodes.
    half_width = half_width or 3 * env.spec.reward_bound / len(samples)
    return np.clip([mean - half_width, mean + half_width], low, high).tolist()


def _means(samples: dict[str, np.ndarray]) -> dict[str, float]:
    return {name: float(values.mean(dtype=np.float64)) for name, values in samples.items()}
