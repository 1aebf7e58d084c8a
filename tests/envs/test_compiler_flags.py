import os
import subprocess
import sys

import pytest

PRODUCT = """
import jax, numpy as np
def summed(x):
    return ((x @ np.ones((243, 24), "f4")).reshape(256, 8, 3) + np.arange(24.0).reshape(8, 3)).sum(1)
print(*np.unique(jax.jit(summed)(np.ones((256, 243)))))
"""


@pytest.mark.parametrize(
    "start",
    ["import envs", "import tabular", "import dczero", "import jax; jax.numpy.ones(2) + 1; import dczero"],
)
def test_a_product_with_a_constant_matrix_is_summed_rightly(start):
    command = [sys.executable, "-c", start + PRODUCT]
    printed = subprocess.check_output(command, env=os.environ | {"XLA_FLAGS": ""}, text=True)
    assert printed.split() == ["2028.0", "2036.0", "2044.0"]
