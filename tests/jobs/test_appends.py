"""A job's store follows the files that its glob finds."""

import shutil

import pytest

import tensorthaw as tt
from tensorthaw.ingest import inputs
from tensorthaw.jobs import fingerprint
from tensorthaw.jobs.output import Output
from tensorthaw.jobs.publishing import clean
from tests.oracles.jobs import contents, counted, stored, write_log

JOB = 'output: out\ninputs: {log: {events: "*.csv", modes: [who, what], time: when}}'
STORE = "out/log/events.zarr"


@pytest.fixture
def night(tmp_path, monkeypatch):
    """Runs the job, checks its store against the files, and names the files that ingest has hashed."""
    hashed, stretch = [], inputs.stretch

    def watched(item, *more):
        hashed.append(item[0].rpartition("/")[2])
        return stretch(item, *more)

    def night(*overrides):
        hashed.clear()
        facts = tt.run_job("job.yaml", overrides=overrides)["results"]["log"]
        assert stored(STORE) == counted(tmp_path.glob("*.csv"))
        assert facts["rows_read"] == stored(STORE).total()
        return sorted(hashed)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(inputs, "stretch", watched)
    (tmp_path / "job.yaml").write_text(JOB)
    for seed, name in enumerate("ab"):
        write_log(tmp_path / f"{name}.csv", 60, seed)
    return night


def test_only_new_and_changed_files_are_read(night, tmp_path, monkeypatch):
    assert night() == ["a.csv", "b.csv"]
    printed, content = [], fingerprint._content
    monkeypatch.setattr(fingerprint, "_content", lambda at, files: printed.append(at) or content(at, files))
    assert night() == []
    write_log(tmp_path / "c.csv", 60, 2)
    assert night() == ["c.csv"]
    assert printed == [str(tmp_path / "c.csv")]
    write_log(tmp_path / "a.csv", 70, 3)
    assert night() == ["a.csv"]
    (tmp_path / "b.csv").unlink()
    night()


def test_events_between_the_old_steps_or_other_settings_make_the_store_anew(night, tmp_path):
    night()
    (tmp_path / "c.csv").write_text("who,what,when\nann,tea,2024-03-05T10:30:00\n")
    night()
    tt.run_job("job.yaml", overrides=["inputs.log.resolution=1d"])
    night()


def test_a_store_that_a_failed_run_changed_or_that_is_gone_is_not_taken_for_the_published_one(night):
    night()
    with pytest.raises(tt.DataError, match="max_age"):
        tt.run_job("job.yaml", overrides=["inputs.log.resolution=1d", "checks.max_age=1d"])
    night()
    shutil.rmtree(STORE)
    night()


def test_events_that_fail_a_check_stay_in_the_store(night, tmp_path):
    night()
    write_log(tmp_path / "c.csv", 60, 2)
    for _ in range(2):
        with pytest.raises(tt.DataError, match="max_age"):
            tt.run_job("job.yaml", overrides=["checks.max_age=1d"])
        assert stored(STORE) == counted(tmp_path.glob("*.csv"))
    assert night() == []


def test_a_store_of_the_users_is_in_the_way_and_clean_leaves_their_files_in_ours(night, tmp_path):
    tt.ingest_events("a.csv", STORE, modes=["who"], time="when")
    before = contents(tmp_path / "out")
    with pytest.raises(tt.ConfigError, match="in the way"):
        night()
    assert clean(Output("out")) == []
    assert contents(tmp_path / "out") == before
    shutil.rmtree("out")
    night()
    (tmp_path / STORE / "segments/notes.txt").write_text("mine")
    clean(Output("out"))
    assert contents(tmp_path / "out") == {"log/events.zarr/segments/notes.txt": b"mine"}
