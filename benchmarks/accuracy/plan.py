"""What `plan` says of each kind of step, beside what the step takes on one thread."""

import tempfile
from pathlib import Path

from benchmarks.harness import chosen, header, row
from tests.oracles.costs import of_an_array, of_events, of_points, priced_and_real

CORES = ("one",)
CASES = {
    "1 million events": (of_events, 10**6),
    "10 million events": (of_events, 10**7),
    "200^3, float32": (of_an_array, 200),
    "420^3, float32": (of_an_array, 420),
    "400 samples": (of_points, 400),
}
_WARM_UP = {of_events: 2000, of_an_array: 20, of_points: 20}


def steps(make, size):
    with tempfile.TemporaryDirectory() as folder:
        yield from priced_and_real(make(Path(folder), size))


def main():
    print("\n### Plans")
    header("input", "step", "planned MB", "peak MB", "planned tasks", "tasks", "planned MB read", "MB read")
    for case, (make, size) in chosen(CASES):
        list(steps(make, _WARM_UP[make]))
        for name, price, real in steps(make, size):
            memory = price.peak_memory / 1e6, real.peak_memory / 1e6
            read = price.bytes_read / 1e6, real.bytes_read / 1e6 if real.bytes_read else ""
            row(case, name, *memory, price.tasks, "" if real.bytes_read else real.tasks, *read)
