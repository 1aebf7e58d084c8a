"""The training loop of one run, or of a batch of runs, with its evaluations, saves and signals."""

import dataclasses
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from dczero.core.rollout import Stream
from dczero.core.trainer import Learnt, Measures, Trainer
from dczero.core.wording import spelled
from dczero.runs import hosts
from dczero.runs.checkpoints import Checkpoint, first_learnt
from dczero.runs.config.train import AGENTS, MUZEROS, TrainConfig
from dczero.runs.metrics import CPU_SECONDS, EPISODES, Tally, with_evaluation
from dczero.runs.terminal import Diverged, Stopped, progress

_IN_THE_LOOP = Learnt(None, None)  # stands for a run's part of what is on the devices


@dataclasses.dataclass(eq=False)
class Course:
    """A run on its way to the checkpoint at which every seed has `goal` steps."""

    trainer: Trainer  # of this run alone
    config: TrainConfig
    goal: int
    next_mark: Callable[[int], int]  # the first above that many steps
    save: Callable[[Checkpoint], None]
    resumed: dataclasses.InitVar[Checkpoint | None]
    start: bytes | None  # the weights of `start_from`
    evaluation: Measures | None = None  # if one was made at `now`
    diverged: Diverged | None = None

    def __post_init__(self, resumed: Checkpoint | None) -> None:
        self.now = resumed or Checkpoint(-1, _IN_THE_LOOP, [], (Tally(0, 0, {}),) * len(self.config.seeds))

    @property
    def is_new(self) -> bool:
        return self.now.iteration < 0

    @property
    def is_going(self) -> bool:
        return not self.diverged and (self.is_new or self.now.steps < self.goal)


class Loop:
    """Each seed plays until it has passed its run's next mark, and the run is evaluated once its slowest has.

    So a seed's rows depend neither on the seeds nor on the runs beside it, although their episodes differ in
    length. `trainer` has the seeds of all `courses`, in order. Those of a run that has ended stay in its
    programs, so that nothing compiles again, and what becomes of them is ignored.
    """

    def __init__(self, trainer: Trainer, courses: Sequence[Course], signals: list[int]) -> None:
        self.trainer = trainer
        self.courses = courses
        self.signals = signals
        self._config = courses[0].config  # for the agent's name and the evaluations' size, which all share
        self._places: dict[Course, slice] = {}
        first = 0
        for course in courses:
            self._places[course] = slice(first, first + len(course.config.seeds))
            first += len(course.config.seeds)

    def run(self, label: str) -> list[Course]:
        """Those that have reached their goal. If all have diverged, that is raised."""
        saved_at = time.monotonic()
        every_seconds = min(course.config.checkpoint.every_seconds for course in self.courses)
        goal = max(course.goal for course in self.courses)
        learnt = self._first_learnt()
        with progress(label, goal) as report:
            while going := [course for course in self.courses if course.is_going]:
                if due := [course for course in going if course.is_new]:
                    moved = due  # their first evaluation comes before any training
                else:
                    moved = going
                    marks = {course: course.next_mark(course.now.steps) for course in going}
                    learnt = self._iterate(learnt, marks)
                    due = [course for course, mark in marks.items() if course.now.steps >= mark]
                for course in moved:
                    course.now = course.now._replace(iteration=course.now.iteration + 1)
                    course.evaluation = None
                self._evaluate(learnt.weights, due)

                overdue = time.monotonic() - saved_at >= every_seconds
                stopping, overdue = hosts.on_any_host(bool(self.signals), overdue)
                # A batch would spend much of its time on writing every run's replay at every evaluation.
                if overdue or stopping or (due and len(self.courses) == 1):
                    self._save(learnt, going)
                    saved_at = time.monotonic()
                else:
                    self._save(learnt, [course for course in going if not course.is_going])
                steps = min(course.now.steps for course in self._sound())
                if stopping and any(course.is_going for course in going):
                    message = f"saved at step {steps:,}; run the same command to resume"
                    raise Stopped(message, (*self.signals, signal.SIGTERM)[0])
                if steps and hosts.is_writer():
                    report(min(steps, goal), f"return {spelled(self._latest_return())}")
        return self._sound()

    def play_last_weights(self, episodes: int, stream: Stream, seed: int = 0) -> dict[Course, Measures]:
        """After `run`, an evaluation of each run that has reached its goal."""

        def weights_of(course: Course) -> Any:
            if not course.diverged:
                return course.now.learnt.weights
            return jax.tree.map(
                lambda part: np.zeros(part.shape, part.dtype), course.trainer.shapes().weights
            )

        weights = self.trainer.place(_joined([weights_of(course) for course in self.courses]))
        return self._play(weights, self._sound(), episodes, stream, seed)

    def _sound(self) -> list[Course]:
        """Those that have not diverged. There is at least one, or this raises."""
        if all(errors := [course.diverged for course in self.courses]):
            raise next(filter(None, errors))
        return [course for course in self.courses if not course.diverged]

    def _latest_return(self) -> float:
        latest = {(each, row["seed"]): row["eval_return"] for each in self._sound() for row in each.now.rows}
        return float(np.mean(list(latest.values())))

    def _first_learnt(self) -> Learnt:
        plain = [course for course in self.courses if course.is_new and not course.start]
        self.trainer.start_compiling(from_scratch=bool(plain))
        if len(plain) == len(self.courses):
            return self.trainer.init()
        fresh = hosts.to_host(self.trainer.init()) if plain else None
        parts = []
        for course in self.courses:
            if course in plain:
                parts.append(self._part(fresh, course))
            elif course.is_new:
                parts.append(hosts.to_host(first_learnt(course.start, course.trainer)))
            else:
                parts.append(course.now.learnt)
        return self.trainer.place(_joined(parts))

    def _iterate(self, learnt: Learnt, marks: Mapping[Course, int]) -> Learnt:
        """One iteration of each seed that is short of its run's mark."""
        trainer = self.trainer
        tallies = [tally for course in self.courses for tally in course.now.tallies]
        active = np.zeros(len(tallies), bool)
        for course, mark in marks.items():
            active[self._places[course]] = [tally.steps < mark for tally in course.now.tallies]
        trainer.finish_compiling()
        started = time.process_time()
        learnt, measures = trainer.iterate(learnt, [tally.iterations for tally in tallies], active)
        cpu_seconds = (time.process_time() - started) / active.sum()
        played = measures.pop("train_steps")
        for course in marks:
            for place in np.flatnonzero(active & self._mask([course])).tolist():
                iterations, steps, before = tallies[place]
                own = {name: float(values[place]) for name, values in measures.items()}
                own[CPU_SECONDS] = before.get(CPU_SECONDS, 0.0) + cpu_seconds
                if lengths_vary(trainer, course.config):
                    steps += int(played[place])
                    own[EPISODES] = (iterations + 1) * trainer.episodes
                else:
                    steps += trainer.steps_per_iteration
                self._check_finite(course, own, trainer.seeds[place], steps)
                tallies[place] = Tally(iterations + 1, steps, own)
            course.now = course.now._replace(tallies=tuple(tallies[self._places[course]]))
        return learnt

    def _evaluate(self, weights: Any, courses: Sequence[Course]) -> None:
        if not (courses := [course for course in courses if not course.diverged]):
            return
        played = self._play(weights, courses, self._config.evaluation.episodes, Stream.MONITORING)
        for course, evaluation in played.items():
            now = course.now
            seeds = course.config.seeds
            for place, (seed, tally) in enumerate(zip(seeds, now.tallies, strict=True)):
                own = {name: values[place] for name, values in evaluation.items()}
                self._check_finite(course, own, seed, tally.steps)
            if not course.diverged:
                course.now = now._replace(rows=with_evaluation(now.rows, seeds, now.tallies, evaluation))
                course.evaluation = evaluation

    def _play(
        self, weights: Any, courses: Sequence[Course], episodes: int, stream: Stream, seed: int = 0
    ) -> dict[Course, Measures]:
        measures = self.trainer.evaluate(weights, episodes, stream, seed, active=self._mask(courses))
        return {course: self._part(measures, course) for course in courses}

    def _save(self, learnt: Learnt, courses: Sequence[Course]) -> None:
        """Every host must call this: what was learnt is gathered from all."""
        if not (courses := [course for course in courses if not course.diverged]):
            return
        learnt = hosts.to_host(learnt)
        for course in courses:
            checkpoint = course.now._replace(learnt=self._part(learnt, course))
            course.save(checkpoint)
            course.now = checkpoint._replace(learnt=_IN_THE_LOOP) if course.is_going else checkpoint

    def _mask(self, courses: Sequence[Course]) -> np.ndarray:
        mask = np.zeros(len(self.trainer.seeds), bool)
        for course in courses:
            mask[self._places[course]] = True
        return mask

    def _part(self, tree: Any, course: Course) -> Any:
        """Of a batch it is a copy, which does not keep the other runs' arrays in memory."""
        if len(self.courses) == 1:
            return tree
        return jax.tree.map(lambda part: part[self._places[course]].copy(), tree)

    def _check_finite(self, course: Course, measures: Mapping[str, ArrayLike], seed: int, steps: int) -> None:
        """The trainer has refused by now any value of the environment's that is not finite.

        A user's agent may log NaN or keep an infinite bound, so only a weight that is NaN stops it.
        """
        agent = self._config.agent.name
        for name, values in measures.items():
            faulty = ~np.isfinite(values) if agent in AGENTS else np.isnan(values) & (name == "weight_norm")
            if faulty.any() and not course.diverged:
                rate = "optimizer.learning_rate" if agent in MUZEROS else "learning rate"
                course.diverged = Diverged(
                    f"{name} is not finite at step {steps:,} of seed {seed}; the last good checkpoint is "
                    f"kept. Try a lower {rate}, in another --out"
                )


def _joined(trees: Sequence[Any]) -> Any:
    return trees[0] if len(trees) == 1 else jax.tree.map(lambda *parts: np.concatenate(parts), *trees)


def lengths_vary(trainer: Trainer, config: TrainConfig) -> bool:
    """Whether iterations may count for unequal numbers of steps."""
    return trainer.env.spec.terminates and not config.actor.count_padding
