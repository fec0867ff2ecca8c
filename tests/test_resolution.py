import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tensorthaw as tt
from tensorthaw.resolution import Resolution, from_wall_clock, wall_clock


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


@pytest.mark.parametrize("convert", [wall_clock, from_wall_clock])
@pytest.mark.parametrize("zone", ["America/Sao_Paulo", "Australia/Lord_Howe", "Pacific/Apia", "Africa/Cairo"])
def test_many_times_move_between_zones_as_a_few_do(convert, zone):
    times = np.arange("2010-01-01", "2012-06-01", 1_200_000_000, "M8[us]")
    times[5] = "NaT"
    expected = np.empty_like(times)
    for k in range(10):  # too few for their span to go by the midnights
        expected[k::10] = convert(times[k::10], zone)
    np.testing.assert_array_equal(convert(times, zone), expected)
