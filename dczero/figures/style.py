"""The look that every figure shares: column width, and colours safe for colour-blind readers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

# Okabe and Ito's palette, without its yellow.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
AGENT_COLOURS = {"dczero": PALETTE[0], "muzero": PALETTE[1], "hist_muzero": PALETTE[2]}
PANEL_INCHES = (4.2, 3.1)


def new_figure(rows: int = 1, columns: int = 1) -> tuple[Figure, list[Axes]]:
    """A figure and its panels, row by row. Needs no display."""
    figure = Figure(figsize=(PANEL_INCHES[0] * columns, PANEL_INCHES[1] * rows), layout="constrained")
    panels = list(figure.subplots(rows, columns, squeeze=False).flat)
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, panels


def draw_band(panel: Axes, x: ArrayLike, mean: ArrayLike, half_width: ArrayLike, **line: Any) -> None:
    """A curve inside its interval."""
    (curve,) = panel.plot(x, mean, **line)
    lower, upper = np.subtract(mean, half_width), np.add(mean, half_width)
    panel.fill_between(x, lower, upper, color=curve.get_color(), alpha=0.2, linewidth=0)


def plain(text: str) -> str:
    """Users' text as a label: matplotlib would read a pair of dollar signs as mathematics."""
    return text.replace("$", r"\$")


def save_figure(figure: Figure, stem: Path, formats: Sequence[str] = ("png", "pdf")) -> None:
    for extension in formats:
        figure.savefig(f"{stem}.{extension}", dpi=150)
