"""The three panels of the paper's Figure 2."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dczero.figures.learning_curve import draw_references, draw_returns, reference_line
from dczero.figures.style import agent_look, new_figure, setting_title
from dczero.studies.scores import Scores


def draw_figure2(scores: Scores, alphas: Sequence[float]) -> dict[str, Figure]:
    """At the width of a page, and stacked for one column of two."""
    shapes = {"figure2": ((1, 3), (2.6, 2.9), 4), "figure2_column": ((3, 1), (3.4, 2.6), 2)}
    figures = {}
    for name, (grid, inches, legend_columns) in shapes.items():
        figures[name], panels = new_figure(*grid, inches=inches)
        _draw_curves(panels[0], scores, "attraction-0.99")
        _draw_curves(panels[1], scores, "novelty-0.99")
        _draw_against_alpha(panels[2], scores, alphas)
        legend = panels[0].get_legend_handles_labels()
        figures[name].legend(
            *legend, loc="outside lower center", ncols=legend_columns, frameon=False, fontsize=9
        )
    return figures


def _draw_curves(panel: Axes, scores: Scores, setting: str) -> None:
    for name, cell in scores.cells.items():
        if cell.setting == setting:
            draw_returns(panel, scores.curve(name).to_dict("records"), cell.config.agent, label=cell.label)
    references = scores.records[f"{setting}-dczero"]["monitored_references"]
    draw_references(panel, references)
    # An untrained agent can be far worse than `random`, and would squeeze the rest together.
    margin = 0.08 * np.ptp(list(references.values()))
    panel.set_ylim(min(references.values()) - margin, max(references.values()) + margin)
    panel.set_title(setting_title(setting), fontsize="medium")


def _draw_against_alpha(panel: Axes, scores: Scores, alphas: Sequence[float]) -> None:
    places = np.arange(len(alphas))
    for shift, contender in (-0.08, "dczero"), (0, "muzero"), (0.08, "hist_muzero"):
        names = [f"attraction-{alpha}-{contender}" for alpha in alphas]
        look: dict[str, Any] = agent_look(scores.cells[names[0]].config.agent)
        panel.errorbar(places + shift, *np.transpose([scores.over_seeds(name) for name in names]), **look)
    references = [scores.references(f"attraction-{alpha}-dczero") for alpha in alphas]
    for name in references[0]:
        panel.plot(places, [each[name] for each in references], **reference_line(name))
    panel.set_xticks(places, map(str, alphas))
    panel.set(xlabel="α", ylabel="final return")
    panel.set_title("Attraction", fontsize="medium")
