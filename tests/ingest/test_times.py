from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tensorthaw as tt
from tensorthaw.axes import Steps
from tensorthaw.ingest import scan, text
from tensorthaw.ingest.options import EventOptions
from tensorthaw.ingest.times import Times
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
    for moment, spelling, microsecond in rows:
        t = moment.replace(microsecond=microsecond if "%f" in spelling else 0)
        texts.append(spelling.format(t=t, east=t + timedelta(hours=5.5), west=t - timedelta(hours=8)))
        expected.append(t)
    parser = Times(EventOptions.of(modes="a", time="t", time_format="dmy"), "us")
    table = pa.concat_tables([pa.table({"t": texts})[1:], pa.table({"t": texts})[:1]])
    assert parser.read(table).view("M8[us]").tolist() == [*expected[1:], None]


def test_the_order_is_settled_by_the_last_row_or_another_file(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK", 20)
    monkeypatch.setattr(scan, "RUN_ROWS", 2)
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
        ([1_600_000_000_000, 1_600_000_001_000, 1_600_000_002], "row 4.*as epoch_ms"),
        (["2020-01-01 10:00+02:00", "2020-01-01 10:00"], "Set timezone"),
        (["2020-01-01 10:00 CST"], "row 2"),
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


def test_placeholder_dates_are_dates(tmp_path):
    times = ["0001-01-01", "2020-01-01", "9999-12-31 23:59:59"]
    assert tensor(tmp_path, times, timezone="America/Chicago", start="1900", end="2100").shape == (1, 1)
    assert tensor(tmp_path, times, resolution="1y").shape == (3, 9999)
    with pytest.raises(tt.DataError, match=r'"0001-01-01" is outside .* start or end'):
        tensor(tmp_path, times, timezone="America/Chicago")


def test_date_and_hour_in_two_columns(tmp_path):
    log = "a,d,h\nx,2020-01-02,7\ny,2020-01-02 00:00:00,8:00 pm\nz,20200103,0\n"
    assert set(cells(from_text(tmp_path, log, time=["d", "h"]))) == {
        ("x", day(2, 7)),
        ("y", day(2, 20)),
        ("z", day(3)),
    }
    with pytest.raises(tt.DataError, match='row 5, column "d and h"'):
        from_text(tmp_path, log + "w,2020-01-02,\n", time=["d", "h"])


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
