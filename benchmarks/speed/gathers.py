"""Gathers and a full pass, against zarr, tensorstore and dask.array. All use every core, on a warm cache."""

import tempfile
from pathlib import Path

import dask.array as da
import numpy as np
import tensorstore as ts
import zarr

import tensorthaw as tt
from benchmarks.harness import header, row, seconds
from tensorthaw.synthetic.virtual import VirtualStore

SIDE = 768
STORES = {
    "64^3 chunks, zstd": ({"chunks": (64,) * 3}, 2),
    "sharded, 16^3, zstd": ({"chunks": (16,) * 3, "shards": (128,) * 3}, 10),
    "64^3, uncompressed": ({"chunks": (64,) * 3, "compressors": None}, 10),
}


def tensorstore_of(path):
    return ts.open({"driver": "zarr3", "kvstore": {"driver": "file", "path": str(path)}}).result()


def write(folder):
    """The same float32 values in each layout."""
    store = VirtualStore((SIDE,) * 3, (5, 5, 5), chunks=(128,) * 3)
    for name, (options, _) in STORES.items():
        zarr.create_array(folder / name, shape=store.shape, dtype="f4", **options)
    arrays = [tensorstore_of(folder / name) for name in STORES]
    for position in np.ndindex((SIDE // 128,) * 3):
        values = store.chunk(position)
        for array in arrays:
            array[tuple(slice(128 * at, 128 * (at + 1)) for at in position)] = values


def gathers(path, count, target):
    rng = np.random.default_rng(count)
    indices = tuple(np.sort(rng.choice(SIDE, count, replace=False)) for _ in range(3))
    x, array, other = tt.open_tensor(path), zarr.open(path, mode="r"), tensorstore_of(path)
    np.testing.assert_array_equal(x.gather(indices), other.oindex[indices].read().result())
    ours = seconds(lambda: x.gather(indices))
    theirs = seconds(lambda: array.oindex[indices])
    native = seconds(lambda: other.oindex[indices].read().result())
    row(path.name, f"{count}^3", ours, theirs, theirs / ours, f"{target}x", native, native / ours)


def norms(path):
    array = da.from_zarr(path)  # a task a chunk, except for small chunks, where a task a shard is far faster
    if shards := zarr.open(path, mode="r").shards:
        array = da.from_zarr(path, chunks=shards)
    ours = seconds(lambda: tt.open_tensor(path).norm())
    theirs = seconds(lambda: da.sqrt((array.astype("f8") ** 2).sum()).compute())
    row(path.name, ours, theirs, theirs / ours, "2x")


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write(folder)
        header(
            f"{SIDE}^3 float32",
            "gather",
            "ours, s",
            "oindex, s",
            "ratio",
            "target",
            "tensorstore, s",
            "ratio",
        )
        for store, (_, target) in STORES.items():
            for count in (20, 40):
                gathers(folder / store, count, target)
        header("norm", "ours, s", "dask.array, s", "ratio", "target")
        for store in STORES:
            norms(folder / store)


if __name__ == "__main__":
    main()
