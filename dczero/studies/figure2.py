"""`dczero reproduce figure2`."""

from dczero.figures.figure2 import draw_figure2
from dczero.runs.request import Request
from dczero.runs.terminal import print_table
from dczero.studies.cells import SIZES, Cell, Size, movielens_cell
from dczero.studies.report import write_report
from dczero.studies.runner import complete
from dczero.studies.scores import Scores
from dczero.studies.verdicts import CLAIMS, judge_claims


def plan(size: Size) -> list[Cell]:
    settings = [("novelty", 0.99), *(("attraction", alpha) for alpha in reversed(size.alphas))]
    return [
        movielens_cell(dynamics, alpha, contender, size, size.seeds)
        for dynamics, alpha in settings
        for contender in ("dczero", "muzero", "hist_muzero", "hist_muzero_mlp")
        if alpha == 0.99 or contender != "hist_muzero_mlp"
    ]


def reproduce(request: Request) -> None:
    size = SIZES[request.size]
    if results := complete(request, cells := plan(size)):
        scores = Scores(results, cells)
        verdicts = judge_claims(scores, size.alphas)
        tables = {"summary": scores.summary(), "verdicts": verdicts}
        write_report(request, tables, draw_figure2(scores, size.alphas))
        title = "Smoke test: not a result" if request.size == "smoke" else "The paper's claims"
        overall = verdicts.groupby("claim").claim_verdict.first()
        print_table(title, ["claim", "verdict"], [[CLAIMS[claim], overall[claim]] for claim in CLAIMS])
