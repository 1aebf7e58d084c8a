"""XLA's options for our own programs, which are many small loops. The user's `XLA_FLAGS` go first."""

import os
from pathlib import Path
from typing import Any

import jax
import jaxlib

MOST_CODEGEN_PARTS = 32  # XLA's default


def quick_to_compile(cpu_optimisation_level: int | None = None) -> dict[str, Any]:
    """Options for one program. At a CPU's level 1, training compiles in 40% of the time."""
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
