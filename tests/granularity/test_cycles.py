import dataclasses

import numpy as np
import pandas as pd
import pytest
import sparse
import xarray as xr

import tensorthaw as tt
from tensorthaw.axes import Calendar, Steps
from tensorthaw.blocks import SparseBlock
from tensorthaw.resolution import Resolution
from tests.oracles.icebreaker import chunked

ZONE = "America/Chicago"


def log(slices, size, start="2022-10-20T17:00", resolution="1h"):
    rng, step = np.random.default_rng(99), Resolution.parse(resolution)
    coords = [rng.integers(9, size=len(slices)), rng.integers(8, size=len(slices)), slices]
    time = Calendar("time", size, int(step.ticks(np.array([start], "M8[us]"), ZONE)[0]), step, ZONE)
    block = SparseBlock.of(coords, np.ones(len(slices)), (9, 8, size))
    return tt.Tensor.of(block, [Steps("who", 9), Steps("what", 8), time])


def local(x, slices):
    return pd.DatetimeIndex(x.axes[2].take(slices), tz="UTC").tz_convert(ZONE)


@pytest.mark.parametrize(
    ("period", "frequency", "phase", "first"),
    [("day", "D", "hour", 0), ("week", "W-SUN", "day_of_week", 0), ("year", "Y", "month", 1)],
)
def test_a_split_follows_the_wall_clock_across_its_changes(period, frequency, phase, first):
    x = log(np.random.default_rng(1).integers(20_000, size=5000), 20_000, resolution="15min")
    block, times = x.block(), local(x, x.block().coords[2]).tz_localize(None)
    periods = times.to_period(frequency).asi8
    split = tt.split_cycle(x, period)
    wanted = np.zeros(split.shape)
    np.add.at(
        wanted, (*block.coords[:2], periods - periods.min(), getattr(times, phase) - first), block.values
    )
    assert np.array_equal(split.load().todense(), wanted)
    assert split.dims[:3] == ("who", "what", period)


def test_a_split_of_measurements_has_means_and_is_missing_outside_the_data():
    times = pd.date_range("2020-01-01 22:00", periods=8, freq="30min")
    data = xr.DataArray(np.arange(16.0).reshape(8, 2) - 3, {"time": times}, ("time", "day"))
    split = tt.split_cycle(data, "day")
    assert split.dims == ("time_day", "hour_of_day", "day")
    values = split.load()[..., 0]
    assert [*values[0, 22:], *values[1, :2]] == [-2, 2, 6, 10]
    assert np.isnan(values).sum() == 44


@pytest.mark.parametrize("zone", [ZONE, "Antarctica/Troll"])  # where clocks go back by two hours
def test_a_large_sparse_tensor_is_split_block_by_block(zone):
    x = log(np.random.default_rng(1).integers(2000, size=5000), 2000, resolution="15min")
    axes = [*x.axes[:2], dataclasses.replace(x.axes[2], timezone=zone)]
    expected = tt.split_cycle(tt.Tensor(x.source, axes))
    tt.config(task_bytes=2**12)
    split = tt.split_cycle(tt.Tensor(chunked(x.block().to_dense(), range(0, 2000, 7)).source, axes))
    assert split.small == (zone != ZONE)
    assert (split.nnz, split.norm()) == (expected.nnz, expected.norm())
    assert np.array_equal(split.block().to_dense(), expected.block().to_dense())


def test_a_large_dense_tensor_is_split_as_it_is_read():
    tt.config(task_bytes=2**10)
    tt.config(block_bytes=2**11)
    rng, times = np.random.default_rng(0), pd.date_range("2020-01-01 05:20", periods=400, freq="20min")
    values = np.where(rng.random((3, 400, 2)) < 0.3, np.nan, rng.random((3, 400, 2)))
    data = xr.DataArray(values, {"time": times}, ("a", "time", "b"))
    split = tt.split_cycle(data.chunk(time=50), mode="time")
    hours = pd.date_range("2020-01-01", periods=6 * 24, freq="h")
    expected = data.resample(time="1h").mean().reindex(time=hours).values.reshape(3, 6, 24, 2)
    assert not split.small
    np.testing.assert_allclose(split.load(), expected)
    np.testing.assert_allclose(
        split.gather([[2], [0, 3], [1, 9], [1]]), expected[2:, [0, 3]][:, :, [1, 9], 1:]
    )


@pytest.mark.parametrize("kind", ["counts", "full counts", "cents", "measurements"])
@pytest.mark.parametrize("large", [False, True])
def test_a_split_is_the_same_dense_or_sparse(kind, large):
    rng, shape = np.random.default_rng(0), (200, 3, 2)
    values = {
        "counts": rng.poisson(0.2, shape),
        "full counts": 1 + rng.poisson(5, shape),
        "cents": rng.lognormal(size=shape).round(2) * (rng.random(shape) < 0.4),
        "measurements": rng.standard_normal(shape) * (np.arange(200) % 9 > 0)[:, None, None],
    }[kind].astype(float)
    times = pd.date_range("2020-01-01 05:15", periods=200, freq="15min")
    data = xr.DataArray(values, {"time": times}, ("time", "a", "b"))
    if large:
        tt.config(task_bytes=2**10)
        tt.config(block_bytes=2**10)
    dense, other = tt.split_cycle(data.chunk(time=30)), tt.split_cycle(data.copy(data=sparse.COO(values)))
    whole = [np.arange(size) for size in dense.shape]
    np.testing.assert_allclose(dense.gather(whole), other.gather(whole))
    hours = data.resample(time="1h")
    assert dense.sum() == pytest.approx(
        float((hours.mean() if kind == "measurements" else hours.sum()).sum())
    )


def test_what_cannot_be_split_is_refused():
    with pytest.raises(tt.ConfigError, match="needs several sorted times"):
        tt.split_cycle(np.ones((2, 3, 48)))
    with pytest.raises(tt.ConfigError, match="at most 1h"):
        tt.split_cycle(log(np.arange(50), 50, resolution="1d"), "day")
    with pytest.raises(tt.ConfigError, match='Did you mean "week"'):
        tt.split_cycle(log(np.arange(50), 50), "weak")


@pytest.mark.parametrize(
    ("period", "phase", "busy"), [("day", "hour", range(9, 17)), ("week", "day_of_week", (2, 5))]
)
def test_auto_reports_a_rhythm_and_its_gain(period, phase, busy):
    rng = np.random.default_rng(0)
    slices = rng.integers(2000, size=3000)
    during = np.isin(getattr(local(log(slices, 2000), slices), phase), busy)
    found = tt.search_granularity(log(slices[during | (rng.random(3000) < 0.3)], 2000))
    cycle = found.cycles[0]
    assert (cycle.period, cycle.better) == (period, True)
    assert cycle.gain > 3 * cycle.error
    assert (found.best.cycles, found.best.cells) == ((period,), 1)


def test_auto_reports_no_rhythm_where_there_is_none():
    found = tt.search_granularity(log(np.random.default_rng(0).integers(700, size=2000), 700))
    assert [cycle.better for cycle in found.cycles] == [False, False]
    # Incomplete first and last periods cost a cycle nothing.
    assert all(abs(cycle.gain) < 0.05 for cycle in found.cycles)
    assert found.best.cycles == ()


def test_seasons_show_in_measurements():
    rng, months = np.random.default_rng(0), pd.date_range("2000-01-01", periods=120, freq="MS")
    data = 3 * rng.random((6, 5, 1)) * np.sin(np.arange(120) * np.pi / 6) + rng.standard_normal((6, 5, 120))
    [cycle] = tt.search_granularity(xr.DataArray(data, {"time": months}, ("a", "b", "time"))).cycles
    assert (cycle.name, cycle.better) == ("year x month of year", True)
