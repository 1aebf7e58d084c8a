"""The returns that a fit predicts, with the ensemble's interval, and how far a policy strays from the log."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.stats
from jax import Array

from dczero.core.intervals import Estimate, paired_leads
from dczero.core.play import Rollout
from dczero.core.rollout import Actor, Trace, agent_actor, reference_actor
from dczero.core.trainer import Trainer
from dczero.core.trajectory import Trajectory
from dczero.logs.ensemble import Past
from dczero.logs.simulator import SHORTLIST, FitEnv
from envs.dcmdp import Environment

MOST_STRAYING = 0.1  # of an agent's steps, beyond which its predicted return is a guess
_MISJUDGED = 0.2  # the share of a predicted difference that a wrong model is taken to misjudge
_NO_WEIGHTS = np.zeros(1)
_EPISODES_AT_ONCE = 64
_EPISODES = 256, 1024  # for each member; with fewer, their noise would hide the members' spread
_WORK, _FEWEST_EPISODES = 1.5e8, 8  # where steps are dear, there are fewer all the same


def predict_returns(
    env: Environment,
    episodes: int,
    seed: int = 0,
    agent: Callable[[Any], Actor] | None = None,
    weights: Any = _NO_WEIGHTS,
) -> dict[str, Any]:
    """The `predicted` entry of a comparison, or nothing unless `env` is a fit.

    Every member plays the same episodes. `agent` takes one seed's `weights`, which start with [seeds].
    """
    if not isinstance(env, FitEnv):
        return {}
    spec = env.spec
    work = env.description.members * spec.horizon * (spec.num_actions + 30 * min(spec.num_actions, SHORTLIST))
    work *= spec.slate_size
    count = int(min(np.clip(episodes, *_EPISODES), max(_WORK / work, _FEWEST_EPISODES)))
    played = {"agent": _play(env, agent, weights, count, seed)} if agent else {}
    for name, reference in env.references().items():
        played[name] = _play(env, lambda _, own=reference: reference_actor(own), _NO_WEIGHTS, count, seed)
    low, high = env.return_bounds()
    returns = {name: returns for name, (returns, _) in played.items()}
    # No member knows what the rung lacks. That shows on held-out users, and grows with a policy's novelty.
    misfit = (
        env.description.mean_gap
        * np.ptp(env.rewards, axis=1).mean()
        * spec.slate_size
        * played["logged"][1][1]
    )
    change = {
        name: _MISJUDGED * abs(each.mean() - returns["logged"].mean()) for name, each in returns.items()
    }
    errors = {name: np.hypot(misfit, each) for name, each in change.items()}
    result = _summary("returns", "intervals", returns, errors, low, high)
    result["strays"] = {name: strays / steps for name, (_, (strays, steps)) in played.items()}
    result["unknowns"] = list(env.description.unknowns)
    if agent:
        leads = {name: paired_leads(played["agent"][0], played[name][0]) for name in env.references()}
        errors = {name: _MISJUDGED * abs(each.mean()) for name, each in leads.items()}
        result |= _summary("leads", "lead_intervals", leads, errors, low - high, high - low)
        if (strays := result["strays"]["agent"]) > MOST_STRAYING:
            result["unknowns"].append(
                f"At {strays:.0%} of its steps the agent does what the log hardly ever tried, "
                "so the fit cannot know its return, and the interval may miss."
            )
    return {"predicted": {"members": env.description.members, "episodes": count} | result}


def actor_of(trainer: Trainer) -> Callable[[Any], Actor]:
    return lambda weights: agent_actor(trainer.env, trainer.agent, weights, jnp.bool_(False))


def _play(
    env: FitEnv, actor: Callable[..., Actor], weights: Any, episodes: int, seed: int
) -> tuple[np.ndarray, tuple[float, float]]:
    """The returns, [B, episodes], averaged over the seeds; and an episode's steps that stray, and all."""

    def summarise(episode: Trajectory, trace: Trace) -> Array:
        assert trace.logits is not None
        # Each reward counts by its mean, or a rare one might never be drawn.
        means = jax.vmap(jnp.vdot)(jax.nn.softmax(trace.logits), jnp.asarray(env.rewards)[episode.action])
        strays = jnp.sum(_strays(env, episode), where=episode.valid)
        return jnp.stack([means @ episode.valid, strays, episode.valid.sum()])

    rollout = Rollout(
        env,
        lambda given: actor(given["weights"]),
        summarise,
        "the policy",
        varied=lambda given: env.as_member(given["member"]),
        at_once=_EPISODES_AT_ONCE,
    )
    found = []  # [seeds, members, episodes, 3]
    for place in range(len(jax.tree.leaves(weights)[0])):
        own = jax.tree.map(lambda part, place=place: jnp.asarray(part[place]), weights)
        members = np.arange(env.description.members, dtype=np.int32)
        found.append([rollout.play(episodes, seed, {"weights": own, "member": each}) for each in members])
    returns, strays, steps = np.moveaxis(np.mean(found, axis=0), -1, 0)
    return returns.astype(np.float64), (float(strays.mean()), float(steps.mean()))


def _strays(env: FitEnv, episode: Trajectory) -> Array:
    """[H]."""

    def step(past: Past, taken: tuple[Array, Array, Array]) -> tuple[Past, Array]:
        past = env.seeing(past, taken[0])
        return env.after(past, *taken[1:]), env.strays(past, taken[1])

    return jax.lax.scan(
        step, env.first_past(), (episode.observation.shared, episode.action, episode.context)
    )[1]


def _summary(
    means: str,
    intervals: str,
    samples: Mapping[str, np.ndarray],
    errors: Mapping[str, float],
    low: float,
    high: float,
) -> dict[str, Any]:
    """The members' spread stands for the doubt that the log leaves.

    The noise of the episodes adds to it, and so do the `errors` that a wrong model may make at 95%.
    """
    estimates = {}
    for name, values in samples.items():
        variance = values.mean(1).var(ddof=1) * (1 + 1 / len(values)) + values.mean(0).var() / values.shape[1]
        variance += (errors[name] / scipy.stats.t.ppf(0.975, len(values) - 1)) ** 2
        estimates[name] = Estimate(float(values.mean()), float(np.sqrt(variance)), len(values) - 1)
    return {
        means: {name: each.mean for name, each in estimates.items()},
        intervals: {
            name: np.clip(each.interval() or [low, high], low, high).tolist()
            for name, each in estimates.items()
        },
    }
