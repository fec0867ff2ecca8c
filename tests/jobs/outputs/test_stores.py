"""A job's store outlives its files, failed runs and changes of the job, and each run says what it changed."""

import json
import os
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

import tensorthaw as tt
from tensorthaw.cli import main
from tensorthaw.jobs.outputs.output import Output
from tensorthaw.jobs.running.run_log import last_run
from tests.oracles.jobs import counted, low_rank, statuses, stored, write_log

JOB = """\
output: out
inputs: {log: {events: "logs/*.csv", modes: [who, what], time: when, resolution: 1d}}
steps: {report: {use: report, of: log}}
"""
STORE = Path("out/log/events.zarr")


@pytest.fixture
def events(tmp_path, monkeypatch):
    """Those of a job that has run once."""
    monkeypatch.chdir(tmp_path)
    Path("logs").mkdir()
    logs = [write_log(Path(f"logs/{seed}.csv"), 30, seed) for seed in range(2)]
    Path("job.yaml").write_text(JOB)
    assert tt.run_job("job.yaml")["changes"] == {"log": {"added": 60, "replaced": 0, "dropped": 0}}
    return counted(logs, "D")


@pytest.fixture
def said(capsys):
    def said(*words, code=0):
        returned, printed = main(words), capsys.readouterr()
        assert returned == code, printed.err
        return printed.err if code else printed.out

    return said


def test_a_failed_check_holds_back_results_but_not_events_and_that_is_said(events, said):
    events += counted([write_log(Path("logs/2.csv"), 30, 2)], "D")
    failure = said("run", "job.yaml", "--set", "checks.max_age=1d", code=3)
    assert "log: 30 events added, 0 replaced, 0 dropped." in failure.partition("error: ")[2]
    assert last_run(Output("out"))["changes"]["log"]["added"] == 30
    assert stored(STORE, "D") == events
    assert json.loads(Path("out/summary.json").read_text())["results"]["log"]["rows_read"] == 60
    for asking in (("status", "job.yaml"), ("inspect", "out", "--verify")):
        assert 'The store of "log" is ahead' in said(*asking)
        assert json.loads(said(*asking, "--json"))["ahead"] == ["log"]
    assert "This run: 0 events added" in said("run", "job.yaml")
    assert "ahead" not in said("status", "job.yaml") + said("inspect", "out", "--verify")


def test_a_run_that_stops_short_keeps_what_is_published_of_the_later_steps(events, said):
    page = Path("out/report.html").read_bytes()
    write_log(Path("logs/2.csv"), 30, 2)
    assert "This run: 30 events added" in said("run", "job.yaml", "--until", "log")
    assert Path("out/report.html").read_bytes() == page
    summary = json.loads(Path("out/summary.json").read_text())
    assert (list(summary["results"]), summary["outdated"]) == (["log", "report"], ["report"])
    assert "ahead of what is published of report" in said("inspect", "out", "--verify")
    assert "not up to date" in said("status", "job.yaml")
    assert tt.run_job("job.yaml")["outdated"] == []
    assert Path("out/report.html").read_bytes() != page


def test_the_store_survives_force_a_narrower_glob_and_another_use_of_its_name(events):
    Path("logs/0.csv").unlink()
    np.save("x.npy", low_rank())
    tt.run_job("job.yaml", force=True)
    tt.run_job("job.yaml", overrides=["inputs.log={tensor: x.npy}"])
    with pytest.raises(tt.ConfigError):
        tt.run_job("job.yaml", overrides=["inputs.log.resolution=1h"])
    Path("logs/1.csv").unlink()
    assert tt.run_job("job.yaml")["results"]["log"]["rows_read"] == 60
    assert stored(STORE, "D") == events


def test_an_input_that_is_renamed_does_not_silently_start_anew(events):
    Path("logs/0.csv").unlink()
    Path("job.yaml").write_text(JOB.replace("log:", "mail:").replace("of: log", "of: mail"))
    with pytest.raises(tt.ConfigError, match=r'lack 30 events .* "log" .* move .*log/events\.zarr to'):
        tt.run_job("job.yaml")
    os.renames(STORE, "out/mail/events.zarr")
    assert main(["plan", "job.yaml"]) == 0
    tt.run_job("job.yaml")
    assert stored("out/mail/events.zarr", "D") == events


@pytest.mark.parametrize(
    ("pattern", "harm"),
    [
        ("log/events.zarr/segments/*/*/c/0", Path.unlink),
        ("log/events.zarr/manifests/*.json", lambda path: path.write_bytes(b"")),
        ("log/events.zarr", shutil.rmtree),
        ("log/step.json", lambda path: path.write_bytes(b"")),
        ("summary.json", lambda path: path.write_bytes(b"")),
    ],
)
def test_damage_is_noticed_and_mended_from_the_files(events, said, pattern, harm):
    harm(max(Path("out").glob(pattern)))
    assert "not up to date" in said("status", "job.yaml")
    said("run", "job.yaml")
    said("inspect", "out", "--verify")
    assert stored(STORE, "D") == events


def test_a_converted_store_that_lacks_a_chunk_is_written_again(tmp_path):
    np.save(tmp_path / "x.npy", low_rank())
    job = tmp_path / "job.yaml"
    job.write_text("output: out\ninputs: {x: {tensor: x.npy}}\nsteps: {copy: {use: convert, of: x}}")
    tt.run_job(job)
    (tmp_path / "out/copy/tensor.zarr/data/c/0/0/0").unlink()
    assert statuses(tt.run_job(job))["copy"] == "ran"
    assert tt.load(tmp_path / "out")["copy"].sum() == pytest.approx(low_rank().sum())


def test_a_folder_of_logs_may_be_the_output_too(events):
    for files in ("logs", "'logs/**/*'"):
        inside = ["output=logs", f"inputs.log.events={files}"]
        assert tt.run_job("job.yaml", overrides=inside)["results"]["log"]["rows_read"] == 60
        assert set(statuses(tt.run_job("job.yaml", overrides=inside)).values()) == {"cached"}


@pytest.mark.parametrize(
    ("hours", "fresh"), [([-99, 10**5], False), ([10**5], False), ([-9, 10**5], True), ([-99, 9], True)]
)
def test_dates_in_the_future_do_not_make_stale_data_fresh(tmp_path, hours, fresh):
    times = (datetime.now(UTC) + timedelta(hours=it) for it in hours)
    (tmp_path / "log.csv").write_text("who,when\n" + "".join(f"ann,{it:%Y-%m-%d %H:%M}\n" for it in times))
    job = tmp_path / "job.yaml"
    job.write_text("output: out\ninputs: {log: {events: log.csv, modes: who, time: when, resolution: 1h}}")
    assert main(["run", str(job), "--set", "checks.max_age=36h"]) == (0 if fresh else 3)
