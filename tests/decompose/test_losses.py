from dataclasses import dataclass

import numpy as np
import pytest
from scipy.stats import nbinom

import tensorthaw as tt
from tensorthaw.decompose.losses import Gaussian, Loss, NegativeBinomial, Poisson
from tests.oracles import cp as oracle

SHAPE = (14, 15, 16)
FACTORS = [np.random.default_rng(size).gamma(0.7, 1.3, (size, 2)) + 0.01 for size in SHAPE]
MEANS = oracle.full(FACTORS)
CELLS = np.ogrid[tuple(map(slice, SHAPE))]


def bursty(dispersion, exposure=1.0):
    draw = np.random.default_rng(0).negative_binomial
    return draw(MEANS * exposure / dispersion, 1 / (1 + dispersion)).astype(float)


@dataclass(frozen=True)
class Huber(Loss):
    name, degree = "huber", 2

    def deviance(self, values, means):
        sizes = np.abs(values - means)
        return np.where(sizes < 1, sizes**2, 2 * sizes - 1)

    def weights(self, values, means):
        return 1 / np.maximum(np.abs(values - means), 1)


class PlainPoisson(Loss):
    name, nonnegative, deviance = "plain", True, Poisson().deviance

    def weights(self, values, means):
        return 1 / means


@pytest.mark.parametrize("loss", [Gaussian(), Poisson(), NegativeBinomial(3.0), NegativeBinomial(0)])
def test_the_weights_give_the_deviance_s_derivative(loss):
    values, means = np.array([0, 1.0, 2, 40]), np.array([0.3, 2.5, 0.01, 7])
    slopes = (loss.deviance(values, means * (1 + 1e-6)) - loss.deviance(values, means)) / (1e-6 * means)
    np.testing.assert_allclose(2 * (means - values) * loss.weights(values, means), slopes, rtol=1e-4)


def test_the_negative_binomial_deviance_is_scipy_s():
    values, means = np.array([0, 1.0, 2, 40]), np.array([0.3, 2.5, 0.01, 7])
    logs = nbinom.logpmf(values, np.array([np.maximum(values, 1e-300), means]) / 3, 1 / 4)
    np.testing.assert_allclose(NegativeBinomial(3.0).deviance(values, means), 2 * (logs[0] - logs[1]))


@pytest.mark.parametrize("form", ["dense", "sparse slabs", "dense blocks"])
def test_bursts_are_measured_and_mislead_the_fit_less(form):
    exposure = np.linspace(1, 3, SHAPE[-1])
    counts = bursty(20, exposure)
    poisson = tt.cp(counts, 2, loss="poisson", exposure=exposure)
    model = tt.cp(
        oracle.stored(counts, form), 2, loss="negative_binomial", exposure=exposure, restarts=1, tol=1e-5
    )
    assert model.dispersion == pytest.approx(20, rel=0.3)
    found = model.predict(CELLS)
    assert model.objective == pytest.approx(
        NegativeBinomial(model.dispersion).deviance(counts, found * exposure).sum()
    )
    assert Poisson().deviance(MEANS, found).sum() < Poisson().deviance(MEANS, poisson.predict(CELLS)).sum()


def test_poisson_counts_have_no_dispersion():
    counts = np.random.default_rng(0).poisson(MEANS)
    assert tt.cp(counts, 2, loss="negative_binomial").dispersion < 0.05


def test_the_rank_of_bursty_counts():
    assert tt.select_rank(bursty(4), 4, loss="negative_binomial").rank == 2


@pytest.mark.parametrize("form", ["dense", "sparse slabs", "dense blocks"])
def test_a_loss_from_its_deviance_and_weights_alone_reaches_the_specialised_fit(form):
    counts, exposure = np.random.default_rng(0).poisson(MEANS).astype(float), np.arange(SHAPE[-1]) % 3
    expected = tt.cp(counts, 2, loss="poisson", exposure=exposure)
    model = tt.cp(
        oracle.stored(counts, form), 2, loss=PlainPoisson(), exposure=exposure, restarts=1, tol=1e-6
    )
    assert (model.loss, model.objective) == ("plain", pytest.approx(expected.objective, rel=1e-3))


def test_a_robust_loss_of_signed_data_ignores_outliers():
    generator = np.random.default_rng(0)
    factors = [generator.normal(size=(size, 2)) for size in SHAPE]
    values = oracle.full(factors) + generator.choice([0, 60, -60, np.nan], SHAPE, p=[0.9, 0.025, 0.025, 0.05])
    assert oracle.congruence(tt.cp(values, 2, loss=Huber()).factors, factors) > 0.99
    assert oracle.congruence(tt.cp(values, 2).factors, factors) < 0.9


def test_a_value_outside_a_loss_s_domain_is_named():
    class Logarithmic(Loss):
        name, nonnegative = "logarithmic", True

        def deviance(self, values, means):
            return 2 * (values / means - np.log(values / means) - 1)

        def weights(self, values, means):
            return 1 / means**2

    with pytest.raises(tt.DataError, match="no finite deviance for the value 0"):
        tt.cp(np.array([[1.0, 2], [3, 0]]), 1, loss=Logarithmic())
