"""`dczero plot`, on run folders with known metrics."""

import json
import math

import pandas as pd
import pytest

from dczero.cli.main import main
from dczero.experiments.figures.curves import draw_groups
from dczero.experiments.results.curves import read_curves
from dczero.runs import run_folder
from dczero.runs.config.loading import dump_config, load_config
from dczero.runs.config.train import TrainConfig
from dczero.runs.figures.style import AGENT_COLOURS, agent_look
from dczero.runs.folder import claim_folder

# Student's t at 97.5% with two degrees of freedom, in closed form.
T_2 = 0.95 * math.sqrt(2 / (1 - 0.95**2))


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make_run(folder, curves, *overrides):
    """`curves` gives each seed its returns at steps 0, 100, ..."""
    config = load_config(TrainConfig, "debug", [f"seeds={list(curves)}", *overrides])
    rows = [(seed, 100 * i, value) for seed, curve in curves.items() for i, value in enumerate(curve)]
    with claim_folder(folder, run_folder.KIND):
        (folder / run_folder.CONFIG).write_text(dump_config(config))
        results = {"steps": config.steps, "episodes": 64, "seed_returns": dict.fromkeys(curves, 0)}
        (folder / run_folder.RESULTS).write_text(json.dumps(results))
        pd.DataFrame(rows, columns=["seed", "step", "eval_return"]).to_csv(
            folder / run_folder.METRICS, index=False
        )
    return folder


def load_groups(folders, metric):
    return read_curves(folders, metric).groups


def legend(folder):
    figure = draw_groups(load_groups([folder], "eval_return"), "eval_return")
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_runs_that_differ_only_in_seeds_are_pooled(tmp_path):
    make_run(tmp_path / "all" / "a", {0: [0, 1], 1: [0, 2]}, "env.alpha=0.9")
    make_run(tmp_path / "all" / "deeper" / "b", {2: [0, 6]}, "env.alpha=0.9", "checkpoint.keep=5")
    make_run(tmp_path / "c", {0: [4, 5]}, "env.alpha=0.5")
    assert main(["plot", "all", "c", "all/a", "--out", "figure"]) == 0
    table = pd.read_csv("figure/eval_return.csv")
    assert table.iloc[:, :4].to_dict("list") == {
        "env.alpha": [0.5, 0.5, 0.9, 0.9],
        "step": [0, 100, 0, 100],
        "seeds": [1, 1, 3, 3],
        "mean": [4, 5, 0, 3],
    }
    half_width = T_2 * math.sqrt(7 / 3)
    assert table.loc[3, ["lower", "upper"]].tolist() == pytest.approx([3 - half_width, 3 + half_width])
    assert table.loc[:1, "lower"].isna().all()
    assert (tmp_path / "figure/eval_return.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "figure/eval_return.pdf").read_bytes().startswith(b"%PDF")


def test_a_curve_ends_with_its_shortest_seed_and_counts_each_seed_once(tmp_path, capsys):
    make_run(tmp_path / "a", {0: [1, 2]})
    make_run(tmp_path / "b", {0: [1, 2, 3], 1: [3, 4, 5]})
    make_run(tmp_path / "c", {2: [5, 9]})
    (group,) = load_groups([tmp_path], "eval_return")
    assert (group.seeds, group.steps.tolist(), group.mean.tolist()) == (3, [0, 100], [3, 5])
    warnings = capsys.readouterr().err
    assert "left out seed 0" in warnings and "ends at step 100" in warnings


def test_each_environment_gets_a_panel_and_each_agent_one_colour(tmp_path):
    for level, (alpha, agent) in enumerate([(0, "dczero"), (0, "muzero"), (1, "muzero")]):
        make_run(
            tmp_path / str(level),
            {0: [0, level]},
            f"env.alpha={alpha}",
            f"agent.name={agent}",
            f"learner.value_weight={len(agent)}",
        )
    first, second = draw_groups(load_groups([tmp_path], "eval_return"), "eval_return").axes
    assert (first.get_title(), second.get_title()) == ("env.alpha=0.0", "env.alpha=1.0")
    assert [[line.get_ydata()[-1] for line in panel.lines] for panel in (first, second)] == [[0, 1], [2]]
    assert first.lines[0].get_color() != first.lines[1].get_color() == second.lines[0].get_color()


def test_a_legend_shows_what_differs_besides_the_agents_tuning(tmp_path):
    make_run(tmp_path / "a", {0: [0, 1]}, "agent.name=hybrid")
    make_run(tmp_path / "b", {0: [0, 1]}, "agent.name=muzero", "search.value_scale=1", "learner.unroll=5")
    figure = draw_groups(load_groups([tmp_path], "eval_return"), "eval_return")
    assert figure.legends[0].get_texts()[1].get_text() == "agent.name=muzero, learner.unroll=5"
    colours = [line.get_color() for line in figure.axes[0].lines]
    assert colours == [AGENT_COLOURS["hybrid"], AGENT_COLOURS["muzero"]]


def test_keys_that_an_agent_ignores_neither_split_nor_label_its_runs(tmp_path):
    make_run(tmp_path / "a", {0: [0, 1]}, "agent.name=ppo", "learner.unroll=3")
    make_run(tmp_path / "b", {1: [0, 3]}, "agent.name=ppo", "learner.unroll=4", "agent.optimism=2")
    make_run(tmp_path / "c", {0: [0, 5]}, "agent.name=_my.py:Mine", "network.width=64")
    make_run(tmp_path / "d", {0: [0, 7]}, "learner.unroll=5")
    assert legend(tmp_path) == ["agent.name=_my.py:Mine", "agent.name=dczero", "agent.name=ppo"]
    lines = draw_groups(load_groups([tmp_path], "eval_return"), "eval_return").axes[0].lines
    assert [line.get_ydata()[-1] for line in lines] == [5, 7, 2]
    mine = agent_look(run_folder.stored_config(tmp_path / "c").agent)["color"]
    assert lines[0].get_color() == mine and mine not in AGENT_COLOURS.values()


def test_options_may_differ_in_their_keys_and_types(tmp_path):
    for place, options in enumerate(
        ["{}", "{x: [8, 8]}", "{x: auto}", "{x: 2, y: [{z: 1}]}", "{x: true}", "{x: 1}"]
    ):
        make_run(tmp_path / str(place), {0: [0, place]}, "agent.name=ppo", f"agent.options={options}")
    labels = ["x=true", "x=1", 'x=2, agent.options.y=[{"z":1}]', "x=auto", "x=[8,8]"]
    assert legend(tmp_path) == ["defaults", *(f"agent.options.{label}" for label in labels)]
    assert main(["plot", ".", "--out", "figure"]) == 0
    table = pd.read_csv("figure/eval_return.csv", keep_default_na=False).query("step == 100")
    found = dict(zip(table["agent.options.x"], table["mean"], strict=True))
    assert found == {"": 0, "[8,8]": 1, "auto": 2, "2": 3, "true": 4, "1": 5}


def test_text_stays_text_and_a_sweep_keeps_its_own_figure(tmp_path):
    with claim_folder(tmp_path / "grid", "sweep"):
        make_run(tmp_path / "grid" / "a", {0: [0, 1]}, "env.model==1+1")
        make_run(tmp_path / "grid" / "b", {0: [0, 1]}, r"env.model=$\nocommand$")
    assert main(["plot", "grid"]) == 0
    assert set(pd.read_csv("grid/eval_return.csv")["env.model"]) == {"'=1+1", r"$\nocommand$"}


@pytest.mark.parametrize(
    ("override", "copy", "key"),
    [
        ("env.model=m.json", "model.json", "env.version"),
        ("agent.name=mine.py:Mine", "agent.py", "agent.version"),
    ],
)
def test_runs_of_one_config_with_other_files_are_not_pooled(override, copy, key, tmp_path, capsys):
    for seed, content in enumerate(["first\n", "edited\n", "first\r\n"]):
        (make_run(tmp_path / str(seed), {seed: [0, seed]}, override) / copy).write_bytes(content.encode())
    found = [
        (group.settings, group.seeds, group.mean[-1]) for group in load_groups([tmp_path], "eval_return")
    ]
    assert found == [({key: 1}, 2, 1), ({key: 2}, 1, 1)]
    assert "different models, ratings or code" in capsys.readouterr().err


def test_refusals_name_the_cause_and_write_nothing(tmp_path, capsys):
    for seed, name in enumerate("ab"):
        make_run(tmp_path / name, {seed: [0, 1]})
    (make_run(tmp_path / "damaged", {0: [0]}) / run_folder.METRICS).write_text("seed,step\n0,x\n")
    (tmp_path / "empty").mkdir()
    for arguments, cause in [
        (["missing"], "no such folder"),
        (["empty"], "holds no run"),
        (["damaged"], "metrics.csv is damaged"),
        (["a", "--metric", "return"], "did you mean 'eval_return'"),
        (["a", "--out", "b"], "choose another --out"),
    ]:
        assert main(["plot", *arguments]) == 2
        assert cause in capsys.readouterr().err
    assert not list(tmp_path.rglob("*.png"))
