"""Jobs whose input and output are in an object store."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

import tensorthaw as tt
from tensorthaw.cli import main
from tensorthaw.jobs.outputs.output import Output
from tests.oracles.jobs import contents, counted, statuses, stored, write_log

JOB = """\
output: {place}/out
inputs: {{log: {{events: "{place}/logs/*.csv", modes: [who, what], time: when, resolution: 1d}}}}
steps:
  model: {{use: cp, of: log, rank: 2, restarts: 2, max_iter: 5}}
  report: {{use: report, of: model}}
"""


@pytest.fixture
def add(s3, tmp_path, monkeypatch):
    """Adds a file to the bucket, and to a folder for the same job on disk."""

    def add(seed):
        path = write_log(tmp_path / f"logs/{seed}.csv", 100, seed)
        s3.fs.pipe_file(f"{s3.url}/logs/{seed}.csv", path.read_bytes())

    monkeypatch.chdir(tmp_path)
    (tmp_path / "logs").mkdir()
    (tmp_path / "job.yaml").write_text(JOB.format(place=s3.url))
    (tmp_path / "local.yaml").write_text(JOB.format(place="."))
    return add


def test_nights_on_s3_equal_those_on_disk_through_errors(s3, add, tmp_path):
    output = Output(f"{s3.url}/out")
    s3.inject("PUT .*/out/", 3, status=503)
    add(1)
    first = tt.run_job("job.yaml")
    assert first["results"] == tt.run_job("local.yaml")["results"]
    s3.fs.pipe_file(f"{s3.url}/out/model/notes.txt", b"mine")

    add(2)
    s3.requests.clear()
    s3.inject("PUT .*/out/model/factor", 1, status=403)
    with pytest.raises(tt.DataError, match="can't be written"):
        tt.run_job("job.yaml")
    assert not [it for it in s3.requests if it.startswith("GET") and it.endswith("logs/1.csv")]
    assert output.summary() == first
    assert output.damage(output.published("model")) is None

    second = tt.run_job("job.yaml")
    assert set(statuses(second).values()) == {"cached"}
    assert second["results"] == tt.run_job("local.yaml")["results"]
    for name, content in contents(tmp_path / "out/model").items():
        assert name == "step.json" or s3.fs.cat_file(f"{s3.url}/out/model/{name}") == content
    assert main(["inspect", f"{s3.url}/out", "--verify"]) == 0
    assert main(["clean", "job.yaml"]) == 0
    assert [key.rpartition("/out/")[2] for key in s3.fs.find(f"{s3.url}/out")] == [
        "model/notes.txt",
        "model/step.json",
    ]


def test_a_scheduler_and_workers_that_share_only_the_object_store(s3, add, tmp_path, monkeypatch, capsys):
    def start(name, *words):
        (home := tmp_path / name).mkdir()
        command = [sys.executable, "-m", f"distributed.cli.dask_{words[0]}", *words[1:]]
        common = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        monkeypatch.setenv("TMPDIR", str(home))
        process = subprocess.Popen([*command, *common], cwd=home, stderr=subprocess.DEVNULL)
        processes.callback(process.wait)
        processes.callback(process.kill)
        return process

    add(1)
    add(2)
    with ExitStack() as processes:
        card = tmp_path / "scheduler/card.json"
        scheduler = start("scheduler", "scheduler", "--port", "0", "--scheduler-file", "card.json")
        while not card.exists() or not card.read_text().endswith("}"):
            assert scheduler.poll() is None
            time.sleep(0.1)
        address = json.loads(card.read_text())["address"]
        for name in ("one", "two"):
            start(name, "worker", address, "--nthreads", "1", "--no-nanny", "--memory-limit", "2GB")
        from distributed import Client

        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
            with monkeypatch.context() as patch:  # so that even these few rows go to the workers
                tt.config(local_input_bytes=0)
                patch.setattr("tensorthaw.ingest.build.generation.Generation._is_small", lambda *_: False)
                assert main(["run", "job.yaml", "--cluster", address, "--json"]) == 0
            # Only a worker that has parsed a log has this module.
            assert any(
                client.run(eval, "'tensorthaw.ingest.staging.scan' in __import__('sys').modules").values()
            )
    summary = json.loads(capsys.readouterr().out)
    assert summary["ran_on"] == "Dask, 2 workers"
    assert summary["results"] == tt.run_job("local.yaml")["results"]
    options = ["--modes", "who,what", "--time", "when"]
    assert main(["ingest", f"{s3.url}/logs", "--out", f"{s3.url}/store", *options]) == 0
    assert stored(f"{s3.url}/store") == counted(tmp_path.glob("logs/*.csv"))
