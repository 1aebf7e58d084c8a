"""Compiles a function in the background, once for each shape of its arguments.

Tracing a training step takes seconds, and JAX's own cache spares only the compiler. So a function whose
`identity` is known is exported, and the next command finds that export in `kept` and does not trace at all.
"""

import dataclasses
import json
import os
import pkgutil
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, ClassVar, Protocol

import jax

from dczero.company import COMPANY, Company
from envs.compiler_flags import quick_to_compile


class Store(Protocol):
    def get(self, key: str) -> bytes | None: ...
    def put(self, key: str, value: bytes) -> None: ...


@dataclasses.dataclass
class _Build:
    traced: Any
    compiled: Future | None = None


class Program:
    """Like `jax.jit(function, **options)`.

    Args:
        identity: tells apart all that `function` reads besides its arguments and our source, or None.
        runs_briefly: whether compiling it well would take longer than that saves.
    """

    kept: ClassVar[Store | None] = None

    def __init__(
        self, function: Callable[..., Any], identity: str | None, runs_briefly: bool = False, **options: Any
    ) -> None:
        self.function, self._runs_briefly, self._options = function, runs_briefly, options
        # An export is tied to the devices that it was traced on.
        self._identity = identity if jax.device_count() == 1 else None
        self._builds: dict[Any, _Build] = {}

    def __call__(self, *arguments: Any) -> Any:
        if company := self.company:
            return company.call((self._identity, _signature(arguments)), self.function, arguments)
        return self.start(*arguments).result()(*arguments)

    @property
    def company(self) -> Company | None:
        """The one that makes this thread's calls, and compiles for them."""
        return COMPANY.get() if self._identity else None

    def shapes(self, *arguments: Any) -> Any:
        """Of the results. The arguments may be shapes too."""
        return _shapes(self._build(arguments).traced.out_info)

    def start(self, *arguments: Any) -> Future:
        """Begins to compile, and returns before that is done."""
        build = self._build(arguments)
        if build.compiled is None:
            compiler = ThreadPoolExecutor(1)
            options = compiler_options(self._runs_briefly)
            build.compiled = compiler.submit(build.traced.lower().compile, options)
            compiler.shutdown(wait=False)
        return build.compiled

    def _build(self, arguments: Any) -> _Build:
        if (key := _signature(arguments)) not in self._builds:
            shapes = _shapes(arguments)
            function = self._exported(shapes) if self._identity else self.function
            self._builds[key] = _Build(jax.jit(function, **self._options).trace(*shapes))
        return self._builds[key]

    def _exported(self, shapes: Any) -> Callable[..., Any]:
        """Used whether or not anything is kept, so that the first run and the later ones compile the same."""
        leaves, tree = jax.tree.flatten(shapes)
        key = ascii((self._identity, tree, leaves))
        if self.kept is not None and (entry := self.kept.get(key)):
            header, _, body = entry.partition(b"\n")
            outline, exported = json.loads(header), jax.export.deserialize(bytearray(body))
        else:
            outline = None

            def flat(*leaves: Any) -> list[Any]:
                nonlocal outline
                results = self.function(*jax.tree.unflatten(tree, leaves))
                outline = _outline(results)
                return jax.tree.leaves(results)

            exported = jax.export.export(jax.jit(flat))(*leaves)
            if self.kept is not None:
                self.kept.put(key, json.dumps(outline).encode() + b"\n" + exported.serialize())
        results = jax.tree.structure(_from_outline(outline))
        return lambda *arguments: jax.tree.unflatten(results, exported.call(*jax.tree.leaves(arguments)))


def remembered(identity: str | None, trace: Callable[[], Any]) -> Any:
    """Plain numbers that it takes a trace to find, kept as the programs are."""
    if identity is None or Program.kept is None:
        return trace()
    if entry := Program.kept.get(identity):
        return json.loads(entry)
    Program.kept.put(identity, json.dumps(found := trace()).encode())
    return found


def compiler_options(runs_briefly: bool) -> dict[str, Any]:
    """Our programs are hundreds of small loops. A CPU compiles them with these in 40% of the time."""
    if jax.default_backend() != "cpu":
        return quick_to_compile() if jax.default_backend() == "gpu" else {}
    options = {
        "xla_backend_optimization_level": int(not runs_briefly),
        "xla_llvm_disable_expensive_passes": True,
    }
    return quick_to_compile() | {
        name: value for name, value in options.items() if name not in os.environ.get("XLA_FLAGS", "")
    }


def _signature(arguments: Any) -> tuple[Any, ...]:
    leaves, tree = jax.tree.flatten(arguments)
    return tree, *((part.shape, part.dtype) for part in leaves)


def _shapes(tree: Any) -> Any:
    return jax.tree.map(lambda part: jax.ShapeDtypeStruct(part.shape, part.dtype), tree)


def _outline(tree: Any) -> Any:
    """A tree without its arrays, as JSON. `jax.export` would want every class registered, process-wide."""
    if isinstance(tree, dict):
        return {name: _outline(part) for name, part in tree.items()}
    if isinstance(tree, tuple | list):
        return [f"{type(tree).__module__}:{type(tree).__qualname__}", *map(_outline, tree)]
    return None if tree is None else 0


def _from_outline(outline: Any) -> Any:
    if isinstance(outline, dict):
        return {name: _from_outline(part) for name, part in outline.items()}
    if not isinstance(outline, list):
        return outline
    name, *parts = outline
    parts = list(map(_from_outline, parts))
    if name.startswith("builtins:"):
        return parts if name == "builtins:list" else tuple(parts)
    assert name.startswith(("dczero.", "envs."))
    return pkgutil.resolve_name(name)._make(parts)
