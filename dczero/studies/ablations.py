"""`dczero reproduce ablations`: where DCZero's return comes from."""

from dczero.figures.final_returns import draw_final_returns
from dczero.runs.request import Request
from dczero.studies.cells import SIZES, Cell, Size, movielens_cell
from dczero.studies.report import write_report
from dczero.studies.runner import complete
from dczero.studies.scores import Scores

NO_OPTIMISM = "no_optimism", "no optimism", "agent.optimism=0"
ON_NOVELTY = (
    NO_OPTIMISM,
    ("one_member", "an ensemble of one", "ensemble.size=1"),
    ("sigma_in_backup_only", "σ̂ in the backup only", "agent.sigma=backup_only"),
    ("no_sigma", "no σ̂ in the state", "agent.sigma=zero"),
    ("wrong_alpha", "told α = 0.9", "agent.alpha=0.9"),
    ("oracle", "true σ (oracle)", "agent.sigma=oracle"),
)


def plan(size: Size) -> list[Cell]:
    seeds = size.fewer_seeds
    novelty = movielens_cell("novelty", 0.99, "dczero", size, seeds)
    # The longer runs of `full` are for MovieLens. An episode of `cultivate` has only a few steps.
    overrides = size.overrides if size is SIZES["smoke"] else ()
    arguments = "tabular", "env.model=cultivate", f"seeds={seeds}", *overrides
    cultivate = Cell("cultivate", "dczero", "DCZero", arguments, 8 * size.test_episodes)
    return [
        novelty,
        *(novelty.variant(*ablation) for ablation in ON_NOVELTY),
        cultivate,
        cultivate.variant(*NO_OPTIMISM),
        *(movielens_cell("current_taste", 0.99, name, size, seeds) for name in ("dczero", "muzero")),
    ]


def reproduce(request: Request) -> None:
    if results := complete(request, cells := plan(SIZES[request.size])):
        scores = Scores(results, cells)
        write_report(request, {"summary": scores.summary()}, {"ablations": draw_final_returns(scores, cells)})
