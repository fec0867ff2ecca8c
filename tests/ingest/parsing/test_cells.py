"""Cells whose meaning depends on other rows, other files or the store."""

import gzip
from decimal import Decimal

import pyarrow as pa
import pytest
from pyarrow import parquet

import tensorthaw as tt
from tensorthaw.ingest.events import ingest
from tensorthaw.ingest.options import EventOptions
from tests.oracles.events import cells, day, from_text

OPTIONS = {"modes": "a", "time": "t", "resolution": "1d"}


def files(folder, *texts, header="a,t\n"):
    paths = [folder / f"{k}.csv" for k in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(header + text)
    return paths


def ingested(folder, text, **options):
    [path] = files(folder, text, header="")
    return ingest(path, folder / "s", EventOptions.of(**OPTIONS | options))


def nightly(paths, store, **options):
    return [tt.ingest_events(path, store, **OPTIONS, **options, append=True) for path in paths][-1]


@pytest.mark.parametrize(
    ("whole", "last"),
    [
        ("1709543700", "17095"),
        ("1709543700.25", "170954370"),
        ("2024-03-24", "2024-03-2"),
        ("2024-03-24 10:15:00", "2024-03-24 10:15"),
        ("2024-03-24T10:15:00.25Z", "2024-03-24T10:15:00.2"),
        ("2024-03-24T10:15:00+05:30", "2024-03-24T10:15:00+05"),
        ("3/24/2024", "12/24/20"),
        ("3/24/2024 9:15 PM", "3/24/2024 9:15"),
        ("2024-03-24", ""),
    ],
)
def test_a_cut_last_line_waits(tmp_path, whole, last):
    done = ingested(tmp_path, f"a,t\nx,{whole}\ny,{last}")
    assert (done.rows_read, done.rows_kept, done.tensor.shape) == (1, 1, (1, 1))
    assert any("waits" in note for note in done.notes)


@pytest.mark.parametrize(
    "times",
    [
        ["2024-03-24"],
        ["3/4/2024 9:15", "12/14/2024 10:15"],
        ["1709543700.25", "1709543701"],
        ["2024-03-24T10:15:00.25+01:00", "2024-03-24T10:15:00-05:00"],
        ["1000", "2500.125", "7"],
        ["4 May 2024", "4 September 2024"],
    ],
)
def test_a_whole_last_line_counts(tmp_path, times):
    done = ingested(tmp_path, "a,t\n" + "\n".join(f"x,{time}" for time in times))
    assert (done.rows_kept, done.rows_rejected) == (len(times), 0)


@pytest.mark.parametrize("last", ["2020-01-02", "2020-01-02,x,", "2020-01-02,x,-", "2020-01-02,x,3"])
def test_a_last_line_needs_every_field(tmp_path, last):
    assert ingested(tmp_path, f"t,a,v,note\n2020-01-01,x,1,\n{last}", value="v").rows_read == 1


def test_a_lone_cut_line_is_judged_by_the_other_files(tmp_path):
    paths = files(tmp_path, "x,2020-01-21\n", "x,2020-01-2", "y,2020-01-22")
    x = tt.ingest_events(paths, tmp_path / "s", **OPTIONS)
    assert cells(x) == {("x", day(21)): 1, ("y", day(22)): 1}


@pytest.mark.parametrize(
    ("good", "bad", "count", "stops"),
    [
        (3, "x,2020-01-01,n/a", 1, False),
        (3, "x,2020-01-01,", 1, False),
        (1, "x,2020-01-01,N/A", 1, False),
        (3, "x,2020-01-01,", 2, False),
        (1, "x,2020-01-01,abc", 1, True),
        (3, "x,2020-01", 1, False),
        (3, "x,2020-02-31,1", 3, True),
        (200, "x,2020-02-31,1", 10, False),
        (2000, "x,2020-02-31,1", 11, True),
        (2000, "x,,1", 200, False),
        (2000, "x,,1", 300, True),
    ],
)
def test_a_few_bad_rows_are_set_aside_by_default(tmp_path, good, bad, count, stops):
    text = "a,t,v\n" + f"{bad}\n" * count + "x,2020-01-01,1\n" * good
    with pytest.raises(tt.DataError, match=r"row 2.*raise max_rejected"):
        ingested(tmp_path, text, value="v", max_rejected=None if stops else 0)
    if not stops:
        done = ingested(tmp_path, text, value="v")
        assert (done.rows_kept, done.rows_rejected) == (good, count)


@pytest.mark.parametrize("row", [b"x,never,1\n", b"x,1709543700,none\n"])
def test_a_flood_of_bad_rows_is_not_read_to_its_end(tmp_path, row):
    flood = gzip.compress(b"a,t,v\n") + gzip.compress(row * 10**5) * 200
    with pytest.raises(tt.DataError, match=r"row 2.*Already (\d,)?\d{3},\d{3} of"):
        from_text(tmp_path, flood, "log.csv.gz", value="v")


@pytest.mark.parametrize("order", [1, -1])
def test_ids_lose_the_point_that_a_data_frame_gave_them(tmp_path, caplog, order):
    texts = "17,2020-01-01\n007,2020-01-01\n", "17.0,2020-01-02\n,2020-01-02\n18.0,2020-01-02\n"
    paths = files(tmp_path, *texts)[::order]
    expected = {
        (label, day(k))
        for k, some in enumerate([("17", "007"), ("17", "18", "(missing)")], 1)
        for label in some
    }
    assert set(cells(tt.ingest_events(paths, tmp_path / "whole", **OPTIONS))) == expected
    assert 'lose their ".0"' in caplog.text
    assert set(cells(nightly(paths, tmp_path / "nightly"))) == expected


@pytest.mark.parametrize("texts", [["1.0 2.0"], ["1.0 1.10", "1 2"], ["1.0 2", "1"], ["1.0", "007 x"]])
def test_other_numerals_stay_as_they_are(tmp_path, texts):
    paths = files(tmp_path, *("".join(f"{label},2020-01-01\n" for label in text.split()) for text in texts))
    assert set(tt.ingest_events(paths, tmp_path / "s", **OPTIONS).coords["a"]) == set(" ".join(texts).split())


def test_the_ends_of_a_link_spell_their_ids_alike(tmp_path):
    x = from_text(
        tmp_path, "a,b,t\n1,2.0,0\n2,1.0,1\n3,1.0,1\n", modes=["a", "b"], shared_labels=True, where={"b": 1}
    )
    assert list(x.coords["b"]) == ["1", "2", "3"]


def test_typed_numbers_are_not_parsed_again(tmp_path):
    (tmp_path / "a.csv").write_text("a;t;v\ncsv;2020-01-01;0,5\n")
    row = '{{"a": "{}", "t": "2020-01-01", "v": {}}}\n'.format
    (tmp_path / "a.jsonl").write_text(row("number", 1.234) + row("text", '"1.234,5"'))
    table = pa.table({"a": ["decimal"], "t": ["2020-01-01"], "v": [Decimal("1.234")]})
    parquet.write_table(table, tmp_path / "a.parquet")
    for decimal in (None, ","):
        x = tt.ingest_events(
            tmp_path / "a.*", tmp_path / f"s{decimal}", **OPTIONS, value="v", decimal=decimal
        )
        found = {label: value for (label, _), value in cells(x).items()}
        assert found == {"csv": 0.5, "number": 1.234, "text": 1234.5, "decimal": 1.234}


def test_a_later_night_that_shows_another_decimal_mark_stops(tmp_path):
    paths = files(tmp_path, "x\t2020-01-01\t1.234\n", "x\t2020-01-02\t1.234,5\n", header="a\tt\tv\n")
    assert tt.ingest_events(paths, tmp_path / "whole", **OPTIONS, value="v").sum() == 2468.5
    assert nightly(paths[::-1], tmp_path / "back", value="v").sum() == 2468.5
    with pytest.raises(tt.ConfigError, match=r"1\.csv.*Set decimal"):
        nightly(paths, tmp_path / "forth", value="v")


def test_offsets_in_one_file_and_none_in_another_stop(tmp_path):
    paths = files(tmp_path, "x,2020-01-01 20:00-08:00\n", "x,2020-01-02 20:00\n")
    with pytest.raises(tt.DataError, match=r"0\.csv have an offset.*1\.csv have none. Set timezone"):
        tt.ingest_events(paths, tmp_path / "s", **OPTIONS)
    with pytest.raises(tt.DataError, match="the store have an offset"):
        nightly(paths, tmp_path / "s")
    x = tt.ingest_events(paths, tmp_path / "zoned", **OPTIONS, timezone="America/Los_Angeles")
    assert set(cells(x)) == {("x", day(1, 8)), ("x", day(2, 8))}
