"""The environments for Gymnasium. Importing this module registers them."""

from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium import spaces
from jax.flatten_util import ravel_pytree

from dczero.config.env import EnvConfig
from dczero.config.loading import validate
from dczero.runs.env_source import build_env, load_source
from envs.dcmdp import Environment, Feedback, Observation, State
from envs.generators import GENERATORS
from envs.model_file import shipped_models
from envs.movielens import DYNAMICS
from envs.user_code import SHIPPED

__all__ = ["GymEnv"]


class GymEnv(gymnasium.Env):
    """An `Environment` that keeps its own state.

    The horizon is part of the task and the observation shows the time, so the last step is `terminated`, as
    Gymnasium asks of finite-horizon tasks. Nothing is ever `truncated`.

    An observation is one vector: `shared`, `per_action` and `per_context` flattened, the last action and
    context one-hot, and the share of the horizon that has passed.
    """

    def __init__(self, dcmdp: Environment) -> None:
        self.dcmdp = dcmdp
        self._state: State | None = None
        self._reset, self._step = jax.jit(self._reset_and_look), jax.jit(self._step_and_look)
        size = jax.eval_shape(self._reset, np.uint32(0))[1].size
        # An environment states no bounds for what it shows.
        largest = np.finfo(np.float32).max
        self.observation_space = spaces.Box(-largest, largest, (size,), np.float32)
        self.action_space = spaces.Discrete(dcmdp.spec.num_actions)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, vector = self._reset(self._next_seed())
        return np.array(vector), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if self._state is None or self._state.done:
            raise gymnasium.error.ResetNeeded("call reset() before the first step, and after the last")
        if action not in self.action_space:
            raise ValueError(f"action must be in {self.action_space}, got {action!r}")
        self._state, feedback, vector = self._step(self._next_seed(), self._state, np.int32(action))
        info = {"context": int(feedback.context)}
        return np.array(vector), float(feedback.reward), bool(self._state.done), False, info

    def _next_seed(self) -> np.uint32:
        return self.np_random.integers(2**32, dtype=np.uint32)

    def _reset_and_look(self, seed: jax.Array) -> tuple[State, jax.Array]:
        state = self.dcmdp.reset(jax.random.key(seed))
        return state, self._flatten(self.dcmdp.observe(state))

    def _step_and_look(self, seed: jax.Array, state: State, action: jax.Array) -> tuple[State, Feedback, Any]:
        state, feedback = self.dcmdp.step(jax.random.key(seed), state, action)
        return state, feedback, self._flatten(self.dcmdp.observe(state))

    def _flatten(self, seen: Observation) -> jax.Array:
        spec = self.dcmdp.spec
        shown = jax.nn.one_hot(seen.last_action, spec.num_actions)
        drawn = jax.nn.one_hot(seen.last_context, spec.num_contexts)
        return ravel_pytree((seen[:3], shown, drawn, seen.step / spec.horizon))[0].astype(np.float32)


def _make(render_mode: str | None = None, **keys: Any) -> GymEnv:
    """`keys` are those of a config's `env` section. Some libraries always ask to render; nothing is drawn."""
    config = validate(EnvConfig, keys)
    return GymEnv(build_env(config, load_source(config)))


def _register() -> None:
    names = {"dynamics": DYNAMICS, "model": [*shipped_models(), *GENERATORS], "factory": SHIPPED}
    for key, choices in names.items():
        for name in choices:
            title = name.title().replace("_", "")
            gymnasium.register(f"dczero/{title}-v0", f"{__name__}:_make", kwargs={key: name})
    gymnasium.register("dczero/Custom-v0", f"{__name__}:_make")


_register()
