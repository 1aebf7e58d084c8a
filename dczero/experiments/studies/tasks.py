"""`suite`, `parts` and `outside`: three tables of tasks, on each of which some agents are scored."""

import dataclasses
import math
import zlib
from collections.abc import Callable, Sequence

from dczero.experiments.studies import outside_tasks, task_reports
from dczero.experiments.studies.paper_plans import CONTENDERS, SIZES
from dczero.experiments.studies.study import Study, StudyFolder, read_records
from dczero.experiments.studies.training import RunCell, RunPlan
from dczero.runs.config.train import AGENTS, agent_name
from dczero.runs.figures.style import short_address
from dczero.runs.folder import read_marker
from envs.errors import InputError
from envs.suite import catalogue

FIRST_SEED = 100  # the shipped agents were tuned on seeds below 10
SEEDS = {"smoke": 2, "laptop": 5, "full": 10}
FULL_TEST = 4  # times the task's own test episodes, at the size `full`
SUITE_STEPS = 96_000
_BATCH = 16  # episodes that `default` plays at once
_OUTSIDE_SMOKE = "steps=256", "evaluation.episodes=8", "learner.replay_ratio=0.1", "compiler.quick=true"
_SERVED = (
    "env.factory=gymnasium:dczero.experiments.studies.served:dczero/Served-v0",
    "env.horizon=300",
    "env.contexts=7",
    "env.alpha=0.99",
)
_LAST_EARLIER_FORMAT = 3
_LABELS = {name: each.label for name, each in CONTENDERS.items()} | {"slateq": "SlateQ"}


@dataclasses.dataclass(frozen=True)
class Entrant:
    """The config `default` with some overrides."""

    name: str  # in the names of cells and folders
    label: str
    overrides: tuple[str, ...]
    tasks: tuple[str, ...] | None = None  # unset: all of the table's
    through_gymnasium: bool = False  # whether it trains on MovieLens as on a user's simulator

    @classmethod
    def of_agent(cls, text: str) -> "Entrant":
        """From `default`, a shipped agent's name, or `path.py:Class`."""
        if text.strip().lower() == "default":
            return cls("default", "default", ())
        try:
            agent = agent_name(text)
        except ValueError as error:
            raise InputError(f"--agent {error}, got {text[:80]!r}") from None
        overrides = (f"agent.name={agent}",)
        if agent in AGENTS:
            return cls(agent, _LABELS[agent], overrides)
        name = f"{agent.rpartition(':')[2]}-{zlib.crc32(ascii(agent).encode()):08x}"
        return cls(name, short_address(agent), overrides)


@dataclasses.dataclass(frozen=True)
class TaskTable:
    tasks: Sequence[str]
    entrants: Sequence[Entrant]
    plan: Callable[[str, Entrant, str], RunPlan]  # from a task's name as typed, an entrant and the size
    report: Callable[[StudyFolder], None]  # of every cell in the folder, so that further ones join it

    def study(self, agents: Sequence[str] = (), tasks: Sequence[str] = ()) -> Study:
        """Of the agents and the tasks that are named, or else of the table's own.

        A folder of an earlier release holds another `default`, so it gets only the cells that are named.
        """
        own = {entrant.name: entrant for entrant in self.entrants}
        entrants = [own.get(text) or Entrant.of_agent(text) for text in agents] or self.entrants

        def cells(folder: StudyFolder) -> list[RunCell]:
            if _is_of_an_earlier_release(folder) and not (agents or tasks):
                return []
            plans = {}
            for task in tasks or self.tasks:
                for entrant in entrants:
                    plan = self.plan(task, entrant, folder.size)
                    if entrant.tasks is None or plan.setting in entrant.tasks:
                        plans[plan.name] = plan
            if not plans:
                raise InputError("this experiment scores no such --agent on any such --task")
            chosen = list(plans.values())
            if folder.size == "smoke" and not tasks and self.plan is not _outside_plan:
                chosen = _on_one_task(chosen)
            return [RunCell(folder, plan) for plan in chosen]

        return Study(cells, self.report)


def _is_of_an_earlier_release(folder: StudyFolder) -> bool:
    marker = read_marker(folder.path)
    return marker is not None and marker.begun_in <= _LAST_EARLIER_FORMAT and bool(read_records(folder.path))


def _suite_plan(name: str, entrant: Entrant, size: str) -> RunPlan:
    """An entrant may override the budget, but not at the smoke size."""
    task = catalogue.find_task(name)
    episodes = {"smoke": 32, "laptop": task.test_episodes, "full": FULL_TEST * task.test_episodes}[size]
    # An eighth of the test, in whole batches: evaluations on the way cost as much as playing does.
    monitored = _BATCH * math.ceil(episodes / 8 / _BATCH)
    budget = (
        f"steps={SUITE_STEPS}",
        f"evaluation.every={SUITE_STEPS // 4}",
        f"evaluation.episodes={monitored}",
    )
    settings = (*_SERVED, f"env.options.dynamics={task.name}") if entrant.through_gymnasium else task.settings
    arguments = "default", *settings, _seeds(SEEDS[size]), *budget, *entrant.overrides
    if size == "smoke":
        # Only MovieLens has long episodes, and the horizon of some other tasks cannot be set.
        tiny = SIZES["smoke"].overrides
        shortens = task.is_movielens and not entrant.through_gymnasium
        arguments += tuple(each for each in tiny if shortens or not each.startswith("env."))
    tested_in = task.name if entrant.through_gymnasium else None
    return RunPlan(
        task.name, entrant.name, entrant.label, arguments, episodes, task_reports.keep_scores, tested_in
    )


def _outside_plan(name: str, entrant: Entrant, size: str) -> RunPlan:
    task = outside_tasks.find_task(name)
    episodes = {"smoke": 16, "laptop": task.test_episodes, "full": FULL_TEST * task.test_episodes}[size]
    budget = f"steps={task.steps}", f"evaluation.every={task.steps // 10}", "evaluation.episodes=32"
    seeds = task.seeds if task.seeds and size == "laptop" else SEEDS[size]
    arguments = "default", *task.settings, _seeds(seeds), *budget, *entrant.overrides
    if size == "smoke":
        arguments += _OUTSIDE_SMOKE
    return RunPlan(task.name, entrant.name, entrant.label, arguments, episodes, task_reports.keep_means)


def _part_plan(name: str, entrant: Entrant, size: str) -> RunPlan:
    """As `suite` or `outside` has it, so that `--reuse` can take the whole agent's cells from them."""
    return (_outside_plan if outside_tasks.is_task(name) else _suite_plan)(name, entrant, size)


def _seeds(count: int) -> str:
    return f"seeds=[{','.join(str(FIRST_SEED + place) for place in range(count))}]"


def _on_one_task(plans: list[RunPlan]) -> list[RunPlan]:
    """Compiling for all would take most of an hour. Short episodes of MovieLens have no gap."""
    kept = min((plan.setting for plan in plans), key=lambda name: name in _MOVIELENS)
    return [plan for plan in plans if plan.setting == kept]


_ON_THE_SUITE = [
    *map(Entrant.of_agent, ("dczero", "muzero", "gru_muzero", "ppo")),
    Entrant("slateq", "SlateQ", ("agent.name=slateq",), ("shelf",)),
]
_MOVIELENS = "attraction", "novelty"
_EIGHT_USERS = "steps=2400"  # a plan should matter most with few
_WITHOUT_A_PART = [
    Entrant("no_plan_8_users", "without the plan", ("forecast.imagine=false", _EIGHT_USERS), _MOVIELENS),
    Entrant(
        "no_exploration",
        "without deep exploration",
        ("agent.optimism=0",),
        ("deep_sea", "corridor", "acrobot"),
    ),
    Entrant(
        "no_normalisation",
        "without normalisation",
        ("forecast.rescale=false",),
        ("small_rewards", "large_input", "pendulum"),
    ),
    Entrant(
        "gru_muzero",
        "without attention",
        ("agent.name=gru_muzero",),
        ("shared_account", "repeat_previous_medium"),
    ),
]
_PART_TASKS = [task for entrant in _WITHOUT_A_PART for task in entrant.tasks or ()]
_WHOLE = [
    Entrant(
        "dczero",
        "DCZero",
        ("agent.name=dczero",),
        tuple(task for task in _PART_TASKS if task in catalogue.TASKS and task not in _MOVIELENS),
    ),
    Entrant("default", "DCZero", (), tuple(filter(outside_tasks.is_task, _PART_TASKS))),
    Entrant("8_users", "DCZero, 8 users", (_EIGHT_USERS,), _MOVIELENS),
]
_THROUGH_GYMNASIUM = Entrant(
    "8_users_gymnasium",
    "DCZero, 8 users, through Gymnasium",
    (_EIGHT_USERS,),
    _MOVIELENS,
    through_gymnasium=True,
)


def _labels(entrants: Sequence[Entrant]) -> list[str]:
    return [entrant.label for entrant in entrants]


TABLES = {
    "suite": TaskTable(
        list(catalogue.TASKS),
        _ON_THE_SUITE,
        _suite_plan,
        lambda folder: task_reports.report_abilities(folder, _labels(_ON_THE_SUITE)),
    ),
    "parts": TaskTable(
        _PART_TASKS,
        [*_WHOLE, _THROUGH_GYMNASIUM, *_WITHOUT_A_PART],
        _part_plan,
        lambda folder: task_reports.report_parts(folder, _labels(_WHOLE), _labels(_WITHOUT_A_PART)),
    ),
    "outside": TaskTable(
        list(outside_tasks.TASKS), [Entrant.of_agent("default")], _outside_plan, task_reports.report_outside
    ),
}
