"""What a store needs of the disk or server under it."""

import os
import sys
from pathlib import Path

import pytest

import tensorthaw as tt
from tensorthaw.filesystem.files import Files
from tensorthaw.store.events import transaction
from tensorthaw.store.events.health import first_damage
from tests.conftest import lacking
from tests.oracles.history import OPTIONS, events, holds, log


@pytest.mark.parametrize("in_tasks", [False, True])
def test_data_is_durable_before_its_manifest_appears(tmp_path, monkeypatch, in_tasks):
    if sys.platform == "win32":
        lacking("folders that can be synced")
    if in_tasks:
        tt.config(segment_entries=1)
        monkeypatch.setattr(transaction, "_GROUPS_A_SYNC", 1)
        monkeypatch.setattr(transaction, "_KEYS_A_REMOVAL", 1)
    synced, at_commit, fsync, link = set(), [], os.fsync, os.link
    monkeypatch.setattr(os, "fsync", lambda file: synced.add(os.fstat(file).st_ino) or fsync(file))
    monkeypatch.setattr(os, "link", lambda *paths: at_commit.append(set(synced)) or link(*paths))
    store = tmp_path / "store"
    for day in range(2):
        (tmp_path / "d.csv").write_bytes(log(events(day)) + b"a,b,never\n")
        tt.ingest_events(tmp_path / "d.csv", store, append=True, max_rejected=0.1, **OPTIONS)
        data = [path for path in (store, *store.rglob("*")) if "manifests" not in path.parts]
        assert [path for path in data if path.stat().st_ino not in at_commit[day]] == []
        assert (store / "manifests").stat().st_ino in synced
        assert not (store / "staging").exists()


def test_a_delete_that_s3_refuses_key_by_key_is_noticed(s3, monkeypatch):
    files = Files(f"{s3.url}/store")
    files.put({"a/1": b"x", "a/2": b"x"})

    def refuse(environ, start_response, app=s3.app):
        if "delete" not in environ["QUERY_STRING"]:
            return app(environ, start_response)
        environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"]))
        body = b"<DeleteResult><Error><Key>store/a/1</Key><Code>AccessDenied</Code></Error></DeleteResult>"
        start_response("200 OK", [("Content-Length", str(len(body)))])
        return [body]

    monkeypatch.setattr(s3, "app", refuse)
    with pytest.raises(tt.DataError, match="a/1 can't be deleted"):
        files.remove(["a/1"])


def test_empty_objects_on_s3_fail_no_append(s3):
    store, rows = f"{s3.url}/store", events(0)
    s3.fs.pipe({f"{s3.url}/logs/1.csv": log(rows), f"{s3.url}/logs/2.csv": b""})
    tt.ingest_events(f"{s3.url}/logs", store, **OPTIONS)
    s3.fs.pipe(f"{store}/manifests/0000000001.json", b"")
    assert Files(store).get("manifests/0000000001.json") == b""
    assert holds(tt.ingest_events(f"{s3.url}/logs", store, append=True, **OPTIONS), rows)


def test_an_append_mends_a_chunk_from_a_file_that_it_does_not_name(tmp_path):
    store = tmp_path / "store"
    for day in range(2):
        (tmp_path / f"{day}.csv").write_bytes(log(events(day)))
    tt.ingest_events(tmp_path / "0.csv", store, **OPTIONS)
    next(Path(store).glob("segments/*/time/c/0")).unlink()
    assert holds(tt.ingest_events(tmp_path / "1.csv", store, append=True, **OPTIONS), events(0) + events(1))


def test_a_chunk_that_is_cut_short_shows_in_a_listing_and_is_mended(tmp_path):
    store = tmp_path / "store"
    (tmp_path / "0.csv").write_bytes(log(events(0)))
    tt.ingest_events(tmp_path / "0.csv", store, **OPTIONS)
    os.truncate(chunk := next(store.glob("segments/*/time/c/0")), 10)
    assert first_damage(store) == chunk.relative_to(store).as_posix()
    assert holds(tt.ingest_events(tmp_path / "0.csv", store, append=True, **OPTIONS), events(0))
