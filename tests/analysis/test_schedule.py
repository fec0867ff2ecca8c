"""Which period a night is, on an axis of hours."""

import numpy as np
import pytest

from tensorthaw.analysis.clock import Clock
from tensorthaw.analysis.schedule import Schedule
from tensorthaw.axes import Calendar
from tensorthaw.resolution import Resolution

pytestmark = pytest.mark.quick

END = 30 * 24


def night(hours, schedule=None, every=None, end=END, first=400_000):
    """`hours` count from the end of the last night, and so does the result."""
    clock = Clock(Calendar("time", end, first, Resolution(1, "h"), "UTC"))
    slices = end + np.array(hours, np.int64)
    start, stop, after = (schedule or Schedule()).night(clock, slices, np.ones(len(slices)), every)
    return start - end, stop - end, after


@pytest.mark.parametrize(
    ("hours", "options", "period"),
    [
        ([], {}, (0, 24)),
        ([0], {}, (0, 24)),
        ([5, 70], {}, (0, 71)),
        ([-100, -90], {}, (-100, 0)),
        ([-3, *range(20)], {}, (-3, 24)),
        ([-400_000, *range(24), 9000], {}, (0, 24)),
        ([10**6], {}, (0, 24)),
        ([0], {"every": 6 * 3600}, (0, 6)),
        ([0], {"schedule": Schedule(spacing=3600)}, (0, 1)),
        ([], {"schedule": Schedule(spacing=3600)}, (0, 24)),
        ([], {"schedule": Schedule([3600] * 3)}, (0, 1)),
        ([], {"schedule": Schedule([7 * 86_400] * 3)}, (0, 168)),
        ([], {"schedule": Schedule([7 * 86_400] * 2)}, (0, 24)),
        ([], {"end": 48}, (0, 6)),
        # The last night was taken for 23 hours longer than it was.
        (range(-23, 1), {"schedule": Schedule([86_400] * 3, silence=23)}, (-23, 1)),
    ],
)
def test_the_period(hours, options, period):
    assert night(hours, **options)[:2] == period


def test_a_night_ends_no_later_than_now():
    this_hour = np.datetime64("now", "h").astype(int)
    assert night([0], first=this_hour - END - 5)[1] in (5, 6)


def test_a_day_on_which_clocks_go_forward_is_shorter():
    midnight = int(np.datetime64("2024-03-30T23").astype(int))
    clock = Clock(Calendar("time", END, midnight - END, Resolution(1, "h"), "Europe/Berlin"))
    assert Schedule().night(clock, np.array([END]), np.ones(1), None)[:2] == (END, END + 23)


def test_daily_files_with_quiet_evenings_never_run_ahead_of_midnight():
    rng, schedule, end = np.random.default_rng(0), Schedule(silence=0), END - 7
    for day in range(30, 90):
        hours = 24 * day + np.arange(8, rng.integers(15, 25)) if day % 7 else np.arange(0)
        _, length, schedule = night(hours - end, schedule, end=end)
        end += length
        assert 24 * day + 8 < end <= 24 * (day + 1)
