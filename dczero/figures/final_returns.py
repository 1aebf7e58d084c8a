"""The test returns of a study's cells: a panel for each environment, and a row for each cell."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from dczero.figures.learning_curve import reference_line
from dczero.figures.style import agent_look, new_figure, setting_title
from dczero.studies.cells import Cell
from dczero.studies.scores import Scores


def draw_final_returns(scores: Scores, cells: Sequence[Cell]) -> Figure:
    groups: dict[str, list[Cell]] = {}
    for cell in cells:
        groups.setdefault(cell.setting, []).append(cell)
    heights = [len(group) + 0.5 for group in groups.values()]
    inches = 4.0, 0.22 * sum(heights) / len(groups) + 0.85
    figure, panels = new_figure(len(groups), inches=inches, height_ratios=heights)
    legend = {}
    for panel, (setting, group) in zip(panels, groups.items(), strict=True):
        for row, cell in enumerate(group):
            (mean, half_width), look = scores.over_seeds(cell.name), agent_look(cell.config.agent)
            seeds = scores.returns(cell.name).mean(1)
            panel.errorbar(mean, row, xerr=half_width, **look)
            panel.plot(seeds, [row] * len(seeds), "|", color=look["color"], markersize=8, markeredgewidth=0.6)
        # A reference far below every agent would squeeze them into a corner.
        references = scores.references(group[0].name)
        lowest = min(scores.over_seeds(cell.name).mean for cell in group)
        floor = max((value for value in references.values() if value < lowest), default=lowest)
        for name, value in references.items():
            if value >= floor:
                legend[name] = panel.axvline(value, **reference_line(name))
        panel.set_yticks(range(len(group)), [cell.label for cell in group])
        panel.set_ylim(len(group) - 0.25, -0.75)
        panel.set_title(setting_title(setting), fontsize="medium")
    panels[-1].set_xlabel("final return")
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=2, frameon=False, fontsize=9)
    return figure
