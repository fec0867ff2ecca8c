"""Folders, globs and Hive partitions."""

import json
import os
from collections import Counter
from datetime import datetime, timedelta

import duckdb
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tensorthaw as tt
from tensorthaw.errors import DataError
from tensorthaw.ingest.lake.input_file import InputFile
from tensorthaw.ingest.lake.pruning import ruled_out
from tensorthaw.ingest.options import EventOptions
from tensorthaw.ingest.paths import expand, matches
from tests.oracles.lakes import totals

ROW = "who,when\nann,2024-03-01 09:00\n"
SITES = ["007", "7", "a b/c=%41+é", None]
EVENTS = pa.Table.from_pylist(
    [
        {
            "who": f"u{k % 3}",
            "site": SITES[k % 4],
            "when": (when := datetime(2024, 2, 28) + timedelta(hours=7 * k)),
        }
        | {"date": str(when.date()), "year": when.year, "month": when.month, "day": when.day}
        for k in range(12)
    ]
)


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
    return root


def names(paths, root):
    return [os.path.relpath(file, root) for file in expand(paths, root)]


CLUTTER = [
    "_SUCCESS",
    "2024_$folder$",
    ".a.csv.crc",
    "_temporary/0/task/d.csv",
    "2024/.staging/e.csv",
    "2024/_committed_123",
    "events/zarr.json",
    "events/rejected/1.csv",
    ".tensorthaw/results/f.csv",
    "summary.json",
    "report.html",
    "model/step.json",
    "model/who.csv",
]
LOGS = ["2024/03/c.csv", "2024/b.csv", "_k=1/d.csv", "a.csv"]


@pytest.mark.parametrize("pattern", ["", "/", "/*", "/**", "/**/*", "/**/*.csv"])
def test_a_folder_or_glob_reaches_every_log_and_nothing_else(pattern, tmp_path, s3):
    write(tmp_path, dict.fromkeys(LOGS + CLUTTER, ROW))
    s3.fs.pipe({f"{s3.url}/logs/{name}": ROW.encode() for name in LOGS + CLUTTER})
    assert names(f".{pattern}", tmp_path) == LOGS
    assert expand(f"{s3.url}/logs{pattern}") == [f"{s3.url}/logs/{name}" for name in LOGS]


def test_a_glob_that_the_shell_expanded_gives_the_same(tmp_path):
    write(tmp_path, dict.fromkeys(LOGS + CLUTTER, ROW))
    assert sorted(names([name for name in os.listdir(tmp_path) if name[0] != "."], tmp_path)) == LOGS
    assert names(["a.csv", "_temporary/0/task/d.csv"], tmp_path) == ["a.csv"]


def test_what_is_asked_for_by_name_is_read(tmp_path):
    write(tmp_path, dict.fromkeys([*CLUTTER, "_old.csv", "x[1]/summary.json"], ROW))
    assert names("*.csv", tmp_path) == ["_old.csv"]
    assert names("model/who.csv", tmp_path) == ["model/who.csv"]
    assert names("x[1]", tmp_path) == ["x[1]/summary.json"]
    with pytest.raises(DataError, match="is a Zarr store"):
        expand(tmp_path / "events")


@pytest.mark.parametrize(
    "pattern", ["x[1]", "*/", "**/b*.csv", "*/a/*.csv", "x*/?", "x[1]/a/b.csv", "*.csv", "y"]
)
def test_a_file_that_is_gone_matches_as_it_did(pattern, tmp_path):
    files = ["x[1]/a/b.csv", "x[1]/c.csv.2.gz", "b.csv", "y2/d.csv"]
    found = expand(pattern, write(tmp_path, dict.fromkeys(files, ROW)), missing_ok=True)
    assert {name for name in files if matches(pattern, tmp_path, str(tmp_path / name))} == {
        os.path.relpath(file, tmp_path) for file in found
    }


def test_links_are_followed_but_reach_no_file_twice(tmp_path):
    write(tmp_path, {"logs/day=1/a.csv": ROW, "archive/b.csv": ROW, "unrelated.csv": ROW})
    links = {"again": ".", "up": "..", "current": "day=1", "a.csv": "day=1/a.csv", "old": "../archive"}
    for name, target in (links | {"itself": "itself", "broken": "nowhere", "old/back": "../logs"}).items():
        (tmp_path / "logs" / name).symlink_to(target)
    for pattern in ("logs", "logs/**/*.csv"):
        assert names(pattern, tmp_path) == ["logs/day=1/a.csv", "logs/old/b.csv"]


def test_partitions_on_s3_cost_no_request_each(s3):
    s3.fs.pipe({f"{s3.url}/t/day={day}/part.parquet": b"PAR1" for day in range(60)})
    for pattern in ("t", "t/day=*/*.parquet"):
        s3.requests.clear()
        files = expand(f"{s3.url}/{pattern}")
        assert len(s3.requests) < 15
        assert {file.keys["day"] for file in files} == set(map(str, range(60)))
    assert (files[0].size, files[0].mark) == (4, files[0].refreshed().mark)


@pytest.mark.parametrize(
    ("marker", "kind"), [("metadata/v1.metadata.json", "Iceberg"), (".hoodie/hoodie.properties", "Hudi")]
)
@pytest.mark.parametrize("pattern", ["", "/t", "/**/*.parquet", "/t/data", "/t/data/k=1/a.parquet"])
def test_iceberg_and_hudi_are_refused_by_name(marker, kind, pattern, tmp_path, s3):
    files = {f"t/{marker}": "{}", "t/data/k=1/a.parquet": "PAR1"}
    s3.fs.pipe({f"{s3.url}/{name}": content.encode() for name, content in files.items()})
    for root in (write(tmp_path, files), s3.url):
        with pytest.raises(DataError, match=f"/t is an Apache {kind} table"):
            expand(f"{root}{pattern}")


def by_duckdb(folder, keys, form="parquet"):
    with duckdb.connect() as connection:
        connection.register("events", EVENTS)
        connection.sql(f"copy events to '{folder}' (format {form}, partition_by ({', '.join(keys)}))")


def by_arrow(folder, keys):
    ds.write_dataset(EVENTS, folder, format="parquet", partitioning=keys, partitioning_flavor="hive")


def as_csv(folder, keys):
    by_duckdb(folder, keys, "csv")


@pytest.mark.parametrize("writer", [by_duckdb, by_arrow, as_csv])
@pytest.mark.parametrize("time", [["date"], ["year", "month", "day"], ["when"]])
def test_keys_are_modes_and_time(writer, time, tmp_path):
    writer(tmp_path / "t", ["site", "who", *time] if time != ["when"] else ["site"])
    x = tt.ingest_events(tmp_path / "t", tmp_path / "s", modes=["site", "who"], time=time, resolution="1d")
    rows = EVENTS.to_pylist()
    assert totals(x) == Counter((row["site"] or "(missing)", row["who"], row["date"]) for row in rows)


def test_equal_files_in_two_partitions_count_twice(tmp_path):
    write(tmp_path, {"t/site=north/a.csv": ROW, "t/site=south/a.csv": ROW})
    x = tt.ingest_events(tmp_path / "t", tmp_path / "s", modes="who", time="when", resolution="1d")
    assert totals(x) == {("ann", "2024-03-01"): 2}


@pytest.mark.parametrize(
    ("options", "condition"),
    [
        ({"where": {"site": "007"}}, "site = '007'"),
        ({"where": {"site": {"without": ["7", None]}}}, "site != '7'"),
        ({"where": {"day": {"min": 2, "max": 28}}}, "day between 2 and 28"),
        (
            {"where": {"date": {"min": "2024-02-29", "max": "2024-03-01"}}},
            "date in ('2024-02-29', '2024-03-01')",
        ),
        ({"start": "2024-02-29", "end": "2024-03-02"}, "date in ('2024-02-29', '2024-03-01')"),
        ({"start": "2024-03-01", "timezone": "Asia/Tokyo"}, "month = 3"),
    ],
)
def test_files_that_are_ruled_out_are_not_read(options, condition, tmp_path):
    by_arrow(tmp_path / "t", ["site", "date", "day"])
    kept = duckdb.from_arrow(EVENTS).filter(condition).select("who, date, site").fetchall()
    for file in expand(tmp_path / "t"):
        if (file.keys["date"], file.keys["site"]) not in {row[1:] for row in kept}:
            write(tmp_path, {file: "PAR1 damaged"})
    x = tt.ingest_events(tmp_path / "t", tmp_path / "s", modes="who", time="date", resolution="1d", **options)
    assert totals(x) == Counter(row[:2] for row in kept)


@given(
    clock=st.sampled_from([None, "00:00", "23:59", "00:10+14:00", "23:50-12:00", "12:00Z"]),
    timezone=st.sampled_from([None, "Pacific/Kiritimati", "America/Los_Angeles"]),
    hours=st.integers(-60, 60),
    option=st.sampled_from(["start", "end"]),
)
def test_a_file_is_ruled_out_only_if_its_rows_would_be(clock, timezone, hours, option):
    import pandas as pd

    limit = pd.Timestamp("2024-03-10", tz="UTC") + pd.Timedelta(hours=hours)
    time = ["date", "clock"] if clock else ["date"]
    options = EventOptions.of(modes="who", time=time, timezone=timezone, **{option: limit.isoformat()})
    files = [InputFile(f"/t/date=2024-03-{day:02}/a.csv") for day in range(4, 17)]
    moments = [pd.Timestamp(f"{file.keys['date']} {clock or ''}") for file in files]
    instants = [moment if moment.tz else moment.tz_localize(timezone or "UTC") for moment in moments]
    outside = {file for file, at in zip(files, instants, strict=True) if (at < limit) == (option == "start")}
    skipped = ruled_out(files, options)
    assert skipped <= outside
    assert len(outside - skipped) <= (3 if clock else 0)


def test_a_key_that_is_not_the_time_rules_out_nothing(tmp_path):
    write(tmp_path, {"t/date=2024-03-09/late.csv": ROW})
    x = tt.ingest_events(
        tmp_path / "t", tmp_path / "s", modes="who", time="when", resolution="1d", end="2024-03-02"
    )
    assert totals(x) == {("ann", "2024-03-01"): 1}


def test_a_column_that_is_also_a_key(tmp_path):
    (tmp_path / "t/who=x/month=03").mkdir(parents=True)
    table = pa.table({"who": ["ann"], "month": [3], "when": ["2024-03-01"]})
    pq.write_table(table, tmp_path / "t/who=x/month=03/a.parquet")
    options = {"modes": ["who", "month"], "time": "when", "resolution": "1d"}
    x = tt.ingest_events(tmp_path / "t", tmp_path / "s", where={"month": "03"}, **options)
    assert totals(x) == {("ann", "03", "2024-03-01"): 1}
    for who in ("x", "ann"):
        with pytest.raises(DataError, match=r'"who" is "x" in its folder.*but "ann" in the file'):
            tt.ingest_events(tmp_path / "t", tmp_path / "other", where={"who": who}, **options)


def test_files_with_no_header_have_keys_too(tmp_path):
    write(tmp_path, {"t/site=n/a.csv": "ann,2024-03-01\nbob,2024-03-01\n"})
    x = tt.ingest_events(tmp_path / "t", tmp_path / "s", modes=["site"], time="1", resolution="1d")
    assert totals(x) == {("n", "2024-03-01"): 2}


def test_a_store_inside_its_input_is_not_read(tmp_path):
    write(tmp_path, {"a.csv": ROW})
    for _ in range(2):
        x = tt.ingest_events(tmp_path, tmp_path / "s", modes="who", time="when", resolution="1d", append=True)
        assert totals(x) == {("ann", "2024-03-01"): 1}


def test_a_job_on_s3_fetches_a_partition_only_once_start_lets_it_in(s3, tmp_path):
    s3.fs.pipe({f"{s3.url}/t/date=2024-03-0{day}/a.csv": b"who\nann\n" for day in (1, 2, 3)})
    log = {"events": f"{s3.url}/t", "modes": ["who"], "time": "date", "resolution": "1d"}
    for start, rows, fetched in (("2024-03-02", 2, {"02", "03"}), ("2024-03-01", 3, {"01"})):
        steps = {"report": {"use": "report", "of": "log"}}
        job = {"version": 1, "output": "out", "inputs": {"log": log | {"start": start}}, "steps": steps}
        (tmp_path / "job.yaml").write_text(json.dumps(job))
        s3.requests.clear()
        assert tt.run_job(tmp_path / "job.yaml")["results"]["log"]["rows_kept"] == rows
        assert {request[-8:-6] for request in s3.requests if request.endswith("/a.csv")} == fetched


@pytest.mark.parametrize(("months", "kept"), [([3, 12], ["03", "12"]), ({"without": 3}, ["04", "12"])])
def test_a_number_matches_a_key_with_leading_zeros(tmp_path, months, kept):
    write(tmp_path, {f"t/month={month}/a.csv": ROW for month in ("03", "04", "12")})
    x = tt.ingest_events(tmp_path / "t", tmp_path / "s", modes="month", time="when", where={"month": months})
    assert list(x.coords["month"]) == kept


def test_of_a_spark_stream_only_committed_files_count(tmp_path):
    logs = {"9.compact": "k=1/a%20b.csv", "10": "c.csv"}
    files = {
        f"_spark_metadata/{k}": "v1\n" + json.dumps({"path": f"file:///old/{it}"}) for k, it in logs.items()
    }
    write(tmp_path, files | dict.fromkeys(["k=1/a b.csv", "k=1/orphan.csv", "c.csv"], ROW))
    assert names(".", tmp_path) == names("**/*.csv", tmp_path) == ["c.csv", "k=1/a b.csv"]
