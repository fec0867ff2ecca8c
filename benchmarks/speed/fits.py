"""Whole CP fits, set-up and all: the time to come within 0.1% of the loss that `tt.cp` reaches by default.

Each side runs at the loosest power-of-ten tolerance that gets it there. A row is the sum over three seeds, of
which two must arrive; in "best of 3" one must, and ours race as `restarts=3`. "Defaults" are a best of 3 with
everyone at our default tolerance. Each row keeps the peers that came near to being fastest on it: tensorly's
SVD start and pygenten's gradient methods never were.
"""

import contextlib
import copy
import functools
import io
import logging

import numpy as np
import pygenten
import pyttb
import tensorly as tl
from tensorly.decomposition import non_negative_parafac_hals, parafac

import tensorthaw as tt
from benchmarks import sparse_tensors, tensors
from benchmarks.harness import chosen, compare, measure, section
from benchmarks.peers import for_genten, for_peers
from tensorthaw.blocks import SparseBlock

CORES = ("one", "all")
SEEDS = (1, 2, 3)
_NEAR, _MAX_ITER = 1.001, 1000
_PATIENCE = 1.0  # seconds, after which a side is pressed no further: the ratio is then a lower bound
_TOLERANCES, _DEFAULT = 10.0 ** -np.arange(2, 9), 1e-7


def planted(shape, rank, noise, collinear=0.0, seed=0, draw="standard_normal"):
    """Columns whose cosines are about `collinear`, plus noise of that share of the signal."""
    random = np.random.default_rng(seed)
    own, shared = ([getattr(random, draw)(size=(size, count)) for size in shape] for count in (rank, 1))
    factors = [(1 - collinear) ** 0.5 * a + collinear**0.5 * b for a, b in zip(own, shared, strict=True)]
    data = tl.cp_to_tensor((None, factors))
    return data + random.normal(0, noise * np.sqrt(np.mean(data**2)), shape)


def counts(shape, rank, events, seed=0):
    """Events from `rank` components of one size, each of which favours a few labels."""
    random = np.random.default_rng(seed)
    weights = [random.dirichlet(np.full(size, 0.2), rank) for size in shape]
    coords = [np.concatenate([random.choice(len(p), events // rank, p=p) for p in mode]) for mode in weights]
    return tt.Tensor.of(SparseBlock.of(coords, np.ones(len(coords[0])), shape))


def genten(x, rank, **_):
    data = for_genten(x)
    method = pygenten.MttkrpPerm if x.sparse else pygenten.MttkrpPhan

    def fit(tol, seed):
        options = {"rank": rank, "tol": tol, "seed": seed, "maxiters": _MAX_ITER, "mttkrp_method": method}
        with contextlib.redirect_stdout(io.StringIO()):
            return pygenten.make_ttb_ktensor(pygenten.cp_als(data, printitn=0, **options)[0])

    return fit


def ttb(x, rank, loss="gaussian"):
    data = for_peers(x)

    def fit(tol, seed):
        np.random.seed(seed)  # noqa: NPY002
        if loss == "poisson":  # its tolerance is on the gradient, and far stricter: so stop it by count
            count = round(2 * tol**-0.301)
            return pyttb.cp_apr(data, rank, maxiters=count, maxinneriters=2, stoptol=0, printitn=0)[0]
        return pyttb.cp_als(data, rank, stoptol=tol, maxiters=_MAX_ITER, printitn=0)[0]

    return fit


def tensorly(x, rank, nonnegative=False):
    data = x.load()
    solver = non_negative_parafac_hals if nonnegative else functools.partial(parafac, linesearch=True)

    def fit(tol, seed):
        weights, factors = solver(data, rank, _MAX_ITER, init="random", tol=tol, random_state=seed)
        return pyttb.ktensor([np.asfortranarray(factor, float) for factor in factors], weights.astype(float))

    return fit


def loss_of(x, model, loss="gaussian", **_):
    """The error's norm, or the deviance, of anyone's model, by pyttb's arithmetic."""
    if isinstance(model, tt.CPModel):
        model = pyttb.ktensor([np.asfortranarray(factor) for factor in model.factors], model.weights)
    if not x.sparse:
        return np.linalg.norm(x.load() - tl.cp_to_tensor((model.weights, model.factor_matrices))) / x.norm()
    block = x.block()
    rows = (factor[index] for factor, index in zip(model.factor_matrices, block.coords, strict=True))
    fitted = functools.reduce(np.multiply, rows) @ model.weights
    if loss == "gaussian":
        return np.sqrt(1 + (model.norm() ** 2 - 2 * fitted @ block.values) / x.norm() ** 2)
    mass = np.prod([factor.sum(axis=0) for factor in model.factor_matrices], axis=0) @ model.weights
    return 2 * (block.values @ np.log(block.values / np.maximum(fitted, 1e-300)) + mass - x.sum()) / x.sum()


def time_to(target, tolerances, fits, judge):
    """The measurement of `fits(tol)` at the loosest tolerance that reaches the target, and the loss there."""
    for tol in tolerances:
        found = measure(functools.partial(fits, tol), budget=0)
        if (loss := judge(found.result)) <= target or found.seconds > _PATIENCE:
            break
    return (measure(functools.partial(fits, tol), budget=0.2) if found.seconds < 0.1 else found), loss


def case(name, x, rank, peers, options):
    defaults = "defaults" in name
    best_of, tolerances = defaults or "best of 3" in name, [_DEFAULT] if defaults else _TOLERANCES

    def judge(models):
        return (min if best_of else np.median)([loss_of(x, model, **options) for model in models])

    def ours(tol):
        # A new block each time, or it would come with its summary and its layouts made.
        starts = [(0, len(SEEDS))] if best_of else [(seed, 1) for seed in SEEDS]
        return [
            tt.cp(tt.Tensor.of(copy.copy(x.block())), rank, tol=tol, seed=seed, restarts=count, **options)
            for seed, count in starts
        ]

    target = _NEAR * loss_of(x, tt.cp(x, rank, **options), **options)
    mine, loss = time_to(target, tolerances, ours, judge)
    others, losses = {}, {}
    for label in peers:
        fit = PEERS[label](x, rank, **options)
        others[label], losses[label] = time_to(
            target, tolerances, lambda tol, fit=fit: [fit(tol, seed) for seed in SEEDS], judge
        )
    fastest = min(others, key=lambda label: others[label].seconds)
    short = " (short of it)" * bool(losses[fastest] > target)
    compare(name, mine, others, result=f"loss {loss:.5g}, theirs {losses[fastest]:.5g}{short}")


def monthly_enron():
    x = sparse_tensors.enron()
    return x.coarsen(tt.Partition.fixed(x.shape[-1], 30))


GENTEN, TTB, TENSORLY = "pygenten", "pyttb", "tensorly"
PEERS = {GENTEN: genten, TTB: ttb, TENSORLY: tensorly}
POSITIVE, POISSON = {"nonnegative": True}, {"loss": "poisson"}
CASES = {
    "tiny 10 x 12 x 14, rank 3": (lambda: planted((10, 12, 14), 3, 0.1), 3, [GENTEN], {}),
    "amino acids, rank 3": (tensors.amino, 3, [GENTEN, TENSORLY], {}),
    "amino acids, rank 3, defaults": (tensors.amino, 3, [GENTEN, TENSORLY], {}),
    "dense 120^3, rank 10, best of 3": (lambda: planted((120,) * 3, 10, 0.1), 10, [TTB], {}),
    "collinear 60^3, rank 5": (lambda: planted((60,) * 3, 5, 0.05, 0.9), 5, [TENSORLY], {}),
    "float32 16^5, rank 7, best of 3": (lambda: planted((16,) * 5, 7, 0.1, 0.5).astype("f4"), 7, [TTB], {}),
    "long 12 x 10 x 10,000, rank 5": (lambda: planted((12, 10, 10_000), 5, 0.1, 0.5), 5, [TTB, GENTEN], {}),
    "Kinetic, rank 3, best of 3": (tensors.kinetic, 3, [TENSORLY], {}),
    "Indian Pines, rank 3, best of 3": (tensors.indian_pines, 3, [TTB], {}),
    "amino acids, non-negative, rank 3": (tensors.amino, 3, [TENSORLY], POSITIVE),
    "non-negative 30^4, rank 6": (
        lambda: planted((30,) * 4, 6, 0.1, draw="exponential"),
        6,
        [TENSORLY],
        POSITIVE,
    ),
    "flights, rank 8, best of 3": (sparse_tensors.flights, 8, [GENTEN], {}),
    "Enron by day, rank 5, defaults": (sparse_tensors.enron, 5, [GENTEN], {}),
    "sparse order 4, rank 6, best of 3": (lambda: counts((200, 150, 40, 500), 6, 200_000), 6, [GENTEN], {}),
    "SPLATT's med, rank 7, best of 3": (sparse_tensors.splatt_med, 7, [GENTEN], {}),
    "Poisson 40 x 50 x 60, rank 5, best of 3": (lambda: counts((40, 50, 60), 5, 20_000), 5, [TTB], POISSON),
    "Enron by month, Poisson, rank 3, best of 3": (monthly_enron, 3, [TTB], POISSON),
}


def main():
    logging.disable()  # pyttb warns of each copy
    section("CP, time to a given error")
    for name, (make, *rest) in chosen(CASES):
        case(name, tt.open_tensor(make()), *rest)
