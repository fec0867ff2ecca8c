import pickle

import numpy as np
import pytest
import zarr

import tensorthaw as tt
from tensorthaw.synthetic.virtual import VirtualStore
from tests.oracles.arrays import sample

pytestmark = pytest.mark.quick


def test_zarr_reads_the_same_values_from_a_pickled_copy():
    store = VirtualStore((40, 30, 21), (3, 2, 4), chunks=(16, 8, 8))
    array = zarr.open(pickle.loads(pickle.dumps(store)), mode="r")
    np.testing.assert_array_equal(tt.open_tensor(store).load(), array[:])
    with pytest.raises(ValueError, match="read-only"):
        array[0] = 1


def test_the_ranks_and_the_residual_are_as_planted():
    from tensorly.decomposition import tucker

    shape, ranks = (70, 60, 50), (3, 5, 7)
    clean = tt.open_tensor(VirtualStore(shape, ranks, noise=0)).load()
    for mode, rank in enumerate(ranks):
        singular = np.linalg.svd(np.moveaxis(clean, mode, 0).reshape(shape[mode], -1), compute_uv=False)
        assert singular[rank - 1] > 0.3 * singular[0] > 1e4 * singular[rank]
    store = VirtualStore(shape, ranks, noise=0.5)
    noisy = tt.open_tensor(store).load().astype("f8")
    assert np.mean((noisy - tucker(noisy, ranks).to_tensor()) ** 2) == pytest.approx(store.residual, rel=0.01)


def test_an_exabyte_opens_and_is_sampled():
    x = tt.open_tensor(VirtualStore((10**6,) * 3, (2, 2, 2)))
    indices = sample(x.shape, 3)
    assert x.source.nbytes == 4e18
    assert x.source.cost(indices) == 27 * (4 * 32**3 + 4)
    assert np.isfinite(x.gather(indices)).all()
    assert x.source.read(len(x.source) - 1).box[0].stop == 10**6


@pytest.mark.parametrize("ranks", [(2, 2), (9, 2, 2), (11, 10, 10), (0, 1, 1)])
def test_impossible_ranks(ranks):
    with pytest.raises(tt.ConfigError):
        VirtualStore((10, 10, 10), ranks)
