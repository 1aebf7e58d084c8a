"""A search's trials and reruns, as cells.

What a trial may see is fixed in advance, so a search ends alike however it is stopped or shared out.
"""

import functools
import hashlib
import json
import math
import re
import time
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import optuna

from dczero.core.intervals import contrast
from dczero.core.wording import spelled
from dczero.experiments.runner import Batched, Cell, Status, Training, raise_failure, survey
from dczero.experiments.together import run_together
from dczero.experiments.tune.journal import RUNS, Journal, Outcome, as_settings, as_trial, distributions
from dczero.experiments.tune.plans import SearchPlan
from dczero.runs.config.train import TrainConfig
from dczero.runs.folder import Damaged, InUse
from dczero.runs.terminal import Diverged, Stopped, say

WAITING_SECONDS = 1.0  # between looks at the cells that other processes hold
_ASKS = 200  # for settings that no earlier trial has had
# A run's own evaluations play the episodes of reported curves, and choose nothing here.
_UNWATCHED = {"evaluation.every": 2**31 - 1, "evaluation.episodes": 1}


class Search:
    """Of one agent."""

    def __init__(self, plan: SearchPlan, journal: Journal) -> None:
        self.plan = plan
        self.journal = journal
        self.trials = [Trial(self, number) for number in range(journal.trials)]
        self.reruns = [Rerun(self, rank) for rank in range(min(plan.tune.finalists, journal.trials))]

    def outcome(self, number: int, rerun: bool = False) -> Outcome | None:
        return self.journal.outcome(self.plan, number, rerun)

    def finalists(self) -> list[int] | None:
        """The best trials with distinct settings, the best first; None until every trial has ended."""
        scores = {}
        distinct = []
        for trial in self.trials:
            if (outcome := self.outcome(trial.number)) is None:
                return None
            if outcome.score is not None and outcome.settings not in distinct:
                scores[trial.number] = outcome.score
                distinct.append(outcome.settings)
        return sorted(scores, key=lambda number: -scores[number])[: len(self.reruns)]

    def chosen(self) -> int | None:
        """By the reruns alone: a trial's own score was picked for being high, luck included."""
        scores = {}
        for number in self.finalists() or ():
            if (outcome := self.outcome(number, rerun=True)) is None:
                return None
            if outcome.score is not None:
                scores[number] = outcome.score
        return max(scores, key=scores.__getitem__, default=None)

    def status(self, number: int, rerun: bool) -> Status:
        if self.outcome(number, rerun):
            return "finished"
        return "started" if self._runs(number, rerun).exists() else "waiting"

    def training(self, number: int, rerun: bool) -> Training:
        """Raises InputError if the trial's settings make no config."""
        settings = self.trials[number].settings
        # Another version of Optuna may propose other settings for a trial that was cut short.
        checksum = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()
        seeds = self.plan.seeds(rerun)
        config = self.plan.with_settings({**settings, **_UNWATCHED, "seeds": list(seeds)})
        return Training(self._runs(number, rerun) / checksum[:8], config, self.plan.tune.episodes, seeds[0])

    def measure(self, number: int, rerun: bool, batched: Batched | None) -> None:
        self.plan.check_unchanged()
        outcome = _measure(self, number, rerun, batched)
        self.journal.add(self.plan, number, rerun, outcome)
        name = self.plan.trial_name(number, rerun)
        if outcome.score is None:
            say(f"warning: {name} failed: {outcome.error}")
        else:
            say(f"{name} scored {spelled(outcome.score)}.")

    def _runs(self, number: int, rerun: bool) -> Path:
        return self.journal.folder / RUNS / self.plan.trial_name(number, rerun)


class SearchCell(Cell):
    search: Search
    needs: Sequence["Trial"]

    def is_ready(self) -> bool:
        return all(self.search.outcome(trial.number) for trial in self.needs)

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, "agent": self.search.plan.config.agent.name, "after": len(self.needs)}


class Trial(SearchCell):
    def __init__(self, search: Search, number: int) -> None:
        self.search = search
        self.number = number
        self.name = search.plan.trial_name(number, rerun=False)

    @functools.cached_property
    def needs(self) -> Sequence["Trial"]:  # type: ignore[override]
        tune = self.search.plan.tune
        if self.number < tune.random_trials:
            return []
        return self.search.trials[: max(tune.random_trials, self.number - tune.parallel + 1)]

    @functools.cached_property
    def settings(self) -> dict[str, Any]:
        """Those of a trial that still runs elsewhere are worked out here too, so that none is repeated."""
        if outcome := self.search.outcome(self.number):
            return outcome.settings
        known = [outcome for trial in self.needs if (outcome := self.search.outcome(trial.number))]
        taken = [trial.settings for trial in self.search.trials[: self.number]]
        return _propose(self.search.plan, known, taken)

    def status(self) -> Status:
        return self.search.status(self.number, rerun=False)

    def training(self) -> Training | None:
        self.search.plan.check_unchanged()
        if any(earlier.settings == self.settings for earlier in self.search.trials[: self.number]):
            return None
        return self.search.training(self.number, rerun=False)

    def run(self) -> None:
        search = self.search
        # A space may have fewer settings than trials, and the same seeds would give the same score.
        for earlier in map(search.outcome, range(self.number)):
            if earlier and earlier.settings == self.settings:
                search.journal.add(
                    search.plan, self.number, False, earlier.model_copy(update={"cpu_seconds": 0.0})
                )
                return
        search.measure(self.number, rerun=False, batched=self.batched)


class Rerun(SearchCell):
    """It is kept under its trial's number, so that it still counts when more trials change the ranks."""

    def __init__(self, search: Search, rank: int) -> None:
        self.search = search
        self.rank = rank
        self.name = f"{search.plan.name}-finalist-{rank}"
        self.needs = search.trials

    def status(self) -> Status:
        if (finalists := self.search.finalists()) is None:
            return "waiting"
        return (
            self.search.status(finalists[self.rank], rerun=True) if self.rank < len(finalists) else "finished"
        )

    def training(self) -> Training:
        self.search.plan.check_unchanged()
        return self.search.training(self._number(), rerun=True)

    def run(self) -> None:
        self.search.measure(self._number(), rerun=True, batched=self.batched)

    def _number(self) -> int:
        finalists = self.search.finalists()
        assert finalists
        return finalists[self.rank]


def all_cells(searches: Sequence[Search]) -> list[SearchCell]:
    """The agents take turns, so that a cell comes after all that it needs, and more trials move no trial."""
    turns = zip(*([*search.trials, *search.reruns] for search in searches), strict=True)
    return [cell for turn in turns for cell in turn]


def finish(searches: Sequence[Search], only: int | None, together: int | None) -> None:
    """Runs every cell, or one and those that it needs. Waits for any of them that another process holds."""
    cells = all_cells(searches)
    wanted = cells if only is None else [*cells[only].needs, cells[only]]
    # One agent at a time, since its trials share their compiled programs.
    ordered = sorted(wanted, key=lambda cell: searches.index(cell.search))
    indices = {cell: index for index, cell in enumerate(cells)}
    waited_for = None
    while True:
        surveyed = survey(cells)
        states = [surveyed[indices[cell]] for cell in ordered]
        run_together(states, searches[0].journal.folder, together)
        raise_failure([state for state in states if not isinstance(state.error, InUse)])
        if all(state.status == "finished" for state in states):
            return
        held = next((state for state in states if state.error), None)
        if held and held.cell is not waited_for:
            say(f"Waiting for another process: {held.error}")
            waited_for = held.cell
        time.sleep(WAITING_SECONDS)


def trained_returns(folder: Path, config: TrainConfig, episodes: int, episode_seed: int) -> np.ndarray:
    """[seeds, episodes]. A run that was cut short goes on from its checkpoint."""
    from dczero.runs.trained import train_in

    returns, _ = train_in(folder, config).episode_returns(episodes, episode_seed)
    return np.array(list(returns.values()), np.float64)


def _propose(plan: SearchPlan, known: Sequence[Outcome], taken: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The settings of the trial after those `taken`. Without any outcome they are drawn at random."""
    if not taken:
        return plan.own_settings
    seed = zlib.crc32(repr((plan.tune.sampler_seed, len(taken))).encode())
    study = optuna.create_study(
        direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=1)
    )
    for outcome in known:
        # A failure counts as the worst of scores, which steers the search away from it.
        trial = as_trial(plan.space, outcome.settings, -math.inf if outcome.score is None else outcome.score)
        if len(trial.params) == len(plan.space):
            study.add_trial(trial)
    for attempt in range(1, _ASKS + 1):
        settings = as_settings(plan.space, study.ask(distributions(plan.space)).params)
        if settings not in taken:
            break
        study.sampler = optuna.samplers.RandomSampler((seed + attempt) % 2**32)
    return settings


def _measure(search: Search, number: int, rerun: bool, batched: Batched | None) -> Outcome:
    """What the settings cause is an outcome. What the machine or the folder causes is raised."""
    started = time.process_time() - (batched.cpu_seconds if batched else 0)
    seeds = search.plan.seeds(rerun)
    outcome = Outcome(settings=search.trials[number].settings)
    try:
        if batched:
            returns = np.array(list(batched.tested.returns.values()), np.float64)
        else:
            returns = trained_returns(*search.training(number, rerun))
        if not np.isfinite(returns).all():
            raise Diverged("the return is not finite")
    except (Stopped, InUse, Damaged, OSError, MemoryError):
        raise
    except Exception as error:
        # JAX has an error of its own for this, and a check of the user's code may have wrapped it.
        if re.search("RESOURCE_EXHAUSTED|[Oo]ut of memory", str(error)):
            raise OSError(
                "the device ran out of memory; free some, and run the same command again"
            ) from error
        # What follows the semicolon is advice for `dczero train`.
        reason = str(error).partition(";" if isinstance(error, Diverged) else "\n")[0]
        outcome.error = reason[:500] or type(error).__name__
    else:
        score = contrast([returns])
        outcome.score = score.mean
        outcome.half_width = None if math.isnan(score.half_width) else score.half_width
        outcome.seed_scores = dict(zip(seeds, returns.mean(1).tolist(), strict=True))
    outcome.cpu_seconds = round(time.process_time() - started, 1)
    return outcome
