"""A billion events through ingest, granularity and CP. Needs 36 GB of disk."""

import csv
import shutil
import tempfile
from pathlib import Path

import numpy as np

import tensorthaw as tt
from benchmarks.harness import header, row
from benchmarks.large import COLUMNS, cells, needing, run

CORES = ("all",)
_FILE = 10_000_000


def write_logs(folder, count):
    return tt.synthetic.write_logs(folder / "logs", count, files=max(5, count // _FILE))


def job(paths, modes):
    source = {"events": paths, "modes": modes, "time": "time", "resolution": "1h"}
    steps = {"levels": {"use": "granularity", "of": "ingest"}, "model": {"use": "cp", "of": "levels"}}
    return {"inputs": {"ingest": source}, "steps": steps}


def events(folder, count=10**9):
    needing(30 * count, folder)
    logs = write_logs(folder, count)
    tenth = logs.paths[: len(logs.paths) // 10]
    header("events", *COLUMNS, "windows (12)", "boundary F1", "rank (4)")
    for size, paths, workers in ((count // 10, tenth, 2), (count // 10, tenth, 1), (count, logs.paths, 2)):
        used, summary = run(folder, job(paths, logs.modes), workers)
        with open(folder / "out" / "levels" / "windows.csv") as table:
            found = tt.Partition(np.cumsum([0, *(int(it["slices"]) for it in csv.DictReader(table))]))
        score, rank = tt.synthetic.boundary_f1(found, logs.regimes), summary["results"]["model"]["rank"]
        row(f"{size:,}", *cells(used, summary, workers), len(found), score, rank)
        shutil.rmtree(folder / "out")


def main():
    with tempfile.TemporaryDirectory() as scratch:
        events(Path(scratch))
