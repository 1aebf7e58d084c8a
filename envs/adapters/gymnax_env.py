"""gymnax's tasks with discrete actions. gymnax is an extra, and is imported only when a task is made."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from envs.dcmdp import Environment, Observation, Outcome, Spec
from envs.errors import InputError, suggestion
from envs.probing import probe
from envs.temperature import default_temperature

NameContext = Callable[[Array, Array, Array, Array], ArrayLike]
# Gumbel noise in float32 spans less than this, so the named context is always the one that is drawn.
_CERTAIN = 40.0
# These episodes always last equally long, which is far less than gymnax's limit. An episode costs H steps.
_LENGTHS: dict[str, Callable[[Any, Any], int]] = {
    "Catch-bsuite": lambda task, params: task.rows - 1,
    "DeepSea-bsuite": lambda task, params: task.size,
    "MemoryChain-bsuite": lambda task, params: params.memory_length + 1,
    "SimpleBandit-bsuite": lambda task, params: 1,
    "UmbrellaChain-bsuite": lambda task, params: params.chain_length,
}


class World(NamedTuple):
    state: Any  # gymnax's
    seen: Array  # [D]
    key: Array  # of the next step, as plain numbers. With it, the context is known once the action is.


class GymnaxEnv(Environment):
    """A gymnax task, whose observation is flattened into `shared`.

    Args:
        task: a name that gymnax knows, or an environment written for gymnax.
        horizon: H. Unset: the task's own length or limit.
        context: (observation, action, reward, next observation) -> the step's context, from 0 to
            `contexts` - 1. The observations are flat. Unset: the task is a plain MDP.
        alpha: the α that agents are told. Unset: 1 - 1 / H, a memory as long as an episode.
        options: arguments of the task's class, and fields of its parameters.
    """

    means_to_index_out_of_range = True

    def __init__(
        self,
        task: Any,
        *,
        horizon: int | None = None,
        context: NameContext | None = None,
        contexts: int = 1,
        alpha: float | None = None,
        **options: Any,
    ) -> None:
        self._task, self._params = _configured(task, horizon, options)
        name, space = self._task.name, self._task.action_space(self._params)
        if not isinstance(space, _gymnax().environments.spaces.Discrete):
            raise InputError(f"{name} has continuous actions, and the agents choose among discrete ones")
        if (context is None) != (contexts == 1):
            raise InputError(
                "GymnaxEnv takes `context`, a function, together with `contexts`, a number of at least 2"
            )
        length = _LENGTHS[name](self._task, self._params) if name in _LENGTHS else None
        limit = int(self._params.max_steps_in_episode)
        horizon = horizon or min(length or limit, limit)
        if horizon < 1:
            raise InputError(f"with these options an episode of {name} has no step")
        if alpha is None:
            alpha = 1 - 1 / horizon if context else 0.0
        temperature, terminates = default_temperature(alpha, horizon), not length or length < horizon
        self.spec = Spec(horizon, int(space.n), contexts, alpha, temperature, terminates=terminates)
        self._context = context
        if context:
            self._check_contexts()

    def start(self, key: Array) -> World:
        reset_key, step_key = jax.random.split(key)
        seen, state = self._task.reset_env(reset_key, self._params)
        # A task may start a field as a Python number, and then give it another type at its first step.
        like = jax.eval_shape(self._task.step_env, key, state, jnp.int32(0), self._params)[1]
        return World(_typed_as(like, state), _flat(seen), jax.random.key_data(step_key))

    def view(self, world: World) -> Observation:
        return Observation(world.seen)

    def transition(self, key: Array, world: World, action: Array, context: Array, step: Array) -> Outcome:
        seen, state, reward, ended = self._move(world, action)
        following = World(state, seen, jax.random.key_data(key))
        return Outcome(following, reward, jnp.zeros(self.spec.num_features), ended & self.spec.terminates)

    def action_logits(self, world: World, action: Array) -> Array | None:
        if self._context is None:
            return None
        named = self._named_context(world, action)
        return jnp.where(jnp.arange(self.spec.num_features) == named, _CERTAIN, -_CERTAIN)

    def _move(self, world: World, action: Array) -> tuple[Array, Any, Array, Array]:
        # Not `step`, which would start the next episode, and would take the time limit for an ending.
        key = jax.random.wrap_key_data(world.key)
        seen, state, reward, ended, _ = self._task.step_env(key, world.state, action, self._params)
        reward, ended = jnp.asarray(reward, float).reshape(()), jnp.asarray(ended, bool).reshape(())
        return _flat(seen), _typed_as(world.state, state), reward, ended

    def _named_context(self, world: World, action: Array) -> Array:
        assert self._context
        seen, _, reward, _ = self._move(world, action)
        named = jnp.asarray(self._context(world.seen, action, reward, seen))
        if named.shape or jnp.issubdtype(named.dtype, jnp.floating):
            raise InputError(f"`context` must give one whole number, got {named.dtype}{list(named.shape)}")
        return named.astype(jnp.int32)

    def _check_contexts(self) -> None:
        """One that is out of range would pass for the last."""
        named = probe(
            self,
            self.references(),
            64,
            lambda move: move.feedback.valid * self._named_context(move.state.world, move.action),
        )
        for outside in np.setdiff1d(named, np.arange(self.spec.num_contexts))[:1]:
            raise InputError(f"`context` gave {outside}, but the contexts are 0 to {self.spec.num_features}")


def factory(name: str) -> Callable[..., GymnaxEnv]:
    """What `env.factory=gymnax:NAME` calls. Its signature has the task's options, with their types."""
    name = _registered(name)

    def make(**options: Any) -> GymnaxEnv:
        return GymnaxEnv(name, **options)

    horizon = inspect.Parameter("horizon", inspect.Parameter.KEYWORD_ONLY, default=None)
    made, tuned = _options_of(*_gymnax().make(name))
    options = [each.replace(kind=each.KEYWORD_ONLY, default=None) for each in (tuned | made).values()]
    make.__name__, make.__signature__ = name, inspect.Signature([horizon, *options])  # type: ignore[attr-defined]
    return make


def _configured(task: Any, horizon: int | None, options: dict[str, Any]) -> tuple[Any, Any]:
    """The task and its parameters."""
    name = _registered(task) if isinstance(task, str) else None
    if name:
        task = _gymnax().make(name)[0]
    elif not isinstance(task, _gymnax().environments.environment.Environment):
        raise InputError(f"GymnaxEnv takes a name or a gymnax environment, got {type(task).__name__}")
    made, tuned = _options_of(task, task.default_params)
    made = made if name else {}
    for key in sorted(options.keys() - made.keys() - tuned.keys()):
        raise InputError(f"{task.name} has no option '{key[:80]}'{suggestion(key, made | tuned)}")
    if horizon is not None and options.setdefault("max_steps_in_episode", horizon) != horizon:
        raise InputError("the horizon and max_steps_in_episode are the same thing; set only one")
    if arguments := {key: value for key, value in options.items() if key in made}:
        task = _gymnax().make(name, **arguments)[0]
    return task, task.default_params.replace(**{key: options[key] for key in options.keys() & tuned.keys()})


def _options_of(task: Any, params: Any) -> tuple[dict[str, inspect.Parameter], dict[str, inspect.Parameter]]:
    """Those of the task's class, and those of its parameters."""
    made, tuned = (inspect.signature(type(each)).parameters.values() for each in (task, params))
    named = {each.name: each for each in made if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)}
    return named, {each.name: each for each in tuned}


def _registered(name: str) -> str:
    known = {each.lower(): each for each in _gymnax().registered_envs}
    if (found := known.get(name.strip().lower())) is None:
        raise InputError(f"gymnax has no task '{name[:80]}'{suggestion(name[:80], known.values())}")
    return found


def _gymnax() -> Any:
    try:
        import gymnax
    except ImportError:
        raise InputError("gymnax is not installed; add the extra, as in pip install -e '.[gymnax]'") from None
    return gymnax


def _flat(seen: Any) -> Array:
    return jnp.concatenate([jnp.ravel(part).astype(float) for part in jax.tree.leaves(seen)])


def _typed_as(like: Any, state: Any) -> Any:
    return jax.tree.map(lambda model, part: jnp.asarray(part, model.dtype), like, state)
