"""`dczero regret`'s folder: damage to it, release 1's, users' learners, and sweeps of it."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from dczero.cli.main import main
from dczero.experiments import sweep

RELEASE_1 = Path(__file__).parents[2] / "data" / "release_1"
RELEASED = json.loads((RELEASE_1 / "expected.json").read_text())["regret"]
COMMAND = RELEASED["arguments"]  # ucbvi and greedy, into `regret`
OUT = Path("regret")
MINE = """
import jax.numpy as jnp
import tabular

class Coin(tabular.Policy):
    def action_probs(self, memory, step, state):
        return jnp.array([0.5, 0.5])

class Mine(tabular.Learner):
    def __init__(self, known):
        print("this must not reach --json")
    def start(self, episodes):
        return ()
    def plan(self, state):
        return Coin()
    def observe(self, state, episode, index):
        return state
"""


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def regret(capsys):
    """Returns the exit status, each agent's regret, and standard error."""

    def run(*arguments):
        status, (out, err) = main([*COMMAND, *arguments]), capsys.readouterr()
        agents = json.loads(out)["agents"] if status == 0 else {}
        return status, {agent: figures["regret"] for agent, figures in agents.items()}, err

    return run


def contents():
    return {path.name: path.read_bytes() for path in OUT.iterdir()}


def test_the_folder_of_release_1_is_finished_plots_and_takes_another_agent(regret, capsys):
    shutil.copytree(RELEASE_1 / "regret", OUT)
    before = contents()
    assert main(COMMAND) == 0
    summary, released = json.loads(capsys.readouterr().out), RELEASED["summary"]
    assert list(summary) == list(released) and summary["optimal"] == pytest.approx(released["optimal"])
    for agent, figures in released["agents"].items():
        assert summary["agents"][agent] == pytest.approx(figures)
    assert before.items() <= contents().items() and "regret.png" in contents()

    assert regret("agents=random")[0] == 0
    assert (OUT / "regret.csv").read_bytes().startswith(before["regret.csv"])
    assert main(["plot", "regret"]) == 0
    final = pd.read_csv("runs/plot/regret.csv").query("episode == 40").set_index("agent")["mean"]
    assert set(final.index) == {"ucbvi", "greedy", "random"}
    assert final["ucbvi"] == pytest.approx(released["agents"]["ucbvi"]["regret"])


def test_a_changed_file_or_config_is_refused_and_nothing_is_lost(regret):
    assert regret("agents=ucbvi")[0] == 0
    whole = contents()
    status, _, message = regret("env.alpha=0.5")
    assert status == 2 and "differ in env.alpha" in message
    for name in "regret.csv", "config.yaml", "model.json":
        (OUT / name).write_bytes(whole[name].replace(b"0", b"1"))
        damaged = contents()
        status, _, message = regret()
        assert status == 2 and f"{name} is damaged" in message and contents() == damaged
        (OUT / name).write_bytes(whole[name])


def test_each_agent_is_a_cell(regret, capsys):
    assert list(regret("--cell", "1")[1]) == ["greedy"]
    assert main([*COMMAND, "--list"]) == 0
    assert [cell["status"] for cell in json.loads(capsys.readouterr().out)["cells"]] == [
        "waiting",
        "finished",
    ]
    assert "1 of 2 cells to go. Cell 0: ucbvi" in regret()[2]


def test_a_learner_of_ones_own_is_measured_kept_and_never_mixed_with_its_edits(regret):
    source, name = Path("=my, $own$.py"), "=my, $own$.py:Mine"
    source.write_text(MINE)
    agents = f"agents=[random, '{name}']"
    figures = regret(agents)[1]
    assert figures[name] == pytest.approx(figures["random"])
    assert set(pd.read_csv(OUT / "regret.csv").agent) == {"random", f"'{name}"}
    assert [path.read_text() for path in OUT.glob("*.py")] == [MINE]

    source.write_text(MINE + "# edited")
    status, _, message = regret(agents)
    assert status == 2 and "has changed since" in message
    source.unlink()
    assert regret(agents)[1] == figures


def test_a_learner_is_not_mixed_with_edits_of_a_module_that_it_imports(regret):
    Path("helped.py").write_text("import helper\n" + MINE)
    Path("helper.py").write_text("RATE = 1")
    assert regret("agents=helped.py:Mine")[0] == 0
    Path("helper.py").write_text("RATE = 1  # the same")
    assert regret("agents=helped.py:Mine")[0] == 0
    Path("helper.py").write_text("RATE = 2")
    status, _, message = regret("agents=helped.py:Mine")
    assert status == 2 and "has changed" in message


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("class Mine(", "class Nine(", "has no class 'Mine'"),
        ("(tabular.Learner)", "", "must be a subclass of tabular.Learner"),
        ("def observe", "def observed", "abstract"),
        ("return Coin()", "return Con()", "mine.py, line 15, in plan: NameError"),
        ("return Coin()", "return 1", "must return a tabular.Policy"),
        ("[0.5, 0.5]", "[0.5, 0.25, 0.25]", "the shape (2,)"),
        ("[0.5, 0.5])", "[0.5, 0.5]) if step else 0", "jnp.where"),
    ],
)
def test_a_mistake_in_a_learner_gets_one_line_and_ties_the_folder_to_nothing(regret, old, new, cause):
    Path("mine.py").write_text(MINE.replace(old, new))
    status, _, message = regret("agents=[mine.py:Mine]")
    assert status == 2 and cause in message.splitlines()[-1] and "Traceback" not in message
    assert not list(OUT.glob("*.py")) and not (OUT / "regret.csv").exists()


def test_a_sweep_of_regret_fills_ordinary_folders_and_plots_them(monkeypatch, capsys):
    # In this process, where the programs are compiled already; the other sweeps' tests start processes.
    monkeypatch.setattr(sweep.SweepCell, "_call", lambda cell, command: main(command[len(sweep.DCZERO) :]))
    fixed = ["regret", "env.horizon=3", "episodes=40", "seeds=2", "agents=ucbvi,greedy"]
    command = ["sweep", *fixed, "env.alpha=0.5,0.9", "--jobs", "1", "--out", "grid"]
    assert main(command) == 0 and capsys.readouterr().out.count("finished") == 2
    assert main([*command, "episodes=50"]) == 1

    assert main(["plot", "grid"]) == 0 and Path("grid/regret.png").is_file()
    plotted = pd.read_csv("grid/regret.csv").query("episode == 40").set_index(["env.alpha", "agent"])["mean"]
    for alpha in 0.5, 0.9:
        capsys.readouterr()
        assert (
            main(["regret", *fixed, f"env.alpha={alpha}", "--out", f"grid/env.alpha={alpha}", "--json"]) == 0
        )
        out, err = capsys.readouterr()
        assert "to go" not in err
        for agent, figures in json.loads(out)["agents"].items():
            assert plotted[alpha, agent] == pytest.approx(figures["regret"])
