"""The quick routes for large sparse tensors: products in float32, and a start from a sketch."""

import numpy as np
import pytest

import tensorthaw as tt
from tensorthaw.blocks import SparseBlock, layouts, products
from tensorthaw.blocks.memo import Memo
from tensorthaw.decompose.cp.sketch import sketch_entries
from tensorthaw.kernels.algebra import simd


@pytest.fixture(autouse=True)
def narrow_at_any_size(monkeypatch):
    monkeypatch.setattr(layouts, "_LEAST_NARROW", 0)
    monkeypatch.setattr(layouts, "_MAX_FIBRES", 1)


def groups(shape=(60, 50, 70), events=60_000, seed=0):
    random = np.random.default_rng(seed)
    weights = [random.gamma(0.3, size=(4, size)) for size in shape]
    coords = [
        np.concatenate([random.choice(len(row), events // 4, p=row / row.sum()) for row in mode])
        for mode in weights
    ]
    return SparseBlock.of(coords, np.ones(events), shape)


@pytest.mark.parametrize("unit", [1, 1e-70, 1e70])
def test_float32_products_have_six_digits_in_any_unit(unit):
    block, random = groups().apply(lambda values, _: values * unit), np.random.default_rng(1)
    factors = [random.normal(size=(size, 4)) * [1, 1e50, 1e-50, 0] for size in block.shape]
    expected = np.einsum("ijk,ir,kr->jr", block.to_dense(), factors[0], factors[2])
    found = products.mttkrp(block, list(map(simd.padded, factors)), 1, Memo(), "float32")
    assert (np.abs(found - expected) <= 1e-6 * np.abs(expected).max(axis=0)).all()
    assert not np.allclose(found, expected, rtol=1e-12, atol=0)


def test_float32_costs_no_accuracy_where_the_fit_is_exact():
    random = np.random.default_rng(2)
    factors = [random.random((size, 4)) * (random.random((size, 4)) < 0.4) for size in (40, 45, 50)]
    dense = np.einsum("ir,jr,kr->ijk", *factors)
    block = SparseBlock.of(np.nonzero(dense), dense[dense != 0], dense.shape)
    assert tt.cp(tt.Tensor.of(block), 4, tol=1e-12).fit > 1 - 1e-6


def test_a_sketch_is_the_tensor_on_average_and_keeps_its_largest_entries():
    x = tt.Tensor.of(block := groups((12, 10, 14), 6000))
    sketches = [sketch_entries(x, x.nnz // 4, seed) for seed in range(200)]
    assert np.mean([it.nnz for it in sketches]) == pytest.approx(x.nnz / 4, rel=0.1)
    dense, drawn = block.to_dense(), np.array([it.block().to_dense() for it in sketches])
    assert np.sum((drawn.mean(axis=0) - dense) ** 2) == pytest.approx(drawn.var(axis=0).sum() / 200, rel=0.2)
    assert (drawn.reshape(200, -1)[:, dense.argmax()] == dense.max()).all()


def test_a_fit_from_a_sketch_is_as_good():
    x = tt.Tensor.of(groups())
    whole = tt.cp(x, 4)
    with tt.config(task_bytes=x.source.nbytes // 2):
        quick = tt.cp(x, 4)
    assert quick.fit == pytest.approx(whole.fit, abs=1e-6)
    assert quick.n_iter < 15


def test_one_sweep_after_a_sketch_sorts_nothing_and_knows_its_fit(monkeypatch):
    block = groups()
    block = SparseBlock(block.coords * [[2], [1], [1]], block.values, (120, *block.shape[1:]))
    monkeypatch.setattr(layouts, "_LEAST_PIECE", 2**10)
    monkeypatch.setattr(layouts, "_PIECE_ENTRIES_A_ROW", 1)
    with tt.config(task_bytes=block.nbytes // 2):
        model = tt.cp(tt.Tensor.of(block), 4, restarts=1, max_iter=1)
    dense = block.to_dense()
    error = dense - np.einsum("r,ir,jr,kr->ijk", model.weights, *model.factors)
    assert model.fit == pytest.approx(1 - np.linalg.norm(error) / np.linalg.norm(dense), abs=1e-12)
    assert model.fit > 0.99 * tt.cp(dense, 4).fit
    assert all(map(np.array_equal, model.occupied, block.occupied()))
    assert block not in products._layouts
