"""Modes that are in no column, logs with no time or no mode, and names for ids: in Python and in a job."""

import gzip
import json

import duckdb
import numpy as np
import pandas as pd
import pytest

import tensorthaw as tt
from tensorthaw.cli import main
from tensorthaw.ingest.options import EventOptions
from tensorthaw.store.events.names import named
from tests.oracles.events import cells, day, saved


@pytest.fixture
def trips(tmp_path, monkeypatch):
    """Two days' files in `logs/`, in which each of two groups of riders keeps to its own stations."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "logs").mkdir()
    generator = np.random.default_rng(0)
    for k, name in enumerate(("mon", "tue"), 1):
        group = generator.integers(2, size=600)
        rider, station = (3 * group + generator.integers(3, size=600) for _ in range(2))
        times = [day(k, hour) for hour in 12 * group + generator.integers(12, size=600)]
        saved(
            tmp_path / "logs" / f"{name}.csv",
            zip(rider, station, times, strict=True),
            ["rider", "station", "t"],
        )
    return tmp_path / "logs"


def grouped(columns):
    query = f"select {columns}, count(*) from read_csv('logs/*.csv', filename=true) group by all"
    return {row[:-1]: row[-1] for row in duckdb.sql(query).fetchall()}


def nightly(folder, **options):
    return [tt.ingest_events(path, "s", append=True, **options) for path in sorted(folder.iterdir())][-1]


def test_a_log_with_no_time(trips):
    x = nightly(trips, modes=["rider", "station"])
    assert cells(x) == cells(tt.open_tensor("s")) == grouped("rider::text, station::text")
    with pytest.raises(tt.ConfigError, match="time"):
        tt.ingest_events(trips, "s", modes=["rider", "station"], time="t", append=True)


def test_a_single_series(trips):
    assert cells(nightly(trips, time="t")) == grouped("'events', t")


def test_the_files_name_is_a_mode_that_rotation_leaves_alone(trips):
    options = {"modes": ["day", "rider"], "time": "t", "file_column": "day"}
    (trips / "wed.csv").write_bytes((trips / "mon.csv").read_bytes())
    expected = grouped("parse_filename(filename, true), rider::text, t")
    assert cells(nightly(trips, **options)) == expected
    (trips / "mon.csv.1.gz").write_bytes(gzip.compress((trips / "mon.csv").read_bytes()))
    (trips / "mon.csv").unlink()
    assert cells(nightly(trips, **options)) == expected


def test_the_files_name_as_the_time(tmp_path):
    paths = [saved(tmp_path / f"2020-01-0{k}.csv", ["x"] * k, "a") for k in (1, 2)]
    x = tt.ingest_events(paths, tmp_path / "s", modes="a", time="date", file_column="date")
    assert cells(x) == {("x", day(1)): 1, ("x", day(2)): 2}


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("a/web.example.log.2.gz", "web.example"),
        ("syslog.1", "syslog"),
        ("syslog.2.gz", "syslog"),
        ("node.1.csv", "node.1"),
        ("2024.01.csv.gz", "2024.01"),
        ("2024.01", "2024.01"),
        ("10.0.0.1.log-20240304", "10.0.0.1"),
    ],
)
def test_a_files_label(name, label):
    assert EventOptions.of(modes="f", time="t", file_column="f").file_label(name) == label


def test_names_keep_labels_apart():
    labels = np.array(["1", "2", "3.0", "4", "Bo", "(other)"], object)
    ids, names = np.array([["1", "2", "3", "4", "9"], ["Al", "Bo", "Cy", "Di", "Di"]], object)
    assert named(labels, ids, names).tolist() == ["Al", "Bo (2)", "Cy", "Di (4)", "Bo", "(other)"]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("id,name\n1,A\n1,B\n", 'row 3: "1" is named "B"'),
        ("id\n1\n", "a column of names"),
        (None, "names.csv"),
    ],
)
def test_a_bad_table_of_names_is_refused(trips, table, message):
    if table:
        (trips.parent / "names.csv").write_text(table)
    with pytest.raises(tt.DataError, match=message):
        tt.ingest_events(trips, "s", modes="station", time="t", names={"station": "names.csv"})


def test_a_job_outlives_a_renamed_column_and_a_changed_table_of_names(trips, tmp_path, monkeypatch):
    def run(north, **more):
        rows = [("n", 0, north), ("n", 1, "Park"), ("s", 3, "Park")]
        saved(tmp_path / "stations.csv", rows, ["side", "id", "title"])
        names = {"station": {"table": "stations.csv", "id": "id", "name": "title"}}
        source = {"events": "logs/*.csv", "modes": ["rider", "station"], "time": "t", "names": names, **more}
        steps = {"model": {"use": "cp", "of": "trips", "rank": 2}, "report": {"use": "report", "of": "model"}}
        job = {"output": "out", "inputs": {"trips": source}, "steps": steps}
        (tmp_path / "job.yaml").write_text(json.dumps(job))
        assert main(["run", str(tmp_path / "job.yaml")]) == 0
        [table] = (tmp_path / "out" / "model").rglob("*station*.csv")
        assert north in (tmp_path / "out" / "report.html").read_text()
        store = tmp_path / "out" / "trips" / "events.zarr"
        return pd.read_csv(table, dtype=str).iloc[:, 0].tolist(), tt.open_tensor(store).sum()

    monkeypatch.chdir(trips)
    others = ["Park (1)", "2", "Park (3)", "4", "5"]
    assert run("Harbour") == (["Harbour", *others], 1200)
    for path in trips.iterdir():
        path.unlink()
    saved(trips / "wed.csv", [(0, 0, day(3))], ["rider", "station", "started_at"])
    assert run("Harbour", aliases={"t": "started_at"}) == (["Harbour", *others], 1201)
    assert run("Old Quay", aliases={"t": "started_at"}) == (["Old Quay", *others], 1201)


@pytest.mark.parametrize(
    ("flags", "dims"), [("--modes rider,station", ["rider", "station"]), ("--time t", ["(series)", "time"])]
)
def test_thaw_takes_a_log_with_no_time_or_no_mode(trips, capsys, flags, dims):
    assert main(["thaw", "logs", "--out", "out", "--max-rank", "3", "--json", *flags.split()]) == 0
    results = json.loads(capsys.readouterr().out)["results"]
    assert results["data"]["dims"] == dims
    assert results["model"]["rank"] == (None if "time" in dims else 2)  # the series is flat


def test_a_table_of_names_that_names_nothing_is_mentioned(trips, caplog):
    (trips.parent / "names.csv").write_text("name,id\nOne,1\n")
    tt.ingest_events(trips, "s", modes="station", time="t", names={"station": "names.csv"})
    assert 'none is among the ids of its table of names, such as "One"' in caplog.text
