"""An estimate in plain words, and the policy that the evidence favours."""

from typing import Any

from dczero.wording import counted, spelled

FEWEST_EFFECTIVE_USERS = 30
_VERDICTS = {
    "better": "The policy is better than the logged one",
    "worse": "The policy is worse than the logged one",
    "cannot_tell": "This log cannot tell whether the policy is better than the logged one",
}


def verdict_in_words(result: dict[str, Any]) -> str:
    lead = result["lead"]
    size = spelled(lead["mean"], [lead["low"], lead["high"]], sign="+")
    return f"{_VERDICTS[result['verdict']]}: its lead in an episode is {size}."


def worth_table(result: dict[str, Any]) -> tuple[str, list[str], list[list[str]]]:
    """Its title, columns and rows."""
    rows = [
        [name, spelled(each["value"], [each["low"], each["high"]])]
        for name, each in result["policies"].items()
    ]
    return (
        f"On {counted(result['log']['users'], 'real user')}, with 95% intervals",
        ["policy", "return"],
        rows,
    )


def findings(result: dict[str, Any]) -> list[str]:
    effective = counted(round(result["effective_users"]), "user")
    lines = [
        f"The method is doubly robust, over the first {counted(result['horizon'], 'step')} of each episode.",
        f"For this policy the log is worth {effective}.",
    ]
    if (verdict := result["myopic_verdict"]) != "cannot_tell":
        lines.insert(0, f"`myopic` is {verdict} than the logged policy.")
    if learnt := result["log"]["learnt_users"]:
        lines.append(f"It leaves out {counted(learnt, 'user')} that the fit learnt from.")
    if needed := result["users_needed"]:
        lines.append(f"An A/B test of {needed:,} users in all would find such a lead four times in five.")
    return lines


def limits(result: dict[str, Any]) -> list[str]:
    lines = []
    if not result["log"]["has_propensities"]:
        lines.append("No propensities were given, so the logged policy was estimated from the log.")
    if "by position" in result["method"]:
        lines.append(
            "Slates are matched by position. What items do only together counts as far as the fit knows it."
        )
    if result["effective_users"] < FEWEST_EFFECTIVE_USERS:
        lines.append("The log has too little of what the policy does, or of where that leads, for a verdict.")
    if (share := result["unsupported"]) >= 0.005:
        lines.append(f"At {share:.0%} of the steps or more, the policy does what the logged one never would.")
    return lines


def best_supported(predicted: dict[str, Any] | None, estimated: dict[str, Any] | None) -> tuple[str, str]:
    """`agent`, `myopic` or `logged`, and why. Real users go before the fit's predictions."""
    if estimated:
        verdicts = {"agent": estimated["verdict"], "myopic": estimated["myopic_verdict"]}
        better = [name for name, verdict in verdicts.items() if verdict == "better"]
        best = max(better, key=lambda name: estimated["policies"][name]["low"], default="logged")
        found = "no other is clearly better" if best == "logged" else "it has the best evidence"
        return best, f"{found} on the real users of `dczero estimate`"
    leads = predicted["lead_intervals"] if predicted else {}
    if ahead := [name for name in ("myopic", "logged") if name in leads and leads[name][1] < 0]:
        return min(ahead, key=lambda name: leads[name][1]), "the fit predicts that it beats the agent"
    return "agent", "the fit predicts no better one; `dczero estimate` would weigh it on real users"
