"""`clean` removes what its own job wrote, and nothing that can't be made again."""

import errno
import io
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import tensorthaw as tt
from tensorthaw.cli import main
from tensorthaw.jobs.outputs.output import OWNERS, Output
from tensorthaw.jobs.running.cleaning import clean
from tensorthaw.jobs.spec.job import Job
from tests.oracles.jobs import contents, counted, low_rank, statuses, stored, write_log

JOB = """\
output: out
inputs: {log: {events: "logs/*.csv", modes: [who, what], time: when, resolution: 1d}}
steps: {report: {use: report, of: log}}
"""
OUT, STORE = Path("out"), Path("out/log/events.zarr")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("logs").mkdir()
    for seed in range(2):
        write_log(Path(f"logs/{seed}.csv"), 30, seed)
    Path("a.yaml").write_text(JOB)
    tt.run_job("a.yaml")


def cleaned(file="a.yaml", **options):
    return clean(Job.read(file), **options)


def test_a_job_that_never_ran_removes_nothing_even_if_it_is_a_copy():
    before = contents(OUT)
    for text in (JOB, JOB.replace("logs/", "other/"), JOB.replace("log", "mail")):
        Path("b.yaml").write_text(text)
        assert cleaned("b.yaml").removed == []
    assert contents(OUT) == before


def test_each_of_two_jobs_in_one_output_removes_its_own():
    np.save("x.npy", low_rank())
    Path("b.yaml").write_text("output: out\ninputs: {x: {tensor: x.npy}}")
    tt.run_job("b.yaml")
    result = cleaned("b.yaml")
    assert (result.removed, result.others) == (["summary.json", "x"], ["report.html", "log", "report"])
    assert set(statuses(tt.run_job("a.yaml")).values()) == {"cached"}
    cleaned()
    assert list(OUT.iterdir()) == []


@pytest.mark.parametrize("unknown", [lambda: os.rename("a.yaml", "gone"), (OUT / OWNERS).unlink])
def test_without_a_job_file_on_record_a_job_is_known_by_its_inputs_and_steps(unknown):
    unknown()
    for other in (JOB.replace("logs/", "other/"), JOB.replace("{report:", "{page:")):
        Path("b.yaml").write_text(other)
        assert cleaned("b.yaml").removed == []
    Path("b.yaml").write_text(JOB.replace("1d", "2d"))
    cleaned("b.yaml")
    assert list(OUT.iterdir()) == []


def test_a_step_that_has_left_the_job_is_still_its_own_after_the_project_has_moved(tmp_path_factory):
    Path("a.yaml").write_text(JOB.partition("steps")[0])
    copy = shutil.copytree(".", tmp_path_factory.mktemp("copy") / "it")
    assert "report" in cleaned(copy / "a.yaml").removed
    assert list((copy / "out").iterdir()) == []


def test_a_users_files_in_a_store_stay_whatever_their_names_and_the_next_run_succeeds():
    names = ("2024030412.csv", "mine/zarr.json", "mine/c/0", "rejected/2024030412.csv", "mine/manifest.json")
    for name in names:
        (STORE / name).parent.mkdir(exist_ok=True)
        (STORE / name).write_text("mine")
    cleaned()
    assert contents(OUT) == {f"log/events.zarr/{name}": b"mine" for name in names}
    assert tt.run_job("a.yaml")["results"]["log"]["rows_read"] == 60


def test_events_that_no_file_holds_stay_unless_they_are_dropped_on_purpose(capsys):
    events = counted(Path("logs").iterdir(), "D")
    Path("logs/0.csv").unlink()
    assert main(["clean", "a.yaml"]) == 0
    assert "Kept log: its store has 30 events" in capsys.readouterr().out
    assert sorted(os.listdir(OUT)) == [".tensorthaw", "log"]
    tt.run_job("a.yaml")
    assert stored(STORE, "D") == events
    assert main(["clean", "a.yaml", "--drop-events"]) == 0
    assert list(OUT.iterdir()) == []


def test_it_needs_no_free_space_but_still_waits_for_a_run(monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    def fill(patch, opened=io.open):
        patch.setattr(os, "mkdir", refuse)
        patch.setattr(
            io, "open", lambda at, mode, *a, **k: (refuse if "w" in mode else opened)(at, mode, *a, **k)
        )

    with Output(OUT).locked(), monkeypatch.context() as patch:
        fill(patch)
        with pytest.raises(tt.RetryableError, match="Another run"):
            cleaned()
    with monkeypatch.context() as patch:
        fill(patch)
        cleaned()
    assert list(OUT.iterdir()) == []
