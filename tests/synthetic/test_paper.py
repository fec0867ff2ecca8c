import numpy as np
import pytest

import tensorthaw as tt
from tensorthaw.synthetic import scatter, sd1, sd2
from tensorthaw.tensor import Tensor

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(("generate", "windows"), [(sd1, 10), (sd2, 100)])
@pytest.mark.parametrize("low_rank", [False, True])
def test_the_papers_shapes(generate, windows, low_rank):
    x, truth = generate(seed=1, low_rank=low_rank)
    assert x.shape == (100, 100, 50 * windows)
    assert truth == tt.Partition.fixed(50 * windows, 50)
    assert x.coarsen(truth).nnz == x.nnz
    assert 0.03 < x.nnz / (100 * 100 * windows) < 0.09


def test_low_rank_slices_differ_from_their_neighbours():
    x, truth = sd2(low_rank=True)
    slices = np.moveaxis(x.coarsen(truth).block().to_dense(), 2, 0)
    assert set(np.linalg.matrix_rank(slices)) <= {1, 2, 3, 4, 5}
    assert np.all(np.any((slices[1:] != 0) != (slices[:-1] != 0), axis=(1, 2)))


def test_a_seed_fixes_the_data():
    first, again, other = (sd1(seed=seed)[0].block().coords for seed in (3, 3, 4))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("events", [False, True])
def test_the_true_windows_undo_a_scatter(events):
    counts = np.random.default_rng(0).poisson(2, (5, 4, 6))
    x, truth = scatter(Tensor.of(counts), 7, events=events)
    assert np.array_equal(x.coarsen(truth).block().to_dense(), counts)
    assert (x.nnz > np.count_nonzero(counts)) == events
    assert len(x.occupied[2]) > 35


@pytest.mark.parametrize(("value", "events"), [(0.5, True), (-1, True), (np.nan, False)])
def test_what_cannot_be_scattered_is_an_error(value, events):
    with pytest.raises(tt.DataError, match="scattered"):
        scatter(Tensor.of(np.full((2, 2), value)), 3, events=events)
