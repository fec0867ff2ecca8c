"""Times of every CF calendar, against cftime."""

import subprocess
import sys

import cftime
import netCDF4
import numpy as np
import pytest
import xarray as xr

import tensorthaw as tt
from tensorthaw.axes import Calendar
from tensorthaw.partition import Partition
from tensorthaw.report.spans import names, spans
from tensorthaw.results.models import read_model, save_model

pytestmark = pytest.mark.filterwarnings("ignore::cftime.CFWarning", "ignore::xarray.SerializationWarning")

CALENDARS = ["standard", "proleptic_gregorian", "julian", "noleap", "365_day", "all_leap", "360_day"]


def timed(numbers, units, calendar=None):
    attributes = {"units": units} | ({"calendar": calendar} if calendar else {})
    data = np.random.default_rng(0).random((len(numbers), 3))
    return xr.DataArray(data, {"t": ("t", numbers, attributes)}, ("t", "site"), name="v")


def texts(axis):
    return [str(label)[:19] for label in axis[:]]


def shown(dates):
    return [date.isoformat()[:19] for date in dates]


@pytest.mark.parametrize("calendar", CALENDARS)
@pytest.mark.parametrize(
    ("units", "reach"),
    [
        ("days since 1850-01-01", 200_000),
        ("hours since 1-1-1 00:00:0.0", 20_000_000),
        ("days since 1582-10-01", 30),
        ("minutes since 1999-02-28T23:30:00Z", 5_000),
        ("seconds since 1992-10-08 15:15:42 -06:00", 10**9),
    ],
)
def test_dates_are_those_of_cftime(calendar, units, reach):
    numbers = np.unique(np.random.default_rng(reach).integers(0, 4 * reach, 400)) / 4
    dates = cftime.num2date(numbers, units, calendar)
    decoded = timed(numbers, units, calendar).assign_coords(t=dates)
    for source in (timed(numbers, units, calendar), decoded):
        axis = tt.open_tensor(source).axes[0]
        assert texts(axis) == shown(dates)
        assert (axis.is_time, axis.has_dates, axis.ordered) == (True, True, True)
        instants = axis.instants(np.arange(len(axis)))
        assert np.all(np.diff(instants) > np.timedelta64(0))
        assert list(np.datetime_as_string(instants, "M")) == [text[:7] for text in shown(dates)]


@pytest.mark.parametrize(
    ("numbers", "units", "calendar", "expected"),
    [
        ([0, 1, 14], "months since 1960-01-01", None, ["1960-01-01", "1960-02-01", "1961-03-01"]),
        ([0.5, 1.5], "months since 1960-01-01", "360", ["1960-01-16", "1960-02-16"]),
        ([-1, 0, 1], "months since 2001-01-31", None, ["2000-12-31", "2001-01-31", "2001-02-28"]),
        ([0, 3], "years since 1850-7-1", "noleap", ["1850-07-01", "1853-07-01"]),
        ([0, 366], "days since 0000-01-01", None, ["0000-01-01", "0001-01-01"]),
        ([2451545], "days since -4713-01-01 12:00", None, ["2000-01-01 12:00"]),
        (np.float32([1, 7]) / 24, "Days since 2020-01-01", None, ["2020-01-01 01:00", "2020-01-01 07:00"]),
        (
            [58, 59, 60.5],
            "days since 2001-01-01",
            "360_day",
            ["2001-02-29", "2001-02-30", "2001-03-01 12:00"],
        ),
    ],
)
def test_units_as_people_write_them(numbers, units, calendar, expected):
    axis = tt.open_tensor(timed(numbers, units, calendar)).axes[0]
    assert [name.removesuffix(":00:00") for name in names(axis, np.arange(len(axis)))] == expected


def test_whole_months_are_a_calendar():
    axis = tt.open_tensor(timed(np.arange(30.0), "months since 1960-01-01")).axes[0]
    assert isinstance(axis, Calendar)
    assert str(axis.resolution) == "1mo"


@pytest.mark.parametrize(("units", "calendar"), [("days since 1-7-15", "none"), ("days since launch", None)])
def test_time_without_dates_is_still_time(tmp_path, units, calendar):
    tt.convert(timed([0, 1, 5], units, calendar), tmp_path / "x")
    axis = tt.open_tensor(tmp_path / "x").axes[0]
    assert (axis.is_time, axis.has_dates, axis.ordered, list(axis[:])) == (True, False, True, [0, 1, 5])


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_a_missing_time_leaves_the_others_in_order(tmp_path, calendar):
    with netCDF4.Dataset(tmp_path / "x.nc", "w") as file:
        file.createDimension("t", None)
        time = file.createVariable("t", "f8", "t")
        time.setncatts({"units": "days since 2001-02-01", "calendar": calendar})
        time[:4] = [0, 1, np.nan, 3]
        file.createVariable("v", "f4", "t")[:5] = np.arange(5)
    x = tt.open_tensor(tmp_path / "x.nc")
    [axis] = x.axes
    assert axis.ordered
    assert names(axis, np.arange(5)) == ["2001-02-01", "2001-02-02", "no date", "2001-02-04", "no date"]
    assert axis.instants(np.array([2]))[0] == np.datetime64("2001-02-03")
    windows = spans(axis.coarsen(Partition([0, 2, 5])), np.arange(2))
    assert windows["start"][1] == windows["last"][1] == np.datetime64("2001-02-04")
    tt.convert(x, tmp_path / "y")
    assert texts(tt.open_tensor(tmp_path / "y").axes[0]) == texts(axis)


@pytest.mark.parametrize("calendar", ["360_day", "noleap", "standard"])
def test_dates_survive_converting_and_saving(tmp_path, calendar):
    units, numbers = "days since 1500-02-20", np.arange(20) + 0.5
    expected = shown(cftime.num2date(numbers, units, calendar))
    tt.convert(timed(numbers, units, calendar), tmp_path / "x")
    assert shown(xr.open_zarr(tmp_path / "x")["t"].values) == expected
    x = tt.open_tensor(tmp_path / "x")
    assert x.axes[0].ordered
    save_model(tmp_path, tt.tucker(x, (1, 1)))
    axis = read_model(tmp_path).axes[0]
    assert (texts(axis), axis.calendar) == (expected, calendar)
    assert all(date in (tmp_path / "factor_t.csv").read_text() for date in expected)


def test_cftime_is_not_needed(tmp_path):
    timed([58, 59], "days since 2001-01-01", "360_day").to_netcdf(tmp_path / "x.nc")
    code = (
        "import sys; sys.modules['cftime'] = None; import tensorthaw as tt; "
        "tt.convert('x.nc', 'y'); print(tt.open_tensor('y').coords['t'][1])"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.strip() == "2001-02-30T00:00:00", done.stderr


def test_a_climate_model(shared):
    x = tt.open_tensor(shared / "hadgem2")
    assert x.shape == (600, 2, 2)
    assert names(x.axes[0], np.array([0, 599])) == ["2005-12-16", "2055-11-16"]
