import numpy as np
import pytest
from scipy.signal import lfilter

import tensorthaw as tt
from tensorthaw import synthetic
from tensorthaw.blocks import SparseBlock
from tensorthaw.synthetic import boundary_f1, checkerboard, no_change, planted_regimes

STEPS = tt.Partition([0, 60, 200, 230, 400])


def search(x, **options):
    return tt.search_granularity(x, method="changepoints", **options)


def finds(x, truth, **options):
    return boundary_f1(search(x, **options).best.partition, truth, slices=4, share=0.1) == 1


def regimes(shape=(40, 30), **options):
    return planted_regimes(shape, **{"windows": 5, "lengths": (80, 200), "rate": 8, "seed": 1} | options)


def revalued(x, values):
    return tt.Tensor.of(SparseBlock(x.block().coords, values, x.shape))


def measurements(shape=(8, 6), noise=1.0, windows=STEPS, memory=0.0):
    rng = np.random.default_rng(0)
    means = np.repeat(rng.standard_normal((2, len(windows))), windows.lengths, axis=1)
    for size in shape[::-1]:
        means = np.einsum("ri,r...->ri...", rng.standard_normal((2, size)), means)
    return 100 + means.sum(axis=0) + noise * lfilter([1], [1, -memory], rng.standard_normal(means.shape[1:]))


@pytest.mark.parametrize("change", ["both", "mixture", "rate", "factors"])
def test_each_kind_of_change_is_found(change):
    assert finds(*regimes(change=change))


@pytest.mark.parametrize("shape", [(50,), (9, 8, 7)])
def test_any_order(shape):
    assert finds(*regimes(shape, change="factors"))


def test_any_mode():
    x, truth = regimes()
    block = x.block()
    assert finds(tt.Tensor.of(SparseBlock.of(block.coords[::-1], block.values, x.shape[::-1])), truth, mode=0)


def test_bursts():
    assert finds(*regimes(burst=4))


def test_the_papers_data_with_low_rank_slices():
    x, truth = synthetic.sd1(low_rank=True)
    assert search(x).best.partition == truth


@pytest.mark.parametrize("draw", ["lognormal", "standard_normal"])
def test_weights_and_signs_hide_nothing_at_any_scale(draw):
    x, truth = regimes()
    values = getattr(np.random.default_rng(0), draw)(size=x.nnz)
    assert finds(revalued(x, values), truth)
    assert search(revalued(x, values * 2.0**30)).best.partition == search(revalued(x, values)).best.partition


@pytest.mark.parametrize("levels", [(-2, 2), (3, 9)])
def test_a_change_in_sign_or_size_alone(levels):
    x, _ = no_change((40, 30), slices=400, rate=15)
    means = np.array(levels)[STEPS.window_of(x.block().coords[2]) % 2]
    assert finds(revalued(x, means + np.random.default_rng(0).standard_normal(x.nnz)), STEPS)


@pytest.mark.parametrize(("shape", "noise"), [((8, 6), 1), ((8, 6), 0), ((12,), 0.5), ((), 0.05)])
def test_dense_measurements(shape, noise):
    assert finds(measurements(shape, noise), STEPS)


def test_missing_measurements():
    data = measurements()
    data[np.random.default_rng(1).random(data.shape) < 0.3] = data[0, 0] = data[..., 300:310] = np.nan
    assert finds(data, STEPS)


def test_counts_in_few_busy_cells():
    assert finds(np.random.default_rng(0).poisson(np.repeat([1, 2, 1, 2], STEPS.lengths), (3, 4, 400)), STEPS)


def test_a_long_gap_is_one_window_and_hides_nothing():
    x, truth = regimes()
    coords, gap = x.block().coords.copy(), 3 * 10**8
    coords[2] += gap * (coords[2] >= truth.edges[2])
    found = search(tt.Tensor.of(SparseBlock(coords, x.block().values, (40, 30, truth.size + gap)))).best
    assert found.partition.edges == pytest.approx([*truth.edges[:3], *(truth.edges[2:] + gap)], abs=4)


def test_gradual_drift_becomes_a_few_steps():
    rng = np.random.default_rng(0)
    slices = rng.integers(1000, size=10_000)
    late = rng.random(10_000) < slices / 1000
    coords = [rng.integers(15, size=10_000) + 15 * late, rng.integers(20, size=10_000), slices]
    best = search(tt.Tensor.of(SparseBlock.of(coords, np.ones(10_000), (30, 20, 1000)))).best
    assert 4 <= len(best.partition) <= 20
    assert best.partition.lengths.max() < 400


@pytest.mark.parametrize("burst", [1, 4])
@pytest.mark.parametrize("seed", range(3))
def test_no_change_is_one_window(seed, burst):
    found = search(no_change((20, 20), slices=800, burst=burst, seed=seed)[0])
    assert [level.partition for level in found.levels] == [tt.Partition([0, 800])]
    assert found.best.boundaries == ()


@pytest.mark.parametrize("memory", [0, 0.8])
def test_noise_alone_is_one_window(memory):
    assert len(search(measurements(windows=tt.Partition([0, 400]), memory=memory)).best.partition) == 1


def test_unequal_windows_of_a_steady_rate_are_no_change():
    x, _ = no_change((10, 12), slices=3000)
    edges = np.concatenate([np.arange(0, 500, 2), np.arange(500, 3001, 25)])
    assert len(search(x.coarsen(edges)).best.partition) == 1


def test_boundaries_say_how_strong_they_are_and_what_changed():
    rng = np.random.default_rng(0)
    rates = np.zeros((30, 31, 300))
    for block, course in enumerate([(1, 1, 1), (1, 8, 8), (2, 2, 5)]):
        labels = slice(10 * block, 10 * block + 10)
        rates[labels, labels] = np.repeat(course, 100) / 100
    found = search(rng.poisson(rates))
    first, second = found.best.boundaries
    assert (first.at, second.at) == pytest.approx((100, 200), abs=2)
    assert first.strength > 2 * second.strength > 40
    for boundary, block, change in ((first, 1, 7), (second, 2, 3)):
        for component in boundary.components:
            assert {int(label) // 10 for label in found.components[component].labels["mode_0"]} == {block}
        assert sum(boundary.changes) == pytest.approx(change, rel=0.25)


def test_levels_run_from_fine_to_one_window():
    found = search(regimes(windows=10)[0])
    counts = [len(level.partition) for level in found.levels]
    assert len(counts) >= 3
    assert counts == sorted(set(counts), reverse=True)
    assert counts[-1] == 1
    for level in found.levels:
        assert [boundary.at for boundary in level.boundaries] == list(level.partition.edges[1:-1])


@pytest.mark.parametrize("windows", [(4, 2, 4), (4, 6, 1)])
def test_a_checkerboard_is_found_jointly(windows):
    x, truths = checkerboard((60, 60, 80), windows=windows, events=10_000, contrast=0.7)
    best = search(x, mode=[2, 0, 1]).best
    assert all(boundary_f1(best.partitions[k], truth) == 1 for k, truth in enumerate(truths))
    coarse = best.apply(x)
    assert (coarse.shape, coarse.sum()) == (windows, x.sum())


def test_a_dense_checkerboard_is_found_by_auto():
    rows, columns = tt.Partition([0, 10, 30, 40]), tt.Partition([0, 8, 20, 37, 50])
    board = (rows.window_of(np.arange(40))[:, None] + columns.window_of(np.arange(50))) % 2
    data = board + 0.5 * np.random.default_rng(0).standard_normal((40, 50))
    assert tt.search_granularity(data, mode=[0, 1]).best.partitions == {0: rows, 1: columns}
