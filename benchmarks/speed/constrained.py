"""Non-negative CP, and CP of data with gaps, beside tensorly.

The methods' iterations differ. So from one start, tensorly runs a set number, and ours until it is as good.
"""

import numpy as np
import tensorly
from tensorly.decomposition import non_negative_parafac_hals, parafac

import tensorthaw as tt
from benchmarks.harness import chosen, compare, measure, section
from benchmarks.tensors import amino, indian_pines, kinetic_with_gaps, planted, sea_temperatures, with_gaps

CORES = ("one",)

NONNEGATIVE = {
    "amino acids, rank 3": (amino, 3, 50),
    "Indian Pines, rank 9": (indian_pines, 9, 20),
}
GAPS = {
    "Kinetic, its own gaps, rank 4": (kinetic_with_gaps, 4, 50),
    "sea temperatures without land, rank 7": (sea_temperatures, 7, 20),
    "80^3, 10% missing, rank 20": (lambda: with_gaps(planted((80,) * 3, (12,) * 3, 0.3), 0.1), 20, 30),
    "80^3, 80% missing, rank 5": (lambda: with_gaps(planted((80,) * 3, (4,) * 3, 0.3), 0.8), 5, 50),
}


def error(data, model):
    return np.sqrt(np.nansum((data - tensorly.cp_to_tensor(model)) ** 2) / np.nansum(data**2))


def by_hals(data, start, count):
    return non_negative_parafac_hals(data, len(start[0]), n_iter_max=count, init=start, tol=0)


def by_imputation(data, start, count):
    there = ~np.isnan(data)
    filled = np.where(there, data, data[there].mean())
    return parafac(filled, len(start[0]), n_iter_max=count, init=start, tol=0, mask=there.astype(float))


def race(name, data, rank, count, peer, **options):
    factors = [np.random.default_rng(mode).random((size, rank)) for mode, size in enumerate(data.shape)]
    theirs = measure(lambda: peer(data, (np.ones(rank), [factor.copy() for factor in factors]), count))
    goal = error(data, theirs.result)

    def fit(n):
        return tt.cp(data, rank, init=factors, max_iter=n, tol=1e-14, **options)

    tries = np.unique(np.geomspace(1, 4 * count, 16).astype(int)).tolist()
    n = next((n for n in tries if 1 - fit(n).fit <= goal), tries[-1])
    mine = measure(lambda: fit(n), compiles=True)
    reached = error(data, mine.result.to_tensorly())
    result = f"error {reached:.6f} in {mine.result.n_iter}; {goal:.6f} in {count}"
    compare(name, mine, {"tensorly": theirs}, result=result)


def main():
    section("Non-negative CP, to an equal error")
    for name, (make, rank, count) in chosen(NONNEGATIVE):
        race(name, make(), rank, count, by_hals, nonnegative=True)
    section("CP with gaps, to an equal error")
    for name, (make, rank, count) in chosen(GAPS):
        race(name, make(), rank, count, by_imputation)
