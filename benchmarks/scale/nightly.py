"""A year of daily files, and then one day more: the append, the nightly job, and a rerun."""

import json
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

import tensorthaw as tt
from benchmarks.harness import header, row
from benchmarks.processes import measured

CORES = ("all",)
DAYS, LABELS, GROUPS, NIGHTS = 365, 200, 4, 3
OPTIONS = {"modes": ["sender", "recipient"], "time": "sent", "resolution": "1h"}
JOB = {
    "output": "out",
    "inputs": {"mail": {"events": "logs/*.csv", **OPTIONS}},
    "steps": {
        "levels": {"use": "granularity", "of": "mail"},
        "model": {"use": "cp", "of": "levels", "max_rank": 6},
        "report": {"use": "report", "of": "model"},
    },
}


def write_day(project, day, events):
    """Groups write among themselves, and every 30 days another becomes the busiest."""
    rng = np.random.default_rng(day)
    group = np.where(rng.random(events) < 0.5, day // 30 % GROUPS, rng.integers(GROUPS, size=events))
    ends = GROUPS * rng.integers(LABELS // GROUPS, size=(2, events)) + group
    names = np.array([f"u{label}" for label in range(LABELS)])
    sent = np.datetime64("2023-01-01T00:00:00") + 86_400 * day + np.sort(rng.integers(86_400, size=events))
    (project / "logs").mkdir(parents=True, exist_ok=True)
    table = pa.table([*names[ends], sent], [*OPTIONS["modes"], "sent"])
    csv.write_csv(table, project / f"logs/{day:03}.csv")


def make(project, days, events):
    for day in range(days):
        write_day(project, day, events)
    (project / "job.yaml").write_text(json.dumps(JOB))


def once(function):
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def ingest(project):
    return tt.ingest_events(project / "logs/*.csv", project / "store", append=True, **OPTIONS)


def run(project):
    return measured(["run", project / "job.yaml"]).seconds


def main(events=30_000):
    with tempfile.TemporaryDirectory() as name:
        project = Path(name, "mail")
        make(project, 70, 500)  # so that kernels are compiled, those of a second night too
        for day in (70, 71):
            ingest(project), run(project), write_day(project, day, 500)
        shutil.rmtree(project)

        make(project, DAYS, events)
        whole, first = once(lambda: ingest(project)), run(project)
        appends, nights = [], []
        for day in range(DAYS, DAYS + NIGHTS):
            write_day(project, day, events)
            appends.append(once(lambda: ingest(project)))
            nights.append(run(project))
        assert tt.open_tensor(project / "out/mail/events.zarr").sum() == (DAYS + NIGHTS) * events
        append, night = float(np.median(appends)), float(np.median(nights))

        header(
            f"{DAYS} files of {events:,} events",
            "all, s",
            f"a day more (median of {NIGHTS}), s",
            "share",
            "target",
        )
        row("ingest_events of the glob", whole, append, f"{append / whole:.1%}", "5%")
        row("tensorthaw run", first, night, f"{night / first:.1%}", "20%")
        row("tensorthaw run, nothing new", "", min(run(project) for _ in range(NIGHTS)), "", "2 s")
