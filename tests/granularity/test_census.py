import numpy as np
import pytest
from distributed import Client

import tensorthaw as tt
from tensorthaw.axes import Calendar, Steps
from tensorthaw.blocks import SparseBlock
from tensorthaw.granularity import census, columns, drawing
from tensorthaw.granularity.changepoints import changepoints
from tensorthaw.granularity.heldout import Judge
from tensorthaw.granularity.projection import projected
from tensorthaw.resolution import Resolution
from tests.oracles.cp import stored
from tests.oracles.granularity import projections, sampled
from tests.oracles.icebreaker import chunked


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    monkeypatch.setattr(drawing, "MAX_EVENTS", 3000)
    monkeypatch.setattr(drawing, "MAX_MEASUREMENTS", 3000)


def by_the_sample_alone(x, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(census, "CENSUS_SHARE", 0)
        return tt.search_granularity(x, **options)


def edges_by_the_table(x):
    x = tt.open_tensor(x)
    judge = Judge.of(sampled(x), 0)
    return census.search_table(x, judge, changepoints(judge), 0)[1].best.grid[0].edges


def two_groups(first, second, seed=0):
    """Events among the labels below 20 and among those from 20 on, at those rates a cell."""
    rates = np.zeros((40, 40, len(first)))
    rates[:20, :20], rates[20:, 20:] = first, second
    return np.random.default_rng(seed).poisson(rates).astype(float)


def faint():
    """At slice 400, 2.5% of the events move to the other group. The total stays."""
    step = np.where(np.arange(1000) < 400, 0.01, -0.01)
    return chunked(two_groups(0.4 + step, 0.4 - step), range(0, 1000, 300))


@pytest.mark.parametrize("form", ["dense", "dense blocks", "sparse blocks", "sparse slabs"])
@pytest.mark.parametrize(("events", "mode"), [(True, 2), (True, 0), (False, 2), (False, 1)])
def test_the_projection_matches_the_oracle(form, events, mode):
    rng = np.random.default_rng(mode)
    array = (rng.random((7, 8, 50)) < 0.2) * 1.0 if events else rng.standard_normal((7, 8, 50))
    x, atoms = stored(np.moveaxis(array, 2, mode), form), tt.Partition([0, 1, 7, 30, 50])
    sample = sampled(x, mode)
    model = columns.Model.drawn(columns.labels(sample), 3, rng.random)
    rows = {
        k: f[np.argsort(own), :3]
        for k, f, own in zip(sample.modes[1:], model.factors, sample.occupied[1:], strict=True)
    }
    factors = [rows[k] for k in sorted(rows)]
    wanted = projections(array / sample.scale.unit, factors, np.ones(3), atoms.edges, events)
    assert projected(x, sample, model, atoms) == pytest.approx(wanted)


def test_a_change_too_faint_for_the_sample_is_found_in_three_passes(monkeypatch):
    x, reads = faint(), []
    assert len(by_the_sample_alone(x).best.partition) == 1
    tt.config(task_bytes=x.source.nbytes // 2)
    monkeypatch.setattr(drawing, "STAND_IN_BYTES", x.source.nbytes // 4)
    assert x.nnz > 80 * drawing.MAX_EVENTS
    read = x.source.read
    monkeypatch.setattr(x.source, "read", lambda index: reads.append(index) or read(index))
    found = tt.search_granularity(x)
    assert found.measure == census.MEASURE
    [boundary] = found.best.boundaries
    assert boundary.at == pytest.approx(400, abs=25)
    assert len(reads) == 3 * len(x.source)  # for the unit, the sample and the table
    # Each group gains or loses 400 cells times 0.02 events a slice, and may be split among components.
    lower = [int(found.components[k].labels["mode_0"][0]) < 20 for k in boundary.components]
    assert np.dot(boundary.changes, lower) == pytest.approx(-8, abs=2)


def test_a_cluster_finds_the_same_faint_change(two_workers):
    x = faint()
    tt.config(task_bytes=x.source.nbytes // 2)
    here = tt.search_granularity(x, method="changepoints")
    with Client(two_workers):
        assert tt.search_granularity(x, method="changepoints") == here
    assert here.best.partition.edges == pytest.approx([0, 400, 1000], abs=25)


def test_a_rhythm_too_faint_for_the_sample_is_found():
    rate = np.where(np.arange(960) % 24 < 12, 0.41, 0.39)
    hours = Calendar("time", 960, 480_000, Resolution.parse("1h"), None)
    x = tt.Tensor.of(two_groups(rate, rate), [Steps("a", 40), Steps("b", 40), hours])
    assert not any(cycle.better for cycle in by_the_sample_alone(x).cycles)
    cycle = tt.search_granularity(x).cycles[0]
    assert (cycle.period, cycle.better) == ("day", True)


@pytest.mark.parametrize("gaps", [False, True])
def test_a_faint_change_of_measurements_is_found(gaps):
    rng = np.random.default_rng(0)
    data = (
        50 * rng.random((12, 12, 1)) + rng.standard_normal((12, 12, 1000)) + 0.06 * (np.arange(1000) >= 400)
    )
    if gaps:
        data[:2] = np.nan
    assert len(by_the_sample_alone(data, method="changepoints").best.partition) == 1
    found = tt.search_granularity(stored(data, "dense blocks"), method="changepoints")
    assert found.best.partition.edges == pytest.approx([0, 400, 1000], abs=30)


@pytest.mark.parametrize("end", [800, 777])
def test_cells_that_come_and_go_make_no_change(end):
    data = 50 + np.random.default_rng(0).standard_normal((10, 10, 1000)) + (np.arange(1000) >= 400)
    data[:5, :, 600:end] = np.nan
    found = tt.search_granularity(data, method="changepoints")
    assert found.best.partition.edges == pytest.approx([0, 400, 1000], abs=10)


@pytest.mark.parametrize("kind", ["signed", "full"])
def test_signed_events_and_full_sparse_blocks_have_a_census_too(kind):
    late = np.arange(300) >= 120
    counts = two_groups(0.1 + 0.4 * late, 0.5 - 0.4 * late)
    array = counts * np.where(np.arange(40) % 2, 1, -1)[:, None] if kind == "signed" else 3 * counts + 1
    assert edges_by_the_table(chunked(array, [100, 200])) == pytest.approx([0, 120, 300], abs=3)


def test_a_change_that_keeps_the_total_is_found_among_more_cells_than_the_sample_has_entries():
    rng = np.random.default_rng(0)
    pattern = np.multiply.outer(np.outer(*rng.choice([-1, 1], (2, 64))), np.arange(100) >= 40)
    data = 50 * rng.random((64, 64, 1)) + pattern + rng.standard_normal(pattern.shape)
    found = tt.search_granularity(stored(data, "dense blocks"), method="changepoints")
    assert found.best.partition.edges.tolist() == [0, 40, 100]


@pytest.mark.parametrize("seed", range(2))
def test_bursts_and_twin_cells_make_no_change(seed):
    block = tt.synthetic.no_change((60, 60), slices=1500, rate=8, burst=4, seed=seed)[0].block()
    coords = np.hstack([block.coords, block.coords[[1, 0, 2]]])
    found = tt.search_granularity(
        tt.Tensor.of(SparseBlock.of(coords, np.tile(block.values, 2), block.shape)), method="changepoints"
    )
    assert (found.measure, len(found.best.partition)) == (census.MEASURE, 1)


def test_a_long_mode_keeps_the_samples_exact_boundaries(monkeypatch):
    monkeypatch.setattr(census, "MAX_TABLE", 1000)
    late = np.arange(1000) >= 437
    assert edges_by_the_table(two_groups(0.2 * late, 0.2 * ~late)).tolist() == [0, 437, 1000]


def test_the_sample_stays_the_judge_of_changes_that_the_table_is_too_coarse_for(monkeypatch):
    monkeypatch.setattr(census, "MAX_TABLE", 300)
    odd = np.arange(1024) // 16 % 2
    found = tt.search_granularity(two_groups(0.2 * odd, 0.2 * (1 - odd)), method="changepoints")
    assert (found.measure, len(found.best.partition)) == ("deviance an event", 64)
