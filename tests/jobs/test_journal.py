import io
import json
import os
import pickle
import signal
import threading

import numpy as np
import pytest

import tensorthaw as tt
from tensorthaw.filesystem.folder import Folder
from tensorthaw.jobs.running import journal
from tensorthaw.jobs.running.journal import Journal
from tensorthaw.selection.cp_rank import RankScore
from tests.oracles.jobs import low_rank, write_log


def test_values_come_back_as_they_were():
    score = RankScore(*range(len(RankScore.__dataclass_fields__)))
    value = [score, {tt.Partition([0, 2]): (np.float32(0.1), 0.1, float("inf"), None, True, 2**70)}]
    assert repr(journal.decode(journal.encode(value))) == repr(value)
    array, error = journal.decode(journal.encode((np.eye(3, 2, order="F"), tt.BudgetError("too much"))))
    assert (array.tolist(), array.flags.f_contiguous) == (np.eye(3, 2).tolist(), True)
    assert (type(error), str(error)) == (tt.BudgetError, "too much")


def archive(outline, *arrays):
    np.savez(file := io.BytesIO(), *arrays, outline=np.frombuffer(json.dumps(outline).encode(), np.uint8))
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        b"",
        journal.encode([1])[:-9],
        pickle.dumps([1]),
        archive(["array", "arr_0"], np.array([{}], object)),
        archive(["pathlib:Path", "a"]),
        archive(["tensorthaw.errors:suggestion", "a", "b"]),
        archive(["tensorthaw.jobs.step:Store", "a", True]),
    ],
    ids=["empty", "cut", "pickle", "pickled array", "foreign class", "function", "no value"],
)
def test_a_checkpoint_that_is_damaged_or_not_a_plain_value_is_ignored(tmp_path, content):
    first = Journal(Folder(str(tmp_path)), "step", "work")
    first.put("key", [1])
    first.flush()
    assert Journal(Folder(str(tmp_path)), "step", "work").get("key") == [1]
    next(tmp_path.rglob("*.npz")).write_bytes(content)
    assert Journal(Folder(str(tmp_path)), "step", "work").get("key") is None


@pytest.mark.parametrize(
    ("step", "puts"),
    [
        ("use: cp, of: x, rank: 2, restarts: 1, max_iter: 400, tol: 0", 5),
        ("use: granularity, of: log, method: icebreaker, utilities: [frobenius], rank: 2, restarts: 1", 2),
        ("use: granularity, of: log", 8),
    ],
)
def test_an_interrupted_step_goes_on_from_its_checkpoints(tmp_path, monkeypatch, step, puts):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", low_rank())
    write_log(tmp_path / "log.csv", 200)
    inputs = "{x: {tensor: x.npy}, log: {events: log.csv, modes: [who, what], time: when, resolution: 1d}}"
    (tmp_path / "job.yaml").write_text(f"output: out\ninputs: {inputs}\nsteps: {{it: {{{step}}}}}")
    keys, put, stop_at, over = [], Journal.put, [], threading.Event()

    def watched(self, key, value):
        put(self, key, value)
        keys.append(key)
        if len(keys) in stop_at:
            os.kill(os.getpid(), signal.SIGINT)
            over.wait(30)  # as a step that is deep in a kernel would
            raise SystemExit

    monkeypatch.setattr(Journal, "put", watched)
    monkeypatch.setattr("tensorthaw.jobs.running.execution._STOP_SECONDS", 0)
    whole = tt.run_job("job.yaml", overrides=["output=whole"], until="it")["results"]["it"]
    count = len(keys)
    stop_at.append(count + puts)
    with pytest.raises(KeyboardInterrupt):
        tt.run_job("job.yaml", until="it")
    over.set()
    assert tt.run_job("job.yaml", until="it")["results"]["it"] == whole
    assert len(keys) == 2 * count
    assert not list(tmp_path.rglob("*.npz"))
