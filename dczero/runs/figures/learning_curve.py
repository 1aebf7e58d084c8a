"""One run's return against steps, with the reference policies drawn in."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from dczero.core.intervals import mean_interval
from dczero.runs.config.train import AgentConfig
from dczero.runs.figures.style import (
    add_legend,
    agent_look,
    draw_band,
    new_figure,
    plain,
    save_figure,
    short_address,
)

REFERENCE_DASHES = {"random": ":", "last_context": "-.", "myopic": "--", "best_constant": "-"}
_LEGEND_CHARACTERS = 64  # across one panel, with 6 for each line
Seed = TypeVar("Seed")
Rows = Sequence[Mapping[str, float]]


def draw_learning_curve(
    stem: Path, rows: Rows, references: Mapping[str, float], agent: AgentConfig, title: str
) -> None:
    figure, (panel,) = new_figure()
    lines = [
        draw_returns(panel, rows, agent, label=plain(short_address(agent.label))),
        *draw_references(panel, references),
    ]
    panel.set_title(plain(title))
    longest = max(len(str(line.get_label())) for line in lines)
    columns = min(3, max(1, _LEGEND_CHARACTERS // (longest + 6)))
    add_legend(figure, lines, loc="outside lower center", ncols=columns, fontsize="small")
    save_figure(figure, stem, formats=["png"])


def draw_returns(panel: Axes, rows: Rows, agent: AgentConfig, **line: str) -> Line2D:
    """The mean `eval_return` over seeds, in its 95% interval, at the steps at which every seed has one."""
    curves: dict[float, dict[float, float]] = {}
    for row in rows:
        curves.setdefault(row["seed"], {})[row["step"]] = row["eval_return"]
    if any("train_episodes" in row for row in rows):
        curves = aligned(curves)
    # A mean over whichever seeds a step has would jump as they come and go.
    steps = sorted(set.intersection(*map(set, curves.values())))
    mean, half_width = mean_interval([[curve[step] for step in steps] for curve in curves.values()])
    drawn = draw_band(panel, steps, mean, half_width, **agent_look(agent), **line)
    if any(len(curve) > len(steps) for curve in curves.values()):
        for curve in curves.values():
            panel.plot(*np.transpose(sorted(curve.items())), color=drawn.get_color(), lw=0.5, alpha=0.5)
    panel.set(xlabel="environment steps", ylabel="return")
    panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    return drawn


def aligned(curves: Mapping[Seed, Mapping[Any, float]]) -> dict[Seed, dict[Any, float]]:
    """Where episodes end early, the seeds' evaluations fall a little apart. This gives them the same steps.

    Those are the steps of the curve that ends first, and the others give their nearest value.
    """
    marks = np.array(sorted(min(curves.values(), key=max)))
    result = {}
    for seed, curve in curves.items():
        steps = np.array(sorted(curve))
        nearest = steps[np.abs(steps - marks[:, None]).argmin(1)]
        # So that a finished run ends at its final result.
        nearest[-1] = steps[steps >= marks[-1]][0]
        result[seed] = {
            mark: curve[step] for mark, step in zip(marks.tolist(), nearest.tolist(), strict=True)
        }
    return result


def draw_references(panel: Axes, references: Mapping[str, float]) -> list[Line2D]:
    places = enumerate(references.items())
    return [panel.axhline(value, **reference_line(name, place)) for place, (name, value) in places]


def reference_line(name: str, place: int = 0) -> dict[str, Any]:
    """`place` tells a user's own references apart."""
    dashes = REFERENCE_DASHES.get(name, (0, (6, 2, *(1, 2) * (place - 1))))
    return {"color": "0.4", "linewidth": 0.9, "linestyle": dashes, "label": plain(name), "zorder": 1}
