"""Runs that differ only in their seeds and numbers, trained and tested as one batch."""

import contextlib
import hashlib
import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from dczero.core.programs import device_memory
from dczero.core.rollout import Stream
from dczero.core.trainer import Trainer
from dczero.runs.comparison import reference_returns
from dczero.runs.env_source import source_files
from dczero.runs.terminal import Stopped
from dczero.runs.trained import Run
from dczero.runs.training_run import TrainingRun, train_as_one
from envs.errors import InputError
from envs.machine import total_memory

# Of the memory. A checkpoint copies all that was learnt to the host, and resuming needs it there twice.
MEMORY_SHARE = 0.5
References = dict[str, np.ndarray]  # the returns of each, [episodes]


class Tested(NamedTuple):
    """A finished run, with what `Run.episode_returns` gives."""

    run: Run
    returns: dict[int, np.ndarray]
    references: References


def likeness(run: TrainingRun) -> Hashable:
    """Equal for runs that can share a batch. A user's agent, or one that reads a fit, shares none."""
    agent, env = run.trainer.templates
    config = run.launch.config
    sizes = config.steps, config.actor.episodes, config.evaluation.episodes
    return agent.identity or id(run), env.identity or _environment(run), sizes, config.compiler


def _environment(run: TrainingRun) -> Hashable:
    files = source_files(run.launch.source)
    checksums = tuple(hashlib.sha256(content).digest() for content in files.values())
    return run.launch.config.env.model_dump_json(), checksums


class Batch:
    """Of runs with one `likeness`. Its programs compile in the background from the moment that it is made."""

    def __init__(self, runs: Sequence[TrainingRun]) -> None:
        self.runs = runs
        self._episodes = runs[0].launch.config.evaluation.episodes
        self.trainer = Trainer.stacked([run.trainer for run in runs], self._episodes)
        with contextlib.suppress(InputError):  # for its size, which `parts_needed` answers
            self.trainer.start_compiling(from_scratch=True)

    def parts_needed(self) -> int:
        """Into how many it must be split to fit in memory. Waits for the compiler."""
        room = MEMORY_SHARE * min(device_memory(), total_memory() / self.trainer.mesh.size)
        try:
            self.trainer.check_state_fits()
            return math.ceil(self.trainer.memory_needed() / room)
        except InputError:  # one program alone is too large
            return 2

    def train(
        self, test_episodes: int, test_seed: int, known: dict[Hashable, References]
    ) -> dict[TrainingRun, Tested]:
        """Finishes the runs that do not diverge, and tests them if there are `test_episodes`.

        `known` keeps the references' returns, which many runs share, from one batch to the next.
        """

        def references(run: TrainingRun, episodes: int, stream: Stream, seed: int) -> References:
            key = _environment(run), episodes, stream, seed
            if key not in known:
                known[key] = reference_returns(run.env, episodes, stream, seed)
            return known[key]

        monitored = {run: references(run, self._episodes, Stream.MONITORING, 0) for run in self.runs}
        loop = train_as_one(self.trainer, monitored)
        if loop.signals:  # too late to stop the training
            raise Stopped("run the same command to go on", loop.signals[0])
        played = loop.play_last_weights(test_episodes, Stream.TESTING, test_seed) if test_episodes else {}
        tested = {}
        for run, course in zip(self.runs, loop.courses, strict=True):
            if course in played:
                finished = Run(run.launch.folder, _built=(run.env, run.trainer))
                returns = dict(zip(course.config.seeds, played[course]["return"], strict=True))
                of_references = references(run, test_episodes, Stream.TESTING, test_seed)
                tested[run] = Tested(finished, returns, of_references)
        return tested
