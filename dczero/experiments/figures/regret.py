"""A learner's curve of regret, and the figures of `dczero regret` and `dczero reproduce regret`."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dczero.core.intervals import mean_interval
from dczero.runs.figures.style import (
    OWN_COLOURS,
    PALETTE,
    add_legend,
    draw_band,
    new_figure,
    plain,
    short_address,
)

_BLUE, _RED, _GREEN, _PINK, _ORANGE, _SKY, _BLACK = PALETTE


class Look(NamedTuple):
    label: str
    colour: str
    line: str


# Variants of one learner share its colour.
_LOOKS = {
    "tractable_ldc_ucb": Look("Tractable LDC-UCB", _BLUE, "-"),
    "radius_0": Look("  radius 0", _SKY, "-"),
    "radius_0_wide_bonus": Look("  radius 0, wider bonuses", _SKY, ":"),
    "theory": Look("  paper's constants", _BLUE, ":"),
    "ldc_ucb": Look("LDC-UCB", _PINK, "-"),
    "greedy": Look("greedy", _GREEN, "-"),
    "epsilon_greedy": Look("ε-greedy", _GREEN, "--"),
    "ucbvi": Look("UCBVI, blind", _RED, "-"),
    "ucbvi_augmented": Look("UCBVI, augmented", _ORANGE, "--"),
    "random": Look("random", _BLACK, ":"),
}
_SWEEP_AXES = {"contexts": "features M", "horizon": "horizon H", "alpha": "history discount α"}


@dataclasses.dataclass(frozen=True)
class Curve:
    episodes: np.ndarray  # [N], rising
    mean: np.ndarray  # [N]
    half_width: np.ndarray  # [N], of the 95% interval over seeds; NaN for one seed

    @classmethod
    def of(cls, rows: pd.DataFrame) -> "Curve":
        """From rows of `seed`, `episode` and `regret`."""
        table = rows.pivot(index="seed", columns="episode", values="regret")
        return cls(table.columns.to_numpy(), *mean_interval(table.to_numpy()))

    @property
    def exponent(self) -> float | None:
        """log₁₀ of the mean regret at K over that at K / 10."""
        episodes, mean = self._last_decade()
        return None if episodes is None else float((mean[-1] - mean[0]) / (episodes[-1] - episodes[0]))

    @property
    def fitted_exponent(self) -> float | None:
        """The least-squares slope on log axes from K / 10 to K, with equal weight on equal ratios of K."""
        episodes, mean = self._last_decade()
        if episodes is None:
            return None
        even = np.linspace(episodes[0], episodes[-1], 50)
        # Rounded, since a flat curve gets a slope near 1e-17 that differs between machines.
        return round(float(np.polyfit(even, np.interp(even, episodes, mean), 1)[0]), 12) + 0.0

    def _last_decade(self) -> tuple[np.ndarray | None, np.ndarray]:
        """The logs of episodes and means, or None if the run is shorter than that or had no regret."""
        kept = self.episodes >= self.episodes[-1] // 10
        if self.episodes[-1] < 10 or not (self.mean[kept] > 0).all():
            return None, self.mean
        return np.log(self.episodes[kept]), np.log(self.mean[kept])


def draw_run(curves: dict[str, Curve], title: str) -> Figure:
    figure, (panel,) = new_figure()
    figure.set_figwidth(1.5 * figure.get_figwidth())
    _draw_curves(panel, curves, plain(title))
    return figure


def draw_models(curves: Mapping[str, dict[str, Curve]]) -> Figure:
    """A panel for each model, with a curve for each learner."""
    columns = min(2, len(curves))
    figure, panels = new_figure(math.ceil(len(curves) / columns), columns)
    figure.set_figwidth(1.45 * figure.get_figwidth())
    for panel, (model, learners) in zip(panels, curves.items(), strict=True):
        _draw_curves(panel, {name: learners[name] for name in _LOOKS if name in learners}, model)
    return figure


def learner_looks(names: Iterable[str]) -> dict[str, Look]:
    """Users' own learners take theirs in turn."""
    spare = itertools.cycle(itertools.product(("-", "-.", "--"), OWN_COLOURS))
    looks = {}
    for name in dict.fromkeys(names):
        if name in _LOOKS:
            looks[name] = _LOOKS[name]
        else:
            line, colour = next(spare)
            looks[name] = Look(plain(short_address(name)), colour, line)
    return looks


def _draw_curves(panel: Axes, curves: dict[str, Curve], title: str) -> None:
    lines = []
    for curve, (label, colour, line) in zip(curves.values(), learner_looks(curves).values(), strict=True):
        if curve.fitted_exponent is not None:
            label += f" ({curve.fitted_exponent:z.2f})"
        look = {"label": label, "color": colour, "linestyle": line}
        lines.append(draw_band(panel, curve.episodes, curve.mean, curve.half_width, **look))
    panel.set(title=title, xlabel="episodes K", ylabel="cumulative regret", xscale="log")
    means = np.concatenate([curve.mean for curve in curves.values()])
    if (means > 0).any():
        # An interval may reach below 0, and rounding errors lie far below any real regret.
        panel.set(
            yscale="log", ylim=(max(means[means > 0].min(), means.max() * 1e-6) / 1.5, means.max() * 1.5)
        )
    add_legend(
        panel, lines, title="learner (fitted exponent)", loc="center left", bbox_to_anchor=(1, 0.5),
        fontsize="small", title_fontsize="small", alignment="left",
    )  # fmt: skip


def draw_growth(tables: Mapping[str, pd.DataFrame], episodes: int) -> Figure:
    """For each key of `env`, rows of its `value`, the `regret`, its `half_width` and the theorems' bounds."""
    figure, panels = new_figure(1, len(tables))
    for panel, (key, rows) in zip(panels, tables.items(), strict=True):
        x = rows.value.to_numpy()
        if key == "contexts":
            x = x - 1  # M
        mean = rows.regret.to_numpy()
        half_width = rows.half_width.to_numpy()
        draw_band(
            panel, x, mean, half_width, label=_LOOKS["tractable_ldc_ucb"].label, color=_BLUE, marker="o"
        )
        for column, name, line in ("theorem_4_1", "4.1", ":"), ("theorem_5_7", "5.7", "--"):
            growth = rows[column].to_numpy() / rows[column].iloc[0]
            panel.plot(x, mean[0] * growth, line, color=_BLACK, label=f"growth in Theorem {name}")
        panel.set(xlabel=_SWEEP_AXES[key], xticks=x, yscale="log", ylabel=f"regret at K = {episodes:,}")
    panels[0].legend(frameon=False, fontsize="small")
    return figure


def draw_features(features: Mapping[str, pd.DataFrame]) -> Figure:
    """For each model, the rows of its fits."""

    def draw(panel: Axes, rows: pd.DataFrame, column: str, **line: Any) -> None:
        draw_band(panel, rows.episode, rows[column], rows[f"{column}_half_width"], **line)

    figure, (errors, coverage) = new_figure(1, 2)
    for (model, rows), colour in zip(features.items(), PALETTE, strict=False):
        draw(errors, rows, "error", color=colour)
        draw(errors, rows, "radius", color=colour, linestyle="--")
        draw(coverage, rows, "coverage", color=colour, label=model)
    errors.set(xscale="log", yscale="log", xlabel="episodes K", ylabel="mean error (solid), radius (dashed)")
    coverage.set(xscale="log", ylim=(0, 1.03), xlabel="episodes K", ylabel="share of features within radius")
    coverage.legend(frameon=False, fontsize="small", loc="lower left")
    return figure


def draw_timing(timing: pd.DataFrame) -> Figure:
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
