"""The folder of `dczero regret`, and what ties it to one experiment. Needs no JAX."""

import contextlib
import hashlib
import io
import itertools
import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from dczero.config.loading import changed_keys, dump_config, validate
from dczero.config.regret import LEARNERS, RegretConfig
from dczero.experiments.regret.curves import curve_rows, kept_episodes
from dczero.experiments.runner import Status
from dczero.figures.spreadsheet import as_text
from dczero.legacy import experiments as formats
from dczero.runs.folder import (
    MARKER,
    Damaged,
    check_folder,
    claim_folder,
    damaged_files,
    folder_kind,
    is_recorded,
    read_stored,
    remove,
    store,
)
from dczero.runs.terminal import say
from envs.documents import parse_document
from envs.errors import InputError
from envs.tabular_model import TabularModel
from envs.user_code import UserCode, modules_beside, split_address

if TYPE_CHECKING:
    from tabular.regret import Regret

KIND = "regret"
CONFIG, MODEL, TABLE, FIGURE = "config.yaml", "model.json", "regret.csv", "regret"
COLUMNS = ["agent", "seed", "episode", "regret", "standard_error"]
_DIGITS = 4  # every episode up to 10,000, then every tenth, and so on


class _Contents(NamedTuple):
    tables: dict[str, pd.DataFrame]  # by agent
    damage: Damaged | None = None  # to the table, which then counts as empty


class RegretFolder:
    """A folder as one config sees it. Agents may be added; results of any other settings are refused."""

    def __init__(self, path: Path, config: RegretConfig, model: TabularModel) -> None:
        self.path, self.config, self.model = path, config, model
        self._document = (json.dumps(model.to_document()) + "\n").encode()
        self._marker: bytes | None = None
        self._contents = _Contents({})
        check_folder(path, KIND)

    def tables(self) -> dict[str, pd.DataFrame]:
        """The rows of each finished agent. Writes nothing."""
        return self._read().tables

    def status(self) -> Status:
        if not self.tables().keys() >= set(self.config.agents):
            return "started" if folder_kind(self.path) else "waiting"
        whole = (self.path / f"{FIGURE}.png").is_file() and not damaged_files(self.path)
        return "finished" if whole else "started"

    def learner_code(self, agent: str) -> UserCode:
        """The user's file, or if that is gone, the folder's copy."""
        path, name = split_address("agents", agent)
        if not path.exists() and is_recorded(self.path, source_name(agent)):
            return UserCode("agents", path.resolve(), name, read_stored(self.path, source_name(agent)) or b"")
        return UserCode.read("agents", agent)

    def prepare(self) -> None:
        """Repairs the folder, and records what is about to be run in it."""
        with self.claim():
            tables, damage = self._read()
            if damage:
                self._set_table_aside(damage)
            elif not tables and (self.path / f"{FIGURE}.png").exists():
                say(f"warning: {self.path / TABLE} is missing, so every agent runs again")
            if tables and not formats.model_is_whole(self.path / MODEL, self.config):
                store(self.path, MODEL, self._document)
                say(f"Rebuilt {self.path / MODEL}, which was missing or had changed since it was written.")
            if not tables.keys() >= set(self.config.agents):
                self._record()

    def add(self, agent: str, regret: "Regret", code: UserCode | None = None) -> None:
        episodes = kept_episodes(self.config.episodes, _DIGITS)
        rows = curve_rows(
            self.config.seeds, episodes, regret=regret.cumulative, standard_error=regret.standard_error
        )
        with self.claim():
            # Another process may have put results of other settings here since, which this refuses.
            tables = self._record()
            if code:
                store(self.path, source_name(agent), code.code)
                store(self.path, *_modules_file(agent, code))
            joined = pd.concat(
                each.assign(agent=as_text(name)) for name, each in (tables | {agent: rows}).items()
            )
            store(self.path, TABLE, joined[COLUMNS].to_csv(index=False, float_format="%.8g"))

    def claim(self) -> contextlib.AbstractContextManager[None]:
        return claim_folder(self.path, KIND, wait=True)

    def _record(self) -> dict[str, pd.DataFrame]:
        tables, damage = self._read()
        if damage:
            raise damage
        agents = tuple(dict.fromkeys([*tables, *self.config.agents]))
        store(self.path, MODEL, self._document)
        store(self.path, CONFIG, dump_config(self.config.model_copy(update={"agents": agents})))
        self._marker = (self.path / MARKER).read_bytes()
        return tables

    def _read(self) -> _Contents:
        """Read again whenever some process has stored a file, which changes the marker."""
        if (self.path / MARKER).is_file() and (marker := (self.path / MARKER).read_bytes()) != self._marker:
            self._contents, self._marker = self._checked_contents(), marker
        return self._contents

    def _checked_contents(self) -> _Contents:
        if not has_results(self.path):
            return _Contents({})
        stored = stored_config(self.path)
        changed = [key for key in changed_keys(stored, self.config) if key != "agents"]
        if changed or not formats.had_this_model(self.path / MODEL, self.config, self._document):
            what = ", ".join(changed) or f"the model file (see {MODEL})"
            raise InputError(f"{self.path} holds results that differ in {what}; choose another --out")
        try:
            tables = stored_tables(self.path)
        except Damaged as damage:
            if set(stored.agents) <= set(self.config.agents):
                return _Contents({}, damage)
            agents = shlex.quote(f"agents={json.dumps(stored.agents, ensure_ascii=False)}")
            raise Damaged(damage.path, f"to rebuild it, name all of its agents: {agents}") from None
        for agent in tables.keys() & set(self.config.agents) - set(LEARNERS):
            if not is_recorded(self.path, source_name(agent), (code := self.learner_code(agent)).code):
                raise InputError(
                    f"agents: the file of {agent} has changed since it ran in {self.path}, which keeps it as "
                    f"{source_name(agent)}; choose another --out"
                )
            name, modules = _modules_file(agent, code)
            if (
                code.path.exists()
                and is_recorded(self.path, name)
                and not is_recorded(self.path, name, modules)
            ):
                raise InputError(
                    f"agents: a module that {agent} imports has changed since it ran in {self.path}; choose "
                    "another --out"
                )
        return _Contents(tables)

    def _set_table_aside(self, damage: Damaged) -> None:
        message = f"warning: {damage}, so every agent runs again"
        if damage.path.exists():
            names = (self.path / f"regret.damaged-{number}.csv" for number in itertools.count(1))
            kept = damage.path.rename(next(name for name in names if not name.exists()))
            message += f"; the old file is now {kept.name}"
        remove(self.path, TABLE)
        self._contents = _Contents({})
        say(message)


def has_results(folder: Path) -> bool:
    return is_recorded(folder, TABLE) or (folder / TABLE).exists()


def stored_config(folder: Path) -> RegretConfig:
    return validate(RegretConfig, parse_document(formats.regret_config(folder / CONFIG), CONFIG))


def stored_tables(folder: Path) -> dict[str, pd.DataFrame]:
    """The rows of each finished agent. Raises `Damaged`."""
    # The table first: the config names every agent that is in it by the time that it is written.
    content, config = read_stored(folder, TABLE), stored_config(folder)
    if content is None:
        return {}
    formats.check_regret_table(folder / TABLE, config, kept_episodes(config.episodes, _DIGITS))
    names = {as_text(agent): agent for agent in config.agents}
    table = pd.read_csv(io.BytesIO(content), dtype={"regret": float, "standard_error": float})
    return {names[str(name)]: rows for name, rows in table.groupby("agent", sort=False)}


def _modules_file(agent: str, code: UserCode) -> tuple[str, bytes]:
    """The name and the content of the checksums of what a user's learner imports."""
    checksums = json.dumps(modules_beside(code), sort_keys=True)
    return source_name(agent).replace(".py", ".json"), checksums.encode()


def source_name(agent: str) -> str:
    """Of the folder's copy of a user's learner."""
    return f"learner-{hashlib.sha256(ascii(agent).encode()).hexdigest()[:8]}.py"
