"""What this process may use of the machine: memory, cores, a cache folder and the compiler's options.

In a container or a job, the memory and the cores are fewer than the machine's. Importing this loads no JAX.
"""

import contextlib
import functools
import importlib.util
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import platformdirs
import psutil

from envs.errors import InputError

_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")
COMPILED_BYTES = 2 * 10**9
LEAST_COMPILE_SECONDS = 0.2  # JAX's default of 1 would leave out most of our programs
MOST_CODEGEN_PARTS = 32  # XLA's default
# A GPU otherwise sums in another order each time, and chooses its kernels by timing them, which also doubles
# the time of compiling. A sum that differs in its last digit soon makes another run.
REPEATABLE = {
    "xla_gpu_deterministic_ops": True,
    "xla_gpu_autotune_level": 0,
    "xla_gpu_enable_triton_gemm": False,
}
# The same kernels as CUDA graphs, loops included, so that a GPU does not wait for the host at every turn.
GRAPHS = {
    "xla_gpu_enable_command_buffer": (
        "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,WHILE,CONDITIONAL,DYNAMIC_SLICE_FUSION"
    ),
    "xla_gpu_graph_min_graph_size": 1,
}


def total_memory() -> int:
    return min([psutil.virtual_memory().total, *_cgroup_limits()])


def check_memory(needed: int, what: str, remedy: str) -> None:
    """Refuses work that needs more than the memory that is free."""
    own = psutil.Process().memory_info().rss
    free = max(0, min(psutil.virtual_memory().available, total_memory() - own))
    if needed > free:
        raise InputError(
            f"{what} would take about {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB are free; "
            f"lower {remedy}"
        )


def _cgroup_limits() -> Iterator[int]:
    """Those of this process's control group and of each group above it, in both versions of cgroups."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.is_file() else ():
        _, controllers, group = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            root, name = (
                (_CGROUPS / "memory", "memory.limit_in_bytes") if controllers else (_CGROUPS, "memory.max")
            )
            inside = Path(group.lstrip("/"))
            for folder in inside, *inside.parents:
                # A group without a limit has no such file, or the word "max" in it.
                with contextlib.suppress(OSError, ValueError):
                    yield int((root / folder / name).read_text())


def usable_cores() -> int:
    """Those that this process may use, which a scheduler limits."""
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1


def has_accelerator() -> bool:
    """Loads JAX only if a plugin for some device is installed."""
    if not any(map(importlib.util.find_spec, ("jax_plugins", "libtpu"))):
        return False
    import jax

    return jax.default_backend() != "cpu"


def cache_folder() -> Path:
    return Path(os.environ.get("DCZERO_CACHE") or platformdirs.user_cache_dir("dczero")).expanduser()


def keep_compiled_programs() -> None:
    """Turns JAX's cache on, unless the user has. Only a process of our own calls this, before JAX loads."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    folder = cache_folder() / "compiled"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return  # A read-only home costs compile time, and nothing else.
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
    os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(COMPILED_BYTES))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", str(LEAST_COMPILE_SECONDS))


def compiler_options(
    cpu_optimisation_level: int | None = None, tuned_kernels: bool = False
) -> dict[str, Any]:
    """For one program that plays or learns. At a CPU's level 1, training compiles in 40% of the time.

    Ours are many small loops. With `tuned_kernels` a GPU is faster, and its results are not repeatable.
    """
    import jax
    import jaxlib

    options: dict[str, Any] = {}
    if jax.default_backend() == "gpu":
        options |= GRAPHS if tuned_kernels else GRAPHS | REPEATABLE
    if jax.default_backend() == "cpu":
        # More parts than cores only add work, to compiling and to every later load.
        options["xla_cpu_parallel_codegen_split_count"] = min(os.cpu_count() or 1, MOST_CODEGEN_PARTS)
        if jaxlib.__version__.startswith("0.10."):  # later versions have dropped this option
            options["xla_cpu_use_fusion_emitters"] = False
        if cpu_optimisation_level is not None:
            options["xla_backend_optimization_level"] = cpu_optimisation_level
            options["xla_llvm_disable_expensive_passes"] = True
    return _but_users_flags(options)


def repeatable_jit(
    function: Callable[..., Any], on_gpu: Mapping[str, Any] | None = None, **keywords: Any
) -> Callable[..., Any]:
    """`jax.jit`, with results that a GPU repeats. `on_gpu` has further options of the compiler.

    Within a caller's own `jit` it is part of that program, and JAX allows it no options.
    """
    import jax

    own_options = keywords.pop("compiler_options", {})

    @functools.cache
    def jitted(with_options: bool) -> Callable[..., Any]:
        options = _but_users_flags({**REPEATABLE, **(on_gpu or {})}) if with_options else {}
        return jax.jit(function, compiler_options=options | own_options, **keywords)

    @functools.wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        return jitted(jax.default_backend() == "gpu" and not _is_tracing())(*arguments, **named)

    return call


def _is_tracing() -> bool:
    import jax
    from jax.extend.core import get_opaque_trace_state

    here = get_opaque_trace_state()
    with jax.core.eval_context():
        return here != get_opaque_trace_state()


def _but_users_flags(options: dict[str, Any]) -> dict[str, Any]:
    users_flags = _users_flags()
    return {name: value for name, value in options.items() if name not in users_flags}


def _users_flags() -> str:
    """`XLA_FLAGS` holds flags, or the name of a file of them."""
    flags = os.environ.get("XLA_FLAGS", "")
    return Path(flags).read_text() if os.path.isfile(flags) else flags
