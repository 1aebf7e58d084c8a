"""The best score that a search has found, against the steps that it has spent."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from dczero.figures.style import add_legend, agent_colour, agent_marker, new_figure, plain, short_address

_MOST_DEPTH = 5  # of the axis below the median score, in units of its height above it


def draw_tuning(trials: pd.DataFrame) -> Figure:
    """From the rows of `trials.csv`. The reruns get a panel of their own, as they play other episodes."""
    figure, (search, reruns) = new_figure(columns=2, inches=(3.8, 3.4), width_ratios=(3, 2))
    lines = []
    for name, own in trials.groupby("agent", sort=False):
        colour = agent_colour(name)
        marker = agent_marker(name)
        best = own.score.cummax().ffill()
        look: dict[str, Any] = {"color": colour, "marker": marker, "markersize": 3.5}
        search.plot(own.budget, own.score, linestyle="", alpha=0.35, **look)
        search.plot(own.budget, best, drawstyle="steps-post", color=colour, linewidth=1.4)
        lines.append(Line2D([], [], label=plain(short_address(name)), **look))
    # A trial that diverged would flatten the others, so it is marked at the lower edge.
    median = trials.score.median()
    top = trials.score.max()
    floor = median - _MOST_DEPTH * (top - median)
    far = trials[trials.score < floor]
    if len(far) and top > median:
        search.set_ylim(floor, top + (top - floor) / 20)
        search.plot(far.budget, [floor] * len(far), "v", color="0.4", markersize=4, clip_on=False)
    finalists = trials.dropna(subset="rerun_score").reset_index()
    for place, row in finalists.iterrows():
        colour = agent_colour(row.agent)
        error = row.rerun_high - row.rerun_score
        face = colour if row.chosen else "white"
        reruns.errorbar(place, row.rerun_score, error, color=colour, marker=agent_marker(row.agent), mfc=face)
    search.set(xlabel="environment steps spent", ylabel="return", title="Trials, and the best so far")
    search.xaxis.set(major_formatter=EngFormatter(sep=""), major_locator=MaxNLocator(5))
    reruns.set(xlabel="trial (filled: chosen)", title="Reruns, with 95% intervals")
    reruns.set_xticks(finalists.index, finalists.trial)
    reruns.margins(x=0.15)
    add_legend(figure, lines, loc="outside lower center", ncols=min(len(lines), 4))
    return figure
