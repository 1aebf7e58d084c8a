"""A fit's report in plain words and tables: how history matters, and what each action does."""

from typing import Any

from dczero.core.wording import counted, decimals, spelled

SCOPES = {"item": "the same item", "group": "another item of its group", "anything": "anything else"}
_VERDICTS = {
    "attraction": "attraction, since a response makes itself likelier",
    "novelty": "novelty, since a response makes itself rarer",
    None: "no clear effect of a response on its own chance",
}
Report = dict[str, Any]
Effect = dict[str, Any]  # a row of `action_effects`

KINDS = "now", "later", "leaving", "per_step", "per_recent_use"
_IN_THE_TABLE = KINDS[:3]
_ACTIONS_SHOWN = 10
_SENTENCES = 8


def answers(report: Report) -> list[str]:
    """A line for each."""
    lines = [f"The best rung is `{report['best']}`, chosen without the held-out users.", _order(report)]
    if report["order_matters"]:
        own = [_dependence(report["dependence"])] if report["dependence"] else []
        lines += [_memory(report), *(own or map(_effect, report["effects"].items()))]
        lines += [f"What was shown acts on later steps: {_moves(report['shown'])}."] * bool(report["shown"])
    elif trend := report["trend"]:
        changing = (
            "the response" if trend["response"] is None else f"the chance of {trend['response'][:40]!r}"
        )
        lines.append(
            f"There is a trend, which is no memory: with each step {changing} "
            f"changes by {trend['estimate']:+.2g}{_between(trend['interval'], '+.2g', '99%: ')}."
        )
    return [
        *([_positions(report["positions"])] if "positions" in report else []),
        *lines,
        _endings(report["simulator"]),
        _simulator(report["simulator"]),
    ]


def headline(report: Report) -> str:
    if report["order_matters"]:
        return "What users do depends on what came before."
    if report["simulator"]["leaves_by_history"]:
        return "This log does not show that responses depend on what came before, but who leaves does."
    return "This log does not show that what users do depends on what came before."


def unknowns_in_words(report: Report) -> list[str]:
    if amounts := report.get("amounts"):
        tried = f"The log tried amounts from {amounts['low']:g} to {amounts['high']:g}"
        return [*report["unknowns"], f"{tried}. The fit says nothing of others, and no policy takes them."]
    return report["unknowns"] or [_tried(report["log"])]


def sizes_in_words(report: Report) -> str:
    sizes = report["log"]
    units = "row", *["slate"] * ("slates" in sizes), "user", "episode", "action"
    counts = (counted(sizes[f"{unit}s"], unit) for unit in units)
    return f"{', '.join(counts)}, {counted(len(sizes['responses']), 'response')} to predict."


def ladder_table(report: Report) -> tuple[str, list[str], list[list[str]]]:
    """Its title, columns and rows."""
    rows = [
        [name, *(_spell(scores[key], scores[f"{key}_interval"]) for key in ("log_loss", "auc"))]
        for name, scores in report["models"].items()
    ]
    title = f"On {counted(report['log']['held_out_users'], 'held-out user')}, with 95% intervals over users"
    return title, ["rung", "log-loss", "AUC"], rows


def steps_in(report: Report) -> int:
    return report["log"].get("slates", report["log"]["rows"])


def _positions(found: dict[str, Any]) -> str:
    first, *others = found["effects"]
    each = [
        f"{own['relative']:.2f} at {own['position'][:40]}{_between(own['interval'], '.2f')}" for own in others
    ]
    return (
        f"The effect of position: at {first['position'][:40]}, an item gets another response than "
        f"{found['commonest'][:40]!r} with a chance of {first['rate']:.3g}. That chance is multiplied by "
        f"{', '.join(each[:9])}{', and so on' * (len(each) > 9)}."
    )


def _spell(value: float | None, interval: list[float] | None) -> str:
    if value is None:
        return ""
    places = max(3, decimals(value))
    return f"{value:.{places}f}" + (
        f" ± {max(value - interval[0], interval[1] - value):.{places}f}" if interval else ""
    )


def _order(report: Report) -> str:
    gain = report["order_gain"]
    unordered = report["reading"]["episodes_without_order"]
    if 2 * unordered > report["log"]["episodes"] and not report["order_matters"]:
        return (
            f"The order is unknown in {counted(unordered, 'episode')}, whose rows all have one time. "
            "If the file has them in order, leave out --time."
        )
    if steps_in(report) == report["log"]["episodes"]:
        return (
            f"Each episode has one {'slate' if 'positions' in report else 'row'}, so the log has no history."
        )
    if report["order_matters"]:
        return (
            f"The order matters: shuffling each user's rows raises the log-loss by {gain['estimate']:.3f}"
            f"{_between(gain['interval'], '.3f', '99%: ')}."
        )
    return (
        "The log does not show that the order matters: each user's rows predict as well when shuffled. "
        "Any gain above `no_history` may come from users who differ, or from a trend."
    )


def _memory(report: Report) -> str:
    unit = "row" if "positions" in report else "step"  # the past fades with each item of a slate
    if (alpha := report["alpha"]) is None:
        steps = report["memory"]["steps"]
        longest = report["memory"]["longest"]
        reach = (
            f"a memory of {counted(steps, unit)} will do"
            if steps
            else f"a memory of {counted(longest, unit)} is too short"
        )
        return f"For a linear model to predict as well as with all history, {reach}. No α fits this log."
    length, *ends = (1 / (1 - alpha[key]) for key in ("estimate", "low", "high"))
    return (
        f"The memory is about {length:,.1f} {unit}s long{_between(ends, ',.1f')}, which is 1 / (1 - α) for "
        f"α = {alpha['estimate']:.3f}{_between([alpha['low'], alpha['high']], '.3f')}."
    )


def _effect(entry: tuple[str, dict[str, Any]]) -> str:
    scope, effect = entry
    size = f"{effect['estimate']:+.2f} in log-odds{_between(effect['interval'], '+.2f', '99%: ')}"
    return f"For {SCOPES[scope]}: {_VERDICTS[effect['verdict']]}; {size}."


def _dependence(found: dict[str, Any]) -> str:
    sides = [
        f"{name} after {found[name]['share']:.0%} of the rows, {found[name]['estimate']:+.2f} in log-odds"
        + _between(found[name]["interval"], "+.2f", "99%: ")
        for name in ("novelty", "attraction")
    ]
    causes = [
        f"with {each['input']}, {each['response'][:40]!r} makes itself {_way(each)}" for each in found["by"]
    ]
    return (
        f"The sign of a response's effect on itself depends on what was shown: {_some(causes)}. "
        f"There is {', and '.join(sides)}."
    )


def _moves(effects: list[dict[str, Any]]) -> str:
    return _some([f"{each['input']} makes {each['response'][:40]!r} {_way(each)}" for each in effects])


def _way(effect: dict[str, Any]) -> str:
    return "likelier" if effect["estimate"] > 0 else "rarer"


def _some(clauses: list[str]) -> str:
    return "; ".join(clauses[:3]) + f"; and {len(clauses) - 3} more" * (len(clauses) > 3)


def _endings(simulator: dict[str, Any]) -> str:
    ways = [
        f"{name[:40]!r} ends an episode with a chance of {chance:.0%}"
        for name, chance in simulator["endings"].items()
        if chance
    ]
    ways += [f"{simulator['leaving']:.0%} of the episodes end sooner whatever the response"] * bool(
        simulator["leaving"]
    )
    if simulator["leaves_by_history"]:
        drivers = " and ".join(repr(name[:40]) for name in simulator["leaves_by_actions"])
        ways.append(
            "who leaves depends on their history" + (f", and on uses of {drivers}" if drivers else "")
        )
    sooner = "; ".join(ways) or "no episode ends sooner"
    return f"The horizon is {counted(simulator['horizon'], 'step')}; {sooner}."


def _simulator(check: dict[str, Any]) -> str:
    return (
        f"As a simulator, its curves are {check['mean_gap']:.3f} from the held-out users' on average, and "
        f"{check['largest_gap']:.3f} at most. "
        f"With these users the true mean gap may be up to {check['gap_bound']:.3f}."
    )


def _tried(log: dict[str, Any]) -> str:
    return f"The log tried each of its {log['actions']:,} actions widely. The fit says nothing of others."


def _between(interval: list[float] | None, form: str, level: str = "") -> str:
    return f" ({level}{interval[0]:{form}} to {interval[1]:{form}})" if interval else ""


def effects_headline(report: Report) -> str | None:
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
    """The clear effects after the effects_headline's, and what they all rest on."""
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
    if "amounts" in report and not report["amounts"]["is_finite_set"]:
        lines.append("The amounts are compared by ranges. The models read each one exactly.")
    elif compared["actions"] < others:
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
    name = repr(response[:40])
    return name if report["compared"]["numeric"] else f"the chance of the response {name}"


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
    opening = f"In place of {_baseline(report)}, the action {action}"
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
