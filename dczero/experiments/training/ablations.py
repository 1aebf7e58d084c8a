"""`dczero reproduce ablations`: where DCZero's return comes from."""

from dczero.experiments.study_folder import StudyFolder
from dczero.experiments.training.cells import training_study
from dczero.experiments.training.plans import SIZES, Plan, Size, movielens_plan
from dczero.experiments.training.scores import Scores
from dczero.figures.final_returns import draw_final_returns

NO_OPTIMISM = "no_optimism", "no optimism", "agent.optimism=0"
ON_NOVELTY = (
    NO_OPTIMISM,
    ("one_member", "an ensemble of one", "ensemble.size=1"),
    ("sigma_in_backup_only", "σ̂ in the backup only", "agent.sigma=backup_only"),
    ("no_sigma", "no σ̂ in the state", "agent.sigma=zero"),
    ("wrong_alpha", "told α = 0.9", "agent.alpha=0.9"),
    ("oracle", "true σ (oracle)", "agent.sigma=oracle"),
)


def plan(size: Size) -> list[Plan]:
    seeds = size.fewer_seeds
    novelty = movielens_plan("novelty", 0.99, "dczero", size, seeds)
    # The longer runs of `full` are for MovieLens. An episode of `cultivate` has only a few steps.
    overrides = size.overrides if size is SIZES["smoke"] else ()
    arguments = "tabular", "env.model=cultivate", f"seeds={seeds}", *overrides
    cultivate = Plan("cultivate", "dczero", "DCZero", arguments, 8 * size.test_episodes)
    return [
        novelty,
        *(novelty.variant(*ablation) for ablation in ON_NOVELTY),
        cultivate,
        cultivate.variant(*NO_OPTIMISM),
        *(movielens_plan("current_taste", 0.99, name, size, seeds) for name in ("dczero", "muzero")),
    ]


def report(folder: StudyFolder, scores: Scores) -> None:
    figure = draw_final_returns(scores.settings(scores.plans.values()))
    folder.write_report({"summary": scores.summary()}, {"ablations": figure})


STUDY = training_study(plan, report)
