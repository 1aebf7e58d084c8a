"""One run's return against steps, with the reference policies drawn in."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from dczero.figures.style import AGENT_COLOURS, draw_band, new_figure, plain, save_figure
from dczero.intervals import mean_interval

REFERENCE_DASHES = {"random": ":", "last_context": "-.", "myopic": "--", "best_constant": "-"}
Rows = Sequence[Mapping[str, float]]


def draw_learning_curve(
    stem: Path, rows: Rows, references: Mapping[str, float], agent: str, title: str
) -> None:
    figure, (panel,) = new_figure()
    draw_returns(panel, rows, agent, label=agent)
    draw_references(panel, references)
    panel.set_title(plain(title))
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize="small")
    save_figure(figure, stem, formats=["png"])


def draw_returns(panel: Axes, rows: Rows, agent: str, **line: str) -> None:
    """The mean `eval_return` over seeds, in its 95% interval."""
    steps = sorted({row["step"] for row in rows})
    by_step = sorted(rows, key=lambda row: row["step"])
    returns = np.reshape([row["eval_return"] for row in by_step], (len(steps), -1))
    draw_band(panel, steps, *mean_interval(returns.T), color=AGENT_COLOURS[agent], marker=".", **line)
    panel.set(xlabel="environment steps", ylabel="return")
    panel.xaxis.set_major_formatter(EngFormatter(sep=""))


def draw_references(panel: Axes, references: Mapping[str, float]) -> None:
    for name, value in references.items():
        dashes = REFERENCE_DASHES.get(name, (0, (5, 5)))
        panel.axhline(value, color="0.4", linewidth=0.9, linestyle=dashes, label=plain(name), zorder=1)
