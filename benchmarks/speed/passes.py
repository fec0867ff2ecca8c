"""Whole passes over stored dense tensors in a warm cache: reducing, converting and loading them."""

import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import xarray as xr
import zarr
from threadpoolctl import threadpool_limits

import tensorthaw as tt
from benchmarks.harness import SHARED, THREADS, chosen, compare, measure, section
from benchmarks.stores import array_of, by_tensorstore, noisy, stored
from tensorthaw.decompose.operands.operand import Operand
from tensorthaw.grid import Grid

CORES = ("one", "all")
SHAPE, BLOCK = (384, 384, 512), (128, 128, 256)


def widened(block):
    """In float64, a few slices at a time, so that they stay in the cache."""
    return (block[start : start + 2].astype("f8") for start in range(0, len(block), 2))


def norm(block, _):
    return sum(np.vdot(slab, slab) for slab in widened(block))


def product(block, factors):
    """As in a sweep of HOOI: every mode but the first is contracted."""
    return np.concatenate([factors[1].T @ (slab @ factors[2]) for slab in widened(block)])


@threadpool_limits.wrap(limits=1)
def reduce(path, name, layout, function):
    """The peers get blocks of the same size as ours, a thread each, and reduce them with BLAS."""
    stored(path, noisy(SHAPE), **layout)
    factors = [np.random.default_rng(size).standard_normal((size, 8)) for size in SHAPE]
    grid, store = Grid(SHAPE, BLOCK), by_tensorstore(path)
    boxes = list(map(grid.box, range(len(grid))))
    lazy = da.from_zarr(array_of(path), chunks=BLOCK)

    def part(values, box):
        return function(values, [factor[side] for factor, side in zip(factors, box, strict=True)])

    def total(parts):
        rows = np.reshape(parts, (grid.counts[0], -1, *np.shape(parts[0]))).sum(1)
        return rows.sum() if function is norm else np.concatenate(rows)

    def with_tensorstore():
        with ThreadPoolExecutor(THREADS) as pool:
            return total(list(pool.map(lambda box: part(store[box].read().result(), box), boxes)))

    def with_dask():
        tasks = map(dask.delayed(part), lazy.to_delayed().ravel(), boxes)
        return total(dask.compute(*tasks, num_workers=THREADS))

    def with_ours():
        x = tt.open_tensor(path)
        return x.norm() ** 2 if function is norm else Operand(x).ttm(factors, 0)

    ours = measure(with_ours, 0, compiles=True)
    peers = {"tensorstore + NumPy": measure(with_tensorstore, 0)}
    if THREADS > 1:  # zarr's event loop is a second thread in any case
        peers["dask.array"] = measure(with_dask, 0)
    for peer, theirs in peers.items():
        np.testing.assert_allclose(ours.result, theirs.result, 1e-9, 1e-6)
        compare(name, ours, {peer: theirs}, result="equal", moved=4 * np.prod(SHAPE))


def convert(path, name):
    """tensorstore writes the same shards, chunks and checksums, but finds no statistics."""
    np.save(file := path.with_suffix(".npy"), noisy(SHAPE))

    def with_ours():
        shutil.rmtree(path, ignore_errors=True)
        tt.convert(file, path)

    ours = measure(with_ours, 0, compiles=True)
    like = zarr.open(array_of(path), mode="r")
    layout = {"chunks": like.chunks, "shards": like.shards, "compressors": like.compressors}

    def with_tensorstore():
        shutil.rmtree(path)
        stored(path, np.load(file, "r"), **layout)

    compare(name, ours, {"tensorstore": measure(with_tensorstore, 0)}, moved=2 * like.nbytes)


def load_npy(path, name):
    np.save(file := path.with_suffix(".npy"), noisy(SHAPE))
    ours, theirs = measure(lambda: tt.open_tensor(file).load(), 0.2), measure(lambda: np.load(file), 0.2)
    compare(name, ours, {"numpy.load": theirs}, target=1, moved=2 * ours.result.nbytes)


def load_netcdf(_, name):
    file = SHARED / "ersstv5_2010-2020.nc"
    ours = measure(lambda: tt.open_tensor(file, variable="sst").load(), 0.2)
    theirs = measure(lambda: xr.open_dataset(file)["sst"].to_numpy(), 0.2)
    np.testing.assert_array_equal(ours.result, theirs.result)
    compare(name, ours, {"xarray": theirs}, result="equal", target=1)


CASES = {
    "norm, 64^3 zstd": partial(reduce, layout={"chunks": (64,) * 3}, function=norm),
    "norm, 64^3 uncompressed": partial(
        reduce, layout={"chunks": (64,) * 3, "compressors": None}, function=norm
    ),
    "mode products, converted": partial(reduce, layout={}, function=product),
    "convert a .npy": convert,
    "open and load a .npy": load_npy,
    "open and load NetCDF (sea temperatures)": load_netcdf,
}


def main():
    section("Passes over 384 x 384 x 512 float32")
    for name, run in chosen(CASES):
        with tempfile.TemporaryDirectory() as folder:
            run(Path(folder) / "x", name)
