"""Tensors of which the search samples a small part, and reads the rest block by block."""

import numpy as np
import pytest

import tensorthaw as tt
from tensorthaw.axes import Calendar, Steps
from tensorthaw.resolution import Resolution
from tests.oracles.cp import stored
from tests.oracles.icebreaker import chunked


@pytest.fixture(autouse=True)
def small_limits():
    with tt.config(search_entries=3000, task_bytes=2**16):
        yield


def two_groups(first, second):
    """Events among the labels below 20 and among those from 20 on, at those rates a cell."""
    rates = np.zeros((40, 40, len(first)))
    rates[:20, :20], rates[20:, 20:] = first, second
    return np.random.default_rng(0).poisson(rates).astype(float)


def faint():
    """At slice 400, 2.5% of the events move to the other group. The total stays."""
    step = np.where(np.arange(1000) < 400, 0.01, -0.01)
    return chunked(two_groups(0.4 + step, 0.4 - step), range(0, 1000, 300))


def test_a_change_too_faint_for_the_sample_is_found_in_two_passes(monkeypatch):
    x, reads = faint(), []
    assert x.nnz > 80 * 3000
    read = x.source.read
    monkeypatch.setattr(x.source, "read", lambda index: reads.append(index) or read(index))
    found = tt.search_granularity(x)
    assert found.best.partition.edges == pytest.approx([0, 400, 1000], abs=25)
    assert len(reads) == 2 * len(x.source)  # for the sample and the projection


def test_a_faint_change_is_the_same_everywhere(everywhere):
    x = faint()
    first, *others = everywhere(lambda: tt.search_granularity(x))
    assert first.best.cells == 2
    assert all(other == first for other in others)


def test_a_rhythm_too_faint_for_the_sample_is_found():
    rate = np.where(np.arange(960) % 24 < 12, 0.41, 0.39)
    hours = Calendar("time", 960, 480_000, Resolution.parse("1h"), None)
    best = tt.search_granularity(
        tt.Tensor.of(two_groups(rate, rate), [Steps("a", 40), Steps("b", 40), hours])
    ).best
    assert (best.cycles, best.cells) == (("day",), 1)


@pytest.mark.parametrize("form", ["dense blocks", "sparse blocks", "sparse slabs"])
@pytest.mark.parametrize(("events", "mode"), [(True, 2), (True, 0), (False, 2), (False, 1)])
def test_blocks_give_the_windows_and_losses_of_the_whole(form, events, mode):
    rng = np.random.default_rng(mode)
    means = rng.random((7, 8, 1)) * np.repeat([0.5, 2, 1], [60, 50, 90])
    array = np.moveaxis(
        rng.poisson(means) * 1.0 if events else means + rng.normal(0, 0.3, means.shape), 2, mode
    )
    whole, parts = (tt.search_granularity(x, mode=mode).best for x in (array, stored(array, form)))
    assert whole.partition == parts.partition == tt.Partition([0, 60, 110, 200])
    assert parts.heldout == pytest.approx(whole.heldout, rel=0.02 if events else 1e-6)


@pytest.mark.parametrize("land", [False, True])
def test_a_faint_change_of_measurements_is_found(land):
    rng = np.random.default_rng(0)
    data = (
        50 * rng.random((12, 12, 1)) + rng.standard_normal((12, 12, 1000)) + 0.06 * (np.arange(1000) >= 400)
    )
    data[: 2 * land] = np.nan
    found = tt.search_granularity(stored(data, "dense blocks"))
    assert found.best.partition.edges == pytest.approx([0, 400, 1000], abs=30)


@pytest.mark.parametrize("end", [800, 777])
def test_cells_that_come_and_go_make_no_change(end):
    data = 50 + np.random.default_rng(0).standard_normal((10, 10, 1000)) + (np.arange(1000) >= 400)
    data[:5, :, 600:end] = np.nan
    assert tt.search_granularity(data).best.partition.edges == pytest.approx([0, 400, 1000], abs=10)


def test_measurements_of_very_many_cells_are_followed_on_some_labels():
    rng = np.random.default_rng(0)
    data = rng.standard_normal((300, 300, 40)).astype(np.float32)
    data[:100, :, 25:] += 0.2
    found = tt.search_granularity(stored(data, "dense blocks"))
    assert found.best.partition == tt.Partition([0, 25, 40])
    [boundary] = found.best.boundaries
    assert all(int(label) < 100 for label in found.components[boundary.components[0]].labels["mode_0"])
