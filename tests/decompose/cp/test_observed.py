import numpy as np
import pytest
from tensorly.tenalg import khatri_rao

import tensorthaw as tt
from tensorthaw.blocks.memo import Memo
from tensorthaw.decompose.cp.observed import Masked
from tensorthaw.kernels.algebra import simd

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("hidden", [0, 1e8], ids=["plain", "a component lies in a row's gaps"])
@pytest.mark.parametrize(("rank", "missing"), [(3, 0.05), (9, 0.05), (9, 0.6)])
def test_masked_grams_are_accurate_in_every_row(rank, missing, hidden):
    generator = np.random.default_rng(0)
    mask = 1.0 * (generator.random((30, 12, 11)) > missing)
    mask[4] = mask[7, 2] = 0
    factors = [generator.random((size, rank)) for size in mask.shape]
    factors[1][2, 0] += hidden
    masked, memo, tables = Masked(tt.Tensor.of(mask)), Memo(), list(map(simd.padded, factors))
    for mode, size in enumerate(mask.shape):
        design = khatri_rao(tables, skip_matrix=mode)
        expected = np.einsum("ic,cr,cs->irs", np.moveaxis(mask, mode, 0).reshape(size, -1), design, design)
        np.testing.assert_allclose(masked.grams(tables, mode, memo), expected, rtol=1e-9)
