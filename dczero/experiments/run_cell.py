"""The cell of every study that trains: an ordinary run of several seeds, and a test of them."""

import hashlib

from dczero.config.loading import changed_keys, validate
from dczero.config.train import AGENTS, TrainConfig
from dczero.experiments.run_plan import RunPlan
from dczero.experiments.study import Measured, StudyCell
from dczero.experiments.study_folder import RUNS, Record, Results, StudyFolder, Tables
from dczero.runs import run_folder
from envs.user_code import UserCode


class RunCell(StudyCell):
    def __init__(self, folder: StudyFolder, plan: RunPlan) -> None:
        super().__init__(folder, plan.name)
        self.plan, self.expected_seconds = plan, plan.expected_seconds
        self._run, agent = folder.path / RUNS / plan.name, plan.config.agent.name
        code = None if agent in AGENTS else UserCode.read("--agent", agent).code
        self._checksum = code and hashlib.sha256(b"\n".join(code.splitlines())).hexdigest()

    def measure(self) -> Measured:
        from dczero.experiments.measurement import measure

        record, tables = measure(self.plan, self._run)
        return record | {"agent_checksum": self._checksum}, tables

    def differences(self, record: Record) -> list[str]:
        """Goes through the config class, so that a key added since the cell ran counts as its default."""
        return [
            *changed_keys(validate(TrainConfig, record["settings"]), self.plan.config),
            *["number of test episodes"] * (record["test_episodes"] != self.plan.test_episodes),
            *["version of the agent's file"] * (record.get("agent_checksum") != self._checksum),
        ]

    def take_from(self, other: Results) -> Measured | None:
        """Seeds do not depend on each other, so more of them will do if their episodes were kept."""
        record, config = other.finished.get(self.name), self.plan.config
        allowed: list[list[str]] = [[], ["seeds"]] if "episodes" in other.tables else [[]]
        if not (record and self.differences(record) in allowed):
            return None
        counted = record.get("count_padding", run_folder.upgrade(self._run).counted_padding(config))
        if counted != run_folder.check_resumable(self._run, config).actor.count_padding:
            return None
        if not set(config.seeds) <= set(record["settings"]["seeds"]):
            return None
        tables = {
            name: other.rows(name, self.name) for name in ("curves", "episodes") if name in other.tables
        }
        kept: Tables = {
            name: rows[rows.seed.isna() | rows.seed.isin(config.seeds)] for name, rows in tables.items()
        }
        settings = record["settings"] | {"seeds": list(config.seeds)}
        return record | {"label": self.plan.label, "count_padding": counted, "settings": settings}, kept
