"""Choosing the CP rank, beside searches put together from the peers' fits.

AutoTen's peer fits each rank twice, scores the better fit by TLViz's CORCONDIA, and repeats that until two
picks agree. Cross-validation's hides a fifth of the cells in each of five folds, and stops as ours does,
after three ranks that predict no better. Tolerances and limits on iterations are ours, but
pyttb's Poisson fits stop sooner. No peer has a Poisson loss with masks: on counts, cross-validation's peer is
masked least squares on a dense copy, which is another method.
"""

import copy
import functools
import logging

import numpy as np
import tensorly as tl
from tensorly.decomposition import parafac
from tlviz.model_evaluation import core_consistency

import tensorthaw as tt
from benchmarks import tensors
from benchmarks.harness import chosen, compare, measure, section
from benchmarks.speed import fits

CORES = ("one",)


def by_consistency(x, max_rank, peer):
    data, picks = x.block().to_dense(), []
    losses = [({}, peer, 1e-7)] + [(fits.POISSON, fits.TTB, 1e-5)] * x.summary.counts
    for repeat in range(3):
        high = [(1, 0.0)]
        for options, solver, tol in losses:
            scores = {}
            for rank in range(2, max_rank + 1):
                fit = fits.PEERS[solver](x, rank, **options)
                models = [fit(tol, 2 * repeat + start + 1) for start in range(2)]
                best = min(models, key=lambda model, options=options: fits.loss_of(x, model, **options))
                scores[rank] = core_consistency((best.weights, best.factor_matrices), data, normalised=False)
            high += [pair for pair in scores.items() if pair[1] > 50][-1:]
        picks.append(max(high, key=lambda pair: pair[1])[0])
        if picks.count(picks[-1]) == 2:
            break
    return picks[-1]


def by_masks(x, max_rank):
    data = x.block().to_dense()
    folds, table = np.random.default_rng(0).integers(5, size=data.shape), []
    for fold in range(5):
        seen, errors = 1.0 * (folds != fold), []
        while len(errors) < max_rank and (not errors or len(errors) - np.argmin(errors) <= 3):
            options = {"mask": seen, "init": "random", "tol": 2e-5, "random_state": fold}
            model = parafac(data * seen, len(errors) + 1, 200, **options)
            errors.append(np.sum((1 - seen) * (data - tl.cp_to_tensor(model)) ** 2))
        table.append(errors + errors[-1:] * (max_rank - len(errors)))
    errors = np.median(table, axis=0)
    return 1 + int(np.argmax(errors <= errors.min() + 1e-3 * data.var() * data.size / 5))


def row(name, x, ours, peers):
    mine = measure(lambda: ours(tt.Tensor.of(copy.copy(x.block()))).rank, compiles=True)
    others = {label: measure(peer, budget=0) for label, peer in peers.items()}
    found = ", ".join(str(it.result) for it in others.values())
    compare(name, mine, others, result=f"rank {mine.result}, theirs {found}")


AUTOTEN = {
    "AutoTen, amino acids (3), up to 5": (tensors.amino, 5, fits.GENTEN),
    "AutoTen, dense 50^3 (4), up to 6": (lambda: fits.planted((50,) * 3, 4, 0.3, 0.3), 6, fits.TENSORLY),
    "AutoTen, counts 20 x 25 x 30 (3), up to 5": (lambda: fits.counts((20, 25, 30), 3, 5000), 5, fits.GENTEN),
}
HELD_OUT = {
    "held out, amino acids (3), up to 6": (tensors.amino, 6, {}),
    "held out, dense 20^4 (4), up to 8": (lambda: fits.planted((20,) * 4, 4, 0.5, 0.3), 8, {}),
    "held out, counts 40 x 50 x 60 (5), up to 8": (
        lambda: fits.counts((40, 50, 60), 5, 20_000),
        8,
        fits.POISSON,
    ),
}


def main():
    logging.disable()  # pyttb warns of each copy
    section("The CP rank (the true one in brackets)")
    for name, (make, most, peer) in chosen(AUTOTEN):
        x = tt.open_tensor(make())
        theirs = {f"{peer} + TLViz": functools.partial(by_consistency, x, most, peer)}
        row(name, x, functools.partial(tt.autoten, max_rank=most), theirs)
    for name, (make, most, options) in chosen(HELD_OUT):
        x = tt.open_tensor(make())
        theirs = {"tensorly, masked least squares": functools.partial(by_masks, x, most)}
        row(name, x, functools.partial(tt.select_rank, max_rank=most, **options), theirs)
