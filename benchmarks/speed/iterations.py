"""One iteration of CP, beside pygenten's quickest kernel and pyttb. tensorly is slower than both.

Ours is a long run less a short one. A peer's is the shortest by its own reports of progress.
pygenten's only sparse Poisson method, stochastic descent, has no comparable iteration.
"""

import contextlib
import dataclasses
import functools
import io
import time

import numpy as np
import pygenten
import pyttb

import tensorthaw as tt
from benchmarks.harness import THREADS, chosen, compare, measure, per_iteration, section
from benchmarks.peers import for_genten, for_peers
from benchmarks.sparse_tensors import enron, flights, random_events, splatt_med
from benchmarks.tensors import amino, indian_pines, kinetic, uniform

CORES = ("one", "all")

TARGETED = {
    "flights": functools.cache(flights),
    "184 x 184 x 500, 40k, uniform": lambda: random_events((184, 184, 500), 40_000, 0),
    "5,000 x 5,000 x 2,000, 3M, power law": functools.cache(
        lambda: random_events((5000, 5000, 2000), 3_000_000, 1)
    ),
}
SPARSE = {
    "Enron by day, rank 3": (enron, 3),
    "SPLATT's med.tns, rank 33": (splatt_med, 33),
    "order 4, 500k, skewed, rank 11": (lambda: random_events((400, 250, 60, 900), 500_000, 0.8), 11),
    "order 5, 200k, uniform, rank 64": (lambda: random_events((50, 60, 70, 80, 90), 200_000, 0), 64),
    "100 x 100 x 500,000, 1M, rank 10": (lambda: random_events((100, 100, 500_000), 1_000_000, 0.5), 10),
}
DENSE = {
    "amino acids, rank 3": (amino, 3),
    "Kinetic, order 4, rank 5": (kinetic, 5),
    "Indian Pines, rank 16": (indian_pines, 16),
    "Indian Pines, rank 64": (indian_pines, 64),
    "200^3, rank 2": (lambda: uniform((200, 200, 200)), 2),
    "180 x 256 x 128, float32, rank 21": (lambda: uniform((180, 256, 128), "f4"), 21),
    "order 5, 5M entries, rank 7": (lambda: uniform((18, 20, 22, 24, 26)), 7),
}


def enough(x, rank, work):
    """How many iterations make that much work."""
    return int(np.clip(work // (rank * (x.nnz * x.ndim if x.sparse else x.size // 4)), 2, 100))


def ours(x, rank, **options):
    def run(n):
        tt.cp(x, rank, max_iter=n, tol=0, **options)

    return per_iteration(run, 4 + enough(x, rank, 4e8), budget=0.1, compiles=True)


def genten(x, rank):
    data, options = for_genten(x), {"rank": rank, "maxiters": 1 + enough(x, rank, 3e7), "tol": 0}

    def with_kernel(method):
        with contextlib.redirect_stdout(io.StringIO()):
            run = measure(lambda: pygenten.cp_als(data, mttkrp_method=method, printitn=0, **options)[2], 0)
        # The record's first and last entries are the set-up and the finish.
        ends = [run.result[k].cum_time for k in range(1, run.result.size() - 1)]
        return dataclasses.replace(run, seconds=float(np.diff(ends).min()), result=None)

    # On two threads its serial kernel races, and gives wrong sums.
    sparse = [pygenten.MttkrpSingle] if THREADS == 1 else [pygenten.MttkrpDuplicated, pygenten.MttkrpPerm]
    runs = map(with_kernel, sparse if x.sparse else [pygenten.MttkrpPhan])
    return min(runs, key=lambda run: run.seconds)


class Progress(io.StringIO):
    """Times pyttb's lines of progress, and stops it after `count`, before its slow summing up."""

    def __init__(self, count):
        super().__init__()
        self.count, self.ends = count, []

    def write(self, text):
        self.ends += [time.perf_counter()] * ("Iter" in text)
        if len(self.ends) == self.count:
            raise StopIteration


def by_pyttb(x, solver, rank=16, **options):
    data = for_peers(x)

    def run():
        progress = Progress(min(2 + 600_000 // x.nnz, 8))
        with contextlib.redirect_stdout(progress), contextlib.suppress(StopIteration):
            solver(data, rank, stoptol=0, printitn=1, **options)
        return float(np.diff(progress.ends).min())

    whole = measure(run, 0)
    return dataclasses.replace(whole, seconds=whole.result)


def main():
    section("Sparse CP, an iteration")
    for name, make in chosen(TARGETED):
        mine = ours(x := make(), 16)
        compare(f"{name}, rank 16", mine, {"pygenten": genten(x, 16)}, target=6)
        compare(f"{name}, rank 16", mine, {"pyttb": by_pyttb(x, pyttb.cp_als)}, target=70)
    for name, (make, rank) in chosen(SPARSE):
        compare(name, ours(x := make(), rank), {"pygenten": genten(x, rank)})

    section("Dense CP, an iteration")
    for name, (make, rank) in chosen(DENSE):
        x = tt.open_tensor(data := make())
        peers = {"pygenten": genten(x, rank)}
        if THREADS > 1:  # pygenten's BLAS has one thread, and NumPy's has all
            peers["pyttb"] = by_pyttb(x, pyttb.cp_als, rank)
        # Two products with all of the data serve every mode.
        compare(name, ours(x, rank), peers, moved=2 * data.nbytes, flops=4 * data.size * rank)

    if THREADS == 1:
        section("Poisson CP, an iteration")
        for name, make in chosen(TARGETED):
            peers = {"pyttb, one inner step": by_pyttb(x := make(), pyttb.cp_apr, maxinneriters=1)}
            compare(f"{name}, rank 16", ours(x, 16, loss="poisson"), peers, target=40)
