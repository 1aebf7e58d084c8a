"""The pages that `dczero fit` and `dczero estimate` write."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from dczero.figures.estimate import draw_estimate
from dczero.figures.page import as_png, page
from dczero.logs import answers, findings

_CAUSES = "A log shows causes only if the system chose its actions from what the log holds."
_LATER = "Later users, or the same ones after a change of policy, may behave otherwise."
_CAPTIONS = {
    "ladder": "Six models, each with more history than the one below it. A lower log-loss is better.",
    "effects": "What a response does to its own later chance. Above 0 is attraction, and below it novelty.",
    "calibration": "The best model's chances against what users did that it never saw.",
    "simulator": "The fit as a simulator, against users that it never saw.",
}


def fit_page(report: dict[str, Any], pictures: Mapping[str, bytes]) -> str:
    tells = {
        "effects": report["order_matters"],
        "simulator": answers.steps_in(report) > report["log"]["episodes"],
    }
    shown = {_CAPTIONS[name]: each for name, each in pictures.items() if tells.get(name, True)}
    title = f"A fit of {_names(report['reading']['files'])}: {answers.sizes_in_words(report)}"
    limits = [*answers.unknowns_in_words(report), _CAUSES]
    return page(
        title, answers.headline(report), shown, answers.ladder_table(report), answers.answers(report), limits
    )


def estimate_page(result: dict[str, Any], files: Sequence[object]) -> str:
    caption = (
        "What each policy would have earned, with 95% intervals. The agent is the policy that is judged."
    )
    return page(
        f"An estimate from {_names(files)}",
        findings.verdict_in_words(result),
        {caption: as_png(draw_estimate(result))},
        findings.worth_table(result),
        findings.findings(result),
        [*findings.limits(result), _CAUSES, _LATER],
    )


def _names(files: Sequence[object]) -> str:
    """Without their folders, since the page is for others to read."""
    return ", ".join(PurePath(str(each)).name for each in files[:3]) + ", …" * (len(files) > 3) or "a table"
