"""The figure and the tables of `dczero plot`."""

import csv
import io
import itertools
import math
from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from dczero.config.grid import setting_text
from dczero.config.loading import shipped_per_agent_keys
from dczero.figures.style import AGENT_COLOURS, PALETTE, PANEL_INCHES, draw_band, new_figure, plain
from dczero.runs.groups import Group

_LINE_STYLES = ("-", "--", ":", "-.")
_PANELS_PER_ROW = 3
_MAX_PANELS = 12
_LABEL_LENGTH = 48
_LINE_INCHES = 0.19


def draw_groups(groups: Sequence[Group], metric: str) -> Figure:
    """One curve for each group. Environments have different scales, so each gets a panel of its own."""
    keys = list(groups[0].settings)
    panel_keys = [key for key in keys if key.startswith("env.")]
    if panel_keys == keys or len({_label(group, panel_keys) for group in groups}) > _MAX_PANELS:
        panel_keys = []
    curve_keys = [key for key in keys if key not in panel_keys and not _tuned_per_agent(key, groups)]
    titles = list(dict.fromkeys(_label(group, panel_keys) for group in groups))
    labels = list(dict.fromkeys(_label(group, curve_keys) for group in groups))
    looks = dict(zip(labels, itertools.cycle(itertools.product(_LINE_STYLES, PALETTE))))
    agents = {_label(group, curve_keys): group.settings.get("agent.name") for group in groups}
    if len(set(agents.values()) & AGENT_COLOURS.keys()) == len(labels):
        looks = {label: ("-", AGENT_COLOURS[str(name)]) for label, name in agents.items()}

    rows = math.ceil(len(titles) / _PANELS_PER_ROW)
    columns = math.ceil(len(titles) / rows)
    figure, panels = new_figure(rows, columns)
    handles = {}
    for group in groups:
        panel, label = panels[titles.index(_label(group, panel_keys))], _label(group, curve_keys)
        style, colour = looks[label]
        marker = "o" if len(group.steps) == 1 else None
        draw_band(panel, group.steps, group.mean, group.half_width, color=colour, ls=style, marker=marker)
        handles[label] = panel.lines[-1]
    for panel, title in zip(panels, titles, strict=False):
        panel.set(xlabel="environment steps", ylabel=metric)
        panel.set_title(_fitted(title), fontsize="medium")
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    for panel in panels[len(titles) :]:
        panel.remove()

    # The legend gets room of its own, so that a large grid does not squeeze the curves.
    texts = [_fitted(label) or metric for label in labels]
    lines = sum(text.count("\n") + 1 for text in texts)
    figure.set_figheight(figure.get_figheight() + _LINE_INCHES * (2 + math.ceil(lines / columns)))
    figure.set_figwidth(max(figure.get_figwidth(), 1.25 * PANEL_INCHES[0]))
    figure.legend(
        [handles[label] for label in labels],
        texts,
        title=_caption(groups),
        loc="outside lower center",
        ncols=columns,
        frameon=False,
        fontsize="small",
        title_fontsize="small",
    )
    return figure


def _tuned_per_agent(key: str, groups: Sequence[Group]) -> bool:
    """Whether `key` is tuned for each agent and varies only with it, so that its name stands for it."""
    if "agent.name" not in groups[0].settings or key not in shipped_per_agent_keys():
        return False
    pairs = {(group.settings["agent.name"], group.settings[key]) for group in groups}
    return len(pairs) == len(dict(pairs))


def groups_csv(groups: Sequence[Group]) -> str:
    """CSV with a row for each point drawn. One seed has no interval, and those cells are empty."""
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow([*groups[0].settings, "step", "seeds", "mean", "lower", "upper"])
    for group in groups:
        settings = [_cell(value) for value in group.settings.values()]
        for step, mean, half in zip(group.steps, group.mean, group.half_width, strict=True):
            interval = (mean - half, mean + half) if group.seeds > 1 else ("", "")
            writer.writerow([*settings, step, group.seeds, mean, *interval])
    return file.getvalue()


def final_rows(groups: Sequence[Group]) -> list[list[str]]:
    """For the terminal: each group's settings, seeds, last step, and the mean and interval there."""
    rows = []
    for group in groups:
        settings = [setting_text(value) for value in group.settings.values()]
        interval = f"± {group.half_width[-1]:.3g}" if group.seeds > 1 else "none"
        rows.append([*settings, str(group.seeds), f"{group.steps[-1]:,}", f"{group.mean[-1]:.4g}", interval])
    return rows


def _label(group: Group, keys: Sequence[str]) -> tuple[str, ...]:
    return tuple(f"{key}={setting_text(group.settings[key])}" for key in keys)


def _fitted(label: tuple[str, ...]) -> str:
    """On one line if it fits. Of a long path, the end says most."""
    half = _LABEL_LENGTH // 3
    parts = [part if len(part) <= _LABEL_LENGTH else f"{part[:half]}…{part[-2 * half :]}" for part in label]
    return plain((", " if len(", ".join(parts)) <= _LABEL_LENGTH else "\n").join(parts))


def _caption(groups: Sequence[Group]) -> str:
    fewest, most = min(group.seeds for group in groups), max(group.seeds for group in groups)
    if most == 1:
        return "one seed, so no interval"
    return f"mean and 95% interval over {most if fewest == most else f'{fewest} to {most}'} seeds"


def _cell(value: Any) -> str:
    # A spreadsheet would run text that starts like a formula.
    formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return "'" * formula + setting_text(value)
