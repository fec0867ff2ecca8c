"""Cycles, regimes and the options that shape them."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import tensorthaw as tt
from tensorthaw.axes import Calendar, Steps
from tensorthaw.blocks import SparseBlock
from tensorthaw.resolution import Resolution
from tensorthaw.synthetic import boundary_f1, planted_cycles


@pytest.fixture(scope="module")
def planted():
    return planted_cycles((40, 40), windows=6, days=(8, 16), regimes=3, rate=30, seed=3)


def finds(best, windows, slices=6):
    return boundary_f1(best.partition, windows, slices=slices) == 1


@pytest.mark.parametrize(("rank", "seed"), [(3, 0), (8, 1), (20, 2)])
def test_regimes_are_found_under_cycles_and_bursts(rank, seed):
    x, truth = planted_cycles((60, 60), windows=5, rank=rank, burst=3, seed=seed)
    best = tt.search_granularity(x).best
    assert best.cycles == ("day", "week")
    assert finds(best, truth.windows, 12)


@pytest.mark.parametrize("cycles", [(), ("day",), ("week",), ("day", "week")])
@pytest.mark.parametrize("burst", [1, 3])
def test_where_only_the_cycle_moves_there_is_one_window(cycles, burst):
    best = tt.search_granularity(
        planted_cycles((30, 30), windows=1, days=(70, 70), cycles=cycles, burst=burst)[0]
    ).best
    assert (best.cycles, best.cells, best.regimes) == (cycles, 1, (0,))


def test_a_return_to_normal_is_the_same_regime(planted):
    x, truth = planted
    found = tt.search_granularity(x)
    assert finds(found.best, truth.windows, 3)
    assert found.best.regimes == truth.regimes
    assert "a daily and a weekly cycle" in found.reason
    assert "6 windows in 3 regimes" in found.reason
    for boundary, change in zip(found.best.boundaries, np.diff(truth.rates, axis=0), strict=True):
        assert boundary.changes[0] == pytest.approx(change[np.abs(change).argmax()], rel=0.35)


@pytest.mark.parametrize(("days", "cycles"), [(2, ()), (10, ("day",))])
def test_a_log_too_short_for_a_cycle_gets_none(days, cycles):
    assert tt.search_granularity(planted_cycles(windows=1, days=(days, days))[0]).best.cycles == cycles


@pytest.mark.parametrize("clock", ["seconds from zero", "Asia/Kolkata"])
def test_cycles_and_boundaries_at_a_resolution_of_seconds(planted, clock):
    x, truth = planted
    coords, size = x.block().coords.copy(), 3600 * x.shape[2]
    coords[2] = 3600 * coords[2] + np.random.default_rng(0).integers(3600, size=x.nnz)
    time = Steps("time", size)
    if clock != "seconds from zero":
        time = Calendar("time", size, 1_704_047_400, Resolution(1, "s"), clock)
    fine = tt.Tensor.of(SparseBlock.of(coords, x.block().values, (40, 40, size)), [*x.axes[:2], time])
    found = tt.search_granularity(fine)
    assert found.best.cycles == ("day", "week")
    assert finds(found.best, tt.Partition(3600 * truth.windows.edges), 3 * 3600)
    assert {"1h", "1d", "1w"} <= {level.width for level in found.levels}


@pytest.mark.parametrize("step", ["D", "MS"])
@pytest.mark.parametrize("counts", [False, True])
def test_a_step_under_a_yearly_cycle(step, counts):
    rng, times = np.random.default_rng(0), pd.date_range("2001-01-01", "2012-12-31", freq=step)
    late = times.year >= 2008
    seasons = rng.random((6, 1)) * np.cos(2 * np.pi * times.day_of_year.to_numpy() / 365)
    means = np.exp(3 + seasons + 0.6 * late) if counts else 10 + 3 * seasons + 2 * late
    data = rng.poisson(means) if counts else means + rng.standard_normal(means.shape)
    best = tt.search_granularity(xr.DataArray(data, {"time": times}, ("place", "time"))).best
    assert best.cycles == ("year",)
    assert best.partition.edges == pytest.approx([0, late.argmax(), len(times)], abs=2)


def test_growth_is_no_yearly_cycle():
    times = pd.date_range("2001-01-01", "2008-12-31", freq="MS")
    data = np.arange(96.0) + np.random.default_rng(0).standard_normal((5, 96))
    assert tt.search_granularity(xr.DataArray(data, {"time": times}, ("place", "time"))).best.cycles == ()


def test_the_cycle_can_be_set(planted):
    x, _ = planted
    assert tt.search_granularity(x, cycle="day").best.cycles == ("day",)
    assert tt.search_granularity(x, cycle=["week", "day"]).best.cycles == ("day", "week")
    none = tt.search_granularity(x, cycle="none").best
    assert none.cycles == ()
    assert none.heldout > tt.search_granularity(x).best.heldout


def test_a_week_includes_the_daily_cycle_if_there_is_one(planted):
    x, _ = planted
    best = tt.search_granularity(x, cycle="week").best
    assert (best.cycles, best.partition) == (("day", "week"), tt.search_granularity(x).best.partition)
    weekly, _ = planted_cycles((20, 20), windows=2, days=(14, 21), cycles=("week",), seed=0)
    assert tt.search_granularity(weekly, cycle="week").best.cycles == ("week",)


def test_a_width_may_be_a_duration(planted):
    x, _ = planted
    [level] = tt.search_granularity(x, width=pd.Timedelta(days=2), min_width=pd.Timedelta(hours=6)).levels
    assert level.width == "2d"


@pytest.mark.parametrize(("days", "length"), [(2, 60), (14, 600)])
def test_bursts_of_minutes_make_no_windows_in_a_log_without_cycles(days, length):
    rng = np.random.default_rng(0)
    labels = 6 * rng.integers(3, size=(8000, 1)) + rng.integers(6, size=(8000, 2))
    seconds = rng.integers(days * 86_400 - 600, size=8000)
    repeats = np.repeat(np.arange(4), 200)
    log = pd.DataFrame(np.vstack([labels, labels[repeats]]), columns=["from", "to"])
    seconds = np.append(seconds, seconds[repeats] + rng.integers(length, size=len(repeats)))
    log["sent"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds, "s")
    assert len(tt.thaw(log, modes=["from", "to"], time="sent").windows) == 1


def test_the_width_can_be_set(planted):
    x, _ = planted
    [level] = tt.search_granularity(x, width="1w").levels
    assert (level.width, level.cycles, len(level.regimes)) == ("1w", ("day", "week"), len(level.partition))
    assert level.partition == tt.Partition.fixed(x.shape[2], 168)


@pytest.mark.parametrize("method", ["auto", "changepoints", "fixed"])
def test_limits_on_the_windows_hold_for_every_level(planted, method):
    x, _ = planted
    few = tt.search_granularity(x, method=method, max_windows=4)
    assert max(level.cells for level in few.levels) <= 4
    assert few.best.cells >= 3
    long = tt.search_granularity(x, method=method, min_width="2w")
    assert long.best.cells > 1
    for level in long.levels:
        assert level.partition.lengths[: -1 if level.method == "fixed" else None].min(initial=336) >= 336


def test_a_declared_gap_is_no_window_and_what_lies_in_it_is_ignored(planted):
    x, truth = planted
    block, (first, end) = x.block(), truth.windows.edges[1] + np.array([48, 130])
    holed = tt.Tensor.of(block.where((block.coords[2] < first) | (block.coords[2] >= end)), x.axes)
    assert tt.search_granularity(holed).best.cells == 8
    gaps = [tuple(x.axes[2].take(np.array([first, end])))]
    best = tt.search_granularity(holed, gaps=gaps).best
    assert finds(best, truth.windows)
    assert (best.gaps, best.regimes) == (((first, end),), truth.regimes)
    assert tt.search_granularity(x, gaps=gaps).best.partition == best.partition


def test_gaps_are_on_the_datas_own_clock(planted):
    x, _ = planted
    zoned = tt.Tensor(x.source, [*x.axes[:2], dataclasses.replace(x.axes[2], timezone="America/New_York")])
    gaps = ["2024-01-02/2024-01-03", ("2024-01-02T12:00Z", pd.Timestamp("2024-01-04", tz="UTC"))]
    assert tt.search_granularity(zoned, gaps=gaps).best.gaps == ((29, 72),)


def test_a_gap_in_measurements_hides_its_values():
    data = np.random.default_rng(0).standard_normal((6, 400)) + 3 * (np.arange(400) >= 300)
    data[:, 100:150] = -999
    assert tt.search_granularity(data, gaps=(100, 150)).best.partition == tt.Partition([0, 300, 400])


def test_groups_that_take_turns_have_a_cycle_although_their_total_has_none():
    hours = np.datetime64("2024-01-01T00") + np.arange(24 * 48)
    shifts = (np.arange(10)[:, None] < 5) == (np.arange(len(hours)) % 24 < 12)
    data = np.random.default_rng(0).poisson(np.where(shifts, 0.6, 0.3))
    best = tt.search_granularity(xr.DataArray(data, {"time": hours}, ("who", "time"))).best
    assert (best.cycles, best.cells) == (("day",), 1)


def test_fixed_windows_of_noise_are_one_regime():
    x, _ = planted_cycles((20, 20), windows=1, days=(35, 35))
    assert tt.search_granularity(x, width="1w").best.regimes == (0,) * 5
