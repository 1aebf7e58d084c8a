"""Cells in one batch. A CPU's seeds take turns, so there a run has the same bytes in a batch as alone."""

import itertools
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from jax import default_backend

from dczero.cli.main import main
from dczero.core import programs
from dczero.core.programs import sharing_programs
from dczero.core.trainer import Trainer
from dczero.experiments import together
from dczero.experiments.grid import Point
from dczero.experiments.runner import lock_of, survey
from dczero.experiments.studies import paper
from dczero.experiments.studies.study import Study, StudyFolder, read_results
from dczero.experiments.studies.training import RunCell, RunPlan
from dczero.experiments.sweep import SweepCell, run_sweep
from dczero.runs import batch, recorder
from dczero.runs.config.loading import load_config
from dczero.runs.config.train import TrainConfig
from dczero.runs.folder import claim_folder, hold_lock
from dczero.runs.launch import Launch
from dczero.runs.loop import Loop
from dczero.runs.training_run import TrainingRun
from envs import Environment, machine
from envs.movielens import MovieLensEnv
from envs.tracing import array_bytes

pytestmark = pytest.mark.slow
SMALL = (
    "debug",
    "env.horizon=3",
    "agent.name=ppo",
    "steps=192",
    "evaluation.every=96",
    "evaluation.episodes=32",
)
RATE = "agent.options.learning_rate"


@pytest.fixture(scope="module", autouse=True)
def traced_once():
    with sharing_programs():
        yield


@pytest.fixture(autouse=True)
def batches(as_on_a_cpu, tmp_path, monkeypatch):
    """The number of seeds of each run, for each loop that has begun. There seems to be an accelerator."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(machine, "has_accelerator", lambda: True)
    monkeypatch.setattr(recorder, "draw_learning_curve", lambda *_: None)
    monkeypatch.setattr(MovieLensEnv, "references", Environment.references)  # fewer to trace
    begun, run = [], Loop.run

    def noted(loop, label):
        begun.append([len(course.config.seeds) for course in loop.courses])
        return run(loop, label)

    monkeypatch.setattr(Loop, "run", noted)
    return begun


def assert_same_run(first, second, exactly=True):
    tables = [pd.read_csv(Path(run, "metrics.csv")) for run in (first, second)]
    exactly = exactly and default_backend() == "cpu"
    pd.testing.assert_frame_equal(*tables, check_exact=exactly, rtol=2e-3, atol=1e-4)
    assert len(tables[0]) >= 3 and Path(first, "results.json").is_file()


@pytest.mark.parametrize("leave_rate", [0, 0.3])
def test_stacked_cells_learn_as_they_do_alone_and_one_may_diverge(leave_rate, batches, monkeypatch, capsys):
    monkeypatch.setattr(Trainer, "seeds_take_turns", False)  # as on an accelerator
    small = *SMALL, "seeds=2", f"env.leave_rate={leave_rate}"
    settings = [
        (f"{RATE}=0.05", "env.dynamics=novelty", "evaluation.every=48"),
        (f"{RATE}=1e30",),
        (f"{RATE}=0.01", "env.alpha=0.5"),
    ]
    configs = [load_config(TrainConfig, small[0], [*small[1:], *own]) for own in settings]
    points = [Point({"cell": place}, config, None) for place, config in enumerate(configs)]
    states = survey([SweepCell(point, Path("out")) for point in points])
    run_sweep(states, Path("out"), jobs=None)
    assert batches == [[2, 2, 2], [2]] and "goes on alone" not in capsys.readouterr().err
    assert [state.status for state in states] == ["finished", "failed", "finished"]
    assert "is not finite" in str(states[1].error)
    for place in 0, 2:
        assert main(["train", *small, *settings[place], "--out", str(place)]) == 0
        assert_same_run(f"out/cell={place}", str(place), exactly=False)


def test_a_batch_that_is_cut_short_goes_on_as_a_batch_or_alone(batches, monkeypatch, capsys):
    class Killed(BaseException):
        pass

    sweep = ["sweep", *SMALL, "checkpoint.every_seconds=0", f"{RATE}=0.01,0.02,0.05"]
    assert main([*sweep, "--out", "whole"]) == 0
    saves, save = itertools.count(), recorder.save_checkpoint

    def save_until_killed(*arguments):
        if next(saves) == 4:  # the first run has its second checkpoint, and the others only their first
            raise Killed
        save(*arguments)

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(recorder, "save_checkpoint", save_until_killed)
        main([*sweep, "--out", "cut"])
    assert main(["train", *sweep[1:-1], f"{RATE}=0.05", "--out", f"cut/{RATE}=0.05"]) == 0

    # A new cell joins two that stand at different steps.
    grown = [*sweep[:-1], f"{RATE}=0.01,0.02,0.03,0.05", "--out", "cut"]
    with monkeypatch.context() as patch:
        iterate = Loop._iterate
        patch.setattr(Loop, "_iterate", lambda *given: signal.raise_signal(signal.SIGTERM) or iterate(*given))
        assert main(grown) == 128 + signal.SIGTERM
    assert main(grown) == 0 and batches == [[1, 1, 1], [1, 1, 1], [1], [1, 1, 1], [1, 1, 1]]
    assert "Resuming at step 96" in capsys.readouterr().err
    assert main(["train", *SMALL, f"{RATE}=0.03", "--out", f"whole/{RATE}=0.03"]) == 0
    for rate in 0.01, 0.02, 0.03, 0.05:
        assert_same_run(f"cut/{RATE}={rate}", f"whole/{RATE}={rate}")


def test_a_batch_is_split_to_fit_and_leaves_out_a_cell_that_another_process_holds(batches, monkeypatch):
    monkeypatch.setattr(batch, "device_memory", lambda: 2000 / batch.MEMORY_SHARE)
    monkeypatch.setattr(Trainer, "memory_needed", lambda trainer: 1000 * len(trainer.seeds))
    with claim_folder(Path("out"), "sweep"):
        pass
    held = type("Held", (), {"name": f"{RATE}=0.04"})
    with hold_lock(lock_of(held, Path("out")), "it"):
        assert main(["sweep", *SMALL, f"{RATE}=0.01,0.02,0.03,0.04", "--out", "out"]) == 1
    assert batches == [[1, 1], [1]] and len(list(Path("out").glob("*/results.json"))) == 3


def test_a_batch_whose_weights_alone_are_too_large_is_split_before_it_compiles(monkeypatch):
    config = load_config(TrainConfig, SMALL[0], SMALL[1:])
    runs = [TrainingRun(Launch.checked(Path(name), config)) for name in "abcde"]
    monkeypatch.setattr(programs, "device_memory", lambda: 4 * array_bytes(runs[0].trainer.shapes()))
    assert batch.Batch(runs).parts_needed() == 2


def test_a_study_keeps_of_a_batch_what_it_keeps_of_cells_alone(batches, monkeypatch):
    def cells(folder):
        arguments = [(*SMALL, "seeds=2"), (*SMALL, "env.alpha=0.5", "env.dynamics=novelty")]
        return [RunCell(folder, RunPlan(str(len(each)), "ppo", "PPO", each, 40)) for each in arguments]

    monkeypatch.setitem(paper.STUDIES, "figure2", Study(cells, lambda folder: None))
    assert main(["reproduce", "figure2", "--out", "batch"]) == 0
    assert main(["reproduce", "figure2", "--together", "1", "--out", "alone"]) == 0
    assert batches == [[2, 1], [2], [1]]
    for table in "episodes", "curves":
        both = [read_results(Path(out)).tables[table] for out in ("batch", "alone")]
        both = [each.drop(columns="cpu_seconds", errors="ignore") for each in both]
        pd.testing.assert_frame_equal(*both, check_exact=default_backend() == "cpu", atol=0.011)


def test_a_search_in_batches_has_the_trials_of_one_without(batches):
    sizes = "tune.random_trials=2 tune.finalists=2 tune.rerun_seeds=1 tune.seeds=1 tune.episodes=16"
    command = ["tune", *SMALL, *sizes.split(), "--trials", "4"]
    assert main([*command, "--out", "batch"]) == 0 and batches == [[1, 1]] * 3
    assert main([*command, "--together", "1", "--out", "alone"]) == 0
    batched, alone = (
        pd.read_csv(f"{out}/trials.csv").filter(regex="score|options") for out in ("batch", "alone")
    )
    np.testing.assert_allclose(batched, alone, rtol=1e-6 if default_backend() == "cpu" else 1e-2)


def test_figure_2_has_eleven_batches(monkeypatch):
    monkeypatch.setattr(Trainer, "check_state_fits", lambda trainer: None)  # which would trace every agent
    states = survey(paper.STUDIES["figure2"].cells(StudyFolder(Path("out"), "figure2", "full")))
    sizes = [len(group) for group in together._groups(states, together.MOST_CELLS)]
    assert sorted(sizes) == [1, 1, 1, 1, 2, 2, 5, 5, 5, 7, 8]
