from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tensorthaw as tt
from tensorthaw.axes import Steps
from tensorthaw.ingest.options import EventOptions
from tensorthaw.ingest.parsing.times import spelling
from tensorthaw.ingest.parsing.times.epochs import NAT
from tensorthaw.ingest.parsing.times.instants import TimeParser
from tensorthaw.kernels.text.written_times import read_layout
from tests.oracles.events import cells, day, from_text, saved

MOMENTS = st.datetimes(datetime(1975, 1, 1), datetime(2060, 1, 1)).map(lambda t: t.replace(microsecond=0))
TELLING = datetime(1999, 12, 31, 12, 30, 1)


def tensor(folder, times, **options):
    return from_text(folder, "a\tt\n" + "".join(f"{k}\t{time}\n" for k, time in enumerate(times)), **options)


def read(folder, times, **options):
    """The start of each time's slice."""
    return [
        time for _, time in sorted(cells(tensor(folder, times, **options)), key=lambda cell: int(cell[0]))
    ]


@pytest.mark.parametrize(
    "pattern",
    [
        "%Y-%m-%dT%H:%M:%S",
        "%Y/%m/%d %H:%M:%S.000",
        "%m/%d/%Y %I:%M:%S %p",
        "%d/%m/%Y %H.%M.%S",
        "%d.%m.%y %H:%M:%S",
        "%d-%b-%y %H:%M:%S",
        "%A, %B %d, %Y at %I:%M:%S %p",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%a %b %d %H:%M:%S +0000 %Y",
        "%d/%b/%Y:%H:%M:%S +0000",
        "%Y%m%dT%H%M%SZ",
        "%Y%m%d%H%M%S",
        "%m/%d/%Y-%H:%M:%S",
        "%Y-%m-%d_%H-%M-%S",
        "[%d/%b/%Y:%H:%M:%S +0000]",
    ],
)
def test_patterns_are_recognised(tmp_path, pattern):
    seconds = np.random.default_rng(0).integers(2 * 10**8, 28 * 10**8, 300).tolist()
    times = [datetime(1970, 1, 1) + timedelta(seconds=second) for second in seconds]
    written = [time.strftime(pattern) for time in times]
    assert read(tmp_path, written, resolution="1s") == times
    assert read(tmp_path, written, resolution="1s", time_format=pattern) == times


@given(
    st.lists(MOMENTS, min_size=1, max_size=4),
    st.permutations("dmy").filter(lambda o: "".join(o) in ("dmy", "mdy", "ymd")),
)
def test_short_dates_are_read_right_or_refused(tmp_path_factory, moments, order):
    folder = tmp_path_factory.mktemp("log")
    times = [moment.replace(hour=0, minute=0, second=0) for moment in moments]
    written = [time.strftime("/".join(f"%{unit}" for unit in order)) for time in times]
    try:
        outcome = read(folder, written, resolution="1d")
    except tt.DataError as error:
        outcome = str(error)
    assert outcome == times or "Set time_format" in outcome
    assert read(folder, written, resolution="1d", time_format="".join(order)) == times


@given(st.lists(MOMENTS, max_size=4), st.sampled_from([1, 1.0, 10**3, 10**6, 10**9]))
def test_epochs_in_any_unit(tmp_path_factory, moments, scale):
    times = [*moments, TELLING]
    epochs = [int(time.replace(tzinfo=UTC).timestamp()) * scale for time in times]
    assert read(tmp_path_factory.mktemp("log"), epochs, resolution="1s") == times


SPELLINGS = [
    "{t.day}/{t.month}/{t.year} {t.hour}:{t:%M:%S}",
    " {t:%d.%m.%Y, %Hh%M:%S,%f}1234 ",
    "{t:%b} {t.day} {t.year} {t:%I:%M:%S\u202f%p}",
    "{t:%a %b %d %X} {t.year}",
    "{t:%Y%m%dT%H%M%S.%f}z",
    "{east:%Y/%m/%d %X}+0530",
    "{west:%d %B %Y %X} GMT-8",
]


@given(
    st.lists(st.tuples(MOMENTS, st.sampled_from(SPELLINGS), st.integers(0, 999_999)), min_size=1, max_size=9)
)
def test_each_row_may_have_its_own_spelling(rows):
    texts, expected = ["soon", ""], [None, None]
    for moment, form, microsecond in rows:
        t = moment.replace(microsecond=microsecond if "%f" in form else 0)
        texts.append(form.format(t=t, east=t + timedelta(hours=5.5), west=t - timedelta(hours=8)))
        expected.append(t)
    parser = TimeParser(EventOptions.of(modes="a", time="t", time_format="dmy"), "us")
    table = pa.concat_tables([pa.table({"t": texts})[1:], pa.table({"t": texts})[:1]])
    assert parser.read(table).view("M8[us]").tolist() == [*expected[1:], None]


@pytest.mark.parametrize(
    "pattern",
    ["%d/%b/%Y:%X -0730", "%b %e %X.%f", "%m/%d/%Y-%H:%M", "%a, %d %b %Y %X GMT", "%d.%m.%y %X+0545"],
)
def test_many_times_are_read_as_a_few_are(monkeypatch, pattern):
    generator = np.random.default_rng(0)
    seconds = np.sort(generator.uniform(0, 10**7, 600))
    texts = [(datetime(2023, 11, 1) + timedelta(seconds=second)).strftime(pattern) for second in seconds]
    for row in range(1, 600, 3):  # with a typo
        at = generator.integers(len(texts[row]))
        texts[row] = texts[row][:at] + generator.choice(list("01256789: é")) + texts[row][at + 1 :]
    found, calls = [], []
    monkeypatch.setattr(spelling, "read_layout", lambda *given: calls.append(1) or read_layout(*given))
    for many in (10**6, 1):
        monkeypatch.setattr(spelling, "_MANY", many)
        parser = TimeParser(EventOptions.of(time="t"), "us", {"year": "2023-06-01"})
        found.append(parser.read(pa.table({"t": pa.chunked_array([texts[:7], texts[7:]])})[1:]))
    assert calls
    assert np.count_nonzero(found[0] != NAT) > 400
    np.testing.assert_array_equal(*found)


def test_the_order_is_settled_by_the_last_row_or_another_file(tmp_path):
    tt.config(text_block_bytes=20)
    tt.config(run_rows=2)
    assert read(tmp_path, ["01/02/2020"] * 20 + ["01/13/2020"]) == [day(2)] * 20 + [day(13)]
    assert read(tmp_path, ["2020-01-01"] * 20 + ["13/01/2020"]) == [day(1)] * 20 + [day(13)]
    paths = [saved(tmp_path / f"{k}.txt", [("x", f"01/{k:02}/2020")], "at") for k in (2, 13, 3)]
    tt.ingest_events(paths[:2], tmp_path / "s", modes="a", time="t", resolution="1d")
    x = tt.ingest_events(paths[2], tmp_path / "s", modes="a", time="t", append=True)
    assert set(cells(x)) == {("x", day(k)) for k in (2, 3, 13)}


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["01/02/2020", "03/04/2020"], 'ambiguous.*"01/02/2020".*Set time_format'),
        (["28-08-04", "26-06-04"], "ambiguous"),
        (["13/01/2020", "01/13/2020"], "not all in one order"),
        ([43831.5, 43832], '"excel"'),
        ([5 * 10**10], "several kinds"),
        ([1_600_000_000_000, 1_600_000_001_000, 1_600_000_002] * 2, "row 4.*as epoch_ms"),
        (["2020-01-01 10:00+02:00", "2020-01-01 10:00"], "Set timezone"),
        (["2020-01-01 10:00 CST"], "several zones.*America/Chicago.*Asia/Shanghai"),
        (["2020-01-01 10:00 XYZ"], "row 2"),
        ([191101, 191102, 191112], '"%y%m%d".*"compact"'),
        ([240315, 240316], '"%y%m%d".*"offset"'),
        (["15032024", "01042024"], '"%d%m%Y"'),
        ([191101123000, 191101124500], '"%y%m%d%H%M%S".*"epoch_ms"'),
        ([2403011200, 2403021200], '"%y%m%d%H%M".*"epoch_s"'),
        ([1503011200, 1503020930, 1503041815], '"%y%m%d%H%M"'),
        (["2020-01-01 25:00"], "row 2"),
        (["1/13/2020 13:00 PM"], "row 2"),
    ],
)
def test_doubt_is_an_error(tmp_path, times, message):
    with pytest.raises(tt.DataError, match=message):
        tensor(tmp_path, times)


def test_offsets_and_zones(tmp_path, caplog):
    times = ["2020-01-01T02:00:00+02:00", "2019-12-31 18:30-0530", "Jan 1 2020 12 AM", "2019-12-31 24:00"]
    assert read(tmp_path, times, timezone="Europe/London") == [day(1)] * 4
    local = ["2020-03-08 02:30", "2020-07-01 12:00", "2020-11-01 01:30"]
    utc = [datetime(2020, 3, 8, 8), datetime(2020, 7, 1, 17), datetime(2020, 11, 1, 6)]
    assert read(tmp_path, local, timezone="America/Chicago", resolution="1h") == utc
    assert "1 times are in an hour that clocks repeat" in caplog.text


@pytest.mark.parametrize(
    ("written", "timezone", "utc"),
    [
        ("2024-07-04 16-10", None, "2024-07-04T16:10"),
        ("06/13/1998-07:55", None, "1998-06-13T07:55"),
        ("10/Oct/2000:13:55:36 -0700", None, "2000-10-10T20:55:36"),
        ("Tue Jun 04 2024 17:00:00 GMT+0200 (Mitteleuropäische Sommerzeit)", None, "2024-06-04T15:00"),
        ("2024-06-04T17:00+02:00[Europe/Paris]", None, "2024-06-04T15:00"),
        ("2024-05-06 04:55:00.5 -0400 EDT", None, "2024-05-06T08:55"),
        ("2024-05-06 04:55:00 EDT", None, "2024-05-06T08:55"),
        ("2024-01-06 4:55 PM PST", None, "2024-01-07T00:55"),
        ("2024-01-06 04:55 PST", "Asia/Manila", "2024-01-05T20:55"),
        ("Tue Jun  4 17:00:00 CEST 2024", None, "2024-06-04T15:00"),
        ("2024-01-06 12:00 CST", "Asia/Shanghai", "2024-01-06T04:00"),
        ("2024-11-03 01:30 CST", "America/Chicago", "2024-11-03T07:30"),
        ("2012-06-01 12:00 MSK", None, "2012-06-01T08:00"),
        ("2023-10-01 02:15", "Australia/Lord_Howe", "2023-09-30T15:30"),
        ("2023-03-26 01:30", "Antarctica/Troll", "2023-03-26T01:00"),
        ("2011-12-30 12:00", "Pacific/Apia", "2011-12-30T10:00"),
        ("9999-07-01 12:00", "America/Chicago", "9999-07-01T17:00"),
    ],
)
def test_zones_as_programs_write_them(tmp_path, written, timezone, utc):
    assert read(tmp_path, [written], timezone=timezone, resolution="1s") == [datetime.fromisoformat(utc)]


@pytest.mark.parametrize(
    "cells",
    [
        ("{t.year}", "{t.month}", "{t.day}", "0"),
        ("{t.year}.0", "{t.month}.0", "{t.day}.0", "0"),
        ("{t.day}", "{t:%B}", "{t.year}", "0"),
        ("{t:%Y-%m}", "{t.day}", "0"),
        ("{t:%F}", "{t.hour}", "{t.minute}"),
        ("{t:%Y%m%d}", "{t:%I:%M}", "{t:%p}"),
        ("{t:%d %b %Y}", "{t:%H:%M}", "+00:00"),
        ("{t:%b}", "{t.day}", "{t:%X}"),
    ],
)
def test_a_time_in_several_columns(cells):
    times = [datetime(2024, 2, 9, 7, 5), datetime(2024, 3, 25, 23, 40), datetime(2024, 1, 1)]
    table = pa.table({str(k): [it.format(t=t) for t in times] for k, it in enumerate(cells) if it != "0"})
    found = TimeParser(EventOptions.of(time=table.column_names, year=2024), "us").read(table).view("M8[us]")
    assert found.tolist() == [t.replace(hour=0, minute=0) if "0" in cells else t for t in times]


@pytest.mark.parametrize("unknown", [-999, 0, 9999, "NULL"])
@pytest.mark.parametrize("scale", [1, 1000])
def test_stand_ins_among_epochs_are_rejected(tmp_path, caplog, unknown, scale):
    times = [unknown if k % 50 == 7 else scale * (1_577_836_800 + 60 * k) for k in range(1000)]
    x = tensor(tmp_path, times, resolution="1d")
    assert (x.sum(), x.coords["time"].tolist()) == (980, [day(1)])
    assert "20 of 1,000 rows" in caplog.text


def test_a_typed_column_keeps_the_days_of_its_zone(tmp_path):
    evening = pd.DataFrame(
        {"t": pd.date_range("2020-01-01 22:00", periods=4, freq="h", tz="America/New_York")}
    )
    options = {"time": "t", "resolution": "1d", "append": True}
    x = tt.ingest_events(evening, tmp_path / "s", **options, end="2020-01-02 01:00")
    assert cells(x) == {("events", day(1, 5)): 2, ("events", day(2, 5)): 1}
    x = tt.ingest_events(
        evening[:1].apply(lambda t: t.dt.tz_convert("Asia/Tokyo")), tmp_path / "s", **options
    )
    assert (x.axes[-1].timezone, cells(x)["events", day(1, 5)]) == ("America/New_York", 3)
    for zone in ("Tokyo", "Seoul"):
        evening.apply(lambda t, zone=zone: t.dt.tz_convert(f"Asia/{zone}")).to_parquet(
            tmp_path / f"{zone}.pq"
        )
    with pytest.raises(tt.DataError, match=r"several zones.*Set timezone"):
        tt.ingest_events(tmp_path / "*.pq", tmp_path / "both", time="t")


def test_placeholder_dates_are_dates(tmp_path):
    times = ["0001-01-01", "2020-01-01", "9999-12-31 23:59:59"]
    assert tensor(tmp_path, times, timezone="America/Chicago", start="1900", end="2100").shape == (1, 1)
    assert tensor(tmp_path, times, resolution="1y").shape == (3, 9999)
    assert tensor(tmp_path, times, resolution="1y", timezone="America/Chicago").shape == (3, 9999)


def test_date_and_hour_in_two_columns(tmp_path):
    log = "a,d,h\nx,2020-01-02,7\ny,2020-01-02 00:00:00,8:00 pm\nz,20200103,0\n"
    assert set(cells(from_text(tmp_path, log, time=["d", "h"]))) == {
        ("x", day(2, 7)),
        ("y", day(2, 20)),
        ("z", day(3)),
    }
    with pytest.raises(tt.DataError, match='row 5, column "d and h"'):
        from_text(tmp_path, log + "w,2020-01-02,\n", time=["d", "h"], max_rejected=0)


@pytest.mark.parametrize(
    ("times", "step", "slices"),
    [
        (["2020-01-01 10:00"], "1h", 1),
        (["2020-01-01", "2020-02-07"], "1d", 38),
        (["2020-01-01 10:30", "2020-01-01 11:30", "2020-01-01 14:30"], "1h", 5),
        (["2020-01-05", "2020-01-12", "2020-01-26"], "1w", 4),
        (["2020-01-31", "2020-02-29", "2020-04-30"], "1mo", 4),
        (["Jan 2020", "2020-03", "2020-04-01"], "1mo", 4),
        ([202001, 202002, 202012], "1mo", 12),
        (["2020Q1", "Q2 2020", "2021-Q1"], "1q", 5),
        ([1650, 1651, 2020], "1y", 371),
        ([1600000000.25, 1600000000.5, 1600000001.25], "250ms", 5),
        ([1600000000.123456, 1600000000.7, 1700000000.00001], "1s", 100_000_001),
    ],
)
def test_the_own_step(tmp_path, times, step, slices):
    axis = tensor(tmp_path, times).axes[-1]
    assert (str(axis.resolution), len(axis)) == (step, slices)


def test_days_stay_days_across_daylight_saving(tmp_path):
    x = tensor(tmp_path, ["2020-03-07", "2020-03-08", "2020-03-10"], timezone="America/Chicago")
    assert x.shape == (3, 4)


def test_nanoseconds(tmp_path):
    for times in (
        [10**18 + 1, 10**18 + 4],
        ["2020-01-01 00:00:00.000000001", "2020/01/01 00:00:00.000000004"],
    ):
        assert tensor(tmp_path, times, resolution="1ns").shape == (2, 4)


def test_plain_offsets_are_on_no_calendar(tmp_path):
    x = tensor(tmp_path, [0, 20, 100])
    assert isinstance(x.axes[-1], Steps)
    assert x.coords["time"].tolist() == [0, 20, 40, 60, 80, 100]
    assert read(tmp_path, [0, 604_799, 604_800, 3 * 10**8], resolution="1w") == [0, 0, 604_800, 299_980_800]
    assert read(tmp_path, [0.5, 19, 20, 35], resolution=10, start=1, end=35) == [10, 20]
    assert read(tmp_path, [43831.5], time_format="excel") == [day(1, 12)]


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"year": 2023, "Quarter": 4}, datetime(2023, 10, 1)),
        ({"qtr": "Q2", "fiscal_year": 2023}, datetime(2023, 4, 1)),
        ({"year": 2024, "day": 3, "month": 2}, datetime(2024, 2, 3)),
        ({"DayOfMonth": 1, "month": "Feb", "yr": 24}, datetime(2024, 2, 1)),
        ({"minute": 5, "hour": 7, "date": "2024-02-03"}, datetime(2024, 2, 3, 7, 5)),
        ({"year": 2024, "week": 11}, "weeks are numbered"),
        ({"year": 2024, "day_of_year": 5}, "%Y %j"),
        ({"year": 2024, "day": 5}, "%Y %j"),
    ],
)
def test_the_names_of_a_times_columns_say_what_they_hold(row, expected):
    parser, table = TimeParser(EventOptions.of(time=list(row)), "us"), pa.Table.from_pylist([row])
    if isinstance(expected, str):
        with pytest.raises(tt.ConfigError, match=expected):
            parser.read(table)
    else:
        assert parser.read(table).view("M8[us]").tolist() == [expected]


def test_what_follows_a_dashed_clock(tmp_path):
    times = ["2024-07-04 16-10-05-123", "2024-07-04_16-10-05_250000", "2024-07-04 16-10-05-0200"]
    assert read(tmp_path, times, resolution="1ms", timezone="UTC") == [
        datetime(2024, 7, 4, hour, 10, 5, 1000 * ms) for hour, ms in ((16, 123), (16, 250), (18, 0))
    ]


def test_an_epoch_that_spells_a_date_by_chance_is_an_epoch(tmp_path):
    assert read(tmp_path, [1701010000], resolution="1s") == [datetime(2023, 11, 26, 14, 46, 40)]
