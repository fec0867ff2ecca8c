"""The accuracy that no change may lose: a few figures of each method, beside those recorded in gate.json.

It calls public functions only, so that any version can be measured. `python -m benchmarks.accuracy.gate`
prints this version's figures in the form of that file. Record them when they have improved.
"""

import json
import sys
from pathlib import Path

import numpy as np

import tensorthaw as tt
from benchmarks import tensors
from benchmarks.harness import header, row

CORES = ("all",)
SEEDS = range(9000, 9008)


def boundary_f1(make):
    runs = ((tt.search_granularity(x).best.partition, truth) for x, truth in map(make, SEEDS))
    return np.mean([tt.synthetic.boundary_f1(found, truth, share=0.1) for found, truth in runs])


def regimes(**options):
    return boundary_f1(lambda seed: tt.synthetic.planted_regimes(rank=3 + seed % 8, seed=seed, **options))


def unchanged():
    logs = (tt.synthetic.no_change(slices=2000, burst=3, seed=seed)[0] for seed in SEEDS)
    return np.mean([len(tt.search_granularity(x).best.partition) == 1 for x in logs])


def poisson_ranks():
    def is_found(seed, rank):
        x, truth = tt.synthetic.planted_regimes((40, 40), windows=12, rank=rank, seed=seed)
        return tt.select_rank(x.coarsen(truth), loss="poisson", rates=True).rank == rank

    return np.mean([is_found(seed, 2 + seed % 5) for seed in SEEDS])


def estimates():
    data = tensors.spectrum((220, 140, 180), 0.6, seed=13)
    truth = tt.tucker(data, (8, 8, 8)).residual
    found = [tt.estimate_residual(data, (8, 8, 8), samples=50, seed=seed) for seed in range(20)]
    return 1 - np.sqrt(np.mean([(each.value / truth - 1) ** 2 for each in found]))


def tucker_ranks():
    planted = (tensors.planted((120, 100, 110), (3, 5, 7), 1, seed=seed) for seed in SEEDS)
    return np.mean([tt.search_ranks(data, (10, 10, 10)).best == (3, 5, 7) for data in planted])


FIGURES = {
    "boundary F1, 5 events a slice": (regimes, 0.02),
    "boundary F1, 1 event a slice": (lambda: regimes(rate=1), 0.02),
    "boundary F1, bursts of 3": (lambda: regimes(burst=3), 0.02),
    "boundary F1, block models": (
        lambda: boundary_f1(lambda seed: tt.synthetic.block_regimes(windows=10, seed=seed)),
        0.02,
    ),
    "one window where nothing changes": (unchanged, 0),
    "planted Poisson ranks found": (poisson_ranks, 0),
    "amino acids, rank 3 chosen": (lambda: tt.select_rank(tensors.amino()).rank == 3, 0),
    "amino acids, CP fit": (lambda: tt.cp(tensors.amino(), 3).fit, 1e-4),
    "Indian Pines, Tucker fit": (lambda: tt.tucker(tensors.indian_pines(), (8, 8, 8)).fit, 1e-4),
    "residual estimate, 1 - RMSE": (estimates, 0.005),
    "planted Tucker ranks found": (tucker_ranks, 0),
}
"""How each figure is measured, and by how much it may fall. Higher is better."""


def main():
    recorded, lost = json.loads(Path(__file__).with_suffix(".json").read_text()), []
    header("figure", "now", "recorded")
    for name, (measure, slack) in FIGURES.items():
        row(name, f"{(value := float(measure())):.4f}", f"{recorded[name]:.4f}")
        lost += [name] * (round(value, 4) < recorded[name] - slack)
    if lost:
        sys.exit(f"Accuracy was lost: {'; '.join(lost)}.")


if __name__ == "__main__":
    print(json.dumps({name: round(float(measure()), 4) for name, (measure, _) in FIGURES.items()}, indent=2))
