"""Scores on the suite: what each agent can do, and what each part of `default` buys."""

import itertools
import textwrap
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from dczero.figures.style import PALETTE, add_legend, new_figure, plain

LOWEST = -25  # percent; a lower score would squeeze the others together


def draw_abilities(scores: pd.DataFrame, agents: Sequence[str]) -> Figure:
    """`scores` has the columns demand, task, agent, score and worst_seed. Tasks keep their order."""
    tasks = scores.drop_duplicates("task").reset_index()
    figure, (panel,) = new_figure(inches=(3.9 + 1.15 * max(len(agents), 2), 1.7 + 0.3 * max(len(tasks), 4)))
    shades = np.full((len(tasks), len(agents)), np.nan)
    for cell in scores.itertuples():
        row = list(tasks.task).index(cell.task)
        column = agents.index(cell.agent)
        shades[row, column] = 100 * cell.score
        text = "no gap" if np.isnan(cell.score) else f"{_percent(cell.score)} ({_percent(cell.worst_seed)})"
        colour = "white" if cell.score > 0.6 else "black"
        panel.text(column, row, text, ha="center", va="center", fontsize=9, color=colour)
    scored = set(zip(scores.task, scores.agent, strict=True))
    for (row, task), (column, agent) in itertools.product(enumerate(tasks.task), enumerate(agents)):
        if (task, agent) not in scored:
            panel.text(column, row, "not run", ha="center", va="center", fontsize=8, color="0.5")
    image = panel.imshow(shades, cmap="Blues", vmin=0, vmax=100, aspect="auto")
    figure.colorbar(image, ax=panel, aspect=30, label="score, %")

    panel.set_xticks(
        range(len(agents)),
        [plain(textwrap.fill(agent.replace(":", ": "), 15)) for agent in agents],
        fontsize=9,
    )
    panel.set_yticks(range(len(tasks)), tasks.task, fontsize=9)
    panel.set_xlabel("Mean score (worst seed).\n0 is the strongest naive policy, 100 the best.", fontsize=9)
    panel.tick_params(length=0, labeltop=True, labelbottom=False)
    panel.spines[:].set_visible(False)
    for demand, rows in tasks.groupby("demand", sort=False).indices.items():
        panel.axhline(rows[0] - 0.5, color="0.3", linewidth=0.8)
        edge = panel.get_yaxis_transform()
        name = panel.annotate(demand, (0, rows[0]), (-84, 0), edge, "offset points", fontsize=9)
        name.set(ha="right", va="center", weight="bold")
    return figure


def _percent(share: float) -> str:
    """An agent that pays a large fine can score -60,000%, which would not fit."""
    return "<−99" if share <= -0.995 else f"{round(100 * share)}".replace("-", "−")


def draw_parts(parts: pd.DataFrame) -> Figure:
    """`parts` has the columns part, task, whole and score, which is that without the part."""
    figure, (panel,) = new_figure(inches=(6.0, 1.3 + 0.27 * len(parts)))
    rows = range(len(parts))
    whole = 100 * parts.whole
    without = (100 * parts.score).clip(lower=LOWEST)
    panel.hlines(rows, without, whole, color="0.7", zorder=0)
    lines = panel.plot(whole, rows, "o", color=PALETTE[0], label="with the part")
    lines += panel.plot(without, rows, "x", color=PALETTE[1], label="without it")
    panel.set_yticks(rows, parts.part + ", on " + parts.task, fontsize=9)
    panel.set_xlabel(f"score, % (cut off at {LOWEST})" if (without == LOWEST).any() else "score, %")
    panel.invert_yaxis()
    add_legend(figure, lines, loc="outside upper right", ncols=2)
    return figure
