"""Checks a fit as a simulator: it answers the held-out users' actions, and feeds on its own answers."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dczero.logs.ensemble import Ensemble
from dczero.logs.log import Log
from dczero.logs.models.events import Events, at_start_of_moment, in_chunks, steps_of
from dczero.logs.scores import mean_per_row
from envs.machine import repeatable_jit

_MOST_ROWS, _STRETCHES, _RESPONSES_SHOWN = 50_000, 8, 4
_LAGS = 1, 2, 4, 8, 16, 32, 64


def check_simulator(ensemble: Ensemble, log: Log) -> dict[str, Any]:
    """Curves of the real and the drawn responses: their shares by step, and their repeats by lag."""
    log = log.at_most(_MOST_ROWS)
    real, drawn, steps = log.events.response, draw_responses(ensemble, log.events), steps_of(log.events.first)

    def point(step: float, rows: np.ndarray, real: np.ndarray, drawn: np.ndarray) -> dict[str, Any]:
        gap = mean_per_row(drawn[rows].astype(float) - real[rows], log.user[rows])
        means = {"real": float(real[rows].mean()), "simulated": float(drawn[rows].mean())}
        return {"step": float(step)} | means | {"gap_interval": gap.interval()}

    edges = np.unique(np.quantile(steps[log.predicted], np.arange(_STRETCHES) / _STRETCHES, method="lower"))
    stretches = [log.predicted & (np.digitize(steps, edges) == place + 1) for place in range(len(edges))]
    names = log.vocabulary.responses
    # The last response's share follows from the others.
    commonest = np.argsort(-ensemble.counts.sum(0), kind="stable")[: min(len(names) - 1, _RESPONSES_SHOWN)]
    shares = {
        names[each]: [point(steps[rows].mean() + 1, rows, real == each, drawn == each) for rows in stretches]
        for each in commonest
    }
    pairs = {lag: (steps >= lag) & log.predicted & np.roll(log.predicted, lag) for lag in _LAGS}
    repeats = [
        point(lag, rows, real == np.roll(real, lag), drawn == np.roll(drawn, lag))
        for lag, rows in pairs.items()
        if rows.any()
    ]
    points = [each for curve in (*shares.values(), repeats) for each in curve]
    gaps = [abs(each["simulated"] - each["real"]) for each in points]
    return {
        "mean_gap": float(np.mean(gaps)),
        "largest_gap": max(gaps),
        # It grows as the users get fewer, so a small log cannot pass for a well matched one.
        "gap_bound": float(
            np.minimum(np.abs([each["gap_interval"] or [1, 1] for each in points]).max(1), 1).mean()
        ),
        "shares": shares,
        "repeats": repeats,
    }


def draw_responses(ensemble: Ensemble, events: Events) -> np.ndarray:
    """[N]. The members take the episodes in turn. Given responses and the times stay as they were."""
    tally = ensemble.tally

    def step(carry: Any, row: tuple[Events, Array, Array]) -> tuple[Any, Array]:
        event, member, noise = row
        past = ensemble.begun(carry[0], event.first)
        before = at_start_of_moment(event, carry[1], (past, event.gap))
        drawn = jnp.argmax(ensemble.logits(before[0], event, before[1])[member] + noise)
        response = jnp.where(event.response < tally.predicted, drawn, event.response)
        return (ensemble.after(past, event._replace(response=response)), carry[1] and before), response

    members = np.cumsum(events.first) % ensemble.description.members
    noise = np.random.RandomState(0).gumbel(size=(len(members), tally.predicted)).astype(np.float32)
    run = repeatable_jit(lambda past, rows: jax.lax.scan(step, past, rows))
    past = ensemble.start(tally.empty_for(events))
    return in_chunks(
        run, (past, None if events.gap.all() else (past, np.float32(1))), (events, members, noise)
    )
