"""The diagnostics of CP results, and non-negativity by the name of a mode."""

import pickle

import numpy as np
import pytest

import tensorthaw as tt
from tensorthaw.decompose.cp import checks


@pytest.fixture(scope="module")
def values():
    rng = np.random.default_rng(0)
    factors = [rng.normal(size=(size, 3)) for size in (14, 30, 12)]
    return np.einsum("ir,jr,kr->ijk", *factors) + 0.2 * rng.normal(size=(14, 30, 12))


def test_a_spare_component_fails_both_diagnostics(values):
    right, over = tt.cp(values, 3), tt.cp(values, 5, tol=1e-5)
    assert right.corcondia == pytest.approx(tt.corcondia(values, right))
    assert right.corcondia > 95
    assert right.split_half.min() > 0.97
    assert over.split_half.min() < 0.7
    np.testing.assert_array_equal(
        over.reordered(range(4, -1, -1), (1, 2, 3, 4, 5)).split_half, over.split_half[::-1]
    )


def test_they_cost_nothing_until_read_and_a_pickle_holds_no_data(values, monkeypatch):
    monkeypatch.setattr(checks, "_sampled", None)
    model = tt.cp(values, 3)
    assert len(pickle.dumps(model)) < values.nbytes / 4


def test_counts_with_an_exposure_and_large_tensors_have_them():
    rng = np.random.default_rng(0)
    exposure = rng.integers(1, 6, 40)
    counts = rng.poisson(
        np.einsum("ir,jr,kr->ijk", *(rng.gamma(1, 1, (n, 2)) for n in (20, 30, 40))) * exposure
    )
    with tt.config(task_bytes=10**5, block_bytes=5 * 10**4):
        model = tt.cp(
            tt.open_tensor(counts).sel(), 2, loss="poisson", exposure=exposure, restarts=1, tol=1e-5
        )
        assert model.corcondia > 95
        assert model.split_half.min() > 0.95


def test_modes_are_kept_nonnegative_by_name(values):
    named, flagged = (tt.cp(values, 2, nonnegative=it, tol=1e-4) for it in ("mode_1", [False, True, False]))
    assert named.factors[1].min() >= 0 > named.factors[0].min()
    np.testing.assert_array_equal(named.weights, flagged.weights)
    with pytest.raises(tt.ConfigError, match="mode_0, mode_1, mode_2"):
        tt.cp(values, 2, nonnegative=["time"])
