import functools
import http.server
import threading

import numpy as np
import pandas as pd
import pytest

import tensorthaw as tt
from tensorthaw.errors import DataError
from tensorthaw.ingest.guessing.proposal import guess
from tensorthaw.jobs.spec.draft import draft
from tensorthaw.jobs.spec.job import Job
from tests.conftest import packaged

CRIMES = ["Primary Type", "Community Area"]
LOGS = {
    "enron_events.csv.gz": (["from", "to"], ["time"], None),
    "email-Eu-core-temporal.txt.gz": (["0", "1"], ["2"], None),
    "soc-sign-bitcoinotc.csv.gz": (["0", "1"], ["3"], None),
    "darpa_1998.zip": (["0", "1"], ["2"], None),
    "zeek_conn.log": (["id.orig_h", "id.resp_h"], ["ts"], None),
    "delta_http_requests": (["ClientIP", "ClientRequestHost"], ["EdgeStartTimestamp"], None),
    "chicago/crimes_2022_slim.csv.gz": (CRIMES, ["Date"], "1h"),
    "chicago/portal_2014.csv.gz": (CRIMES, ["Date"], "1h"),
    "chicago/portal_bom.csv.gz": (CRIMES, ["Date"], "1h"),
    "chicago/excel_resaved.csv": (CRIMES, ["Date"], "1h"),
    "chicago/ibm_course_dayfirst.csv": (["PRIMARY_TYPE", "COMMUNITY_AREA_NUMBER"], ["DATE"], None),
    "messy/madrid_bike_accidents.csv": (["DISTRITO", "TIPO_ACCIDENTE"], ["FECHA", "HORA"], None),
    "messy/cenipa_occurrences.csv": (
        ["ocorrencia_classificacao", "ocorrencia_uf"],
        ["ocorrencia_dia", "ocorrencia_hora"],
        "1h",
    ),
}
ROWS = 300


def drafted(location, folder, **reading):
    (folder / "job.yaml").write_text(draft(str(location), folder, **reading))
    return next(iter(Job.read(folder / "job.yaml").steps.values()))


@pytest.mark.parametrize("name", LOGS)
def test_a_real_log_gets_its_usual_modes_and_its_time(name, shared, tmp_path):
    log = drafted(shared / name, tmp_path)
    assert (log.modes, log.time, log.resolution) == LOGS[name]


def test_the_flights_and_the_school(flights_csv, tmp_path):
    log = drafted(flights_csv, tmp_path)
    assert (log.modes, log.time, log.shared) == (["carrier", "dest"], ["time_hour"], [])
    log = drafted(packaged("tnetwork", "tnetwork/dyn_graph/toy_data/Primary_School.csv"), tmp_path)
    assert (log.modes, log.time, log.undirected) == (["1", "2"], ["0"], True)


@pytest.mark.parametrize("name", ["air_quality_uci", "inmet_aracaju_title_rows", "montreal_bikes"])
def test_a_table_of_readings_is_not_taken_for_events(name, shared):
    with pytest.raises(DataError, match=r"can't tell which columns are modes.*readings"):
        guess(str(shared / f"messy/{name}.csv"), encoding="cp1252")


def test_a_drafted_job_runs(shared, tmp_path):
    drafted(shared / "messy/madrid_bike_accidents.csv", tmp_path)
    summary = tt.run_job(tmp_path / "job.yaml", overrides=["steps.levels.method=fixed", "params.max_rank=2"])
    assert summary["results"]["madrid_bike_accidents"]["rows_kept"] == 779


@pytest.fixture
def trips():
    rng = np.random.default_rng(0)
    station = rng.integers(0, 30, ROWS)
    return pd.DataFrame(
        {
            "trip": 1_400_000_000 + np.arange(ROWS),
            "line": np.arange(ROWS),
            "payload": (10 ** rng.uniform(2, 9.5, ROWS)).astype(int),
            "response_time": rng.integers(1, 900, ROWS),
            "station_id": station + 2001,
            "station_name": [f"Square {chr(65 + k)}" for k in station],
            "bike": rng.choice(["classic", "electric", "cargo"], ROWS),
            "began": pd.Timestamp("2024-03-01") + pd.to_timedelta(np.sort(rng.integers(0, 10**7, ROWS)), "s"),
        }
    )


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("form", ["%Y-%m-%d %H:%M:%S", "%Y%m%d", "epoch", None])
def test_no_id_line_number_or_size_is_the_time(header, form, trips, tmp_path):
    began = trips.pop("began")
    if form:
        trips["began"] = began.dt.as_unit("s").astype(int) if form == "epoch" else began.dt.strftime(form)
    trips.to_csv(tmp_path / "a.csv", header=header, index=False)
    if form:
        assert guess(str(tmp_path / "a.csv")).settings["time"] == ("began" if header else "7")
    else:
        with pytest.raises(DataError, match="can't tell which column is the time"):
            guess(str(tmp_path / "a.csv"))


def test_no_column_is_paired_with_its_twin(trips, tmp_path):
    trips.to_csv(tmp_path / "a.csv", index=False)
    assert guess(str(tmp_path / "a.csv")).settings["modes"] == ["station_name", "bike"]
    trips[["station_id", "station_name", "began"]].to_csv(tmp_path / "a.csv", index=False)
    assert guess(str(tmp_path / "a.csv")).settings["modes"] == ["station_name"]


def test_a_lake_s_keys_are_among_its_columns(trips, tmp_path):
    parts = {name: getattr(trips["began"].dt, name) for name in ("year", "month", "day")}
    rows = trips[["station_name", "bike"]].assign(**parts)[:60]
    rows.to_parquet(tmp_path / "lake", partition_cols=["bike", *parts])
    log = drafted(tmp_path / "lake", tmp_path)
    assert (log.modes, log.time) == (["station_name", "bike"], ["year", "month", "day"])


def test_a_log_at_an_http_url(trips, tmp_path):
    trips.to_csv(tmp_path / "a.csv", index=False)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}"
            assert drafted(f"{url}/a.csv", tmp_path).time == ["began"]
            job = draft(f"{url}/a.csv?token=hush".replace("//", "//ann:hu*sh@"), tmp_path)
            assert ("${env.INPUT_URL}" in job, "hush" in job.replace("*", "")) == (True, False)
            with pytest.raises(DataError, match="no such file"):
                draft(f"{url}/b.csv", tmp_path)
        finally:
            server.shutdown()


def test_what_is_given_is_not_guessed(trips, tmp_path):
    logs = [str(tmp_path / name) for name in ("a.csv", "b.csv")]
    for log in logs:
        trips.drop(columns="began").to_csv(log, index=False)
    given = {"modes": ["station_id", "bike"], "names": {"station_id": logs[0]}}
    (tmp_path / "job.yaml").write_text(draft(logs, tmp_path, **given))
    steps = Job.read(tmp_path / "job.yaml").steps
    assert (steps["a"].events, steps["a"].modes, steps["a"].time) == (["a.csv", "b.csv"], given["modes"], [])
    assert (steps["a"].names["station_id"].table, "levels" in steps) == ("a.csv", False)
    assert drafted(logs[0], tmp_path, time=["line"]).time == ["line"]
