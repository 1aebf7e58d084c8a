import gc
import os
import shutil
import subprocess
import sys
import tempfile
from importlib import metadata

import pytest


def pytest_configure(config):
    # One cache for the whole session, workers and subprocesses included, and never the user's own.
    if "PYTEST_XDIST_WORKER" not in os.environ:
        folder = os.environ["DCZERO_CACHE"] = tempfile.mkdtemp(prefix="dczero-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
        # Name a folder of your own to keep the compiled programs from one run of the tests to the next.
        os.environ["JAX_COMPILATION_CACHE_DIR"] = os.environ.get(
            "DCZERO_TEST_PROGRAMS", os.path.join(folder, "compiled")
        )
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"
        os.environ |= {"JAX_TRACEBACK_IN_LOCATIONS_LIMIT": "0", "FLAX_PROFILE": "0"}
        # Many tests call the parts below the entry points, which would ask for this themselves.
        os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"
        # The tests' programs are small, so compiling them takes far longer than running them.
        flags = [
            "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes",
            "--xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false",
            "--xla_gpu_deterministic_ops=true",  # resumed runs are compared byte for byte
            os.environ.get("XLA_FLAGS", ""),
        ]
        if metadata.version("jaxlib").startswith("0.10."):
            # Three times as quick to compile. Newer versions abort on this flag.
            flags.insert(0, "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1")
        os.environ["XLA_FLAGS"] = " ".join(flags)
    # Tracing makes millions of objects that last, and the collector would keep walking over them.
    gc.set_threshold(100_000)
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def pytest_collection_modifyitems(items):
    # The slow ones take a minute each. Left to the end, they would run while the other workers idle.
    items.sort(key=lambda item: item.path.name not in ("test_examples.py", "test_trainer.py"))


@pytest.fixture(scope="module")
def traced_once():
    """Runs in this process with one agent and environment share their programs, which are slow to trace."""
    # `trained` first: it takes the real function for the trainers that differ in more than their config.
    from dczero.runs import trained  # noqa: F401, I001
    from dczero.runs import building

    trainers, build = {}, building.trainer_for

    def remembered(agent, env, config):
        key = type(agent).__name__, config.model_dump_json(exclude={"steps", "evaluation", "checkpoint"})
        if key not in trainers:
            trainers[key] = build(agent, env, config)
        return trainers[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(building, "trainer_for", remembered)
        yield


@pytest.fixture(scope="session")
def start_dczero():
    """Starts the command in a process of its own. Whatever is still running at the end is killed."""
    processes = []

    def start(*arguments, environment=None, **options):
        command = [sys.executable, "-m", "dczero", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        processes.append(subprocess.Popen(command, env=os.environ | (environment or {}), **pipes, **options))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
