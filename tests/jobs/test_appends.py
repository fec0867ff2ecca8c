"""A job's store is the history of the files that its input has found."""

import gzip
import shutil
from pathlib import Path

import pytest

import tensorthaw as tt
from tensorthaw.ingest import inputs
from tensorthaw.jobs.steps.sources.events import EventsInput
from tensorthaw.store.events.manifest import newest
from tests.oracles.history import events, holds, log

JOB = 'output: out\ninputs: {log: {events: "logs/*.csv", modes: [a, b], time: t, resolution: 1h}}'
STORE = "out/log/events.zarr"
DAYS = [events(day, 100) for day in range(4)]
ALL = [row for rows in DAYS[:3] for row in rows]


@pytest.fixture(autouse=True)
def _three_days(tmp_path, monkeypatch):
    (tmp_path / "project/logs").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    tt.config(segment_entries=80)
    Path("job.yaml").write_text(JOB)
    for day in range(3):
        write(day)
        assert night() == (100, 0, 0)


def write(day, rows=None):
    Path(f"logs/{day}.csv").write_bytes(log(rows or DAYS[day]))


def remove(*days):
    for day in days:
        Path(f"logs/{day}.csv").unlink()


def night(force=False, **changed):
    overrides = [f"inputs.log.{name}={value}" for name, value in changed.items()]
    changes = tt.run_job("job.yaml", overrides=overrides, force=force)["changes"]["log"]
    return changes["added"], changes["replaced"], changes["dropped"]


def stores(rows):
    return holds(tt.open_tensor(STORE), rows)


def chunk_of(day):
    manifest = newest(STORE)
    number = manifest.parts[next(c.part for c in manifest.contents.values() if f"{day}.csv" in c.name)].number
    return Path(STORE, next(s for s in manifest.segments if s.parts[0] == number).values.path, "c/0")


def test_only_new_and_changed_files_are_opened(monkeypatch):
    hashed, summarize = [], inputs.summarize_ranges
    monkeypatch.setattr(
        inputs, "summarize_ranges", lambda job, *more: hashed.append(job[0]) or summarize(job, *more)
    )
    assert night() == (0, 0, 0)
    remove(0)
    write(3)
    assert night(start="2024-03-02") == (100, 0, 100)
    assert hashed == [str(Path("logs/3.csv").resolve())]


def test_retention_may_compress_and_delete_every_file():
    Path("logs/0.csv.gz").write_bytes(gzip.compress(log(DAYS[0])))
    remove(0, 1)
    assert night() == (0, 0, 0)
    assert night(events="logs/*.csv*") == (0, 0, 0)
    assert night(force=True, events="logs/*.csv*") == (0, 0, 0)
    shutil.rmtree("logs")
    assert night(force=True, events="logs/*.csv*") == (0, 0, 0)
    assert stores(ALL)
    assert EventsInput.irreplaceable(STORE, []) == 300
    with pytest.raises(tt.DataError, match="no such file"):
        night(events="typo/*.csv")


def test_two_files_that_grew_from_one_share_its_events_also_when_they_are_read_again():
    write(2, DAYS[2] + DAYS[3][:50])
    write(3, DAYS[2] + DAYS[3][50:])
    assert night() == (100, 0, 0)
    assert night(force=True) == (0, 0, 0)
    night(resolution="1d")
    night()
    assert stores(ALL + DAYS[3])


def test_a_backup_does_not_bring_back_the_last_row_that_a_correction_removed():
    write(2, wrong := [*DAYS[2], ("a1", "b1", 2_272_147_200)])
    night()
    write(2)
    write("backup", wrong)
    assert night() == (0, 100, 1)
    assert night(force=True) == (0, 0, 0)
    write(2, DAYS[2] + DAYS[3])
    assert night() == (100, 0, 0)
    assert stores(ALL + DAYS[3])


def test_an_empty_file_fails_no_night():
    Path("logs/3.csv").touch()
    assert night() == (0, 0, 0)
    write(3)
    assert night() == (100, 0, 0)


@pytest.mark.parametrize("change", [{"resolution": "1d"}, {"modes": "[b, a]"}, {"where": "{a: [a1, a2]}"}])
def test_another_setting_needs_every_old_file_or_overwrite(change):
    night(**change)
    night()
    assert stores(ALL)
    write(0, DAYS[3])  # the name is there, but not its events
    night()
    with pytest.raises(tt.ConfigError, match=r"100 events of .*0\.csv.* overwrite"):
        night(**change)
    assert night() == (0, 0, 0)
    assert stores(ALL + DAYS[3])
    night(overwrite="true", **change)
    night()
    assert stores(ALL[100:] + DAYS[3])


def test_another_input_drops_the_files_that_still_exist_and_asks_about_others():
    assert night(events="logs/[12].csv") == (0, 0, 100)
    remove(1)
    with pytest.raises(tt.ConfigError, match=r"1\.csv.* append .* overwrite"):
        night(events="logs/2.csv")
    assert night(events="logs/2.csv", append="true") == (0, 0, 0)
    assert night(events="logs/2.csv") == (0, 0, 0)
    assert night(events="logs/2.csv", overwrite="true") == (0, 0, 100)
    assert stores(DAYS[2])


def test_a_step_of_the_datas_own_is_found_again_while_the_files_exist():
    remove(1, 2)
    write(0, hours := [(a, b, time // 3600 * 3600) for a, b, time in DAYS[0]])
    night(resolution="null", overwrite="true")
    write(1)
    assert night(resolution="null")[0] == 100
    assert tt.open_tensor(STORE).sum() == len(hours) + 100


def test_a_moved_project_knows_its_files_by_name(tmp_path, monkeypatch):
    remove(0)
    monkeypatch.chdir(shutil.move(tmp_path / "project", tmp_path / "moved"))
    write(1, fixed := DAYS[1][:50] + DAYS[1][51:])
    assert night() == (0, 99, 1)
    assert stores(DAYS[0] + fixed + DAYS[2])


def test_events_that_fail_a_check_stay_in_the_store():
    write(3)
    with pytest.raises(tt.DataError, match="max_age"):
        tt.run_job("job.yaml", overrides=["checks.max_age=1d"])
    remove(3)
    assert night() == (0, 0, 0)
    assert stores(ALL + DAYS[3])


@pytest.mark.parametrize("harm", ["deleted", "emptied", "altered"])
def test_a_damaged_chunk_is_mended_from_its_file_though_others_are_gone(harm):
    chunk = chunk_of(1)
    chunk.unlink() if harm == "deleted" else chunk.write_bytes(b"x" * (harm == "altered"))
    assert EventsInput.damage(STORE, verify=harm == "altered") == str(chunk.relative_to(STORE))
    remove(0)
    assert night(force=harm == "altered")[::2] == (0, 0)
    assert stores(ALL)
    assert EventsInput.damage(STORE, verify=True) is None


def test_a_damaged_chunk_whose_file_is_gone_is_named_as_lost():
    chunk_of(1).unlink()
    remove(0, 1)
    with pytest.raises(tt.DataError, match=r"the 100 events of \S*1\.csv are lost"):
        night()
    assert night(on_conflict="replace") == (0, 0, 100)
    assert stores(DAYS[0] + DAYS[2])


def test_lost_labels_and_a_lost_store_are_made_again():
    shutil.rmtree(f"{STORE}/labels")
    night()
    assert stores(ALL)
    shutil.rmtree(STORE)
    night()
    assert stores(ALL)


def test_an_empty_manifest_is_restored_from_its_copy_or_from_the_files(caplog):
    remove(0, 2)
    max(Path(STORE).glob("manifests/*.json")).write_bytes(b"")
    night()
    assert stores(ALL)
    for file in Path(STORE).glob("manifests/*"):
        file.write_bytes(b"")
    night()
    assert stores(DAYS[1])
    assert "are lost if their files are gone" in caplog.text


def test_only_our_files_are_listed_for_deletion():
    ours = {str(path.relative_to(STORE)) for path in Path(STORE).rglob("*") if path.is_file()}
    for name in (chunk_of(0).parents[2] / "mine.txt", f"{STORE}/2024030412.csv", f"{STORE}/notes/zarr.json"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("mine")
    written = EventsInput.written(STORE)
    assert set(written) == ours
    assert (written[0].partition("/")[0], written[-1]) == ("manifests", "zarr.json")
