"""How far `dczero estimate` can be trusted, on simulated tasks whose truth is known. It prints a CSV table.

Each task has one fit, of a log of random actions, and then many new logs. The judged policy answers each
response with a fixed action. Of all such policies, it is the one whose true lead is nearest to a fifth.
"""

import argparse
import dataclasses
import itertools
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

import dczero
from dczero.agent import Choice
from dczero.logs.collection import collect, logging_reference
from dczero.logs.evidence import weigh_evidence
from dczero.logs.following import Follower
from dczero.logs.judging import Judge
from dczero.logs.reading import read_log
from dczero.logs.simulator import FitEnv
from dczero.rollout import play_episode
from dczero.runs.fit_folder import load_fit
from dczero.runs.terminal import say
from envs import Environment, suite

# The task, its horizon, and the users in a log.
TASKS = ("plain", 1, 2000), ("tutor", 10, 10_000), ("neglect", 40, 500), ("two_memories", 100, 200)
TRUE_EPISODES = 20_000


def mean_return(env: Environment, rewards: np.ndarray, chances: Array) -> Array:
    """Of the policy that follows each response with the actions' `chances`, [X, A]."""

    def choose(memory: None, state: Any, key: Array) -> tuple[Choice, None]:
        return Choice(jax.random.categorical(key, jnp.log(chances[state.last_context]))), None

    def play(key: Array) -> Array:
        episode = play_episode(env, lambda first: (choose, None), key)[0]
        return jnp.asarray(rewards)[episode.action, episode.context] @ episode.valid

    return jax.vmap(play)(jax.random.split(jax.random.key(0), TRUE_EPISODES)).mean()


def trials(name: str, horizon: int, users: int, logs: int) -> Iterator[dict[str, Any]]:
    env = suite.make(name, horizon=horizon)
    table = collect(env, logging_reference(env, "random", 0.0), users * (logs + 1), 0, lambda done: None)
    first, *others = (part for _, part in table.groupby(table.user // users))
    reward = first.groupby(["response", "action"]).reward.mean().unstack().rename(index=str, columns=str)
    with tempfile.TemporaryDirectory() as folder:
        dczero.fit(
            first, user="user", action="action", response="response", propensity="propensity", out=folder
        )
        fit = FitEnv(load_fit(folder), reward.to_dict("index"), horizon=horizon)

    actions, responses = fit.rewards.shape
    worth = jax.jit(lambda chances: mean_return(env, fit.rewards, chances))
    logged = float(worth(np.full((responses, actions), 1 / actions)))
    rules = {
        rule: float(worth(np.eye(actions)[list(rule)]))
        for rule in itertools.product(range(actions), repeat=responses)
    }
    rule, true = min(rules.items(), key=lambda item: abs(item[1] / logged - 1.2))
    simulated = float(jax.jit(lambda: mean_return(fit, fit.rewards, jnp.eye(actions)[jnp.array(rule)]))())

    def act(memory: None, past: Any, seen: Any, key: Array) -> tuple[Choice, None]:
        return Choice(jnp.array(rule)[seen.last_context]), None

    judge, description = Judge(fit, Follower(lambda past, seen: None, act)), fit.description
    for rows in others:
        log = read_log(rows, description.columns, say, vocabulary=description.vocabulary)
        for given in log, dataclasses.replace(log, propensity=None):
            found = weigh_evidence(judge, given, say)
            agent, lead = found["policies"]["agent"], found["lead"]
            errors = {
                name: (value - true) ** 2
                for name, value in (found["methods"] | {"simulator": simulated}).items()
            }
            yield errors | {
                "propensities": given is log,
                "true_lead": true / logged - 1,
                "value_covered": agent["low"] <= true <= agent["high"],
                "lead_covered": lead["low"] <= true - logged <= lead["high"],
                # Were the logged policy this much better, the verdict would be a false `better`.
                "lead_overstated": lead["low"] > true - logged,
                "better": found["verdict"] == "better",
            }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=50)
    parser.add_argument("--horizon", type=int, help="run only the task with this one")
    args = parser.parse_args()
    for place, (name, horizon, users) in enumerate(each for each in TASKS if args.horizon in (None, each[1])):
        means = pd.DataFrame(trials(name, horizon, users, args.logs)).groupby("propensities").mean()
        means.loc[:, :"simulator"] **= 0.5
        means = means.assign(task=name, horizon=horizon, users=users)
        means.to_csv(sys.stdout, header=not place, float_format="%.3g")
        sys.stdout.flush()
