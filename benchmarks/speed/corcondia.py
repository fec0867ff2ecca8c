"""Core consistency beside TLViz, which takes dense data only, and its formula on pyttb's sparse product."""

import dataclasses

import numpy as np
from tlviz.model_evaluation import core_consistency

import tensorthaw as tt
from benchmarks.harness import chosen, compare, measure, section
from benchmarks.peers import for_peers
from benchmarks.sparse_tensors import enron, flights
from benchmarks.tensors import amino, indian_pines, kinetic, uniform

CORES = ("one", "all")

DENSE = {
    "amino acids, rank 3": (amino, 3),
    "Kinetic, order 4, rank 4": (kinetic, 4),
    "Indian Pines, rank 9": (indian_pines, 9),
    "300 x 200 x 250, float32, rank 5": (lambda: uniform((300, 200, 250), "f4"), 5),
}
SPARSE = {"flights, rank 8": (flights, 8), "Enron by day, rank 13": (enron, 13)}


def by_pyttb(data, model):
    first, *rest = model.factors
    core = data.ttm([np.linalg.pinv(factor) for factor in (first * model.weights, *rest)]).double()
    core[(np.arange(model.rank),) * core.ndim] -= 1
    return 100 * (1 - np.sum(core**2) / model.rank)


def show(name, mine, peers, **limits):
    theirs = min(peers.values(), key=lambda peer: peer.seconds)
    compare(
        name, mine, peers, result=f"scores differ by {abs(mine.result / theirs.result - 1):.0e}", **limits
    )


def dense(name, data, rank):
    model = tt.cp(data, rank, max_iter=10, restarts=1)
    theirs = model.to_tensorly()
    mine = measure(lambda: tt.corcondia(data, model, convention="first"), compiles=True)
    peers = {"TLViz": measure(lambda: core_consistency(theirs, data))}
    show(name, mine, peers, moved=data.nbytes, flops=2 * data.size * rank)


def sparse(name, x, rank):
    model, data, block = tt.cp(x, rank, max_iter=10, restarts=1), for_peers(x), x.block()
    theirs = model.to_tensorly()

    def afresh():  # or the fit's arrangement of the entries would be used again
        return tt.corcondia(tt.Tensor.of(dataclasses.replace(block)), model, convention="first")

    peers = {
        "TLViz, made dense": measure(lambda: core_consistency(theirs, block.to_dense())),
        "pyttb's ttm": measure(lambda: by_pyttb(data, model)),
    }
    show(name, measure(afresh, compiles=True), peers)


def main():
    section("CORCONDIA")
    for name, (make, rank) in chosen(DENSE):
        dense(name, make(), rank)
    for name, (make, rank) in chosen(SPARSE):
        sparse(name, make(), rank)
