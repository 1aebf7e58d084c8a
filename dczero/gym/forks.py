"""Environments in a forked process.

A fork has none of its parent's threads, so once JAX has started, it waits for them there for good. On Linux,
Gymnasium forks its workers unless told otherwise. Such a worker hands its JAX work to a fresh process.
Without this, a plain `gymnasium.make_vec(..., "async")` would hang.
"""

import multiprocessing
import multiprocessing.util
import os
import pickle
import subprocess
import sys
import threading
import time
import traceback
import weakref
from multiprocessing.connection import Connection
from typing import Any

import jax
import numpy as np

from dczero.gym import pickling
from dczero.gym.simulator import Leaves, Moment, Simulator
from envs.dcmdp import Environment, Spec
from envs.errors import InputError

_USE_SPAWN = (
    "JAX cannot compute in a forked worker; use the start method 'spawn', as in "
    "AsyncVectorEnv(..., context='spawn') or make_vec(..., vector_kwargs={'context': 'spawn'})"
)
# These change what an environment computes, and may have been set in code.
_SETTINGS = "jax_enable_x64", "jax_default_prng_impl", "jax_threefry_partitionable"
_is_a_fork = False


def can_run_jax() -> bool:
    """Gymnasium makes one environment before it forks, so JAX is taken to have started by then."""
    return not _is_a_fork


class RemoteSimulator:
    """A `Simulator` in a process of its own, which ends when this object or this process does."""

    def __init__(self, source: pickling.Source) -> None:
        packed = pickling.pack(source)
        self._connection, theirs = multiprocessing.Pipe()
        # On the CPU, since each process would take most of a GPU's memory, and only one can have a TPU.
        variables = {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "JAX_PLATFORMS": "cpu"}
        # Not `multiprocessing`, which lets no daemon have children. In its own session, it gets no Ctrl-C.
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({theirs.fileno()})"],
                env=os.environ | variables,
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        weakref.finalize(self, _stop, process, os.getpid())
        self._call("open", packed, {name: jax.config.values[name] for name in _SETTINGS})

    @property
    def dcmdp(self) -> Environment:
        return pickling.unpack(self._call("dcmdp"))

    def spaces(self) -> tuple[np.ndarray, np.ndarray, Spec]:
        return self._call("spaces")

    def reset(self, seed: np.uint32) -> Moment:
        return self._call("reset", seed)

    def step(self, seed: np.uint32, state: Leaves, action: np.int32) -> Moment:
        return self._call("step", seed, pickling.pack(state), action)

    def _call(self, *request: Any) -> Any:
        self._connection.send(request)
        answer = self._connection.recv()
        if isinstance(answer, Exception):
            raise answer
        return answer


def serve(descriptor: int) -> None:
    """Answers a `RemoteSimulator` until it is gone."""
    connection, simulator = Connection(descriptor), None

    def answer(name: str, *arguments: Any) -> Any:
        nonlocal simulator
        if simulator is None:
            source, settings = arguments
            for setting in settings.items():
                jax.config.update(*setting)
            simulator = Simulator(source)
            return None
        if name == "dcmdp":
            return pickling.pack(simulator.dcmdp)
        result = getattr(simulator, name)(*arguments)
        return result.packed() if isinstance(result, Moment) else result

    try:
        while True:
            request = connection.recv()
            try:
                reply = pickle.dumps(answer(*request))
            except InputError as error:
                reply = pickle.dumps(error)
            except Exception:
                # Not every exception survives pickling, and none keeps its traceback.
                reply = pickle.dumps(RuntimeError(f"{traceback.format_exc()}{_USE_SPAWN}"))
            connection.send_bytes(reply)
    except (EOFError, ConnectionError):
        return


def _stop(process: subprocess.Popen[bytes], owner: int) -> None:
    if os.getpid() == owner:
        process.kill()
        process.wait()


def _after_fork() -> None:
    global _is_a_fork
    _is_a_fork = True


def _guard_worker(_: Any) -> None:
    """The user's own JAX code may run in a worker too, as it makes an environment. It fails, not hangs."""
    if _is_a_fork and multiprocessing.current_process().name.startswith("Worker<"):
        jax.monitoring.register_event_duration_secs_listener(_refuse_to_compile)
        threading.Thread(target=_exit_when_stuck, args=[_unfinished_arrays()], daemon=True).start()


def _refuse_to_compile(event: str, duration_secs: float, **_: Any) -> None:
    if event == "/jax/core/compile/jaxpr_to_mlir_module_duration":
        raise InputError(_USE_SPAWN)


def _exit_when_stuck(inherited: dict[int, jax.Array]) -> None:
    """JAX runs small operations in the caller's thread, and these work. What it hands on never finishes."""
    while True:
        waiting = _unfinished_arrays()
        time.sleep(1)
        if (waiting.keys() & _unfinished_arrays().keys()) - inherited.keys():
            print(f"error: {_USE_SPAWN}", file=sys.stderr, flush=True)
            os._exit(1)


def _unfinished_arrays() -> dict[int, jax.Array]:
    return {id(array): array for array in jax.live_arrays() if not array.is_ready()}


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
    multiprocessing.util.register_after_fork(_guard_worker, _guard_worker)
