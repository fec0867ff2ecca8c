"""Writing a dense tensor as a sharded Zarr store: small chunks for gathers, in large files for scans."""

from __future__ import annotations

import math
import warnings
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr
from zarr.storage import MemoryStore

from tensorthaw import engine
from tensorthaw.axes import Axis, Calendar, Cycle, Steps, Times, Windows, calendars
from tensorthaw.blocks import Summary
from tensorthaw.configuration import limits
from tensorthaw.dense_source import DenseSource
from tensorthaw.errors import ConfigError, DataError, whole_number
from tensorthaw.filesystem.commit import MARKER
from tensorthaw.filesystem.location import Location, absolute, read_with_retries, shown
from tensorthaw.grid import Box, Grid, grown, ranges
from tensorthaw.source import Source
from tensorthaw.store.dense.converted import Converted
from tensorthaw.store.dense.destination import Destination, is_array_name
from tensorthaw.store.dense.fetch import store_at
from tensorthaw.store.dense.manifest import MANIFEST, DenseManifest
from tensorthaw.store.dense.shard import Sharding, compressed_size
from tensorthaw.tensor import Tensor

_CHUNK_ENTRIES = 2**12
_LARGEST_SHARD_ENTRIES = 2**25
_PROBES = 8
_WORTH_COMPRESSING = 0.75  # of the size: compression makes every later pass several times slower


def convert(x: Tensor, store: Location, *, chunks: Sequence[int] | None = None) -> Tensor:
    """Write a dense tensor to a new, sharded Zarr store, whose layout suits both samples and full passes.

    Parameters
    ----------
    x : tensor-like
        A dense tensor, or anything that `open_tensor` takes.
    store : path or URL
        A place that is free, or that holds only an unfinished conversion.
    chunks : sequence of int, optional
        The sides of the box that a gather reads whole. The default has about 4,096 entries.

    Returns
    -------
    Tensor
        The tensor as it is stored, with its labels. Each read is checked against the store's checksums.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     tt.convert(np.ones((4, 6)), f"{folder}/x.zarr", chunks=(2, 3)).sum()
    24.0
    """
    if x.sparse:
        raise ConfigError(
            f"{x} would be written with all its zeros. Keep it as it is, or make it dense first."
        )
    source = x.source if isinstance(x.source, DenseSource) else x.resident().source
    sharding = _sharding(source, _chunk(source) if chunks is None else _check_chunks(chunks, x))
    variable, auxiliary = "data", _auxiliary(x)
    while variable in (*x.dims, *auxiliary):
        variable += "_"
    destination = Destination(absolute(store), (variable, *x.dims, *auxiliary))
    files, shards = _metadata(x, destination, sharding), Grid(x.shape, sharding.sides)
    destination.claim()
    try:
        job = (source, shards, sharding, destination)
        written = engine.fold(_write_shard, _Written.__add__, range(len(shards)), *job, label="convert")
        labels = {key: zlib.crc32(data) for key, data in files.items() if not key.endswith("zarr.json")}
        manifest = DenseManifest(x.shape, written.summary, written.largest, np.array(written.seals), labels)
        destination.put(files)
        destination.settle([*files, *(_shard_key(variable, shards, k) for k in range(len(shards)))])
        destination.put({(last := f"{variable}/{MANIFEST}"): manifest.encode()})
        destination.settle([last])
    except BaseException:
        with suppress(Exception):  # the error that brought us here says more
            destination.clear()
        raise
    name, stored = shown(destination.store), store_at(destination.store)
    converted = read_with_retries(name, lambda: Converted(zarr.open_group(stored, mode="r"), name))
    return Tensor(converted, x.axes, x.metadata)


def _auxiliary(x: Tensor) -> dict[str, tuple[Sequence[str], np.ndarray]]:
    """The coordinates that label no mode, still fit the tensor, and can be listed by name."""
    sizes = dict(zip(x.dims, x.shape, strict=True))
    return {
        name: (dims, values)
        for name, (dims, values) in x.metadata.auxiliary.items()
        if tuple(map(sizes.get, dims)) == values.shape and name not in sizes
        if is_array_name(name) and name.split() == [name]
    }


def _check_chunks(chunks: Any, x: Tensor) -> tuple[int, ...]:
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
    return grown(cover, source.shape, min(limits().shard_entries, 2**12 * math.prod(chunk)))


def _sharding(source: Source, chunk: tuple[int, ...]) -> Sharding:
    """Compressed if a few chunks show that it pays. They cost a small share of the whole at most."""
    sides, grid = _shard(chunk, source), Grid(source.shape, chunk)
    count = min(max(len(Grid(source.shape, sides)) // 4, 1), _PROBES)
    numbers = engine.generator(0, "probes").integers(len(grid), size=count).tolist()
    dtypes, sizes = zip(*engine.map(_probe_compression, map(grid.box, numbers), source), strict=True)
    compressed, plain = np.sum(sizes, 0)
    filled = math.prod(source.shape) / (len(grid) * math.prod(chunk))  # the last chunks' padding compresses
    return Sharding(sides, chunk, dtypes[0], bool(filled * compressed <= _WORTH_COMPRESSING * plain))


def _probe_compression(box: Box, source: Source) -> tuple[np.dtype, tuple[int, int]]:
    values = _values(box, source)
    return values.dtype, (compressed_size(values), values.nbytes)


def _values(box: Box, source: Source) -> np.ndarray:
    if isinstance(source, DenseSource):
        return source.box(box)
    return source.read(0).to_dense()[box] if len(source) == 1 else source.take(ranges(box))


def _metadata(x: Tensor, destination: Destination, sharding: Sharding) -> dict[str, bytes]:
    """Every file but the shards and the manifest."""
    counting = [axis.name for axis in x.axes if type(axis) is Steps and (axis.first, axis.step) == (0, 1)]
    described, coords = x.metadata.coord_attrs, dict[str, Any]()
    for axis in x.axes:
        if axis.name not in counting:
            labels, own = _coordinate(axis)
            coords[axis.name] = axis.name, labels, {**described.get(axis.name, {}), **own}
    for name, (dims, values) in (auxiliary := _auxiliary(x)).items():
        coords[name] = (
            dims,
            values.astype(object) if values.dtype.kind == "U" else values,
            described.get(name),
        )
    attributes = dict(x.metadata.attrs) | ({"coordinates": " ".join(auxiliary)} if auxiliary else {})
    zones = [axis.timezone for axis in x.axes if isinstance(axis, Calendar) and axis.timezone]
    files: dict[str, Any] = {}
    memory: Any = MemoryStore(files)
    if coords:
        import xarray as xr

        try:
            labelled = xr.Dataset(coords=coords, attrs={MARKER: destination.marker}).reset_coords()
            labelled.to_zarr(memory, zarr_format=3, consolidated=False)
        except (ValueError, TypeError, NotImplementedError) as error:
            raise DataError(f"The labels of {x} can't be stored: {error}") from None
    else:  # which spares importing xarray
        zarr.create_group(memory, attributes={MARKER: destination.marker})
    zarr.create_array(
        memory,
        name=destination.arrays[0],
        shape=x.shape,
        dtype=sharding.dtype,
        chunks=sharding.chunk,
        shards=sharding.sides,
        compressors=sharding.codec,
        fill_value=np.nan if sharding.dtype.kind == "f" else 0,
        dimension_names=x.dims,
        attributes=attributes | ({"timezone": zones[0]} if zones else {}),
    )
    # xarray looks for consolidated metadata first, and zarr warns that its specification lacks it.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        zarr.consolidate_metadata(memory)
    return {key: buffer.to_bytes() for key, buffer in files.items()}


def _coordinate(axis: Axis) -> tuple[np.ndarray, dict[str, Any]]:
    """Labels and their attributes. xarray would need cftime to encode dates of other calendars."""
    labels, base = axis[:], axis.base if isinstance(axis, Windows) else axis
    if isinstance(axis, Cycle):
        lengths = {"cycle_period": str(axis.period), "cycle_phase": str(axis.phase)}
        return labels, lengths | {"timezone": axis.timezone or ""}
    if not isinstance(base, Times) or base.calendar == calendars.GREGORIAN:
        return labels.astype(object) if labels.dtype.kind == "U" else labels, {}
    if not base.has_dates:
        return labels, {"axis": "T"}
    counts = calendars.from_labels(labels, base.calendar)
    known = counts != calendars.NO_DATE
    unit, size = ("microseconds", 1) if (counts[known] % 10**6).any() else ("seconds", 10**6)
    numbers = counts // size if known.all() else np.where(known, counts // size, np.nan)
    return numbers, {"units": f"{unit} since 1970-01-01", "calendar": base.calendar}


@dataclass(frozen=True)
class _Written:
    """Of some neighbouring shards."""

    summary: Summary
    largest: int
    seals: tuple[int, ...]

    def __add__(self, other: _Written) -> _Written:
        return _Written(
            self.summary + other.summary, max(self.largest, other.largest), self.seals + other.seals
        )


def _shard_key(variable: str, shards: Grid, number: int) -> str:
    return "/".join(map(str, (variable, "c", *shards.position(number))))


def _write_shard(
    number: int, source: Source, shards: Grid, sharding: Sharding, destination: Destination
) -> _Written:
    values = _values(shards.box(number), source)
    content, seal, largest = sharding.encode(values)
    destination.put({_shard_key(destination.arrays[0], shards, number): content})
    return _Written(Summary.of(values), largest, (seal,))
