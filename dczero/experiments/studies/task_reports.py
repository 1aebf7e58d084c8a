"""What the studies on tables of tasks keep of a cell, and their reports.

The suite's *score* is the share of the gap from a task's strongest naive reference to its top one.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dczero.core.intervals import contrast
from dczero.experiments.figures.studies import draw_abilities, draw_parts
from dczero.experiments.studies import outside_tasks
from dczero.experiments.studies.study import NOT_A_RESULT, Measured, Record, StudyFolder, read_records
from dczero.experiments.studies.training import RunPlan, Tested
from dczero.runs.tables import as_text, to_markdown
from dczero.runs.terminal import print_table, say
from envs.suite.catalogue import TASKS, Task

_ORIGIN = "test_episodes", "cpu_seconds", "config", "commit"


def keep_scores(plan: RunPlan, tested: Tested) -> Measured:
    """The test's returns would take megabytes."""
    task = TASKS[plan.setting]
    curves = tested.metrics[["seed", "step", "eval_return"]]
    if plan.tested_in is None:
        curves = curves.assign(score=share_of_gap(task, curves.eval_return.to_numpy(), tested.monitored))
    return Measured(score_test(task, tested.returns, tested.references), {"curves": curves})


def keep_means(plan: RunPlan, tested: Tested) -> Measured:
    record = {
        "seed_returns": tested.returns.mean(1, np.float64).tolist(),
        "half_width": contrast([tested.returns.astype(np.float64)]).half_width,
        "references": _means(tested.references),
    }
    return Measured(record, {"curves": tested.metrics[["seed", "step", "eval_return"]]})


def score_test(task: Task, returns: np.ndarray, references: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """From an agent's returns, [seeds, episodes], and each reference's on the same episodes.

    The interval is that of the agent's lead over the mixture of the two references that scores as it does,
    so it allows for the noise in the gap too.
    """
    means = _means(references)
    naive = max(task.naive, key=means.__getitem__)
    gap = means[task.top] - means[naive]
    scores = share_of_gap(task, returns.mean(1, np.float64), means)
    score = scores.mean()
    terms = returns, (score - 1) * references[naive][None], -score * references[task.top][None]
    return {
        "seed_scores": [_stored(each) for each in scores],
        "half_width": _stored(contrast(terms).half_width / gap) if gap > 0 else None,
        "return": _stored(returns.mean(dtype=np.float64)),
        "naive": naive,
        "references": {name: _stored(mean) for name, mean in means.items()},
    }


def share_of_gap(task: Task, returns: np.ndarray, references: Mapping[str, float]) -> np.ndarray:
    """NaN where there is no gap, as may be on the few short episodes of a smoke test."""
    low = max(references[name] for name in task.naive)
    gap = references[task.top] - low
    return (returns - low) / (gap if gap > 0 else math.nan)


def report_abilities(folder: StudyFolder, first_agents: Sequence[str]) -> None:
    table = _score_table(folder)
    agents = [label for label in dict.fromkeys([*first_agents, *table.agent]) if label in set(table.agent)]
    folder.write_report({"scores.csv": _safe(table), "suite": draw_abilities(table, agents)})
    if (scored := table.task.nunique()) < len(TASKS):
        say(f"The report has only {scored} of the {len(TASKS)} tasks; add one with --task NAME.")


def report_parts(folder: StudyFolder, whole_agents: Sequence[str], lesser_agents: Sequence[str]) -> None:
    table = _score_table(folder)
    whole = table[table.agent.isin(whole_agents)].set_index("task").score
    parts = table[table.agent.isin(lesser_agents) & table.task.isin(whole.index)]
    parts = parts.sort_values("agent", key=lambda labels: labels.map(lesser_agents.index), kind="stable")
    parts = parts.assign(part=parts.agent.str.removeprefix("without "), whole=parts.task.map(whole))
    figures = {"parts": draw_parts(parts)} if len(parts) else {}
    folder.write_report({"scores.csv": _safe(table), **figures})


def report_outside(folder: StudyFolder) -> None:
    rows = [_outside_row(record) for record in _in_order(folder, list(outside_tasks.TASKS))]
    table = pd.DataFrame(rows).astype({"published_steps": "Int64"})
    shown = pd.DataFrame(
        {
            "task": row["task"],
            "agent": row["agent"],
            "random": f"{row['random']:.4g}",
            "ours": _with_interval(row["return"], row["high"]),
            "worst seed": f"{row['worst_seed']:.4g}",
            "our steps": f"{row['steps']:,}",
            "published": f"{row['published']:.4g}",
            "its steps": _budget(row["published_steps"]),
            "published by": row["published_by"],
        }
        for row in rows
    )
    notes = [f"{NOT_A_RESULT.capitalize()}."] if folder.size == "smoke" else []
    markdown = to_markdown(shown, ["task", "agent", "published by"], notes)
    folder.write_report({"scores.csv": _safe(table), "scores.md": markdown})
    brief = shown.drop(columns=["worst seed", "published by"])
    title = " ".join(["Mean returns, with 95% intervals.", *notes])
    print_table(title, list(brief), brief.to_numpy().tolist())


def _score_table(folder: StudyFolder) -> pd.DataFrame:
    records = _in_order(folder, [*TASKS, *outside_tasks.TASKS])
    return pd.DataFrame(
        _score_row(record) if record["task"] in TASKS else _outside_score_row(record) for record in records
    )


def _score_row(record: Record) -> dict[str, Any]:
    task = TASKS[record["task"]]
    return {
        "demand": task.demand,
        **_over_seeds(record, "score"),
        **_by_seed(record, "score"),
        "return": record["return"],
        "naive": record["naive"],
        "naive_return": record["references"][record["naive"]],
        "top": task.top,
        "top_return": record["references"][task.top],
        **{key: record[key] for key in ("steps", *_ORIGIN)},
    }


def _outside_score_row(record: Record) -> dict[str, Any]:
    """Its gap is from `random` to the best published figure."""
    task = outside_tasks.TASKS[record["task"]]
    random = record["references"]["random"]
    gap = task.published.value - random
    returns = np.array(record["seed_returns"], float)
    scored = record | {"seed_scores": (returns - random) / gap, "half_width": record["half_width"] / gap}
    return {
        "demand": task.source,
        **_over_seeds(scored, "score"),
        **_by_seed(scored, "score"),
        "return": returns.mean(),
        "naive": "random",
        "naive_return": random,
        "top": "published",
        "top_return": task.published.value,
        **{key: record[key] for key in ("steps", *_ORIGIN)},
    }


def _outside_row(record: Record) -> dict[str, Any]:
    task = outside_tasks.TASKS[record["task"]]
    others = [f"{each.by}: {each.value:g} (steps: {_budget(each.steps)})" for each in task.others]
    return {
        "source": task.source,
        **_over_seeds(record, "return"),
        "steps": record["steps"],
        "random": record["references"]["random"],
        "published": task.published.value,
        "published_steps": task.published.steps,
        "published_by": task.published.by,
        "other_figures": "; ".join(others),
        **_by_seed(record, "return"),
        **{key: record[key] for key in _ORIGIN},
    }


def _over_seeds(record: Record, measure: str) -> dict[str, Any]:
    """A record's None becomes NaN, as does the interval of a single seed."""
    values = np.array(record[f"seed_{measure}s"], float)
    half_width = np.array(record["half_width"] if len(values) > 1 else None, float)
    return {
        "task": record["task"],
        "agent": record["label"],
        measure: values.mean(),
        "low": values.mean() - half_width,
        "high": values.mean() + half_width,
        "worst_seed": values.min(),
    }


def _by_seed(record: Record, measure: str) -> dict[str, float]:
    values = np.array(record[f"seed_{measure}s"], float)
    return {f"seed_{seed}": value for seed, value in zip(record["settings"]["seeds"], values, strict=True)}


def _in_order(folder: StudyFolder, tasks: Sequence[str]) -> list[Record]:
    return sorted(read_records(folder.path).values(), key=lambda record: tasks.index(record["task"]))


def _safe(table: pd.DataFrame) -> pd.DataFrame:
    """For a spreadsheet: an agent's label may be a user's text."""
    return table.assign(agent=table.agent.map(as_text))


def _means(references: Mapping[str, np.ndarray]) -> dict[str, float]:
    return {name: float(returns.mean(dtype=np.float64)) for name, returns in references.items()}


def _with_interval(mean: float, high: float) -> str:
    return f"{mean:.4g}, on one seed" if math.isnan(high) else f"{mean:.4g} ± {high - mean:.3g}"


def _budget(steps: int | None) -> str:
    return "not stated" if steps is None else f"{steps:,}"


def _stored(number: float) -> float | None:
    return float(f"{number:.8g}") if math.isfinite(number) else None
