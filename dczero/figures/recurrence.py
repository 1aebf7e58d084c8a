"""DCZero's lead over GRU-MuZero against the users seen."""

import itertools

import pandas as pd
from matplotlib.figure import Figure

from dczero.figures.style import PALETTE, add_legend, label_log_axis, new_figure, setting_title


def draw_recurrence(table: pd.DataFrame) -> Figure:
    """`table` has a row for each `setting`, `agent` and number of `users`."""
    wrong, on_novelty = table.model == "wrong", table.setting.str.startswith("novelty")
    groups = {"Attraction": ~wrong & ~on_novelty, "Novelty": ~wrong & on_novelty, "A wrong model": wrong}
    figure, panels = new_figure(1, len(groups), inches=(3.4, 3.6))
    for panel, (title, chosen) in zip(panels, groups.items(), strict=True):
        lines, looks = [], zip(itertools.cycle(PALETTE), itertools.cycle("os^v"))
        for place, (_, rows) in enumerate(table[chosen].groupby(["setting", "agent"], sort=False)):
            (colour, marker), scale = next(looks), 100 / rows.span
            # Side by side, so that the intervals do not hide each other.
            users, lead = rows.users * 1.04**place, scale * rows.difference
            label = _label(rows.setting.iloc[0], rows.agent.iloc[0], title)
            panel.vlines(users, scale * rows.lower, scale * rows.upper, color=colour, linewidth=0.9)
            lines += panel.plot(users, lead, color=colour, marker=marker, markersize=4, label=label)
        panel.axhline(0, color="0.4", linewidth=0.9, zorder=1)
        panel.set_title(title, fontsize="medium")
        label_log_axis(panel, "users seen")
        add_legend(panel, lines, loc="upper center", bbox_to_anchor=(0.5, -0.22), ncols=2, fontsize=8.5)
    panels[0].set_ylabel("DCZero less GRU-MuZero,\n% of the span from random to best")
    return figure


def _label(setting: str, agent: str, title: str) -> str:
    name, (_, _, told) = setting_title(setting), agent.partition(", ")
    return f"{name.partition(',')[0]}, {told}" if told else name.removeprefix(f"{title}, ")
