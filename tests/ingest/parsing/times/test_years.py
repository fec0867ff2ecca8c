"""Times that lack their year."""

import gzip
import os
from datetime import UTC, datetime, timedelta

import pandas as pd
import pytest

import tensorthaw as tt
from tests.oracles.events import cells

OPTIONS = {"time": "t", "resolution": "1min"}
EVE = [datetime(2023, 12, 31, 23, 10), datetime(2023, 12, 31, 23, 50), datetime(2024, 1, 1, 0, 10)]


def log(path, times, written, pattern="%b %e %X"):
    path.write_text("t,a\n" + "".join(f"{time.strftime(pattern)},x\n" for time in times))
    os.utime(path, (written.replace(tzinfo=UTC).timestamp(),) * 2)
    return path


def times_of(x):
    return sorted(time for _, time in cells(x))


@pytest.mark.parametrize("later", [0, 100, 360])
@pytest.mark.parametrize("pattern", [None, "%m-%d %H%M"])
def test_new_year_is_crossed_whenever_the_file_was_copied(tmp_path, caplog, later, pattern):
    path = log(tmp_path / "a.csv", EVE, EVE[-1] + timedelta(later), pattern or "%b %e %X")
    assert times_of(tt.ingest_events(path, tmp_path / "s", **OPTIONS, time_format=pattern)) == EVE
    assert "dated 2023-12-31 to 2024-01-01" in caplog.text


@pytest.mark.parametrize("step", [1, -1])
def test_a_given_year_is_that_of_the_first_event(tmp_path, step):
    tt.config(run_rows=1)
    times = [datetime(2003, 6, 20) + timedelta(k) for k in range(0, 360, 2)]
    assert datetime(2004, 2, 29) in times
    path = log(tmp_path / "a.csv", times[::step], datetime(2026, 7, 1))
    assert times_of(tt.ingest_events(path, tmp_path / "s", **OPTIONS, year=2003)) == times


@pytest.mark.parametrize("copied", [None, datetime(2024, 6, 1)])
@pytest.mark.parametrize("year", [None, 2023])
def test_nights_give_what_one_ingest_gives(tmp_path, copied, year):
    nights = [[datetime(2023, 11, 2)], EVE, [datetime(2024, 2, 29)], [datetime(2024, 5, 20)]]
    for k, times in enumerate(nights):
        path = log(tmp_path / f"{9 - k}.csv", times, copied or times[-1])
        x = tt.ingest_events(path, tmp_path / "nightly", **OPTIONS, year=year, append=True)
    whole = tt.ingest_events(tmp_path / "*.csv", tmp_path / "whole", **OPTIONS, year=year)
    assert times_of(x) == times_of(whole) == [time for times in nights for time in times]


def test_files_of_several_years_are_dated_each_by_its_own_date(tmp_path):
    times = [datetime(year, 3, 4, year % 24) for year in (2021, 2022, 2024)]
    paths = [log(tmp_path / f"{time.year}.csv", [time], time + timedelta(3)) for time in times]
    assert times_of(tt.ingest_events(paths, tmp_path / "s", **OPTIONS)) == times


def test_an_old_log_is_appended_with_its_year(tmp_path):
    tt.ingest_events(log(tmp_path / "new.csv", EVE[2:], EVE[2]), tmp_path / "s", **OPTIONS)
    old = log(tmp_path / "old.csv", [datetime(2019, 2, 1)], EVE[2])
    x = tt.ingest_events(old, tmp_path / "s", **OPTIONS, year=2019, append=True)
    assert times_of(x) == [datetime(2019, 2, 1), EVE[2]]


def test_a_time_that_has_lost_its_year_is_rejected(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("t\n" + "Tue Jun  4 17:00:00 2019\n" * 3 + "Tue Jun  4 17:00:00\n" + "Jun 19\n")
    x = tt.ingest_events(path, tmp_path / "s", **OPTIONS, max_rejected=0.5)
    assert cells(x) == {("events", datetime(2019, 6, 4, 17)): 3}


def test_what_nothing_dates_is_refused(tmp_path):
    with pytest.raises(tt.DataError, match="Set year"):
        tt.ingest_events(pd.DataFrame({"t": ["Mar 4 09:15:00"]}), tmp_path / "s", **OPTIONS)
    long = log(tmp_path / "a.csv", [EVE[0] + timedelta(k) for k in range(0, 500, 20)], EVE[0])
    with pytest.raises(tt.DataError, match="over a year"):
        tt.ingest_events(long, tmp_path / "s", **OPTIONS)
    leap = log(tmp_path / "b.csv", [datetime(2024, 2, 29)], datetime(2026, 1, 1))
    with pytest.raises(tt.DataError, match=r"Feb 29.*2025.*Set year"):
        tt.ingest_events(leap, tmp_path / "s", **OPTIONS, year=2025)


def test_a_syslog_grows_is_cut_and_rotates_over_new_year(tmp_path):
    live, store = tmp_path / "syslog", tmp_path / "s"
    lines = [f"{time:%b %e %X} web sshd[1]: accepted\n" for time in [*EVE, EVE[2] + timedelta(1)]]

    def night(text, written):
        live.write_text(text)
        os.utime(live, (written.replace(tzinfo=UTC).timestamp(),) * 2)
        return times_of(
            tt.ingest_events(tmp_path / "syslog*", store, time="time", resolution="1min", append=True)
        )

    assert night(lines[0] + lines[1][:11], EVE[1]) == EVE[:1]
    assert night("".join(lines[:3]), EVE[2]) == EVE
    (tmp_path / "syslog.1.gz").write_bytes(gzip.compress(live.read_bytes()))
    assert night(lines[3], EVE[2] + timedelta(1)) == [*EVE, EVE[2] + timedelta(1)]
    assert tt.open_tensor(store).sum() == 4


@pytest.mark.parametrize("written", [datetime(2026, 3, 2), datetime(2027, 1, 1)])
def test_29_february_puts_a_log_in_a_leap_year(tmp_path, written):
    times = [datetime(2023, 12, 30), datetime(2024, 2, 29), datetime(2024, 3, 1)]
    assert (
        times_of(tt.ingest_events(log(tmp_path / "a.csv", times, written), tmp_path / "s", **OPTIONS))
        == times
    )
