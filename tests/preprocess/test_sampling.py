import numpy as np
import pytest

import tensorthaw as tt
from tensorthaw.preprocess.sampling import choose_slices, take_slices, thin_entries
from tests.oracles import cp as oracle

COUNTS = np.random.default_rng(0).poisson(3, (20, 20, 50)).astype(float)


@pytest.mark.parametrize("events", [False, True])
def test_thinning_keeps_the_share_and_the_same_cells_in_any_form(events):
    thin = [
        thin_entries(oracle.stored(COUNTS, form), 0.3, 1, events=events).block().to_dense()
        for form in ("dense", "sparse", "sparse blocks", "dense blocks")
    ]
    assert all(np.array_equal(thin[0], other) for other in thin)
    assert thin[0].sum() == pytest.approx(0.3 * COUNTS.sum(), rel=0.04)
    assert np.all(np.abs(thin[0] - 0.3 * COUNTS) < 1 if events else (thin[0] == 0) | (thin[0] == COUNTS))


def test_modes_of_one_size_keep_the_same_slices():
    slices = choose_slices(COUNTS.shape, (5, 5, 9), seed=0)
    assert np.array_equal(slices[0], slices[1])
    assert np.array_equal(take_slices(tt.Tensor.of(COUNTS), slices).load(), COUNTS[np.ix_(*slices)])
