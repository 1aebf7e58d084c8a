"""The training loop, with its evaluations, saves and signals."""

import dataclasses
import signal
import time
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from dczero.core.rollout import Stream
from dczero.core.trainer import Measures, Trainer
from dczero.core.wording import spelled
from dczero.runs import hosts
from dczero.runs.checkpoints import Checkpoint, first_learnt
from dczero.runs.config.train import AGENTS, MUZEROS, TrainConfig
from dczero.runs.metrics import CPU_SECONDS, EPISODES, Tally, with_evaluation
from dczero.runs.terminal import Diverged, Stopped, progress


@dataclasses.dataclass(frozen=True)
class Loop:
    """Each seed plays until it has passed the next mark, and all are evaluated once the slowest has.

    So a seed's rows do not depend on the seeds beside it, although their episodes differ in length.
    """

    trainer: Trainer
    config: TrainConfig
    next_mark: Callable[[int], int]  # the first above that many steps
    save: Callable[[Checkpoint], None]
    signals: list[int]
    start: bytes | None = None  # the weights of `start_from`

    def run(self, label: str, resumed: Checkpoint | None, goal: int) -> tuple[Checkpoint, Measures | None]:
        """The checkpoint at which every seed has `goal` steps, and the evaluation there if one was made."""
        trainer = self.trainer
        evaluation = None
        saved_at = time.monotonic()
        trainer.start_compiling(from_scratch=not resumed)
        if resumed:
            now = resumed._replace(learnt=trainer.place(resumed.learnt))
        else:
            now = Checkpoint(
                -1, first_learnt(self.start, trainer), [], (Tally(0, 0, {}),) * len(trainer.seeds)
            )

        with progress(label, goal) as report:
            while now.iteration < 0 or now.steps < goal:
                mark = self.next_mark(now.steps) if now.rows else 0
                now = self._iterate(now, mark)._replace(iteration=now.iteration + 1)
                evaluation = None
                if now.steps >= mark:
                    evaluation = self.evaluate(now)
                    now = now._replace(
                        rows=with_evaluation(now.rows, trainer.seeds.tolist(), now.tallies, evaluation)
                    )
                overdue = time.monotonic() - saved_at >= self.config.checkpoint.every_seconds
                stopping, overdue = hosts.on_any_host(bool(self.signals), overdue)
                if evaluation or overdue or stopping:
                    self.save(now)
                    saved_at = time.monotonic()
                if stopping and now.steps < goal:
                    message = f"saved at step {now.steps:,}; run the same command to resume"
                    raise Stopped(message, (*self.signals, signal.SIGTERM)[0])
                if now.steps and hosts.is_writer():
                    latest = {row["seed"]: row["eval_return"] for row in now.rows}
                    report(min(now.steps, goal), f"return {spelled(float(np.mean(list(latest.values()))))}")
        return now, evaluation

    def evaluate(self, now: Checkpoint) -> Measures:
        evaluation = self.trainer.evaluate(
            now.learnt.weights, self.config.evaluation.episodes, Stream.MONITORING
        )
        for place, tally in enumerate(now.tallies):
            self._check_finite(
                {name: values[place] for name, values in evaluation.items()}, place, tally.steps
            )
        return evaluation

    def _iterate(self, now: Checkpoint, mark: int) -> Checkpoint:
        """One iteration of each seed that is short of the mark."""
        trainer = self.trainer
        tallies = list(now.tallies)
        if not (active := np.array([tally.steps < mark for tally in tallies])).any():
            return now
        trainer.finish_compiling()
        started = time.process_time()
        learnt, measures = trainer.iterate(now.learnt, [tally.iterations for tally in tallies], active)
        cpu_seconds = (time.process_time() - started) / active.sum()
        played = measures.pop("train_steps")
        for place in np.flatnonzero(active).tolist():
            iterations, steps, before = tallies[place]
            own = {name: float(values[place]) for name, values in measures.items()}
            own[CPU_SECONDS] = before.get(CPU_SECONDS, 0.0) + cpu_seconds
            if lengths_vary(trainer, self.config):
                steps = steps + int(played[place])
                own[EPISODES] = (iterations + 1) * trainer.episodes
            else:
                steps += trainer.steps_per_iteration
            self._check_finite(own, place, steps)
            tallies[place] = Tally(iterations + 1, steps, own)
        return now._replace(learnt=learnt, tallies=tuple(tallies))

    def _check_finite(self, measures: Mapping[str, ArrayLike], place: int, steps: int) -> None:
        """The trainer has refused by now any value of the environment's that is not finite.

        A user's agent may log NaN or keep an infinite bound, so only a weight that is NaN stops it.
        """
        agent = self.config.agent.name
        for name, values in measures.items():
            faulty = ~np.isfinite(values) if agent in AGENTS else np.isnan(values) & (name == "weight_norm")
            if faulty.any():
                seed = self.trainer.seeds[place]
                rate = "optimizer.learning_rate" if agent in MUZEROS else "learning rate"
                raise Diverged(
                    f"{name} is not finite at step {steps:,} of seed {seed}; the last good checkpoint is "
                    f"kept. Try a lower {rate}, in another --out"
                )


def lengths_vary(trainer: Trainer, config: TrainConfig) -> bool:
    """Whether iterations may count for unequal numbers of steps."""
    return trainer.env.spec.terminates and not config.actor.count_padding
