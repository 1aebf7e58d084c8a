"""`dczero compare`, on made-up returns whose truth is known. `test_tune.py` compares a real run."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.stats

import dczero
from dczero.cli.main import main
from dczero.experiments.results import entries
from dczero.experiments.results.comparison import Comparison
from dczero.experiments.results.entries import Played, labelled_entries
from dczero.experiments.results.pools import env_settings
from dczero.experiments.results.statistics import (
    Entry,
    difference_table,
    episode_names,
    holm,
    interquartile_mean,
    pair_up,
    probability_of_improvement,
)
from dczero.runs.config.loading import load_config
from dczero.runs.config.train import TrainConfig
from envs import InputError, MovieLensEnv
from tests.manual import examples

ROOT = Path(__file__).parents[3]
(THEIRS,) = examples("experiments.md", "Comparing", "csv")


@pytest.fixture
def compare(tmp_path, monkeypatch, capsys):
    """Gives the JSON, or the error."""
    monkeypatch.chdir(tmp_path)
    Path("theirs.csv").write_text(THEIRS)

    def run(*arguments):
        status, printed = main(["compare", *arguments, "--json"]), capsys.readouterr()
        return printed.err if status else json.loads(printed.out)

    return run


def entry(returns, agent="a", task="task", episode_seed=0):
    seeds, episodes = np.shape(returns)
    names = tuple(map(str, range(seeds))), episode_names(episodes, episode_seed)
    return Entry(task, agent, np.array(returns, float), *names, agent)


def noisy(random, means, task="task", seeds=3, episodes=16):
    """Agents whose seeds differ by 1, on episodes whose luck they partly share."""
    luck = 2 * random.normal(size=episodes)
    return [
        entry(mean + luck + random.normal(size=(seeds, 1)) + random.normal(size=episodes), str(place), task)
        for place, mean in enumerate(means)
    ]


def test_one_seed_each_is_a_paired_t_test_and_other_episodes_are_welchs():
    a, b = np.random.default_rng(0).normal(size=(2, 1, 9))
    for episode_seed, test in (
        (0, scipy.stats.ttest_rel(a[0], b[0])),
        (1, scipy.stats.ttest_ind(a[0], b[0], equal_var=False)),
    ):
        comparison = Comparison.of([entry(a), entry(b, "b", episode_seed=episode_seed)])
        (row,) = comparison.to_json()["differences"]
        assert (row["low"], row["high"], row["p"]) == pytest.approx(
            (*test.confidence_interval(), test.pvalue)
        )
        assert row["over"] == "episodes" and "Only one seed" in comparison.notes[0]
        assert row["paired"] == (episode_seed == 0) == ("different episodes" not in comparison.notes[-1])


def test_holms_correction_by_hand():
    assert holm(np.array([0.04, 0.01, 0.6, 0.03])) == pytest.approx([0.09, 0.04, 0.6, 0.09])


def test_the_intervals_cover_the_truth_alone_and_corrected_all_at_once():
    random = np.random.default_rng(0)
    tables = []
    for _ in range(200):
        pairs = pair_up(noisy(random, [0] * 5, seeds=5), None)
        tables.append(difference_table(pairs))
    table = pd.concat(tables, keys=range(len(tables)))
    alone, corrected = table.low * table.high < 0, table.corrected_low * table.corrected_high < 0
    assert 0.93 < alone.mean() < 0.98 and alone.groupby(level=0).all().mean() < 0.85
    assert corrected.groupby(level=0).all().mean() > 0.92
    assert (table.corrected_p > 0.05).groupby(level=0).all().mean() > 0.92


def test_the_statistics_across_tasks_by_brute_force():
    a, b = np.random.default_rng(0).integers(5, size=(2, 3, 4, 1))
    first, second = (
        [entry(own, name, str(task)) for task, own in enumerate(each)] for name, each in (("a", a), ("b", b))
    )
    assert interquartile_mean(first)["iqm"] == pytest.approx(scipy.stats.trim_mean(a.ravel(), 0.25))
    twice = [entry(np.tile(a[0], (2, 1)), task="0"), *first[1:]]
    assert interquartile_mean(twice)["iqm"] == pytest.approx(interquartile_mean(first)["iqm"])
    wins = np.mean(
        [scipy.stats.mannwhitneyu(x[:, 0], y[:, 0]).statistic / 16 for x, y in zip(a, b, strict=True)]
    )
    assert probability_of_improvement(list(zip(first, second, strict=True)))["probability"] == pytest.approx(
        wins
    )


def test_a_few_wins_are_no_certainty():
    pairs = [(entry(np.full((2, 1), 1.0), "a", task), entry(np.zeros((2, 1)), "b", task)) for task in "xyz"]
    exact = scipy.stats.binomtest(6, 6).proportion_ci().low
    assert probability_of_improvement(pairs) == pytest.approx({"probability": 1, "low": exact, "high": 1})
    assert probability_of_improvement([pair[::-1] for pair in pairs])["high"] == pytest.approx(1 - exact)


def test_the_bootstrap_covers_the_truth():
    random, covered = np.random.default_rng(0), []
    for repeat in range(150):
        pairs = [noisy(random, [level + 0.5, level], f"{repeat} {level}") for level in (-1.5, -0.5, 0.5, 1.5)]
        iqm = interquartile_mean([b for _, b in pairs], draws=200)
        wins = probability_of_improvement(pairs, draws=200)
        covered.append(
            [iqm["low"] < 0 < iqm["high"], wins["low"] < scipy.stats.norm.cdf(0.5 / 2**0.5) < wins["high"]]
        )
    assert (np.mean(covered, 0) > 0.9).all() and (np.mean(covered, 0) < 0.995).all()


def played(folder, seeds="0", model="first", **settings):
    settings = {"agent": "dczero", "env.seed": 0, "width": 1} | settings
    by_seed = {int(seed): pd.Series([1.0, 2.0], episode_names(2)) for seed in seeds}
    return Played(folder, settings, by_seed, {"env.model": model}, "attraction", None, is_named=True)


def test_runs_are_pooled_labelled_and_kept_apart_by_environment():
    def labels(*runs):
        return [(each.task, each.agent, each.seeds) for each in labelled_entries(runs)]

    assert labels(played("x", "01"), played("y", "12"), played("z", width=2)) == [
        ("attraction", "dczero width=1", ("0", "1", "2")),
        ("attraction", "z", ("0",)),
    ]
    assert [agent for _, agent, _ in labels(played("x"), played("copy"))] == ["x", "copy"]
    others = {"env.seed=1": played("y", **{"env.seed": 1}), "env.version=2": played("y", model="edited")}
    for name, other in others.items():
        with pytest.raises(InputError, match=f"different environments.* y is on attraction {name}"):
            Comparison.of(labelled_entries([played("x"), other]))


@pytest.mark.slow
def test_the_manuals_commands(compare):
    study, outside = (shlex.split(line)[2:] for line in examples("experiments.md", "Comparing", "sh"))
    (difference,) = compare(*outside)["differences"]
    assert (difference["a"], difference["b"], difference["mean"]) == ("old", "new", pytest.approx(-2.05))

    found = compare(str(ROOT / study[0]), *study[1:])
    rows = {f"{row['task']}-{row['a']}": row for row in found["differences"]}
    shipped = pd.read_csv(ROOT / study[0] / "summary.csv").dropna(subset="lead")
    assert len(rows) == len(shipped) and found["iqm"][0]["tasks"] == 9
    for _, cell in shipped.iterrows():
        assert rows[cell.cell]["high"] == pytest.approx(cell.lead + cell.lead_half_width, abs=2e-3)
    again = compare("runs/tables/returns.csv", "--baseline", "dczero")
    for name in "differences", "iqm", "improvement":
        pd.testing.assert_frame_equal(pd.DataFrame(again[name]), pd.DataFrame(found[name]))
    compare("theirs.csv")
    assert not list(Path("runs/compare").glob("iqm.*"))


def test_the_library_gives_what_the_command_prints_and_writes_only_if_asked(compare):
    Path("one.csv").write_text("seed,return\n0,1\n1,2\n")
    found = dczero.compare({"first": "one.csv", "second": Path("one.csv")}, baseline="first")
    assert [(row["a"], row["b"], row["mean"]) for row in found["differences"]] == [("second", "first", 0)]
    assert not Path("runs").exists()
    assert dczero.compare("theirs.csv", out="tables") == compare("theirs.csv")
    assert Path("tables/differences.csv").read_text() == Path("runs/compare/differences.csv").read_text()
    with pytest.raises(InputError, match="no such file"):
        dczero.compare(["theirs.csv", "missing"])


def test_a_study_on_other_peoples_tasks_is_compared_by_its_seeds_returns(compare):
    Path("zero.csv").write_text("task,seed,return\ncatch (mean return),0,0\ncatch (mean return),1,0\n")
    (difference,) = compare(str(ROOT / "docs/results/outside"), "zero.csv", "--baseline=zero")["differences"]
    shipped = pd.read_csv(ROOT / "docs/results/outside/scores.csv", index_col="task")
    assert difference["mean"] == pytest.approx(shipped["return"]["catch"], abs=1e-3)


def test_the_two_shipped_configs_on_attraction_are_on_one_task():
    ours, papers = (
        entries._settings(load_config(TrainConfig, name), name, 1) for name in ("default", "attraction")
    )
    assert env_settings(ours) == env_settings(papers)
    spec = MovieLensEnv("attraction").spec
    assert (ours["env.horizon"], ours["env.alpha"]) == pytest.approx((spec.horizon, spec.alpha))


def test_a_table_as_a_spreadsheet_saves_it_gives_the_same(compare):
    header, *rows = THEIRS.replace(",", ";").replace(".", ",").splitlines()
    lines = [
        "\ufeffMy results",
        "",
        header.upper(),
        *rows[:4][::-1],
        ";;;",
        header.upper(),
        *rows[4:],
        "Total;;;105,4",
    ]
    Path("saved.csv").write_bytes("\r\n".join(lines).encode())
    assert compare("saved.csv")["differences"] == compare("theirs.csv")["differences"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("14.1", "", "line 3, column 'return': '' is no return"),
        ("14.1", "nan", "line 3, column 'return': 'nan' is no return"),
        ("14.1", '"1,410"', "thousands"),
        ("old,0,1,14.1\n", "", "seed 0 has 1 and seed 1 has 2"),
        ("agent,", "name,", "line 6: the seed '0' comes twice"),
        ("old,1", "Old,1", "line 4, column 'agent': 'Old' is also spelled another way"),
        ("return", "x", "needs a header"),
        ("agent,", "task,", "different environments"),
    ],
)
def test_a_faulty_table_is_refused_with_its_cause(compare, old, new, message):
    Path("faulty.csv").write_text(THEIRS.replace(old, new))
    assert message in compare("faulty.csv") and not Path("runs").exists()


def test_labels_stay_text(compare):
    label = r"=A1|<b>&_%$\input{x}"
    Path("a=b.csv").write_text("seed,return\n0,1\n1,2\n")
    assert compare(f"{label}=a=b.csv", "a=b.csv", "--out", "out")["differences"][0]["a"] == label
    assert pd.read_csv("out/differences.csv").a[0] == pd.read_csv("out/returns.csv").agent[0] == f"'{label}"
    assert r"| =A1\|&#60;b&#62;&#38;\_%&#36;\\input{x} | a=b |" in Path("out/differences.md").read_text()
    latex = r"{=A1\textbar{}\textless{}b\textgreater{}\&\_\%\$\textbackslash input\{x\}} & {a=b}"
    assert latex in Path("out/differences.tex").read_text()
    assert compare("out/returns.csv")["differences"][0]["a"] == label
