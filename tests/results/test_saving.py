import warnings

import numpy as np
import pytest
import xarray as xr

from tensorthaw.axes import Calendar, Labels, Steps
from tensorthaw.model import CPModel
from tensorthaw.partition import Partition
from tensorthaw.report.tables import write_table
from tensorthaw.resolution import Resolution
from tensorthaw.results.models import read_model, read_windows, save_model, save_windows
from tests.oracles.jobs import read_csv

pytestmark = pytest.mark.quick


def model_on(*axes, occupied=None):
    occupied = occupied or [np.arange(len(axis)) for axis in axes]
    rng = np.random.default_rng(0)
    loadings = tuple(rng.random((len(rows), 2)) for rows in occupied)
    return CPModel(axes, tuple(occupied), loadings, np.array([2.0, 1.0]), 0.5, 1.0, 3, True)


def opened(path):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return xr.open_zarr(path, chunks=None).load()


@pytest.mark.parametrize("dtype", [object, str, np.dtypes.StringDType()], ids=str)
def test_xarray_opens_a_model_with_its_labels(tmp_path, dtype):
    labels = ["007", "NA", "=1+1", "São Paulo"]
    model = model_on(Labels("who", np.array(labels, dtype)), Calendar("time", 3, 19_000, Resolution(1, "d")))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        save_model(tmp_path, model)
    saved = opened(tmp_path / "model.zarr")
    assert saved.who.values.tolist() == labels
    assert saved.factor_who.sel(who="NA", component=2) == model.factors[0][1, 1]
    np.testing.assert_array_equal(saved.time, model.axes[1][:])
    np.testing.assert_array_equal(saved.weights, model.weights)
    assert [float(row["component_1"]) for row in read_csv(tmp_path / "factor_who.csv")] == list(
        model.factors[0][:, 0]
    )


@pytest.mark.parametrize("dtype", ["M8[D]", "M8[ms]", "M8[ns]", "m8[h]", "m8[us]", "f4", "i2", "bool"])
def test_labels_of_any_type_read_back_the_same_with_xarray_and_without(tmp_path, dtype):
    labels = np.array([0, 20_000]).astype(dtype)
    save_model(tmp_path, model_on(Labels("a", labels), Steps("b", 2)))
    np.testing.assert_array_equal(opened(tmp_path / "model.zarr").a, labels)
    np.testing.assert_array_equal(read_model(tmp_path).axes[0][:], labels)


def test_a_vast_mode_has_rows_for_its_occupied_slices_only(tmp_path):
    time = Calendar("time", 3 * 10**8, 10**9, Resolution(1, "s"))
    save_model(
        tmp_path, model_on(Steps("a", 3), time, occupied=[np.array([0, 2]), np.array([5, 3 * 10**8 - 1])])
    )
    saved = opened(tmp_path / "model.zarr")
    assert saved.time_index.values.tolist() == [5, 3 * 10**8 - 1]
    assert saved.factor_a.shape == (3, 2)
    assert not saved.factor_a[1].any()


def test_any_names_of_modes_stay_inside_the_folder_and_apart(tmp_path):
    names = ["../up", "weights", "a", "A", "a_index", "factor_a", "component", "", "two words"]
    save_model(tmp_path, model_on(*(Steps(name, 2) for name in names)))
    saved = opened(tmp_path / "model.zarr")
    assert saved.attrs["modes"] == names
    assert len({path.name.lower() for path in tmp_path.glob("factor_*.csv")}) == len(names)
    assert len(saved.data_vars) == len(names) + 1


def test_windows_have_real_times_across_a_change_of_clocks(tmp_path):
    step, zone = Resolution(1, "d"), "America/New_York"
    first = int(step.ticks(np.array(["2013-03-09T12:00"], "M8[s]"), zone)[0])
    axis = Calendar("time", 5, first, step, zone).coarsen(Partition([0, 2, 5]))
    save_windows(tmp_path / "windows", axis, np.array([1.0, 2.0]), axis.partition.edges)
    assert [(row["start"], row["end"], row["slices"]) for row in read_csv(tmp_path / "windows.csv")] == [
        ("2013-03-09T00:00:00-05:00", "2013-03-11T00:00:00-04:00", "2"),
        ("2013-03-11T00:00:00-04:00", "2013-03-14T00:00:00-04:00", "3"),
    ]
    assert opened(tmp_path / "windows.zarr").end[-1] == np.datetime64("2013-03-14T04:00")
    assert read_windows(tmp_path / "windows", "edges").tolist() == [0, 2, 5]


def test_no_cell_is_a_formula_and_numbers_stay_numbers(tmp_path):
    labels = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "-5", 'a,"b"\nc']
    write_table(tmp_path / "t.csv", {"=name": np.array(labels, object), "value": -np.arange(1.0, 9)})
    rows = read_csv(tmp_path / "t.csv")
    assert [row["'=name"] for row in rows] == [f"'{label}" for label in labels[:6]] + labels[6:]
    assert rows[0]["value"] == "-1"
