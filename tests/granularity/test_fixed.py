import numpy as np
import pandas as pd
import pytest

import tensorthaw as tt
from tensorthaw.axes import Calendar, Labels, Steps
from tensorthaw.blocks import SparseBlock
from tensorthaw.granularity.fixed import fixed_candidates
from tensorthaw.resolution import Resolution
from tensorthaw.tensor import Tensor

pytestmark = pytest.mark.quick

PERIODS = {"1d": "D", "1w": "W", "1mo": "M", "1q": "Q", "1y": "Y"}


def calendar(start, size, step="1h", timezone=None):
    resolution = Resolution.parse(step)
    first = int(resolution.ticks(np.array([start], "M8[us]"), timezone)[0])
    return Calendar("time", size, first, resolution, timezone)


def on(axis, occupied=None):
    occupied = np.unique([0, len(axis) - 1]) if occupied is None else occupied
    block = SparseBlock.of([np.zeros_like(occupied), occupied], np.ones(len(occupied)), (1, len(axis)))
    return Tensor.of(block, [Steps("who", 1), axis])


def windows(x, width):
    [(_, partition)] = fixed_candidates(x, widths=width)
    return partition


def by_pandas(instants, unit, timezone=None):
    local = pd.DatetimeIndex(instants, tz="UTC").tz_convert(timezone or "UTC").tz_localize(None)
    periods = local.to_period(PERIODS[unit])
    return tt.Partition([0, *np.flatnonzero(periods[1:] != periods[:-1]) + 1, len(instants)])


def test_windows_by_count():
    assert fixed_candidates(on(Steps("t", 10)), widths=[1, 4, "4", 10**30]) == [
        ("1 slice", tt.Partition.fixed(10, 1)),
        ("4 slices", tt.Partition([0, 4, 8, 10])),
        ("4 slices", tt.Partition([0, 4, 8, 10])),
        (f"{10**30:,} slices", tt.Partition([0, 10])),
    ]


@pytest.mark.parametrize("unit", PERIODS)
@pytest.mark.parametrize("step", ["1h", "7h", "1d", "50min"])
@pytest.mark.parametrize("timezone", [None, "America/New_York", "Asia/Kolkata"])
def test_windows_follow_the_calendar_of_the_time_zone(unit, step, timezone):
    axis = calendar("2013-01-03T10", 9000, step, timezone)
    assert windows(on(axis), unit) == by_pandas(axis[:], unit, timezone)


def test_days_are_shorter_and_longer_when_the_clocks_change():
    days = windows(on(calendar("2013-01-01T05", 8760, timezone="America/New_York")), "1d")
    assert np.bincount(days.lengths)[23:].tolist() == [1, 363, 1]


def test_windows_of_windows_and_of_given_times():
    axis = calendar("2020-02-20T03", 3000, timezone="Europe/Paris")
    coarse = on(axis).coarsen(tt.Partition.fixed(3000, 5))
    assert windows(coarse, "1w") == by_pandas(axis[::5], "1w", "Europe/Paris")
    times = np.datetime64("2020-01-01T00") + np.cumsum(np.random.default_rng(0).integers(1, 90, 500))
    for labels in (times, times[::-1]):
        assert windows(on(Labels("time", labels)), "1mo") == by_pandas(labels, "1mo")


@pytest.mark.parametrize(
    ("axis", "names"),
    [
        (calendar("2013-01-01T10", 8755), {"1h", "1d", "1w", "1mo"}),
        (calendar("2013-01-01", 3 * 10**8, "1s"), {"1s", "1min", "1h", "1d", "1w", "1mo", "1y"}),
        (calendar("2013-01-01", 10**17, "1ns"), {"1ns", "1h", "1d", "1w", "1mo"}),
        (calendar("1998-11-01", 44, "1mo"), {"1mo", "1q", "1y"}),
        (calendar("2013-01-01", 1), set()),
        (Labels("time", np.arange("2020-01-01", "2021-01-01", dtype="M8[D]")), {"1d", "1w", "1mo"}),
        (Labels("time", np.arange("2010-01", "2020-01", dtype="M8[M]")), {"1mo", "1y"}),
        (Steps("t", 100), {"1 slice", "64 slices"}),
        (Steps("t", 10**12), {"1 slice"}),
        (Steps("t", 1), set()),
    ],
)
def test_the_ladder_runs_from_the_slices_to_one_window(axis, names):
    occupied = np.unique(np.random.default_rng(0).integers(len(axis), size=500))
    ladder = fixed_candidates(on(axis, occupied))
    assert names <= {name for name, _ in ladder}
    assert len(ladder) == len({partition for _, partition in ladder}) <= 20
    assert np.all(ladder[0][1].lengths[ladder[0][1].window_of(occupied)] == 1)
    assert ladder[-1] == ("one window", tt.Partition([0, len(axis)]))


@pytest.mark.parametrize("width", [60, "1min"])
def test_runs_of_empty_windows_are_merged_on_a_huge_axis(width):
    x = on(calendar("2013-01-01", 3 * 10**8, "1s"), np.array([5, 59, 60, 6000, 3 * 10**8 - 1]))
    assert windows(x, width).edges.tolist() == [0, 60, 120, 6000, 6060, 3 * 10**8 - 60, 3 * 10**8]


@pytest.mark.parametrize(
    ("axis", "width", "message"),
    [
        (Steps("t", 10), "1d", "not labelled with times"),
        (Steps("t", 10), 0, "whole number"),
        (Steps("t", 10), 2.5, "whole number"),
        (Steps("t", 10), [], "is empty"),
        (calendar("2013-01-01", 10, "1d"), "1h", "shorter than the slices"),
        (calendar("2013-01-01", 10), "fortnight", "not a resolution"),
        (Labels("who", np.array(["a", "b"])), 2, "no order"),
    ],
)
def test_a_width_that_makes_no_sense_is_an_error(axis, width, message):
    with pytest.raises(tt.ConfigError, match=message):
        windows(on(axis), width)
