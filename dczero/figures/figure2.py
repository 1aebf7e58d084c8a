"""The three panels of the paper's Figure 2."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dczero.figures.learning_curve import draw_references, draw_returns, reference_line
from dczero.figures.style import agent_look, new_figure, setting_title
from dczero.studies.scores import Scores


def draw_figure2(scores: Scores, alphas: Sequence[float]) -> dict[str, Figure]:
    """At the width of a page, and stacked for one column of two."""
    shapes = {"figure2": ((1, 3), (2.7, 3.2), 4), "figure2_column": ((3, 1), (3.4, 2.8), 2)}
    figures = {}
    for name, (grid, inches, legend_columns) in shapes.items():
        figures[name], panels = new_figure(*grid, inches=inches)
        for panel, setting in zip(panels, ("attraction-0.99", "novelty-0.99"), strict=False):
            _draw_curves(panel, scores, setting)
            panel.set_title(setting_title(setting), fontsize="medium")
        _draw_against_alpha(panels[2], scores, alphas)
        panels[2].set_xticks(range(len(alphas)), map(str, alphas))
        panels[2].set(xlabel="α", ylabel="final return")
        panels[2].set_title("Attraction", fontsize="medium")
        _draw_insets(panels[0], panels[2], scores, alphas)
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


def _draw_against_alpha(
    panel: Axes, scores: Scores, alphas: Sequence[float], zero: str | None = None
) -> None:
    """Returns, or their leads over the reference named `zero`."""
    references = pd.DataFrame(scores.references(f"attraction-{alpha}-dczero") for alpha in alphas)
    base = references[zero].to_numpy() if zero else 0
    for contender in "dczero", "muzero", "hist_muzero":
        names = [f"attraction-{alpha}-{contender}" for alpha in alphas]
        mean, half_width = np.transpose([scores.over_seeds(name) for name in names])
        panel.errorbar(
            references.index, mean - base, half_width, **agent_look(scores.cells[names[0]].config.agent)
        )
    for name, returns in references.items():
        if not zero or (returns >= base).all():
            panel.plot(returns - base, **reference_line(name))


def _draw_insets(curves: Axes, against_alpha: Axes, scores: Scores, alphas: Sequence[float]) -> None:
    """On Attraction the agents differ by little of what they gain on `random`."""
    close_up, leads = (
        curves.inset_axes((0.3, 0.12, 0.67, 0.42)),
        against_alpha.inset_axes((0.13, 0.6, 0.5, 0.39)),
    )
    against_alpha.set_ylim(top=1.3 * against_alpha.get_ylim()[1])
    _draw_curves(close_up, scores, "attraction-0.99")
    references = scores.records["attraction-0.99-dczero"]["monitored_references"]
    margin = 0.15 * abs(references["best_constant"] - references["myopic"]) + 0.01
    close_up.set(
        ylim=(references["myopic"] - margin, references["best_constant"] + margin), xlabel="", ylabel=""
    )
    _draw_against_alpha(leads, scores, alphas, zero="myopic")
    leads.text(0.04, 0.96, "less myopic", transform=leads.transAxes, va="top", fontsize=7.5)
    for inset in close_up, leads:
        inset.set_xticks([])
        inset.tick_params(labelsize=7.5, length=2, pad=1)
