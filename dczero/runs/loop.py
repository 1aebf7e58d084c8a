"""The training loop, with its evaluations, saves and signals."""

import dataclasses
import signal
import time
from collections.abc import Callable

import numpy as np

from dczero.config.train import AGENTS, MUZEROS, TrainConfig
from dczero.keys import Stream
from dczero.runs import hosts
from dczero.runs.checkpoints import Checkpoint
from dczero.runs.metrics import CPU_SECONDS, metric_rows
from dczero.runs.starting_weights import first_learnt
from dczero.runs.stopping import Diverged, Stopped
from dczero.runs.terminal import progress
from dczero.trainer import Measures, Trainer


@dataclasses.dataclass(frozen=True)
class Loop:
    trainer: Trainer
    config: TrainConfig
    evaluates: Callable[[int], bool]  # whether it does so after that iteration
    save: Callable[[Checkpoint], None]
    signals: list[int]
    start: bytes | None = None  # the weights of `start_from`

    def run(
        self, label: str, resumed: Checkpoint | None, iterations: int
    ) -> tuple[Checkpoint, Measures | None]:
        """The last checkpoint, and the evaluation there if one was made."""
        trainer, stride, seeds = self.trainer, self.trainer.steps_per_iteration, self.trainer.seeds.tolist()
        reached, rows = (resumed.iteration, resumed.rows) if resumed else (-1, [])
        trainer.start_compiling(from_scratch=not resumed)
        learnt = trainer.place(resumed.learnt) if resumed else first_learnt(self.start, trainer)
        evaluation, saved_at = None, time.monotonic()
        training: Measures = {}
        cpu_seconds = rows[-1].get(CPU_SECONDS, 0.0) if rows else 0.0

        with progress(label, iterations * stride) as report:
            for iteration in range(reached + 1, iterations + 1):
                steps, evaluation = iteration * stride, None
                if iteration > 0:
                    if not training:
                        trainer.finish_compiling()
                    started = time.process_time()
                    learnt, training = trainer.iterate(learnt, iteration - 1)
                    cpu_seconds += (time.process_time() - started) / len(seeds)
                    self.check_finite(training, steps)
                if self.evaluates(iteration):
                    evaluation = self.evaluate(learnt.weights, steps)
                    added = metric_rows(seeds, steps, evaluation, training)
                    rows = rows + [row | {CPU_SECONDS: cpu_seconds} for row in added]
                overdue = time.monotonic() - saved_at >= self.config.checkpoint.every_seconds
                stopping, overdue = hosts.on_any_host(bool(self.signals), overdue)
                if evaluation or overdue or stopping:
                    self.save(Checkpoint(iteration, learnt, rows))
                    saved_at = time.monotonic()
                if stopping and iteration < iterations:
                    message = f"saved at step {steps:,}; run the same command to resume"
                    raise Stopped(message, (*self.signals, signal.SIGTERM)[0])
                if iteration > 0 and hosts.is_writer():
                    report(
                        steps, f"return {np.mean([row['eval_return'] for row in rows[-len(seeds) :]]):.2f}"
                    )
        return Checkpoint(iterations, learnt, rows), evaluation

    def evaluate(self, weights: object, steps: int) -> Measures:
        evaluation = self.trainer.evaluate(weights, self.config.evaluation.episodes, Stream.MONITORING)
        self.check_finite(evaluation, steps)
        return evaluation

    def check_finite(self, measures: Measures, steps: int) -> None:
        """The trainer has refused by now any value of the environment's that is not finite.

        A user's agent may log NaN or keep an infinite bound, so only a weight that is NaN stops it.
        """
        agent = self.config.agent.name
        for name, values in measures.items():
            faulty = ~np.isfinite(values) if agent in AGENTS else np.isnan(values) & (name == "weight_norm")
            if faulty.any():
                seed = self.trainer.seeds[np.argwhere(faulty)[0, 0]]
                rate = "optimizer.learning_rate" if agent in MUZEROS else "learning rate"
                raise Diverged(
                    f"{name} is not finite at step {steps:,} of seed {seed}; the last good checkpoint is "
                    f"kept. Try a lower {rate}, in another --out"
                )
