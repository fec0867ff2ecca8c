import subprocess
import sys

import numpy as np
import pytest

import tensorthaw as tt
from tensorthaw.estimate.costs import sample_shape


@pytest.mark.parametrize("shape", [(300, 7, 90), (5, 4, 100, 90)])
def test_the_priced_sample_is_the_one_that_is_drawn(shape):
    x = 1 + np.random.default_rng(0).random(shape)
    assert tt.estimate_residual(x, 1).samples == sample_shape(shape, None)
    assert tt.estimate_residual(x, 1, samples=20).samples == sample_shape(shape, 20)


def test_pricing_an_estimate_imports_no_numerical_library():
    imports = "import sys, tensorthaw.estimate.costs, tensorthaw.estimate.options"
    subprocess.run([sys.executable, "-c", f"{imports}; sys.exit('numpy' in sys.modules)"], check=True)
