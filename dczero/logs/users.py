"""Which users a fit learns from, which choose among its models, and which only score them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dczero.logs.log import Log
from envs.errors import InputError

FEWEST_USERS = 5
HELD_OUT_EVERY, VALIDATION_EVERY = 5, 6


class Users(NamedTuple):
    seen: Log  # the training rows, and then the validation rows
    training: slice
    validation: slice
    held_out: Log

    def sizes(self, log: Log) -> dict[str, Any]:
        vocabulary = log.vocabulary
        return {
            "rows": len(log),
            **({"slates": int(log.leads.sum())} if vocabulary.positions else {}),
            "users": len(log.users),
            "episodes": len(log.lengths),
            "actions": len(vocabulary.actions),
            "groups": len(vocabulary.groups),
            "responses": list(vocabulary.responses),
            "given": list(vocabulary.given),
            "clock": bool(vocabulary.usual_gap),
            "fitted_rows": len(self.seen),
            "held_out_users": len(np.unique(self.held_out.user)),
            "held_out_rows": int(self.held_out.predicted.sum()),
        }


def split_users(log: Log, test: Log | None, room: int, say: Callable[[str], None]) -> Users:
    """By the order of their ids, so that the order of the rows has no say. `room` is in rows."""
    if len(log.users) < FEWEST_USERS:
        raise InputError(f"a fit needs at least {FEWEST_USERS} users, and the log has {len(log.users)}")
    if test is None:
        log, test = log.rows(log.user % HELD_OUT_EVERY != 0), log.rows(log.user % HELD_OUT_EVERY == 0)
    else:
        _mention_strangers(log, test, say)
    seen, held_out = log.at_most(room), test.at_most(room // 4)
    for whole, part, use in (log, seen, "fitting"), (test, held_out, "scoring"):
        if len(part) < len(whole):
            say(f"{use} a random sample of the users, with {len(part):,} of {len(whole):,} rows")
    rank = np.unique(seen.user, return_inverse=True)[1]
    validates = (rank.max() - rank) % VALIDATION_EVERY == 0
    edge = int(np.count_nonzero(~validates))
    seen = seen.rows(np.argsort(validates, kind="stable"))
    parts = {
        "held-out": held_out.predicted,
        "training": seen.predicted[:edge],
        "validation": seen.predicted[edge:],
    }
    for name, predicted in parts.items():
        if not predicted.any():
            raise InputError(f"the {name} users have no response to predict")
    return Users(seen, slice(edge), slice(edge, None), held_out)


def _mention_strangers(log: Log, test: Log, say: Callable[[str], None]) -> None:
    if shared := len(set(log.users) & set(test.users)):
        say(f"warning: user ids in both logs: {shared:,}; if they are the same people, the scores flatter")
    known = len(log.vocabulary.responses) + len(log.vocabulary.given)
    if strange := np.count_nonzero(test.events.response >= known):
        say(f"warning: test rows with a response that the log never has: {strange:,}; they are not scored")
