"""Runs that differ only in their numbers, on one more batch axis of the same programs.

Each run has a thread and its ordinary loop. The threads take turns. One that calls a program waits until all
the others do, and then the calls to each program are made as one.
"""

import collections
import contextlib
import contextvars
import functools
import threading
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

COMPANY: "contextvars.ContextVar[Company | None]" = contextvars.ContextVar("company", default=None)


class _Call(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    answer: Future


class Company:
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
