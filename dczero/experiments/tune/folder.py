"""The folder of `dczero tune`: what is searched, and a small file for each trial and rerun that has ended."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pydantic

from dczero.experiments.tune.plans import SearchPlan
from dczero.runs.folder import (
    Damaged,
    check_folder,
    claim_folder,
    folder_kind,
    read_stored,
    store,
    write_whole,
)
from envs.errors import InputError, newer_format

KIND = "tune"
SEARCH, OUTCOMES, RUNS = "search.json", "outcomes", "runs"
VERSION = 1
DEFAULT_TRIALS = 20


class Outcome(pydantic.BaseModel):
    """Of a trial or a rerun."""

    settings: dict[str, Any]
    score: float | None = None  # the mean test return; None if it failed
    half_width: float | None = None  # of its 95% interval
    seed_scores: dict[int, float] = {}
    error: str | None = None
    cpu_seconds: float = 0.0


class TuneFolder:
    def __init__(self, path: Path, plans: Sequence[SearchPlan], trials: int | None) -> None:
        """Refuses a folder that holds another search, or more of this one. Writes nothing."""
        self.path, self._agents = path, json.loads(json.dumps({plan.name: plan.identity() for plan in plans}))
        self._outcomes: dict[str, Outcome] = {}
        check_folder(path, KIND)
        held = self._trials_held()
        self.trials = trials or held or DEFAULT_TRIALS
        if self.trials < held:
            raise InputError(f"{path} holds a search of {held} trials; --trials can only grow")

    def prepare(self) -> None:
        # The jobs of an array share the folder, so it is held only for a moment.
        with claim_folder(self.path, KIND, wait=True):
            if self._trials_held() < self.trials:
                search = {"version": VERSION, "trials": self.trials, "agents": self._agents}
                store(self.path, SEARCH, json.dumps(search, indent=1) + "\n")
            (self.path / OUTCOMES).mkdir(exist_ok=True)

    def outcome(self, name: str) -> Outcome | None:
        if name not in self._outcomes and (path := self.path / OUTCOMES / f"{name}.json").is_file():
            try:
                self._outcomes[name] = Outcome.model_validate_json(path.read_bytes())
            except pydantic.ValidationError:
                raise Damaged(path, "delete it, and that cell runs again") from None
        return self._outcomes.get(name)

    def add(self, name: str, outcome: Outcome) -> None:
        """The caller holds the cell."""
        write_whole(self.path / OUTCOMES / f"{name}.json", json.dumps(outcome.model_dump(), indent=1) + "\n")

    def _trials_held(self) -> int:
        if not (folder_kind(self.path) and (content := read_stored(self.path, SEARCH))):
            return 0
        if (search := json.loads(content))["version"] > VERSION:
            raise newer_format(self.path, search["version"])
        if changes := _changes(search["agents"], self._agents):
            raise InputError(
                f"{self.path} holds a search that differs in {', '.join(changes)}; only --trials may grow, "
                "so choose another --out"
            )
        return int(search["trials"])


def _changes(stored: dict[str, dict[str, Any]], given: dict[str, dict[str, Any]]) -> list[str]:
    if list(stored) != list(given):
        return [f"agent.name ({', '.join(stored)} there)"]
    # A key that a later version adds is not a change, though an option that is added is.
    changed = {
        key: None
        for name, own in given.items()
        for key in own | stored[name]
        if own.get(key) != stored[name].get(key) and (key in stored[name] or ".options." in key)
    }
    return list(changed)
