import numpy as np
import pandas as pd
import pytest

from tensorthaw.analysis.clock import Clock
from tensorthaw.analysis.course import TimeCourse
from tensorthaw.axes import Calendar, Cycle, Steps, Times
from tensorthaw.granularity.levels import Level
from tensorthaw.partition import Partition
from tensorthaw.resolution import Resolution

pytestmark = pytest.mark.quick

HOUR, WEEK = Resolution(1, "h"), Resolution(1, "w")


def calendar(start, size, width, zone=None):
    step = Resolution.parse(width)
    return Calendar("time", size, int(step.ticks(np.array([start], "M8[us]"), zone)[0]), step, zone)


@pytest.mark.parametrize("zone", [None, "America/New_York", "Asia/Kolkata"])
@pytest.mark.parametrize("width", ["5min", "1h"])
def test_sums_are_those_of_every_slice_written_out(zone, width):
    """Across a change of the clocks, and beyond both ends of the data."""
    generator, axis = np.random.default_rng(0), calendar("2024-03-08T07:00", 700, width, zone)
    activity, profile = generator.random((3, 2)), generator.random((168, 2))
    cycle = Cycle("hour_of_week", 168, period=WEEK, phase=HOUR, timezone=zone)
    windows = axis.coarsen(Partition([0, 101, 350, 700]))
    course = TimeCourse(windows, activity, np.arange(3), np.ones(2), ("day", "week"), (cycle,), (profile,))
    slices = np.arange(-200, 1000)
    clock = pd.DatetimeIndex(axis.take(slices), tz="UTC").tz_convert(zone or "UTC")
    values = (
        activity[np.searchsorted([101, 350], slices, "right")] * profile[24 * clock.day_of_week + clock.hour]
    )
    edges = np.array([-200, -3.5, 100.25, 100.75, 699, 1000])
    running = np.vstack([np.zeros(2), values.cumsum(axis=0)])
    wanted = np.stack([np.interp(edges, np.arange(-200, 1001), it) for it in running.T], axis=1)
    np.testing.assert_allclose(course.sums(edges), np.diff(wanted, axis=0))


def test_a_series_is_split_into_levels_and_a_cycle_and_put_together_again():
    months = np.arange("2000-01", "2008-01", dtype="M8[M]").astype("M8[us]") + np.timedelta64(15, "D")
    season, steps = np.sin(np.arange(96) * np.pi / 6), 2.0 * (np.arange(96) >= 40)
    level = Level("two", "changepoints", Partition([0, 40, 96]), 0, 1, cycles=("year",))
    cycle = Cycle("month_of_year", 12, 1, period=Resolution(1, "y"), phase=Resolution(1, "mo"))
    values = (5 + steps + season)[:, None]
    course = TimeCourse.decomposed(Times("time", months).coarsen(level.partition), level, [cycle], values)
    np.testing.assert_allclose(course.at(np.arange(96)), values)
    np.testing.assert_allclose(course.anomalies()[:, 0], steps - steps.mean(), atol=1e-6)
    np.testing.assert_allclose(course.at(np.arange(96, 108))[:, 0], 7 + season[:12], atol=1e-6)
    years = np.array(["2007-01-01", "2008-01-01", "2010-01-01"], "M8[us]")
    assert course.clock.positions(years).tolist() == [84, 96, 120]


def test_days_and_months_follow_the_wall_clock():
    clock = Clock(calendar("2024-03-01", 100, "1h", "Europe/Paris"))
    days = clock.steps(clock.read("start", "2024-03-30"), clock.read("end", "2024-04-01 12:00"), "1d")
    assert np.diff(clock.positions(days)).tolist() == [24, 23, 12]
    months = clock.steps(clock.read("start", "2024-01-31"), clock.read("end", "2024-04-01"), "1mo")
    assert clock.shown(months).strftime("%m-%d %H").tolist() == [
        "01-31 00",
        "02-29 00",
        "03-31 00",
        "04-01 00",
    ]


def test_offsets_are_numbers_and_a_width_takes_them_for_seconds():
    clock = Clock(Steps("time", 1000, 2, 60))
    assert clock.steps(0, 9000, "1h").tolist() == [0, 3600, 7200, 9000]
    assert clock.positions(np.array([120, 150])).tolist() == [0, 0.5]
