import resource

import jax
import numpy as np
import pytest

from dczero.core.trainer import Learnt
from dczero.runs import checkpoints
from dczero.runs.checkpoints import Checkpoint, restore_checkpoint, save_checkpoint
from dczero.runs.config.train import TrainConfig
from envs import InputError

CONFIG = TrainConfig()


def checkpoint(iteration):
    weights = np.random.default_rng(iteration).normal(size=(1, 20_000)).astype(np.float32)
    state = {
        "valid": weights > 0,
        "half": weights[:, :5].astype(jax.numpy.bfloat16),
        "empty": np.zeros((1, 0)),
        "absent": None,
    }
    return Checkpoint(
        iteration,
        Learnt(weights, state),
        [{"seed": 0, "step": step, "loss": 0.1} for step in range(iteration)],
    )


def restored(folder):
    return restore_checkpoint(folder, checkpoint(0).learnt, CONFIG)


def assert_is(found, iteration):
    jax.tree.map(np.testing.assert_array_equal, found, checkpoint(iteration))


@pytest.fixture
def folder(tmp_path):
    for iteration in 8, 9, 10:
        save_checkpoint(tmp_path, checkpoint(iteration), CONFIG)
    return tmp_path


def largest_file(folder):
    return max((path for path in folder.rglob("*") if path.is_file()), key=lambda path: path.stat().st_size)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def test_the_newest_comes_back_and_old_ones_are_pruned(folder):
    assert sorted(path.name for path in folder.iterdir()) == ["10", "9"]
    assert_is(restored(folder), 10)
    assert restored(folder / "none") is None


@pytest.mark.parametrize(
    "damage",
    [
        lambda newest: flip_a_bit(largest_file(newest)),
        lambda newest: largest_file(newest).write_bytes(b""),
        lambda newest: largest_file(newest).unlink(),
        lambda newest: [path.write_text("?") for path in newest.rglob("*") if path.is_file()],
    ],
    ids=["one bit", "truncated", "missing", "overwritten"],
)
def test_a_damaged_checkpoint_falls_back_and_is_then_replaced(folder, damage, capsys):
    damage(folder / "10")
    assert_is(restored(folder), 9)
    assert "warning" in capsys.readouterr().err
    save_checkpoint(folder, checkpoint(10), CONFIG)
    assert_is(restored(folder), 10)


def test_a_run_with_only_damaged_checkpoints_does_not_start_over_in_silence(folder):
    for name in "9", "10":
        flip_a_bit(largest_file(folder / name))
    with pytest.raises(InputError, match="every checkpoint"):
        restored(folder)


def test_a_disk_that_takes_no_more_leaves_the_last_good_checkpoint(folder):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(OSError, match="could not save"):
            save_checkpoint(folder, checkpoint(11), CONFIG)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert sorted(path.name for path in folder.iterdir()) == ["10", "9"]
    assert_is(restored(folder), 10)


def test_a_newer_format_is_refused_and_not_taken_for_damage(folder, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "FORMAT_VERSION", 99)
        save_checkpoint(folder, checkpoint(11), CONFIG)
    with pytest.raises(InputError, match="version 99"):
        restored(folder)


def test_a_checkpoint_of_another_run_is_passed_over(folder, capsys):
    save_checkpoint(folder, checkpoint(11), TrainConfig.model_validate({"agent": {"optimism": 3}}))
    assert_is(restored(folder), 10)
    assert "another run, with agent.optimism" in capsys.readouterr().err
