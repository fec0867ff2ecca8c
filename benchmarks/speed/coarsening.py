"""Sums over windows: dense ones against NumPy, xarray and dask.array, and sparse ones against pandas."""

import tempfile

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
import zarr

import tensorthaw as tt
from benchmarks.harness import THREADS, chosen, compare, measure, section
from benchmarks.sparse_tensors import flights, random_events
from benchmarks.tensors import sea_temperatures

CORES = ("one",)


def noise(*shape, dtype="f8"):
    return np.random.default_rng(0).standard_normal(shape, dtype)


def dense(name, array, mode, width):
    """The peers that skip NaN are asked only where there is any, since they are slower."""
    x, windows = tt.open_tensor(array), tt.Partition.fixed(array.shape[mode], width)
    split = array.reshape(*array.shape[:mode], -1, width, *array.shape[mode + 1 :])
    peers = {
        "NumPy": lambda: split.sum(mode + 1, float),
        "NumPy's reduceat": lambda: np.add.reduceat(array, windows.edges[:-1], mode, float),
    }
    if np.isnan(array).any():
        peers = {"xarray": lambda: width * xr.DataArray(array).coarsen({f"dim_{mode}": width}).mean().values}
    ours = measure(lambda: x.coarsen(windows, mode).load(), compiles=True)
    measured = {peer: measure(run) for peer, run in peers.items()}
    for peer in measured.values():
        np.testing.assert_allclose(ours.result, peer.result, atol=1e-4)
    compare(name, ours, measured, result="equal", moved=array.nbytes + 2 * ours.result.nbytes)


def stored(name, array, width):
    with tempfile.TemporaryDirectory() as path:
        zarr.create_array(path, data=array, chunks=(128,) * 3)
        windows, lazy = tt.Partition.fixed(array.shape[-1], width), da.from_zarr(path).astype(float)
        ours = measure(lambda: tt.open_tensor(path).coarsen(windows).load(), compiles=True)
        peer = measure(lambda: da.coarsen(np.sum, lazy, {2: width}).compute(num_workers=THREADS))
    np.testing.assert_allclose(ours.result, peer.result, atol=1e-9)
    compare(name, ours, {"dask.array": peer}, result="equal")


def sparse(name, x, width):
    block, windows = x.block(), tt.Partition.fixed(x.shape[-1], width)
    table = pd.DataFrame({**dict(enumerate(block.coords)), "value": block.values})
    ours = measure(lambda: x.coarsen(windows).block(), compiles=True)
    keys = list(range(x.ndim - 1))
    peer = measure(lambda: table.groupby([table[x.ndim - 1] // width, *keys], sort=False)["value"].sum())
    assert len(ours.result.values) == len(peer.result)
    compare(name, ours, {"pandas": peer}, result="equal")


def cycle(name, x):
    block = x.block()
    table = pd.DataFrame({**dict(enumerate(block.coords)), "value": block.values})
    times = pd.DatetimeIndex(x.coords["time"])

    def with_pandas():
        days, hours = (it.to_numpy()[block.coords[2]] for it in (times.normalize(), times.hour))
        return table.groupby([0, 1, days, hours], sort=False)["value"].sum()

    ours, peer = measure(lambda: tt.split_cycle(x).block(), compiles=True), measure(with_pandas)
    assert len(ours.result.values) == len(peer.result)
    compare(name, ours, {"pandas": peer}, result="equal")


CASES = {
    "sea temperatures with gaps, 4 months": lambda name: dense(name, sea_temperatures(), 0, 4),
    "200 x 200 x 720, 24 slices": lambda name: dense(name, noise(200, 200, 720), 2, 24),
    "order 5, float32, 7 slices": lambda name: dense(name, noise(12, 30, 350, 20, 15, dtype="f4"), 2, 7),
    "a zstd store of 384^3, float32, 8 slices": lambda name: stored(
        name, noise(384, 384, 384, dtype="f4"), 8
    ),
    "flights, 24 hours": lambda name: sparse(name, flights(), 24),
    "flights, as days by hours": lambda name: cycle(name, flights()),
    "3M, power law, 50 slices": lambda name: sparse(
        name, random_events((5000, 5000, 2000), 3_000_000, 1), 50
    ),
}


def main():
    section("Sums over windows")
    for name, case in chosen(CASES):
        case(name)
