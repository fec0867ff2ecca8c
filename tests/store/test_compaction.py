from datetime import timedelta

import numpy as np
import pytest

import tensorthaw as tt
from tensorthaw.store.events import chunks
from tensorthaw.store.events.manifest import newest
from tests.oracles.events import cells, counted, day, saved, shrink

OPTIONS = {"modes": ["a", "b"], "time": "t", "value": "v", "resolution": "1h", "append": True}


def rows(seed, count, first, hours, labels=50):
    draws = np.random.default_rng(seed).integers([labels, labels, hours], size=(count, 3)).tolist()
    return [(f"a{a}", f"b{b}", day(1) + timedelta(hours=first + hour), 1) for a, b, hour in draws]


def depth(segments):
    return max(sum(other.first <= one.first <= other.last for other in segments) for one in segments)


def test_many_overlapping_files_make_segments_apart_and_one_can_still_be_corrected(tmp_path, monkeypatch):
    shrink(monkeypatch, 500)
    files = [rows(k, 50, 0, 100, labels=5) for k in range(60)]
    for k, some in enumerate(files):
        saved(tmp_path / f"{k}.csv", some)
    for _ in range(2):
        x = tt.ingest_events(tmp_path / "*.csv", tmp_path / "s", on_conflict="replace", **OPTIONS)
        assert cells(x) == counted([row for some in files for row in some], "h")
        assert depth(newest(tmp_path / "s").segments) == 1
        files[7] = rows(99, 20, 50, 100)
        saved(tmp_path / "7.csv", files[7])


@pytest.mark.parametrize("late", [0, 2])
def test_nightly_appends_leave_few_segments_and_rewrite_little(tmp_path, monkeypatch, late):
    shrink(monkeypatch, 1000)
    everything, written = [], {}
    for night in range(80):
        some = rows(night, 30, 24 * night, 24, labels=5 + night) + rows(night, late, 0, 24 * night + 1)
        everything += some
        x = tt.ingest_events(saved(tmp_path / f"{night}.csv", some), tmp_path / "s", **OPTIONS)
        manifest = newest(tmp_path / "s")
        written |= {segment.values.path: segment.values.length for segment in manifest.segments}
        assert len(manifest.segments) <= 20
        assert depth(manifest.segments) <= (5 if late else 1)
    assert cells(x) == counted(everything, "h")
    assert sum(written.values()) < 5 * len(everything)
    assert len(manifest.labels["a"]) < 7


def test_a_slice_with_more_than_a_segment_holds_is_read_in_pieces(tmp_path, monkeypatch):
    shrink(monkeypatch, 20)
    files = [rows(k, 20, 0, 2, labels=6) for k in range(20)]
    paths = [saved(tmp_path / f"{k}.csv", some) for k, some in enumerate(files)]
    x = tt.ingest_events(paths, tmp_path / "s", **OPTIONS)
    expected = counted([row for some in files for row in some], "h")
    assert (
        max(segment.shares.values.length for segment in newest(tmp_path / "s").segments if segment.shares)
        <= 60
    )
    assert (cells(x), x.nnz, x.shape[-1]) == (expected, len(expected), 2)
    assert len(x.source) > 2


def test_the_manifest_gives_the_summary_and_the_occupied_slices(tmp_path, monkeypatch):
    shrink(monkeypatch, 200)
    x = tt.ingest_events(saved(tmp_path / "1.csv", rows(0, 900, 0, 10, labels=4)), tmp_path / "s", **OPTIONS)
    block = x.block()
    with monkeypatch.context() as patch:
        patch.setattr(chunks, "read", None)
        assert x.summary == block.summary()
        assert list(map(list, x.source.occupied())) == list(map(list, block.occupied()))
    cancelling = [(a, b, t, -v) for (a, b, t), v in list(cells(x).items())[:3]]
    x = tt.ingest_events(saved(tmp_path / "2.csv", cancelling), tmp_path / "s", **OPTIONS)
    assert x.nnz == len(block.values) - 3
    assert list(map(list, x.occupied)) == list(map(list, x.block().occupied()))
