"""The file of `dczero export`: a NumPy archive that holds `Server.act` as a program of `jax.export`."""

import contextlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dczero.logs.features import near_one
from dczero.logs.fit_file import Feature
from dczero.logs.simulator import FitEnv
from dczero.runs.folder import replacing
from dczero.runs.named_arrays import UNREADABLE
from dczero.runs.server import Arrays, Server
from envs.dcmdp import Environment
from envs.errors import InputError
from envs.user_code import users_code

# Only a policy that reads a log's features or items has format 2, in which it takes them raw.
FORMAT_VERSION = 2


def export_platforms(asked: Sequence[str] | None) -> list[str]:
    """JAX runs a program on an accelerator if it has one, so by default the file must hold that one's too."""
    return list(dict.fromkeys(asked or ["cpu", jax.export.default_export_platform()]))


def write_export(path: Path, server: Server, env: Environment, platforms: Sequence[str]) -> None:
    if path.exists() and not _is_export(path):
        raise InputError(f"{path} exists, and is no exported policy; choose another --out")
    act, observations = server.act, server.blank_observations(1)
    ids = env.description.vocabulary if isinstance(env, FitEnv) else None
    if is_raw := isinstance(env, FitEnv) and ids is not None and bool(ids.features or ids.item_features):
        act, observations = _with_raw_features(server, env)
    blank = server.first_memory(1), observations
    (users,) = jax.export.symbolic_shape("users")
    shapes = jax.tree.map(lambda part: jax.ShapeDtypeStruct((users, *part.shape[1:]), part.dtype), blank)
    with users_code("the agent cannot be exported"):
        program = jax.export.export(jax.jit(act), platforms=platforms)(*shapes).serialize()
    arrays: dict[str, Any] = {"program": np.frombuffer(program, np.uint8), "horizon": env.spec.horizon}
    arrays["jax_version"] = np.array(jax.__version_info__[:2])
    for prefix, rows in zip(("memory", "observation"), blank, strict=True):
        arrays |= {f"{prefix}.{name}": row for name, row in rows.items()}
    if ids:
        arrays |= {"actions": np.array(ids.actions), "responses": np.array(ids.responses)}
        arrays |= {"positions": np.array(ids.positions)} if ids.positions else {}
        arrays["features"] = np.array(json.dumps([each._asdict() for each in ids.features]))
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as unfinished, unfinished.open("wb") as file:
        np.savez_compressed(file, format_version=FORMAT_VERSION if is_raw else 1, **arrays)


def _with_raw_features(server: Server, env: FitEnv) -> tuple[Callable[..., Any], dict[str, np.ndarray]]:
    """`Server.act`, and a blank observation, with a field for each feature in place of the models' inputs.

    A number is as the log has it, or NaN for a gap. A category is its place among the `levels`, or -1.
    """
    features = {f"feature.{each.name}": each for each in env.description.vocabulary.features}
    needed, items = server.blank_observations(1), env.file.arrays.get("items")
    blank = {name: part for name, part in needed.items() if name not in ("shared", "action_features")}
    blank |= {name: np.zeros(1, np.float32 if each.scale else np.int32) for name, each in features.items()}

    def act(memory: Arrays, observations: Arrays) -> tuple[dict[str, Array], Array]:
        seen = {name: part for name, part in observations.items() if name not in features}
        if features:
            seen["shared"] = jnp.hstack(
                [_inputs(each, observations[name]) for name, each in features.items()]
            )
        if items is not None:
            seen["action_features"] = jnp.broadcast_to(items, (seen["step"].shape[0], *items.shape))
        return server.act(memory, seen)

    return act, blank


def _inputs(feature: Feature, values: Array) -> Array:
    """[B, width]. What cannot occur becomes NaN, for which the server refuses the row."""
    if feature.scale is None:
        is_possible = (values >= -1) & (values < feature.width)
        return jnp.where(is_possible[:, None], jax.nn.one_hot(values, feature.width), jnp.nan)
    near = near_one(feature, values, jnp)
    inputs = jnp.stack([jnp.nan_to_num(near), jnp.isnan(near)], axis=1)[:, : feature.width]
    return inputs.astype(jnp.float16).astype(jnp.float32)  # as a log's are kept


def _is_export(path: Path) -> bool:
    with contextlib.suppress(*UNREADABLE), path.open("rb") as file, np.lib.npyio.NpzFile(file) as stored:
        return "program" in stored
    return False
