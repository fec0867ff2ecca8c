"""Writing a dense tensor as a sharded Zarr store: small chunks for gathers, in large files for scans."""

from __future__ import annotations

import math
import warnings
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numcodecs
import numpy as np
import zarr
from zarr.codecs import ZstdCodec
from zarr.storage import MemoryStore

from tensorthaw import engine
from tensorthaw.axes import Calendar, Steps
from tensorthaw.blocks import Summary
from tensorthaw.dense_source import DenseSource
from tensorthaw.errors import ConfigError, DataError, whole_number
from tensorthaw.grid import Grid, grown, ranges
from tensorthaw.source import Source
from tensorthaw.store.dense.converted import Converted
from tensorthaw.store.dense.layout import ABSENT
from tensorthaw.store.dense.manifest import MANIFEST, SEAL_BYTES, DenseManifest
from tensorthaw.store.dense.place import Place
from tensorthaw.store.location import Location, absolute, accessing, shown
from tensorthaw.tensor import Tensor

_CHUNK_ENTRIES = 2**12
_SHARD_ENTRIES = 2**22
_LARGEST_SHARD_ENTRIES = 2**25
_COMPRESSION: dict[str, Any] = {"level": 1, "checksum": True}


def convert(x: Tensor, store: Location, *, chunks: Sequence[int] | None = None) -> Tensor:
    """Write a dense tensor to a new store, a shard a task, and return it as it is stored.

    `chunks` is the box that a gather reads whole; the default has about 4,096 entries.
    """
    if x.sparse:
        raise ConfigError(
            f"{x} would be written with all its zeros. Keep it as it is, or make it dense first."
        )
    source = x.source if isinstance(x.source, DenseSource) else x.resident().source
    dtype = source.take([np.zeros(1, np.int64)] * x.ndim).dtype
    chunk = _chunk(source) if chunks is None else _checked(chunks, x)
    shards = Grid(x.shape, _shard(chunk, source))
    variable = "data"
    while variable in x.dims:
        variable += "_"
    place = Place(absolute(store), (variable, *x.dims))
    files = _metadata(x, place, dtype, chunk, shards.sides)
    place.claim()
    try:
        job = (source, shards, chunk, dtype, place)
        written = engine.fold(_write_shard, _Written.__add__, range(len(shards)), *job, label="convert")
        labels = {key: zlib.crc32(data) for key, data in files.items() if not key.endswith("zarr.json")}
        manifest = DenseManifest(
            x.shape,
            written.summary,
            written.largest,
            np.array(written.checksums),
            np.array(written.sqnorms),
            labels,
        )
        place.put(files)
    except BaseException:
        with suppress(Exception):  # the error that brought us here says more
            place.clear()
        raise
    place.put({f"{variable}/{MANIFEST}": manifest.encode()})
    with accessing(shown(store), "read"):
        return Tensor(Converted(zarr.open_group(place.store, mode="r"), shown(place.store)), x.axes)


def _checked(chunks: Any, x: Tensor) -> tuple[int, ...]:
    if np.ndim(chunks) != 1 or len(chunks) != x.ndim:
        raise ConfigError(f"chunks is {chunks!r}, but must have one side for each of {x.ndim} modes.")
    chunk = tuple(
        min(whole_number("A chunk's side", side), size) for side, size in zip(chunks, x.shape, strict=True)
    )
    if math.prod(chunk) > _LARGEST_SHARD_ENTRIES:
        raise ConfigError(
            f"chunks is {chunks!r}, but a chunk holds at most {_LARGEST_SHARD_ENTRIES:,} entries."
        )
    return chunk


def _chunk(source: Source) -> tuple[int, ...]:
    """Nearly a cube. Sides that divide those of the source's chunks let each of these be read only once."""
    cube = map(min, grown((1,) * len(source.shape), source.shape, _CHUNK_ENTRIES), source.shape)
    sides = []
    for side, theirs in zip(cube, source.chunks or source.shape, strict=True):
        near = [n for n in range(math.ceil(0.7 * side), int(1.3 * side) + 1) if theirs % n == 0]
        sides.append(min(near, key=lambda n: abs(n - side), default=side))
    return tuple(sides)


def _shard(chunk: tuple[int, ...], source: Source) -> tuple[int, ...]:
    """Whole chunks that cover one of the source's, if memory allows, and then as many as make a good file."""
    cover = grown(chunk, tuple(map(min, source.chunks or chunk, source.shape)), _LARGEST_SHARD_ENTRIES)
    return grown(cover, source.shape, min(_SHARD_ENTRIES, 2**12 * math.prod(chunk)))


def _metadata(x: Tensor, place: Place, dtype: np.dtype, chunk: Any, shard: Any) -> dict[str, bytes]:
    """Every file but the shards and the manifest."""
    import xarray as xr

    counting = [axis.name for axis in x.axes if isinstance(axis, Steps) and (axis.first, axis.step) == (0, 1)]
    labels = {axis.name: axis[:] for axis in x.axes if axis.name not in counting}
    coords = {
        dim: (dim, each.astype(object) if each.dtype.kind == "U" else each) for dim, each in labels.items()
    }
    zones = [axis.timezone for axis in x.axes if isinstance(axis, Calendar) and axis.timezone]
    files: dict[str, Any] = {}
    memory: Any = MemoryStore(files)
    try:
        xr.Dataset(coords=coords, attrs=place.marker).to_zarr(memory, zarr_format=3, consolidated=False)
    except (ValueError, TypeError, NotImplementedError) as error:
        raise DataError(f"The labels of {x} can't be stored: {error}") from None
    zarr.create_array(
        memory,
        name=place.arrays[0],
        shape=x.shape,
        dtype=dtype,
        chunks=chunk,
        shards=shard,
        compressors=ZstdCodec(**_COMPRESSION),
        fill_value=np.nan if dtype.kind == "f" else 0,
        dimension_names=x.dims,
        attributes={"timezone": zones[0]} if zones else {},
    )
    # xarray looks for consolidated metadata first, and zarr warns that its specification lacks it.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        zarr.consolidate_metadata(memory)
    return {key: buffer.to_bytes() for key, buffer in files.items()}


@dataclass(frozen=True)
class _Written:
    """Of some neighbouring shards."""

    summary: Summary
    largest: int
    checksums: tuple[int, ...]
    sqnorms: tuple[float, ...]

    def __add__(self, other: _Written) -> _Written:
        largest = max(self.largest, other.largest)
        return _Written(
            self.summary + other.summary,
            largest,
            self.checksums + other.checksums,
            self.sqnorms + other.sqnorms,
        )


def _write_shard(
    number: int, source: Source, shards: Grid, chunk: tuple[int, ...], dtype: np.dtype, place: Place
) -> _Written:
    box = shards.box(number)
    values = source.box(box) if isinstance(source, DenseSource) else source.take(ranges(box))
    counts = Grid(values.shape, chunk).counts
    padding = [
        (0, count * side - size) for count, side, size in zip(counts, chunk, values.shape, strict=True)
    ]
    # Splitting each mode into (chunk, entry within it) and taking the first halves first lists the chunks.
    split = np.pad(values, padding).reshape([n for pair in zip(counts, chunk, strict=True) for n in pair])
    listed = split.transpose(*range(0, split.ndim, 2), *range(1, split.ndim, 2)).astype(
        dtype.newbyteorder("<"), "C"
    )
    encoded = list(map(numcodecs.Zstd(**_COMPRESSION).encode, listed.reshape(math.prod(counts), -1)))

    lengths = np.array([len(data) for data in encoded])
    table = np.full((*Grid(shards.sides, chunk).counts, 2), ABSENT, "<u8")
    table[tuple(map(slice, counts))] = np.stack([lengths.cumsum() - lengths, lengths], -1).reshape(*counts, 2)
    body, index = b"".join(encoded), bytes(numcodecs.CRC32C().encode(table))
    checksum = zlib.crc32(index, zlib.crc32(body))
    key = "/".join(map(str, (place.arrays[0], "c", *shards.position(number))))
    place.put({key: b"".join([body, checksum.to_bytes(SEAL_BYTES, "little"), index])})
    summary = Summary.of(values)
    return _Written(summary, int(lengths.max()), (checksum,), (summary.sqnorm,))
