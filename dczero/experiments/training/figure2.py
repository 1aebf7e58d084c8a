"""`dczero reproduce figure2`."""

from dczero.experiments.study_folder import StudyFolder
from dczero.experiments.training.cells import training_study
from dczero.experiments.training.plans import SIZES, Plan, Size, movielens_plan
from dczero.experiments.training.scores import Scores
from dczero.experiments.training.verdicts import CLAIMS, judge_claims
from dczero.figures.figure2 import draw_figure2
from dczero.runs.terminal import print_table


def plan(size: Size) -> list[Plan]:
    settings = [("novelty", 0.99), *(("attraction", alpha) for alpha in reversed(size.alphas))]
    return [
        movielens_plan(dynamics, alpha, contender, size, size.seeds)
        for dynamics, alpha in settings
        for contender in ("dczero", "muzero", "hist_muzero", "hist_muzero_mlp")
        if alpha == 0.99 or contender != "hist_muzero_mlp"
    ]


def report(folder: StudyFolder, scores: Scores) -> None:
    alphas = SIZES[folder.size].alphas
    verdicts = judge_claims(scores, alphas)
    figures = draw_figure2(scores.settings(scores.plans.values()), alphas)
    folder.write_report({"summary": scores.summary(), "verdicts": verdicts}, figures)
    title = "Smoke test: not a result" if folder.size == "smoke" else "The paper's claims"
    overall = verdicts.groupby("claim").claim_verdict.first()
    print_table(title, ["claim", "verdict"], [[CLAIMS[claim], overall[claim]] for claim in CLAIMS])


STUDY = training_study(plan, report)
