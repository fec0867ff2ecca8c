"""Measuring ours beside its peers, and printing the results as Markdown."""

import ctypes
import dataclasses
import gc
import json
import os
import re
import time
from importlib import metadata
from pathlib import Path
from typing import Any

from benchmarks import machine

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"
THREADS = int(os.environ.get("BENCHMARK_THREADS", "1"))
COLUMNS = "case", "through", "threads", "ours", "MB", "fastest peer", "time", "MB", "ratio", "limit", "result"
_LONG = 1.0  # a peer that takes more seconds than this is called once


@dataclasses.dataclass(frozen=True)
class Measurement:
    """Wall time, the peak memory that the work added to its process, and what it returned."""

    seconds: float
    megabytes: float
    result: Any = None


def packaged(package, path):
    """A data file inside an installed package, found without importing the package."""
    return Path(metadata.distribution(package).locate_file(path))


def chosen(cases):
    """The items of a dict of cases whose names match the command's --only."""
    pattern = os.environ.get("BENCHMARK_ONLY", "")
    return [(name, case) for name, case in cases.items() if re.search(pattern, name)]


def measure(function, budget=0.4, compiles=False):
    """The least time of up to 20 calls in `budget` seconds. If it `compiles`, the first call never counts."""
    best = _with_memory(function)
    if best.seconds > _LONG and not compiles:
        return best
    best = _with_memory(function)
    times = [best.seconds]
    while len(times) < 20 and sum(times) < budget:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return dataclasses.replace(best, seconds=min(times))


def per_iteration(run, count, **options):
    """One of the n iterations of `run(n)`: a long run less a short one, which leaves out the set-up."""
    short, long = measure(lambda: run(1), **options), measure(lambda: run(1 + count))
    return dataclasses.replace(long, seconds=(long.seconds - short.seconds) / count)


def _with_memory(function):
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or the call could reuse freed pages, and seem to need none
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = _peak(), time.perf_counter()
    result = function()
    return Measurement(time.perf_counter() - start, max(_peak() - before, 0.0), result)


def _peak():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def section(feature):
    """Start the table of one feature, for the calls of `compare` that follow."""
    os.environ["BENCHMARK_FEATURE"] = feature
    print(f"\n### {feature}")
    header(*COLUMNS)


def compare(case, ours, peers, *, through="Python", result="", target=2.0, moved=0, flops=0, dtype="f8"):
    """Print a row of our measurement beside the least of `peers`, a dict of them by name.

    `result` says how good each side's answer is. `moved`, in bytes, and `flops` are what any method would
    need; the larger of their shares of this machine's limits is shown.
    """
    name, peer = min(peers.items(), key=lambda item: item[1].seconds)
    ratio, limit = peer.seconds / ours.seconds, machine.share(moved, flops, dtype, ours.seconds, THREADS)
    shown = _figure(ratio) + ("" if target == 2 else f" (of {target:,g})")
    sides = (
        duration(ours.seconds),
        round(ours.megabytes),
        name,
        duration(peer.seconds),
        round(peer.megabytes),
    )
    row(case, through, THREADS, *sides, shown if ratio >= target else f"**{shown}**", limit, result)
    if path := os.environ.get("BENCHMARK_RECORD"):
        record = {"feature": os.environ["BENCHMARK_FEATURE"], "case": case, "through": through}
        record |= {"threads": THREADS, "peer": name, "ratio": ratio, "target": target, "limit": limit}
        with open(path, "a") as file:
            print(json.dumps(record), file=file)


def duration(seconds):
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{_figure(seconds * scale)} {unit}"


def _figure(number):
    return f"{float(f'{number:.3g}'):,g}"


def row(*cells):
    """Print one row of a Markdown table at once, with floats to three figures."""
    texts = (_figure(cell) if isinstance(cell, float) else str(cell) for cell in cells)
    print("| " + " | ".join(texts) + " |", flush=True)


def header(*names):
    print()
    row(*names)
    print("|" + "---|" * len(names))
