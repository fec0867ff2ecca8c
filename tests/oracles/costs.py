"""What each kind of step really holds and reads, beside what `plan` says. Needs Linux."""

import ctypes
import gc
import json
import re
import shutil
import tracemalloc
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pyarrow
from numba.core import event

import tensorthaw as tt
from tensorthaw import engine
from tensorthaw.jobs.outputs.output import RESULTS
from tensorthaw.jobs.planning import plan
from tensorthaw.jobs.planning.costs import costs
from tensorthaw.jobs.spec.job import Job

BRIEF = {"max_iter": 3, "tol": 0}
OF_EVENTS = {
    "levels": {"use": "granularity", "of": "x"},
    "cycle": {"use": "cycle", "of": "x"},
    "cp": {"use": "cp", "of": "x", "max_rank": 2, **BRIEF},
    "tucker": {"use": "tucker", "of": "x", "ranks": 4, **BRIEF},
    "estimate": {"use": "estimate", "of": "x", "ranks": 4},
}
OF_AN_ARRAY = {
    "levels": {"use": "granularity", "of": "x", "method": "changepoints", "mode": -1},
    "convert": {"use": "convert", "of": "x"},
    "cp": {"use": "cp", "of": "x", "max_rank": 1, **BRIEF},
    "cp-2": {"use": "cp", "of": "x", "rank": 2, **BRIEF},
    "tucker": {"use": "tucker", "of": "x", "ranks": 4, **BRIEF},
    "estimate": {"use": "estimate", "of": "x", "ranks": 4},
    "ranks": {"use": "ranks", "of": "x", "max_ranks": 6},
}


class Real(NamedTuple):
    """`tasks` are those of the step's widest fold, and `bytes_read` is known if the step reports it."""

    peak_memory: int
    allocated: int  # by Python and NumPy, even in pages that the allocator held already
    tasks: int
    bytes_read: int | None


def of_events(folder, count):
    labels = int(count**0.5 / 4)
    logs = tt.synthetic.write_logs(folder, count, labels=(labels, labels), hours=2000, format="csv")
    source = {"events": logs.paths, "modes": logs.modes, "time": "time", "resolution": "1h"}
    return _job(folder, {"x": source}, OF_EVENTS)


def of_an_array(folder, side, steps=OF_AN_ARRAY):
    tt.convert(tt.synthetic.VirtualStore((side,) * 3, (3, 3, 3)), folder / "x.zarr")
    return _job(folder, {"x": {"tensor": "x.zarr"}}, steps)


def of_points(folder, samples):
    rng = np.random.default_rng(0)
    arrays = {"A": np.eye(1, 3000).T + np.ones(3000), "p": rng.random((9000, 3)), "q": rng.random((9000, 3))}
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    steps = {
        "quadratic": {"use": "quadratic", "A": "A", "d": 1, "b": 1, "samples": 4 * samples},
        "divergence": {"use": "divergence", "p": "p", "q": "q", "samples": samples},
        "information": {"use": "mutual_information", "a": "p", "b": "q", "samples": samples},
    }
    return _job(folder, {name: {"tensor": f"{name}.npy"} for name in arrays}, steps)


def _job(folder, inputs, steps):
    (folder / "job.yaml").write_text(json.dumps({"output": "out", "inputs": inputs, "steps": steps}))
    return folder / "job.yaml"


def priced_and_real(path):
    """For each step that `plan` puts a price on: its name, that price, and what it takes on one thread."""
    job = Job.read(path)
    for name in job.steps:
        planned = plan.plan(job, plan.locate(job, name))
        price = costs(job, planned, {item.name: item.result for item in planned if item.result})[name]
        with event.install_recorder("numba:compile") as compilations:
            real = _run(path, name)
        if compilations.buffer:  # the compiler's memory is not the step's
            for folder in (name, f"{RESULTS}/{name}"):
                shutil.rmtree(Path(job.output, folder))
            real = _run(path, name)
        if price.peak_memory:
            yield name, price, real


def _run(path, name):
    def counting(function, combine, items, *shared, **named):
        widths.append(len(items))
        return fold(function, combine, items, *shared, **named)

    def listening(label, done, total):
        widths.append(total * (label == "Projecting"))

    widths, fold = [1], engine.fold
    # With no room to spare, no blocks are kept between passes, which a price leaves out.
    with tt.threads(1), mock.patch.multiple(engine, fold=counting, report=listening, memory=lambda: 0):
        gc.collect()
        pyarrow.default_memory_pool().release_unused()
        ctypes.CDLL(None).malloc_trim(0)  # or the step could reuse freed pages, and seem to need none
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = _peak()
        tracemalloc.start()
        facts = tt.run_job(path, until=name)["results"][name]
        allocated = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return Real(_peak() - before, allocated, max(widths), facts.get("bytes_read"))


def _peak():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
