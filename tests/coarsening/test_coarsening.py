import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

import tensorthaw as tt
from tensorthaw.blocks import SparseBlock
from tensorthaw.source import Memory
from tests.oracles.icebreaker import chunked


@given(
    st.integers(0, 2**32), st.sampled_from([0.02, 0.9]), st.integers(0, 2), st.sampled_from([0, 2000, 2**28])
)
def test_any_chunking_gives_the_window_sums_in_blocks_of_whole_windows(seed, density, mode, room):
    rng, shape = np.random.default_rng(seed), (4, 5, 40)
    array = rng.integers(-1, 3, shape) * (rng.random(shape) < density)
    partition = tt.Partition(np.unique([0, shape[mode], *rng.integers(shape[mode], size=rng.integers(20))]))
    expected = np.add.reduceat(array, partition.edges[:-1], mode)
    with tt.config(task_bytes=room):
        source = chunked(array, rng.integers(40, size=rng.integers(25))).coarsen(partition, mode).source
    spans = [0, expected.shape[-1]] if source.spans is None else source.spans
    assert (spans[0], spans[-1], len(spans)) == (0, expected.shape[-1], len(source) + 1)
    for index, span in enumerate(pairwise(spans)):
        block, wanted = source.read(index), tt.Tensor.of(expected).block().to_sparse().between(*span)
        assert np.array_equal(block.coords, wanted.coords)
        assert np.array_equal(block.values, wanted.values)


def test_only_a_large_result_stays_in_blocks():
    x = chunked(np.ones((4, 4, 200)), range(0, 200, 10))
    tt.config(task_bytes=x.source.nbytes // 5)
    fine, coarse = (x.coarsen(tt.Partition.fixed(200, width)) for width in (3, 70))
    assert not fine.small
    assert fine.sum() == coarse.sum() == 3200
    assert isinstance(coarse.source, Memory)


def test_memory_follows_the_result_and_not_the_blocks_parts():
    cells = np.indices((100, 100)).reshape(2, -1)
    blocks = [SparseBlock.of([*cells, np.full(10**4, k)], np.ones(10**4), (100, 100, 64)) for k in range(64)]
    x = tt.Tensor(Memory(*blocks))
    with tt.threads(1):
        x.coarsen([0, 64])  # imports are not part of it
        tracemalloc.start()
        assert x.coarsen([0, 64]).sum() == 64 * 10**4
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.source.nbytes / 3


def dense_sums(array, partition, mode):
    """Window by window, with a missing entry as the mean of its window."""
    sums = []
    for start, stop in pairwise(partition.edges):
        window = np.ma.masked_invalid(array.take(range(start, stop), mode).astype(float))
        sums.append((window.mean(mode) * (stop - start)).filled(np.nan))
    return np.stack(sums, mode)


@given(
    st.integers(0, 2**32),
    st.sampled_from(["f4", "f8", "i2"]),
    st.sampled_from([0, 0.01, 0.5]),
    st.integers(0, 2),
    st.sampled_from(["C", "F", "strided", "stored", "stored and large"]),
)
def test_dense_sums_are_the_same_however_the_tensor_is_held(seed, dtype, gaps, mode, held):
    rng, shape = np.random.default_rng(seed), (9, 7, 23)
    array = (100 * rng.standard_normal(shape)).astype(dtype)
    if dtype != "i2":
        array[rng.random(shape) < gaps] = np.nan
    partition = tt.Partition(np.unique([0, shape[mode], *rng.integers(shape[mode], size=rng.integers(12))]))
    expected = dense_sums(array, partition, mode)
    sizes = tt.config(block_bytes=1000, task_bytes=0 if "large" in held else 2**28)
    with sizes, pytest.MonkeyPatch.context() as patch:
        patch.setattr("tensorthaw.coarsening.dense._COPY_ENTRIES", rng.choice([10, 200, 10**4]))
        patch.setattr("tensorthaw.kernels.series.windows._THREAD_ENTRIES", rng.choice([30, 10**4]))
        if "stored" in held:
            x = tt.open_tensor(zarr.create_array({}, data=array, chunks=(4, 4, 8), compressors=None))
        else:
            x = tt.Tensor.of(array.repeat(2, 1)[:, ::2] if held == "strided" else np.array(array, order=held))
        coarse = x.coarsen(partition, mode)
    assert isinstance(coarse.source, Memory) != ("large" in held)
    np.testing.assert_allclose(coarse.load(), expected, atol=1e-9)
    indices = [rng.integers(size, size=3) for size in expected.shape]
    np.testing.assert_allclose(coarse.gather(indices), expected[np.ix_(*indices)], atol=1e-9)


def test_workers_write_large_dense_sums_to_a_store(tmp_path, everywhere):
    tt.config(task_bytes=2**10)
    tt.config(block_bytes=2**16)
    x = tt.open_tensor(tt.synthetic.VirtualStore((40, 50, 60), (2, 2, 2), chunks=(16, 16, 16)))
    partition, stores = tt.Partition([0, 1, 20, 33, 60]), iter(tmp_path / name for name in "abcd")
    for stored in everywhere(lambda: tt.write_coarse(x, partition, next(stores))):
        np.testing.assert_allclose(stored.load(), dense_sums(x.load(), partition, 2), atol=1e-9)
    assert tt.open_tensor(tmp_path / "d").coords["mode_2"].tolist() == [0, 1, 20, 33]


def test_a_changed_dense_tensor_is_still_read_in_parts():
    tt.config(task_bytes=2**10)
    tt.config(block_bytes=2**14)
    array, partition, sizes = np.random.default_rng(0).random((32, 32, 32)), tt.Partition.fixed(32, 2), []
    x = tt.open_tensor(zarr.create_array({}, data=array, chunks=(8, 8, 8)))
    changed = x.apply(lambda values, indices: (sizes.append(values.size), values * indices[2])[1])
    coarse, expected = changed.coarsen(partition), dense_sums(array * np.arange(32), partition, 2)
    assert coarse.gather([[3], [20], [7]]).item() == pytest.approx(expected[3, 20, 7])
    assert sizes == [2]
    np.testing.assert_allclose(coarse.load(), expected)


def test_large_dense_sums_take_the_memory_of_a_block():
    tt.config(task_bytes=2**20)
    tt.config(block_bytes=2**18)
    x = tt.open_tensor(tt.synthetic.VirtualStore((128, 128, 256), (2, 2, 2), chunks=(32, 32, 32)))
    with tt.threads(1):
        total = x.coarsen([0, 256]).sum()  # imports are not part of it
        tracemalloc.start()
        coarse = x.coarsen(tt.Partition.fixed(256, 2))
        assert coarse.sum() == pytest.approx(total)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < coarse.source.nbytes / 4
