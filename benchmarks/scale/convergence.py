"""The time to come within 0.1% of the converged fit of ALTO or SPLATT, whichever gets there sooner.

See benchmarks/native.py. Both sides start from entries in memory, and arranging them counts. Each is stopped
with hindsight: the peer at its first iteration that is so close, and ours by the loosest settings that are.
Our `max_iter` counts the sweeps of all the data, which follow those of a sketch.
"""

import tempfile
import time

import tensorthaw as tt
from benchmarks import native
from benchmarks.harness import Measurement, chosen, compare, section
from benchmarks.sparse_tensors import communities
from tensorthaw.blocks import SparseBlock

CORES = ("all",)
RANK = 16
CASES = {
    "16 groups": lambda: communities((15_000, 10_000, 20_000), 52_000_000, 16, 0.6),
    "40 groups, skewed": lambda: communities((30_000, 20_000, 5_000), 70_000_000, 40, 0.9),
}
SETTINGS = [
    {"restarts": restarts, "tol": tol, "max_iter": sweeps}
    for tol, sweeps in ((1e-3, 1), (1e-3, 1000), (1e-4, 1000), (1e-5, 1000))
    for restarts in (1, 4)
]


def ours(block, target):
    for settings in SETTINGS:
        x = tt.Tensor.of(SparseBlock(block.coords, block.values, block.shape))  # with no layout yet
        start = time.perf_counter()
        model = tt.cp(x, RANK, **settings)
        if model.fit >= target:
            break
    return Measurement(time.perf_counter() - start, 0, (model.fit, settings))


def main():
    section("CP-ALS, to within 0.1% of the peer's converged fit")
    for case, make in chosen(CASES) if native.PROGRAMS else ():
        block, peers = make().block(), {}
        for name in native.PROGRAMS:
            with tempfile.TemporaryDirectory() as folder:
                path = native.write(block, name, folder)
                trace = native.run(name, path, RANK, 100, 1e-5, native.SETTINGS[name][0])
            peers[name] = Measurement(trace.time_to(0.999 * trace.fits[-1]), 0, trace.fits[-1])
        theirs = min(peers.values(), key=lambda peer: peer.seconds).result
        ours(block, 0)  # compiles the kernels
        mine = ours(block, 0.999 * theirs)
        told = f"fit {mine.result[0]:.5f} against {theirs:.5f}, with {mine.result[1]}"
        told += " (short of it)" * bool(mine.result[0] < 0.999 * theirs)
        compare(f"{case}, {len(block.values) // 10**6}M", mine, peers, result=told, target=10)
