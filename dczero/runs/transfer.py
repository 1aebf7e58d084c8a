"""A run's environment with some keys changed, and whether the run's agent can play in it."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dczero.config.env import EnvConfig
from dczero.config.loading import flatten, validate, with_values
from dczero.config.train import TrainConfig
from dczero.logs.fit_file import FitFile
from dczero.runs.env_source import Source, check_same_ids, kept_fit, kept_source, load_source, source_files
from envs.errors import InputError

if TYPE_CHECKING:
    from envs.dcmdp import Environment, Spec

# Those that name data or code. With none of them, the run's own copy is used.
_SOURCE_KEYS = {"model", "factory", "fit", "ratings", "columns", "rank", "min_ratings"}


def changed_config(config: TrainConfig, changes: Mapping[str, Any]) -> TrainConfig:
    for key in flatten(with_values(dict(changes))):
        if not key.startswith("env."):
            raise InputError(f"{key[:80]}: only env.* keys can change once a run is trained")
    return validate(TrainConfig, with_values(config.model_dump(), dict(changes)))


def changed_source(folder: Path, before: EnvConfig, after: EnvConfig, changes: Mapping[str, Any]) -> Source:
    if _SOURCE_KEYS & (with_values(dict(changes)).get("env") or {}).keys():
        source = load_source(after)
        if isinstance(source, FitFile) and before.fit:
            check_same_ids(kept_fit(folder), source)
        return source
    kept = kept_source(folder, before)
    if before.model is None:
        return kept
    # The copy has the old keys worked in, such as the η that followed from α, so the model is made anew.
    try:
        is_same = source_files(load_source(before)) == source_files(kept)
    except InputError:
        is_same = False
    if not is_same:
        raise InputError(
            f"env.model: {before.model} is gone, or has changed since the run began; name a model, such as "
            f"the run's copy, env.model={folder / 'model.json'}"
        )
    return load_source(after)


def misfit_for_agent(told: "Spec", trained_in: "Environment", other: "Environment") -> str | None:
    """Why an agent that was told `told`, and is told nothing more, cannot play in `other`."""
    from envs.tracing import told_spec

    before, after = _sizes(trained_in), _sizes(other)
    for name in before:
        if before[name] != after[name]:
            return f"{name} is {after[name]}, and was {before[name]} in training"
    if told_spec(other).slate_changes and not told.slate_changes:
        return "the slate changes, and the agent learnt on a fixed one"
    return None


def _sizes(env: "Environment") -> dict[str, Any]:
    import jax

    seen = jax.eval_shape(lambda: env.observe(env.example_state(jax.random.key(0))))
    shapes = {
        f"the observation's `{name}`": "absent" if part is None else f"of shape {part.shape}"
        for name, part in seen._asdict().items()
    }
    counts = {"the number of actions": env.spec.num_actions, "the number of contexts": env.spec.num_contexts}
    return counts | {"the size of a slate": env.spec.slate_size} | shapes
