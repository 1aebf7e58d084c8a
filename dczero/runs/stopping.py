"""The ways in which a run ends early."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any


class Diverged(ArithmeticError):
    """A loss or a weight is no longer finite."""


class Stopped(Exception):
    """A signal ended the run, after it was saved."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


@contextlib.contextmanager
def deferred_signals(received: list[int]) -> Iterator[None]:
    """Collects Ctrl-C and SIGTERM in the list. A second Ctrl-C interrupts at once."""

    def collect(number: int, frame: Any) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    # Only the main thread may set handlers.
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, collect) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
