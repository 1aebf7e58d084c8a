"""The page and the picture of `dczero estimate`."""

from collections.abc import Mapping
from typing import Any

from matplotlib.figure import Figure

from dczero.logs.findings import findings, limits, percent, verdict_in_words, worth_table
from dczero.runs.figures.page import CAUSES, Section, as_png, file_names, page
from dczero.runs.figures.style import PALETTE, new_figure

_LATER = "Later users, or the same ones after a change of policy, may behave otherwise."


def estimate_page(result: dict[str, Any]) -> str:
    caption = (
        f"What following each policy at {percent(result['share'])} of the steps would have earned, with 95% "
        "intervals. The agent is the policy that is judged."
    )
    picture = {caption: as_png(draw_estimate(result))}
    section = Section(verdict_in_words(result), picture, worth_table(result), findings(result))
    title = f"An estimate from {file_names(result['log']['files'])}"
    return page(title, [section], [*limits(result), CAUSES, _LATER])


def draw_estimate(result: Mapping[str, Any]) -> Figure:
    figure, (worth, lead) = new_figure(columns=2, inches=(3.4, 2.0))
    for row, (name, each) in enumerate(result["policies"].items()):
        colour = PALETTE[0] if name == "agent" else "0.4"
        worth.plot([each["low"], each["high"]], [row, row], color=colour)
        worth.plot(each["value"], row, "o", color=colour)
    worth.set_yticks(range(len(result["policies"])), list(result["policies"]))
    worth.set(xlabel="return of an episode", ylim=(len(result["policies"]) - 0.5, -0.5))
    lead.axvline(0, color="0.4", linewidth=0.8)
    lead.plot([result["lead"]["low"], result["lead"]["high"]], [0, 0], color=PALETTE[0])
    lead.plot(result["lead"]["mean"], 0, "o", color=PALETTE[0])
    lead.set(xlabel="the agent's lead over logged", yticks=[], ylim=worth.get_ylim())
    lead.spines["left"].set_visible(False)
    for panel in worth, lead:
        panel.locator_params("x", nbins=4)
    return figure
