"""Several files as one tensor, against the dataset that they were cut from."""

import pickle

import numpy as np
import pytest
import xarray as xr

import tensorthaw as tt
from tensorthaw.ingest.arrays.locations import holds_tensor
from tests.oracles.jobs import statuses

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:The data type")


def whole(calendar="standard", freq="D"):
    time = xr.date_range("2001-02-20", periods=12, freq=freq, calendar=calendar)
    data = np.random.default_rng(0).integers(0, 200, (4, 12, 3)) / 2
    coords = {"lat": [30.1, 20.1, 10.1, 0.1], "time": time, "site": ["x", "b", "k"]}
    return xr.DataArray(data, coords, name="sst", attrs={"units": "K"})


def save(folder, *arrays):
    """Under names that sort the wrong way."""
    paths = [folder / f"{9 - k}.nc" for k in range(len(arrays))]
    for path, array in zip(paths, arrays, strict=True):
        array.to_netcdf(path)
    return paths


def assert_same(x, array):
    expected = tt.open_tensor(array)
    assert x.dims == expected.dims
    np.testing.assert_array_equal(x.load(), array.values)
    for dim in x.dims:
        np.testing.assert_array_equal(x.coords[dim], expected.coords[dim])


@pytest.mark.parametrize(("calendar", "freq"), [("standard", "MS"), ("360_day", "D"), ("noleap", "D")])
def test_files_of_other_formats_units_and_packing(tmp_path, calendar, freq):
    array = whole(calendar, freq)
    packed = {"dtype": "i2", "scale_factor": 0.5, "add_offset": 9.0, "_FillValue": -999}
    hours = {"units": "hours since 1900-01-01", "dtype": "f8"}
    array[:, :5].to_netcdf(tmp_path / "c.nc", format="NETCDF3_CLASSIC", encoding={"sst": packed})
    array[:, 5:9].to_netcdf(tmp_path / "a.nc", encoding={"time": hours, "lat": {"dtype": "f4"}})
    (tmp_path / "later").mkdir()
    array[:, 9:].to_zarr(tmp_path / "later/b.zarr")
    (tmp_path / "README.txt").write_text("Sea temperatures")
    assert holds_tensor(str(tmp_path))
    for source in (tmp_path, tmp_path / "*", [tmp_path / "later/*.zarr", tmp_path / "*.nc"]):
        x = tt.open_tensor(source, variable="sst")
        np.testing.assert_allclose(x.coords["lat"], array["lat"], 1e-6)
        assert list(x.coords["time"]) == list(tt.open_tensor(array).coords["time"])
        np.testing.assert_array_equal(x.load(), array.values)


def test_tiles(tmp_path):
    array = whole()
    save(tmp_path, array[:2, :7], array[2:, 7:], array[2:, :7], array[:2, 7:])
    assert_same(tt.open_tensor(tmp_path), array)
    (tmp_path / "8.nc").unlink()
    with pytest.raises(tt.DataError, match=r'gap: none has the "lat" of .*7\.nc.* the "time" of .*6\.nc'):
        tt.open_tensor(tmp_path)


def test_a_map_a_file(tmp_path):
    array = whole()[:, :3].transpose("time", ...)
    save(tmp_path, *array)
    assert_same(tt.open_tensor(tmp_path), array)


def test_a_gather_reads_only_its_files(tmp_path):
    array = whole()
    first, *_ = save(tmp_path, array[:, :4], array[:, 4:8], array[:, 8:])
    source = pickle.loads(pickle.dumps(tt.open_tensor(tmp_path).source))
    first.unlink()
    indices = [np.array([0, 3]), np.array([5, 7, 8]), np.array([1])]
    np.testing.assert_array_equal(source.take(indices), array.values[np.ix_(*indices)])
    assert source.cost(indices) == array[:, 4:].nbytes


@pytest.mark.parametrize(("calendar", "freq"), [("standard", "MS"), ("360_day", "D")])
def test_a_gap_is_named(tmp_path, calendar, freq):
    array = whole(calendar, freq)
    save(tmp_path, array[:, :10], array[:, 11:])
    with pytest.raises(
        tt.DataError, match=r'gap in "time": between 2001-\S+ in \S+9\.nc and \S+ in \S+8\.nc'
    ):
        tt.open_tensor(tmp_path)
    assert_same(tt.open_tensor(tmp_path, allow_gaps=True), array[:, [*range(10), 11]])


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (lambda it: it[:, 5:], r'2001-02-25\) and .* \(2001-02-25 to .* overlap in "time"'),
        (lambda it: it[:, :6], "overlap: both have"),
        (lambda it: it[:, 6:].assign_coords(lat=it["lat"] + 1), 'overlap in "lat"'),
        (lambda it: it[:, 6:, ::-1], 'overlap in "site"'),
        (lambda it: it[:, 6:].assign_attrs(units="degC"), "units differ: 'degC' and 'K'"),
        (lambda it: it[:, 6:].rename("rain"), "variables differ"),
        (lambda it: it[:, 6:].T, "dimensions differ"),
        (lambda it: whole("noleap")[:, 6:], "noleap calendar in one"),
        (lambda it: it[:, 6:].drop_vars("time"), "without a coordinate"),
    ],
)
def test_files_that_do_not_fit_are_both_named(tmp_path, second, message):
    save(tmp_path, whole()[:, :6], second(whole()))
    with pytest.raises(tt.DataError, match=message) as caught:
        tt.open_tensor(tmp_path)
    assert all(name in str(caught.value) for name in ("9.nc", "8.nc"))


def test_a_folder_of_logs_is_no_tensor(tmp_path):
    (tmp_path / "a.csv").write_text("who,when\n")
    whole().to_zarr(tmp_path / "events.zarr")
    assert not holds_tensor(str(tmp_path))
    assert holds_tensor(str(tmp_path / "ev*"))


def test_on_s3(s3, tmp_path):
    array = whole()
    save(tmp_path, array[:, :6])
    array[:, 6:].to_zarr(tmp_path / "rest.zarr")
    s3.fs.put(f"{tmp_path}/", f"{s3.url}/years", recursive=True)
    assert holds_tensor(f"{s3.url}/years")
    for source in (f"{s3.url}/years", f"{s3.url}/years/*"):
        assert_same(tt.open_tensor(source), array)


def test_on_workers(tmp_path, two_workers):
    from distributed import Client

    array = whole()
    save(tmp_path, array[:, :6], array[:, 6:])
    with Client(two_workers) as client:
        block = client.submit(lambda source: source.read(0), tt.open_tensor(tmp_path).source).result()
    np.testing.assert_array_equal(block.data, array.values)


def test_a_job_notices_files_that_are_added_or_changed(tmp_path):
    array, years, job = whole("360_day"), tmp_path / "years", tmp_path / "job.yaml"
    years.mkdir()
    job.write_text(
        "version: 1\noutput: out\ninputs: {sea: {tensor: years/*.nc}}\n"
        "steps: {copy: {use: convert, of: sea}}\n"
    )
    for files in ([array[:, :6]], [array[:, :6], array[:, 6:]], [array[:, :6], array[:, 6:] + 1]):
        save(years, *files)
        assert statuses(tt.run_job(job)) == {"sea": "ran", "copy": "ran"}
        assert_same(tt.load(tmp_path / "out/copy"), xr.concat(files, "time"))
    assert "ran" not in statuses(tt.run_job(job)).values()


@pytest.mark.parametrize("other", [{"height": 10.0}, {"depth": ("site", [1.0, 2.0, 4.0])}])
def test_files_whose_other_coordinates_differ_are_not_joined(tmp_path, other):
    data = whole().assign_coords(height=2.0, depth=("site", [1.0, 2.0, 3.0]), lead=("time", np.arange(12)))
    assert tt.open_tensor(save(tmp_path, data[:, :6], data[:, 6:])).shape == data.shape
    with pytest.raises(tt.DataError, match=f'coordinate "{next(iter(other))}" differs'):
        tt.open_tensor(save(tmp_path, data[:, :6], data[:, 6:].assign_coords(other)))


def test_an_auxiliary_time_labels_its_dimension(tmp_path):
    times = whole().time.to_numpy()
    data = xr.DataArray(np.ones((12, 2)), {"time": ("obs", times)}, ("obs", "lat"), "x")
    for source in (data, save(tmp_path, data[:5], data[5:])):
        assert np.array_equal(tt.open_tensor(source).coords["obs"], times)
