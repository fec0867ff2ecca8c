import numcodecs
import numpy as np
import pytest
import zarr

import tensorthaw as tt
from tensorthaw.store.dense.zstd import BLOCK, beginning
from tests.oracles.arrays import sample, values

SIZE = 5 * BLOCK + 1000
CONTENT = values(SIZE // 4).tobytes()


@pytest.mark.parametrize("needed", [1, BLOCK, 2 * BLOCK + 1])
def test_a_beginning(needed):
    assert bytes(beginning(numcodecs.Zstd().encode(CONTENT), SIZE, needed)) == CONTENT[:needed]


def test_checksums_and_damage_are_left_to_the_full_decoder():
    frame = numcodecs.Zstd(1).encode(CONTENT)
    for other in (numcodecs.Zstd(1, checksum=True).encode(CONTENT), frame[:999], frame[:9], b""):
        assert beginning(other, SIZE, 1) is None


@pytest.mark.parametrize("options", [{}, {"zarr_format": 2, "order": "F"}])
def test_gathers_from_large_chunks(tmp_path, options):
    data = values((100, 70, 90), "f8")
    zarr.create_array(tmp_path, data=data, chunks=(50, 40, 48), **options)
    x = tt.open_tensor(tmp_path)
    for seed in range(20):
        indices = sample(data.shape, 1 + seed % 4, seed)
        np.testing.assert_array_equal(x.gather(indices), data[np.ix_(*indices)])
    np.testing.assert_array_equal(x.load(), data)
