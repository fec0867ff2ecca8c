"""Dense stores as the first release wrote them. Every version must read them as they are."""

import numpy as np
import pytest
import xarray as xr

import tensorthaw as tt
from tests.conftest import ROOT

pytestmark = pytest.mark.quick

STORES = ROOT / "tests" / "fixtures" / "format-1"
COORDS = {"who": ["zoé", "007", "bob"], "day": np.arange("2020-01-01", "2020-02-10", dtype="M8[D]")}
STEPS = np.arange(3 * 4 * 40).reshape(3, 4, 40)
# Whole numbers are stored compressed, and values like noise as they are.
VALUES = {
    "dense-compressed": (STEPS % 7).astype("i4"),
    "dense-plain": np.where(STEPS == 5, np.nan, 1 / (STEPS + 0.3)),
}


def labelled(name):
    return xr.DataArray(VALUES[name], COORDS, ("who", "depth", "day"))


@pytest.mark.parametrize("name", VALUES)
def test_a_dense_store_opens_whole(name):
    x = tt.open_tensor(STORES / name)
    assert (x.dims, x.load().dtype) == (labelled(name).dims, VALUES[name].dtype)
    np.testing.assert_array_equal(x.load(), VALUES[name])
    assert x.sum() == pytest.approx(np.nansum(VALUES[name]))
    for dim, labels in COORDS.items():
        np.testing.assert_array_equal(x.coords[dim], labels)
