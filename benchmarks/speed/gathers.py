"""Gathers from Zarr stores in a warm cache, against tensorstore and zarr's `oindex`."""

import tempfile
from pathlib import Path

import numcodecs
import numpy as np
import pyarrow as pa
import zarr
from zarr.codecs import ZstdCodec

import tensorthaw as tt
from benchmarks.harness import THREADS, chosen, compare, measure, section
from benchmarks.stores import array_of, by_tensorstore, noisy, stored
from tensorthaw.grid import touched

CORES = ("one", "all")
CUBE = (384,) * 3
BLOSC = {"chunks": (6,) * 5, "zarr_format": 2, "compressors": numcodecs.Blosc()}
# The shape, type and layout of a store; the indices a mode of each gather; the target against zarr, if any.
CASES = {
    "384^3 float32, 64^3 zstd": (CUBE, "f4", {"chunks": (64,) * 3}, [10], 2),
    "384^3 float32, 16^3 zstd in shards": (
        CUBE,
        "f4",
        {"chunks": (16,) * 3, "shards": (128,) * 3},
        [10, 80],
        10,
    ),
    "384^3 float32, 64^3 uncompressed": (CUBE, "f4", {"chunks": (64,) * 3, "compressors": None}, [20], 10),
    "64^4 float64, converted": ((64,) * 4, "f8", {}, [6], None),
    "30^5 float32, Zarr 2 with Blosc": ((30,) * 5, "f4", BLOSC, [5], None),
    "12 x 10 x 300,000 float32, converted": ((12, 10, 300_000), "f4", {}, [200], None),
}


def zstd_alone(array, indices):
    """The seconds that the decompressor needs for the chunks that hold those entries, once in memory."""
    values = array[tuple(map(slice, array.chunks))]
    needed = touched(indices, array.chunks)
    count = min(needed, 2**22 // values.nbytes)
    frames = numcodecs.Zstd(array.compressors[0].level, array.compressors[0].checksum).encode(values) * count
    seconds = measure(lambda: pa.Codec("zstd").decompress(frames, count * values.nbytes), 0.05).seconds
    return seconds / count * needed / THREADS


def gather(name, path, count, target):
    x, peer, random = tt.open_tensor(path), by_tensorstore(path), np.random.default_rng(count)
    indices = tuple(np.sort(random.choice(size, min(count, size), replace=False)) for size in x.shape)
    ours = measure(lambda: x.gather(indices), 0.2, compiles=True)
    theirs = measure(lambda: peer.oindex[indices].read().result(), 0.2)
    np.testing.assert_array_equal(ours.result, theirs.result)
    name = f"{' x '.join(map(str, ours.result.shape))} from {name}"
    array, result = zarr.open(array_of(path), mode="r"), "equal"
    if any(isinstance(codec, ZstdCodec) for codec in array.compressors):
        result += f"; zstd alone takes {zstd_alone(array, indices) / ours.seconds:.0%} of our time"
    compare(name, ours, {"tensorstore": theirs}, result=result)
    if target and THREADS > 1:  # zarr's event loop is a second thread in any case
        compare(
            name, ours, {"zarr": measure(lambda: array.oindex[indices], 0)}, result="equal", target=target
        )


def main():
    section("Gathers")
    for name, (shape, dtype, layout, counts, target) in chosen(CASES):
        with tempfile.TemporaryDirectory() as folder:
            path = stored(Path(folder) / "x", noisy(shape, dtype), **layout)
            for count in counts:
                gather(name, path, count, target if count == counts[0] else None)
