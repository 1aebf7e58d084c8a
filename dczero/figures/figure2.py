"""The three panels of the paper's Figure 2, and the same curves for every agent that was compared."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from dczero.figures.learning_curve import draw_references, reference_line
from dczero.figures.settings import Contender, Setting
from dczero.figures.style import (
    PALETTE,
    add_legend,
    agent_look,
    draw_band,
    label_log_axis,
    new_figure,
    setting_title,
)
from dczero.intervals import mean_interval

_SETTINGS = "attraction-0.99", "novelty-0.99"
_THE_PAPERS = "dczero", "muzero", "hist_muzero"
_AXES = {"users": "users seen", "cpu_seconds": "CPU seconds of playing and learning"}


def draw_figure2(settings: Mapping[str, Setting], alphas: Sequence[float]) -> dict[str, Figure]:
    """At the width of a page, and stacked for one column of two."""
    shapes = {"figure2": ((1, 3), (3.0, 3.3), 4), "figure2_column": ((3, 1), (3.4, 2.8), 2)}
    figures = {}
    for name, (grid, inches, legend_columns) in shapes.items():
        figures[name], panels = new_figure(*grid, inches=inches)
        for panel, setting in zip(panels, _SETTINGS, strict=False):
            lines = _draw_curves(panel, settings[setting], (*_THE_PAPERS, "hist_muzero_mlp"), "users")
            panel.set_title(setting_title(setting), fontsize="medium")
        _draw_against_alpha(panels[2], settings, alphas)
        add_legend(figures[name], lines, loc="outside lower center", ncols=legend_columns, fontsize=9)
    return figures


def draw_all_agents(settings: Mapping[str, Setting]) -> Figure:
    """A row for each environment: against the users seen, and against CPU time if that is known."""
    figure, panels = new_figure(len(_SETTINGS), len(_AXES), inches=(4.4, 3.2), sharey="row")
    places = [(setting, axis) for setting in _SETTINGS for axis in _AXES]
    for panel, (setting, axis) in zip(panels, places, strict=True):
        lines = _draw_curves(panel, settings[setting], ("default", *_THE_PAPERS, "gru_muzero", "ppo"), axis)
        panel.set_title(setting_title(setting), fontsize="medium")
    add_legend(figure, lines, loc="outside lower center", ncols=5, fontsize=9)
    return figure


def _draw_curves(panel: Axes, setting: Setting, names: Collection[str], axis: str) -> list[Line2D]:
    """A log axis has no place for the untrained agent."""
    lines, lowest = [], np.inf
    for contender in (setting.contenders[name] for name in names):
        rows = pd.DataFrame(contender.curve).query("step > 0")
        rows = rows.assign(users=rows.step / setting.horizon)
        mean, half_width = mean_interval(rows.pivot(index="seed", columns="step", values="eval_return"))
        x = rows.groupby("step")[axis].mean() if axis in rows else np.full_like(mean, np.nan)
        lines.append(draw_band(panel, x, mean, half_width, label=contender.label, **_look(contender)))
        lowest = min(lowest, mean.min())
    references = setting.monitored_references
    lines += draw_references(panel, references)
    # The references far below every agent would squeeze the agents together.
    lowest, highest = max(lowest, min(references.values())), max(references.values())
    margin = 0.08 * abs(highest - lowest) + 0.01
    panel.set(ylim=(min(lowest, highest) - margin, highest + margin), ylabel="return")
    label_log_axis(panel, _AXES[axis])
    return lines


def _draw_against_alpha(panel: Axes, settings: Mapping[str, Setting], alphas: Sequence[float]) -> None:
    """Returns double from the first α to the last, which would hide how the agents differ."""
    attraction = [settings[f"attraction-{alpha}"] for alpha in alphas]
    references = pd.DataFrame(setting.references for setting in attraction)
    myopic = references.myopic.to_numpy()
    for place, name in enumerate(_THE_PAPERS):
        contenders = [setting.contenders[name] for setting in attraction]
        mean, half_width = np.transpose([contender.score for contender in contenders])
        x = references.index + 0.05 * (place - 1)
        panel.errorbar(x, mean - myopic, half_width, **_look(contenders[0]))
    for name in "myopic", "best_constant":
        panel.plot(references[name] - myopic, **reference_line(name))
    panel.set_xticks(range(len(alphas)), map(str, alphas))
    panel.set(xlabel="α", ylabel="final return, less myopic's")
    panel.set_title("Attraction", fontsize="medium")


def _look(contender: Contender) -> dict[str, Any]:
    own = {"color": PALETTE[5], "marker": "*", "markersize": 5} if contender.agent.forecasts else {}
    return agent_look(contender.agent) | {"markersize": 2.8} | own
