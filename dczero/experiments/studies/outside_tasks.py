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
    seeds: int | None = None  # at the size `laptop`, where the usual number would take too long


def _recsim(sensitivity: float, published: Published) -> Task:
    settings = "env.factory=outside:long_term_satisfaction", f"env.options.sensitivity={sensitivity}"
    return Task(f"satisfaction_{sensitivity}", "RecSim", settings, 20_000, published, test_episodes=1024)


def _popgym(name: str, horizon: int, steps: int, *figures: Published, seeds: int | None = None) -> Task:
    task = name.title().replace("_", "")
    settings = f"env.factory=gymnasium:popgym:popgym-{task}-v0", f"env.horizon={horizon}"
    best = max(figures, key=lambda figure: figure.value)
    others = tuple(each for each in figures if each is not best)
    return Task(name, "POPGym", settings, steps, best, others, seeds=seeds)


def _ppo(value: float) -> Published:
    return Published(value, "PPO with the best of POPGym's memories", _POPGYM_STEPS)


def _gru(value: float) -> Published:
    return Published(value, "PPO with a GRU", _POPGYM_STEPS)


def _r2i(value: float) -> Published:
    return Published(value, "R2I")


def _gymnax(name: str, task: str, published: Published, steps: int = 96_000, *options: str) -> Task:
    return Task(name, "gymnax", (f"env.factory=gymnax:{task}", *options), steps, published)


_POPGYM_STEPS = 15_000_000
_KNOWS_THE_USER = "a rule that knows the user"
_GREEDY = "a greedy rule that knows the user, run in SARDINE"
_CHECKPOINT = "gymnax's trained agent"
_OPTIMUM = "the optimum"
_FLAWLESS = Published(1, "an episode without a miss, which takes luck", 0)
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
            seeds=3,
        ),
        Task(
            "single_item_bored",
            "SARDINE",
            ("env.factory=outside:single_item_bored",),
            500_000,
            Published(75.6, f"{_KNOWS_THE_USER} and leaves a topic after four clicks, run in SARDINE", 0),
            (Published(50.8, _GREEDY, 0),),
            seeds=1,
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
            seeds=1,
        ),
        Task(
            "step_count",
            "StepCountJITAI",
            ("env.factory=outside:step_count",),
            50_000,
            Published(3100, "its authors' DQN, which sees the true state"),
            (Published(2940, "the likelier message, sent only when 95% sure, run in StepCountJITAI", 0),),
        ),
        Task(
            "anesthesia",
            "AnestheSim",
            ("env.factory=gymnasium:anesthesim:anesthesim/CombinedAnesthesia-v0", "env.horizon=100"),
            96_000,
            Published(101.5, "a roughly tuned proportional controller, run in AnestheSim", 0),
        ),
        _popgym("repeat_previous_easy", 51, 100_000, _ppo(1.0), _gru(1.0), _r2i(0.81)),
        _popgym("repeat_previous_medium", 103, 100_000, _ppo(0.79), _gru(-0.32), _r2i(0.77)),
        _popgym(
            "repeat_previous_hard",
            155,
            100_000,
            _ppo(0.19),
            _r2i(0.75),
            Published(0.91, "S5, at second hand"),
        ),
        _popgym("repeat_first_easy", 51, 100_000, _ppo(1.0), _gru(1.0)),
        _popgym(
            "count_recall_easy",
            51,
            200_000,
            _ppo(0.51),
            _gru(0.18),
            Published(0.6, "DQN with FFM and tape-based batching", 1_000_000),
        ),
        _popgym("autoencode_easy", 103, 100_000, _ppo(-0.28), _gru(-0.28), _r2i(0.52)),
        _popgym("autoencode_medium", 207, 200_000, _ppo(-0.42), _r2i(0.45)),
        _popgym("concentration_easy", 104, 500_000, Published(0.82, "DreamerV3"), seeds=1),
        _popgym("multiarmed_bandit_easy", 200, 500_000, _ppo(0.63), seeds=1),
        _popgym("mine_sweeper_easy", 14, 500_000, _FLAWLESS, seeds=3),
        _popgym("battleship_easy", 64, 500_000, _FLAWLESS, seeds=3),
        _gymnax("cartpole", "CartPole-v1", Published(500, _CHECKPOINT)),
        _gymnax("acrobot", "Acrobot-v1", Published(-80, _CHECKPOINT)),
        _gymnax("pendulum", "Pendulum-v1", Published(-150, "a good policy, roughly")),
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


_BY_LETTERS = {name.replace("_", ""): task for name, task in TASKS.items()}


def find_task(name: str) -> Task:
    """By its name, in any letter case, with or without the marks between its words."""
    if not is_task(name):
        raise InputError(f"`outside` has no task '{name[:80]}'{suggestion(name[:80], TASKS)}")
    return _BY_LETTERS[_letters(name)]


def is_task(name: str) -> bool:
    return _letters(name) in _BY_LETTERS


def _letters(name: str) -> str:
    return name.strip().lower().replace("-", "").replace("_", "")
