"""Exposures, fixed modes and priors in `cp`."""

import numpy as np
import pytest

import tensorthaw as tt
from tensorthaw.axes import Labels, Steps
from tests.oracles import cp as oracle

pytestmark = pytest.mark.quick

SHAPE = (9, 8, 12)
GENERATOR = np.random.default_rng(0)
FACTORS = [GENERATOR.exponential(size=(size, 2)) for size in SHAPE]
RATES = oracle.full(FACTORS)
EXPOSURE = GENERATOR.uniform(0.5, 4, SHAPE[1:]) * (GENERATOR.random(SHAPE[1:]) > 0.2)
COUNTS = GENERATOR.poisson(RATES * (EXPOSURE + 9 * (EXPOSURE == 0))).astype(float)
CELLS = np.ogrid[tuple(map(slice, SHAPE))]


def deviance(loss, values, rates):
    seen = (EXPOSURE > 0) & ~np.isnan(values)
    values, means, exposure = values[seen], (rates * EXPOSURE)[seen], np.broadcast_to(EXPOSURE, SHAPE)[seen]
    if loss == "gaussian":
        return np.sum((values - means) ** 2 / exposure)
    return 2 * np.sum(values * np.log(np.maximum(values, 1e-300) / means) - values + means)


@pytest.mark.parametrize("loss", ["gaussian", "poisson"])
@pytest.mark.parametrize(
    ("form", "missing"),
    [("dense", 0), ("sparse slabs", 0), ("dense blocks", 0), ("dense", 0.1), ("dense blocks", 0.1)],
)
def test_an_exposed_fit_minimises_the_weighted_loss_at_any_size(loss, form, missing):
    values = np.where(np.random.default_rng(1).random(SHAPE) < missing, np.nan, COUNTS)
    model = tt.cp(oracle.stored(values, form), 2, loss=loss, exposure=EXPOSURE, restarts=1, tol=1e-5)
    assert model.objective == pytest.approx(deviance(loss, values, model.predict(CELLS)))
    assert model.objective < deviance(loss, values, RATES)
    assert oracle.congruence(model.factors, FACTORS) > 0.97


@pytest.mark.parametrize("loss", ["gaussian", "poisson"])
def test_a_sample_of_slices_takes_its_part_of_the_exposure(loss):
    whole = tt.cp(COUNTS, 2, loss=loss, exposure=EXPOSURE)
    tt.config(task_bytes=COUNTS.nbytes - 1)
    assert tt.cp(COUNTS, 2, loss=loss, exposure=EXPOSURE).objective == pytest.approx(
        whole.objective, rel=1e-4
    )


@pytest.mark.parametrize("options", [{}, {"loss": "poisson"}, {"loss": "poisson", "transform": "log1p"}])
def test_an_exposure_of_zero_is_a_missing_entry(options):
    hidden = tt.cp(COUNTS, 2, exposure=EXPOSURE > 0, **options)
    missing = tt.cp(np.where(EXPOSURE > 0, COUNTS, np.nan), 2, **options)
    assert (hidden.fit, hidden.objective) == pytest.approx((missing.fit, missing.objective), rel=1e-4)


@pytest.mark.parametrize("loss", ["gaussian", "poisson", "negative_binomial"])
@pytest.mark.parametrize("fixed", [[0], [2], [0, 1], [1, 2]])
def test_fixed_modes_keep_their_factors_and_their_order(loss, fixed):
    init = [factor if k in fixed else None for k, factor in enumerate(FACTORS)]
    model = tt.cp(RATES, 2, loss=loss, init=init, fixed_modes=fixed, restarts=2, tol=1e-10)
    for k in fixed:
        np.testing.assert_allclose(model.factors[k], FACTORS[k] / np.linalg.norm(FACTORS[k], axis=0))
    assert model.fit > 0.999


def test_new_slices_are_fitted_under_an_old_model_s_labels():
    def labelled(values, names="abcdefghi"):
        axes = [Labels("who", np.array(list(names))), Steps("what", 8), Steps("time", values.shape[2])]
        return tt.Tensor.of(values, axes)

    old, new = tt.cp(labelled(RATES), 2, loss="poisson"), COUNTS[:, :, :3].copy()
    new[0] = 0
    options = {"loss": "poisson", "init": old, "fixed_modes": ["who", "what"]}
    model = tt.cp(labelled(new), 2, **options)
    np.testing.assert_allclose(model.factors[0], old.factors[0])
    np.testing.assert_allclose(model.predict(np.ogrid[:9, :8, :3]).sum((0, 1)), new.sum((0, 1)))
    with pytest.raises(tt.ConfigError, match="other labels"):
        tt.cp(labelled(new, "bacdefghi"), 2, **options)


def test_a_prior_keeps_rates_above_zero():
    groups = np.kron(np.eye(2), np.full((4, 4), 5.0))
    plain, shrunk = (tt.cp(groups, 2, loss="poisson", prior=prior).predict([0, 7]) for prior in (0, 1))
    assert plain < 1e-6 < 0.01 < shrunk < 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"exposure": np.ones(9)}, "broadcast"),
        ({"exposure": np.ones((1, 1, 1, 1))}, "broadcast"),
        ({"exposure": -1}, "at least 0"),
        ({"exposure": np.nan}, "finite"),
        ({"exposure": "days"}, "numbers"),
        ({"exposure": 0}, "no non-zero"),
        ({"fixed_modes": [0]}, "needs init"),
        ({"fixed_modes": [0, 1, -1], "init": FACTORS}, "nothing to fit"),
        ({"fixed_modes": 1, "init": [FACTORS[0], None, None]}, "don't fit"),
        ({"fixed_modes": 0, "init": [-FACTORS[0], None, None], "loss": "poisson"}, "negative"),
        ({"init": "random"}, "CP model"),
        ({"init": [FACTORS[0], None, None]}, "don't fit"),
        ({"prior": 1}, "loss of counts"),
        ({"prior": -1, "loss": "poisson"}, "at least 0"),
    ],
)
def test_wrong_options_are_named(options, message):
    with pytest.raises((tt.ConfigError, tt.DataError), match=message):
        tt.cp(COUNTS, 2, **options)
