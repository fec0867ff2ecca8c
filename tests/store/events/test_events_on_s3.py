import logging
import os
import signal

import pytest
from distributed import Client

import tensorthaw as tt
from tensorthaw.store.events.manifest import newest
from tensorthaw.store.events.read import describe
from tensorthaw.store.events.transaction import Transaction
from tensorthaw.store.write import write_coarse
from tensorthaw.synthetic.logs import write_logs
from tests.oracles.events import cells, shrink

HOURLY = {"modes": ["mode_0", "mode_1"], "time": "time", "resolution": "1h", "append": True}


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    tt.config(retry_pauses=(0.01,) * 3)


def logs_and_cells(s3, folder, events=200, files=2, **options):
    for place in (f"{s3.url}/logs", folder / "logs"):
        logs = write_logs(place, events, labels=(9, 30), hours=200, files=files, **options)
    return f"{s3.url}/logs/*", cells(tt.ingest_events(logs.paths, folder / "local", **HOURLY))


def test_inputs_and_store_with_errors_and_paged_listings(s3, tmp_path, monkeypatch):
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "3")
    logs, expected = logs_and_cells(s3, tmp_path, files=5, format="csv")
    for pattern in (
        "PUT .*staging",
        "PUT .*segments",
        "GET .*staging/0",
        "GET .*/logs/e",
        "HEAD .*logs",
        "list-type",
    ):
        s3.inject(pattern, 2, status=500, delay=0.01)
    store = f"{s3.url}/s"
    tt.ingest_events(f"{s3.url}/logs/events-00000.csv", store, **HOURLY)
    tt.ingest_events(logs, store, **HOURLY)
    assert all(fault.hits == 2 for fault in s3.faults)
    assert any("continuation-token" in request for request in s3.requests)
    assert cells(tt.open_tensor(store)) == expected
    assert len(describe(store, verify=True)["inputs"]) == 5
    assert not s3.fs.find(f"{store}/staging")
    assert write_coarse(tt.open_tensor(store), None, f"{s3.url}/copy").sum() == 200


@pytest.mark.parametrize("landed", [False, True])
def test_a_commit_without_an_answer_is_no_conflict(s3, tmp_path, landed):
    logs, expected = logs_and_cells(s3, tmp_path)
    fault = s3.inject("PUT .*/manifests/", 1, status=503, landed=landed)
    assert cells(tt.ingest_events(logs, f"{s3.url}/s", **HOURLY)) == expected
    assert (fault.hits, newest(f"{s3.url}/s").generation) == (1, 1)
    assert not Transaction(f"{s3.url}/s")._create("manifests/0000000001.json", b"{}")


def test_when_retries_run_out_the_next_run_resumes(s3, tmp_path):
    logs, expected = logs_and_cells(s3, tmp_path)
    s3.inject("PUT .*/segments/0", status=503)
    with pytest.raises(tt.RetryableError, match="attempt 4"):
        tt.ingest_events(logs, f"{s3.url}/s", **HOURLY)
    with pytest.raises(tt.DataError, match="has not finished"):
        tt.open_tensor(f"{s3.url}/s")
    s3.faults.clear(), s3.requests.clear()
    assert cells(tt.ingest_events(logs, f"{s3.url}/s", **HOURLY)) == expected
    assert not [request for request in s3.requests if request.startswith("GET") and "/logs/e" in request]


def test_a_refusal_is_not_retried_and_shows_no_credentials(s3, tmp_path, caplog):
    logs, _ = logs_and_cells(s3, tmp_path)
    s3.inject("PUT .*/segments/0", status=403)
    with (
        caplog.at_level(logging.DEBUG, "tensorthaw"),
        pytest.raises(tt.DataError, match="can't be written") as refused,
    ):
        tt.ingest_events(logs, f"{s3.url}/s", **HOURLY)
    assert not s3.fs.find(f"{s3.url}/s")
    with pytest.raises(tt.DataError) as mistaken:
        tt.ingest_events(logs, s3.url.replace("//", "//me:dummy-secret@") + "/s", **HOURLY)
    s3.faults.clear()
    tt.ingest_events(logs, f"{s3.url}/s", **HOURLY)
    assert "dummy" not in f"{refused.value} {mistaken.value} {caplog.text} {newest(f'{s3.url}/s').encode()}"


@pytest.mark.parametrize("moment", ["PUT .*/staging/.*json", "PUT .*/segments/0"])
def test_a_killed_worker_changes_nothing(s3, s3_cluster, tmp_path, monkeypatch, moment):
    logs, expected = logs_and_cells(s3, tmp_path, 4000, 4)
    shrink(monkeypatch, 1000)
    with Client(s3_cluster) as client:
        victim = min(client.run(os.getpid).values())
        fault = s3.inject(moment, 1, call=lambda: os.kill(victim, signal.SIGKILL))
        x = tt.ingest_events(logs, f"{s3.url}/s", **HOURLY)
    assert fault.hits == 1
    assert cells(x) == expected
    assert describe(f"{s3.url}/s", verify=True)["rows_read"] == 4000
