"""The installed libraries compute rightly, and using ours changes no setting of the user's."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest

from envs.machine import compiler_options


def python(*arguments, **variables):
    """With none of the settings that make the other tests compile quickly."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("XLA_FLAGS", "JAX_"))}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.check_output(command, env=kept | variables, text=True)


PRODUCT = """
import jax, numpy as np
def summed(x):
    return ((x @ np.ones((243, 24), "f4")).reshape(256, 8, 3) + np.arange(24.0).reshape(8, 3)).sum(1)
print(*np.unique(jax.jit(summed)(np.ones((256, 243)))))
"""


def test_a_product_with_a_constant_matrix_is_summed_rightly():
    """The versions of jaxlib that pyproject.toml excludes fail this."""
    sums = 8 * 243 + np.arange(24).reshape(8, 3).sum(0)
    assert list(map(float, python("-c", PRODUCT).split())) == sums.tolist()


SHOP = """
def make():
    from prices import PRICE
    from envs import LogisticEnv
    return LogisticEnv(
        start=0, reward=lambda s, a, x: PRICE * a, transition=lambda key, s, a, x: s,
        features=lambda s, a, x: [a], horizon=3, actions=2, contexts=2, alpha=0.5,
    )
"""
USERS_PROGRAM = """
import importlib.util, logging, os, sys
import jax, matplotlib
jax.config.update("jax_persistent_cache_min_compile_time_secs", 77)
own = set(jax.config.values)

def settings():
    return {
        "environ": dict(os.environ),
        "jax": {name: jax.config.values[name] for name in own},
        "path": list(sys.path),
        "logging": (logging.root.level, list(logging.root.handlers)),
        "matplotlib": dict(dict.items(matplotlib.rcParams)),
    }

before = settings()
import dczero, envs, tabular
for package in dczero, envs, tabular:
    for name in package.__all__:
        if name != "GymnasiumEnv":  # Gymnasium sets a variable for pygame
            getattr(package, name)
os.chdir(sys.argv[1])
exec(sys.argv[2])
assert importlib.util.find_spec("shop") is None
after = settings()
print([kind for kind in before if before[kind] != after[kind]])
"""
TRAINING = """
keys = {"env.factory": "code/shop.py:make", "agent.name": "ppo", "steps": 24}
dczero.train("default", keys, out="run").evaluate(4)
"""
FITTING = """
import numpy as np, pandas as pd
rows = np.random.default_rng(0).integers(2, size=(2, 400))
log = pd.DataFrame({"user": np.arange(400) // 10, "action": rows[0], "response": rows[1]})
dczero.fit(log, user="user", action="action", response="response", out="fit")
keys = {"env.fit": "fit", "env.reward": {"1": 1}, "agent.name": "ppo", "steps": 80}
dczero.train("default", keys, out="run").estimate(log.assign(user=log.user + 100))
"""


@pytest.mark.parametrize(
    "calls", [TRAINING, pytest.param(FITTING, marks=pytest.mark.slow)], ids=["train", "fit"]
)
@pytest.mark.slow
def test_no_import_or_call_changes_a_setting(calls, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/shop.py").write_text(SHOP)
    (tmp_path / "code/prices.py").write_text("PRICE = 2.0")
    (tmp_path / "flags").write_text(os.environ["XLA_FLAGS"])
    variables = {"XLA_FLAGS": str(tmp_path / "flags"), "DCZERO_CACHE": str(tmp_path / "cache")}
    assert python("-c", USERS_PROGRAM, tmp_path, calls, **variables).splitlines()[-1] == "[]"
    assert not (tmp_path / "cache/compiled").exists()


def test_a_flag_in_the_users_file_goes_before_our_option(tmp_path, monkeypatch):
    name = "xla_backend_optimization_level" if jax.default_backend() == "cpu" else "xla_gpu_autotune_level"
    monkeypatch.setenv("XLA_FLAGS", "")
    assert name in compiler_options(1)
    (tmp_path / "flags").write_text(f"--{name}=3\n")
    monkeypatch.setenv("XLA_FLAGS", str(tmp_path / "flags"))
    assert name not in compiler_options(1)


@pytest.mark.parametrize("users_folder", [None, "mine", ""])
def test_the_command_keeps_programs_where_the_user_says(users_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    variables = {"DCZERO_CACHE": "ours", "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    if users_folder is not None:
        variables["JAX_COMPILATION_CACHE_DIR"] = users_folder
    python("-m", "dczero", "solve", "engagement", "env.horizon=2", **variables)
    expected = {None: {"ours"}, "mine": {"mine"}, "": set()}[users_folder]
    assert {path.relative_to(tmp_path).parts[0] for path in tmp_path.rglob("*-cache")} == expected
