"""`dczero reproduce extensions`: two agents that the paper did not run, and a DCZero that is not told α."""

import pandas as pd

from dczero.figures.final_returns import draw_final_returns
from dczero.runs.request import Request
from dczero.studies.cells import SIZES, Cell, Size, movielens_cell
from dczero.studies.report import write_report
from dczero.studies.runner import complete
from dczero.studies.scores import Scores

SETTINGS = ("novelty", 0.99), ("attraction", 0.99), ("attraction", 0.1)
UNKNOWN_ALPHAS = 0.99, 0.9, 0.5
LEARNS_ALPHA = "learnt_alpha", "DCZero, α learnt", "agent.learn_alpha=true"


def plan(size: Size) -> list[Cell]:
    seeds, contenders = size.fewer_seeds, ("dczero", "hybrid", "muzero", "hist_muzero", "gru_muzero")
    told = [movielens_cell("novelty", alpha, "dczero", size, seeds) for alpha in UNKNOWN_ALPHAS]
    compared = [movielens_cell(*setting, name, size, seeds) for setting in SETTINGS for name in contenders]
    return [cell.variant(*LEARNS_ALPHA) for cell in told] + compared


def reproduce(request: Request) -> None:
    if results := complete(request, cells := plan(SIZES[request.size])):
        scores = Scores(results, cells)
        shown = cells[len(UNKNOWN_ALPHAS) :] + cells[:1]
        tables = {"summary": scores.summary(), "memory_lengths": _memory_lengths(scores)}
        write_report(request, tables, {"extensions": draw_final_returns(scores, shown)})


def _memory_lengths(scores: Scores) -> pd.DataFrame:
    """1 / (1 - α), true and learnt, for each seed."""
    tables = []
    for name, cell in scores.cells.items():
        if cell.config.agent.learn_alpha and cell.config.env.alpha:
            last = scores.curve(name).groupby("seed", as_index=False).last()
            lengths = {"true": 1 / (1 - cell.config.env.alpha), "learnt": 1 / (1 - last.alpha)}
            tables.append(last[["cell", "seed", "config", "commit"]].assign(**lengths))
    return pd.concat(tables)
