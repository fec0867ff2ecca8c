import numpy as np

from tensorthaw.blocks import SparseBlock
from tensorthaw.source import Memory, WholeSlices


def source(*times):
    blocks = [
        SparseBlock.of([[k] * len(own), own], np.ones(len(own)), (9, 10)) for k, own in enumerate(times)
    ]
    return Memory(*blocks)


def test_blocks_that_share_a_slice_are_joined():
    cut = source([], [1, 2], [3], [3], [], [3, 4], [7])
    whole = WholeSlices.of(cut, 100)
    assert whole.spans.tolist() == [0, 3, 7, 10]
    assert [whole.read(k).coords[-1].tolist() for k in range(len(whole))] == [[1, 2], [3, 3, 3, 4], [7]]


def test_not_if_they_are_too_large_or_out_of_order():
    assert WholeSlices.of(source([3], [3], [3]), 50) is None
    assert WholeSlices.of(source([3, 5], [4]), 1000) is None
