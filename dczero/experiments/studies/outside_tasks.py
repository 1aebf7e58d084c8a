"""Other people's tasks, our budget on each, and their figures. docs/results.md gives the sources."""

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
    published: Published  # the best that we know of
    others: tuple[Published, ...] = ()
    test_episodes: int = 256


def _recsim(sensitivity: float, published: Published) -> Task:
    settings = "env.factory=outside:long_term_satisfaction", f"env.options.sensitivity={sensitivity}"
    return Task(f"satisfaction_{sensitivity}", "RecSim", settings, 20_000, published, test_episodes=1024)


def _popgym(name: str, horizon: int, ppo: float, gru: float, later: Published | None = None) -> Task:
    task = name.title().replace("_", "")
    settings = f"env.factory=gymnasium:popgym:popgym-{task}-v0", f"env.horizon={horizon}"
    figures = [
        Published(ppo, "PPO with the best of POPGym's memories", _POPGYM_STEPS),
        Published(gru, "PPO with a GRU", _POPGYM_STEPS),
    ]
    if later:
        figures.append(later)
    best = max(figures, key=lambda figure: figure.value)
    return Task(name, "POPGym", settings, 300_000, best, tuple(each for each in figures if each is not best))


def _gymnax(name: str, task: str, published: Published, steps: int = 96_000, *options: str) -> Task:
    return Task(name, "gymnax", (f"env.factory=gymnax:{task}", *options), steps, published)


_POPGYM_STEPS = 15_000_000
_KNOWS_THE_USER = "a rule that knows the user"
_GREEDY = "a greedy rule that knows the user, run in SARDINE"
_CHECKPOINT = "gymnax's trained agent"
_OPTIMUM = "the optimum"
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
            Published(264, "the topics of the highest true quality, run in RecSim", 0),
            (Published(174.6, "the best agent of SlateQ's paper", 300_000),),
        ),
        Task(
            "single_item_bored",
            "SARDINE",
            ("env.factory=outside:single_item_bored",),
            500_000,
            Published(75.6, f"{_KNOWS_THE_USER} and leaves a topic after four clicks, run in SARDINE", 0),
            (Published(50.8, _GREEDY, 0),),
        ),
        Task(
            "slate_top_k_bored",
            "SARDINE",
            ("env.factory=outside:slate_top_k_bored",),
            500_000,
            Published(
                409, f"{_KNOWS_THE_USER} and never gives a topic its fifth recent click, run in SARDINE", 0
            ),
            (Published(148, _GREEDY, 0),),
        ),
        _popgym("repeat_previous_easy", 51, ppo=1.0, gru=1.0, later=Published(0.81, "R2I")),
        _popgym("repeat_previous_medium", 103, ppo=0.79, gru=-0.32, later=Published(0.77, "R2I")),
        _popgym("repeat_first_easy", 51, ppo=1.0, gru=1.0),
        _popgym(
            "count_recall_easy",
            51,
            ppo=0.51,
            gru=0.18,
            later=Published(0.6, "DQN with FFM and tape-based batching", 1_000_000),
        ),
        _popgym("autoencode_easy", 103, ppo=-0.28, gru=-0.28, later=Published(0.52, "R2I")),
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
