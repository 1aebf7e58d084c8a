"""An estimate in plain words."""

import itertools
from typing import Any

from dczero.core.wording import counted, spelled
from dczero.logs.evidence import FEWEST_EFFECTIVE_USERS

_VERDICTS = {
    "better": "{} is better than the logged policy",
    "worse": "{} is worse than the logged policy",
    "cannot_tell": "this log cannot tell whether {} is better than the logged policy",
}
_ACTIONS_NAMED, _FEATURES_NAMED, _RULES_NAMED = 5, 3, 6


def percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def verdict_in_words(result: dict[str, Any], name: str = "the policy", prefix: str = "") -> str:
    share, lead = result[f"{prefix}share"], result[f"{prefix}lead"]
    tested = f"following {name} at {percent(share)} of the steps"
    sentence = _VERDICTS[result[f"{prefix}verdict"]].format(tested)
    size = spelled(lead["mean"], [lead["low"], lead["high"]], sign="+")
    return f"{sentence[0].upper()}{sentence[1:]}: its lead in an episode is {size}."


def worth_table(result: dict[str, Any]) -> tuple[str, list[str], list[list[str]]]:
    """Its title, columns and rows."""
    rows = [
        [
            name,
            percent(1 if name == "logged" else result["share"]),
            spelled(each["value"], [each["low"], each["high"]]),
        ]
        for name, each in result["policies"].items()
    ]
    title = f"On {counted(result['log']['users'], 'real user')}, with 95% intervals"
    return title, ["policy", "share of the steps", "return"], rows


def findings(result: dict[str, Any]) -> list[str]:
    lines = []
    if result["myopic_verdict"] != "cannot_tell":
        lines.append(verdict_in_words(result, "`myopic`", "myopic_"))
    lines += _policy_in_words(result["policy"])
    if (earlier := (result["logged_shares"] or {}).get("agent", 0)) > 0:
        lines.append(f"The logged policy already follows this one at {earlier:.0%} of the steps.")
    lines.append(f"For this share the log is worth {counted(round(result['effective_users']), 'user')}.")
    if result["log"]["is_cross_fitted"]:
        lines.append(
            "The policy learnt from these users, so two copies of it were trained on half of them each, "
            "and judged on the other half."
        )
    elif rows := result["log"]["learnt_rows"]:
        lines.append(f"It leaves out {counted(rows, 'row')} that the fit learnt from.")
    if needed := result["users_needed"]:
        lines.append(f"An A/B test of {needed:,} users in all would find such a lead four times in five.")
    if predicted := result.get("predicted"):
        size = spelled(predicted["mean"], [predicted["low"], predicted["high"]], sign="+")
        lines.append(
            f"The fit predicts that the whole policy leads that of the fit's own log by {size}. "
            "That is no evidence."
        )
    return lines


def limits(result: dict[str, Any]) -> list[str]:
    lines = list(result["withheld"])
    if result["share"] < 1:
        lines.append("The other steps follow the logged policy. A larger share may do better or worse.")
    if result["carry_over"] is not None:
        lines.append(
            "The verdict assumes, as you stated, that an action changes only its own reward and the next "
            f"{result['carry_over']}."
        )
    if not result["log"]["has_propensities"]:
        lines.append(
            "No propensities were given, so the verdict assumes no hidden cause: the system chose its "
            "actions from the history and the named features alone."
        )
    if result["method"].startswith("pseudo_inverse"):
        resting = "The verdict assumes, as you stated," if result["additive"] else "The figures assume"
        lines.append(f"{resting} that each position adds its own part to what a slate is worth.")
    if result["log"]["tied_rows"]:
        lines.append("For rows that share a time, the policy was judged as choosing them all at once.")
    if result["effective_users"] < FEWEST_EFFECTIVE_USERS:
        lines.append("The log has too little of what the policy does, or of where that leads, for a verdict.")
    if (share := result["unsupported"]) >= 0.005:
        lines.append(f"At {share:.0%} of the steps, the policy does what the log never does.")
    return lines


def _policy_in_words(policy: dict[str, Any]) -> list[str]:
    taken = [
        f"{each['action'][:40]!r} at {each['share']:.0%} (the log: {each['logged']:.0%})"
        for each in policy["actions"][:_ACTIONS_NAMED]
        if each["share"]
    ]
    lines = [f"Of the log's steps, the policy takes {', '.join(taken)}."]
    for feature in policy["features"][:_FEATURES_NAMED]:
        rules = []
        for action, groups in itertools.groupby(feature["groups"], lambda each: each["action"]):
            rules.append(f"{action[:40]!r} at {_joined([each['value'][:40] for each in groups])}")
        usual = f": mostly {'; '.join(rules[:_RULES_NAMED])}" if len(rules) > 1 else ""
        lines.append(f"{feature['explained']:.0%} of its choice goes with {feature['feature'][:40]}{usual}.")
    return lines


def _joined(values: list[str]) -> str:
    """Neighbouring ranges become one."""
    if len(values) > 1 and any(" to " in each for each in values):
        return f"{values[0].split(' to ')[0]} to {values[-1].split(' to ')[-1]}"
    return ", ".join(values[:_RULES_NAMED])
