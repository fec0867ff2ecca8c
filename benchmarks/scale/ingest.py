"""Ingest alone, on one worker and on two, and on a tenth of the events. Workers have started and are warm."""

import shutil
import tempfile
import time
from pathlib import Path

from distributed import Client, LocalCluster

import tensorthaw as tt
from benchmarks.harness import header, row
from benchmarks.large import needing

CORES = ("all",)
_LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
}


def seconds(paths, store):
    started = time.perf_counter()
    tt.ingest_events(paths, store, modes=["mode_0", "mode_1"], time="time", resolution="1h")
    elapsed = time.perf_counter() - started
    shutil.rmtree(store)
    return elapsed


def on_workers(count, paths, store):
    """The seconds for a tenth of the files, and for all."""
    with (
        LocalCluster(n_workers=count, threads_per_worker=1, memory_limit="2GB", **_LOOPBACK) as cluster,
        Client(cluster),
    ):
        tenth = min(seconds(paths[: len(paths) // 10], store) for _ in range(2))
        return tenth, seconds(paths, store)


def main(events=10**8):
    with tempfile.TemporaryDirectory() as scratch:
        needing(32 * events, folder := Path(scratch))
        paths = tt.synthetic.write_logs(folder / "logs", events, files=20).paths
        (_, one), (tenth, two) = (on_workers(count, paths, folder / "store") for count in (1, 2))
    header("unsorted Parquet rows", "workers", "s", "result", "target")
    row(f"{events // 10:,}", 2, tenth, "", "")
    row(f"{events:,}", 2, two, f"{two / tenth:.1f}x the time", "12x")
    row(f"{events:,}", 1, one, f"two workers are {one / two:.2f}x as fast", "1.8x")
