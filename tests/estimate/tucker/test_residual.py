import numpy as np
import pytest
import zarr

import tensorthaw as tt
from tensorthaw.estimate.tucker import sampler
from tensorthaw.synthetic.virtual import VirtualStore
from tests.oracles import tucker as oracle

SHAPE = (90, 100, 80)


@pytest.fixture(scope="module")
def decaying():
    return oracle.planted(SHAPE, (20, 20, 20), 0.05, decay=0.7)


def covers(estimate, truth):
    return estimate.interval[0] <= truth <= estimate.interval[1]


def stored(data, folder, chunks):
    zarr.create_array(folder, data=data, chunks=chunks)
    return folder


@pytest.mark.parametrize(
    ("make", "ranks", "samples"),
    [
        (lambda: oracle.planted(SHAPE, (20, 20, 20), 0.05, decay=0.7), (6, 8, 5), 30),
        (lambda: oracle.planted(SHAPE, (2, 2, 2), 1), (6, 6, 6), 24),
        (lambda: oracle.waves(SHAPE, 9), (5, 5, 5), 24),
        (lambda: oracle.planted((600, 500), (30, 30), 0.1, decay=0.5), (10, 10), 60),
        (lambda: oracle.planted((30, 4, 40, 30), (3, 2, 3, 3), 0.5), (4, 3, 4, 4), 12),
        (lambda: oracle.with_gaps(oracle.planted((50, 60, 40), (3, 3, 3), 0.3), 0.5), (3, 3, 3), 15),
    ],
    ids=["decaying", "ranks too high", "smooth", "matrix", "order 4 with a short mode", "gaps"],
)
def test_it_beats_the_plain_estimator_and_its_interval_covers(make, ranks, samples):
    data = make()
    truth = tt.tucker(data, ranks).residual
    ours, plain = (
        [tt.estimate_residual(data, ranks, samples=samples, method=method, seed=seed) for seed in range(20)]
        for method in ("auto", "plain")
    )
    error, theirs = (np.sqrt(np.mean([(e.value - truth) ** 2 for e in found])) for found in (ours, plain))
    assert error < theirs / 1.5
    assert sum(covers(estimate, truth) for estimate in ours) >= 16
    assert np.median([np.diff(estimate.interval) / 2 for estimate in ours]) < 5 * error
    assert {e.entries_read for e in ours + plain} == {np.prod(np.minimum(data.shape, samples))}


def test_amino_acids(shared):
    estimate = tt.estimate_residual(shared / "amino.npy", 3)
    assert estimate.samples == (5, 80, 61)
    assert covers(estimate, oracle.residual(np.load(shared / "amino.npy"), (3, 3, 3)))
    assert estimate.relative_error == pytest.approx(0.0245, rel=0.1)


def test_a_sample_that_is_the_whole_tensor_is_exact():
    data = oracle.planted((20, 30, 25), (4, 4, 4), 0.2)
    estimate = tt.estimate_residual(data, 3, replicates=3)
    assert (estimate.method, estimate.value) == ("exact", tt.tucker(data, 3).residual)
    assert estimate.entries_read == data.size


@pytest.mark.parametrize(
    "data", [oracle.planted(SHAPE, (2, 3, 2)), np.full(SHAPE, 7)], ids=["low rank", "constant"]
)
def test_an_exact_model_has_no_residual_and_meets_any_tolerance(data):
    estimate = tt.estimate_residual(data, 3, tolerance=0.01)
    assert estimate.interval[1] < 1e-18
    assert estimate.entries_read == 80**3


def test_a_small_sample_is_refused_if_given_and_enlarged_if_not():
    data = oracle.planted((400, 400), (5, 5), 1)
    with pytest.raises(tt.ConfigError, match="at least 90"):
        tt.estimate_residual(data, 30, samples=80)
    assert tt.estimate_residual(data, 30).samples == (120, 120)


def test_the_sample_grows_to_the_tolerance_unless_it_is_capped():
    data = oracle.planted((900, 800), (20, 20), 0.1, decay=0.7)
    estimate = tt.estimate_residual(data, 5, tolerance=0.08)
    assert np.diff(estimate.interval) / 2 <= 0.08 * estimate.value
    assert estimate.samples[0] > 80
    assert covers(estimate, oracle.residual(data, (5, 5), sweeps=0))
    for cap in ({"samples": 80}, {"max_bytes": 8e4}):
        capped = tt.estimate_residual(data, 5, tolerance=0.08, **cap)
        assert capped.bytes_read <= 8e4
        assert "over the tolerance" in capped.notes[-1]


def test_replicates_narrow_the_interval_and_agree_everywhere(decaying, everywhere):
    one = tt.estimate_residual(decaying, 3, samples=24)
    first, *others = everywhere(lambda: tt.estimate_residual(decaying, 3, samples=24, replicates=6))
    assert others == [first] * 3
    assert first.entries_read == 6 * one.entries_read
    assert np.diff(first.interval) < 0.8 * np.diff(one.interval)


class Counting(VirtualStore):
    chunks_made = 0

    def chunk(self, position):
        Counting.chunks_made += 1
        return super().chunk(position)


def test_bytes_are_constant_and_within_the_budget():
    read = []
    for side in (2000, 10**9):
        store, Counting.chunks_made = Counting((side,) * 3, (3, 3, 3), chunks=(16,) * 3), 0
        with pytest.raises(tt.BudgetError, match="max_bytes is 1,000,000"):
            tt.estimate_residual(store, 3, max_bytes=10**6)
        assert Counting.chunks_made == 0
        estimate = tt.estimate_residual(store, 3, max_bytes=4 * 10**6)
        assert Counting.chunks_made * 4 * 16**3 <= estimate.bytes_read <= 4 * 10**6
        assert estimate.method == "slabs"
        assert estimate.value == pytest.approx(store.residual, rel=0.02)
        read.append(estimate.bytes_read)
    assert read[0] == read[1]


def test_large_chunks_are_sampled_by_slabs_by_default():
    x = tt.open_tensor(VirtualStore((10**5,) * 3, (3, 3, 3), chunks=(64,) * 3))
    assert sampler.Sampler(x, (3, 3, 3), None, None, 0).first().slabs == (10, 10, 10)


def test_smooth_data_gets_more_slabs_or_a_wide_interval(tmp_path):
    tt.config(sample_bytes=0)
    tt.config(sample_chunks=100)
    data = oracle.waves((400, 400), 14)
    store, truth = stored(data, tmp_path, (16, 16)), oracle.residual(data, (8, 8), sweeps=0)
    free, capped = (tt.estimate_residual(store, 8, samples=samples) for samples in (None, 80))
    assert "more slabs" in free.notes[0]
    assert free.value == pytest.approx(truth, rel=0.1)
    assert "too few" in capped.notes[-1]
    assert covers(capped, truth)
    with pytest.raises(tt.DataError, match="lower max_ranks to 3"):
        tt.search_ranks(store, 8, samples=80)
    assert tt.search_ranks(store, 8).table["residual"][8, 8] == pytest.approx(truth, rel=0.15)


def test_a_sparse_store_is_fitted_exactly(flights):
    estimate = tt.estimate_residual(flights, 3, samples=80)
    assert (estimate.method, estimate.value) == ("exact", tt.tucker(flights, 3).residual)
    assert estimate.entries_read == flights.nnz
    with pytest.raises(tt.BudgetError, match="sparse"):
        tt.estimate_residual(flights, 3, max_bytes=1000)


def test_a_dense_array_of_mostly_zeros_is_exact_wide_or_refused():
    random = np.random.default_rng(0)
    counts = random.poisson(0.02 * np.einsum("i,j,k", *(random.pareto(2, size) for size in SHAPE)))
    truth = tt.tucker(counts, 2).residual
    assert tt.estimate_residual(counts, 2).value == truth
    assert covers(
        tt.estimate_residual(np.sign(counts), 2, samples=40), tt.tucker(np.sign(counts), 2).residual
    )
    with pytest.raises(tt.DataError, match="mostly zeros"):
        tt.estimate_residual(counts, 2, samples=10)


def test_a_spike_in_the_sample_widens_the_interval():
    data = oracle.planted(SHAPE, (3, 3, 3), 0.1)
    x = tt.open_tensor(data)
    plan = sampler.Sampler(x, (3, 3, 3), 30, None, 0)
    [(_, draws)] = plan.read(plan.first())
    data[tuple(draw.indices[5] for draw in draws)] += 25
    estimate = tt.estimate_residual(data, 3, samples=30)
    assert "spikes" in estimate.notes[0]
    assert covers(estimate, tt.tucker(data, 3).residual)


def test_stored_statistics_reveal_a_spike_that_the_sample_missed(tmp_path):
    data = oracle.planted(SHAPE, (3, 3, 3), 0.1)
    calm = tt.estimate_residual(tt.convert(data, tmp_path / "calm.zarr"), 3, samples=20)
    data[7, 8, 9] = 150
    spiky = tt.convert(data, tmp_path / "spiky.zarr")
    estimate, truth = tt.estimate_residual(spiky, 3, samples=20), tt.tucker(data, 3).residual
    assert calm.notes == ()
    assert estimate.value < truth / 2
    assert covers(estimate, truth)
    assert "missed" in tt.search_ranks(spiky, 3, samples=20).notes[0]


def test_a_sample_of_mostly_gaps_is_refused(decaying):
    with pytest.raises(tt.DataError, match="not missing"):
        tt.estimate_residual(oracle.with_gaps(decaying, 0.97), 5, samples=20)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "plane"},
        {"tolerance": 0},
        {"samples": 2.5},
        {"max_bytes": "1GB"},
        {"replicates": 0},
        {"seed": -1},
    ],
)
def test_bad_options_are_named(decaying, options):
    with pytest.raises(tt.ConfigError, match=next(iter(options))):
        tt.estimate_residual(decaying, 3, **options)


def test_a_few_smooth_components_are_found_under_a_cap(tmp_path):
    tt.config(sample_bytes=0)
    tt.config(sample_chunks=100)
    random = np.random.default_rng(0)
    waves = np.cos(np.outer(np.linspace(0, np.pi, 400), np.arange(1, 6)))
    store = stored(waves @ waves.T + 0.1 * random.standard_normal((400, 400)), tmp_path, (16, 16))
    found = tt.search_ranks(store, 10, samples=80)
    assert (found.best, found.entries_read) == ((5, 5), 80**2)
    assert "slabs" in found.notes[-1]


def test_plenty_of_small_counts_are_sampled_like_any_data():
    random = np.random.default_rng(0)
    counts = random.poisson(np.einsum("ir,jr,kr->ijk", *random.random((3, 120, 3)) ** 2, optimize=True))
    estimate = tt.estimate_residual(counts, 3, samples=80)
    assert covers(estimate, tt.tucker(counts, 3).residual)
    assert estimate.interval[1] < 1.5 * estimate.interval[0]
    assert tt.search_ranks(counts, 5, samples=80).best == (3, 3, 3)
