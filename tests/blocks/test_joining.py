import numpy as np
import pytest

from tensorthaw.blocks import SparseBlock

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    "spans", [[(0, 2), (2, 2), (2, 6)], [(0, 3), (2, 6)], [(3, 6), (0, 3)], [(1, 1)] * 2]
)
def test_blocks_are_joined_in_order_whether_or_not_they_follow_each_other(spans):
    data = np.random.default_rng(0).integers(1, 9, (3, 6)).astype(float)
    whole, expected = SparseBlock.of(np.nonzero(data), data.ravel(), data.shape), np.zeros_like(data)
    for start, stop in spans:
        expected[:, start:stop] += data[:, start:stop]
    joined = SparseBlock.join([whole.between(*span) for span in spans])
    assert joined.coords[::-1].tolist() == np.array(np.nonzero(expected.T)).tolist()
    assert joined.values.tolist() == expected.T[expected.T != 0].tolist()


@pytest.mark.parametrize("slices", [1, 3, 500])
def test_many_entries_in_the_order_of_time_are_summed_like_any_others(slices):
    generator, shape = np.random.default_rng(0), (30, 20, slices)
    coords = generator.integers(shape, size=(300_000, 3)).T
    coords[-1].sort()
    values, expected = generator.integers(-2, 3, 300_000), np.zeros(shape)
    np.add.at(expected, tuple(coords), values)
    block, unordered = (
        SparseBlock.of(coords, values, shape),
        SparseBlock.of(coords[:, ::-1], values[::-1], shape),
    )
    assert np.array_equal(block.to_dense(), expected)
    assert np.array_equal(block.coords, unordered.coords)
