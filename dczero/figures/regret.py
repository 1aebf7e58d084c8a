"""The figures of `dczero regret` and `dczero reproduce regret`."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dczero.figures.style import PALETTE, draw_band, new_figure, plain
from dczero.regret.cells import TRACTABLE, Size, sweep_model
from dczero.regret.curves import Curve
from dczero.runs.results import Results

_BLUE, _RED, _GREEN, _PINK, _ORANGE, _SKY, _BLACK = PALETTE
# Label, colour and line. Variants of one learner share its colour.
_LOOKS = {
    TRACTABLE: ("Tractable LDC-UCB", _BLUE, "-"),
    "radius_0": ("  radius 0", _SKY, "-"),
    "radius_0_wide_bonus": ("  radius 0, wider bonuses", _SKY, ":"),
    "theory": ("  paper's constants", _BLUE, ":"),
    "ldc_ucb": ("LDC-UCB", _PINK, "-"),
    "greedy": ("greedy", _GREEN, "-"),
    "epsilon_greedy": ("ε-greedy", _GREEN, "--"),
    "ucbvi": ("UCBVI, blind", _RED, "-"),
    "ucbvi_augmented": ("UCBVI, augmented", _ORANGE, "--"),
    "random": ("random", _BLACK, ":"),
}
_SWEEP_AXES = {"contexts": "features M", "horizon": "horizon H", "alpha": "history discount α"}


def draw_run(curves: dict[str, Curve], title: str) -> Figure:
    figure, (panel,) = new_figure()
    figure.set_figwidth(1.5 * figure.get_figwidth())
    _draw_curves(panel, curves, plain(title))
    return figure


def draw_study(results: Results, curves: dict[str, Curve], size: Size) -> dict[str, Figure]:
    """The five figures, by file name."""

    def learners(prefix: str) -> dict[str, Curve]:
        return {name: curves[prefix + name] for name in _LOOKS if prefix + name in curves}

    columns = min(2, len(size.models))
    against_k, panels = new_figure(math.ceil(len(size.models) / columns), columns)
    against_k.set_figwidth(1.45 * against_k.get_figwidth())
    for panel, model in zip(panels, size.models, strict=True):
        _draw_curves(panel, learners(f"curves/{model}/"), model)
    return {
        "curves": against_k,
        "sweeps": _draw_sweeps(curves, results.table("theorems").set_index("cell"), size),
        "features": _draw_features(results.table("features"), size),
        "timing": _draw_timing(results.table("timing")),
        "long": draw_run(learners("long/long/"), "long, H = 50, grid planner"),
    }


def _draw_curves(panel: Axes, curves: dict[str, Curve], title: str) -> None:
    for name, curve in curves.items():
        label, colour, line = _LOOKS[name]
        if curve.fitted_exponent is not None:
            label += f" ({curve.fitted_exponent:z.2f})"
        draw_band(
            panel, curve.episodes, curve.mean, curve.half_width, label=label, color=colour, linestyle=line
        )
    panel.set(title=title, xlabel="episodes K", ylabel="cumulative regret", xscale="log")
    means = np.concatenate([curve.mean for curve in curves.values()])
    if (means > 0).any():
        # An interval may reach below 0, and rounding errors lie far below any real regret.
        panel.set(
            yscale="log", ylim=(max(means[means > 0].min(), means.max() * 1e-6) / 1.5, means.max() * 1.5)
        )
    panel.legend(
        title="learner (fitted exponent)", loc="center left", bbox_to_anchor=(1, 0.5), frameon=False,
        fontsize="small", title_fontsize="small", alignment="left",
    )  # fmt: skip


def _draw_sweeps(curves: dict[str, Curve], theorems: pd.DataFrame, size: Size) -> Figure:
    figure, panels = new_figure(1, len(size.sweeps))
    for panel, (key, values) in zip(panels, size.sweeps.items(), strict=True):
        cells = [f"sweep/{sweep_model(key, value)}/{TRACTABLE}" for value in values]
        x = np.subtract(values, key == "contexts")
        mean, half_width = np.array(
            [(curves[cell].mean[-1], curves[cell].half_width[-1]) for cell in cells]
        ).T
        draw_band(panel, x, mean, half_width, label=_LOOKS[TRACTABLE][0], color=_BLUE, marker="o")
        for column, name, line in ("theorem_4_1", "4.1", ":"), ("theorem_5_7", "5.7", "--"):
            growth = theorems[column][cells].to_numpy() / theorems[column][cells[0]]
            panel.plot(x, mean[0] * growth, line, color=_BLACK, label=f"growth in Theorem {name}")
        panel.set(
            xlabel=_SWEEP_AXES[key], xticks=x, yscale="log", ylabel=f"regret at K = {size.sweep_episodes:,}"
        )
    panels[0].legend(frameon=False, fontsize="small")
    return figure


def _draw_features(features: pd.DataFrame, size: Size) -> Figure:
    def draw(panel: Axes, rows: pd.DataFrame, column: str, **line: Any) -> None:
        draw_band(panel, rows.episode, rows[column], rows[f"{column}_half_width"], **line)

    figure, (errors, coverage) = new_figure(1, 2)
    for model, colour in zip(size.models, PALETTE, strict=False):
        rows = features[features.cell == f"curves/{model}/{TRACTABLE}"]
        draw(errors, rows, "error", color=colour)
        draw(errors, rows, "radius", color=colour, linestyle="--")
        draw(coverage, rows, "coverage", color=colour, label=model)
    errors.set(xscale="log", yscale="log", xlabel="episodes K", ylabel="mean error (solid), radius (dashed)")
    coverage.set(xscale="log", ylim=(0, 1.03), xlabel="episodes K", ylabel="share of features within radius")
    coverage.legend(frameon=False, fontsize="small", loc="lower left")
    return figure


def _draw_timing(timing: pd.DataFrame) -> Figure:
    figure, (rules, planners) = new_figure(1, 2)
    for panel, method, label, colour in (
        (rules, "corners", "all $2^M$ corners", _RED),
        (rules, "threshold", "threshold rule", _BLUE),
        (planners, "exact", "exact planner", _RED),
        (planners, "grid", "grid planner", _BLUE),
    ):
        rows = timing[timing.method == method]
        panel.plot(rows["size"], rows.seconds, marker="o", label=label, color=colour)
        panel.legend(frameon=False, fontsize="small")
    rules.set(yscale="log", xlabel="features M", ylabel="seconds for one box")
    rules.locator_params("x", integer=True)
    planners.set(xscale="log", yscale="log", xlabel="horizon H", ylabel="seconds for one plan")
    return figure
