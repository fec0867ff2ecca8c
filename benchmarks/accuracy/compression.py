"""Compression to an error: the model's size beside ST-HOSVD's, and the passes; and given ranks beside HOOI.

A store is read as if a task held a tenth of it. ST-HOSVD gets the sea temperatures with zeros on land.
"""

import tempfile
from pathlib import Path

import numpy as np
import zarr

import tensorthaw as tt
from benchmarks.harness import chosen, header, row
from benchmarks.tensors import front, indian_pines, sea_temperatures, smooth, turbulent, with_gaps
from tests.oracles.tucker import numbers, st_hosvd

CORES = ("all",)
ERRORS = 0.1, 0.03, 0.01, 0.001

CASES = {
    "smooth, order 3": (lambda: smooth((140, 130, 150), 0.1, 0, seed=1), 16, (10, 8, 12)),
    "smooth, order 4": (lambda: smooth((44, 40, 48, 36), 0.3, 0, seed=1), 8, (4, 4, 4, 4)),
    "turbulent": (lambda: turbulent((150, 140, 130), 4.5, seed=1), 16, (15, 15, 15)),
    "a moving front": (lambda: front((160, 110, 140)), 16, (8, 6, 7)),
    "Indian Pines": (indian_pines, 24, (30, 30, 5)),
    "sea temperatures": (sea_temperatures, 16, (8, 8, 8)),
}
WITH_GAPS = {"smooth, order 3": 0.3, "sea temperatures": 0.1}


def streamed(data, store, *ranks, **options):
    with tt.config(task_bytes=data.nbytes // 10, block_bytes=data.nbytes // 20):
        return tt.tucker(store, *ranks, **options)


def beside_hooi(data, store, ranks):
    model, best = streamed(data, store, ranks), tt.tucker(data, ranks, tol=1e-8)
    return ranks, model.passes, f"{model.relative_error / best.relative_error - 1:.3%}"


def main():
    header("data", "error", "ST-HOSVD's ratio", "ours", "from a store", "passes", "error read back / target")
    at_ranks = []
    for name, (make, side, ranks) in chosen(CASES):
        with tempfile.TemporaryDirectory() as scratch:
            data, store = make(), Path(scratch, "x.zarr")
            zarr.create_array(store, data=data, chunks=(side,) * data.ndim)
            for error in ERRORS:
                peer = data.size / numbers(*st_hosvd(np.nan_to_num(data), error))
                models = tt.tucker(data, target_error=error), streamed(data, store, target_error=error)
                worst = max(np.nansum((it.to_tensor().load() - data) ** 2) for it in models)
                share = f"{np.sqrt(worst / np.nansum(data**2)) / error:.4f}"
                row(name, f"{error:.1%}", peer, *(it.compression for it in models), models[1].passes, share)
            at_ranks.append([name, *beside_hooi(data, store, ranks)])
            if name in WITH_GAPS:
                data = with_gaps(data, WITH_GAPS[name])
                zarr.create_array(store, data=data, chunks=(side,) * data.ndim, overwrite=True)
                at_ranks.append([f"{name}, {WITH_GAPS[name]:.0%} missing", *beside_hooi(data, store, ranks)])
    header("store", "ranks", "passes", "error above full HOOI's")
    for cells in at_ranks:
        row(*cells)
