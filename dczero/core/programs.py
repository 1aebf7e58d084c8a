"""Compiled programs: built in the background, checked against the memory, and shared among runs."""

import collections
import contextlib
import contextvars
import dataclasses
import functools
import threading
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from envs.errors import InputError
from envs.machine import quick_to_compile, total_memory
from envs.tracing import array_bytes

COMPANY: "contextvars.ContextVar[Company | None]" = contextvars.ContextVar("company", default=None)


class _Call(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    answer: Future


class Company:
    """Runs that differ only in their numbers, on one more batch axis of the same programs.

    Each run has a thread and its ordinary loop. The threads take turns. One that calls a program waits
    until all the others do, and then the calls to each program are made as one.
    """

    def __init__(self) -> None:
        self._turn = threading.Condition()
        self._members: set[int] = set()
        self._waiting: dict[Hashable, list[_Call]] = collections.defaultdict(list)
        self._batched: dict[Hashable, tuple[Callable[..., Any], int]] = {}  # with its size

    @contextlib.contextmanager
    def joined(self) -> Iterator[None]:
        self._members.add(threading.get_ident())
        with self._turn:
            token = COMPANY.set(self)
            try:
                yield
            finally:
                COMPANY.reset(token)
                self._members.remove(threading.get_ident())
                self._answer_if_all_wait()

    def call(self, key: Hashable, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        """Calls with equal keys must have the same function, and arguments of the same shapes."""
        self._waiting[key].append(call := _Call(function, arguments, Future()))
        self._answer_if_all_wait()
        self._turn.wait_for(call.answer.done)
        return call.answer.result()

    def _answer_if_all_wait(self) -> None:
        if sum(map(len, self._waiting.values())) < len(self._members):
            return
        while self._waiting:
            key, calls = self._waiting.popitem()
            try:
                for call, answer in zip(calls, self._as_one(key, calls), strict=False):
                    call.answer.set_result(answer)
            except Exception as error:
                for call in calls:
                    call.answer.set_exception(error)
        self._turn.notify_all()

    def _as_one(self, key: Hashable, calls: list[_Call]) -> list[Any]:
        """A run that has left is replaced by a copy of another, so that nothing compiles again."""
        if key not in self._batched or self._batched[key][1] < len(calls):
            self._batched[key] = jax.jit(functools.partial(_side_by_side, calls[0].function)), len(calls)
        batched, size = self._batched[key]
        return list(batched([calls[place % len(calls)].arguments for place in range(size)]))


def _side_by_side(function: Callable[..., Any], each: list[tuple[Any, ...]]) -> list[Any]:
    results = jax.vmap(function)(*jax.tree.map(lambda *parts: jnp.stack(parts), *each))
    return [jax.tree.map(lambda part, place=place: part[place], results) for place in range(len(each))]


@dataclasses.dataclass
class _Build:
    traced: jax.stages.Traced
    compiled: Future | None = None


class Program:
    """Like `jax.jit(at_full_precision(function), **options)`.

    Args:
        sized_by: the settings to lower if it does not fit in a device's memory.
        identity: tells apart all that `function` reads besides its arguments. Without one, it is never
            batched with the programs of other runs.
        runs_briefly: whether compiling it well would take longer than that saves.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        sized_by: str,
        identity: str | None = None,
        runs_briefly: bool = False,
        **options: Any,
    ) -> None:
        self.function = at_full_precision(function)
        self._sized_by = sized_by
        self._identity = identity if jax.device_count() == 1 else None
        self._runs_briefly = runs_briefly
        self._jitted = jax.jit(self.function, **options)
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
        compiled = lowered.compile(quick_to_compile(0 if self._runs_briefly else 1))
        if use := compiled.memory_analysis():
            new_results = use.output_size_in_bytes - use.alias_size_in_bytes
            self._check_fits(use.argument_size_in_bytes + use.temp_size_in_bytes + new_results)
        return compiled

    def check_results_fit(self, *arguments: Any) -> None:
        """Needs no compiler, so a size that is far too large is refused at once."""
        self._check_fits(array_bytes(self.shapes(*arguments)) // jax.device_count())

    def _check_fits(self, needed: int) -> None:
        on_device = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
        limit = on_device or total_memory() // jax.local_device_count()
        if needed > limit:
            raise InputError(
                f"this run needs at least {needed / 1e9:,.1f} GB of memory, and a device has "
                f"{limit / 1e9:,.1f} GB; lower {self._sized_by}"
            )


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
