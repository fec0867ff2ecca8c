import dask.array as da
import numpy as np
import pandas as pd
import pytest
import sparse
import xarray as xr
import zarr
from zarr.storage import LocalStore

import tensorthaw as tt
from tensorthaw.axes import Calendar, Labels
from tests.oracles.arrays import Counting, sample, values

pytestmark = pytest.mark.filterwarnings(
    "ignore:Consolidated metadata", "ignore:The data type", "ignore:Variable time has"
)


@pytest.mark.parametrize(
    ("file", "shape", "missing", "extremes"),
    [
        ("ersstv5_2010-2020.nc", (128, 89, 180), 644_096, (-1.8, 34.103)),
        ("pacific_sst_ndjfm_anom.nc", (50, 18, 30), 4_500, (-2.333, 4.315)),
        ("amino.npy", (5, 201, 61), 0, (-6.204, 938.499)),
    ],
)
def test_real_files(shared, file, shape, missing, extremes):
    x = tt.open_tensor(shared / file)
    assert (x.shape, x.summary.missing) == (shape, missing)
    assert (x.summary.minimum, x.summary.maximum) == pytest.approx(extremes, abs=1e-3)


def test_netcdf_labels(shared):
    x = tt.open_tensor(shared / "ersstv5_2010-2020.nc", variable="sst")
    assert x.dims == ("time", "lat", "lon")
    assert x.coords["time"][-1] == np.datetime64("2020-08-01")
    assert x.coords["lat"][0] == 88


def test_the_project_s_other_formats(shared, flights):
    assert tt.open_tensor(shared / "tns/splatt_comment_small.tns").sum() == 21
    assert tt.open_tensor(flights) is flights
    assert tt.open_tensor(flights.source.store).shape == (16, 105, 8_755)
    assert tt.open_tensor("package://tensorly/datasets/data/Indian_pines_corrected.npy").shape == (
        145,
        145,
        200,
    )


@pytest.fixture(params=["v2", "v3", "netcdf", "memory"])
def saved(request, tmp_path):
    def save(dataset):
        if request.param == "netcdf":
            dataset.to_netcdf(tmp_path / "x.nc")
            return tmp_path / "x.nc"
        if request.param != "memory":
            dataset.to_zarr(tmp_path / "x", zarr_format=int(request.param[1]))
            return tmp_path / "x"
        return dataset

    return save


def test_labels_bounds_and_choices(saved):
    time = pd.date_range("2021-03-01", periods=4, freq="6h")
    dataset = xr.Dataset(
        {"rain": (("site", "time"), values((2, 4))), "edges": (("time", "side"), np.ones((4, 2))), "crs": 0},
        {"site": ["a", "bb"], "time": ("time", time, {"bounds": "edges"}), "height": ("site", [1.0, 2.0])},
    )
    x = tt.open_tensor(saved(dataset))
    assert x.dims == ("site", "time")
    assert list(x.coords["site"]) == ["a", "bb"]
    assert str(x.axes[1].resolution) == "6h"
    np.testing.assert_array_equal(x.coords["time"], time)


def test_a_choice_is_listed(saved):
    source = saved(xr.Dataset({"rain": ("t", [1.0, 2.0]), "wind": ("t", [3.0, 4.0])}))
    assert tt.open_tensor(source, variable="wind").sum() == 7
    with pytest.raises(tt.ConfigError, match="'rain', 'wind'"):
        tt.open_tensor(source)
    with pytest.raises(tt.ConfigError, match='Did you mean "wind"'):
        tt.open_tensor(source, variable="wnd")


def test_a_calendar_that_numpy_lacks_keeps_its_order(saved):
    time = ("time", [0, 59, 400], {"units": "days since 0001-01-01", "calendar": "noleap"})
    labels = tt.open_tensor(saved(xr.Dataset({"v": ("time", [1, 2, 3])}, {"time": time}))).coords["time"]
    assert labels[0] < labels[1] < labels[2]


@pytest.mark.parametrize(
    ("times", "kind"),
    [
        (pd.date_range("2020-01-06", periods=5, freq="7D"), Calendar),
        (pd.date_range("1960", periods=5, freq="YS"), Calendar),
        (pd.date_range("2020", periods=5, freq="h", tz="Asia/Tokyo"), Calendar),
        (pd.date_range("2020-01-01 12:00", periods=5, freq="D"), Labels),
        (pd.to_datetime(["2020-01-01", "2020-01-02", "2020-01-04"]), Labels),
        (pd.to_datetime(["2020-01-02", "2020-01-01"]), Labels),
    ],
)
def test_only_times_on_a_calendar_become_one(times, kind):
    [axis] = tt.open_tensor(xr.DataArray(np.ones(len(times)), {"t": times})).axes
    assert isinstance(axis, kind)
    np.testing.assert_array_equal(axis[:], times.tz_convert(None) if times.tz else times)


def test_plain_and_nested_groups(tmp_path):
    group = zarr.open_group(tmp_path, mode="w")
    with pytest.raises(tt.DataError, match="lists no array"):
        tt.open_tensor(tmp_path)
    group.create_array("inner/v", data=np.eye(2), dimension_names=("a", None))
    group.create_array("inner/a", data=np.array([5, 9]))
    assert tt.open_tensor(tmp_path).sum() == 2
    x = tt.open_tensor(group, variable="inner/v")
    assert (x.dims, list(x.coords["a"])) == (("a", "mode_1"), [5, 9])
    group.create_array("only", data=np.eye(3))
    assert tt.open_tensor(f"file://{tmp_path}").sum() == 3


def test_cf_attributes_written_by_hand(tmp_path):
    attributes = {"missing_value": 1e20, "scale_factor": 2}
    zarr.create_array(tmp_path, data=np.array([1, 1e20, 0], "f4"), attributes=attributes)
    np.testing.assert_array_equal(tt.open_tensor(tmp_path).load(), [2, np.nan, 0])


@pytest.mark.parametrize("chunks", [None, {}])
def test_lazy_xarray_reads_only_what_is_gathered(tmp_path, chunks):
    data = values((40, 40, 40))
    xr.Dataset({"v": (list("abc"), data)}).to_zarr(tmp_path, encoding={"v": {"chunks": (10, 10, 10)}})
    counting = Counting(LocalStore(tmp_path, read_only=True))
    x, indices = tt.open_tensor(xr.open_zarr(counting, chunks=chunks)), [np.array([1, 38])] * 3
    np.testing.assert_array_equal(x.gather(indices), data[np.ix_(*indices)])
    assert sum(key.startswith("v/c/") for key, _ in counting.reads) == 8
    assert x.source.cost(indices) == 8 * 4000


def test_the_cost_of_a_mapped_file_bounds_its_pages(tmp_path):
    np.save(tmp_path / "x.npy", np.zeros(shape := (60, 70, 900), "f4"))
    source = tt.open_tensor(tmp_path / "x.npy").source
    for count in (1, 3, 10):
        indices = sample(shape, count)
        pages = np.unique((128 + 4 * np.ravel_multi_index(np.ix_(*indices), shape)) // 4096)
        assert 4096 * len(pages) <= source.cost(indices) <= 4 * 4096 * len(pages)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.ones(3, complex), "complex"),
        (np.array(["a"]), "text"),
        ([1, None], "Python objects"),
        (np.float64(3), "single number"),
        (np.ones((2, 0)), "empty"),
        ([[1, 2], [3]], "ragged"),
        (sparse.COO.from_numpy(np.ones(3), fill_value=1), "fill value 1"),
        (sparse.COO.from_numpy(np.ones(3), fill_value=np.nan), "fill value nan"),
        (da.ones(4)[da.ones(4) > 0], "unknown size"),
        (xr.DataArray(["a"]), "text"),
        (zarr.zeros(3, dtype=complex), "complex"),
        ("no/such.zarr", "no such file"),
        ("memory://nothing", "not a Zarr store"),
        ("nonesuch://bucket/x", "can't be opened"),
        (None, "NoneType can't be opened"),
        ({"a": 1}, "dict can't be opened"),
    ],
)
def test_what_is_no_tensor(source, message):
    with pytest.raises((tt.DataError, tt.ConfigError), match=message):
        tt.open_tensor(source)


@pytest.mark.parametrize("content", [b"", b"junk", b"\x89HDF\r\n\x1a\n cut", b"CDF\x01 cut"])
@pytest.mark.parametrize("name", ["x.npy", "x.nc", "x.mat", "x.csv", "x/zarr.json"])
def test_a_broken_file_is_named(tmp_path, name, content):
    (tmp_path / "x").mkdir()
    (tmp_path / name).write_bytes(content)
    with pytest.raises(tt.DataError, match=tmp_path.name):
        tt.open_tensor(tmp_path / name.partition("/")[0])


def test_a_variable_of_a_single_array_is_refused():
    with pytest.raises(tt.ConfigError, match="single tensor"):
        tt.open_tensor(np.eye(2), variable="v")
