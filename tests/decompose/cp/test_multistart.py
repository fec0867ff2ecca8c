"""The short cuts of a fit, racing and compression, end where the plain way does."""

import dataclasses

import numpy as np
import pytest

import tensorthaw as tt
from tensorthaw.decompose.cp.compression import Compressed, Compression
from tensorthaw.decompose.cp.initialization import random_start
from tensorthaw.decompose.cp.multistart import best_of, fit_starts, refine
from tensorthaw.decompose.cp.problem import Problem
from tensorthaw.decompose.cp.view import run
from tensorthaw.kernels.algebra import simd
from tests.oracles import cp as oracle

pytestmark = pytest.mark.quick


def planted(shape, rank, noise):
    generator = np.random.default_rng(0)
    array = oracle.full([generator.exponential(size=(size, rank)) for size in shape])
    return array + generator.normal(0, noise * array.std(), shape)


@pytest.mark.parametrize("options", [{}, {"nonnegative": True}, {"loss": "poisson"}])
@pytest.mark.parametrize("rank", [3, 5])
def test_a_race_ends_as_well_as_its_starts_alone_and_sooner(options, rank):
    problem = Problem.of(
        oracle.stored(oracle.planted_counts(0, (15, 16, 17), 5, 5000)[0], "sparse"), **options
    )
    starts = [random_start(problem, rank, np.random.default_rng(seed)) for seed in range(4)]
    raced = run(problem, fit_starts(problem, starts, 300, 1e-8))
    alone = [run(problem, fit_starts(problem, [start], 300, 1e-8))[0] for start in starts]
    assert best_of(raced).loss == pytest.approx(best_of(alone).loss, abs=1e-6)
    assert sum({id(fit): fit.n_iter for fit in raced}.values()) < sum(fit.n_iter for fit in alone)


def test_stability_tells_planted_components_from_noise():
    assert tt.cp(planted((10, 11, 12), 2, 0.1), 2).stability.min() > 0.99
    assert tt.cp(np.random.default_rng(0).normal(size=(20, 20, 20)), 2).stability.min() < 0.7
    assert tt.cp(np.ones((3, 3)), 1, restarts=1).stability is None


@pytest.mark.parametrize("shape", [(70, 60, 80), (4, 300, 250), (25, 24, 23, 22)])
def test_a_compression_s_products_are_its_tensor_s(shape):
    array = planted(shape, 3, 0)
    operand = Compressed(Compression.of(tt.Tensor.of(array), 3, seed=0))
    factors = [simd.padded(np.random.default_rng(size).random((size, 3))) for size in shape]
    for mode in range(len(shape)):
        assert np.allclose(operand.mttkrp(factors, mode), oracle.mttkrp(array, factors, mode))


@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize(("dtype", "scale"), [("f8", 1), ("f4", 1), ("f8", 1e100), ("f8", 1e-100)])
def test_a_compressed_fit_ends_where_the_plain_one_does(nonnegative, dtype, scale, monkeypatch):
    array = (scale * planted((12, 150, 160), 3, 0.3)).astype(dtype)
    model = tt.cp(array, 3, nonnegative=nonnegative)
    monkeypatch.setattr(Compression, "of", lambda *_: None)
    plain = tt.cp(array.astype(float) / scale, 3, nonnegative=nonnegative)
    assert model.fit == pytest.approx(plain.fit, abs=1e-6)
    assert oracle.congruence(model.factors, plain.factors) > 0.9999
    assert scale != 1 or model.n_iter < plain.n_iter


def test_only_fits_near_the_best_are_polished():
    problem = Problem.of(tt.Tensor.of(planted((10, 11, 12), 2, 0.1)))
    [fit] = run(problem, fit_starts(problem, [random_start(problem, 2, np.random.default_rng(0))], 2, 0))
    near, far = (dataclasses.replace(fit, loss=fit.loss + gap) for gap in (1e-9, 1))
    found = run(problem, refine(problem, [far, fit, near, fit], 100, 1e-7))
    assert [it.converged for it in found] == [False, True, True, True]
    assert found[1] is found[3]


def test_a_compressed_fit_is_the_same_on_any_number_of_threads():
    array, models = planted((110, 100, 100), 3, 0.3), []
    for count in (1, 3):
        with tt.threads(count):
            models.append(tt.cp(array, 3))
    assert all(map(np.array_equal, models[0].factors, models[1].factors))
