"""The file of `dczero export`: a NumPy archive that holds `Server.act` as a program of `jax.export`."""

import contextlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from dczero.logs.simulator import FitEnv
from dczero.runs.folder import replacing
from dczero.runs.named_arrays import UNREADABLE
from dczero.runs.server import Server
from envs.dcmdp import Environment
from envs.errors import InputError
from envs.user_code import users_code

FORMAT_VERSION = 1


def export_platforms(asked: Sequence[str] | None) -> list[str]:
    """JAX runs a program on an accelerator if it has one, so by default the file must hold that one's too."""
    return list(dict.fromkeys(asked or ["cpu", jax.export.default_export_platform()]))


def write_export(path: Path, server: Server, env: Environment, platforms: Sequence[str]) -> None:
    if path.exists() and not _is_export(path):
        raise InputError(f"{path} exists, and is no exported policy; choose another --out")
    blank = server.first_memory(1), server.blank_observations(1)
    (users,) = jax.export.symbolic_shape("users")
    shapes = jax.tree.map(lambda part: jax.ShapeDtypeStruct((users, *part.shape[1:]), part.dtype), blank)
    with users_code("the agent cannot be exported"):
        program = jax.export.export(jax.jit(server.act), platforms=platforms)(*shapes).serialize()
    arrays: dict[str, Any] = {"program": np.frombuffer(program, np.uint8), "horizon": env.spec.horizon}
    arrays["jax_version"] = np.array(jax.__version_info__[:2])
    for prefix, rows in zip(("memory", "observation"), blank, strict=True):
        arrays |= {f"{prefix}.{name}": row for name, row in rows.items()}
    if isinstance(env, FitEnv):
        ids = env.description.vocabulary
        arrays |= {"actions": np.array(ids.actions), "responses": np.array(ids.responses)}
        arrays |= {"positions": np.array(ids.positions)} if ids.positions else {}
        arrays["features"] = np.array(json.dumps([each._asdict() for each in ids.features]))
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as unfinished, unfinished.open("wb") as file:
        np.savez_compressed(file, format_version=FORMAT_VERSION, **arrays)


def _is_export(path: Path) -> bool:
    with contextlib.suppress(*UNREADABLE), path.open("rb") as file, np.lib.npyio.NpzFile(file) as stored:
        return "program" in stored
    return False
