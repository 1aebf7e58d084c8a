"""What the cells of the training studies train, at each size."""

import dataclasses

from dczero.experiments.run_plan import RunPlan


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
    "learner.batch_size=512 ensemble.batch_size=32 evaluation.every=96000 evaluation.episodes=256"
)
ALPHAS = 0.1, 0.5, 0.9, 0.99
SIZES = {
    "smoke": Size(2, 2, 2, 2, 16, (0.1, 0.99), tuple(_TINY.split()), tuned=("compiler.quick=true",)),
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
    "full": Size(48, 20, 20, 20, 2048, ALPHAS, tuple(_LONG.split()), watched=("evaluation.every=76800",)),
}
# What the studies compare: the overrides of each, and its name in figures.
CONTENDERS = {
    "dczero": ((), "DCZero"),
    "muzero": (("agent.name=muzero",), "MuZero"),
    "hist_muzero": (("agent.name=hist_muzero",), "Hist-MuZero"),
    "hist_muzero_mlp": (("agent.name=hist_muzero", "agent.history_network=mlp"), "Hist-MuZero (MLP)"),
    "gru_muzero": (("agent.name=gru_muzero",), "GRU-MuZero"),
    "hybrid": (("agent.name=hybrid",), "Hybrid"),
    "ppo": (("agent.name=ppo",), "PPO"),
    "default": ((), "DCZero, default"),
}
HAND_PICKED = "starting_points/"  # before the name of a config
_PAPERS_BATCHES = "actor.", "learner.", "ensemble."


def tuned_plan(dynamics: str, alpha: float, contender: str, size: Size, seeds: int) -> RunPlan:
    """With the settings that `dczero tune` chose for the nearest environment, or those of `default`."""
    plan = movielens_plan(dynamics, alpha, contender, size, seeds).with_overrides(*size.tuned)
    base, *overrides = plan.arguments
    if contender == "default":
        kept = [each for each in overrides if not each.startswith(_PAPERS_BATCHES)]
        environment = f"env.dynamics={dynamics}", "env.horizon=300"
        return dataclasses.replace(plan, arguments=("default", *environment, *kept))
    config = base.removeprefix(HAND_PICKED) + "_mlp" * (contender == "hist_muzero_mlp")
    return dataclasses.replace(plan, arguments=(config, *overrides))


def movielens_plan(dynamics: str, alpha: float, contender: str, size: Size, seeds: int) -> RunPlan:
    """With the settings that were picked by hand."""
    overrides, label = CONTENDERS[contender]
    base: tuple[str, ...] = (dynamics,)
    if dynamics == "current_taste":
        base = "attraction", f"env.dynamics={dynamics}"
    elif dynamics == "attraction" and alpha < 0.99:
        base = ("attraction_medium" if alpha >= 0.9 else "attraction_short",)
    arguments = (
        HAND_PICKED + base[0],
        *base[1:],
        f"env.alpha={alpha}",
        *overrides,
        f"seeds={seeds}",
        *size.overrides,
    )
    return RunPlan(f"{dynamics}-{alpha}", contender, label, arguments, size.test_episodes)
