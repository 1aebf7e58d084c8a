from dczero.experiments.figures.regret import learner_looks
from dczero.runs.config.train import AgentConfig
from dczero.runs.figures import learning_curve
from dczero.runs.figures.style import new_figure


def rows(curves):
    return [
        {"seed": seed, "step": step, "eval_return": value}
        for seed, curve in curves.items()
        for step, value in curve.items()
    ]


def test_names_that_start_with_an_underscore_are_in_the_legend(monkeypatch):
    figures = []
    monkeypatch.setattr(learning_curve, "save_figure", lambda figure, *_, **__: figures.append(figure))
    agent, references = AgentConfig(name="_my.py:Mine"), {"random": 0.0, "_mine": 1.0}
    learning_curve.draw_learning_curve(None, rows({0: {0: 0, 9: 1}}), references, agent, "title")
    assert [text.get_text() for text in figures[0].legends[0].get_texts()] == [agent.name, *references]


def test_the_mean_is_drawn_where_every_seed_has_a_value_and_no_value_is_hidden():
    _, (panel,) = new_figure()
    curves = {0: {0: 0, 10: 1, 20: 2, 30: 3}, 1: {0: 2, 30: 7}}
    mean = learning_curve.draw_returns(panel, rows(curves), AgentConfig())
    assert mean.get_xydata().tolist() == [[0, 1], [30, 5]]
    assert [dict(line.get_xydata()) for line in panel.lines[1:]] == list(curves.values())


def test_users_learners_look_unlike_each_other_and_unlike_ours():
    looks = learner_looks(["ucbvi", "greedy", *(f"my.py:Mine{number}" for number in range(12))])
    assert len({look[1:] for look in looks.values()}) == 14
