import errno
import json
import os
import pickle
import re

import fsspec
import numpy as np
import pytest
import xarray as xr
import zarr

import tensorthaw as tt
from tensorthaw.blocks import SparseBlock
from tensorthaw.filesystem.location import shown
from tensorthaw.store.events.manifest import checksum, newest
from tensorthaw.store.events.read import describe, is_event_store, open_events
from tensorthaw.store.events.transaction import Transaction
from tests.oracles.events import cells, content, counted, day, saved

OPTIONS = {"modes": ["a", "b"], "time": "t", "value": "v", "resolution": "1h", "append": True}


def rows(seed, count=50):
    draws = np.random.default_rng(seed).integers(1, 9, (count, 5)).tolist()
    return [(f"é{a}", f"{seed}-{b}", day(number, hour), value) for a, b, number, hour, value in draws]


def add(folder, seed, store=None):
    return tt.ingest_events(saved(folder / f"{seed}.csv", rows(seed)), store or folder / "s", **OPTIONS)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    tt.config(chunk_entries=7)
    tt.config(block_entries=40)
    tt.config(segment_entries=32)


@pytest.mark.parametrize("chunk", [7, 1000])
def test_blocks_are_sorted_ranges_of_time_of_bounded_size(tmp_path, chunk):
    tt.config(chunk_entries=chunk)
    for seed in range(4):
        x = add(tmp_path, seed)
    blocks = [x.source.read(index) for index in range(len(x.source))]
    joined = SparseBlock.join(blocks)
    np.testing.assert_array_equal(np.concatenate([block.coords for block in blocks], axis=1), joined.coords)
    np.testing.assert_array_equal(x.block().values, joined.values)
    assert max(len(block.values) for block in blocks) <= 80
    assert x.source.nbytes >= joined.nbytes
    spans = x.source.spans
    assert (spans.dtype, spans[0], spans[-1], len(spans)) == (np.int64, 0, x.shape[-1], len(blocks) + 1)
    for block, start, stop in zip(blocks, spans, spans[1:], strict=False):
        assert start <= block.coords[-1].min() <= block.coords[-1].max() < stop
    assert cells(x) == counted([row for seed in range(4) for row in rows(seed)], "h")


def test_workers_read_for_themselves(tmp_path, everywhere):
    add(tmp_path, 0), add(tmp_path, 1)
    sent = pickle.dumps(open_events(tmp_path / "s").source).replace(os.fsencode(tmp_path), b"")
    assert b"1-1" not in re.sub(
        rb"\d{10}(-[0-9a-f]+)+", b"", sent
    )  # a file's random name may look like a label
    total = sum(row[-1] for row in rows(0) + rows(1))
    assert everywhere(lambda: open_events(tmp_path / "s").block().values.sum()) == [total] * 4


def test_zarr_and_xarray_read_it_without_us(tmp_path):
    tt.config(segment_entries=1000)
    files = [saved(tmp_path / f"{k}.csv", rows(0)[k:]) for k in (0, 9)]
    tt.ingest_events(files, tmp_path / "s", on_conflict="add", **OPTIONS)
    manifest = json.loads((tmp_path / "s/manifests/0000000001.json").read_text())
    root = zarr.open_group(tmp_path / "s", mode="r")
    a, b = (root[manifest["labels"][name][0]["path"]][:] for name in "ab")
    [segment] = manifest["segments"]
    group = segment["values"]["path"].removesuffix("/value")
    entries = xr.open_zarr(tmp_path / "s", group=group, consolidated=False, chunks=None)
    keys = zip(
        a[entries.mode_0.values],
        b[entries.mode_1.values],
        entries.time.values.astype("M8[h]").tolist(),
        strict=True,
    )
    assert dict(zip(keys, entries.value.values, strict=True)) == counted(rows(0) + rows(0)[9:], "h")


@pytest.mark.parametrize("pattern", ["segments/*/value/c/1", "segments/*/time/c/0", "labels/*/label/c/0"])
@pytest.mark.parametrize("state", ["missing", "damaged"])
def test_a_bad_chunk_is_named(tmp_path, pattern, state):
    add(tmp_path, 0)
    chunk = next((tmp_path / "s").glob(pattern))
    chunk.unlink() if state == "missing" else chunk.write_bytes(chunk.read_bytes()[:-1] + b"\xff")
    message = f"{chunk.relative_to(tmp_path / 's')} is {state}"
    with pytest.raises(tt.DataError, match=message):
        open_events(tmp_path / "s").block()
    assert describe(tmp_path / "s")["rows_read"] == 50
    with pytest.raises(tt.DataError, match=message):
        describe(tmp_path / "s", verify=True)


@pytest.mark.parametrize(
    ("key", "old", "new", "message"),
    [
        ("manifests/0000000001.json", '"format":2', '"format":3', "Upgrade"),
        ("zarr.json", '"format": 2', '"format": 3', "Upgrade"),
        ("manifests/0000000001.json", '"1h"', '"2h"', "0000000001.json is damaged"),
        ("manifests/0000000001.json", "}", "", "0000000001.json is damaged"),
    ],
)
def test_a_newer_or_damaged_manifest_is_refused(tmp_path, key, old, new, message):
    add(tmp_path, 0)
    path = tmp_path / "s" / key
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(tt.DataError, match=message):
        open_events(tmp_path / "s")
    if message == "Upgrade":
        with pytest.raises(tt.DataError, match=message):
            add(tmp_path, 1)
    else:
        assert cells(add(tmp_path, 1)) == counted(rows(0) + rows(1), "h")


def test_what_is_not_ours_is_left_alone(tmp_path):
    zarr.create_array(tmp_path / "array", shape=(2,), dtype="f8")
    log = saved(tmp_path / "0.csv", rows(0))
    before = content(tmp_path)
    for store in (tmp_path, tmp_path / "array", log):
        assert not is_event_store(store)
        with pytest.raises(tt.ConfigError, match="not an event store"):
            tt.ingest_events(log, store, **OPTIONS)
    assert content(tmp_path) == before
    add(tmp_path, 0)
    (tmp_path / "s/segments/notes.txt").write_text("mine")
    add(tmp_path, 1)
    assert (tmp_path / "s/segments/notes.txt").read_text() == "mine"


@pytest.mark.parametrize("existing", [False, True])
def test_a_full_disk_at_any_write_changes_nothing(tmp_path, monkeypatch, existing):
    tt.config(chunk_entries=1000)
    tt.config(segment_entries=1000)
    if existing:
        add(tmp_path, 0)
    before = content(tmp_path / "s")
    fs = type(fsspec.filesystem("file"))
    really_open, left = fs._open, 0

    def failing(self, path, mode="rb", *args, **options):
        nonlocal left
        left -= "w" in mode
        if "w" in mode and left < 0:
            raise OSError(errno.ENOSPC, "No space left on device")
        return really_open(self, path, mode, *args, **options)

    monkeypatch.setattr(fs, "_open", failing)
    for allowed in range(100):
        left = allowed
        try:
            x = add(tmp_path, 1)
            break
        except tt.BudgetError:
            assert content(tmp_path / "s") == before
            assert (tmp_path / "s").exists() == existing
    assert allowed > 10
    assert cells(x) == counted(rows(1) + (rows(0) if existing else []), "h")


def test_a_killed_ingest_is_no_store_and_its_files_go_with_the_next(tmp_path):
    killed = Transaction(tmp_path / "s").__enter__()
    orphan = killed.writer.add_index("label", np.array(["x"], object))
    with pytest.raises(tt.DataError, match="has not finished"):
        tt.open_tensor(tmp_path / "s")
    assert cells(add(tmp_path, 0)) == counted(rows(0), "h")
    assert not (tmp_path / "s" / orphan.path).exists()


@pytest.fixture(params=["local", "memory"])
def store(request, tmp_path):
    if request.param == "local":
        yield str(tmp_path / "s [1]")
        return
    yield f"memory://{tmp_path.name}/s"
    fsspec.filesystem("memory").rm(tmp_path.name, recursive=True)


def test_of_two_writers_one_wins(tmp_path, store):
    add(tmp_path, 0, store)
    with Transaction(store) as slow:
        add(tmp_path, 1, store)
        late = slow.writer.add_index("label", np.array(["x"], object))
        with pytest.raises(tt.RetryableError, match="Another run"):
            slow.commit(slow.base)
        assert not slow._create("manifests/0000000002.json", b"{}")
    assert cells(open_events(store)) == counted(rows(0) + rows(1), "h")
    fs, root = fsspec.url_to_fs(store)
    assert not fs.exists(f"{root}/{late.path}")


def test_a_reader_keeps_its_generation_for_one_more_write(tmp_path, store):
    old = add(tmp_path, 0, store)
    tt.ingest_events(saved(tmp_path / "0.csv", rows(1)), store, on_conflict="replace", **OPTIONS)
    assert cells(old) == counted(rows(0), "h")
    tt.ingest_events(saved(tmp_path / "0.csv", rows(2)), store, on_conflict="replace", **OPTIONS)
    with pytest.raises(tt.RetryableError, match="Open it again"):
        old.block()
    assert cells(open_events(store)) == counted(rows(2), "h")


def test_a_commit_whose_answer_is_lost_stands(tmp_path, monkeypatch):
    def link(source, target, really=os.link):
        really(source, target)
        raise FileExistsError

    monkeypatch.setattr(os, "link", link)
    assert cells(add(tmp_path, 0)) == counted(rows(0), "h")


def test_inputs_by_url(tmp_path):
    fs = fsspec.filesystem("memory")
    for seed in range(2):
        fs.pipe(f"{tmp_path.name}/{seed}.csv", saved(tmp_path / "log", rows(seed)).read_bytes())
    fs.pipe(f"{tmp_path.name}/x?key=secret", saved(tmp_path / "log", rows(2)).read_bytes())
    urls = [f"memory://{tmp_path.name}/{name}" for name in ("*.csv", "x?key=secret")]
    assert cells(tt.ingest_events(urls, tmp_path / "s", **OPTIONS)) == counted(
        rows(0) + rows(1) + rows(2), "h"
    )
    assert b"secret" not in newest(tmp_path / "s").encode()
    assert shown("s3://me:secret@bucket/x.csv?signature=secret") == "s3://bucket/x.csv"
    fs.rm(tmp_path.name, recursive=True)


def test_a_manifest_of_the_wrong_shape_is_refused(tmp_path):
    add(tmp_path, 0)
    wrong = {"checksum": checksum(b'{"modes":1}'), "modes": 1}
    (tmp_path / "s/manifests/0000000001.json").write_text(json.dumps(wrong))
    with pytest.raises(tt.DataError, match="json is damaged"):
        tt.open_tensor(tmp_path / "s")
