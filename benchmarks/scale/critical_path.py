"""What bounds the speed-up of the job of scale.events. The billion needs 36 GB of disk."""

import json
import shutil
import tempfile
from itertools import groupby
from pathlib import Path

import tensorthaw as tt
from benchmarks.harness import chosen, header, row
from benchmarks.large import needing
from benchmarks.scale.events import job, write_logs
from benchmarks.task_stream import Stage, profiler

CORES = ("all",)
SIZES = {"50 million": 5 * 10**7, "1 billion": 10**9}
COLUMNS = "tasks", "work, s", "path, s", "in tasks, s", "work / path", "client", "scheduler", "moved, MB"
# These make a small log take every way that a large one takes, and so load the same code.
_AS_IF_LARGE = {"local_input_bytes": 0, "task_bytes": 2**20, "search_entries": 2**15}
_AS_IF_LARGE |= dict.fromkeys(["segment_entries", "block_entries"], 2**15)


def write_job(folder, logs):
    (folder / "job.yaml").write_text(json.dumps(job(logs.paths, logs.modes) | {"output": "out"}))
    return folder / "job.yaml"


def start_up(runs, folder):
    """What loading modules and kernels adds to a first job, as a stage."""
    path = write_job(folder, tt.synthetic.write_logs(folder, 200_000, labels=(30, 30), hours=500, files=4))
    with tt.config(**_AS_IF_LARGE):
        first, second = (runs.run(path).stages for _ in range(2))
    added = {name: total(first, name) - total(second, name) for name in ("client", "path", "chain", "work")}
    return Stage("", "", scheduler=0.0, tasks=[added.pop("work") - added["client"]], **added)


def total(stages, name):
    return sum(getattr(stage, name) for stage in stages)


def cells(stages, between=0.0):
    work, path = total(stages, "work") + between, total(stages, "path")
    shares = (f"{total(stages, name) / work:.1%}" for name in ("client", "scheduler"))
    tasks, moved = sum(len(stage.tasks) for stage in stages if stage.name), total(stages, "moved") / 1e6
    return f"{tasks:,}", work, path, total(stages, "chain"), work / path, *shares, moved


def report(name, profile, loading):
    stages, seconds = profile.stages, profile.summary["timings"]["steps"]
    print(f"\n### {name} events")
    header("step", "graph", "tasks", "their work, s", "longest, s", "client, s", "path, s", "moved, MB")
    for it in stages:
        times = sum(it.tasks), max(it.tasks, default=0), it.client, it.path
        row(it.step, it.name, len(it.tasks), *(f"{took:.2f}" for took in times), f"{it.moved / 1e6:.1f}")
    header("step", *COLUMNS, "s on two workers")
    for step, some in groupby(stages, lambda stage: stage.step):
        row(step, *cells(list(some)), float(seconds[step]))
    row("the job", *cells(stages, profile.between), float(sum(seconds.values())))
    row("with loading the code", *cells([loading, *stages], profile.between), "")


def main():
    with tempfile.TemporaryDirectory() as scratch, profiler() as runs:
        loading = start_up(runs, Path(scratch))
        for name, count in chosen(SIZES):
            needing(30 * count, scratch)
            folder = Path(scratch, "large")
            report(name, runs.run(write_job(folder, write_logs(folder, count))), loading)
            shutil.rmtree(folder)
