"""NetCDF files that netCDF4 wrote, against what it reads from them."""

import pickle

import netCDF4
import numpy as np
import pytest
import xarray as xr

import tensorthaw as tt
from tensorthaw.ingest.arrays import classic

FORMATS = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA", "NETCDF4"]
STORED = np.arange(-30, 30).reshape(5, 4, 3)
f4, i1, i2 = np.float32, np.int8, np.int16


def write(path, dtype, attributes, format="NETCDF4", stored=STORED):
    """A variable whose last slice is never written."""
    with netCDF4.Dataset(path, "w", format=format) as file:
        for dim, size in zip("abc", (6, 4, 3), strict=True):
            file.createDimension(dim, size)
        attributes = dict(attributes)
        variable = file.createVariable(
            "v", dtype, tuple("abc"), fill_value=attributes.pop("_FillValue", None)
        )
        variable.set_auto_maskandscale(False)
        variable[:5] = stored
        variable.setncatts(attributes)
    return path


def by_netcdf4(path, key="v"):
    with netCDF4.Dataset(path) as file:
        return np.ma.filled(file[key][:].astype(float), np.nan)


@pytest.mark.parametrize("format", ["NETCDF3_64BIT_DATA", "NETCDF4"])
@pytest.mark.parametrize(
    ("dtype", "attributes"),
    [
        *((dtype, {}) for dtype in ("f4", "f8", "i2", "i4", "i8", "u2", "u4", "u8")),
        ("f4", {"_FillValue": -3}),
        ("f4", {"missing_value": f4([1, 2])}),
        ("i4", {"missing_value": np.float64(7), "_FillValue": -1}),
        ("f4", {"valid_range": f4([-5, 5])}),
        ("f8", {"valid_min": 0.0}),
        ("i2", {"valid_max": i2(9), "_FillValue": -20}),
        ("i2", {"scale_factor": f4(0.5), "add_offset": f4(100)}),
        ("i2", {"scale_factor": -0.1, "add_offset": 3.0, "valid_range": i2([-9, 20]), "_FillValue": 4}),
        ("i2", {"scale_factor": 0.01, "valid_range": f4([0, 5000]), "_FillValue": 4}),
        ("i1", {"_Unsigned": "true", "_FillValue": -1, "valid_range": i1([2, -6]), "scale_factor": 2.0}),
        ("i2", {"_Unsigned": "true", "_FillValue": -2, "missing_value": i2(-3)}),
    ],
)
def test_missing_values(tmp_path, format, dtype, attributes):
    stored = np.abs(STORED) if dtype[0] == "u" else STORED
    path = write(tmp_path / "x.nc", dtype, attributes, format, stored)
    expected = by_netcdf4(path)
    assert np.isnan(expected[5]).all()
    np.testing.assert_allclose(tt.open_tensor(path).load(), expected, 1e-6)


@pytest.mark.parametrize("options", [{}, {"chunks": {}}, {"decode_cf": False}])
@pytest.mark.parametrize(
    ("dtype", "attributes"),
    [
        ("f4", {}),
        ("f4", {"missing_value": f4(1), "valid_min": f4(-4)}),
        ("i2", {"scale_factor": f4(0.1), "add_offset": f4(7)}),
        ("i2", {"scale_factor": -0.1, "valid_range": i2([-9, 20]), "_FillValue": 4}),
    ],
)
def test_xarray_gives_the_same_as_its_file(tmp_path, dtype, attributes, options):
    path = write(tmp_path / "x.nc", dtype, attributes)
    expected = by_netcdf4(path)
    with xr.open_dataset(path, **options) as dataset:
        np.testing.assert_allclose(tt.open_tensor(dataset).load(), expected, 1e-6)


def test_a_valid_range_does_not_outlive_a_computation(tmp_path):
    array = xr.load_dataarray(write(tmp_path / "x.nc", "f4", {"valid_min": f4(-30)}))[:5]
    assert tt.open_tensor((array - 100).assign_attrs(array.attrs)).summary.missing == 0


def test_attributes_of_another_type(tmp_path):
    """netCDF4 ignores these, with a warning."""
    stored = np.where(STORED < 0, 1e20, STORED / 10)
    x = tt.open_tensor(
        write(tmp_path / "x.nc", "f4", {"missing_value": 1e20, "valid_max": 2.7}, stored=stored)
    )
    assert x.summary.missing == 30 + 2 + 12
    unpacked = {"scale_factor": f4(0.1), "add_offset": f4(200), "valid_range": f4([199.5, 201])}
    x = tt.open_tensor(write(tmp_path / "y.nc", "i2", unpacked))
    assert (x.summary.minimum, x.summary.maximum) == (199.5, 201)


def test_every_byte_is_data(tmp_path):
    assert tt.open_tensor(write(tmp_path / "x.nc", "u1", {}, stored=255)).summary.missing == 0


def test_a_wrong_attribute_is_named(tmp_path):
    with pytest.raises(tt.DataError, match=r"x\.nc: the attribute valid_range is 'all'"):
        tt.open_tensor(write(tmp_path / "x.nc", "f4", {"valid_range": "all"}))


def records(path, format, others):
    data = np.random.default_rng(0).integers(0, 99, (9, 7, 5))
    with netCDF4.Dataset(path, "w", format=format) as file:
        for dim, size in {"t": None, "site": 7, "z": 5, "chars": 3}.items():
            file.createDimension(dim, size)
        file.createVariable("site", "S1", ("site", "chars"))[:] = (
            np.array(["a", "bb", "ccc", *"defg"], "S3").view("S1").reshape(7, 3)
        )
        file.createVariable("v", "i2", ("t", "site", "z"))[:] = data
        if others:
            file.createVariable("t", "i2", "t")[:] = np.arange(10) * 2
    return path


@pytest.mark.parametrize("others", [False, True])
@pytest.mark.parametrize("format", FORMATS)
def test_records(tmp_path, monkeypatch, format, others):
    path = records(tmp_path / "x.nc", format, others)
    x, expected = tt.open_tensor(path), by_netcdf4(path)
    assert list(x.coords["site"][:3]) == ["a", "bb", "ccc"]
    assert x.coords["t"][2] == 2 + 2 * others
    np.testing.assert_array_equal(x.load(), expected)
    source, indices = pickle.loads(pickle.dumps(x.source)), [np.array([1, 3, 4])] * 3
    for skip, span in ((0, 4), (8, 200), (999, 30)):
        monkeypatch.setattr(classic, "_LONGEST_SKIP", skip)
        monkeypatch.setattr(classic, "_LONGEST_SPAN", span)
        np.testing.assert_array_equal(source.take(indices), expected[np.ix_(*indices)])


@pytest.mark.parametrize("format", FORMATS[2:])
def test_a_cut_or_replaced_file_is_an_error(tmp_path, format):
    path = records(tmp_path / "x.nc", format, True)
    x, content = tt.open_tensor(path), path.read_bytes()
    write(path, "f8", {}, format)
    with pytest.raises(tt.DataError, match="has changed"):
        x.load()
    for size in (3, 20, 100, len(content) - 9):
        path.write_bytes(content[:size])
        with pytest.raises(tt.DataError, match=r"x\.nc"):
            tt.open_tensor(path)


def test_zstandard(tmp_path):
    with netCDF4.Dataset(path := tmp_path / "x.nc", "w") as file:
        file.createDimension("t", 500)
        file.createVariable("v", "f4", "t", compression="zstd")[:] = 2
    assert tt.open_tensor(path).sum() == 1000


def test_groups(tmp_path):
    with netCDF4.Dataset(path := tmp_path / "x.nc", "w") as file:
        file.createDimension("depth", 2)
        file.createVariable("depth", "f4", "depth")[:] = [5, 15]
        for number, key in enumerate(["ocean/salt", "ocean/deep/heat", "air/heat"], 1):
            file.createVariable(key, "f4", "depth")[:] = number
    with pytest.raises(tt.ConfigError, match="'air/heat', 'ocean/deep/heat', 'ocean/salt'"):
        tt.open_tensor(path)
    with pytest.raises(tt.ConfigError, match=r"'air/heat', 'ocean/deep/heat'\."):
        tt.open_tensor(path, variable="heat")
    x = tt.open_tensor(path, variable="/ocean/deep/heat")
    assert (x.sum(), list(x.coords["depth"])) == (4, [5, 15])
    assert tt.open_tensor(path, variable="salt").sum() == 2


@pytest.mark.parametrize("format", FORMATS[2:])
def test_on_s3(s3, tmp_path, format):
    path = records(tmp_path / "x.nc", format, True)
    s3.fs.put(str(path), f"{s3.url}/x.nc")
    np.testing.assert_array_equal(tt.open_tensor(f"{s3.url}/x.nc").load(), by_netcdf4(path))
    with pytest.raises(tt.DataError, match=r"absent\.nc"):
        tt.open_tensor(f"{s3.url}/absent.nc")
