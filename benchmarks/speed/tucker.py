"""In-memory Tucker beside pyttb with its defaults. tensorly, which is slower on every case, is left out.

Each side finds its own stopping point, by its default rule. The result shows the fit that each reaches.
"""

import numpy as np
import pyttb

import tensorthaw as tt
from benchmarks.harness import chosen, compare, measure, section
from benchmarks.peers import for_peers
from benchmarks.sparse_tensors import enron, random_events
from benchmarks.tensors import indian_pines, kinetic, planted, spectrum

CORES = ("one",)

CASES = {
    "Indian Pines": (indian_pines, (30, 30, 5)),
    "Kinetic, order 4": (kinetic, (4, 4, 4, 4)),
    "planted 200^3, float32": (lambda: planted((200,) * 3, (10,) * 3, noise=1).astype("f4"), (10, 10, 10)),
    "decaying 60 x 80 x 1,500": (lambda: spectrum((60, 80, 1500), decay=1), (5, 8, 12)),
    "sparse: Enron by day": (enron, (7, 7, 5)),
    "sparse: order 4, 50k, skewed": (lambda: random_events((60, 50, 40, 200), 50_000, 1), (3, 4, 3, 5)),
}


def race(name, data, ranks):
    theirs = for_peers(tt.open_tensor(data))

    def by_pyttb():
        np.random.seed(0)  # noqa: NPY002  (pyttb draws its start from the global generator)
        return pyttb.tucker_als(theirs, list(ranks), printitn=0)[2]["fit"]

    peer, mine = measure(by_pyttb), measure(lambda: tt.tucker(data, ranks).fit, compiles=True)
    compare(
        f"{name}, ranks {ranks}", mine, {"pyttb": peer}, result=f"fit {mine.result:.5f}; {peer.result:.5f}"
    )


def main():
    section("Tucker at given ranks")
    for name, (make, ranks) in chosen(CASES):
        race(name, make(), ranks)
