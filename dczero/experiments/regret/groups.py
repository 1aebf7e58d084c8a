"""Regret folders as `dczero plot` pools them: each agent of a folder counts as a run."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from dczero.config.loading import flatten
from dczero.experiments.regret.folder import MODEL, has_results, source_name, stored_config, stored_tables
from dczero.runs.folder import Damaged, read_stored
from dczero.runs.groups import Curves
from dczero.runs.terminal import say


def regret_curves(folders: Sequence[Path]) -> Iterator[Curves]:
    for folder in {folder.resolve(): folder for folder in folders}.values():
        if not has_results(folder):
            say(f"warning: left out {folder}, where no agent has finished yet")
            continue
        config = stored_config(folder)
        try:
            tables = stored_tables(folder)
            sources = {
                agent: (read_stored(folder, MODEL), read_stored(folder, source_name(agent)))
                for agent in tables
            }
        except Damaged as damage:
            raise Damaged(
                damage.path, "run its `dczero regret` or `dczero sweep` again to rebuild it"
            ) from None
        if tables.keys() != set(config.agents):
            say(f"warning: {folder} is not finished")
        settings = flatten(config.model_dump(mode="json", exclude={"seeds", "agents"}))
        for agent, rows in tables.items():
            metrics = rows.drop(columns="agent").rename(columns={"episode": "step"})
            yield Curves(folder, settings | {"agent": agent}, metrics, sources[agent])
