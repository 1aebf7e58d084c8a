"""A training run from start, or from its last checkpoint, to finish."""

import contextlib
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from dczero.config.train import TrainConfig
from dczero.runs import hosts, run_folder
from dczero.runs.checkpoints import Checkpoint, Row, restore_checkpoint
from dczero.runs.comparison import compare, reference_returns
from dczero.runs.env_source import Source, build_env, describe_spec, env_name
from dczero.runs.folder import claim_folder
from dczero.runs.memory import check_memory
from dczero.runs.metrics import metric_rows
from dczero.runs.recorder import Recorder, recording
from dczero.runs.stopping import Diverged, Stopped, deferred_signals
from dczero.runs.terminal import progress, say
from dczero.training.keys import Stream
from dczero.training.trainer import Trainer


def run_training(trainer: Trainer, source: Source, folder: Path) -> dict[str, Any]:
    """Returns the final comparison with the references."""
    check_memory(trainer)
    config, stride = trainer.config, trainer.learner.steps_per_iteration
    iterations = -(-config.steps // stride)

    with contextlib.ExitStack() as stack:
        signals = stack.enter_context(deferred_signals())
        if hosts.is_writer():
            stack.enter_context(claim_folder(folder, run_folder.KIND))
            # Another process may have used the folder since the caller looked.
            run_folder.check_resumable(folder, config)
            _announce(trainer, folder, iterations)
        resumed = restore_checkpoint(folder / run_folder.CHECKPOINTS, trainer.state_shapes())
        done = resumed.iteration * stride if resumed else 0
        recorder = stack.enter_context(recording(folder, config, source, done))
        if resumed:
            say(f"Resuming at step {done:,}.")
            recorder.publish(resumed, done)
            resumed = resumed._replace(state=trainer.place(resumed.state))
        with progress("training", iterations * stride) as report:
            rows, returns = _iterate(trainer, recorder, resumed, iterations, signals, report)
        references = reference_returns(trainer.env, config.evaluation.episodes, Stream.MONITORING)
        results = {"steps": iterations * stride} | compare(
            references, dict(zip(config.seeds, returns, strict=True))
        )
        recorder.finish(rows, results)
    return results


def build_trainer(config: TrainConfig, source: Source) -> Trainer:
    hosts.use_compilation_cache()
    return Trainer(config, build_env(config.env, source))


def _iterate(
    trainer: Trainer,
    recorder: Recorder,
    resumed: Checkpoint | None,
    iterations: int,
    signals: list[int],
    report: Callable[[int, str], None],
) -> tuple[list[Row], np.ndarray]:
    """The loop of Algorithm 3. Gives the metrics and the last returns, [seeds, episodes]."""
    config, stride = trainer.config, trainer.learner.steps_per_iteration
    every = config.evaluation.every
    reached, state, rows = resumed or (-1, trainer.init(), [])
    evaluation, saved_at = None, time.monotonic()
    training: dict[str, np.ndarray] = {}

    for iteration in range(reached + 1, iterations + 1):
        steps = iteration * stride
        if iteration > 0:
            state, training = trainer.iterate(state, iteration - 1)
            _check_finite(training, config.seeds, steps)
        evaluating = iteration in (0, iterations) or steps // every > (steps - stride) // every
        if evaluating:
            evaluation = trainer.evaluate(state.weights, config.evaluation.episodes, Stream.MONITORING)
            _check_finite(evaluation, config.seeds, steps)
            rows = rows + metric_rows(config.seeds, steps, evaluation, training)
        overdue = time.monotonic() - saved_at >= config.checkpoint.every_seconds
        stopping, overdue = hosts.on_any_host(bool(signals), overdue)
        if evaluating or overdue or stopping:
            recorder.save(Checkpoint(iteration, state, rows), steps)
            saved_at = time.monotonic()
        if stopping and iteration < iterations:
            raise Stopped(
                f"saved at step {steps:,}; run the same command to resume", (*signals, signal.SIGTERM)[0]
            )
        if iteration > 0 and hosts.is_writer():
            report(steps, f"return {np.mean([row['eval_return'] for row in rows[-len(config.seeds) :]]):.2f}")

    evaluation = evaluation or trainer.evaluate(state.weights, config.evaluation.episodes, Stream.MONITORING)
    return rows, evaluation["return"]


def _check_finite(measures: dict[str, np.ndarray], seeds: tuple[int, ...], steps: int) -> None:
    for name, values in measures.items():
        if not np.isfinite(values).all():
            seed = seeds[np.argwhere(~np.isfinite(values))[0, 0]]
            raise Diverged(
                f"{name} is not finite at step {steps:,} of seed {seed}; the last good checkpoint is kept. "
                "Try a lower optimizer.learning_rate, in another --out"
            )


def _announce(trainer: Trainer, folder: Path, iterations: int) -> None:
    config, spec = trainer.config, trainer.env.spec
    seeds = f"{len(config.seeds)} seeds" if len(config.seeds) > 1 else f"seed {config.seeds[0]}"
    say(
        f"Training {config.agent.label} on {env_name(config.env)} ({describe_spec(spec)}): {seeds}, "
        f"{iterations * trainer.learner.steps_per_iteration:,} steps a seed in {iterations:,} iterations.\n"
        f"Device: {hosts.describe_devices()}. Output: {folder}. The first iteration waits for the compiler."
    )
