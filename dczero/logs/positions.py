"""What an item's position in a slate does to the response, with the items and the features held alike."""

from typing import Any

import numpy as np
import scipy.special

from dczero.history.linear import id_terms
from dczero.history.regression import Regression, Table
from dczero.history.tally import Tally
from dczero.logs.log import Log
from dczero.logs.scores import Estimate
from dczero.logs.shuffling import part_of

_MOST_ROWS, _WEAK = 200_000, 0.1


def position_effects(tally: Tally, log: Log) -> dict[str, Any]:
    """A position's `rate` is the share of responses other than the `commonest`, had every row been there.

    `relative` is that over the first position's. Its interval comes from leaving out parts of the users in
    turn.
    """
    log = log.at_most(_MOST_ROWS)
    commonest, part = np.bincount(log.events.response).argmax(), part_of(log)
    others = {name: term for name, term in id_terms(tally, log.events).items() if name != "of_position"}
    problem = (
        others | {"position": Table(log.events.position, tally.positions)},
        (log.events.response != commonest) * 1,
        2,
    )
    precisions, rough = Regression(*problem).likeliest_precisions()
    kept = part != np.arange(-1, count := part.max() + 1)[:, None]
    found = Regression(*problem, kept).solve(precisions | {"position": _WEAK}, rough.parameters).parameters
    odds = {name: own[:, 1] - own[:, 0] for name, own in found.items()}
    rest = sum(term.forward(odds[name]) for name, term in others.items())
    rates = np.array([scipy.special.expit(rest + own[:, None]).mean(1, float) for own in odds["position"].T])
    ratios = np.log(rates / rates[0])
    effects = [Estimate(each[0], np.sqrt((count - 1) * each[1:].var()), count) for each in ratios]
    rows = zip(log.vocabulary.positions, rates[:, 0].tolist(), effects, strict=True)
    return {
        "commonest": log.vocabulary.responses[commonest],
        "effects": [
            {
                "position": name,
                "rate": rate,
                "relative": float(np.exp(own.value)),
                "interval": np.exp(np.minimum(own.interval() or [], 30)).tolist(),
            }
            for name, rate, own in rows
        ],
    }
