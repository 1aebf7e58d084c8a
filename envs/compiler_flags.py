"""Turns off parts of XLA that give wrong numbers on a CPU, or are slow to compile."""

import os
import sys
from importlib import metadata
from typing import Any

_OPTION = "--xla_cpu_experimental_ynn_fusion_type"
SAFE_FUSIONS = f"{_OPTION}=individual_dot"


def avoid_faulty_fusions() -> None:
    """jaxlib 0.10.2 fuses a matrix product with a sum, and gets it wrong if a matrix has one value all over.

    Each package calls this as it is imported. XLA reads its flags at the process's first computation, and
    aborts on one that it does not know. If that may be past, each later program gets the option itself.
    """
    flags = os.environ.get("XLA_FLAGS", "")
    if _OPTION not in flags and metadata.version("jaxlib") == "0.10.2":
        os.environ["XLA_FLAGS"] = f"{flags} {SAFE_FUSIONS}".strip()
        if compiler := sys.modules.get("jax._src.compiler"):  # private, but of this one version
            usual = compiler.get_compile_options

            def with_safe_fusions(*arguments: Any, **keywords: Any) -> Any:
                options = usual(*arguments, **keywords)
                safe = _OPTION.removeprefix("--"), "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
                options.env_option_overrides = [*options.env_option_overrides, safe]
                return options

            vars(compiler)["get_compile_options"] = with_safe_fusions


def quick_to_compile() -> dict[str, Any]:
    """Options for programs of many small loops. A device ignores those of another kind."""
    # More parts than cores only add work, to compiling and to every later load.
    options: dict[str, Any] = {"xla_cpu_parallel_codegen_split_count": min(os.cpu_count() or 1, 32)}
    # A GPU would compile and time many kernels for each product, which doubles the time of a short run.
    options |= {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
    # Later versions of jaxlib have dropped this option.
    options |= (
        {"xla_cpu_use_fusion_emitters": False} if metadata.version("jaxlib").startswith("0.10.") else {}
    )
    return {name: value for name, value in options.items() if name not in os.environ.get("XLA_FLAGS", "")}
