"""EOFs against NumPy's SVD, on every schedule."""

import dask.array as da
import numpy as np
import pytest

import tensorthaw as tt
from tensorthaw.axes import Steps
from tensorthaw.decompose.eof.fit import fit_orthogonal


def planted(shape=(60, 12, 14), strengths=(6, 3, 1.5), noise=0.3, seed=0):
    rng = np.random.default_rng(seed)
    series, maps = rng.normal(size=(shape[0], len(strengths))), rng.normal(size=(len(strengths), *shape[1:]))
    values = 15 + np.tensordot(series * strengths, maps, 1) + noise * rng.normal(size=shape)
    values[:, :3, :4] = np.nan
    return values


def by_svd(values, rank):
    matrix = values.reshape(len(values), -1)
    u, s, vt = np.linalg.svd(np.nan_to_num(matrix - matrix.mean(axis=0)), full_matrices=False)
    return u[:, :rank], s[:rank] ** 2 / np.sum(s**2), vt[:rank].T, (u[:, :rank] * s[:rank]) @ vt[:rank]


def assert_like_svd(found, values, tolerance):
    series, shares, maps, _ = by_svd(values, found.model.rank)
    np.testing.assert_allclose(found.shares, shares, rtol=tolerance)
    for ours, theirs in zip(found.model.factors, (series, maps), strict=True):
        np.testing.assert_allclose(np.abs(ours.T @ theirs), np.eye(len(shares)), atol=tolerance)


def test_patterns_times_series_are_the_best_approximation_in_the_data_s_units():
    values = planted()
    found = tt.eof(values, 3, mode=0)
    assert_like_svd(found, values, 1e-9)
    product = (found.series @ found.patterns).values
    np.testing.assert_array_equal(np.isnan(product), np.isnan(values))
    np.testing.assert_allclose(np.nan_to_num(product).reshape(60, -1), by_svd(values, 3)[3], atol=1e-9)
    assert len(found.model.occupied[1]) == 12 * 14 - 12
    assert found.model.split_half.min() > 0.9


@pytest.mark.parametrize(
    ("chunks", "task_bytes", "passes"),
    [((60, 2, 2), 20_000, 2), ((4, 12, 14), 20_000, 3), ((7, 5, 5), 2_000, 3)],
    ids=["series", "maps", "cubes"],
)
def test_out_of_core_takes_few_passes_for_the_same_answer(chunks, task_bytes, passes):
    values = planted((200, 12, 14) if chunks[0] == 4 else (60, 12, 14))
    with tt.config(task_bytes=task_bytes, block_bytes=2000):
        found = tt.eof(da.from_array(values, chunks), 3, mode=0)
    assert_like_svd(found, values, 1e-4)
    assert found.model.converged
    assert found.model.n_iter <= passes


def test_threads_share_a_tensor_in_memory_by_slabs():
    values = planted((40, 30, 40))
    with tt.config(block_bytes=20_000):
        assert_like_svd(tt.eof(values, 3, mode=0), values, 1e-9)


def test_workers_give_the_same_bits(everywhere):
    def fit():
        with tt.config(task_bytes=20_000, block_bytes=20_000):
            return tt.eof(tt.open_tensor(planted()).detrend(0), 2, mode=0).patterns.values

    first, *others = everywhere(fit)
    np.testing.assert_array_equal(others, [first] * len(others))


def test_two_long_sides_time_last_and_tiny_single_precision():
    values = planted((1030, 33, 32), noise=3)
    found = tt.eof((np.moveaxis(values, 0, -1) * 1e-24).astype("f4"), 3, mode=-1)
    assert_like_svd(found, values, 1e-4)


def test_scattered_gaps_bias_neither_patterns_nor_shares():
    values = planted((120, 12, 14), noise=2)
    gappy = np.where(np.random.default_rng(1).random(values.shape) < 0.3, np.nan, values)
    gappy[7] = np.nan
    found, whole = tt.eof(gappy, 3, mode=0), tt.eof(values, 3, mode=0)
    np.testing.assert_allclose(found.shares, whole.shares, rtol=0.06)
    assert np.abs(np.diag(found.model.factors[1].T @ whole.model.factors[1])).min() > 0.99
    assert found.model.converged
    assert np.isnan(found.series[7]).all()


def test_a_fit_that_runs_out_of_passes_says_so():
    noise = np.random.default_rng(0).normal(size=(300, 20, 20))
    with tt.config(task_bytes=0, block_bytes=10**5):
        assert not tt.eof(noise, 8, mode=0).model.converged


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("strengths", [(), (0.3,), (2, 2), (6, 3, 1.5, 0.7)])
def test_the_rank_is_the_planted_one_under_uneven_noise(strengths, seed):
    uneven = np.random.default_rng(seed).uniform(0.2, 1, (20, 24))
    x = tt.open_tensor(planted((80, 20, 24), strengths, uneven, seed)).centre(0)
    model = fit_orthogonal(x, 0, Steps("cell", 480), None, 10).model
    assert (model.rank if model else 0) == len(strengths)


@pytest.mark.filterwarnings("ignore:invalid value")
def test_mistakes_are_named():
    for data, rank, words in [
        (np.ones((5, 4)), 1, "Nothing varies"),
        (np.full((5, 4), np.nan), 1, "Nothing varies"),
        (np.eye(5), 6, "at most 5"),
        (np.diag([np.inf, 1.0]), 1, "infinite"),
    ]:
        with pytest.raises(tt.TensorthawError, match=words):
            tt.eof(data, rank, mode=0)
