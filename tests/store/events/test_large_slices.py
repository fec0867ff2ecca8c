"""Slices of time with more entries than a block holds, and labels that are read when they are asked for."""

import pickle

import numpy as np
import pandas as pd
import pytest

import tensorthaw as tt
from tensorthaw.axes.stored import StoredLabels
from tensorthaw.blocks import SparseBlock
from tensorthaw.store.events.manifest import newest

SMALL = {
    "block_entries": 1000,
    "segment_entries": 800,
    "chunk_entries": 50,
    "run_rows": 700,
    "piece_rows": 700,
}


def log(rows, days, seed=0):
    rng = np.random.default_rng(seed)
    time = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.choice(days, rows), "D")
    return pd.DataFrame(
        {"kind": rng.integers(2, size=rows), "who": rng.integers(9000, size=rows), "time": time}
    )


def read(x):
    blocks = [x.source.read(k) for k in range(len(x.source))]
    assert max(len(it.values) for it in blocks) < 2 * SMALL["block_entries"]
    assert sum(len(it.values) for it in blocks) == x.nnz
    return SparseBlock.join(blocks)


@pytest.mark.parametrize("time", [{"time": "time", "resolution": "1d"}, {}])
def test_a_large_slice_is_read_in_disjoint_blocks_of_the_usual_size(tmp_path, time):
    first, late = log(12_000, [0, *[1] * 30, 2]), log(200, [0, 1, 2], seed=1)
    options = {"modes": ["kind", "who"], **time}
    tt.ingest_events(first, tmp_path / "whole", **options)
    whole = tt.ingest_events(late, tmp_path / "whole", append=True, **options)
    with tt.config(**SMALL):
        tt.ingest_events(first, tmp_path / "cut", **options)
        x = tt.ingest_events(late, tmp_path / "cut", append=True, **options)
        np.testing.assert_array_equal(read(x).to_dense(), whole.block().to_dense())
        if time:
            tt.config(task_bytes=2**12)
            sums = x.coarsen([0, 2, 3])
            np.testing.assert_array_equal(
                sums.block().to_dense(), whole.coarsen([0, 2, 3]).block().to_dense()
            )


def test_a_long_mode_reads_only_the_labels_that_are_asked_for(tmp_path):
    with tt.config(chunk_entries=50):
        for seed in range(2):
            known = tt.ingest_events(
                log(900 - 800 * seed, [seed], seed), tmp_path / "s", modes="who", time="time", append=True
            )
    tt.config(model_labels=100)
    axis, labels, some = (
        tt.open_tensor(tmp_path / "s").axes[0],
        known.axes[0][:],
        np.array([900, 3, 3, -1, 51]),
    )
    assert isinstance(axis, StoredLabels)
    assert axis[some].tolist() == labels[some].tolist()
    assert (axis[7], axis.role, "values" in vars(axis)) == (labels[7], "labels", False)
    assert pickle.loads(pickle.dumps(axis))[:].tolist() == labels.tolist()


@pytest.mark.parametrize("spell", [int, lambda k: f"{k}" if k % 3 else f"é{k}x"])
def test_labels_that_are_numbered_in_shards_get_the_same_places(tmp_path, spell):
    def ingested(store):
        for seed in range(2):
            rows = log(4000, [seed], seed).assign(who=lambda it: it["who"].map(spell))
            x = tt.ingest_events(
                rows, store, modes=["kind", "who"], time="time", resolution="1d", append=True
            )
        return x

    whole = ingested(tmp_path / "whole")
    with tt.config(label_task_bytes=0, **SMALL):
        x = ingested(tmp_path / "shards")
    assert len(newest(tmp_path / "shards").labels["who"]) > 4
    assert x.axes[1][:].tolist() == whole.axes[1][:].tolist()
    np.testing.assert_array_equal(x.block().to_dense(), whole.block().to_dense())
