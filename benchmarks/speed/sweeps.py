"""One iteration of CP-ALS, beside ALTO and SPLATT at their best settings. See benchmarks/native.py.

Ours is a long run less a short one. A peer's is the shortest by its own reports, or where those are too
coarse, the mean.
"""

import tempfile

import numpy as np

import tensorthaw as tt
from benchmarks import native
from benchmarks.harness import Measurement, chosen, compare, per_iteration, section
from benchmarks.sparse_tensors import enron, flights, random_events

CORES = ("one", "all")
CASES = {
    "flights": flights,
    "Enron by the hour": lambda: enron("1h"),
    "order 3, power law, 3M": lambda: random_events((10**4, 3 * 10**4, 10**5), 3_000_000, 1),
    "order 4, 2M": lambda: random_events((3000, 2500, 4000, 1500), 2_000_000, 0.5),
    "order 4, long modes, 2M": lambda: random_events((40_000, 15_000, 60_000, 700), 2_000_000, 0.7),
    "order 5, 1.5M": lambda: random_events((2000, 3500, 1000, 4000, 7000), 1_500_000, 0.3),
}


def by_peer(name, path, rank, count):
    traces = [native.run(name, path, rank, count, settings=it).seconds for it in native.SETTINGS[name]]
    return Measurement(min(it.min() if it.min() > 0.01 else np.mean(it[1:]) for it in traces), 0)


def main():
    section("CP-ALS, an iteration, against compiled programs")
    for case, make in chosen(CASES) if native.PROGRAMS else ():
        x = make()
        count = 3 if x.nnz > 10**6 else 50
        with tempfile.TemporaryDirectory() as folder:
            paths = {name: native.write(x.block(), name, folder) for name in native.PROGRAMS}
            for rank in 16, 50:

                def run(sweeps, x=x, rank=rank):
                    tt.cp(x, rank, max_iter=sweeps, tol=0)

                peers = {name: by_peer(name, path, rank, count) for name, path in paths.items()}
                compare(f"{case}, rank {rank}", per_iteration(run, max(count, 20), compiles=True), peers)
