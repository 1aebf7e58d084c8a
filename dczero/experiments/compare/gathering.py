"""From the folders and files that the user names to one list of entries."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from dczero.experiments.compare.entries import Entry, by_task
from dczero.experiments.compare.labels import labelled_entries
from dczero.experiments.compare.outside import NO_TASK, outside_entries
from dczero.experiments.compare.played import Played, played_cells, played_run, scored_cells
from dczero.experiments.study_folder import read_results
from dczero.runs import run_folder
from dczero.runs.folder import folder_kind
from dczero.runs.terminal import say
from envs.errors import InputError


class Source(NamedTuple):
    path: Path
    label: str | None


def gather(sources: Sequence[Source], episodes: int, seed: int) -> tuple[list[Entry], list[str]]:
    """The entries, and notes on what had to be taken on trust. Runs play `episodes` that `seed` chooses."""
    # Every mistake that costs nothing to find comes before the first run is played.
    found = {source: list(_results_below(source.path)) for source in sources if source.path.is_dir()}
    outside = [entry for source in sources if source not in found for entry in outside_entries(*source)]
    for source in (source for source, folders in found.items() if not folders):
        raise InputError(f"{source.path} holds no trained run, and no study of agents by `dczero reproduce`")
    played: list[Played] = []
    scored: list[Entry] = []
    folders = {(each.resolve(), label): (each, path) for (path, label), own in found.items() for each in own}
    for (_, label), (folder, named) in folders.items():
        if folder_kind(folder) == run_folder.KIND:
            played.append(played_run(folder, label, folder == named, episodes, seed))
            continue
        if "episodes" in (results := read_results(folder)).tables:
            if seed:
                raise InputError(f"{folder} holds the test episodes of seed 0 alone, not those of {seed}")
            cells = played_cells(results, str(folder))
            played += [dataclasses.replace(each, entry=_marked(each.entry, label)) for each in cells]
        else:
            scored += [_marked(entry, label) for entry in scored_cells(results, str(folder))]
    return _joined(labelled_entries(played) + scored, outside)


def _marked(entry: Entry, label: str | None) -> Entry:
    return dataclasses.replace(entry, agent=f"{label}: {entry.agent}") if label else entry


def _results_below(folder: Path) -> Iterator[Path]:
    """Runs and studies. The runs inside a study or a tuning are its own affair."""
    kind = folder_kind(folder) or ""
    if kind == run_folder.KIND and not (folder / run_folder.WEIGHTS).exists():
        say(f"warning: left out {folder}, which has no weights")
    elif kind == run_folder.KIND or (
        kind.startswith("reproduce") and "curves" in read_results(folder).tables
    ):
        yield folder
    elif kind in ("", "sweep"):
        for child in sorted(Path(entry) for entry in os.scandir(folder) if entry.is_dir()):
            # A link could loop, but linking to runs is a common way to pick some.
            if not child.is_symlink() or folder_kind(child) == run_folder.KIND:
                yield from _results_below(child)


def _joined(own: list[Entry], outside: list[Entry]) -> tuple[list[Entry], list[str]]:
    tasks = list(dict.fromkeys(entry.task for entry in own + outside if entry.task != NO_TASK))
    for entry in outside:
        if entry.task == NO_TASK and len(tasks) > 1:
            raise InputError(
                f"{entry.source} needs a column called task, with one of: {', '.join(tasks)[:300]}"
            )
    entries = own + [dataclasses.replace(each, task=each.task or (*tasks, "task")[0]) for each in outside]
    kept = by_task(entries)
    for entry in entries:
        if (other := kept[entry.task][entry.agent]) is not entry:
            raise InputError(
                f"{entry.source} and {other.source} both have {entry.agent!r} on {entry.task!r}; "
                "label one, as in LABEL=PATH"
            )
    # One scale for each task: that of the first entry to have one.
    scales = {entry.task: entry.scale for entry in reversed(entries) if entry.scale}
    mixed = {
        entry.source: None
        for entry in entries[len(own) :]
        if any(other.source != entry.source for other in kept[entry.task].values())
    }
    trust = f"Taken on trust: the tasks and episodes in {', '.join(mixed)} are the others' of the same name."
    return [dataclasses.replace(entry, scale=scales.get(entry.task)) for entry in entries], [trust] * bool(
        mixed
    )
