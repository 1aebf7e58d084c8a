"""A fit's report in plain words."""

from typing import Any

from dczero.core.wording import counted, decimals

SCOPES = {"item": "the same item", "group": "another item of its group", "anything": "anything else"}
_VERDICTS = {
    "attraction": "attraction, since a response makes itself likelier",
    "novelty": "novelty, since a response makes itself rarer",
    None: "no clear effect of a response on its own chance",
}


def answers(report: dict[str, Any]) -> list[str]:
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


def headline(report: dict[str, Any]) -> str:
    if report["order_matters"]:
        return "What users do depends on what came before."
    if report["simulator"]["leaves_by_history"]:
        return "This log does not show that responses depend on what came before, but who leaves does."
    return "This log does not show that what users do depends on what came before."


def unknowns_in_words(report: dict[str, Any]) -> list[str]:
    return report["unknowns"] or [_tried(report["log"])]


def sizes_in_words(report: dict[str, Any]) -> str:
    sizes = report["log"]
    units = "row", *["slate"] * ("slates" in sizes), "user", "episode", "action"
    counts = (counted(sizes[f"{unit}s"], unit) for unit in units)
    return f"{', '.join(counts)}, {counted(len(sizes['responses']), 'response')} to predict."


def ladder_table(report: dict[str, Any]) -> tuple[str, list[str], list[list[str]]]:
    """Its title, columns and rows."""
    rows = [
        [name, *(_spell(scores[key], scores[f"{key}_interval"]) for key in ("log_loss", "auc"))]
        for name, scores in report["models"].items()
    ]
    title = f"On {counted(report['log']['held_out_users'], 'held-out user')}, with 95% intervals over users"
    return title, ["rung", "log-loss", "AUC"], rows


def steps_in(report: dict[str, Any]) -> int:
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


def _order(report: dict[str, Any]) -> str:
    gain, unordered = report["order_gain"], report["reading"]["episodes_without_order"]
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


def _memory(report: dict[str, Any]) -> str:
    unit = "row" if "positions" in report else "step"  # the past fades with each item of a slate
    if (alpha := report["alpha"]) is None:
        steps, longest = report["memory"]["steps"], report["memory"]["longest"]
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
