"""`dczero reproduce figure2`."""

from dczero.experiments.run_plan import RunPlan
from dczero.experiments.study_folder import StudyFolder
from dczero.experiments.training import recurrence
from dczero.experiments.training.plans import SIZES, Size, tuned_plan
from dczero.experiments.training.scores import Scores
from dczero.experiments.training.study import training_study
from dczero.experiments.training.verdicts import CLAIMS, judge_claims
from dczero.figures.figure2 import draw_all_agents, draw_figure2
from dczero.figures.recurrence import draw_recurrence
from dczero.runs.terminal import print_table

AGENTS = "dczero", "muzero", "hist_muzero", "gru_muzero", "ppo"
AT_THE_PAPERS_ALPHA = *AGENTS, "default", "hist_muzero_mlp"
DECIDING = "dczero", "muzero", "hist_muzero", "hist_muzero_mlp"


def plan(size: Size) -> list[RunPlan]:
    def cell(dynamics: str, alpha: float, contender: str) -> RunPlan:
        is_drawn = alpha == 0.99
        seeds = size.most_seeds if is_drawn and contender != "default" else size.seeds
        if is_drawn and dynamics == "attraction" and contender in DECIDING:
            seeds = size.deciding_seeds
        is_watched = is_drawn or contender in (recurrence.MODEL, recurrence.NETWORK)
        return tuned_plan(dynamics, alpha, contender, size, seeds).with_overrides(*size.watched * is_watched)

    return [
        *(
            cell(dynamics, 0.99, name)
            for dynamics in ("novelty", "attraction")
            for name in AT_THE_PAPERS_ALPHA
        ),
        *(cell("attraction", alpha, name) for alpha in reversed(size.alphas[:-1]) for name in AGENTS),
        *recurrence.further_plans(size),
    ]


def report(folder: StudyFolder, scores: Scores) -> None:
    alphas, settings = SIZES[folder.size].alphas, scores.settings(scores.plans.values())
    seeds = len(scores.returns("attraction-0.99-dczero"))
    verdicts = judge_claims(scores, alphas, by_points=seeds >= SIZES[folder.size].deciding_seeds)
    tables, figures = {"summary": scores.summary(), "verdicts": verdicts}, draw_figure2(settings, alphas)
    if any(plan.contender == recurrence.NETWORK for plan in scores.plans.values()):
        tables["recurrence"] = recurrence.judge(scores)
        figures["all_agents"] = draw_all_agents(settings)
        figures["recurrence"] = draw_recurrence(tables["recurrence"])
    folder.write_report(tables, figures)
    title = "Smoke test: not a result" if folder.size == "smoke" else "The paper's claims"
    overall = verdicts.groupby("claim").claim_verdict.first()
    print_table(title, ["claim", "verdict"], [[CLAIMS[claim], overall[claim]] for claim in CLAIMS])


STUDY = training_study(plan, report)
