"""Runs that earlier versions stored still open. Never regenerate these folders."""

import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import dczero
from dczero.runs.checkpoints import restore_checkpoint
from dczero.training.trainer import Trainer


def test_format_1(tmp_path):
    run = dczero.Run(shutil.copytree(Path(__file__).parents[2] / "data" / "format_1", tmp_path / "run"))
    checkpoint = restore_checkpoint(run.folder / "checkpoints", Trainer(run.config, run.env).state_shapes())
    assert run.steps == checkpoint.rows[-1]["step"] > 0 and checkpoint.state.replay.filled > 0
    player = run.player()
    jax.tree.map(
        lambda a, b: np.testing.assert_array_equal(a[0], b), checkpoint.state.weights, player.weights
    )
    plan = player.plan(run.env.observe(run.env.reset(jax.random.key(0))))
    assert plan.q == pytest.approx([3.168587, 3.224149], rel=1e-3)
