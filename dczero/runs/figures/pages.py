"""The pages of `dczero fit` and `dczero estimate`, and their pictures.

A page is one HTML file, which loads nothing. All text in it is escaped.
"""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

import jinja2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from dczero.logs import answers
from dczero.logs.findings import findings, limits, percent, verdict_in_words, worth_table
from dczero.runs.figures.style import PALETTE, add_legend, draw_band, new_figure, plain

Report = dict[str, Any]
_SCOPES = {"item": "same item", "group": "same group", "anything": "anything else"}
_ACTIONS_CAPTION = "What taking each action does, with 95% intervals. A filled dot marks a clear effect."
_CAPTIONS = {
    "ladder": "Six models, each with more history than the one below it. A lower log-loss is better.",
    "effects": "What a response does to its own later chance. Above 0 is attraction, and below it novelty.",
    "calibration": "The best model's chances against what users did that it never saw.",
    "simulator": "The fit as a simulator, against users that it never saw.",
}
_KIND_TITLES = {
    "now": "Now",
    "later": "In the rest of the episode",
    "leaving": "The chance of leaving",
    "per_step": "Now: change with each step",
    "per_recent_use": "Now: change with each recent use",
}
_LATER = "Later users, or the same ones after a change of policy, may behave otherwise."
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{{ title }}</title>
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #222;
 max-width: 46rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem; line-height: 1.3 } h2 { font-size: 1.1rem; margin-top: 2rem }
figure { margin: 1.5rem 0 } img { max-width: 100%; max-height: 21rem }
figcaption, caption, .source { color: #555 }
table { border-collapse: collapse; min-width: 24rem } caption { text-align: left }
td, th { padding: 0.2rem 0 0.2rem 1rem; text-align: right; border-bottom: 1px solid #ddd }
td:first-child, th:first-child { text-align: left; padding-left: 0 } p, li { overflow-wrap: anywhere }
</style>
<p class="source">{{ title }}</p>
{% for section in sections %}
{% if loop.first %}<h1>{{ section.answer }}</h1>{% else %}<h2>{{ section.answer }}</h2>{% endif %}
{% for caption, picture in section.pictures.items() %}
<figure><img alt="{{ caption }}" src="data:image/png;base64,{{ encode(picture).decode() }}">
<figcaption>{{ caption }}</figcaption></figure>
{% endfor %}
{% set name, columns, rows = section.table %}
<table><caption>{{ name }}</caption>
<tr>{% for column in columns %}<th>{{ column }}</th>{% endfor %}</tr>
{% for row in rows %}<tr>{% for cell in row %}<td>{{ cell }}</td>{% endfor %}</tr>{% endfor %}
</table>
<ul>{% for line in section.findings %}<li>{{ line }}</li>{% endfor %}</ul>
{% endfor %}
<h2>What the log cannot know</h2>
<ul>{% for line in limits %}<li>{{ line }}</li>{% endfor %}</ul>
</html>
"""


CAUSES = "A log shows causes only if the system chose its actions from what the log holds."


def draw_fit(report: Report) -> dict[str, Figure]:
    """By the stem of its file."""
    drawings = {
        "actions": _actions,
        "ladder": _ladder,
        "effects": _effects,
        "calibration": _calibration,
        "simulator": _simulator,
    }
    return {name: draw(report) for name, draw in drawings.items()}


def fit_page(report: Report, pictures: Mapping[str, bytes]) -> str:
    tells = {
        "effects": report["order_matters"],
        "simulator": answers.steps_in(report) > report["log"]["episodes"],
    }
    shown = {caption: pictures[name] for name, caption in _CAPTIONS.items() if tells.get(name, True)}
    sections = [
        Section(answers.headline(report), shown, answers.ladder_table(report), answers.answers(report))
    ]
    limits = [*answers.unknowns_in_words(report), CAUSES]
    findings = answers.effects_in_words(report)
    if headline := answers.effects_headline(report):
        picture = {_ACTIONS_CAPTION: pictures["actions"]}
        sections.insert(0, Section(headline, picture, answers.effects_table(report), findings))
    else:
        limits = findings + limits
    title = f"A fit of {file_names(report['reading']['files'])}: {answers.sizes_in_words(report)}"
    return page(title, sections, limits)


def _actions(report: Report) -> Figure:
    """A panel for each kind of effect, and a line in it for each action."""
    shown = answers.shown_effects(report)
    kinds = [kind for kind in _KIND_TITLES if any(kind in own for own in shown.values())] or ["now"]
    columns = min(len(kinds), 3)
    rows = -(-len(kinds) // columns)
    inches = (3.0 if columns > 1 else 5.0, 1.0 + 0.17 * max(len(shown), 2))
    figure, panels = new_figure(rows, columns, inches, sharey=True)
    for panel, kind in zip(panels, kinds, strict=False):
        panel.axvline(0, color="grey", linewidth=0.6)
        for line, own in enumerate(shown.values()):
            if effect := own.get(kind):
                colour = PALETTE[effect["clear"]]
                panel.plot([effect["low"], effect["high"]], [line, line], color=colour)
                panel.plot(
                    effect["estimate"], line, "o", color=colour, mfc=colour if effect["clear"] else "white"
                )
        panel.set_title(_KIND_TITLES[kind], fontsize="medium")
        panel.locator_params("x", nbins=4)
    for panel in panels[len(kinds) :]:
        panel.set_visible(False)
    panels[0].set_yticks(range(len(shown)), [plain(action[:24]) for action in shown])
    panels[0].set_ylim(max(len(shown), 1) - 0.5, -0.5)
    title, *_ = answers.effects_table(report)
    figure.suptitle(plain(title) if shown else "No two actions could be compared", fontsize="medium")
    return figure


def _ladder(report: Report) -> Figure:
    figure, panels = new_figure(columns=2, inches=(3.4, 2.6), sharey=True)
    for panel, (key, label) in zip(panels, {"log_loss": "log-loss", "auc": "AUC"}.items(), strict=True):
        for row, (name, scores) in enumerate(report["models"].items()):
            colour = PALETTE[name == report["best"]]
            panel.plot(
                scores[f"{key}_interval"] or [], [row] * len(scores[f"{key}_interval"] or []), color=colour
            )
            panel.plot(np.array(scores[key], float), row, "o", color=colour)
        panel.set_xlabel(f"{label} on held-out users")
    labels = [name + " (best)" * (name == report["best"]) for name in report["models"]]
    panels[0].set_yticks(range(len(labels)), labels)
    return figure


def _effects(report: Report) -> Figure:
    figure, (panel,) = new_figure(inches=(5.0, 3.4))
    lines = []
    for colour, (scope, label) in zip(PALETTE, _SCOPES.items(), strict=False):
        if (effect := report["effects"].get(scope)) and effect["curve"]:
            lags = np.arange(len(effect["curve"])) + 1
            reach = np.diff(effect["curve_intervals"])[:, 0] / 2
            lines.append(
                draw_band(panel, lags, effect["curve"], reach, color=colour, label=label, marker=".")
            )
    if found := report["dependence"]:
        fading = found["decay"] ** np.arange(min(report["simulator"]["horizon"], 100))
        for colour, name in zip(PALETTE, ("attraction", "novelty"), strict=False):
            curve, reach = np.outer([found[name]["estimate"], np.ptp(found[name]["interval"]) / 2], fading)
            label = f"{name}, after {found[name]['share']:.0%} of the rows"
            lines.append(draw_band(panel, np.arange(len(curve)) + 1, curve, reach, color=colour, label=label))
    panel.axhline(0, color="grey", linewidth=0.6)
    _lag_axis(panel, "steps after the response")
    panel.set_ylabel("what it adds to its own log-odds")
    add_legend(panel, lines)
    return figure


def _calibration(report: Report) -> Figure:
    figure, (panel,) = new_figure(inches=(3.4, 3.3))
    bins = report["calibration"]
    panel.plot([0, 1], [0, 1], color="grey", linewidth=0.6)
    areas = 6 + 90 * np.array(bins["rows"]) / max(bins["rows"])
    panel.scatter(bins["predicted"], bins["real"], areas, color=PALETTE[0])
    panel.set(xlabel=f"chance by the rung {report['best']}", ylabel="share among held-out users")
    panel.set_title("A dot's area shows its rows", fontsize="medium")
    return figure


def _simulator(report: Report) -> Figure:
    figure, (shares, repeats) = new_figure(columns=2)
    check = report["simulator"]
    lines = []
    for colour, (name, points) in zip(PALETTE, check["shares"].items(), strict=False):
        lines.append(_real_and_simulated(shares, points, colour))
        lines[-1].set_label(plain(name[:30]))
    shares.set(xlabel="step", ylabel="share of the responses")
    add_legend(shares, lines)
    _real_and_simulated(repeats, check["repeats"], PALETTE[-1])
    _lag_axis(repeats, "steps between two responses")
    repeats.set_ylabel("share that are the same")
    key: dict[str, Any] = {"held-out users": {"marker": "o", "linestyle": ""}, "simulated": {}}
    lines = [Line2D([], [], color="grey", label=label, **look) for label, look in key.items()]
    add_legend(figure, lines, loc="outside lower center", ncols=2)
    return figure


def _real_and_simulated(panel: Axes, points: list[dict[str, Any]], colour: str) -> Line2D:
    """The band is the interval of the gap between the two."""
    steps, real, simulated = ([each[key] for each in points] for key in ("step", "real", "simulated"))
    panel.plot(steps, real, "o", color=colour, markersize=4)
    reach = [np.ptp(each["gap_interval"] or 0) / 2 for each in points]
    return draw_band(panel, steps, simulated, reach, color=colour)


def _lag_axis(panel: Axes, label: str) -> None:
    panel.set_xlim(left=0.9, right=max(panel.get_xlim()[1], 2))
    panel.set_xscale("log", base=2)
    panel.xaxis.set_major_formatter("{x:g}")
    panel.set_xlabel(label)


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
    # The share suits the agent, and `myopic`'s interval may be far wider there.
    shown = [result["policies"]["myopic"]["value"]]
    shown += [result["policies"][name][end] for name in ("agent", "logged") for end in ("low", "high")]
    margin = 0.2 * (max(shown) - min(shown)) or 1.0
    worth.set_xlim(min(shown) - margin, max(shown) + margin)
    lead.axvline(0, color="0.4", linewidth=0.8)
    lead.plot([result["lead"]["low"], result["lead"]["high"]], [0, 0], color=PALETTE[0])
    lead.plot(result["lead"]["mean"], 0, "o", color=PALETTE[0])
    lead.set(xlabel="the agent's lead over logged", yticks=[], ylim=worth.get_ylim())
    lead.spines["left"].set_visible(False)
    for panel in worth, lead:
        panel.locator_params("x", nbins=4)
    return figure


class Section(NamedTuple):
    answer: str
    pictures: Mapping[str, bytes]  # PNG files, by their captions
    table: tuple[str, list[str], list[list[str]]]  # its title, columns and rows
    findings: Sequence[str]


def page(title: str, sections: Sequence[Section], limits: Sequence[str]) -> str:
    template = jinja2.Template(_PAGE, autoescape=True)
    return template.render(title=title, sections=sections, limits=limits, encode=base64.b64encode)


def file_names(files: Sequence[object]) -> str:
    """Without their folders, since the page is for others to read."""
    names = [PurePath(str(each)).name for each in files[:3]]
    return ", ".join([*names, "…"] if len(files) > 3 else names) or "a table"


def as_png(figure: Figure) -> bytes:
    figure.savefig(picture := io.BytesIO(), dpi=150, format="png")
    return picture.getvalue()
