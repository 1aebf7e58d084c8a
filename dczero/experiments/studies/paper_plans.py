"""What the studies of the paper's agents train at each size: `figure2`, `ablations` and `extensions`."""

import dataclasses
from typing import NamedTuple

from dczero.experiments.studies.training import RunPlan


@dataclasses.dataclass(frozen=True)
class Size:
    deciding_seeds: int  # in the cells of claims 1 and 5 on Attraction, whose seeds differ most
    most_seeds: int  # in Figure 2's other cells at the paper's α
    seeds: int  # in the rest of Figure 2
    fewer_seeds: int  # in the other studies
    test_episodes: int
    alphas: tuple[float, ...]
    overrides: tuple[str, ...] = ()
    tuned: tuple[str, ...] = ()  # further overrides, for a cell of `tuned_plan`
    watched: tuple[str, ...] = ()  # and for one whose curve is drawn or judged


_TINY = (
    "steps=256 env.horizon=8 network.width=4 network.heads=1 ensemble.width=4 search.simulations=0 "
    "learner.unroll=1 agent.history=3 evaluation.every=128 evaluation.episodes=16 actor.episodes=16"
)
_LONG = (
    "steps=1536000 optimizer.decay_steps=1536000 actor.episodes=64 learner.replay_episodes=512 "
    "learner.batch_size=512 ensemble.batch_size=32 evaluation.every=96000 evaluation.episodes=256 "
    "compiler.tuned_kernels=true"
)
PAPERS_ALPHA = 0.99
ALPHAS = 0.1, 0.5, 0.9, PAPERS_ALPHA
SIZES = {
    "smoke": Size(
        deciding_seeds=2,
        most_seeds=2,
        seeds=2,
        fewer_seeds=2,
        test_episodes=16,
        alphas=(0.1, PAPERS_ALPHA),
        overrides=tuple(_TINY.split()),
        tuned=("compiler.quick=true",),
    ),
    "laptop": Size(
        deciding_seeds=48,  # find a lead of one point four times in five, at the spread of seeds 0 to 9
        most_seeds=10,
        seeds=5,
        fewer_seeds=3,
        test_episodes=192,
        alphas=ALPHAS,
        overrides=("evaluation.episodes=48",),
        tuned=("evaluation.episodes=32",),
        watched=("evaluation.every=4800",),
    ),
    "full": Size(
        deciding_seeds=48,
        most_seeds=20,
        seeds=20,
        fewer_seeds=20,
        test_episodes=2048,
        alphas=ALPHAS,
        overrides=tuple(_LONG.split()),
        watched=("evaluation.every=76800",),
    ),
}


class Contender(NamedTuple):
    label: str  # in figures
    overrides: tuple[str, ...] = ()


CONTENDERS = {
    "dczero": Contender("DCZero"),
    "muzero": Contender("MuZero", ("agent.name=muzero",)),
    "hist_muzero": Contender("Hist-MuZero", ("agent.name=hist_muzero",)),
    "hist_muzero_mlp": Contender(
        "Hist-MuZero (MLP)", ("agent.name=hist_muzero", "agent.history_network=mlp")
    ),
    "gru_muzero": Contender("GRU-MuZero", ("agent.name=gru_muzero",)),
    "hybrid": Contender("Hybrid", ("agent.name=hybrid",)),
    "ppo": Contender("PPO", ("agent.name=ppo",)),
    "default": Contender("DCZero, default"),
}
AT_EVERY_ALPHA = "dczero", "muzero", "hist_muzero", "gru_muzero", "ppo"
DECIDING = "dczero", "muzero", "hist_muzero", "hist_muzero_mlp"
MODEL = "dczero"
NETWORK = "gru_muzero"  # which assumes nothing about the history
MISLED = "told_0.5"
WRONG_MODELS = "two_memories", "not_logistic"  # tasks of the suite
UNKNOWN_ALPHAS = 0.99, 0.9, 0.5
_HAND_PICKED = "starting_points/"  # before the name of a config
_PAPERS_BATCHES = "actor.", "learner.", "ensemble."


def figure2(size: Size) -> list[RunPlan]:
    plans = []
    for dynamics in "novelty", "attraction":
        for contender in *AT_EVERY_ALPHA, "default", "hist_muzero_mlp":
            seeds = size.seeds if contender == "default" else size.most_seeds
            if dynamics == "attraction" and contender in DECIDING:
                seeds = size.deciding_seeds
            plans.append(_tuned(dynamics, PAPERS_ALPHA, contender, size, seeds).with_overrides(*size.watched))
    for alpha in reversed(size.alphas[:-1]):
        for contender in AT_EVERY_ALPHA:
            plan = _tuned("attraction", alpha, contender, size, size.seeds)
            plans.append(plan.with_overrides(*size.watched) if contender in (MODEL, NETWORK) else plan)
    return plans + _model_against_network(size)


def ablations(size: Size) -> list[RunPlan]:
    """A whole agent is evaluated as often as in Figure 2, so that its cell there can be reused."""
    novelty = _tuned("novelty", PAPERS_ALPHA, "dczero", size, size.fewer_seeds)
    attraction = _tuned("attraction", PAPERS_ALPHA, "dczero", size, size.seeds)
    # The longer runs of `full` are for MovieLens. An episode of `cultivate` has only a few steps.
    overrides = size.overrides if size is SIZES["smoke"] else ()
    arguments = "tabular", "env.model=cultivate", f"seeds={size.fewer_seeds}", *overrides
    cultivate = RunPlan("cultivate", "dczero", "DCZero", arguments, 8 * size.test_episodes)
    # Two advantages over the baselines that are not the paper's. They replay a context about twice.
    plain_target = "learner.cancel_luck=false"
    less_replay = "ensemble.replay_ratio=2"
    return [
        novelty.with_overrides(*size.watched),
        novelty.variant("no_optimism", "no optimism", "agent.optimism=0"),
        novelty.variant("one_member", "an ensemble of one", "ensemble.size=1"),
        novelty.variant("sigma_in_backup_only", "σ̂ in the backup only", "agent.sigma=backup_only"),
        novelty.variant("no_sigma", "no σ̂ in the state", "agent.sigma=zero"),
        novelty.variant("wrong_alpha", "told α = 0.9", "agent.alpha=0.9"),
        novelty.variant("oracle", "true σ (oracle)", "agent.sigma=oracle"),
        novelty.variant("plain_and_less", "baselines' target and ratio", plain_target, less_replay),
        attraction.with_overrides(*size.watched),
        attraction.variant("plain_target", "baselines' value target", plain_target),
        attraction.variant("less_replay", "baselines' replay ratio", less_replay),
        attraction.variant("plain_and_less", "baselines' target and ratio", plain_target, less_replay),
        _tuned("attraction", PAPERS_ALPHA, "muzero", size, size.seeds).with_overrides(*size.watched),
        cultivate,
        cultivate.variant("no_optimism", "no optimism", "agent.optimism=0"),
        _tuned("current_taste", PAPERS_ALPHA, "dczero", size, size.fewer_seeds),
        _tuned("current_taste", PAPERS_ALPHA, "muzero", size, size.fewer_seeds),
    ]


def extensions(size: Size) -> list[RunPlan]:
    """A DCZero that is not told α, and two agents that the paper did not run."""
    plans = []
    for alpha in UNKNOWN_ALPHAS:
        told = _hand_picked("novelty", alpha, "dczero", size, size.fewer_seeds)
        plans.append(told.variant("learnt_alpha", "DCZero, α learnt", "agent.learn_alpha=true"))
    for dynamics, alpha in ("novelty", PAPERS_ALPHA), ("attraction", PAPERS_ALPHA), ("attraction", 0.1):
        for contender in "dczero", "hybrid", "muzero", "hist_muzero", "gru_muzero":
            plans.append(_hand_picked(dynamics, alpha, contender, size, size.fewer_seeds))
    return plans


def _model_against_network(size: Size) -> list[RunPlan]:
    """The cells that the paper's figure lacks: shorter memories on Novelty, and wrong models."""

    def on_novelty(alpha: float, contender: str) -> RunPlan:
        return _tuned("novelty", alpha, contender, size, size.seeds).with_overrides(*size.watched)

    def on_task(task: str, contender: str) -> RunPlan:
        """Its episodes are short, so more of them are played."""
        label, overrides = CONTENDERS[contender]
        sized = [each for each in size.overrides if not each.startswith("env.")]
        arguments = task, *overrides, f"seeds={size.seeds}", *sized
        plan = RunPlan(task, contender, label, arguments, 4 * size.test_episodes).with_overrides(*size.tuned)
        every = plan.config.steps // 20
        episodes = 4 * plan.config.evaluation.episodes
        return plan.with_overrides(f"evaluation.every={every}", f"evaluation.episodes={episodes}")

    shorter = reversed(size.alphas[1:-1])
    return [
        *(on_novelty(alpha, contender) for alpha in shorter for contender in (MODEL, NETWORK)),
        on_novelty(PAPERS_ALPHA, MODEL).variant(MISLED, "DCZero, told α = 0.5", "agent.alpha=0.5"),
        *(on_task(task, contender) for task in WRONG_MODELS for contender in (MODEL, NETWORK)),
    ]


def _tuned(dynamics: str, alpha: float, contender: str, size: Size, seeds: int) -> RunPlan:
    """With the settings that `dczero tune` chose for the nearest environment, or those of `default`."""
    plan = _hand_picked(dynamics, alpha, contender, size, seeds).with_overrides(*size.tuned)
    config, *overrides = plan.arguments
    if contender == "default":
        kept = [each for each in overrides if not each.startswith(_PAPERS_BATCHES)]
        environment = f"env.dynamics={dynamics}", "env.horizon=300"
        return dataclasses.replace(plan, arguments=("default", *environment, *kept))
    config = config.removeprefix(_HAND_PICKED)
    if contender == "hist_muzero_mlp":
        config += "_mlp"
    return dataclasses.replace(plan, arguments=(config, *overrides))


def _hand_picked(dynamics: str, alpha: float, contender: str, size: Size, seeds: int) -> RunPlan:
    config = dynamics
    environment = [f"env.alpha={alpha}"]
    if dynamics == "current_taste":
        config = "attraction"
        environment.insert(0, f"env.dynamics={dynamics}")
    elif dynamics == "attraction" and alpha < PAPERS_ALPHA:
        config = "attraction_medium" if alpha >= 0.9 else "attraction_short"
    label, overrides = CONTENDERS[contender]
    arguments = _HAND_PICKED + config, *environment, *overrides, f"seeds={seeds}", *size.overrides
    return RunPlan(f"{dynamics}-{alpha}", contender, label, arguments, size.test_episodes)
