"""Hands each new row of `metrics.csv` to a user's callbacks. None of them can fail the run."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from dczero.config.train import TrainConfig
from dczero.runs.terminal import say
from dczero.runs.wandb_log import WandbLog
from envs.errors import InputError

Callback = Callable[[dict[str, Any]], object]


def checked_callbacks(callbacks: Callback | Iterable[Callback]) -> tuple[Callback, ...]:
    listed = tuple(callbacks) if isinstance(callbacks, Iterable) else (callbacks,)
    for each in listed:
        if not callable(each):
            raise InputError(f"a callback must be a function of a row, got {type(each).__name__}")
    return listed


@contextlib.contextmanager
def calling_back(
    callbacks: Sequence[Callback], folder: Path, config: TrainConfig
) -> Iterator[Callable[[dict[str, Any]], None]]:
    """Yields the function that calls them all."""
    warned: set[int] = set()

    def attempt(callback: Callback, function: Callable[..., object], *arguments: Any) -> None:
        try:
            function(*arguments)
        except Exception as error:
            if id(callback) not in warned:
                warned.add(id(callback))
                name = getattr(callback, "__name__", type(callback).__name__)
                cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0][:300]}"
                say(f"warning: the callback {name} failed ({cause}); the run goes on, and warns only once")

    def call_all(row: dict[str, Any]) -> None:
        for callback in callbacks:
            attempt(callback, callback, dict(row))

    with contextlib.ExitStack() as stack:
        for log in callbacks:
            if isinstance(log, WandbLog):
                stack.callback(attempt, log, log.close)
                attempt(log, log.open, folder, config)
        yield call_all
