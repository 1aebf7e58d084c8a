"""The figures of the studies that train: Figure 2 and its companions, final returns, and scores."""

import dataclasses
import itertools
import textwrap
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from dczero.core.intervals import mean_interval
from dczero.runs.config.train import AgentConfig
from dczero.runs.figures.learning_curve import Rows, draw_references, reference_line
from dczero.runs.figures.style import (
    PALETTE,
    add_legend,
    agent_look,
    draw_band,
    label_log_axis,
    new_figure,
    plain,
    setting_title,
)

_SETTINGS = "attraction-0.99", "novelty-0.99"
_THE_PAPERS = "dczero", "muzero", "hist_muzero"
_AXES = {"users": "users seen", "cpu_seconds": "CPU seconds of playing and learning"}
LOWEST = -25  # percent; a lower score would squeeze the others together


@dataclasses.dataclass(frozen=True)
class Contender:
    label: str
    agent: AgentConfig
    curve: Rows  # `seed`, `step` and `eval_return`, on the monitored episodes; `cpu_seconds` if known
    returns: np.ndarray  # [seeds], the means over the test episodes

    @property
    def score(self) -> tuple[float, float]:
        """The mean over the seeds, and the half-width of its interval."""
        mean, half_width = mean_interval(self.returns)
        return float(mean), float(half_width)


@dataclasses.dataclass(frozen=True)
class Setting:
    """One environment."""

    contenders: dict[str, Contender]
    references: dict[str, float]  # on the test episodes
    monitored_references: dict[str, float]
    horizon: int  # the steps that a user counts for


def draw_figure2(settings: Mapping[str, Setting], alphas: Sequence[float]) -> dict[str, Figure]:
    """At the width of a page, and stacked for one column of two."""
    shapes = {"figure2": ((1, 3), (3.0, 3.3), 4), "figure2_column": ((3, 1), (3.4, 2.8), 2)}
    figures = {}
    for name, (grid, inches, legend_columns) in shapes.items():
        figures[name], panels = new_figure(*grid, inches=inches)
        for panel, setting in zip(panels, _SETTINGS, strict=False):
            lines = _draw_curves(panel, settings[setting], (*_THE_PAPERS, "hist_muzero_mlp"), "users")
            panel.set_title(setting_title(setting), fontsize="medium")
        _draw_against_alpha(panels[2], settings, alphas)
        add_legend(figures[name], lines, loc="outside lower center", ncols=legend_columns, fontsize=9)
    return figures


def draw_all_agents(settings: Mapping[str, Setting]) -> Figure:
    """A row for each environment: against the users seen, and against CPU time if that is known."""
    figure, panels = new_figure(len(_SETTINGS), len(_AXES), inches=(4.4, 3.2), sharey="row")
    places = [(setting, axis) for setting in _SETTINGS for axis in _AXES]
    for panel, (setting, axis) in zip(panels, places, strict=True):
        lines = _draw_curves(panel, settings[setting], ("default", *_THE_PAPERS, "gru_muzero", "ppo"), axis)
        panel.set_title(setting_title(setting), fontsize="medium")
    add_legend(figure, lines, loc="outside lower center", ncols=5, fontsize=9)
    return figure


def _draw_curves(panel: Axes, setting: Setting, names: Collection[str], axis: str) -> list[Line2D]:
    """A log axis has no place for the untrained agent."""
    lines = []
    lowest = np.inf
    for contender in (setting.contenders[name] for name in names):
        rows = pd.DataFrame(contender.curve).query("step > 0")
        rows = rows.assign(users=rows.step / setting.horizon)
        mean, half_width = mean_interval(rows.pivot(index="seed", columns="step", values="eval_return"))
        x = rows.groupby("step")[axis].mean() if axis in rows else np.full_like(mean, np.nan)
        lines.append(draw_band(panel, x, mean, half_width, label=contender.label, **_look(contender)))
        lowest = min(lowest, mean.min())
    references = setting.monitored_references
    lines += draw_references(panel, references)
    # The references far below every agent would squeeze the agents together.
    lowest = max(lowest, min(references.values()))
    highest = max(references.values())
    margin = 0.08 * abs(highest - lowest) + 0.01
    panel.set(ylim=(min(lowest, highest) - margin, highest + margin), ylabel="return")
    label_log_axis(panel, _AXES[axis])
    return lines


def _draw_against_alpha(panel: Axes, settings: Mapping[str, Setting], alphas: Sequence[float]) -> None:
    """Returns double from the first α to the last, which would hide how the agents differ."""
    attraction = [settings[f"attraction-{alpha}"] for alpha in alphas]
    references = pd.DataFrame(setting.references for setting in attraction)
    myopic = references.myopic.to_numpy()
    for place, name in enumerate(_THE_PAPERS):
        contenders = [setting.contenders[name] for setting in attraction]
        mean, half_width = np.transpose([contender.score for contender in contenders])
        x = references.index + 0.05 * (place - 1)
        panel.errorbar(x, mean - myopic, half_width, **_look(contenders[0]))
    for name in "myopic", "best_constant":
        panel.plot(references[name] - myopic, **reference_line(name))
    panel.set_xticks(range(len(alphas)), map(str, alphas))
    panel.set(xlabel="α", ylabel="final return, less myopic's")
    panel.set_title("Attraction", fontsize="medium")


def _look(contender: Contender) -> dict[str, Any]:
    own = {"color": PALETTE[5], "marker": "*", "markersize": 5} if contender.agent.forecasts else {}
    return agent_look(contender.agent) | {"markersize": 2.8} | own


def draw_final_returns(settings: Mapping[str, Setting]) -> Figure:
    heights = [len(setting.contenders) + 0.5 for setting in settings.values()]
    inches = 4.0, 0.22 * sum(heights) / len(settings) + 0.85
    figure, panels = new_figure(len(settings), inches=inches, height_ratios=heights)
    lines = {}
    for panel, (name, setting) in zip(panels, settings.items(), strict=True):
        contenders = list(setting.contenders.values())
        for row, contender in enumerate(contenders):
            mean, half_width = contender.score
            seeds = contender.returns
            look = agent_look(contender.agent)
            panel.errorbar(mean, row, xerr=half_width, **look)
            panel.plot(seeds, [row] * len(seeds), "|", color=look["color"], markersize=8, markeredgewidth=0.6)
        # A reference far below every agent would squeeze them into a corner.
        lowest = min(contender.returns.mean() for contender in contenders)
        floor = max((value for value in setting.references.values() if value < lowest), default=lowest)
        for place, (reference, value) in enumerate(setting.references.items()):
            if value >= floor:
                lines[reference] = panel.axvline(value, **reference_line(reference, place))
        panel.set_yticks(range(len(contenders)), [plain(contender.label) for contender in contenders])
        panel.set_ylim(len(contenders) - 0.25, -0.75)
        panel.set_title(setting_title(name), fontsize="medium")
    panels[-1].set_xlabel("final return")
    add_legend(figure, list(lines.values()), loc="outside lower center", ncols=2, fontsize=9)
    return figure


def draw_recurrence(table: pd.DataFrame) -> Figure:
    """`table` has a row for each `setting`, `agent` and number of `users`."""
    wrong = table.model == "wrong"
    on_novelty = table.setting.str.startswith("novelty")
    groups = {"Attraction": ~wrong & ~on_novelty, "Novelty": ~wrong & on_novelty, "A wrong model": wrong}
    figure, panels = new_figure(1, len(groups), inches=(3.4, 3.6))
    for panel, (title, chosen) in zip(panels, groups.items(), strict=True):
        lines = []
        looks = zip(itertools.cycle(PALETTE), itertools.cycle("os^v"))
        for place, (_, rows) in enumerate(table[chosen].groupby(["setting", "agent"], sort=False)):
            colour, marker = next(looks)
            scale = 100 / rows.span
            # Side by side, so that the intervals do not hide each other.
            users = rows.users * 1.04**place
            lead = scale * rows.difference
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
    name = setting_title(setting)
    _, _, told = agent.partition(", ")
    return f"{name.partition(',')[0]}, {told}" if told else name.removeprefix(f"{title}, ")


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
    panel.margins(x=0.08)  # room for the last tick's label
    panel.invert_yaxis()
    add_legend(figure, lines, loc="outside upper right", ncols=2)
    return figure
