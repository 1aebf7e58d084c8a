"""The figure and the tables of `dczero plot`."""

import csv
import dataclasses
import io
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from dczero.experiments.figures.regret import learner_looks
from dczero.experiments.grid import setting_text
from dczero.runs.config.loading import shipped_per_agent_keys
from dczero.runs.figures.style import (
    PALETTE,
    PANEL_INCHES,
    add_legend,
    agent_colour,
    draw_band,
    new_figure,
    plain,
)
from dczero.runs.tables import as_text

_LINE_STYLES = ("-", "--", ":", "-.")
_PANELS_PER_ROW = 3
_MAX_PANELS = 12
_LABEL_LENGTH = 48
_LINE_INCHES = 0.19


@dataclasses.dataclass(frozen=True, eq=False)
class Group:
    settings: dict[str, Any]  # of the keys in which the groups differ, less those that this one lacks
    seeds: int
    steps: np.ndarray  # [T], at which every seed has a value
    mean: np.ndarray  # [T]
    half_width: np.ndarray  # [T], NaN for one seed


class Axis(NamedTuple):
    """What a group's `steps` count."""

    column: str
    label: str


STEPS = Axis("step", "environment steps")
EPISODES = Axis("episode", "episodes K")


def draw_groups(groups: Sequence[Group], metric: str, axis: Axis = STEPS) -> Figure:
    """One curve for each group. Environments have different scales, so each gets a panel of its own."""
    keys = _keys(groups)
    panel_keys = [key for key in keys if key.startswith("env.")]
    if panel_keys == keys or len({_label(group, panel_keys) for group in groups}) > _MAX_PANELS:
        panel_keys = []
    curve_keys = [key for key in keys if key not in panel_keys and not _tuned_per_agent(key, groups)]
    titles = list(dict.fromkeys(_label(group, panel_keys) for group in groups))
    labels = list(dict.fromkeys(_label(group, curve_keys) for group in groups))
    looks = _looks({_label(group, curve_keys): group.settings for group in groups})

    rows = math.ceil(len(titles) / _PANELS_PER_ROW)
    columns = math.ceil(len(titles) / rows)
    figure, panels = new_figure(rows, columns)
    handles = {}
    for group in groups:
        panel = panels[titles.index(_label(group, panel_keys))]
        label = _label(group, curve_keys)
        style, colour = looks[label]
        marker = "o" if len(group.steps) == 1 else None
        text = _fitted(label) or ("defaults" if curve_keys else metric)
        look = {"color": colour, "linestyle": style, "marker": marker, "label": text}
        handles[label] = draw_band(panel, group.steps, group.mean, group.half_width, **look)
    for panel, title in zip(panels, titles, strict=False):
        panel.set(xlabel=axis.label, ylabel=metric)
        panel.set_title(_fitted(title), fontsize="medium")
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    for panel in panels[len(titles) :]:
        panel.remove()

    # The legend gets room of its own, so that a large grid does not squeeze the curves.
    lines = sum(str(handle.get_label()).count("\n") + 1 for handle in handles.values())
    figure.set_figheight(figure.get_figheight() + _LINE_INCHES * (2 + math.ceil(lines / columns)))
    figure.set_figwidth(max(figure.get_figwidth(), 1.25 * PANEL_INCHES[0]))
    add_legend(
        figure,
        [handles[label] for label in labels],
        title=_caption(groups),
        loc="outside lower center",
        ncols=columns,
        fontsize="small",
        title_fontsize="small",
    )
    return figure


def _looks(settings: dict[tuple[str, ...], dict[str, Any]]) -> dict[tuple[str, ...], tuple[str, str]]:
    """A line and a colour for each label: its agent's own, if those tell all the labels apart."""
    names = [each.get("agent.name") or each.get("agent") for each in settings.values()]
    if all(names):
        if any("agent" in each for each in settings.values()):
            learners = learner_looks(map(str, names))
            own = [(learners[str(name)].line, learners[str(name)].colour) for name in names]
        else:
            own = [("-", agent_colour(str(name))) for name in names]
        if len(set(own)) == len(own):
            return dict(zip(settings, own, strict=True))
    return dict(zip(settings, itertools.cycle(itertools.product(_LINE_STYLES, PALETTE))))


def _tuned_per_agent(key: str, groups: Sequence[Group]) -> bool:
    """Whether `key` is tuned for each agent and varies only with it, so that its name stands for it."""
    if "agent.name" not in groups[0].settings or key not in shipped_per_agent_keys():
        return False
    pairs = {(group.settings["agent.name"], _label(group, [key])) for group in groups}
    return len(pairs) == len(dict(pairs))


def groups_csv(groups: Sequence[Group], axis: Axis = STEPS) -> str:
    """CSV with a row for each point drawn. One seed has no interval, and those cells are empty."""
    file = io.StringIO()
    keys = _keys(groups)
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow([*keys, axis.column, "seeds", "mean", "lower", "upper"])
    for group in groups:
        values = (group.settings.get(key, "") for key in keys)
        settings = [as_text(value) if isinstance(value, str) else setting_text(value) for value in values]
        for step, mean, half in zip(group.steps, group.mean, group.half_width, strict=True):
            interval = (mean - half, mean + half) if group.seeds > 1 else ("", "")
            writer.writerow([*settings, step, group.seeds, mean, *interval])
    return file.getvalue()


def final_table(groups: Sequence[Group], axis: Axis = STEPS) -> tuple[list[str], list[list[str]]]:
    """The columns and rows for the terminal: each group's settings, and the end of its curve."""
    rows = []
    keys = [key for key in _keys(groups) if not _tuned_per_agent(key, groups)]
    for group in groups:
        settings = [setting_text(group.settings.get(key, "")) for key in keys]
        interval = f"± {group.half_width[-1]:.3g}" if group.seeds > 1 else "none"
        rows.append([*settings, str(group.seeds), f"{group.steps[-1]:,}", f"{group.mean[-1]:.4g}", interval])
    return [*keys, "seeds", axis.column, "mean", "95% interval"], rows


def _keys(groups: Sequence[Group]) -> list[str]:
    return list(dict.fromkeys(key for group in groups for key in group.settings))


def _label(group: Group, keys: Sequence[str]) -> tuple[str, ...]:
    return tuple(f"{key}={setting_text(group.settings[key])}" for key in keys if key in group.settings)


def _fitted(label: tuple[str, ...]) -> str:
    """On one line if it fits. Of a long path, the end says most."""
    half = _LABEL_LENGTH // 3
    parts = [part if len(part) <= _LABEL_LENGTH else f"{part[:half]}…{part[-2 * half :]}" for part in label]
    return plain((", " if len(", ".join(parts)) <= _LABEL_LENGTH else "\n").join(parts))


def _caption(groups: Sequence[Group]) -> str:
    fewest = min(group.seeds for group in groups)
    most = max(group.seeds for group in groups)
    if most == 1:
        return "one seed, so no interval"
    return f"mean and 95% interval over {most if fewest == most else f'{fewest} to {most}'} seeds"
