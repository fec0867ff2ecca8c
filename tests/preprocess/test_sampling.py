import numpy as np
import pytest

import tensorthaw as tt
from tensorthaw.preprocess.sampling import choose_slices, take_slices, thin_entries
from tests.oracles import cp as oracle

pytestmark = pytest.mark.quick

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


def test_thinning_is_even_over_each_mode_s_slices():
    thin = thin_entries(tt.Tensor.of(np.ones((40, 50, 60))), 0.1, seed=1).block()
    for index, size in zip(thin.coords, thin.shape, strict=True):
        expected = 12_000 / size
        assert 0.5 < np.mean((np.bincount(index) - expected) ** 2) / (0.9 * expected) < 1.7
