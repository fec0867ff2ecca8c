"""A night's run of the usual job after 30 daily files, and after 3,000."""

import json
import statistics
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
HISTORIES, LABELS, GROUPS, NIGHTS = (30, 3000), 200, 4, 3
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
    group = np.where(rng.random(events) < 0.5, (day + 15) // 30 % GROUPS, rng.integers(GROUPS, size=events))
    ends = GROUPS * rng.integers(LABELS // GROUPS, size=(2, events)) + group
    names = np.array([f"u{label}" for label in range(LABELS)])
    sent = np.datetime64("2015-01-01T00:00:00") + 86_400 * day + np.sort(rng.integers(86_400, size=events))
    (project / "logs").mkdir(parents=True, exist_ok=True)
    table = pa.table([*names[ends], sent], [*OPTIONS["modes"], "sent"])
    csv.write_csv(table, project / f"logs/{day:04}.csv")


def make(project, days, events):
    for day in range(days):
        write_day(project, day, events)
    (project / "job.yaml").write_text(json.dumps(JOB))


def in_process(project):
    """Seconds, with the libraries and the kernels loaded. The store's manifest is read anew."""
    from tensorthaw.store.events import manifest

    manifest._latest.clear()
    started = time.perf_counter()
    summary = tt.run_job(project / "job.yaml")
    seconds = time.perf_counter() - started
    assert summary["digests"]["model"]["scored"]
    assert summary["results"]["model"]["night"]["after"]
    return seconds


def command(project):
    return measured(["run", project / "job.yaml"]).seconds


def main(events=2000):
    with tempfile.TemporaryDirectory() as name:
        projects = {days: Path(name, str(days)) for days in HISTORIES}
        for days, project in projects.items():
            make(project, days, events)
            tt.run_job(project / "job.yaml")
            write_day(project, days, events)
            in_process(project)
        header(
            f"a night of {events:,} events, median of {NIGHTS}",
            *(f"after {it:,} days, s" for it in HISTORIES),
            "ratio",
            "target",
        )
        night = 0
        for label, run, target in (("less start-up", in_process, "1.5"), ("tensorthaw run", command, "")):
            seconds = {days: [] for days in HISTORIES}
            for _ in range(NIGHTS):
                night += 1
                for days, project in projects.items():
                    write_day(project, days + night, events)
                    seconds[days].append(run(project))
            short, long = map(statistics.median, seconds.values())
            row(label, short, long, f"{long / short:.2f}", target)
