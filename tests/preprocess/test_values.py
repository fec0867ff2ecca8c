import numpy as np
import pytest

import tensorthaw as tt
from tensorthaw.preprocess.values import ValueScale, value_scale
from tests.oracles import cp as oracle

pytestmark = pytest.mark.quick

SHAPE = (12, 14, 16)
DRAW = np.random.default_rng(0)
EVENTS = DRAW.poisson(0.2, SHAPE)
PAYMENTS = (EVENTS > 0) * DRAW.lognormal(8, 1, SHAPE)
CASES = {
    "ones": (1.0 * (EVENTS > 0), "counts"),
    "events": (EVENTS, "counts"),
    "counts with no zero": (1 + DRAW.poisson(20, SHAPE), "counts"),
    "counts with a long tail": (np.rint(DRAW.lognormal(4, 3, SHAPE)), "counts"),
    "cents": (np.rint(PAYMENTS), "amounts"),
    "payments": (PAYMENTS, "amounts"),
    "temperatures in tenths": (np.rint(DRAW.normal(230, 30, SHAPE)), "measurements"),
    "intensities": (DRAW.exponential(1, SHAPE), "measurements"),
    "intensities of any size": (DRAW.lognormal(0, 30, SHAPE), "measurements"),
    "ratings": (EVENTS * DRAW.choice([-1, 1], SHAPE), "measurements"),
}


@pytest.mark.parametrize("name", CASES)
def test_the_kind_and_unit_follow_the_values_alone(name):
    array, kind = CASES[name]
    plain = value_scale(tt.Tensor.of(array))
    assert plain.kind == kind
    assert plain.unit == 1 or kind != "counts"
    for form in oracle.FORMS:
        assert value_scale(oracle.stored(array.T[::-1], form)) == plain
    for factor in (0.01, np.pi, 1e-200, 1e200):
        scale = value_scale(tt.Tensor.of(array * factor))
        assert (scale.kind, scale.unit / factor) == (kind, pytest.approx(plain.unit))
    for stray in (0, 0.5, 1.5):
        changed = array.astype(float)
        changed.flat[np.flatnonzero(array)[7]] = stray
        scale = value_scale(tt.Tensor.of(changed))
        assert (scale.kind, scale.unit) == (kind, pytest.approx(plain.unit, rel=0.1))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_counts_in_another_unit_come_back_whole(dtype):
    x = tt.Tensor.of((CASES["counts with no zero"][0] / 100).astype(dtype))
    assert np.array_equal(value_scale(x).apply(x).load(), CASES["counts with no zero"][0])


@pytest.mark.parametrize("form", oracle.FORMS)
def test_a_sample_of_the_values_tells_the_same(form, monkeypatch):
    monkeypatch.setattr("tensorthaw.preprocess.values.SAMPLE", 200)
    assert value_scale(oracle.stored(EVENTS / 4, form)) == ValueScale("counts", 0.25)
    assert value_scale(oracle.stored(PAYMENTS, form)).unit == pytest.approx(np.exp(8), rel=0.3)
