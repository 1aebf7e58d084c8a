"""Gymnasium's interface to an `Environment`."""

import os
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from dczero.gym import forks, pickling
from dczero.gym.simulator import Moment, Simulator
from envs.dcmdp import Environment
from envs.errors import InputError
from envs.faults import action_faults, too_few


class GymEnv(gymnasium.Env):
    """An `Environment` that keeps its own state. It can be copied and pickled at any step.

    The horizon is part of the task and the observation shows the time, so the last step is `terminated`, as
    Gymnasium asks of finite-horizon tasks. Nothing is ever `truncated`.

    An observation is one vector: those of `shared`, `per_action`, `per_context`, `action_features` and
    `available` that are set, the last action and context one-hot, and the share of the horizon that has
    passed. A slate is a `MultiDiscrete`, and must not repeat an action.
    """

    observation_space: spaces.Box
    action_space: spaces.Discrete | spaces.MultiDiscrete

    def __init__(self, dcmdp: Environment | pickling.Recipe) -> None:
        if not isinstance(dcmdp, Environment | pickling.Recipe):
            raise InputError(f"GymEnv takes an envs.Environment, got {type(dcmdp).__name__}")
        self._host = _Host(dcmdp)
        self._now: Moment | None = None
        low, high, self._sizes = self._host.simulator().spaces()
        self.observation_space = spaces.Box(low, high, dtype=np.float32)
        sizes = np.full(self._sizes.action_shape, self._sizes.num_actions)
        self.action_space = spaces.MultiDiscrete(sizes) if sizes.ndim else spaces.Discrete(int(sizes))

    @property
    def dcmdp(self) -> Environment:
        return self._host.simulator().dcmdp

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        return self._enter(self._host.simulator().reset(self._next_seed()))

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if self._now is None or self._now.done:
            raise gymnasium.error.ResetNeeded("call reset() before the first step, and after the last")
        if action not in self.action_space:
            raise InputError(f"action must be in {self.action_space}, got {action!r}")
        action = np.asarray(action, np.int32)
        _, _, unavailable, repeated = action_faults(self._sizes, self._now.available, action, np)
        if unavailable:
            raise InputError(
                f"action {action} is not available at step {self._now.step}; choose one that "
                "info['action_mask'] allows, as action_space.sample(info['action_mask']) does"
            )
        if repeated:
            raise InputError(f"the slate {action} repeats an action, as action_space.sample() may")
        now = self._host.simulator().step(self._next_seed(), self._now.state, action)
        vector, info = self._enter(now)
        return vector, now.reward, now.done, False, {"context": now.context} | info

    def action_masks(self) -> np.ndarray:
        """Which actions may be taken next, [A] booleans."""
        if self._now is None:
            raise gymnasium.error.ResetNeeded("call reset() before action_masks()")
        available = self._now.available
        return np.ones(self._sizes.num_actions, bool) if available is None else available.copy()

    def close(self) -> None:
        self._host.close()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_now": self._now and self._now.packed()}

    def _next_seed(self) -> np.uint32:
        return self.np_random.integers(2**32, dtype=np.uint32)

    def _enter(self, now: Moment) -> tuple[np.ndarray, dict[str, Any]]:
        self._now = None
        low, high = self.observation_space.low, self.observation_space.high
        if (outside := (now.vector < low) | (now.vector > high)).any():
            at = outside.argmax()
            raise InputError(
                f"entry {at} of the observation is {now.vector[at]:.8g} at step {now.step}, but "
                f"observation_bounds gives it {low[at]:g} to {high[at]:g}"
            )
        if not (now.available is None or now.available.sum() >= self._sizes.slate_size or now.done):
            raise InputError(too_few(self._sizes).replace(";", f" at step {now.step};"))
        self._now = now
        if now.available is None:
            return now.vector, {}
        mask, size = now.available.astype(np.int8), self._sizes.slate_size  # as the spaces' `sample` takes it
        return now.vector, {"action_mask": (mask,) * size if size > 1 else mask}


class _Host:
    """Gives each process a simulator of one environment. Simulators have no state, so copies share them."""

    def __init__(self, source: pickling.Source) -> None:
        self._source = source
        self._simulators: dict[int, Simulator | forks.RemoteSimulator] = {}

    def simulator(self) -> Simulator | forks.RemoteSimulator:
        process = os.getpid()
        if process not in self._simulators:
            kind = Simulator if forks.can_run_jax() else forks.RemoteSimulator
            self._simulators[process] = kind(self._source)
        return self._simulators[process]

    def close(self) -> None:
        if not forks.can_run_jax():
            self._simulators.pop(os.getpid(), None)

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Host":
        return self

    def __reduce__(self) -> tuple[type["_Host"], tuple[bytes]]:
        return _Host, (pickling.pack(self._source),)
