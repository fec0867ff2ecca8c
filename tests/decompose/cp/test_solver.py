"""The steps that searches take, against sums over every cell."""

import pickle

import numpy as np
import pytest

import tensorthaw as tt
from tensorthaw.blocks import DenseBlock, products
from tensorthaw.decompose.cp.solver import Solver

pytestmark = pytest.mark.quick

SHAPE = (6, 5, 4, 7)
EXPOSURES = [(4, 7), (7,), (5, 1, 1), (), (6, 1, 4, 7)]


def full(factors):
    return np.einsum("ar,br,cr,dr->abcdr", *factors)


def case(exposure_shape, rank=3, seed=0):
    generator = np.random.default_rng(seed)
    factors = [generator.exponential(size=(size, rank)) for size in SHAPE]
    exposure = generator.uniform(0.5, 3, exposure_shape)
    if exposure.ndim:
        exposure.flat[1] = 0
    counts = generator.poisson(full(factors).sum(-1) * np.where(exposure > 0, exposure, 1)).astype(float)
    counts[2] = 0
    return counts, exposure, factors


def sparse(array):
    return tt.Tensor.of(DenseBlock.of(array).to_sparse())


@pytest.mark.parametrize("rank", [1, 11])
@pytest.mark.parametrize("exposure_shape", EXPOSURES)
def test_the_e_step_shares_each_value_by_the_components_rates(exposure_shape, rank):
    values, exposure, factors = case(exposure_shape, rank)
    solver = pickle.loads(pickle.dumps(Solver.of(sparse(values), exposure=exposure)))
    counts, likelihood = solver.expected_counts(factors)
    parts, seen = full(factors), values * (exposure > 0)
    shares = parts * (seen / parts.sum(-1))[..., None]
    for mode, found in enumerate(counts):
        np.testing.assert_allclose(found, shares.sum(tuple({0, 1, 2, 3} - {mode})))
    assert likelihood == pytest.approx(np.sum(seen * np.log(parts.sum(-1)) - exposure * parts.sum(-1)))
    cells = np.array(np.nonzero(values))
    np.testing.assert_allclose(products.predict(factors, cells), parts.sum(-1)[tuple(cells)])


def test_the_m_step_keeps_the_totals_and_a_prior_leaves_no_rate_at_zero():
    values, exposure, factors = case((4, 7))
    exposure[:, 3] = 0
    solver = Solver.of(sparse(values), exposure=exposure)
    counts, likelihood = solver.expected_counts(factors)
    exact = solver.factors_from(counts)
    np.testing.assert_allclose((full(exact) * exposure[..., None]).sum((0, 1, 2)), counts[3], atol=1e-8)
    np.testing.assert_allclose(exact[0].sum(0), 1)
    assert solver.expected_counts(exact)[1] > likelihood
    shrunk = solver.factors_from(counts, prior=(0.5, 0.5, 2, 1))
    assert shrunk[0][2].min() > 1e-5
    assert np.all((shrunk[3].min(0) < shrunk[3][3]) & (shrunk[3][3] < shrunk[3].max(0)))


@pytest.mark.parametrize("loss", ["gaussian", "poisson"])
@pytest.mark.parametrize("exposure_shape", EXPOSURES)
def test_sweeps_find_the_rates_behind_an_exposure(loss, exposure_shape):
    _, exposure, factors = case(exposure_shape, 2)
    rates = full(factors).sum(-1)
    solver = Solver.of(tt.Tensor.of(rates * exposure + 99.0 * (exposure == 0)), loss, exposure)
    start = solver.random_start(2, np.random.default_rng(1))
    start[0] = factors[0]
    found = solver.sweeps(start, 500, 1e-12, fixed_modes=[0])
    np.testing.assert_array_equal(found.factors[0], factors[0])
    np.testing.assert_allclose(full(found.factors).sum(-1) * exposure, rates * exposure, atol=2e-3)
    model = solver.model(found.factors)
    assert model.fit > 0.9999
    assert model.objective == pytest.approx(0, abs=1e-4)
