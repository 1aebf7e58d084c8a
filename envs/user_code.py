"""A user's Python file that makes an environment: `path.py:function`."""

import dataclasses
import functools
import inspect
import itertools
import sys
import sysconfig
import traceback
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

from envs.errors import InputError, suggestion

SHIPPED = {"driver": f"{Path(__file__).with_name('driver.py')}:make"}
MAX_BYTES = 10_000_000
_NOT_THE_USERS = str(Path(__file__).parent), sysconfig.get_path("purelib"), sysconfig.get_path("stdlib"), "<"
_module_numbers = itertools.count()


@dataclasses.dataclass(frozen=True)
class Factory:
    path: Path  # absolute; the code's own imports and files are looked for beside it
    function: str
    code: bytes

    @classmethod
    def read(cls, name: str) -> "Factory":
        """From `path.py:function`, or the name of a shipped example. Runs nothing."""
        path, function = split_name(name)
        if not path.is_file():
            raise InputError(f"env.factory: {path}: no such file")
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"env.factory: {path} is larger than the limit of {MAX_BYTES:,} bytes")
        return cls(path.resolve(), function, path.read_bytes())

    def call(self, seed: int = 0, **settings: Any) -> Any:
        """Runs the file, then its function with `settings` as keywords, and `seed` if it takes one."""
        module = types.ModuleType(f"dczero_factory_{next(_module_numbers)}")
        module.__file__ = str(self.path)
        # Dataclasses look their module up by name.
        sys.modules[module.__name__] = module
        if str(self.path.parent) not in sys.path:
            sys.path.append(str(self.path.parent))
        try:
            exec(compile(self.code, self.path, "exec"), vars(module))
            return self._bind(module, seed, settings)()
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"env.factory: {describe_failure(error)}") from error

    def _bind(self, module: types.ModuleType, seed: int, settings: dict[str, Any]) -> Callable[[], Any]:
        function = getattr(module, self.function, None)
        if not callable(function):
            known = [name for name, value in vars(module).items() if callable(value)]
            hint = suggestion(self.function, known)
            raise InputError(f"env.factory: {self.path} has no function '{self.function}'{hint}")
        signature = inspect.signature(function)
        if seed or "seed" in signature.parameters:
            settings = settings | {"seed": seed}
        try:
            signature.bind(**settings)
        except TypeError as error:
            keys = ", ".join(f"env.{key}" for key in settings) or "no arguments"
            raise InputError(f"env.factory: {self.function} is called with {keys}, but {error}") from None
        return functools.partial(function, **settings)


def split_name(name: str) -> tuple[Path, str]:
    path, _, function = (part.strip() for part in SHIPPED.get(name.lower(), name).rpartition(":"))
    if not (path and function.isidentifier()):
        raise InputError(f"env.factory must be path.py:function or one of {', '.join(SHIPPED)}, got {name!r}")
    return Path(path).expanduser(), function


def describe_failure(error: Exception, advice: str | None = None) -> str:
    """One line, with the last place in the user's own code that the error passed through."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(_NOT_THE_USERS)]
    place = f"{own[-1].filename}, line {own[-1].lineno}, in {own[-1].name}: " if own else ""
    return place + (advice or f"{type(error).__name__}: {str(error).partition(chr(10))[0][:300]}")
