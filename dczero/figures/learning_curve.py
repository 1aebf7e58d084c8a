"""One run's return against steps, with the reference policies drawn in."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from dczero.config.train import AgentConfig
from dczero.figures.style import agent_look, draw_band, new_figure, plain, save_figure
from dczero.intervals import mean_interval

REFERENCE_DASHES = {"random": ":", "last_context": "-.", "myopic": "--", "best_constant": "-"}
Rows = Sequence[Mapping[str, float]]


def draw_learning_curve(
    stem: Path, rows: Rows, references: Mapping[str, float], agent: AgentConfig, title: str
) -> None:
    figure, (panel,) = new_figure()
    draw_returns(panel, rows, agent, label=agent.label)
    draw_references(panel, references)
    panel.set_title(plain(title))
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize="small")
    save_figure(figure, stem, formats=["png"])


def draw_returns(panel: Axes, rows: Rows, agent: AgentConfig, **line: str) -> None:
    """The mean `eval_return` over seeds, in its 95% interval."""
    steps = sorted({row["step"] for row in rows})
    by_step = sorted(rows, key=lambda row: row["step"])
    returns = np.reshape([row["eval_return"] for row in by_step], (len(steps), -1))
    mean, half_width = mean_interval(returns.T)
    draw_band(panel, steps, mean, half_width, **agent_look(agent), **line)
    panel.set(xlabel="environment steps", ylabel="return")
    panel.xaxis.set_major_formatter(EngFormatter(sep=""))


def draw_references(panel: Axes, references: Mapping[str, float]) -> None:
    for place, (name, value) in enumerate(references.items()):
        panel.axhline(value, **reference_line(name, place))


def reference_line(name: str, place: int = 0) -> dict[str, Any]:
    """`place` tells a user's own references apart."""
    dashes = REFERENCE_DASHES.get(name, (0, (6, 2, *(1, 2) * (place - 1))))
    return {"color": "0.4", "linewidth": 0.9, "linestyle": dashes, "label": plain(name), "zorder": 1}
