"""Copies of a simulator that was handed over as an object.

`copy.deepcopy` shares functions, so a wrapper's lambda would go on reading the original. It also lets
`EzPickle` make a simulator anew from its arguments, without what was set since. cloudpickle copies what a
function refers to. Its bytes never leave this module.
"""

import contextlib
import io
import pickle
from collections.abc import Callable
from typing import Any

import cloudpickle
import gymnasium
from gymnasium.utils import EzPickle

from envs.errors import InputError

USE_A_FUNCTION = "pass a function that makes a new one in each call, as in env=envs.GymnasiumEnv(make)"


def copier(env: gymnasium.Env) -> Callable[[], gymnasium.Env]:
    """Each call gives a copy of `env` as it is now."""
    with contextlib.suppress(Exception):
        return _Snapshot(env, whole=True).restore
    try:
        # One that holds a physics engine or an emulator can only be made anew.
        return _Snapshot(env, whole=False).restore
    except Exception as error:
        raise InputError(f"the simulator cannot be copied ({error}); {USE_A_FUNCTION}") from error


class _Snapshot(cloudpickle.Pickler):
    def __init__(self, env: gymnasium.Env, whole: bool) -> None:
        self._file = io.BytesIO()
        super().__init__(self._file)
        self._whole = whole
        self._classes: dict[int, type] = {}
        self.dump(env)

    def restore(self) -> gymnasium.Env:
        return _Restorer(self._file.getvalue(), self._classes).load()

    def persistent_id(self, part: Any) -> int | None:
        """Classes are shared. cloudpickle would write a script's own anew, over the originals."""
        if not isinstance(part, type):
            return None
        self._classes[id(part)] = part
        return id(part)

    def reducer_override(self, part: Any) -> Any:
        if self._whole and isinstance(part, EzPickle):
            return object.__new__, (type(part),), vars(part), None, None, _set_attributes
        return super().reducer_override(part)


class _Restorer(pickle.Unpickler):
    def __init__(self, content: bytes, classes: dict[int, type]) -> None:
        super().__init__(io.BytesIO(content))
        self._classes = classes

    def persistent_load(self, number: int) -> type:
        return self._classes[number]


def _set_attributes(copy: Any, attributes: dict[str, Any]) -> None:
    vars(copy).update(attributes)
