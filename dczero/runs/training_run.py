"""A training run from its start, or from its last checkpoint, to its finish."""

import contextlib
import json
import math
import os
import shutil
import sys
import zlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax

from dczero.core.rollout import Stream
from dczero.core.trainer import Trainer
from dczero.core.wording import counted
from dczero.runs import hosts, run_folder
from dczero.runs.building import agent_maker, build_trainer, trainer_for
from dczero.runs.checkpoints import Checkpoint, inherited_weights, restore_checkpoint, save_checkpoint
from dczero.runs.comparison import compare, reference_returns
from dczero.runs.config.loading import dump_config
from dczero.runs.config.train import TrainConfig
from dczero.runs.env_building import build_env
from dczero.runs.env_source import describe_spec, env_name
from dczero.runs.folder import Damaged, claim_folder
from dczero.runs.launch import Launch
from dczero.runs.loop import Loop, lengths_vary
from dczero.runs.metrics import Callback
from dczero.runs.recorder import published_steps, recording
from dczero.runs.terminal import deferred_signals, say
from envs.dcmdp import Environment
from envs.errors import InputError

_ADDING = "adding-seeds"


def run_training(
    launch: Launch, callbacks: Sequence[Callback] = (), signals: list[int] | None = None
) -> tuple[dict[str, Any], Environment, Trainer]:
    """The final comparison with the references, and what was built for it, which is compiled by then.

    Another thread can stop the run by adding to `signals`.
    """
    signals = [] if signals is None else signals
    folder = launch.folder
    config = launch.config
    env = build_env(config.env, launch.source, run_folder.upgrade(folder).began_before_release_4())
    make_agent = run_folder.upgrade(folder).agent_maker(agent_maker(env, launch.agent_code))
    trainer = build_trainer(config, env, make_agent, learns=True)
    if launch.start and not run_folder.has_begun(folder):
        inherited_weights(launch.start, trainer)  # refuses those that do not fit before anything is written
    # Before training, so that a fault in a reference does not waste a run.
    references = reference_returns(env, config.evaluation.episodes, Stream.MONITORING)
    if not run_folder.has_begun(folder):
        if hosts.is_writer():
            say("A first run waits for the compiler.")
        # Refuses a run that does not fit in memory before anything is written.
        trainer.start_compiling(from_scratch=True)
        trainer.finish_compiling()

    with contextlib.ExitStack() as stack:
        stack.enter_context(deferred_signals(signals))
        if hosts.is_writer():
            stack.enter_context(claim_folder(folder, run_folder.KIND))
            # Another process may have used the folder since the caller looked.
            run_folder.check_resumable(folder, config)
        resumed = _resume(launch, trainer)
        if hosts.is_writer():
            _announce(launch, trainer, resumed)
        old_rows = resumed.rows if resumed else []
        if resumed:
            resumed = _with_all_seeds(launch, env, trainer, resumed, signals)
        recorder = stack.enter_context(
            recording(launch, resumed.steps if resumed else 0, callbacks, old_rows)
        )
        if resumed:
            recorder.publish(resumed)
        loop = Loop(trainer, config, partial(_next_mark, config), recorder.save, signals, launch.start)
        last, evaluation = loop.run("training", resumed, _goal(config, trainer))
        returns = (evaluation or loop.evaluate(last))["return"]
        results = {"steps": last.steps} | compare(
            env, references, dict(zip(config.seeds, returns, strict=True))
        )
        if config.env.fit:
            from dczero.logs.prediction import actor_of, predict_returns

            weights = hosts.to_host(last.learnt.weights)
            results |= predict_returns(env, config.evaluation.episodes, 0, actor_of(trainer), weights)
        recorder.finish(last.rows, results)
    return results, env, trainer


def join_hosts(
    coordinator: str | None, processes: int | None, process_id: int | None, finished: bool
) -> bool:
    """Whether this is the host that writes. What is not given is found through Slurm, MPI or the TPU."""
    # gloo, which joins CPU hosts, greets on standard output. That is kept for our results.
    sys.stdout = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    # It would swallow a SIGTERM that comes before the run sets its own handler.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(coordinator, processes, process_id)
    except ValueError as error:
        raise InputError(f"cannot join the other hosts ({error}); see --coordinator in --help") from None
    remedy = "only one finds the run finished, and all must see the same --out"
    hosts.check_hosts_agree("checkpoint", bytes([finished]), remedy)
    return hosts.is_writer()


def _goal(config: TrainConfig, trainer: Trainer) -> int:
    stride = 1 if lengths_vary(trainer, config) else trainer.steps_per_iteration
    return math.ceil(config.steps / stride) * stride


def _next_mark(config: TrainConfig, steps: int) -> int:
    every = config.evaluation.every
    return min(config.steps, (steps // every + 1) * every)


def restore(folder: Path, trainer: Trainer, config: TrainConfig) -> Checkpoint | None:
    return restore_checkpoint(folder, trainer.shapes(), config, trainer)


def _resume(launch: Launch, trainer: Trainer) -> Checkpoint | None:
    """The checkpoint that every host has. Without one, a run that has results does not start over."""
    folder = launch.folder
    checkpoints = launch.folder / run_folder.CHECKPOINTS
    resumed = None
    try:
        resumed = restore(checkpoints, trainer, launch.config)
    finally:
        # Also on a host that has failed, for which the others would wait.
        found = json.dumps([dump_config(launch.config), resumed and (resumed.iteration, resumed.rows)])
        remedy = f"all must run the same command, and see the same {checkpoints}"
        hosts.check_hosts_agree("config and checkpoint", found.encode(), remedy)
    if not (hosts.is_writer() and run_folder.has_begun(folder)):
        return resumed
    if not resumed and (lost := run_folder.damaged_files(folder)):
        raise Damaged(
            folder / lost[0], f"{checkpoints} has nothing to write it anew from, so choose another --out"
        )
    if not resumed and (steps := published_steps(folder)):
        raise InputError(
            f"{checkpoints} is missing or empty, so the run cannot go on from step {steps:,}, and starting "
            "over would overwrite its results; choose another --out"
        )
    run_folder.upgrade(folder).keep_old_weights(folder / run_folder.WEIGHTS, launch.config)
    return resumed


def _with_all_seeds(
    launch: Launch, env: Environment, trainer: Trainer, resumed: Checkpoint, signals: list[int]
) -> Checkpoint:
    """Seeds that the checkpoint lacks are trained up to it, with checkpoints of their own, and join it."""
    config = launch.config
    checkpoints = launch.folder / run_folder.CHECKPOINTS
    if not (added := tuple(seed for seed in config.seeds if seed not in resumed.seeds)):
        return resumed.with_seeds(config.seeds)
    beside = trainer_for(trainer.agent, env, config.model_copy(update={"seeds": added}))
    own = checkpoints / _ADDING / f"{resumed.iteration}-{zlib.crc32(repr(added).encode())}"
    goal = resumed.steps
    evaluated = {int(row["step"]) for row in resumed.rows}
    if lengths_vary(trainer, config):
        # They join at the last mark that the others have passed.
        goal = config.steps if goal >= config.steps else goal - goal % config.evaluation.every

    def next_mark(steps: int) -> int:
        if lengths_vary(trainer, config):
            return _next_mark(config, steps)
        return min((mark for mark in evaluated if mark > steps), default=goal + 1)

    def save(checkpoint: Checkpoint) -> None:
        learnt = hosts.to_host(checkpoint.learnt)
        if hosts.is_writer():
            save_checkpoint(own, checkpoint._replace(learnt=learnt), config)

    started = restore(own, beside, config)
    hosts.check_hosts_agree("checkpoint", repr(started and started.iteration).encode(), f"see {own}")
    loop = Loop(beside, config, next_mark, save, signals, launch.start)
    caught_up, _ = loop.run(f"adding {counted(len(added), 'seed')}", started, goal)
    joined = resumed.with_seeds(config.seeds, caught_up._replace(learnt=hosts.to_host(caught_up.learnt)))
    if hosts.is_writer():
        save_checkpoint(checkpoints, joined, config)
        shutil.rmtree(checkpoints / _ADDING)
    return joined


def _announce(launch: Launch, trainer: Trainer, resumed: Checkpoint | None) -> None:
    config = launch.config
    goal = _goal(launch.config, trainer)
    iterations = f" in {counted(goal // trainer.steps_per_iteration, 'iteration')}"
    iterations = "" if lengths_vary(trainer, config) else iterations
    seeds = f"{len(config.seeds)} seeds" if len(config.seeds) > 1 else f"seed {config.seeds[0]}"
    say(
        f"Training {config.agent.label} on {env_name(config.env)} ({describe_spec(trainer.env.spec)}): "
        f"{seeds}, {counted(goal, 'step')} a seed{iterations}.\n"
        f"Device: {hosts.describe_devices()}. Output: {launch.folder}."
    )
    if resumed:
        say(f"Resuming at step {resumed.steps:,}.")
    elif config.start_from:
        say(f"Starting from the weights of {config.start_from}.")
