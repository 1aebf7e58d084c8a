"""From a config and a command line to the cells of a sweep."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dczero.experiments.grid import Point, load_grid
from dczero.experiments.regret.config import RegretConfig
from dczero.runs.config.train import TrainConfig
from envs.errors import InputError


def grid(*overrides, config="debug"):
    return [cell.settings for cell in load_grid(str(config), overrides)]


def test_cells_are_the_product_with_the_last_key_fastest():
    cells = load_grid("debug", ["env.alpha=0.5,1", "steps=7", "Agent.Name=[DCZero, muzero]", "seeds=4,5"])
    found = [(index, cell.config.env.alpha, cell.config.agent.name) for index, cell in enumerate(cells)]
    assert found == [(0, 0.5, "dczero"), (1, 0.5, "muzero"), (2, 1, "dczero"), (3, 1, "muzero")]
    assert {(cell.config.steps, cell.config.seeds) for cell in cells} == {(7, (4, 5))}
    assert cells[3].name == "agent.name=muzero,env.alpha=1.0"


@pytest.mark.parametrize(
    "section",
    ["sweep:\n  env.alpha: [0, 1]", "sweep:\n  env:\n    alpha: 0, 1", "sweep.env.alpha:\n- 0\n- 1"],
)
def test_the_command_line_adds_to_a_file_and_overrides_it(tmp_path, section):
    config = tmp_path / "grid.yaml"
    config.write_text(section)
    assert grid(config=config) == [{"env.alpha": 0}, {"env.alpha": 1}]
    assert grid("env.alpha=[0.5]", config=config) == [{"env.alpha": 0.5}]
    assert grid("env.alpha=0.5", "steps=1,2", config=config) == [{"steps": 1}, {"steps": 2}]
    assert len(grid("steps=1,2,3", config=config)) == 6


def test_seeds_and_whole_sections_can_be_swept():
    assert grid("sweep.seeds=[[0], [1, 2]]") == [{"seeds": [0]}, {"seeds": [1, 2]}]
    assert grid("env=[{model: a}, {dynamics: novelty}]") == [{"env.model": "a"}, {"env.dynamics": "novelty"}]


def test_a_comma_in_quotes_is_text():
    assert load_grid("debug", ["env.model='a,b.json'", "steps=1,2"])[0].config.env.model == "a,b.json"


def test_options_and_agents_of_ones_own_can_be_swept():
    cells = load_grid("debug", ["agent.name=dczero,ppo,mine.py:Mine", "agent.options.x=1,2.5"])
    found = [(cell.config.agent.name, cell.config.agent.options) for cell in cells[2:]]
    assert all("dczero takes no options" in cell.error for cell in cells[:2])
    assert found == [(name, {"x": x}) for name in ("ppo", "mine.py:Mine") for x in (1, 2.5)]
    assert cells[2].name == "agent.name=ppo,agent.options.x=1"
    assert grid("env.factory=driver", "env.options.x=a,b") == [{"env.options.x": "a"}, {"env.options.x": "b"}]
    assert grid("agent.name=ppo", "agent.options.layers=[[8, 8], [4]]") == [
        {"agent.options.layers": x} for x in ([8, 8], [4])
    ]
    assert [cell.name for cell in load_grid("debug", ["agent.name=ppo", "agent.options=[{}, {x: 1}]"])] == [
        "defaults",
        "agent.options.x=1",
    ]


@pytest.mark.parametrize(
    ("text", "overrides", "kind"),
    [
        ("episodes: 5\nenv.model: random", ["env.horizon=2,3"], RegretConfig),
        ("env.model: random", ["env.horizon=2,3", "agents=ucbvi,greedy"], RegretConfig),
        ("env.model: random\nsweep.radius_scale: [0, 1]", [], RegretConfig),
        ("env.model: random", ["env.horizon=2,3"], TrainConfig),
    ],
)
def test_the_keys_say_which_command_a_config_is_for(tmp_path, text, overrides, kind):
    (tmp_path / "mine.yaml").write_text(text)
    assert [type(cell.config) for cell in load_grid(str(tmp_path / "mine.yaml"), overrides)] == [kind] * 2


def test_the_shipped_sweep():
    assert [cell.error for cell in load_grid("optimism_sweep", [])] == [None] * 6


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["steps=5"], "nothing to sweep"),
        (["env.alhpa=0,1"], "did you mean 'env.alpha'"),
        (["steps=1,2", "stpes=3"], "did you mean 'steps'"),
        (["episodes=1,2"], "unknown key 'episodes'"),
        (["env.alpha=2,3"], "env.alpha: should be less"),
        (["env.alpha=[]"], "has no values"),
        (["steps=300,000"], "thousands"),
        (["optimizer.learning_rate=1e-3,0.001"], "list each value once"),
        (["sweep=3"], "a list of values"),
        ([f"{key}={list(range(1, 102))}" for key in ("steps", "env.seed")], "10,201 cells"),
    ],
)
def test_refusals(overrides, cause):
    with pytest.raises(InputError, match=cause):
        grid(*overrides)


@settings(derandomize=True, deadline=None, database=None)
@given(st.sets(st.text("aA/\\. $:é\n", max_size=4) | st.text("ab", min_size=300), min_size=2, max_size=5))
def test_any_values_get_distinct_plain_folder_names(values):
    names = {Point({"env.model": value}, None, None).name.lower() for value in values}
    assert len(names) == len(values)
    assert all(name.isascii() and len(name) < 200 and not set(name) & set("/\\ $:\n") for name in names)
