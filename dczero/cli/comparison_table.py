"""Prints what `dczero.runs.comparison.compare` found."""

import math
from typing import Any

from dczero.core.wording import counted, spelled
from dczero.runs.terminal import print_json, print_table


def print_comparison(result: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(result)
        return
    title = f"Mean of {counted(result['episodes'], 'paired episode')}"
    _print_returns(title + " in the fit" * ("predicted" in result), result)
    if result.get("seed_interval"):
        seeds = result["seed_returns"].values()
        over_seeds = spelled(result["returns"]["agent"], result["seed_interval"])
        print(
            f"Over {len(seeds)} seeds the agent has {over_seeds}, "
            f"from {spelled(min(seeds))} to {spelled(max(seeds))}."
        )
    if predicted := result.get("predicted"):
        print()
        _print_returns(f"Predicted by the fit's {predicted['members']} members", predicted)
        strays = ", ".join(f"{name} {share:.0%}" for name, share in predicted["strays"].items())
        print(f"Steps that stray from the log: {strays}.", *predicted["unknowns"], sep="\n")


def _print_returns(title: str, result: dict[str, Any]) -> None:
    columns = ["policy", "return"]
    rows = {
        name: [name, spelled(mean, result["intervals"][name])] for name, mean in result["returns"].items()
    }
    if "leads" in result:
        columns.append("agent's lead")
        for name, lead in result["leads"].items():
            rows[name].append(spelled(lead, result["lead_intervals"][name], sign="+"))
    print_table(f"{title}, with 95% intervals", columns, list(rows.values()))
    intervals = {
        name: each or (-math.inf, math.inf) for name, each in result.get("lead_intervals", {}).items()
    }
    if behind := [name for name, (_, high) in intervals.items() if high < 0]:
        print(f"The agent is behind {', '.join(behind)}.")
    if level := [name for name, (low, high) in intervals.items() if low <= 0 <= high]:
        print(f"The agent is not clearly ahead of {', '.join(level)}.")
