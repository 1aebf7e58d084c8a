"""From an environment's config and source to the environment, checked. JAX loads only then."""

import copy
import inspect
import weakref
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from dczero.config.env import EnvConfig
from dczero.config.section import as_keywords
from dczero.logs.fit_file import FitFile
from dczero.runs.env_source import GYMNASIUM, EnvObject, LibraryTask, Source, is_gymnasium
from dczero.runs.terminal import say
from envs.embeddings import Embeddings
from envs.errors import InputError
from envs.tabular_model import TabularModel
from envs.user_code import UserCode, users_code

if TYPE_CHECKING:
    from envs.dcmdp import Environment

GYMNASIUM_KEYS = {"horizon", "contexts", "alpha", "temperature"}  # which the adapter takes
# By id. A second check would take their measured bounds, which are rounded, for stated ones.
_measured: "weakref.WeakValueDictionary[int, Environment]" = weakref.WeakValueDictionary()


def build_env(config: EnvConfig, source: Source, info_mask_only: bool = False) -> "Environment":
    """`info_mask_only` is for a run of release 1, 2 or 3, whose weights fit no other mask of a simulator."""
    from envs.movielens import MovieLensEnv
    from envs.tabular_env import TabularEnv

    if isinstance(source, EnvObject):
        adapts = is_gymnasium(source.env)
        env = _adapted(source.env, config.model_dump(exclude_defaults=True)) if adapts else source.env
        return _checked(env, None, info_mask_only)
    if isinstance(source, TabularModel):
        return TabularEnv(source)
    if isinstance(source, FitFile):
        from dczero.logs.slate_simulator import fit_env

        return fit_env(
            source, config.reward or {}, config.cost, config.horizon, config.pessimism, config.limit
        )
    keys = {"dynamics", "horizon", "alpha", "temperature", "actions", "contexts", "seed"}
    keys |= {"fresh_slate", "leave_rate"}
    settings = config.model_dump(include=keys, exclude_defaults=True)
    if isinstance(source, Embeddings):
        return MovieLensEnv(embeddings=source, **settings)
    try:
        return _checked(*_from_factory(source, settings, config.options), info_mask_only)
    except InputError as error:
        raise InputError(error if str(error).startswith("env.") else f"env.factory: {error}") from error


def _checked(env: "Environment", twin: "Environment | None", info_mask_only: bool) -> "Environment":
    """`env` if it keeps the contract, or a copy whose spec has the bounds that were measured."""
    from envs.contract import checked_spec
    from envs.host_env import HostEnv

    if info_mask_only and isinstance(env, HostEnv) and (older := env.with_info_mask_only()) is not env:
        say("warning: this run began before the simulator's mask was read, and goes on ignoring it")
        env = twin = older
    if id(env) in _measured or (spec := checked_spec(env, twin)) == env.spec:
        return env
    # A factory's environment is ours to change, but an object is still its maker's.
    env = copy.copy(env) if twin is None else env
    object.__setattr__(env, "spec", spec)  # the class may be a frozen dataclass
    _measured[id(env)] = env
    return env


def _from_factory(
    source: UserCode | LibraryTask, settings: dict[str, Any], options: dict[str, Any]
) -> tuple["Environment", "Environment"]:
    """The environment, and a second one that was made in the same way."""
    if isinstance(source, LibraryTask) and source.library == GYMNASIUM:
        return (_from_gymnasiums_id(source.name, settings, options),) * 2
    make, left_out = _bound_factory(source, settings, options)
    if is_gymnasium(made := make()):
        made.close()
        _refuse_keys(source.name, left_out - GYMNASIUM_KEYS)
        return (_adapted(make, settings),) * 2
    _refuse_keys(source.name, left_out)
    return made, _bound_factory(source, settings, options)[0]()


def _bound_factory(
    source: UserCode | LibraryTask, settings: dict[str, Any], options: dict[str, Any]
) -> tuple[Callable[[], Any], set[str]]:
    """The function with its arguments, and the settings for which it has no parameter."""
    if isinstance(source, UserCode):
        function = source.load()
    else:
        from envs.adapters.gymnax_env import factory

        with users_code():
            function = factory(source.name)
    signature = inspect.signature(function)
    if "seed" in signature.parameters and "seed" not in options:
        settings = {"seed": 0} | settings
    takes_any = any(each.kind == each.VAR_KEYWORD for each in signature.parameters.values())
    taken = {key: value for key, value in settings.items() if takes_any or key in signature.parameters}
    keywords = as_keywords("env.options", options, function, taken=settings)
    try:
        signature.bind(**taken, **keywords)
    except TypeError as error:
        keys = [f"env.{key}" for key in settings] + [f"env.options.{key}" for key in options]
        given = ", ".join(keys) or "no arguments"
        raise InputError(f"{source.name} is called with {given}, but {error}") from None
    return users_code()(partial(function, **taken, **keywords)), settings.keys() - taken.keys()


def _from_gymnasiums_id(name: str, settings: dict[str, Any], options: dict[str, Any]) -> "Environment":
    from envs.adapters.gymnasium_env import factory

    _refuse_keys(name, settings.keys() - GYMNASIUM_KEYS)
    with users_code():
        function = factory(name, settings.get("horizon"))
    return _adapted(partial(function, **as_keywords("env.options", options, function)), settings)


def _adapted(task: Any, settings: dict[str, Any]) -> "Environment":
    from envs.adapters.gymnasium_env import GymnasiumEnv

    return GymnasiumEnv(task, **{key: settings[key] for key in settings.keys() & GYMNASIUM_KEYS})


def _refuse_keys(name: str, keys: set[str]) -> None:
    for key in sorted(keys):
        raise InputError(f"{name} is called with env.{key}, but has no parameter '{key}'")
