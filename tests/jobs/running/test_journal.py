import io
import json
import os
import pickle
import signal
import threading
from dataclasses import dataclass

import numpy as np
import pytest

import tensorthaw as tt
from tensorthaw import engine
from tensorthaw.filesystem.folder import Folder
from tensorthaw.jobs.running.journal import FolderJournal
from tests.oracles.jobs import low_rank, write_log

pytestmark = pytest.mark.quick


@dataclass(frozen=True)
class Score:
    rank: int
    errors: np.ndarray


def save(folder, value, types=()):
    journal = FolderJournal(Folder(str(folder)), "step", "work")
    with engine.journalling(journal):
        engine.Checkpoint("key", types=types).save(value)
    journal.flush()


def load(folder, types=()):
    with engine.journalling(FolderJournal(Folder(str(folder)), "step", "work")):
        return engine.Checkpoint("key", types=types).load(None)


def test_values_come_back_as_they_were(tmp_path):
    types = Score, tt.BudgetError
    numbers = np.float32(0.1), 0.1, float("inf"), None, True, 2**70
    value = [Score(2, np.eye(3, 2, order="F")), {tt.Partition([0, 2]): numbers}, tt.BudgetError("too much")]
    save(tmp_path, value, types)
    assert repr(loaded := load(tmp_path, types)) == repr(value)
    assert loaded[0].errors.flags.f_contiguous


def test_only_the_listed_types_are_saved_and_built(tmp_path):
    with pytest.raises(TypeError, match="lacks Score"):
        save(tmp_path, [Score(1, np.ones(1))])
    save(tmp_path, [Score(1, np.ones(1))], [Score])
    assert load(tmp_path) is None


def archive(outline, **arrays):
    np.savez(file := io.BytesIO(), **arrays, outline=np.frombuffer(json.dumps(outline).encode(), np.uint8))
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        b"",
        archive(1)[:-9],
        pickle.dumps([1]),
        archive(["array", "a"], a=np.array([{}])),
        archive(["Path", "a"]),
    ],
    ids=["empty", "cut", "pickle", "pickled array", "other class"],
)
def test_a_damaged_checkpoint_is_ignored(tmp_path, content):
    save(tmp_path, [1])
    assert load(tmp_path) == [1]
    next(tmp_path.rglob("*.npz")).write_bytes(content)
    assert load(tmp_path) is None


@pytest.mark.parametrize(
    ("step", "puts"),
    [
        ("use: cp, of: x, rank: 2, restarts: 1, max_iter: 400, tol: 0", 5),
        ("use: granularity, of: log, method: icebreaker, utilities: [frobenius], rank: 2, restarts: 1", 2),
    ],
)
def test_an_interrupted_step_goes_on_from_its_checkpoints(tmp_path, monkeypatch, step, puts):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", low_rank())
    write_log(tmp_path / "log.csv", 200)
    inputs = "{x: {tensor: x.npy}, log: {events: log.csv, modes: [who, what], time: when, resolution: 1d}}"
    (tmp_path / "job.yaml").write_text(f"output: out\ninputs: {inputs}\nsteps: {{it: {{{step}}}}}")
    keys, put, stop_at, over = [], FolderJournal.put, [], threading.Event()

    def watched(self, key, value):
        put(self, key, value)
        keys.append(key)
        if len(keys) in stop_at:
            os.kill(os.getpid(), signal.SIGINT)
            over.wait(30)  # as a step that is deep in a kernel would
            raise SystemExit

    monkeypatch.setattr(FolderJournal, "put", watched)
    monkeypatch.setattr("tensorthaw.jobs.running.execution._STOP_SECONDS", 0)
    whole = tt.run_job("job.yaml", overrides=["output=whole"], until="it")["results"]["it"]
    count = len(keys)
    stop_at.append(count + puts)
    with pytest.raises(KeyboardInterrupt):
        tt.run_job("job.yaml", until="it")
    over.set()
    assert tt.run_job("job.yaml", until="it")["results"]["it"] == whole
    assert len(keys) == 2 * count
    assert not list(tmp_path.glob("*/.tensorthaw/journals/**/*.npz"))
