"""A study's test returns, the paper's claims as comparisons between them, and the rules that decide."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dczero.core.intervals import Estimate, contrast, mean_of
from dczero.experiments.figures.studies import Contender, Setting
from dczero.experiments.studies.paper_plans import MISLED, MODEL, NETWORK, WRONG_MODELS
from dczero.experiments.studies.study import Results
from dczero.experiments.studies.training import RunPlan

FLAT_SHARE = 0.03  # of the gap from `random` to `myopic`
HOLDS = "holds"
FAILS = "does not hold"
UNDECIDED = "undecided"
# As a share of the gap from `random` to `myopic`: a lead too small to count.
NEGLIGIBLE = 0.01
# A difference that is "alike": in points of return, or for a folder with too few seeds for that, as a share.
ALIKE_POINTS = 1.0
ALIKE_SHARE = 0.05
CLAIMS = {
    1: "DCZero beats both baselines on Attraction",
    2: "DCZero beats both baselines on Novelty",
    3: "DCZero's lead grows with α",
    4: "The Transformer's history hurts, except at α = 0.1, where it wins",
    5: "Hist-MuZero's MLP and Transformer do alike",
}
TIE = 0.05  # of the span
EARLY_SHARES = 0.05, 0.1, 0.2, 0.4  # of the budget


class Scores:
    def __init__(self, results: Results, plans: Sequence[RunPlan]) -> None:
        self.plans = {plan.name: plan for plan in plans}
        self.records = results.finished
        self._curves = results.tables["curves"]
        episodes = results.tables["episodes"]
        returns = episodes.filter(regex=r"^\d+$").groupby([episodes.cell, episodes.policy])
        # Cells differ in their number of episodes.
        self._returns = {key: rows.dropna(axis=1).to_numpy() for key, rows in returns}

    def returns(self, cell: str, policy: str = "agent") -> np.ndarray:
        """[seeds, episodes]; a reference has one row."""
        return self._returns[cell, policy]

    def over_seeds(self, cell: str) -> Estimate:
        return mean_of(self.returns(cell).mean(1))

    def references(self, cell: str) -> dict[str, float]:
        return {name: self.returns(cell, name).mean() for name in self.records[cell]["monitored_references"]}

    def gap(self, cell: str) -> float:
        """From `random` to `myopic`."""
        references = self.references(cell)
        return abs(references["myopic"] - references["random"])

    def span(self, cell: str) -> float:
        """From `random` to the best reference."""
        references = self.references(cell)
        return max(references.values()) - references["random"]

    def contrast(self, weights: Mapping[str, float]) -> Estimate:
        return contrast([weight * self.returns(cell) for cell, weight in weights.items()])

    def curve(self, cell: str) -> pd.DataFrame:
        return self._curves[self._curves.cell == cell]

    def horizon(self, cell: str) -> int:
        """The steps that a user counts for."""
        return self.records[cell].get("horizon") or self.plans[cell].config.env.horizon or 1

    def last_quarter(self, cell: str) -> Estimate:
        """How much the monitored return rose over the last quarter of the run."""
        table = self.curve(cell).pivot(index="step", columns="seed", values="eval_return")
        earlier = table[table.index <= 0.75 * table.index[-1]]
        return mean_of(table.iloc[-1] - earlier.iloc[-1])

    def settings(self, plans: Iterable[RunPlan]) -> dict[str, Setting]:
        """For figures: the cells of `plans`, by environment."""
        settings: dict[str, Setting] = {}
        for plan in plans:
            if plan.setting not in settings:
                monitored = self.records[plan.name]["monitored_references"]
                settings[plan.setting] = Setting(
                    {}, self.references(plan.name), monitored, self.horizon(plan.name)
                )
            curve = self.curve(plan.name).to_dict("records")
            returns = self.returns(plan.name).mean(1)
            contender = Contender(plan.label, plan.config.agent, curve, returns)
            settings[plan.setting].contenders[plan.contender] = contender
        return settings

    def summary(self) -> pd.DataFrame:
        """A row for each cell. `lead` is over DCZero in the same environment."""
        return pd.DataFrame(self._summary_row(name, plan) for name, plan in self.plans.items())

    def _summary_row(self, name: str, plan: RunPlan) -> dict[str, Any]:
        score = self.over_seeds(name)
        rise = self.last_quarter(name)
        dczero = f"{plan.setting}-dczero"
        lead = self.contrast({name: 1, dczero: -1}) if name != dczero and dczero in self.plans else None
        return {
            "cell": name,
            "seeds": len(self.returns(name)),
            "steps": self.curve(name).step.max(),
            "return": score.mean,
            "half_width": score.half_width,
            "lead": lead.mean if lead else None,
            "lead_half_width": lead.half_width if lead else None,
            "last_quarter": rise.mean,
            "last_quarter_half_width": rise.half_width,
            "flat": {True: "yes", False: "no", None: "unclear"}[rise.within(FLAT_SHARE * self.gap(name))],
            **self.references(name),
            "config": self.records[name]["config"],
            "commit": self.records[name]["commit"],
        }


class Part(NamedTuple):
    claim: int
    comparison: str
    weights: dict[str, float]  # of the cells


def judge_claims(scores: Scores, alphas: Sequence[float], by_points: bool = True) -> pd.DataFrame:
    """A row for each comparison, with its own verdict and that of its claim."""
    rows: list[dict[str, Any]] = []
    for claim, comparison, weights in sorted(_parts(alphas), key=lambda part: part.claim):
        difference = scores.contrast(weights)
        gap = scores.gap(next(iter(weights)))
        margin = ALIKE_POINTS if by_points else ALIKE_SHARE * gap
        verdict = is_within(difference, margin) if claim == 5 else is_above_zero(difference, NEGLIGIBLE * gap)
        row = {"claim": claim, "comparison": comparison, **_difference(difference)}
        rows.append(row | {"gap": gap, "verdict": verdict})
    table = pd.DataFrame(rows)
    return table.assign(claim_verdict=table.groupby("claim").verdict.transform(all_of))


def is_above_zero(difference: Estimate, negligible: float) -> str:
    if difference.upper < negligible:
        return FAILS
    return HOLDS if difference.lower > 0 else UNDECIDED


def is_within(difference: Estimate, margin: float) -> str:
    return {True: HOLDS, False: FAILS, None: UNDECIDED}[difference.within(margin)]


def all_of(verdicts: Sequence[str]) -> str:
    return next(verdict for verdict in (FAILS, UNDECIDED, HOLDS) if verdict in set(verdicts))


def _parts(alphas: Sequence[float]) -> Iterator[Part]:
    short, *longer = (f"attraction-{alpha}" for alpha in alphas)
    long = longer[-1]
    novelty = "novelty-0.99"

    def lead(claim: int, setting: str, first: str, second: str) -> Part:
        return Part(
            claim, f"{setting}: {first} - {second}", {f"{setting}-{first}": 1, f"{setting}-{second}": -1}
        )

    for baseline in "muzero", "hist_muzero":
        late = lead(1, long, "dczero", baseline)
        yield late
        yield lead(2, novelty, "dczero", baseline)
        early = lead(3, short, baseline, "dczero")
        yield Part(3, f"{long} less {short}: dczero - {baseline}", late.weights | early.weights)
    for other in "muzero", "dczero":
        yield lead(4, short, "hist_muzero", other)
    for setting in *longer, novelty:
        yield lead(4, setting, "muzero", "hist_muzero")
    for setting in long, novelty:
        yield lead(5, setting, "hist_muzero_mlp", "hist_muzero")


def judge_recurrence(scores: Scores) -> pd.DataFrame:
    """DCZero less GRU-MuZero: a row for each of DCZero's cells and each number of users."""
    rows = []
    for name, plan in scores.plans.items():
        if plan.contender not in (MODEL, MISLED):
            continue
        span = scores.span(name)
        is_right = plan.contender == MODEL and plan.setting not in WRONG_MODELS
        for steps, episodes, lead in _leads(scores, name, f"{plan.setting}-{NETWORK}"):
            rows.append(
                {
                    "setting": plan.setting,
                    "agent": plan.label,
                    "model": "right" if is_right else "wrong",
                    "users": steps // scores.horizon(name),
                    "episodes": episodes,
                    "span": span,
                    **_difference(lead),
                    "winner": winner(lead, span),
                }
            )
    return pd.DataFrame(rows)


def winner(lead: Estimate, span: float) -> str:
    """A win must be above 0 and may not be negligible. A tie is any other interval that is narrow enough."""
    for name, sign in ("model", 1), ("network", -1):
        if is_above_zero(lead._replace(mean=sign * lead.mean), NEGLIGIBLE * span) == HOLDS:
            return name
    return "tie" if lead.within(TIE * span) else UNDECIDED


def _leads(scores: Scores, model: str, network: str) -> Iterator[tuple[int, str, Estimate]]:
    """A curve keeps only each seed's mean, so its intervals are over the seeds alone."""
    ours, theirs = (
        scores.curve(cell).pivot(index="step", columns="seed", values="eval_return")
        for cell in (model, network)
    )
    last = ours.index[-1]
    early = ours.index[ours.index.searchsorted(np.round(last * np.array(EARLY_SHARES)))].unique()
    for step in early[early < last]:
        terms = ours.loc[step].to_numpy()[:, None], -theirs.loc[step].to_numpy()[:, None]
        yield int(step), "monitored", contrast(terms)
    yield int(last), "test", scores.contrast({model: 1, network: -1})


def _difference(estimate: Estimate) -> dict[str, float]:
    return {"difference": estimate.mean, "lower": estimate.lower, "upper": estimate.upper}
