"""The folder of `dczero tune`: what is searched, and Optuna's journal of the trials that have ended."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import optuna
import pydantic
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState, create_trial

from dczero.experiments.grid import setting_text
from dczero.experiments.tune.config import Range, Space
from dczero.experiments.tune.plans import SearchPlan
from dczero.runs import run_folder
from dczero.runs.folder import Damaged, check_folder, claim_folder, folder_kind, read_stored, store
from envs.errors import InputError, newer_format

KIND = "tune"
SEARCH = "search.json"
JOURNAL = "journal.log"
RUNS = "runs"
VERSION = 2
DEFAULT_TRIALS = 20


class Outcome(pydantic.BaseModel):
    """Of a trial or a rerun."""

    settings: dict[str, Any]
    score: float | None = None  # the mean test return; None if it failed
    half_width: float | None = None  # of its 95% interval
    seed_scores: dict[int, float] = {}
    error: str | None = None
    cpu_seconds: float = 0.0


class Journal:
    """Each agent has a study of its trials, and one of its reruns. A trial's attributes hold its outcome."""

    def __init__(self, folder: Path, plans: Sequence[SearchPlan], trials: int | None) -> None:
        """Refuses a folder that holds another search, or more of this one. Writes nothing."""
        check_folder(folder, KIND)
        self.folder = folder
        self._plans = plans
        self._agents = json.loads(json.dumps({plan.name: plan.identity() for plan in plans}))
        self._outcomes = {
            name: Outcome.model_validate(fields)
            for name, fields in run_folder.upgrade(folder).outcomes().items()
        }
        self._size_read = 0
        held = self._trials_held()
        self.trials = trials or held or DEFAULT_TRIALS
        if self.trials < held:
            raise InputError(f"{folder} holds a search of {held} trials; --trials can only grow")

    def prepare(self) -> None:
        # The jobs of an array share the folder, so it is held only for a moment.
        with claim_folder(self.folder, KIND, wait=True):
            search = {
                "version": VERSION,
                "trials": max(self.trials, self._trials_held()),
                "agents": self._agents,
            }
            store(self.folder, SEARCH, json.dumps(search, indent=1) + "\n")
            # A folder of an earlier format has outcomes that the journal lacks.
            logged = self._read()
            for plan in self._plans:
                for number in range(self.trials):
                    for rerun in False, True:
                        name = plan.trial_name(number, rerun)
                        if name in self._outcomes and name not in logged:
                            self._append(plan, number, rerun, self._outcomes[name])

    def outcome(self, plan: SearchPlan, number: int, rerun: bool = False) -> Outcome | None:
        path = self.folder / JOURNAL
        if path.is_file() and (size := path.stat().st_size) != self._size_read:
            self._outcomes |= self._read()
            self._size_read = size
        return self._outcomes.get(plan.trial_name(number, rerun))

    def add(self, plan: SearchPlan, number: int, rerun: bool, outcome: Outcome) -> None:
        """The caller holds the cell."""
        with claim_folder(self.folder, KIND, wait=True):
            self._append(plan, number, rerun, outcome)

    def _append(self, plan: SearchPlan, number: int, rerun: bool, outcome: Outcome) -> None:
        name = f"{plan.name} reruns" if rerun else plan.name
        study = optuna.create_study(
            storage=self._storage(), study_name=name, direction="maximize", load_if_exists=True
        )
        attributes = {"name": plan.trial_name(number, rerun), **outcome.model_dump(mode="json")}
        study.add_trial(as_trial(plan.space, outcome.settings, outcome.score, attributes))

    def _read(self) -> dict[str, Outcome]:
        if not (self.folder / JOURNAL).is_file():
            return {}
        storage = self._storage()
        return {
            trial.user_attrs["name"]: Outcome.model_validate(trial.user_attrs)
            for name in optuna.get_all_study_names(storage)
            for trial in optuna.load_study(study_name=name, storage=storage).trials
            if "name" in trial.user_attrs
        }

    def _storage(self) -> JournalStorage:
        path = self.folder / JOURNAL
        try:
            return JournalStorage(JournalFileBackend(str(path)))
        except (ValueError, KeyError, TypeError, AssertionError):
            raise Damaged(path, f"delete it, and the trials are scored again from {RUNS}/") from None

    def _trials_held(self) -> int:
        if not (folder_kind(self.folder) and (content := read_stored(self.folder, SEARCH))):
            return 0
        search = json.loads(content)
        if search["version"] > VERSION:
            raise newer_format(self.folder, search["version"])
        stored = run_folder.upgrade(self.folder).searched_agents(search, self._agents)
        if changes := _changes(stored, self._agents):
            raise InputError(
                f"{self.folder} holds a search that differs in {', '.join(changes)}; only --trials may grow, "
                "so choose another --out"
            )
        return int(search["trials"])


def distributions(space: Space) -> dict[str, BaseDistribution]:
    """By the name of Optuna's parameter, in the order of the space."""
    found: dict[str, BaseDistribution] = {}
    for key, dimension in space.items():
        if not isinstance(dimension, Range):
            found[key] = CategoricalDistribution([setting_text(choice) for choice in dimension])
        elif dimension.scale == "near_one":
            found[f"1 - {key}"] = FloatDistribution(1 - dimension.high, 1 - dimension.low, log=True)
        elif dimension.is_whole:
            found[key] = IntDistribution(
                int(dimension.low), int(dimension.high), log=dimension.scale == "log"
            )
        else:
            found[key] = FloatDistribution(dimension.low, dimension.high, log=dimension.scale == "log")
    return found


def as_settings(space: Space, parameters: dict[str, Any]) -> dict[str, Any]:
    settings = {}
    for (key, dimension), name in zip(space.items(), distributions(space), strict=True):
        if isinstance(dimension, Range):
            settings[key] = dimension.value_at(parameters[name])
        else:
            settings[key] = next(choice for choice in dimension if setting_text(choice) == parameters[name])
    return settings


def as_trial(
    space: Space, settings: dict[str, Any], score: float | None, attributes: dict[str, Any] | None = None
) -> FrozenTrial:
    """It lacks the parameters that lie outside the space, as the config's own may."""
    known = distributions(space)
    parameters: dict[str, Any] = {}
    for (key, dimension), name in zip(space.items(), known, strict=True):
        if key not in settings:
            continue
        value = settings[key]
        if isinstance(dimension, Range):
            if isinstance(value, int | float) and dimension.low <= value <= dimension.high:
                parameters[name] = dimension.coordinate(value)
        elif value in dimension:
            parameters[name] = setting_text(dimension[dimension.index(value)])
    return create_trial(
        state=TrialState.FAIL if score is None else TrialState.COMPLETE,
        value=score,
        params=parameters,
        distributions={name: known[name] for name in parameters},
        user_attrs=attributes,
    )


def _changes(stored: dict[str, dict[str, Any]], given: dict[str, dict[str, Any]]) -> list[str]:
    if list(stored) != list(given):
        return [f"agent.name ({', '.join(stored)} there)"]
    changed = []
    for name, own in given.items():
        # A key that a later version adds is no change, though an option that is added is.
        keys = [key for key in own | stored[name] if key in stored[name] or ".options." in key]
        changed += [key for key in keys if own.get(key) != stored[name].get(key)]
    return list(dict.fromkeys(changed))
