"""One ingest, however its inputs are cut and wherever its tasks run."""

import csv
import io
import json
import signal
import subprocess
import sys
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from distributed import Client
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

import tensorthaw as tt
from tensorthaw.ingest.build import numbering
from tensorthaw.ingest.parsing.times.spelling import WrittenTimes
from tensorthaw.ingest.readers import opening
from tensorthaw.ingest.staging import blobs as staging
from tensorthaw.ingest.staging import pieces, reading
from tensorthaw.store.events.manifest import newest
from tensorthaw.synthetic.logs import write_logs
from tests.oracles.events import cells, counted, day, from_text, saved, shrink

HOURLY = {"modes": ["mode_0", "mode_1"], "time": "time", "resolution": "1h"}


def rejected_lines(store):
    return [
        int(row["line"])
        for file in store.glob("rejected/*")
        for row in csv.DictReader(io.StringIO(file.read_text()))
    ]


def scanned_pieces(patch):
    seen, scan = [], reading.scan
    patch.setattr(reading, "scan", lambda task, *shared: seen.append(task.piece) or scan(task, *shared))
    return seen


@given(
    st.lists(st.sampled_from(["x", "é", '"p\nq"', '"a ""b""\n1,2\n"', '"x,y"']), min_size=1, max_size=5),
    st.booleans(),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.integers(300, 900),
)
def test_text_cut_anywhere_gives_what_it_gives_whole(tmp_path_factory, labels, stray, end, size):
    folder = tmp_path_factory.mktemp("log")
    rows = [f"{labels[k % len(labels)]},{'never' if k % 70 == 5 else day(1 + k % 9)}" for k in range(220)]
    rows[20] = '5" disk,2020-01-01' if stray else rows[20]
    log = "\n".join(["A title", "a,t", *rows, ""]).replace("\n", end)
    whole = from_text(folder, log, max_rejected=0.1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pieces, "RANGE", size)
        seen = scanned_pieces(patch)
        cut = from_text(folder, log, max_rejected=0.1)
    assert cells(cut) == cells(whole)
    assert len(seen) > 2
    assert stray or pieces.WHOLE not in seen
    one, other = (rejected_lines(store) for store in folder.iterdir() if store.is_dir())
    assert len(one) == 4
    assert one == other


def test_json_lines_and_row_groups_are_cut_and_keep_their_row_numbers(tmp_path, monkeypatch):
    shrink(monkeypatch, 64)
    monkeypatch.setattr(pieces, "RANGE", 4000)
    seen = scanned_pieces(monkeypatch)
    rows = [{"a": k % 7, "t": None if k == 499 else str(day(1 + k % 5))} for k in range(600)]
    (tmp_path / "log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    parquet.write_table(pa.Table.from_pylist(rows), tmp_path / "log.parquet", row_group_size=50)
    expected = Counter((str(k % 7), day(1 + k % 5)) for k in range(600) if k != 499)
    for k, source in enumerate([*tmp_path.glob("log.*"), pa.Table.from_pylist(rows)]):
        seen.clear()
        assert (
            cells(tt.ingest_events(source, tmp_path / str(k), modes="a", time="t", max_rejected=0.1))
            == expected
        )
        assert len(seen) > 3
        assert rejected_lines(tmp_path / str(k)) == [500]


def test_a_later_piece_settles_how_the_earlier_ones_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "RANGE", 2500)
    x = from_text(tmp_path, "a;t;v\n" + "x;01/02/2020;1,500\n" * 500 + "x;01/13/2020;0,5\n", value="v")
    assert cells(x) == {("x", day(2)): 750, ("x", day(13)): 0.5}


def test_one_bad_time_takes_few_others_the_slow_way(tmp_path, monkeypatch):
    times = (np.datetime64("2020-01-01", "s") + np.arange(100_000)).astype(str)
    times[[3, 70_000]] = "soon"
    sizes, slow = [], WrittenTimes.of
    monkeypatch.setattr(WrittenTimes, "of", lambda texts: sizes.append(len(texts)) or slow(texts))
    x = tt.ingest_events(
        pa.table({"a": np.zeros(len(times), int), "t": times}), tmp_path, modes="a", time="t"
    )
    assert (x.sum(), x.shape) == (99_998, (1, 100_000))
    assert sum(sizes) <= 2 * 2**13


@pytest.mark.parametrize("ids", [[3, -2, 10], [10**17, -(10**17), 5], [2**63 - 1, 7, 8]])
def test_integers_are_the_labels_that_their_text_is(tmp_path, monkeypatch, ids):
    shrink(monkeypatch, 4)
    tt.config(label_task_bytes=0)
    rows = [(ids[k % 3], ids[k % 2], day(1 + k % 9), 1) for k in range(40)]
    parquet.write_table(
        pa.table(list(zip(*rows, strict=True)), list("abtv")), tmp_path / "1.log", row_group_size=4
    )
    more = [(ids[0], "03", day(1), 1)]
    saved(tmp_path / "2.log", more)
    options = {"modes": ["a", "b"], "time": "t", "resolution": "1d"}
    x = tt.ingest_events(tmp_path / "*.log", tmp_path / "s", undirected=True, self_loops=False, **options)
    as_text = [(str(a), str(b), t, v) for a, b, t, v in rows + more]
    assert cells(x) == counted(as_text, "d", undirected=True, self_loops=False)


@pytest.mark.parametrize("unit", ["h", "s"])
def test_many_ranges_are_dealt_in_rounds_and_read_in_few_parts(tmp_path, monkeypatch, unit):
    shrink(monkeypatch, 50)
    tt.config(label_task_bytes=0)
    rng = np.random.default_rng(0)
    times = np.datetime64("2020-01-01", "s") + rng.integers(20 * 86_400, size=1500)
    table = pa.table([*rng.integers(9, size=(2, 1500)).astype(str), times, np.ones(1500)], list("abtv"))
    reads, get = [], staging.get
    monkeypatch.setattr(staging, "get", lambda store, blobs: reads.extend(blobs) or get(store, blobs))
    counts = []
    for fan in (512, 6):
        tt.config(shuffle_fan_out=fan)
        reads.clear()
        x = tt.ingest_events(table, tmp_path / str(fan), modes=["a", "b"], time="t", resolution=f"1{unit}")
        assert cells(x) == counted(zip(*table.to_pydict().values(), strict=True), unit)
        counts.append(len(reads))
    assert counts[1] < 0.7 * counts[0]


def test_empty_row_groups_are_nothing(tmp_path, monkeypatch):
    shrink(monkeypatch, 2)
    table = pa.table({"a": ["x", "y"], "t": [day(1), day(2)]})
    for name, sizes in {"some": [0, 2, 0, 0, 2, 0], "empty": [0], "none": []}.items():
        with parquet.ParquetWriter(tmp_path / f"{name}.parquet", table.schema) as writer:
            for size in sizes:
                writer.write_table(table[:size])
    x = tt.ingest_events(tmp_path / "*.parquet", tmp_path / "s", modes="a", time="t")
    assert cells(x) == {("x", day(1)): 2, ("y", day(2)): 2}


def test_the_store_is_the_same_everywhere(tmp_path, everywhere):
    # Only the sizes that the client decides by, since the workers keep their own.
    tt.config(local_input_bytes=0)
    tt.config(segment_entries=3000)
    tt.config(block_entries=3000)
    logs = write_logs(tmp_path / "logs", 20_000, labels=(9, 30), hours=200, files=7)
    stores = iter(tmp_path / name for name in "abcd")
    results = everywhere(lambda: tt.ingest_events(logs.paths, next(stores), **HOURLY))
    table = parquet.read_table(logs.paths).to_pydict()
    rows = [(str(a), str(b), t, 1) for a, b, t in zip(*table.values(), strict=True)]
    for x in results:
        assert cells(x) == counted(rows, "h")
        assert x.source.spans.tolist() == results[0].source.spans.tolist()
    assert len(results[0].source) > 1
    assert not list(tmp_path.glob("*/staging"))


def test_a_small_input_stays_off_the_cluster(tmp_path, two_workers, monkeypatch):
    logs = write_logs(tmp_path / "logs", 1000, files=3)
    with Client(two_workers) as client:
        for method in ("map", "submit", "scatter"):
            monkeypatch.setattr(client, method, None)
        assert tt.ingest_events(logs.paths, tmp_path / "s", **HOURLY).sum() == 1000


KILLED = """
import os, signal, sys
import tensorthaw as tt
from tensorthaw.ingest import inputs

read = inputs.read_input
die = lambda: os.kill(os.getpid(), signal.SIGKILL)
inputs.read_input = lambda path, *rest: die() if path.endswith("03.csv") else read(path, *rest)
with tt.threads(1):
    tt.ingest_events(*sys.argv[1:], modes=["mode_0", "mode_1"], time="time", resolution="1h", append=True)
"""


def test_a_killed_ingest_resumes_without_reading_finished_files(tmp_path, monkeypatch):
    logs, store = write_logs(tmp_path / "logs", 500, files=5, format="csv"), tmp_path / "s"
    old = cells(tt.ingest_events(logs.paths[0], store, **HOURLY))
    killed = subprocess.run([sys.executable, "-c", KILLED, tmp_path / "logs", store], check=False)
    assert killed.returncode == -signal.SIGKILL
    assert cells(tt.open_tensor(store)) == old
    seen, locate = set(), opening.locate
    monkeypatch.setattr(opening, "locate", lambda path: seen.add(path) or locate(path))
    x = tt.ingest_events(logs.paths, store, append=True, **HOURLY)
    assert seen == set(logs.paths[3:])
    assert cells(x) == cells(tt.ingest_events(logs.paths, tmp_path / "once", **HOURLY))
    assert not (store / "staging").exists()


@pytest.mark.parametrize("harm", ["torn", "damaged", "changed", "options"])
def test_what_is_staged_serves_only_if_it_is_whole_and_current(tmp_path, monkeypatch, harm):
    rows, options = [("x", "y", day(1, 5), 2)], {"modes": ["a", "b"], "time": "t", "resolution": "1h"}
    log, store = saved(tmp_path / "log.csv", rows), tmp_path / "s"
    with monkeypatch.context() as patch:
        patch.setattr(numbering, "number", lambda *_: signal.default_int_handler(signal.SIGINT, None))
        with pytest.raises(KeyboardInterrupt):
            tt.ingest_events(log, store, value=None if harm == "options" else "v", **options)
    assert newest(store) is None
    if harm == "changed":
        saved(log, rows := rows * 2)
    for file in store.glob("staging/*"):
        if harm == ("torn" if file.suffix else "damaged"):
            file.write_bytes(file.read_bytes()[:-9])
    if harm == "damaged":
        with pytest.raises(tt.RetryableError, match="gone or damaged"):
            tt.ingest_events(log, store, value="v", **options)
    assert cells(tt.ingest_events(log, store, value="v", **options)) == counted(rows, "h")
