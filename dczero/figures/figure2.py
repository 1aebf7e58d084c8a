"""The three panels of the paper's Figure 2."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from dczero.figures.learning_curve import draw_references, draw_returns, reference_line
from dczero.figures.settings import Setting
from dczero.figures.style import add_legend, agent_look, new_figure, setting_title


def draw_figure2(settings: Mapping[str, Setting], alphas: Sequence[float]) -> dict[str, Figure]:
    """At the width of a page, and stacked for one column of two."""
    shapes = {"figure2": ((1, 3), (2.7, 3.2), 4), "figure2_column": ((3, 1), (3.4, 2.8), 2)}
    figures = {}
    for name, (grid, inches, legend_columns) in shapes.items():
        figures[name], panels = new_figure(*grid, inches=inches)
        lines = []
        for panel, setting in zip(panels, ("attraction-0.99", "novelty-0.99"), strict=False):
            lines.append(_draw_curves(panel, settings[setting]))
            panel.set_title(setting_title(setting), fontsize="medium")
        _draw_against_alpha(panels[2], settings, alphas)
        panels[2].set_xticks(range(len(alphas)), map(str, alphas))
        panels[2].set(xlabel="α", ylabel="final return")
        panels[2].set_title("Attraction", fontsize="medium")
        _draw_insets(panels[0], panels[2], settings, alphas)
        add_legend(figures[name], lines[0], loc="outside lower center", ncols=legend_columns, fontsize=9)
    return figures


def _draw_curves(panel: Axes, setting: Setting) -> list[Line2D]:
    lines = [
        draw_returns(panel, each.curve, each.agent, label=each.label) for each in setting.contenders.values()
    ]
    references = setting.monitored_references
    lines += draw_references(panel, references)
    # An untrained agent can be far worse than `random`, and would squeeze the rest together.
    margin = 0.08 * np.ptp(list(references.values()))
    panel.set_ylim(min(references.values()) - margin, max(references.values()) + margin)
    return lines


def _draw_against_alpha(
    panel: Axes, settings: Mapping[str, Setting], alphas: Sequence[float], zero: str | None = None
) -> None:
    """Returns, or their leads over the reference named `zero`."""
    attraction = [settings[f"attraction-{alpha}"] for alpha in alphas]
    references = pd.DataFrame(setting.references for setting in attraction)
    base = references[zero].to_numpy() if zero else 0
    for name in "dczero", "muzero", "hist_muzero":
        contenders = [setting.contenders[name] for setting in attraction]
        mean, half_width = np.transpose([contender.score for contender in contenders])
        panel.errorbar(references.index, mean - base, half_width, **agent_look(contenders[0].agent))
    for name, returns in references.items():
        if not zero or (returns >= base).all():
            panel.plot(returns - base, **reference_line(name))


def _draw_insets(
    curves: Axes, against_alpha: Axes, settings: Mapping[str, Setting], alphas: Sequence[float]
) -> None:
    """On Attraction the agents differ by little of what they gain on `random`."""
    close_up, leads = (
        curves.inset_axes((0.3, 0.12, 0.67, 0.42)),
        against_alpha.inset_axes((0.13, 0.6, 0.5, 0.39)),
    )
    against_alpha.set_ylim(top=1.3 * against_alpha.get_ylim()[1])
    _draw_curves(close_up, settings["attraction-0.99"])
    references = settings["attraction-0.99"].monitored_references
    margin = 0.15 * abs(references["best_constant"] - references["myopic"]) + 0.01
    close_up.set(
        ylim=(references["myopic"] - margin, references["best_constant"] + margin), xlabel="", ylabel=""
    )
    _draw_against_alpha(leads, settings, alphas, zero="myopic")
    leads.text(0.04, 0.96, "less myopic", transform=leads.transAxes, va="top", fontsize=7.5)
    for inset in close_up, leads:
        inset.set_xticks([])
        inset.tick_params(labelsize=7.5, length=2, pad=1)
