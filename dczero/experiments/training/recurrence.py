"""When does a model of the history beat a recurrent network? DCZero less GRU-MuZero, as users come."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from dczero.experiments.run_plan import RunPlan
from dczero.experiments.training.plans import CONTENDERS, Size, tuned_plan
from dczero.experiments.training.scores import Scores
from dczero.experiments.training.verdicts import HOLDS, NEGLIGIBLE, UNDECIDED, is_above_zero
from dczero.intervals import Estimate, contrast

MODEL, NETWORK = "dczero", "gru_muzero"
MISLED = "told_0.5", "DCZero, told α = 0.5", "agent.alpha=0.5"
WRONG_MODELS = "two_memories", "not_logistic"  # tasks of the suite
TIE = 0.05  # of the span
EARLY_SHARES = 0.05, 0.1, 0.2, 0.4  # of the budget


def further_plans(size: Size) -> list[RunPlan]:
    """The cells that the paper's figure lacks."""

    def on_novelty(alpha: float, contender: str) -> RunPlan:
        return tuned_plan("novelty", alpha, contender, size, size.seeds).with_overrides(*size.watched)

    def on_task(task: str, contender: str) -> RunPlan:
        """Its episodes are short, so more of them are played."""
        overrides, label = CONTENDERS[contender]
        sized = [each for each in size.overrides if not each.startswith("env.")]
        arguments = task, *overrides, f"seeds={size.seeds}", *sized
        plan = RunPlan(task, contender, label, arguments, 4 * size.test_episodes).with_overrides(*size.tuned)
        steps, episodes = plan.config.steps, plan.config.evaluation.episodes
        return plan.with_overrides(f"evaluation.every={steps // 20}", f"evaluation.episodes={4 * episodes}")

    shorter = [alpha for alpha in reversed(size.alphas) if 0.1 < alpha < 0.99]
    return [
        *(on_novelty(alpha, contender) for alpha in shorter for contender in (MODEL, NETWORK)),
        on_novelty(0.99, MODEL).variant(*MISLED),
        *(on_task(task, contender) for task in WRONG_MODELS for contender in (MODEL, NETWORK)),
    ]


def judge(scores: Scores) -> pd.DataFrame:
    """A row for each of DCZero's cells and each number of users."""
    rows = []
    for name, plan in scores.plans.items():
        if plan.contender in (MODEL, MISLED[0]):
            span, is_right = scores.span(name), plan.contender == MODEL and plan.setting not in WRONG_MODELS
            for steps, episodes, lead in _leads(scores, name, f"{plan.setting}-{NETWORK}"):
                rows.append(
                    {"setting": plan.setting, "agent": plan.label, "model": "right" if is_right else "wrong"}
                    | {"users": steps // scores.horizon(name), "episodes": episodes, "span": span}
                    | {"difference": lead.mean, "lower": lead.lower, "upper": lead.upper}
                    | {"winner": winner(lead, span)}
                )
    return pd.DataFrame(rows)


def winner(lead: Estimate, span: float) -> str:
    """A win must be above 0 and may not be negligible. A tie is any other interval that is narrow enough."""
    for name, sign in ("model", 1), ("network", -1):
        if is_above_zero(Estimate(sign * lead.mean, lead.half_width), NEGLIGIBLE * span) == HOLDS:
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
