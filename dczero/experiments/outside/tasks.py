"""The tasks, our budget on each, and the figures of others. docs/results.md gives their sources."""

import dataclasses
from typing import NamedTuple

from envs.errors import InputError, suggestion


class Published(NamedTuple):
    value: float  # the mean return of an episode
    by: str
    steps: int | None = None  # of training: 0 for a rule that needs none, and None where it is not stated


@dataclasses.dataclass(frozen=True)
class Task:
    name: str
    source: str
    settings: tuple[str, ...]  # overrides of a config
    steps: int
    published: Published
    others: tuple[Published, ...] = ()
    test_episodes: int = 256


def _recsim(sensitivity: float, published: Published) -> Task:
    settings = "env.factory=outside:long_term_satisfaction", f"env.options.sensitivity={sensitivity}"
    return Task(f"satisfaction_{sensitivity}", "RecSim", settings, 20_000, published, test_episodes=1024)


def _popgym(name: str, horizon: int, best: float, gru: float, r2i: float | None = None) -> Task:
    task = name.title().replace("_", "")
    settings = f"env.factory=gymnasium:popgym:popgym-{task}-v0", f"env.horizon={horizon}"
    published = Published(best, "PPO with the best of POPGym's memories", 15_000_000)
    others = [Published(gru, "PPO with a GRU", 15_000_000)] + ([] if r2i is None else [Published(r2i, "R2I")])
    return Task(name, "POPGym", settings, 300_000, published, tuple(others))


def _gymnax(name: str, task: str, published: Published, steps: int = 96_000, *options: str) -> Task:
    return Task(name, "gymnax", (f"env.factory=gymnax:{task}", *options), steps, published)


_CHECKPOINT, _OPTIMUM = "gymnax's trained agent", "the optimum"
TASKS = {
    task.name: task
    for task in (
        _recsim(0.01, Published(1120, "the most clickbait, run in RecSim", 0)),
        _recsim(0.2, Published(1317, "the least clickbait, run in a port", 0)),
        Task(
            "interest_evolution",
            "RecSim",
            ("env.factory=outside:interest_evolution",),
            300_000,
            Published(174.6, "the best agent of SlateQ's paper", 300_000),
            (Published(264, "the topics of the highest true quality, run in RecSim", 0),),
        ),
        Task(
            "single_item_bored",
            "SARDINE",
            ("env.factory=outside:single_item_bored",),
            500_000,
            Published(50.8, "a greedy rule that knows the user, run in SARDINE", 0),
            (Published(75.6, "the same rule, leaving a topic after four clicks", 0),),
        ),
        Task(
            "slate_top_k_bored",
            "SARDINE",
            ("env.factory=outside:slate_top_k_bored",),
            500_000,
            Published(148, "a greedy rule that knows the user, run in SARDINE", 0),
        ),
        _popgym("repeat_previous_easy", 51, best=1.0, gru=1.0, r2i=0.81),
        _popgym("repeat_previous_medium", 103, best=0.79, gru=-0.32, r2i=0.77),
        _popgym("repeat_first_easy", 51, best=1.0, gru=1.0),
        _popgym("count_recall_easy", 51, best=0.51, gru=0.18),
        _popgym("autoencode_easy", 103, best=-0.28, gru=-0.28, r2i=0.52),
        _gymnax("cartpole", "CartPole-v1", Published(500, _CHECKPOINT)),
        _gymnax("acrobot", "Acrobot-v1", Published(-80, _CHECKPOINT)),
        _gymnax("catch", "Catch-bsuite", Published(1, _CHECKPOINT)),
        _gymnax("discounting_chain", "DiscountingChain-bsuite", Published(1.1, _OPTIMUM, 0)),
        _gymnax("bernoulli_bandit", "BernoulliBandit-misc", Published(90, _CHECKPOINT)),
        *(
            _gymnax(
                f"memory_chain_{length}",
                "MemoryChain-bsuite",
                Published(1, _OPTIMUM, 0),
                steps,
                f"env.options.memory_length={length}",
            )
            for length, steps in ((5, 96_000), (30, 500_000), (100, 500_000))
        ),
    )
}


def find_task(name: str) -> Task:
    """By its name, in any letter case, with or without the marks between its words."""
    known = {key.replace("_", ""): task for key, task in TASKS.items()}
    if (task := known.get(name.strip().lower().replace("-", "").replace("_", ""))) is None:
        raise InputError(f"`outside` has no task '{name[:80]}'{suggestion(name[:80], TASKS)}")
    return task
