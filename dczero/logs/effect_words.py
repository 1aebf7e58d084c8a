"""What each action does, in plain words and as a table, from a fit's report."""

from typing import Any

from dczero.core.wording import counted, spelled

Report = dict[str, Any]
Effect = dict[str, Any]  # a row of `action_effects`

KINDS = "now", "later", "leaving", "per_step", "per_recent_use"
_IN_THE_TABLE = KINDS[:3]
_ACTIONS_SHOWN, _SENTENCES = 10, 8


def headline(report: Report) -> str | None:
    """Of the clearest effect; None if no two actions could be compared."""
    if not report["action_effects"]:
        return None
    if clear := _clear(report):
        return _sentence(clear[0], report)
    return f"This log shows no action that clearly differs from {_baseline(report)}."


def shown_effects(report: Report) -> dict[str, dict[str, Effect]]:
    """By action and kind, for the leading response. Actions with a clear effect come first."""
    responses = report["compared"]["leading_response"], None
    actions = dict.fromkeys(each["action"] for each in _clear(report) + report["action_effects"])
    shown: dict[str, dict[str, Effect]] = {action: {} for action in list(actions)[:_ACTIONS_SHOWN]}
    for each in report["action_effects"]:
        if each["action"] in shown and each["response"] in responses and each["kind"] in KINDS:
            shown[each["action"]].setdefault(each["kind"], each)
    return shown


def effects_table(report: Report) -> tuple[str, list[str], list[list[str]]]:
    """Its title, columns and rows."""
    shown = shown_effects(report)
    kinds = [kind for kind in _IN_THE_TABLE if any(kind in own for own in shown.values())]
    rows = [[action[:40], *(_cell(own.get(kind)) for kind in kinds)] for action, own in shown.items()]
    outcome = outcome_name(report, report["compared"]["leading_response"])
    title = f"Effects on {outcome}, against {_baseline(report)}, with 95% intervals"
    return title, ["action", *kinds], rows


def effects_in_words(report: Report) -> list[str]:
    """The clear effects after the headline's, and what they all rest on."""
    compared = report["compared"]
    if not report["action_effects"]:
        if report["log"]["actions"] == 1:
            return []
        return [
            f"No action can be compared with {_baseline(report)}: "
            "too few users got either in a situation where both were possible."
        ]
    clear = _clear(report)
    lines = [_sentence(each, report) for each in clear[1:_SENTENCES]]
    if len(clear) > _SENTENCES:
        lines.append(f"The report has {len(clear) - _SENTENCES:,} more clear effects.")
    lines.append(
        "Each interval stands for itself. A clear effect (*) allows for all comparisons of its kind."
    )
    others = report["log"]["actions"] - 1
    if compared["actions"] < others:
        lines.append(f"Of the {others:,} other actions, the {compared['actions']} commonest are compared.")
    if (shown := len(shown_effects(report))) < compared["actions"]:
        lines.append(f"The table has {shown} of the report's {compared['actions']} actions.")
    if not compared["has_propensities"]:
        lines.append(
            "Without --propensity the chances were estimated, so the effects assume no hidden cause."
        )
    elif estimated := compared["estimated_chances"]:
        lines.append(
            f"By the propensities, {counted(len(estimated), 'action')}, such as {estimated[0][:40]!r}, "
            f"could not be taken in the same rows as {_baseline(report)}. "
            "Those effects assume no hidden cause."
        )
    return lines


def outcome_name(report: Report, response: str) -> str:
    return repr(response[:40]) if report["compared"]["numeric"] else f"the chance of {response[:40]!r}"


def _clear(report: Report) -> list[Effect]:
    """By kind, and then the clearest first. Of two responses, the one says nearly all about the other."""
    mirrored = len(report["log"]["responses"]) == 2
    told = report["compared"]["leading_response"], None
    clear = [
        each
        for each in report["action_effects"]
        if each["clear"] and (each["response"] in told or not mirrored)
    ]

    def rank(effect: Effect) -> tuple[int, float]:
        kind = KINDS.index(effect["kind"]) if effect["kind"] in KINDS else len(KINDS)
        return kind, (effect["high"] - effect["low"]) / abs(effect["estimate"])

    # The clearest of each kind go first, so that many effects of one kind hide no other.
    ranked = sorted(clear, key=rank)
    kinds = [each["kind"] for each in ranked]
    firsts = [place for place, kind in enumerate(kinds) if place == kinds.index(kind)]
    return [ranked[place] for place in firsts] + [
        each for place, each in enumerate(ranked) if place not in firsts
    ]


def _sentence(effect: Effect, report: Report) -> str:
    action = repr(effect["action"][:40])
    kind = effect["kind"]
    size = _size(effect)
    opening = f"Against {_baseline(report)}, {action}"
    if effect["response"] is None:
        way = "drives users away" if effect["estimate"] > 0 else "keeps users"
        return f"{opening} {way}: the chance of leaving at once changes by {size}."
    outcome = outcome_name(report, effect["response"])
    if kind == "now":
        return f"{opening} changes {outcome} by {size}."
    if kind == "later":
        total = f"the {'sum' if report['compared']['numeric'] else 'number'} of {effect['response'][:40]!r}"
        return f"{opening} changes {total} in the rest of the episode by {size}."
    if "level" in effect:
        where = f"{kind[:40]!r} is {effect['level'][:40]!r}" if effect["level"] else f"{kind[:40]!r} is blank"
        return f"The effect of {action} on {outcome} differs by {size} where {where}."
    if kind == "per_step":
        start = spelled(effect["at_first_step"], sign="+")
        return f"The effect of {action} on {outcome} starts at about {start}, and changes by {size} a step."
    unit = "recent use" if kind == "per_recent_use" else f"unit of {kind[:40]!r}"
    return f"The effect of {action} on {outcome} changes by {size} with each {unit}."


def _cell(effect: Effect | None) -> str:
    if effect is None:
        return ""
    return _size(effect) + ("*" if effect["clear"] else "")


def _size(effect: Effect) -> str:
    return spelled(effect["estimate"], [effect["low"], effect["high"]], sign="+")


def _baseline(report: Report) -> str:
    return repr(report["compared"]["baseline"][:40])
