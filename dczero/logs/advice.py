"""The next actions for each user of a log."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from dczero.agent import Choice
from dczero.history.events import Events, take
from dczero.logs.ensemble import Past
from dczero.logs.following import Follower, Turn, Walk, mention_unknowns, turns_of
from dczero.logs.log import Log
from dczero.logs.simulator import FitEnv
from dczero.logs.slates import by_slate
from envs.errors import InputError


def advise(
    follower: Follower, env: FitEnv, log: Log, say: Callable[[str], None], top: int | None = None
) -> pd.DataFrame:
    """`user` and `action`, in the log's ids; with `top`, `rank` and `score`; for slates, `position`.

    The policy is shown each user's whole latest episode.
    """
    if log.doubt:
        raise InputError(log.doubt)
    if log.vocabulary.positions:
        if top:
            raise InputError("--top ranks single actions, and this run's advice is a whole slate")
        return _slates(follower, env, by_slate(log), say)
    count = min(top or 1, env.spec.num_actions)

    def ranked(choose: Callable[[Array], Choice], available: Array, past: Past, turn: Turn, _: Any) -> Array:
        """[count, 2]: each is the policy's choice once those before it are taken away, and its score."""

        def pick(left: Array, _: None) -> tuple[Array, Array]:
            choice = choose(left | ~left.any())
            action = jnp.asarray(choice.action, jnp.int32)
            q = choice.estimates.get("q")
            score = env.expected_reward(past, action) if q is None else q[action]
            return left.at[action].set(False), jnp.stack([jnp.where(left.any(), action, -1), score])

        return jax.lax.scan(pick, available, length=count)[1].ravel()

    turns = _turns(env, _with_questions(log, say))
    action, score = Walk(env, follower, ranked)(turns)[turns.is_asked].reshape(-1, 2).T
    user, rank = np.divmod(np.arange(len(action)), count)
    if spent := np.count_nonzero(action[::count] < 0):
        say(f"warning: users who have used up every action's limit, and get no advice: {spent:,}")
    names = np.array(log.vocabulary.actions, object)[action.astype(int)]
    table = pd.DataFrame({"user": log.users[user], "action": names})
    return (table.assign(rank=rank + 1, score=score) if top else table)[action >= 0]


def _slates(follower: Follower, env: FitEnv, log: Log, say: Callable[[str], None]) -> pd.DataFrame:
    walk = Walk(env, follower, lambda choose, available, *_: choose(available).action)
    turns, ids = _turns(env, _with_questions(log, say)), log.vocabulary
    rows = pd.MultiIndex.from_product([log.users, ids.positions], names=["user", "position"])
    return rows.to_frame(index=False).assign(action=np.take(ids.actions, walk(turns)[turns.is_asked].ravel()))


def _with_questions(log: Log, say: Callable[[str], None]) -> Log:
    """Each user's latest episode, and then a row for the present."""
    episode = pd.Series(np.cumsum(log.events.first))
    log = log.rows((episode == episode.groupby(log.user).transform("max")).to_numpy())
    mention_unknowns(log, say)
    users, covariates = np.arange(len(log.users)), log.events.covariates
    if covariates is not None:
        # Without a row for the present, the latest features stand.
        latest = pd.DataFrame(covariates.astype(np.float32), log.user).groupby(level=0).last()
        covariates = pd.concat([latest, log.now]).groupby(level=0).last().to_numpy(np.float16)
    blank, is_new = np.zeros((len(users), *log.events.action.shape[1:]), np.int32), ~np.isin(users, log.user)
    questions = Events(blank, blank, blank, np.ones(len(users), np.float32), is_new, covariates)
    joined = jax.tree.map(lambda *parts: np.concatenate(parts), (log.events, log.user), (questions, users))
    events, user = take(joined, np.argsort(joined[1], kind="stable"))
    return dataclasses.replace(
        log, events=events, user=user, time=None, propensity=None, amount=None, slate=None
    )


def _turns(env: FitEnv, log: Log) -> Turn:
    is_question = np.diff(log.user, append=-1) != 0
    turns = turns_of(env, log, log.predicted & ~is_question, is_question)
    # At its last step an agent invests in nothing, so a long history ends half a horizon before that.
    before, horizon = turns.seen["step"], env.spec.horizon
    length = before[is_question][log.user]
    step = np.where(length < horizon, before, np.maximum(before - length + horizon // 2, np.sign(before)))
    return turns._replace(seen=turns.seen | {"step": step.astype(np.int32)})
