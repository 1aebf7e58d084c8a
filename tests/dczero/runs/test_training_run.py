"""The paper's recipe through `dczero train`, from start to finish. All runs share one compiled program."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import dczero
from dczero.cli.main import main
from dczero.runs.checkpoints import restore_checkpoint, save_checkpoint
from dczero.runs.run_folder import stored_config

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("traced_once")]

STRIDE = 128 * 6
STEPS = 24 * STRIDE


TRAIN = ["train", "tabular", "env.model=needs_history", "search.simulations=2", "seeds=[3,4]"]
TRAIN += [f"steps={STEPS}", f"evaluation.every={4 * STRIDE}"]


@pytest.fixture(scope="module")
def undisturbed(traced_once, tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    assert main([*TRAIN, "--out", str(folder)]) == 0
    return folder


def test_the_diagnostics_show_learning(undisturbed):
    metrics = pd.read_csv(undisturbed / "metrics.csv")
    assert np.isfinite(metrics[metrics.step > 0]).all(axis=None)
    first = metrics[metrics.step == 0]
    last = metrics[metrics.step == STEPS]
    assert (first.context_log_loss - first.true_context_log_loss > 0.03).all()
    assert (abs(last.context_log_loss - last.true_context_log_loss) < 0.01).all()
    assert (first.value_bias < -1).all() and last.value_bias.between(-0.6, 0.2).all()
    assert (last.optimism_gap > 0).all() and last.box_coverage.between(0, 1, inclusive="right").all()


def test_a_moved_run_evaluates_above_any_fixed_sequence(undisturbed, tmp_path, capsys):
    moved = shutil.copytree(undisturbed, tmp_path / "moved")
    assert main(["evaluate", str(moved), "--episodes", "4000", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    uniform = 2.78948057
    optimal = 3.9028722
    assert result["intervals"]["random"][0] - 0.02 < uniform < result["intervals"]["random"][1] + 0.02
    # The best fixed sequence of actions closes 43% of this gap, so more needs σ̂. In a run this short, each
    # of 16 seeds closed 75% or more.
    assert 0.6 < (result["returns"]["agent"] - uniform) / (optimal - uniform) < 1.05
    assert result["lead_intervals"]["myopic"][0] > 0


def test_an_extended_run_equals_one_that_was_long_from_the_start(undisturbed, tmp_path):
    assert main([*TRAIN, f"steps={8 * STRIDE}", "--out", str(tmp_path)]) == 0
    assert main([*TRAIN, "--out", str(tmp_path)]) == 0
    for name in "metrics.csv", "results.json", "weights.npz":
        assert (tmp_path / name).read_bytes() == (undisturbed / name).read_bytes(), name


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_checkpoint(undisturbed, tmp_path, capsys):
    folder = shutil.copytree(undisturbed, tmp_path / "run")
    config = stored_config(folder)
    shapes = dczero.Run(folder)._trainer.shapes()
    checkpoint = restore_checkpoint(folder / "checkpoints", shapes, config)
    checkpoint.learnt.state.replay.value_target[1] = 1e30
    save_checkpoint(folder / "checkpoints", checkpoint, config)
    assert main([*TRAIN, f"steps={2 * STEPS}", "--out", str(folder)]) == 1
    assert f"not finite at step {STEPS + STRIDE:,} of seed 4" in capsys.readouterr().err
    assert restore_checkpoint(folder / "checkpoints", shapes, config).iteration == 24
    assert (folder / "metrics.csv").read_bytes() == (undisturbed / "metrics.csv").read_bytes()
