import numpy as np
import pytest
import sparse
import tensorly
from hypothesis import given
from hypothesis import strategies as st

import tensorthaw as tt
from tensorthaw.blocks import DenseBlock, SparseBlock
from tensorthaw.decompose.operands.operand import Operand
from tensorthaw.source import Memory
from tests.oracles import tucker as oracle


def in_blocks(data, is_sparse=False):
    """Cut along the last mode, and if dense along the first too."""
    rows, columns = data.shape[0] // 2, data.shape[-1] // 2
    blocks = [
        DenseBlock(data[a:b, ..., c:d].copy(), (a, *[0] * (data.ndim - 2), c), data.shape)
        for c, d in [(0, columns), (columns, None)]
        for a, b in ([(0, None)] if is_sparse else [(0, rows), (rows, None)])
    ]
    return tt.Tensor(Memory(*(block.to_sparse() if is_sparse else block for block in blocks)))


@pytest.fixture
def nothing_fits_a_task(monkeypatch):
    tt.config(task_bytes=0)


@given(
    st.lists(st.integers(2, 7), min_size=2, max_size=4),
    st.integers(0, 99),
    st.sampled_from(["f8", "f4", "i2"]),
)
def test_ttm_is_the_plain_product_in_every_form(shape, seed, dtype):
    random = np.random.default_rng(seed)
    data = (random.integers(-9, 9, shape) * (random.random(shape) < 0.6)).astype(dtype)
    forms = [
        tt.Tensor.of(data),
        tt.Tensor.of(DenseBlock.of(data).to_sparse()),
        in_blocks(data),
        in_blocks(data, True),
    ]
    for operand in map(Operand, forms):
        matrices = [random.standard_normal((size, random.integers(1, 4))) for size in shape]
        for keep in (None, *range(len(shape)), None):
            expected = oracle.product(data, matrices, keep)
            np.testing.assert_allclose(operand.ttm(matrices, keep), expected, atol=1e-9)
            matrices[keep or 0] = 2 * matrices[keep or 0]  # what was remembered of it must go


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_ttm_in_pieces(dtype):
    random = np.random.default_rng(0)
    data = random.standard_normal((130, 140, 150)).astype(dtype)
    matrices = [random.standard_normal((size, 2)) for size in data.shape]
    for keep in (0, 2):
        found = Operand(tt.Tensor.of(data)).ttm(matrices, keep)
        np.testing.assert_allclose(found, oracle.product(data, matrices, keep), atol=1e-8)


@pytest.mark.parametrize(
    ("shape", "ranks"),
    [((30, 20), (4, 4)), ((20, 15, 18), (3, 5, 4)), ((6, 70, 400), (6, 3, 4)), ((9, 8, 7, 10), (2, 3, 2, 4))],
)
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, np.float32, sparse.COO])
def test_it_reaches_the_oracles_residual(shape, ranks, form):
    data = oracle.planted(shape, [6] * len(shape), 0.05, decay=1.5)
    model = tt.tucker(form(data), ranks)
    assert model.residual == pytest.approx(oracle.residual(data, ranks), rel=5e-4)
    errors = data - tensorly.tucker_to_tensor(model.to_tensorly())
    assert model.residual == pytest.approx(np.mean(errors**2), rel=1e-5)
    assert model.fit == pytest.approx(1 - np.linalg.norm(errors) / np.linalg.norm(data), rel=1e-5)
    for factor, rank in zip(model.factors, ranks, strict=True):
        np.testing.assert_allclose(
            factor.T @ factor, np.eye(rank), atol=1e-6 if form is np.float32 else 1e-10
        )


@pytest.mark.parametrize("kind", ["dense", "sparse", "gaps"])
def test_blocks_fit_as_the_whole_does(kind, nothing_fits_a_task):
    data = oracle.planted((16, 12, 20), (3, 4, 3), 0.1)
    data = oracle.with_gaps(data, 0.3) if kind == "gaps" else data
    found = tt.tucker(in_blocks(data, kind == "sparse"), (3, 4, 3))
    assert found.residual == pytest.approx(tt.tucker(data, (3, 4, 3)).residual, rel=1e-3)


def test_the_same_model_everywhere(everywhere, nothing_fits_a_task):
    x = in_blocks(oracle.planted((16, 12, 20), (3, 4, 3), 0.1))
    first, *others = everywhere(lambda: tt.tucker(x, 3, max_iter=2))
    for other in others:
        np.testing.assert_array_equal(other.core, first.core)


def test_a_vast_sparse_tensor_costs_only_its_occupied_slices():
    data = oracle.planted((8, 9, 10), (2, 2, 2), 0.1)
    coords = np.indices(data.shape).reshape(3, -1) * np.array([[10**8], [10**8], [3 * 10**7]])
    model = tt.tucker(tt.Tensor.of(SparseBlock.of(coords, data.ravel(), (10**9,) * 3)), 2)
    assert [len(rows) for rows in model.loadings] == [8, 9, 10]
    assert model.residual * 1e27 == pytest.approx(oracle.residual(data, (2, 2, 2)) * data.size, rel=1e-3)


def test_flights_fit_as_their_dense_array_does(flights):
    days = flights.coarsen(np.append(np.arange(0, flights.shape[2], 24), flights.shape[2]))
    expected = oracle.residual(days.load().todense(), (4, 5, 3), sweeps=8)
    assert tt.tucker(days, (4, 5, 3)).residual == pytest.approx(expected, rel=1e-3)


def test_a_heavy_corner_is_not_missed_by_the_start():
    data = np.zeros((90, 90, 12))
    data[1:, 1:, 1:], data[0, 0, 0] = 1, 1000
    assert tt.tucker(data, 1).core.item() == pytest.approx(1000)


@pytest.mark.parametrize("share", [0.2, 0.8])
def test_missing_entries_are_recovered(share):
    truth = 5 + oracle.planted((30, 25, 20), (2, 3, 2))
    model = tt.tucker(oracle.with_gaps(truth, share), (3, 4, 3))
    np.testing.assert_allclose(oracle.rebuilt(model.core, model.factors), truth, atol=1e-3)


def test_land_is_not_fitted_as_zero_degrees(shared):
    data = tt.open_tensor(shared / "ersstv5_2010-2020.nc").load()[::4, ::2, ::3]
    model, zeroed = tt.tucker(data, 4), tt.tucker(np.nan_to_num(data), 4)
    own, theirs = (np.nanmean((data - oracle.rebuilt(m.core, m.factors)) ** 2) for m in (model, zeroed))
    assert model.residual == pytest.approx(own)
    assert own < theirs / 10


def test_small_variations_on_a_large_offset_are_kept():
    data = oracle.planted((20, 20, 20), (2, 2, 2), 0.01)
    assert tt.tucker(data + 1e7, 3).residual == pytest.approx(tt.tucker(data + 10, 3).residual, rel=0.01)


def test_a_rank_beyond_the_product_of_the_others_adds_nothing():
    data = oracle.planted((10, 10, 10), (3, 3, 3), 0.1, decay=2)
    model = tt.tucker(data, (1, 2, 5))
    assert model.ranks == (1, 2, 5)
    assert model.residual == pytest.approx(oracle.residual(data, (1, 2, 2)), rel=1e-3)


def test_no_tolerance_runs_every_sweep():
    assert tt.tucker(oracle.planted((8, 8, 8), (2, 2, 2)), 2, max_iter=7, tol=0).n_iter == 7


@pytest.mark.parametrize(
    ("data", "ranks", "error", "words"),
    [
        (np.ones((4, 5)), (2, 6), tt.ConfigError, "at most its 5"),
        (np.ones((4, 5)), (2, 2, 2), tt.ConfigError, "one for each mode"),
        (np.ones((4, 5)), (0, 1), tt.ConfigError, "whole number"),
        (np.ones((4, 5)), "2,2", tt.ConfigError, "whole number"),
        (sparse.COO([[0, 1], [0, 1]], [1.0, 2.0], (9, 9)), 3, tt.ConfigError, "only 2 of its slices"),
        (np.ones(4), 1, tt.DataError, "two modes"),
        (np.zeros((4, 5)), 1, tt.DataError, "no non-zero"),
        (np.full((4, 5), np.nan), 1, tt.DataError, "missing"),
        (np.full((4, 5), np.inf), 1, tt.DataError, "infinite"),
    ],
)
def test_what_cant_be_fitted_is_refused(data, ranks, error, words):
    with pytest.raises(error, match=words):
        tt.tucker(data, ranks)
