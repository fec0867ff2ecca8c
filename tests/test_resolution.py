from datetime import UTC
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tensorthaw as tt
from tensorthaw.resolution import Resolution, from_wall_clock, is_repeated, wall_clock

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("1h", "1h"),
        ("15 Minutes", "15min"),
        ("day", "1d"),
        ("1D", "1d"),
        ("1M", "1mo"),
        ("monthly", "1mo"),
        ("5ms", "5ms"),
    ],
)
def test_spellings(text, name):
    assert str(Resolution.parse(text)) == name


@pytest.mark.parametrize("text", ["", "0h", "1.5h", "-1h", "5m", "1 fortnight"])
def test_unclear_spellings_are_refused(text):
    with pytest.raises(tt.ConfigError):
        Resolution.parse(text)


@pytest.mark.parametrize(
    ("resolution", "zone", "instant", "start"),
    [
        ("1w", None, "2024-03-17T23:59", "2024-03-11T00:00"),
        ("1q", None, "1969-05-20T00:00", "1969-04-01T00:00"),
        ("1h", "Asia/Kolkata", "2024-01-01T10:10", "2024-01-01T09:30"),
        ("1d", "America/Chicago", "2024-03-11T04:59", "2024-03-10T06:00"),
        ("1d", "America/Chicago", "2024-03-11T05:00", "2024-03-11T05:00"),
        ("1d", "America/Sao_Paulo", "2017-10-15T12:00", "2017-10-15T03:00"),
        ("1mo", "Asia/Tokyo", "2024-01-31T15:00", "2024-01-31T15:00"),
    ],
)
def test_slices_align_to_the_calendar(resolution, zone, instant, start):
    step = Resolution.parse(resolution)
    assert step.starts(step.ticks(np.array([instant], "M8[s]"), zone), zone)[0] == np.datetime64(start)


@given(
    st.sampled_from(["7ns", "1ms", "20s", "1h", "6h", "1d", "2w", "1mo", "1y"]),
    st.sampled_from([None, "America/New_York", "Asia/Kathmandu"]),
    st.integers(-(10**18), 2 * 10**18),
)
def test_an_instant_lies_in_its_tick(resolution, zone, nanoseconds):
    step, instant = Resolution.parse(resolution), np.array([nanoseconds], "M8[ns]")
    start, end = step.starts(step.ticks(instant, zone)[0] + np.arange(2), zone)
    assert start <= instant[0] < end


@pytest.mark.parametrize(
    ("zone", "year"),
    [
        ("America/Sao_Paulo", 2010),
        ("Australia/Lord_Howe", 2023),
        ("Antarctica/Troll", 2023),
        ("Pacific/Apia", 2011),
        ("America/Chicago", 1883),
        ("America/Chicago", 1200),
        ("Europe/Berlin", 9998),
    ],
)
def test_clocks_are_those_of_zoneinfo(zone, year):
    instants = np.arange(f"{year}-01-01", f"{year + 1}-01-05", 1_800_000_000, "M8[us]")
    there = ZoneInfo(zone)
    shown = [time.replace(tzinfo=UTC).astimezone(there).replace(tzinfo=None) for time in instants.tolist()]
    assert wall_clock(instants, zone).tolist() == shown

    clock = instants + np.timedelta64(250, "ms")
    found = from_wall_clock(clock, zone)
    then, before = (wall_clock(found - np.timedelta64(k, "us"), zone) for k in (0, 1))
    assert np.all((before < clock) & (clock <= then))
    folds = [[time.replace(tzinfo=there, fold=k).utcoffset() for k in (0, 1)] for time in clock.tolist()]
    assert is_repeated(clock, zone).tolist() == [first > second for first, second in folds]
    assert (clock - found)[then == clock].tolist() == [first for first, second in folds if first >= second]


@pytest.mark.parametrize("convert", [wall_clock, from_wall_clock])
def test_no_time_stays_none(convert):
    assert np.isnat(convert(np.array(["NaT", "2020"], "M8[us]"), "Asia/Tokyo")).tolist() == [True, False]
    assert convert(np.array([], "M8[us]"), "Asia/Tokyo").shape == (0,)
