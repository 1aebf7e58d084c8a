"""The page that `dczero estimate` writes."""

from collections.abc import Sequence
from typing import Any

from dczero.figures.estimate import draw_estimate
from dczero.figures.page import CAUSES, Section, as_png, file_names, page
from dczero.logs import findings

_LATER = "Later users, or the same ones after a change of policy, may behave otherwise."


def estimate_page(result: dict[str, Any], files: Sequence[object]) -> str:
    caption = (
        "What each policy would have earned, with 95% intervals. The agent is the policy that is judged."
    )
    section = Section(
        findings.verdict_in_words(result),
        {caption: as_png(draw_estimate(result))},
        findings.worth_table(result),
        findings.findings(result),
    )
    return page(
        f"An estimate from {file_names(files)}", [section], [*findings.limits(result), CAUSES, _LATER]
    )
