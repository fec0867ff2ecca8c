"""Lazy preprocessing against xarray, in memory and in small blocks of a store."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import tensorthaw as tt
from tensorthaw.dense_source import DenseSource
from tensorthaw.preprocess.chain import reapply, restore, restore_cells
from tensorthaw.preprocess.records import transform_from_record, transform_to_record
from tensorthaw.results import archive

pytestmark = pytest.mark.quick


class Counted(DenseSource):
    """An array in chunks, which counts the entries of those that are read."""

    def __init__(self, data, chunks):
        super().__init__(data.shape, data.dtype, chunks)
        self.data, self.chunks, self.entries = data, chunks, 0

    def cost(self, indices):
        return 8 * int(
            np.prod([len(set(at // side)) * side for at, side in zip(indices, self.chunks, strict=True)])
        )

    def pick(self, indices):
        assert all(np.all(np.diff(at) > 0) for at in indices)
        self.entries += self.cost(indices) // 8
        return self.data[np.ix_(*indices)]


def field(time=None, gaps=True):
    time = pd.date_range("2000-01-01", periods=40, freq="MS") if time is None else time
    rng = np.random.default_rng(0)
    values = 280 + rng.normal(size=(len(time), 6, 8))
    values[:, 1:3, 2:5] = np.nan
    values[gaps & (rng.random(values.shape) < 0.05)] = np.nan
    coords = {"time": time, "lat": np.linspace(75, -50, 6), "lon": np.arange(8) * 45.0}
    return xr.DataArray(values, coords, list(coords), name="t")


@pytest.fixture(params=["memory", "chunks"])
def opened(request):
    def open_(array):
        x = tt.open_tensor(array)
        return x if request.param == "memory" else tt.Tensor(Counted(array.values, (7, 4, 3)), x.axes)

    with tt.config(block_bytes=2000):
        yield open_


def monthly(a):
    return (a.groupby("time.month") - a.groupby("time.month").mean()).drop_vars("month")


def detrended(a):
    return a - xr.polyval(a.time, a.polyfit("time", 1).polyfit_coefficients)


def area(a):
    return a * np.sqrt(np.cos(np.radians(a.lat)))


CASES = {
    "range": (lambda x: x.sel(lat=slice(-30, 30)), lambda a: a.sel(lat=slice(30, -30))),
    "range as the mode runs": (lambda x: x.sel(lat=slice(30, -30)), lambda a: a.sel(lat=slice(30, -30))),
    "dates": (lambda x: x.sel(time=slice("2000-03", "2001")), lambda a: a.sel(time=slice("2000-03", "2001"))),
    "a year": (lambda x: x.sel(time="2001"), lambda a: a.sel(time="2001")),
    "labels": (lambda x: x.sel(lon=[90, 0, 270], lat=0), lambda a: a.sel(lon=[90, 0, 270], lat=0)),
    "anomalies": (lambda x: x.anomalies(), monthly),
    "detrend": (lambda x: x.detrend(), detrended),
    "centre": (lambda x: x.centre(["lat", "lon"]), lambda a: a - a.mean(["lat", "lon"])),
    "scale": (lambda x: x.scale("lat"), lambda a: a / a.std(["time", "lon"])),
    "area": (lambda x: x.weights("area"), area),
    "stack": (lambda x: x.stack(s=["lon", "time"]), lambda a: a.stack(s=["lon", "time"])),
    "chain": (
        lambda x: x.anomalies().sel(lat=slice(-30, 60)).stack(space=["lat", "lon"]).weights().scale("time"),
        lambda a: (
            (b := area(monthly(a).sel(lat=slice(60, -30))).stack(space=["lat", "lon"])) / b.std("space")
        ),
    ),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", CASES)
def test_transforms_equal_xarrays(case, opened):
    ours, theirs = CASES[case]
    y, expected = ours(opened(field())), theirs(field())
    assert y.dims == expected.dims
    np.testing.assert_allclose(y.load(), expected, atol=1e-8)
    assert all(y.to_xarray().indexes[dim].tolist() == expected.indexes[dim].tolist() for dim in y.dims)
    indices = [np.random.default_rng(k).integers(size, size=4) for k, size in enumerate(y.shape)]
    np.testing.assert_allclose(y.gather(indices), expected.values[np.ix_(*indices)], atol=1e-8)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(y)).load(), y.load())


def test_saved_transforms_are_undone_whole_and_at_cells(opened):
    a = field()
    y = opened(a).anomalies().detrend().scale().weights().sel(lat=slice(0, 80)).stack(space=["lon", "lat"])
    saved = archive.decode(archive.encode({"steps": y.preprocessing, "axes": y.axes}), "fit.npz")
    back = restore(tt.Tensor.of(y.load(), saved["axes"]), saved["steps"])
    assert back.dims == a.dims
    np.testing.assert_allclose(back.load(), a[:, :4])
    cells = [np.array([0, 17]), np.array([3, 4])]
    values = restore_cells(y.load()[tuple(cells)], cells, y.axes, y.preprocessing)
    np.testing.assert_allclose(values, a.values[[0, 17], [3, 0], [0, 1]])


def test_a_mode_that_was_dropped_after_a_transform_stays_dropped():
    y = tt.open_tensor(field()).anomalies().sel(lat=0)
    np.testing.assert_allclose(restore(y, y.preprocessing).load(), field().sel(lat=0))


def test_new_slices_get_the_fitted_statistics_by_label():
    a = field(gaps=False)
    y = tt.open_tensor(a).sel(time=slice(None, "2002")).anomalies().weights().scale("time")
    new = reapply(tt.open_tensor(a[36:, ::-1]), y.preprocessing, "time")
    expected = area(a[36:] - a[:36].groupby("time.month").mean()[:4].values)
    np.testing.assert_allclose(new.load(), (expected / expected.std(["lat", "lon"]))[:, ::-1])


def test_nothing_is_read_until_needed_and_gathers_read_only_their_chunks():
    source = Counted(field().values, (10, 2, 2))
    y = (
        tt.Tensor(source, tt.open_tensor(field()).axes)
        .sel(lon=slice(0, 300))
        .anomalies()
        .stack(s=["lat", "lon"])
    )
    assert (repr(y), source.entries) == ("Tensor(time: 40, s: 42; dense)", 0)
    assert len(y.preprocessing) == 3
    assert source.entries == source.data.size
    source.entries = 0
    y.gather([[3], [0, 16, 39]])
    assert source.entries == 3 * 40


@pytest.mark.parametrize("calendar", ["360_day", "noleap", "standard"])
def test_a_daily_cycle_is_removed_in_any_calendar(calendar):
    time = xr.date_range("2001-01-01", "2004-12-30", calendar=calendar, use_cftime=True)
    a = field(time)
    turn = (a.time.dt.dayofyear - 1) / a.time.dt.days_in_year
    x = tt.open_tensor(a * 0 + 280 + 10 * np.sin(2 * np.pi * turn) + np.cos(4 * np.pi * turn))
    assert np.nanmax(np.abs(x.anomalies().load())) < 1e-8
    assert x.sel(time="2002-02").shape[0] == (30 if calendar == "360_day" else 28)
    by_day = a.groupby(a.time.dt.strftime("%m-%d"))
    np.testing.assert_allclose(
        tt.open_tensor(a).anomalies(smooth=False).load(), by_day - by_day.mean(), atol=1e-9
    )


def test_hourly_data_loses_its_daily_cycle_and_single_precision_stays():
    a = field(pd.date_range("2020-01-01", periods=96, freq="h")).astype("f4")
    y = tt.open_tensor(a).anomalies().load()
    assert y.dtype == "f4"
    np.testing.assert_allclose(y, a.groupby("time.hour") - a.groupby("time.hour").mean(), atol=1e-4)


def test_sparse_tensors_stay_sparse_where_zeros_stay_zero():
    import sparse

    values = np.random.default_rng(0).poisson(0.3, (5, 6, 7)).astype(float)
    x = tt.open_tensor(sparse.COO.from_numpy(values))
    y = x.sel(mode_0=[3, 1], mode_2=slice(2, 5)).weights(mode_1=np.arange(6)).stack(s=["mode_0", "mode_2"])
    expected = (values[[3, 1], :, 2:6] * np.arange(6)[:, None]).transpose(1, 0, 2).reshape(6, 8)
    np.testing.assert_array_equal(y.load().todense(), expected)
    np.testing.assert_allclose(x.centre(0).load(), values - values.mean(axis=0))


def test_weights_follow_their_labels():
    a = field()
    weights = xr.DataArray(np.arange(1.0, 9), {"lon": a.lon.values[::-1]})
    for y in (
        tt.open_tensor(a).weights(weights),
        tt.open_tensor(a).weights(lon=weights.to_series().to_dict()),
    ):
        np.testing.assert_allclose(y.load(), a * weights)


def test_a_constant_slice_is_refused_or_kept():
    a = field()
    a[:, 4] = 0.1 * np.arange(1, 9)
    with pytest.raises(tt.DataError, match=r'"lat" is -25 has constant values'):
        tt.open_tensor(a).detrend().scale("lat")
    assert np.array_equal(tt.open_tensor(a).scale(keep_constant=True).load()[:, 4], a[:, 4])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda x: x.sel(lat=slice(80, 90)),
            'empty: "lat" has nothing from 80 to 90. Its labels run from 75 to -50',
        ),
        (lambda x: x.sel(lon=slice(400, 500)), "empty"),
        (lambda x: x.sel(time="1990"), "empty.*from 2000-01-01 to 2003-04-01"),
        (lambda x: x.sel(lon=[]), "empty"),
        (lambda x: x.sel(time="June"), "is not one"),
        (lambda x: x.sel(lati=0), 'Did you mean "lat"'),
        (lambda x: x.sel(time=slice("2000", "2001-11")).anomalies(), "too short for a cycle of a year"),
        (lambda x: x.sel(time=slice("2000", "2000-02")).detrend(), "too short for a trend"),
        (lambda x: x.anomalies(mode="lat"), "no dates"),
        (lambda x: x.weights(lat=[1, 2]), "must be 6 numbers"),
        (lambda x: x.weights(lat=[-1] * 6), "not negative"),
        (lambda x: x.sel(lat=0).weights(), "need a mode of latitudes"),
        (lambda x: x.stack(time=["lat", "lon"]), "already"),
        (lambda x: x.stack(s=["lat", "lon"]).sel(s=3), "before they are stacked"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(tt.TensorthawError, match=message):
        call(tt.open_tensor(field()))


@pytest.mark.parametrize(
    ("first", "wanted", "labels"),
    [
        (0, slice(-170, -120), [190, 210, 230]),
        (0, slice("170W", "120°W"), [190, 210, 230]),
        (0, slice(330, 30), [330, 350, 10, 30]),
        (0, slice(-30, 10), [330, 350, 10]),
        (0, [-170, "10E"], [190, 10]),
        (-180, slice(150, -170), [150, 170, -170]),
        (-180, slice(190, 240), [-170, -150, -130]),
        (-180, slice(0, 360), range(-170, 180, 20)),
    ],
)
def test_longitudes_are_selected_round_the_globe(first, wanted, labels):
    lon = np.arange(first + 10, first + 360, 20, dtype="f4")
    array = xr.DataArray(np.arange(36.0).reshape(2, 18), {"lat": [10, -10], "lon": lon})
    y = tt.open_tensor(array).sel(lon=wanted, lat=slice("15S", "0N"))
    xr.testing.assert_equal(y.to_xarray(), array.sel(lon=list(labels), lat=[-10]))
    saved = list(
        map(transform_from_record, json.loads(json.dumps(list(map(transform_to_record, y.preprocessing)))))
    )
    again = reapply(tt.open_tensor(array), saved, "time")
    np.testing.assert_array_equal(again.load(), y.load())


def test_a_box_in_reverse_is_not_taken_for_the_rest_of_the_globe():
    with pytest.raises(tt.DataError, match="western end first: -170 to -120"):
        tt.open_tensor(field()).sel(lon=slice(-120, -170))


def test_a_curvilinear_grid_is_weighted_by_its_cells_true_areas():
    """A regular grid about another pole, whose areas follow the cosine of its own latitude."""
    north, east = np.meshgrid(np.radians(range(-60, 61, 4)), np.radians(range(0, 200, 4)), indexing="ij")
    lat, lon = (
        np.arcsin(np.cos(north) * np.cos(east)),
        np.arctan2(np.sin(north), np.cos(north) * np.sin(east)),
    )
    lat[10:13, 10:13] = np.nan
    coords = {
        "nav_lat": (("j", "i"), np.degrees(lat)),
        "TLONG": (("j", "i"), np.degrees(lon), {"units": "degrees_east"}),
    }
    x = tt.open_tensor(xr.DataArray(np.ones((50, 2, 31)), coords, ["i", "time", "j"]))
    np.testing.assert_allclose(
        x.weights().load()[:, 0].T + 0 * lat, np.sqrt(np.cos(north)) + 0 * lat, atol=0.005
    )
    np.testing.assert_array_equal(x.stack(s=["i", "j"]).weights().load()[0], x.weights().load()[:, 0].ravel())


def test_latitudes_that_are_only_numbered_give_no_areas():
    with pytest.raises(tt.ConfigError, match="latitudes in degrees"):
        tt.open_tensor(field().drop_vars("lat")).weights("area")


def test_the_cycle_of_winter_days_says_nothing_of_july():
    days = field(pd.date_range("2000", periods=1100), gaps=False)
    winters = tt.open_tensor(days[days.time.dt.month.isin([12, 1, 2])]).anomalies()
    zeros = tt.open_tensor(0 * days.sel(time=["2001-01-15", "2001-07-15"]))
    january, july = restore(zeros, winters.preprocessing).load()[:, 0, 0]
    assert january == pytest.approx(280, abs=0.5)
    assert np.isnan(july)
