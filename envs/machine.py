"""What this process may use of the machine: memory, cores, a cache folder and the compiler's options.

In a container or a job, the memory and the cores are fewer than the machine's. Importing this loads no JAX.
"""

import contextlib
import os
from collections.abc import Iterator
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


def quick_to_compile(cpu_optimisation_level: int | None = None) -> dict[str, Any]:
    """Options for one program. At a CPU's level 1, training compiles in 40% of the time.

    Ours are many small loops. A flag in the user's `XLA_FLAGS` goes first.
    """
    import jax
    import jaxlib

    options: dict[str, Any] = {}
    if jax.default_backend() == "gpu":
        # It would compile and time many kernels for each product, which doubles the time of a short run.
        options["xla_gpu_autotune_level"] = 0
        options["xla_gpu_enable_triton_gemm"] = False
    if jax.default_backend() == "cpu":
        # More parts than cores only add work, to compiling and to every later load.
        options["xla_cpu_parallel_codegen_split_count"] = min(os.cpu_count() or 1, MOST_CODEGEN_PARTS)
        if jaxlib.__version__.startswith("0.10."):  # later versions have dropped this option
            options["xla_cpu_use_fusion_emitters"] = False
        if cpu_optimisation_level is not None:
            options["xla_backend_optimization_level"] = cpu_optimisation_level
            options["xla_llvm_disable_expensive_passes"] = True
    users_flags = _users_flags()
    return {name: value for name, value in options.items() if name not in users_flags}


def _users_flags() -> str:
    """`XLA_FLAGS` holds flags, or the name of a file of them."""
    flags = os.environ.get("XLA_FLAGS", "")
    return Path(flags).read_text() if os.path.isfile(flags) else flags
