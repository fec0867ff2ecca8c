import ntpath
import os
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import tensorthaw as tt
from tensorthaw.cli import main
from tensorthaw.filesystem import folder
from tests.oracles.jobs import low_rank

pytestmark = pytest.mark.quick


def test_a_key_names_a_plain_file_on_windows_too(monkeypatch):
    links = {r"C:\Out\link\step.json": r"D:\step.json"}
    paths = SimpleNamespace(join=ntpath.join, normcase=ntpath.normcase, isfile=lambda _: True)
    paths.realpath = lambda path: links.get(path) or ntpath.normpath(path).title()
    monkeypatch.setattr(folder, "os", SimpleNamespace(path=paths))
    assert folder._is_plain_file("c:/out", "model/step.json")
    assert not folder._is_plain_file("c:/out", "link/step.json")


def test_results_are_durable_before_the_record_and_the_summary_that_name_them(tmp_path, monkeypatch):
    synced, named, fsync, replace = set(), [], os.fsync, Path.replace

    def checked(draft, path):
        if path.name in ("step.json", "summary.json"):
            shown = [
                it for it in path.parent.rglob("*") if ".tensorthaw" not in it.relative_to(path.parent).parts
            ]
            assert [it for it in (draft, *shown) if it.stat().st_ino not in synced] == []
            named.append(len(shown))
        return replace(draft, path)

    monkeypatch.setattr(os, "fsync", lambda file: (fsync(file), synced.add(os.fstat(file).st_ino)))
    monkeypatch.setattr(Path, "replace", checked)
    np.save(tmp_path / "x.npy", low_rank())
    job = tmp_path / "job.yaml"
    job.write_text("output: out\ninputs: {x: {tensor: x.npy}}\nsteps: {m: {use: tucker, of: x, ranks: 1}}")
    tt.run_job(job)
    assert min(named[-2:]) > 5


def test_an_object_store_takes_loose_changes_together_and_the_others_in_turn(s3):
    out, both = folder.Folder(f"{s3.url}/out"), threading.Barrier(2, timeout=30)
    out.put({"old": b"x"})
    s3.inject("PUT .*/[ab]$", call=both.wait)
    s3.requests.clear()
    changes = {"first": b"1", "a": b"2", "old": None, "b": b"", "last": b"3"}
    out.change(list(changes.items()), loose={"a", "b", "old"})
    written = [request.rpartition("/")[2] for request in s3.requests if request.startswith("PUT")]
    assert (written[0], sorted(written[1:-1]), written[-1]) == ("first", ["a", "b"], "last")
    assert out.get_all(list(changes)) == list(changes.values())


def test_a_large_model_takes_its_room_once(tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).random((40, 40, 40)))
    assert (
        main(["compress", str(tmp_path / "x.npy"), "--ranks", "30,30,30", "--out", str(tmp_path / "o")]) == 0
    )
    files = {
        it.stat().st_ino: it.stat().st_size for it in (tmp_path / "o").rglob("core/c/**/*") if it.is_file()
    }
    assert 0 < sum(files.values()) < 1.1 * 8 * 30**3
