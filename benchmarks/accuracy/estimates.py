"""The residual estimate and the rank search: error, coverage, and planted ranks.

The rows that say so were in view when the method's constants were set, and so were made-up tensors.
"""

import numpy as np
import sparse

import tensorthaw as tt
from benchmarks import tensors
from benchmarks.harness import chosen, header, row
from benchmarks.magnified import Magnified

CORES = ("all",)
SHAPE = (220, 140, 180)
# A maker, the ranks, the indices a mode and the number of seeds.
CASES = {
    "Chicago's crimes, by area, type and week": (tensors.crimes_by_week, (4, 4, 4), 24, 50),
    "flights by airport, hour and week": (tensors.flights_by_week, (4, 4, 4), 16, 50),
    "air quality by day, hour and sensor": (tensors.air_quality, (6, 4, 4), 40, 30),
    "Indian Pines' derivative along the spectrum": (
        lambda: np.diff(tensors.indian_pines()),
        (6, 6, 6),
        50,
        30,
    ),
    "sea temperatures, with gaps (tuned on)": (tensors.sea_temperatures, (4, 4, 4), 30, 30),
    "their anomalies (tuned on)": (tensors.sea_anomalies, (8, 8, 8), 60, 30),
    "kinetics, order 4, with gaps (tuned on)": (tensors.kinetic_with_gaps, (3, 3, 3, 3), 24, 30),
    "the same, gaps as zeros: a few wild slices (tuned on)": (tensors.kinetic, (3, 3, 3, 3), 24, 50),
    "Indian Pines (tuned on)": (tensors.indian_pines, (8, 8, 8), 80, 30),
    "amino acids (tuned on)": (tensors.amino, (3, 3, 3), 40, 50),
    "planted": (lambda: tensors.planted(SHAPE, (6, 4, 7), 1, seed=11), (6, 4, 7), 40, 50),
    "planted, ranks too high": (lambda: tensors.planted(SHAPE, (3, 3, 3), 0.3, seed=12), (9, 9, 9), 50, 50),
    "slow decay": (lambda: tensors.spectrum(SHAPE, 0.6, seed=13), (8, 8, 8), 50, 50),
    "fast decay": (lambda: tensors.spectrum(SHAPE, 1.5, 0.01, seed=14), (6, 9, 7), 80, 30),
    "smooth": (lambda: tensors.smooth(SHAPE, 0.07, seed=15), (7, 7, 7), 50, 50),
    "uneven noise": (lambda: tensors.uneven(SHAPE, (5, 5, 5), 0.3, seed=16), (5, 5, 5), 50, 50),
    "heavy tails": (lambda: tensors.heavy(SHAPE, (5, 5, 5), 3.5, seed=17), (5, 5, 5), 50, 50),
    "matrix": (lambda: tensors.spectrum((2000, 700), 0.9, seed=18), (10, 10), 80, 50),
    "order 4": (lambda: tensors.spectrum((50, 40, 44, 48), 0.8, seed=19), (5, 4, 5, 4), 22, 50),
}
GRID, STORE = (150, 140, 160), (1500, 1300, 1400)
CHUNKS = {"64^3": (64,) * 3, "128^3": (128,) * 3, "a time step": (1, *STORE[1:]), "256^3": (256,) * 3}
# A maker of the field that is magnified, one of its mask, and the error.
FIELDS = {
    "storms": (lambda: tensors.storms(GRID, seed=21), None, 0.01),
    "sea temperatures' anomalies": (lambda: np.nan_to_num(tensors.sea_anomalies()), None, 0.2),
    "rough turbulence": (lambda: tensors.turbulent(GRID, 2.5, seed=22), None, 0.1),
    "a front, with land (tuned on)": (
        lambda: tensors.front(GRID),
        lambda: tensors.continents(GRID[1:], 23),
        0.01,
    ),
    "smooth": (lambda: tensors.smooth(GRID, 0.06, 0, seed=24), None, 0.001),
    "a jet (tuned on)": (lambda: tensors.jet(GRID), None, 0.01),
    "Indian Pines (tuned on)": (tensors.indian_pines, None, 0.02),
}
NOISES = {
    "Gaussian": lambda random, shape: random.standard_normal(shape),
    "with a mean": lambda random, shape: 5 + random.standard_normal(shape),
    "Cauchy": lambda random, shape: random.standard_cauchy(shape),
    "log-normal": lambda random, shape: random.lognormal(0, 2, shape),
    "uneven": lambda random, shape: random.standard_normal(shape) * random.lognormal(0, 1, shape[1:]),
    "sparse": lambda random, shape: sparse.random(shape, density=0.01, random_state=random),
}


def rmse(estimates, truth):
    return float(np.sqrt(np.mean([(estimate.value / truth - 1) ** 2 for estimate in estimates])))


def residuals():
    header(
        "tensor", "ranks", "samples", "seeds", "paper's RMSE", "ours", "ratio", "covered", "half-width, RMSEs"
    )
    figures = []
    for name, (make, ranks, samples, seeds) in CASES.items():
        data = make()
        truth = tt.tucker(data, ranks).residual
        ours, plain = (
            [tt.estimate_residual(data, ranks, samples=samples, method=method, seed=k) for k in range(seeds)]
            for method in ("auto", "plain")
        )
        low, high = np.array([estimate.interval for estimate in ours]).T / truth
        error, theirs = rmse(ours, truth), rmse(plain, truth)
        figures.append((theirs / error, np.mean((low <= 1) & (high >= 1)), np.mean(high - low) / 2 / error))
        row(name, ranks, samples, seeds, theirs, error, *figures[-1])
    ratios, covered, widths = np.array(figures).T
    blank = [""] * 5
    row(
        "mean (geometric for the ratio)", *blank, np.exp(np.log(ratios).mean()), covered.mean(), widths.mean()
    )
    row("worst", *blank, ratios.min(), covered.min(), widths.max())
    row("target: mean, worst", *blank, "3, 1", "0.9, 0.9", "3")


def ranks(tries=20, shape=(120, 110, 100)):
    header("tensor", "right answer", f"given, of {tries}", "target")
    for truth in (3, 5, 7), (4, 4, 4), (8, 2, 5):
        found = [tt.search_ranks(tensors.planted(shape, truth, 1, 50 + k), 10, seed=k) for k in range(tries)]
        row(
            "planted, noise as large as the signal",
            truth,
            sum(r.best == truth for r in found),
            tries * 9 // 10,
        )
    for name, make in NOISES.items():
        found = [tt.search_ranks(make(np.random.default_rng(k), shape), 10, seed=k) for k in range(tries)]
        row(f"noise, {name}", "no structure", sum(r.best is None for r in found), tries)


def ratios():
    """Of computed stores of 10.9 GB. A star marks an interval that misses the ratio."""
    header("field", "error", "ratio", *(f"expected / it, chunks of {it}" for it in CHUNKS), "most read")
    for name, (make, mask, error) in FIELDS.items():
        field, land = make(), mask and mask()
        stores = [Magnified(field, STORE, chunks, land) for chunks in CHUNKS.values()]
        best = stores[0].best_ratio(error)[0]
        found = [tt.estimate_compression(tt.Tensor(store), error) for store in stores]
        cells = [
            f"{it.value / best:.2f} ({low:.2g} to {high:.2g}){'' if low <= 1 <= high else ' *'}"
            for it in found
            for low, high in [np.divide(it.interval, best)]
        ]
        row(name, error, best, *cells, f"{max(it.bytes_read for it in found) / stores[0].nbytes:.1%}")


def main():
    for _, part in chosen({"residuals": residuals, "ranks": ranks, "ratios": ratios}):
        part()
