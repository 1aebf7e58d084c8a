"""Compiled programs: built in the background, and checked against the memory."""

import contextlib
import contextvars
import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax

from envs.errors import InputError
from envs.machine import compiler_options, total_memory
from envs.tracing import array_bytes

MOST_SHARED = 24  # programs, three or four for each run; each takes memory
_shared: "contextvars.ContextVar[dict[Hashable, Program] | None]" = contextvars.ContextVar(
    "shared", default=None
)


@dataclasses.dataclass
class _Build:
    traced: jax.stages.Traced
    compiled: Future | None = None


class Program:
    """Like `jax.jit(at_full_precision(function), **options)`.

    Args:
        sized_by: the settings to lower if it does not fit in a device's memory.
        runs_briefly: whether compiling it well would take longer than that saves.
        tuned_kernels: whether a GPU may give up repeatable results for speed.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        sized_by: str,
        runs_briefly: bool = False,
        tuned_kernels: bool = False,
        **options: Any,
    ) -> None:
        self.function = at_full_precision(function)
        self._sized_by = sized_by
        self._options = compiler_options(0 if runs_briefly else 1, tuned_kernels)
        self._jitted = jax.jit(self.function, **options)
        self._builds: dict[Any, _Build] = {}

    def __call__(self, *arguments: Any) -> Any:
        return self.start(*arguments).result()(*arguments)

    def shapes(self, *arguments: Any) -> Any:
        """Of the results. The arguments may be shapes too."""
        return _shapes(self._build(arguments).traced.out_info)

    def start(self, *arguments: Any) -> Future:
        """Begins to compile, and returns before that is done."""
        build = self._build(arguments)
        if build.compiled is None:
            self.check_results_fit(*arguments)
            compiler = ThreadPoolExecutor(1)
            build.compiled = compiler.submit(self._compile, build.traced.lower())
            compiler.shutdown(wait=False)
        return build.compiled

    def _build(self, arguments: Any) -> _Build:
        key = _signature(arguments)
        if key not in self._builds:
            self._builds[key] = _Build(self._jitted.trace(*_shapes(arguments)))
        return self._builds[key]

    def _compile(self, lowered: jax.stages.Lowered) -> jax.stages.Compiled:
        compiled = lowered.compile(self._options)
        if use := compiled.memory_analysis():
            new_results = use.output_size_in_bytes - use.alias_size_in_bytes
            self._check_fits(use.argument_size_in_bytes + use.temp_size_in_bytes + new_results)
        return compiled

    def check_results_fit(self, *arguments: Any) -> None:
        """Needs no compiler, so a size that is far too large is refused at once."""
        self._check_fits(array_bytes(self.shapes(*arguments)) // jax.device_count())

    def _check_fits(self, needed: int) -> None:
        if needed > (limit := device_memory()):
            raise InputError(
                f"this run needs at least {needed / 1e9:,.1f} GB of memory, and a device has "
                f"{limit / 1e9:,.1f} GB; lower {self._sized_by}"
            )


@contextlib.contextmanager
def sharing_programs() -> Iterator[None]:
    """Within it, runs that have the same program trace it once. Nobody changes our code in that time."""
    kept = _shared.get()
    token = _shared.set({} if kept is None else kept)
    try:
        yield
    finally:
        _shared.reset(token)


def shared(identity: Hashable, program: Program) -> Program:
    """The first with this identity, within `sharing_programs`. Those longest out of use are forgotten."""
    if (kept := _shared.get()) is None:
        return program
    kept[identity] = program = kept.pop(identity, program)
    if len(kept) > MOST_SHARED:
        del kept[next(iter(kept))]
    return program


def device_memory() -> int:
    on_device = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    return on_device or total_memory() // jax.local_device_count()


def at_full_precision(function: Callable[..., Any]) -> Callable[..., Any]:
    """GPUs and TPUs round products to three digits by default.

    A value near 100 would then be off by more than the gap between two actions.
    """

    @functools.wraps(function)
    def precise(*arguments: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return function(*arguments)

    return precise


def _signature(arguments: Any) -> tuple[Any, ...]:
    leaves, tree = jax.tree.flatten(arguments)
    return tree, *((part.shape, part.dtype) for part in leaves)


def _shapes(tree: Any) -> Any:
    return jax.tree.map(lambda part: jax.ShapeDtypeStruct(part.shape, part.dtype), tree)
