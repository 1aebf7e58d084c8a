"""Notices a change in code that a run does not keep: the modules and data that a user's file reads."""

import json
from pathlib import Path
from typing import Any

from dczero.config.train import TrainConfig
from dczero.runs import run_folder
from dczero.runs.env_source import OBJECT, named_after
from dczero.runs.folder import write_whole
from dczero.runs.formats.format_1.environment import agrees_without_fingerprint
from dczero.runs.stored_files import Damaged
from dczero.runs.terminal import say
from envs.dcmdp import Environment
from envs.errors import InputError
from envs.fingerprint import fingerprint, same_environment
from envs.user_code import UserCode
from envs.user_modules import modules_beside


def check_unchanged(
    folder: Path, config: TrainConfig, env: Environment, agent_code: UserCode | None
) -> dict[str, Any]:
    """Refuses a run whose environment or agent is not what it began with. Gives today's fingerprint."""
    today: dict[str, Any] = {"environment": fingerprint(env)} if config.env.factory else {}
    today |= {"agent_modules": modules_beside(agent_code)} if agent_code else {}
    path = folder / run_folder.FINGERPRINT
    if not (today and run_folder.has_begun(folder)):
        return today
    if path.is_file():
        change, remedy = _change(path, today), f", or delete {path} if you know that it is the same"
    elif (agrees := agrees_without_fingerprint(folder, env)) is not None:
        change, remedy = None if agrees else _ENVIRONMENT, ""
    else:
        say(f"warning: {path} is missing, so a change in what your code imports would go unnoticed")
        return today
    if change == _ENVIRONMENT and named_after(OBJECT, config.env):
        raise InputError(f"this environment plays differently from the one that {folder} was trained in")
    if change:
        raise InputError(
            f"{change} since the run in {folder} began; undo that, or train in another --out{remedy}"
        )
    return today


def keep_fingerprint(folder: Path, today: dict[str, Any]) -> None:
    """The marker does not list it, so that a user can delete it."""
    path = folder / run_folder.FINGERPRINT
    if today and not (path.is_file() and run_folder.has_begun(folder)):
        write_whole(path, json.dumps(today) + "\n")


_ENVIRONMENT = (
    "env.factory: the environment plays differently, so a module or a file that it reads has changed"
)


def _change(path: Path, today: dict[str, Any]) -> str | None:
    try:
        stored = json.loads(path.read_bytes())
        if "environment" in today and not same_environment(stored["environment"], today["environment"]):
            return _ENVIRONMENT
        if "agent_modules" in today:
            for module, _ in sorted(stored["agent_modules"].items() ^ today["agent_modules"].items()):
                return f"agent.name: {module}, which the agent imports, has changed or moved"
    except (ValueError, KeyError, TypeError, IndexError, AttributeError):
        raise Damaged(path, "delete it to go on without the check that your code is unchanged") from None
    return None
