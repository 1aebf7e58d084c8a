"""What a search writes: `trials.csv`, `best.yaml` and its figure."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dczero.config.grid import setting_text
from dczero.config.loading import dump_document, flatten, with_values
from dczero.experiments.tune.cells import Search
from dczero.experiments.tune.folder import KIND, Outcome, TuneFolder
from dczero.experiments.tune.plans import OPTIONS, PATH_KEYS
from dczero.figures.style import save_figure
from dczero.figures.tables import to_csv
from dczero.figures.tuning import draw_tuning
from dczero.runs.folder import claim_folder, write_whole
from envs.documents import key_name

TRIALS, BEST, FIGURE = "trials.csv", "best.yaml", "tuning"


def write_report(folder: TuneFolder, searches: Sequence[Search]) -> pd.DataFrame:
    """The trials so far, and the choice once every agent has one."""
    with claim_folder(folder.path, KIND, wait=True):
        # Before the table, which must then hold every choice, though other processes add outcomes meanwhile.
        is_decided = all(search.chosen() is not None for search in searches)
        table = trial_table(searches)
        if len(table):
            write_whole(folder.path / TRIALS, to_csv(table, "%.10g"))
        if is_decided:
            write_whole(folder.path / BEST, best_config(searches))
            save_figure(draw_tuning(table), folder.path / FIGURE)
    return table


def trial_table(searches: Sequence[Search]) -> pd.DataFrame:
    """A row for each trial that has ended. `budget` counts the steps of all an agent's trials up to it."""
    rows = []
    for search in searches:
        plan, reruns, chosen = search.plan, search.rerun_outcomes(), search.chosen()
        for trial in search.trials:
            if (outcome := trial.outcome) is None:
                continue
            rerun = reruns.get(trial.number) or Outcome(settings={})
            score, again, width = np.array([outcome.score, rerun.score, rerun.half_width], float)
            rows.append(
                {"agent": plan.config.agent.name, "trial": trial.number}
                | {"status": "failed" if outcome.error else "finished", "score": score}
                | {"rerun_score": again, "rerun_low": again - width, "rerun_high": again + width}
                | {"chosen": trial.number == chosen, "steps": plan.config.steps}
                | {"budget": (trial.number + 1) * plan.config.steps * plan.tune.seeds}
                | {"seeds": " ".join(map(str, plan.seeds(False)))}
                | {"rerun_seeds": " ".join(map(str, plan.seeds(True))) * (trial.number in reruns)}
                | {"cpu_seconds": outcome.cpu_seconds + rerun.cpu_seconds}
                | {"error": outcome.error or rerun.error or ""}
                | {key: _cell(value) for key, value in outcome.settings.items()}
            )
    return pd.DataFrame(rows)


def chosen_settings(search: Search) -> dict[str, Any]:
    number = search.chosen()
    assert number is not None
    return search.rerun_outcomes()[number].settings


def best_config(searches: Sequence[Search]) -> str:
    """The first agent's whole config, and under `per_agent` the keys in which each other one differs."""
    typed = [
        search.plan.with_settings(chosen_settings(search)).model_dump(mode="json") for search in searches
    ]
    configs = [{key: _anchored(key, value) for key, value in flatten(each).items()} for each in typed]
    general, sections = configs[0], {}
    if len(searches) > 1:
        # An option cannot be taken back, so none may stand where every agent gets it.
        general = {key: value for key, value in general.items() if not key.startswith(OPTIONS)}
        for search, config in zip(searches, configs, strict=True):
            own = {key: value for key, value in config.items() if key not in general or value != general[key]}
            own.pop("agent.name", None)
            # A user's agent is found by the path that was typed, and by the whole one.
            for name in config["agent.name"], search.plan.config.agent.name:
                sections[key_name(name)] = with_values(own)
    chosen = ", ".join(f"trial {search.chosen()} of {search.plan.name}" for search in searches)
    heading = f"# Chosen by `dczero tune` from {len(searches[0].trials)} trials for each agent: {chosen}.\n"
    return heading + dump_document(with_values(general) | ({"per_agent": sections} if sections else {}))


def _anchored(key: str, value: Any) -> Any:
    """A path as it is from any folder. The name of something shipped stays."""
    if key not in (*PATH_KEYS, "start_from") or value is None:
        return value
    path, colon, name = value.rpartition(":") if key in ("agent.name", "env.factory") else (value, "", "")
    file = Path(path.strip()).expanduser()
    found = file.exists() if key in ("env.ratings", "env.fit", "start_from") else file.is_file()
    return f"{file.resolve()}{colon}{name}" if found else value


def _cell(value: Any) -> Any:
    return value if isinstance(value, int | float) else setting_text(value)
