import numpy as np
import pytest

import tensorthaw as tt
from tensorthaw.axes import OTHER, Labels, Steps
from tensorthaw.blocks import SparseBlock
from tensorthaw.kernels.cells.bitsets import places_in, renumbered
from tensorthaw.kernels.cells.runs import summed_by_slices
from tensorthaw.partition import Partition
from tensorthaw.preprocess.pooling import pool_rare
from tensorthaw.preprocess.screening import Screen
from tensorthaw.preprocess.totals import window_totals
from tensorthaw.selection.components.goodness import Goodness
from tensorthaw.source import Memory


@pytest.mark.parametrize(
    "shape", [(5, 7, 300), (900, 2**20, 3), (40, 2), (2**31, 2**31, 2), (2**40, 2**40, 9), (6,)]
)
def test_sums_by_slices_are_those_of_one_sort(shape):
    rng = np.random.default_rng(0)
    coords = np.array([rng.integers(size, size=400) for size in shape])[:, rng.integers(400, size=1000)]
    coords, values = coords[:, np.argsort(coords[-1])].copy(), rng.choice([-1.0, 1.0], 1000)
    expected = SparseBlock.of(coords, values, shape)
    ours = summed_by_slices(coords, values, shape)
    np.testing.assert_array_equal(ours[0], expected.coords)
    np.testing.assert_array_equal(ours[1], expected.values)


def test_bitmaps_number_slices_as_unique_does():
    indices = np.random.default_rng(0).integers(640, size=500)
    members, places = renumbered(indices, 640)
    assert all(map(np.array_equal, (members, places), np.unique(indices, return_inverse=True)))
    expected = [members.tolist().index(k) if k in members else -7 for k in range(640)]
    assert places_in(members, np.arange(640), 640, -7).tolist() == expected


def in_blocks(coords, shape, axes=None):
    block = SparseBlock.of(coords, np.ones(len(coords[0])), shape)
    return tt.Tensor(Memory(*(block.between(k, k + 2) for k in range(0, shape[-1], 2))), axes)


@pytest.fixture
def links():
    """Senders and recipients among the same 60 people, of whom the first are the busiest."""
    rng, names = np.random.default_rng(0), np.array([f"p{k}" for k in range(60)], object)
    coords = [(60 * rng.random(9000) ** 3).astype(int), 59 - (60 * rng.random(9000) ** 3).astype(int)]
    axes = [Labels("from", names), Labels("to", names[::-1]), Steps("time", 8)]
    tt.config(model_labels=11)
    return in_blocks([*coords, rng.integers(8, size=9000)], (60, 60, 8), axes)


def test_the_heaviest_labels_stay_and_the_rest_are_summed(links):
    (x, heavy), whole = pool_rare(links), links.block().to_dense()
    assert heavy[0].tolist() == sorted(np.argsort(-whole.sum(axis=(1, 2)))[:10])
    assert (x.axes[1][-1], x.axes[1].pool, pool_rare(links)[0]) == (OTHER, 10, x)
    for mode, kept in heavy.items():
        parts = whole.take(kept, mode), np.delete(whole, kept, mode).sum(axis=mode, keepdims=True)
        whole = np.concatenate(parts, mode)
    np.testing.assert_array_equal(x.block().to_dense(), whole)
    assert window_totals(x, 2, Partition([0, 3, 8]))[0].tolist() == [
        whole[..., :3].sum(),
        whole[..., 3:].sum(),
    ]
    aligned = Screen(aligned=(0, 1)).apply(x)
    places = [aligned.axes[1][:].tolist().index(label) for label in x.axes[1][:]]
    np.testing.assert_array_equal(aligned.block().to_dense()[:11, places], whole)


def test_a_pool_is_no_self_link_and_no_giant_cell(links):
    x = pool_rare(links)[0]
    sums = x.block().to_dense()
    assert not tt.screen(x, align_modes=False).traps
    screened = Screen(diagonal=(0, 1), ceiling=1).apply(x).block().to_dense()
    np.testing.assert_array_equal(screened[-1], sums[-1])
    assert screened[:-1, :-1].max() == 1


def test_the_fit_of_sums_too_many_to_hold_is_estimated_closely():
    rng, size, events = np.random.default_rng(0), 20_000, 300_000
    coords = [*(size ** rng.random((2, events))).astype(int), rng.integers(8, size=events)]
    x, windows = in_blocks(coords, (size, size, 8)), Partition([0, 3, 8])
    factors = [np.bincount(index, minlength=size)[:, None] / events for index in coords[:2]]
    factors.append(np.array([[3.0], [5.0]]) * events / 8)
    exact = Goodness.of(x, windows, 2, factors)
    with tt.config(task_bytes=0):
        estimate = Goodness.of(x, windows, 2, factors)
    assert len(estimate.sums.values) < len(exact.sums.values) / 5
    assert (estimate.fit, estimate.deviance) == pytest.approx((exact.fit, exact.deviance), rel=0.02)
    assert all(map(np.array_equal, estimate.occupied, exact.occupied))
