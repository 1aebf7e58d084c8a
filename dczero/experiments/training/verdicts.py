"""The paper's claims about Figure 2, as comparisons between cells, and the rules that decide them."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pandas as pd

from dczero.experiments.training.scores import Scores
from dczero.intervals import Estimate

HOLDS, FAILS, UNDECIDED = "holds", "does not hold", "undecided"
# As a share of the gap from `random` to `myopic`: a lead too small to count.
NEGLIGIBLE = 0.01
# A difference that is "alike": in points of return, or for a folder with too few seeds for that, as a share.
ALIKE_POINTS, ALIKE_SHARE = 1.0, 0.05
CLAIMS = {
    1: "DCZero beats both baselines on Attraction",
    2: "DCZero beats both baselines on Novelty",
    3: "DCZero's lead grows with α",
    4: "The Transformer's history hurts, except at α = 0.1, where it wins",
    5: "Hist-MuZero's MLP and Transformer do alike",
}


class Part(NamedTuple):
    claim: int
    comparison: str
    weights: dict[str, float]  # of the cells


def judge_claims(scores: Scores, alphas: Sequence[float], by_points: bool = True) -> pd.DataFrame:
    """A row for each comparison, with its own verdict and that of its claim."""
    rows: list[dict[str, Any]] = []
    for claim, comparison, weights in sorted(_parts(alphas), key=lambda part: part.claim):
        difference, gap = scores.contrast(weights), scores.gap(next(iter(weights)))
        margin = ALIKE_POINTS if by_points else ALIKE_SHARE * gap
        verdict = is_within(difference, margin) if claim == 5 else is_above_zero(difference, NEGLIGIBLE * gap)
        numbers = {
            "difference": difference.mean,
            "lower": difference.lower,
            "upper": difference.upper,
            "gap": gap,
        }
        rows.append({"claim": claim, "comparison": comparison} | numbers | {"verdict": verdict})
    table = pd.DataFrame(rows)
    return table.assign(claim_verdict=table.groupby("claim").verdict.transform(all_of))


def is_above_zero(difference: Estimate, negligible: float) -> str:
    return FAILS if difference.upper < negligible else HOLDS if difference.lower > 0 else UNDECIDED


def is_within(difference: Estimate, margin: float) -> str:
    return {True: HOLDS, False: FAILS, None: UNDECIDED}[difference.within(margin)]


def all_of(verdicts: Sequence[str]) -> str:
    return next(verdict for verdict in (FAILS, UNDECIDED, HOLDS) if verdict in set(verdicts))


def _parts(alphas: Sequence[float]) -> Iterator[Part]:
    short, *longer = (f"attraction-{alpha}" for alpha in alphas)
    long, novelty = longer[-1], "novelty-0.99"

    def lead(claim: int, setting: str, first: str, second: str) -> Part:
        return Part(
            claim, f"{setting}: {first} - {second}", {f"{setting}-{first}": 1, f"{setting}-{second}": -1}
        )

    for baseline in "muzero", "hist_muzero":
        yield (late := lead(1, long, "dczero", baseline))
        yield lead(2, novelty, "dczero", baseline)
        early = lead(3, short, baseline, "dczero")
        yield Part(3, f"{long} less {short}: dczero - {baseline}", late.weights | early.weights)
    for other in "muzero", "dczero":
        yield lead(4, short, "hist_muzero", other)
    for setting in *longer, novelty:
        yield lead(4, setting, "muzero", "hist_muzero")
    for setting in long, novelty:
        yield lead(5, setting, "hist_muzero_mlp", "hist_muzero")
