"""`dczero solve` and `dczero regret`."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from dczero.cli.main import main
from dczero.experiments.figures.regret import Curve
from dczero.experiments.regret.experiment import kept_episodes
from envs import load_model

SMALL = ["episodes=600", "seeds=4", "env.horizon=3", "env.temperature=1"]


def run_json(capsys, *argv):
    assert main([*map(str, argv), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_solve(capsys):
    expected = {"optimal": 2.97693639, "uniform": 2.1, "optimistic": 3.33088775}
    assert run_json(capsys, "solve", "engagement", "--radius", 0.5) == pytest.approx(expected, abs=1e-5)
    bounds = run_json(capsys, "solve", "long", "--planner", "grid", "--cells", 4096, "--radius", 0.1)
    assert bounds["lower"] <= 81.0227 <= bounds["upper"] < bounds["optimistic"]


@pytest.mark.slow
def test_regret_writes_its_table_adds_agents_and_keeps_results(tmp_path, capsys):
    model, out = tmp_path / "$my$ model.json", tmp_path / "out"
    model.write_text(json.dumps(load_model("engagement").to_document()))
    command = ["regret", "regret", f"env.model={model}", *SMALL, "--out", str(out)]
    first = run_json(capsys, *command, "agents=greedy")
    both = run_json(capsys, *command, "agents=[greedy,tractable_ldc_ucb]")
    assert both["agents"]["greedy"] == pytest.approx(first["agents"]["greedy"], abs=1e-5)

    table = pd.read_csv(out / "regret.csv")
    assert len(table) == 2 * 4 * 600 and (out / "regret.png").exists()
    final = table[table.episode == 600].groupby("agent").regret.mean()
    assert final["tractable_ldc_ucb"] == pytest.approx(both["agents"]["tractable_ldc_ucb"]["regret"])

    assert main([*command, "episodes=700"]) == 2
    assert "differ in episodes" in capsys.readouterr().err
    model.write_text(json.dumps(load_model("cultivate").to_document()))
    assert main(command) == 2
    assert "differ in the model file" in capsys.readouterr().err
    pd.testing.assert_frame_equal(pd.read_csv(out / "regret.csv"), table)


REFUSALS = {
    "solve long": "18^99",
    "solve long env.horizon=100000": "--planner grid",
    "solve engagement --radius nan": "--radius",
    "solve engagement --cells 8": "--planner grid",
    "solve long --planner grid --cells 10000000000": "lower --cells",
    "solve engagement env.horizon=1 --planner grid --cells 20000000000": "GB are free; lower --cells",
    "regret regret env.model=long": "use planner=grid",
    "regret regret env.model=long planner=grid agents=ldc_ucb": "ldc_ucb needs planner=exact",
    "regret regret env.model=long agents=ucbvi evaluation=exact": "evaluation=monte_carlo",
    "regret regret seeds=10000 episodes=100000000": "GB are free; lower episodes or seeds",
    "regret regret env.model=long planner=grid env.horizon=20000 stationary=false": "stationary=true",
    "regret regret agents=[ucbvi,ucbvi]": "twice",
    "regret regret agents=ucb": "agents",
    "regret regret agents=[missing.py:Mine]": "missing.py: no such file",
    "regret regret --cell 3": "--cell must be from 0 to 2",
}


def test_bad_requests_get_one_line_before_jax_loads_or_anything_is_written(tmp_path):
    program = f"""
import sys
from dczero.cli.main import main
assert all(main(command.split()) == 2 for command in {list(REFUSALS)})
assert "jax" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for line, expected in zip(done.stderr.splitlines(), REFUSALS.values(), strict=True):
        assert expected in line
    assert not list(tmp_path.iterdir())


def test_exponents_of_a_power_law():
    episodes = kept_episodes(12_345, 2)
    assert {1, 99, 110, 1234, 12_000, 12_345} <= set(episodes) and 111 not in episodes
    curve = Curve(episodes, 3 * episodes**0.5, 0 * episodes)
    assert (curve.exponent, curve.fitted_exponent) == pytest.approx((0.5, 0.5))
    assert Curve(episodes, np.zeros(len(episodes)), 0 * episodes).exponent is None
