import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensorly.tenalg import multi_mode_dot

import tensorthaw as tt
from tensorthaw import engine
from tensorthaw.blocks import layouts, unfoldings
from tensorthaw.decompose.cp import observed
from tensorthaw.decompose.cp.fitters import updates
from tensorthaw.decompose.operands.operand import Operand
from tensorthaw.kernels.algebra import simd, sparse
from tests.conftest import ROOT
from tests.oracles import cp as oracle


@st.composite
def cases(draw):
    shape = draw(st.lists(st.integers(1, 9), min_size=2, max_size=4))
    generator = np.random.default_rng(draw(st.integers(0, 2**32)))
    array = generator.exponential(size=shape) * (generator.random(shape) < draw(st.sampled_from([0.1, 0.9])))
    rank = draw(st.sampled_from([1, 3, 7]))
    return array, [generator.exponential(size=(size, rank)) for size in shape]


@pytest.mark.parametrize("form", oracle.FORMS)
@given(cases())
def test_products_equal_the_dense_formulas(form, case):
    array, factors = case
    operand, rank = Operand(oracle.stored(array, form)), factors[0].shape[1]
    tables, model = [simd.padded(factor) for factor in factors], oracle.full(factors)
    matrices = [np.ascontiguousarray(factor[:, : 1 + k]) for k, factor in enumerate(factors)]
    for mode in range(array.ndim):
        assert np.allclose(operand.mttkrp(tables, mode)[:, :rank], oracle.mttkrp(array, factors, mode))
        *_, ratios, logs = operand.ratio_mttkrps(tables, range(mode + 1), logs=True)
        assert np.allclose(ratios[:, :rank], oracle.mttkrp(array / model, factors, mode))
        assert np.isclose(logs, np.sum(array[array > 0] * np.log((array / model)[array > 0])))
    for keep in (*range(array.ndim), None):
        expected = multi_mode_dot(array, matrices, skip=keep, transpose=True)
        assert np.allclose(operand.ttm(matrices, keep), expected)


@pytest.mark.parametrize(("density", "layout"), [(0.02, layouts.Flat), (0.5, layouts.Fibred)])
def test_a_changed_factor_is_never_served_from_the_memo(density, layout):
    generator = np.random.default_rng(0)
    array = 1.0 * (generator.random((6, 40, 7)) < density)
    x = oracle.stored(array, "sparse")
    assert isinstance(layouts.arranged(x.block().coords, x.block().values, x.shape), layout)
    operand, tables = Operand(x), [simd.padded(generator.random((size, 4))) for size in array.shape]
    for changed, mode in generator.integers(0, 3, (30, 2)):
        tables[changed] = simd.padded(generator.random((array.shape[changed], 4)))
        assert np.allclose(operand.mttkrp(tables, mode), oracle.mttkrp(array, tables, mode))


@pytest.mark.parametrize(("form", "rank"), [("dense", 12), ("dense", 32), ("sparse", 12)])
def test_threads_change_no_bit(form, rank, monkeypatch):
    monkeypatch.setattr(layouts, "_WORK_A_THREAD", 2**16)
    generator = np.random.default_rng(1)
    array = generator.random((130, 140, 150)) * (generator.random((130, 140, 150)) < 0.05)
    x, tables = oracle.stored(array, form), [simd.padded(generator.random((n, rank))) for n in array.shape]
    for mode in range(3):
        results = []
        for count in (1, 3):
            with tt.threads(count), engine.serial_blas:  # as every solver holds it
                results.append(Operand(x).mttkrp(tables, mode))
        assert np.array_equal(*results)
        assert np.allclose(results[0], oracle.mttkrp(array, tables, mode))


def test_logs_are_accurate_over_the_whole_range():
    values = np.concatenate([10.0 ** np.linspace(-300, 300, 9999), np.linspace(0.5, 2, 9999)])
    logs = values.copy()
    sparse.take_logs(logs)
    assert np.allclose(logs, np.log(values), rtol=1e-13, atol=1e-13)


def test_kernels_are_right_on_a_processor_without_vector_extensions(tmp_path):
    program = """
import numpy as np
from tensorthaw.decompose.operands.operand import Operand
from tensorthaw.kernels.algebra import simd
from tests.oracles import cp as oracle
generator = np.random.default_rng(0)
array = generator.poisson(0.2, (9, 10, 11)).astype(float)
factors = [simd.padded(generator.random((size, 24))) for size in array.shape]
operand = Operand(oracle.stored(array, "sparse"))
assert np.allclose(operand.mttkrp(factors, 1), oracle.mttkrp(array, factors, 1))
ratios = array / oracle.full(factors)
assert np.allclose(operand.ratio_mttkrps(factors, [1])[0], oracle.mttkrp(ratios, factors, 1))
"""
    settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", program], env=os.environ | settings, cwd=ROOT, capture_output=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2", ">f8"])
@pytest.mark.parametrize("shape", [(3, 5), (2101, 7), (7, 2101), (70, 512), (70, 1030)])
def test_a_matrix_in_either_order_and_any_type_is_multiplied_in_float64(dtype, shape, monkeypatch):
    monkeypatch.setattr(unfoldings, "_PIECE", 5000)
    generator = np.random.default_rng(0)
    matrix = generator.normal(0, 99, shape).astype(dtype)
    for rank in (3, 23, 33):
        table = simd.padded(generator.normal(size=(shape[1], rank)))
        for laid in (matrix, np.asfortranarray(matrix), np.repeat(matrix, 2, axis=1)[:, ::2]):
            assert np.allclose(unfoldings.times(laid, table, rank), matrix.astype(float) @ table, 1e-12, 1e-9)


@pytest.mark.parametrize("order", ["C", "F"])
def test_large_dense_mode_products_equal_the_formula(order):
    generator = np.random.default_rng(0)
    array = np.asarray(generator.random((60, 70, 65)), order=order)
    matrices = [generator.random(shape) for shape in ((60, 3), (70, 5), (65, 26))]
    for keep in (0, 1, 2, None):
        expected = multi_mode_dot(array, matrices, skip=keep, transpose=True)
        assert np.allclose(Operand(tt.Tensor.of(array)).ttm(matrices, keep), expected)


@pytest.mark.parametrize("nonnegative", [False, True])
def test_a_long_factor_is_updated_in_pieces_as_it_is_whole(nonnegative, monkeypatch):
    array = np.random.default_rng(0).random((5, 6, 300))
    options = {"nonnegative": nonnegative, "max_iter": 4, "tol": 0}
    whole = tt.cp(array, 3, **options)
    for module in (updates, observed):
        monkeypatch.setattr(module, "LONG", 200)
    assert all(map(np.allclose, tt.cp(array, 3, **options).factors, whole.factors))
