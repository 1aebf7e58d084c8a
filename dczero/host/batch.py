"""B episodes in progress, each in a simulator of its own, and what has happened in them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dczero.trajectory import Trajectory
from envs.dcmdp import SLATE, Observation, State
from envs.faults import refuse_action
from envs.host_env import HostEnv


class Batch:
    """Its arrays start with [B, H + 1]. A slate that cannot change has a time axis of length 1."""

    def __init__(self, env: HostEnv, seeds: Sequence[int]) -> None:
        self._spec, self._now, size = env.spec, 0, (len(seeds), env.spec.horizon + 1)
        slate_size = size if env.spec.slate_changes else (len(seeds), 1)
        self._seen = {
            name: np.zeros((*(slate_size if name in SLATE else size), *part.shape), part.dtype)
            for name in ("shared", *SLATE)
            if (part := getattr(env.example, name)) is not None
        }
        # Entry t of these three is of step t - 1.
        self._action, self._context = np.full((2, *size, *env.spec.action_shape), -1, np.int32)
        self._reward = np.zeros(size, np.float32)
        self._terminated, self._valid = np.zeros(size, bool), np.zeros(size, bool)
        self.playing = dict(enumerate(env.simulators(len(seeds))))
        for row, seed in enumerate(seeds):
            self._show(row, 0, self.playing[row].reset(seed))

    def state(self, with_slate: bool = True) -> State:
        """An episode that has ended shows zeros, and what is chosen in it is not used."""
        now, count = self._now, len(self._valid)
        shown = {name: self._at(name, now) for name in self._seen if with_slate or name not in SLATE}
        past: dict[str, Any] = dict.fromkeys(("last_action", "last_context", "step", "last_reward"))
        sigma, steps = np.zeros((count, self._spec.num_features), np.float32), np.full(count, now, np.int32)
        action, context, reward = (part[:, now] for part in (self._action, self._context, self._reward))
        return State._make((Observation(**shown, **past), sigma, action, context, steps, steps < 0, reward))

    def step(self, actions: np.ndarray, who: str) -> None:
        """`who` chose the actions."""
        now = self._now
        masks = self._at("available", now) if "available" in self._seen else None
        for row, simulator in list(self.playing.items()):
            action = np.asarray(actions[row])
            refuse_action(self._spec, None if masks is None else masks[row], action, now, who)
            step = simulator.step(action)
            self._valid[row, now], self._terminated[row, now] = True, step.terminated
            self._action[row, now + 1], self._context[row, now + 1] = action, step.context
            self._reward[row, now + 1] = step.reward
            if step.seen is not None:
                self._show(row, now + 1, step.seen)
            if step.terminated or step.truncated:
                del self.playing[row]
        self._now += 1

    def episodes(self) -> Trajectory:
        """Without the policy's probabilities, and still to be `padded`."""
        horizon = self._spec.horizon
        fields: dict[str, Any] = self._seen | {
            "last_action": self._action,
            "last_context": self._context,
            "last_reward": self._reward,
            "step": np.broadcast_to(np.arange(horizon + 1, dtype=np.int32), self._valid.shape),
        }
        seen = Observation(**{name: part[:, :horizon] for name, part in fields.items()})
        happened = self._action[:, 1:], self._context[:, 1:], self._reward[:, 1:]
        return Trajectory._make((seen, *happened, self._terminated[:, :-1], self._valid[:, :-1], None, None))

    def _at(self, name: str, step: int) -> Any:
        return self._seen[name][:, min(step, self._seen[name].shape[1] - 1)]

    def _show(self, row: int, step: int, seen: Observation) -> None:
        for name, part in self._seen.items():
            if step < part.shape[1]:
                part[row, step] = getattr(seen, name)
