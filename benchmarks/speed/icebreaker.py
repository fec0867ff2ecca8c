"""IceBreaker's scans and the whole of IceBreaker++ on Enron by the hour, against dense NumPy and pyttb."""

import time

import numpy as np
import pyttb

import tensorthaw as tt
from benchmarks.accuracy.paper import enron_by_month
from benchmarks.harness import header, row, seconds
from tensorthaw import engine
from tensorthaw.blocks import SparseBlock
from tensorthaw.granularity.rounds import icebreaker_search
from tensorthaw.granularity.utilities import PAPER
from tensorthaw.source import Memory
from tests.oracles import icebreaker as oracle

STRETCHES = 20
# The slices that the oracle scans, where it can't scan all within this script's minutes.
SAMPLED = {"spectral": 2000, "rank": 2000, "prediction": 200}
TARGETS = {"frobenius": 200, "spectral": 200, "infinity": 200, "rank": 20, "prediction": 20}
RESTARTS = 10
BLOCKS, BLOCK_EVENTS, BLOCK_SLICES = 16, 500_000, 10_000


def oracle_seconds(x, utility):
    """The oracle's time for a pass. A sample is of evenly spread stretches, each from a cut."""
    block, size = x.block(), x.shape[2]
    firsts, length = [0], size
    if size > SAMPLED.get(utility, size):
        length, windows = SAMPLED[utility] // STRETCHES, tt.icebreaker(x, utility)
        firsts = windows.edges[windows.window_of((np.arange(STRETCHES) + 0.5) * (size - length) / STRETCHES)]
    start = time.perf_counter()
    for first in firsts:
        part = slice(*np.searchsorted(block.coords[2], [first, first + length]))
        coords = block.coords[:, part] - np.array([[0], [0], [first]])
        oracle.edges(oracle.sparse_matrices(coords, block.values[part], (*x.shape[:2], length)), utility)
    return (time.perf_counter() - start) * size / (length * len(firsts))


def pyttb_seconds(x):
    """One of a candidate's restarts, with the paper's settings."""
    block = x.block()
    tensor = pyttb.sptensor(block.coords.T.copy(), block.values[:, None].copy(), x.shape)
    generator = np.random.default_rng(0)
    init = pyttb.ktensor([generator.random((size, 5)) for size in x.shape])
    return seconds(lambda: pyttb.cp_als(tensor, 5, stoptol=1e-7, maxiters=1000, init=init, printitn=0), 1e-9)


def scans(x):
    """Print a row a utility, and return the oracle's seconds for all five."""
    header("scan", "tensorthaw, µs a slice", "dense NumPy, µs a slice", "ratio", "target", "oracle timed on")
    size, total = x.shape[2], 0.0
    for utility in PAPER:
        tt.icebreaker(x, utility)
        ours, theirs = seconds(lambda utility=utility: tt.icebreaker(x, utility)), oracle_seconds(x, utility)
        sample = (
            f"{SAMPLED[utility]:,} slices in {STRETCHES} stretches" if utility in SAMPLED else "all slices"
        )
        row(utility, ours / size * 1e6, theirs / size * 1e6, theirs / ours, TARGETS[utility], sample)
        total += theirs
    return total


def whole(x, first_scans):
    """The peer is charged for its first round only, and for no AutoTen, so the ratio is a lower bound."""
    icebreaker_search(x.coarsen(tt.Partition.fixed(x.shape[2], 4000)), restarts=1, utilities="frobenius")
    ours = seconds(lambda: icebreaker_search(x, restarts=RESTARTS))
    fits = RESTARTS * sum(pyttb_seconds(x.coarsen(tt.icebreaker(x, utility))) for utility in PAPER)
    header("work", "tensorthaw, s", "oracle scans, s", "pyttb fits, s", "ratio", "target", "peer timed on")
    sample = f"round 1 only, without AutoTen: the scans above, and 1 of {RESTARTS} restarts a candidate"
    row("IceBreaker++, all rounds", ours, first_scans, fits, (first_scans + fits) / ours, 50, sample)


def in_blocks():
    """Random events, in blocks that are ranges of time."""
    generator, shape = np.random.default_rng(0), (100, 100, BLOCKS * BLOCK_SLICES)
    spans = np.arange(BLOCKS + 1) * BLOCK_SLICES
    boxes = (([0, 0, start], [*shape[:2], start + BLOCK_SLICES]) for start in spans[:-1])
    coords = (generator.integers(*box, (BLOCK_EVENTS, 3)).T for box in boxes)
    source = Memory(*(SparseBlock.of(each, np.ones(BLOCK_EVENTS), shape) for each in coords))
    source.spans = spans
    return tt.Tensor(source)


def over_blocks(x):
    header(f"{BLOCKS} blocks, {x.nnz:,} non-zeros", "one thread, s", "two threads, s", "ratio", "target")
    for utility in ("frobenius", "spectral"):
        times = []
        for count in (1, 2):
            with tt.threads(count):
                times.append(seconds(lambda utility=utility: tt.icebreaker(x, utility)))
        row(utility, *times, times[0] / times[1], 1.8)


def main():
    x, _ = tt.synthetic.scatter(enron_by_month(), 720, events=True)
    print(f"{x}, {x.sum():,.0f} events, {x.nnz:,} non-zeros, one thread")
    with tt.threads(1), engine.serial_blas:
        whole(x, scans(x))
    over_blocks(in_blocks())


if __name__ == "__main__":
    main()
