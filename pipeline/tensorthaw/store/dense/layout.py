"""Where in a Zarr array's files each entry lies, and how to decode the bytes around it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numcodecs
import numpy as np

from tensorthaw.grid import strides

ABSENT = -1
"""In a shard's index, read as signed, the offset and length of a chunk that was not written."""
# Codecs of Zarr v3 whose output says all that is needed to decode it, with their names in numcodecs.
_BYTE_CODECS = {name: name for name in ("blosc", "crc32c", "gzip", "zstd")} | {
    f"numcodecs.{name}": name for name in ("blosc", "bz2", "gzip", "lz4", "zlib", "zstd")
}


@dataclass(frozen=True)
class Index:
    """A shard's table of each chunk's offset and length."""

    at_end: bool
    checked: bool
    chunks: int

    @property
    def nbytes(self) -> int:
        return 16 * self.chunks + 4 * self.checked

    def decode(self, rows: np.ndarray) -> np.ndarray:
        """Each chunk's offset and length, from a row of bytes a shard."""
        tables = np.ascontiguousarray(_verify_and_strip(rows) if self.checked else rows)
        return tables.view("<i8").reshape(len(rows), self.chunks, 2)


def checksums(rows: np.ndarray) -> np.ndarray:
    """The CRC-32C of each row of bytes, as the four bytes that Zarr stores after it."""
    return np.fromiter(map(numcodecs.CRC32C.checksum, rows), "<u4", len(rows)).view(np.uint8).reshape(-1, 4)


def _verify_and_strip(rows: np.ndarray) -> np.ndarray:
    """Rows of bytes without the checksums that end them."""
    if checksums(rows[:, :-4]).tobytes() != rows[:, -4:].tobytes():
        raise ValueError("its checksum is wrong")
    return rows[:, :-4]


@dataclass(frozen=True)
class Layout:
    """A `file` holds a box of the array, as `unit` boxes that can each be read alone.

    A unit is a shard's chunk, a whole compressed chunk, or a contiguous part of an uncompressed one.
    Within it the modes lie in `order`, slowest first. `codecs` are in the order that decodes.
    """

    file: tuple[int, ...]
    unit: tuple[int, ...]
    order: tuple[int, ...]
    dtype: np.dtype
    codecs: tuple[Any, ...]
    index: Index | None = None

    @property
    def raw(self) -> bool:
        """Whether an entry's place in its file follows from its position."""
        return not self.codecs and self.index is None

    @cached_property
    def names(self) -> list[str]:
        return [codec.codec_id for codec in self.codecs]

    @cached_property
    def unit_bytes(self) -> int:
        return math.prod(self.unit) * self.dtype.itemsize

    @cached_property
    def stored_bytes(self) -> int:
        """The most that a unit takes in storage. Compressing noise makes it a little longer."""
        size = self.unit_bytes
        for codec in self.codecs:
            if hasattr(codec, "astype") or hasattr(codec, "encode_dtype"):  # a filter that changes the type
                size = max(size, codec.encode(np.zeros(math.prod(self.unit), self.dtype)).nbytes)
            size += {"crc32c": 4, "zstd": size // 128 + 32}.get(codec.codec_id, size // 64 + 640)
        return size

    def strides(self, box: Sequence[int]) -> np.ndarray:
        """Of each mode, in a `box` that lies in this order."""
        return np.array(strides([box[mode] for mode in self.order]))[np.argsort(self.order)]

    def split(self, least: int) -> Layout:
        """If the files are raw, the same with the smallest units that have at least `least` bytes."""
        if not self.raw:
            return self
        unit, size = list(self.file), self.dtype.itemsize
        for mode in reversed(self.order):
            side, needed = self.file[mode], -(-least // size)
            low = np.flatnonzero(side % np.arange(1, math.isqrt(side) + 1) == 0) + 1
            unit[mode] = int(min((part for part in (*low, *(side // low)) if part >= needed), default=side))
            size *= unit[mode]
        return replace(self, unit=tuple(unit))

    def decode(self, data: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """The entries of stored units of these `lengths`, which lie end to end in `data`.

        A checksum that is a whole number of entries long stays after its unit, which spares a copy.
        """
        if self.names == ["zstd"]:
            import pyarrow as pa

            # Arrow takes many frames in one call, which halves the time of small ones.
            return np.frombuffer(
                pa.Codec("zstd").decompress(data, self.unit_bytes * len(lengths)), self.dtype
            )
        if self.names in ([], ["crc32c"]):
            if (lengths != self.stored_bytes).any():
                raise ValueError(f"it doesn't hold {self.stored_bytes:,} bytes")
            rows = _verify_and_strip(data.reshape(len(lengths), -1)) if self.names else data
            return (np.ascontiguousarray(rows) if 4 % self.dtype.itemsize else data).view(self.dtype)
        ends = itertools.pairwise([0, *lengths.cumsum().tolist()])
        units = [self._decode(data[start:stop]) for start, stop in ends]
        return np.frombuffer(units[0] if len(units) == 1 else b"".join(units), self.dtype)

    def _decode(self, data: Any) -> Any:
        for codec in self.codecs:
            data = codec.decode(data)
        flat = data.ravel("K").view(np.uint8) if isinstance(data, np.ndarray) else data
        if len(flat) != self.unit_bytes:
            raise ValueError(f"it holds {len(flat):,} bytes, not {self.unit_bytes:,}")
        return flat


def layout_of(array: Any) -> Layout | None:
    """The layout of a `zarr.Array`, or None if it takes zarr itself to read it."""
    metadata, modes = array.metadata, tuple(range(array.ndim))
    if metadata.zarr_format == 2:
        codecs = tuple(codec for codec in (metadata.compressor, *reversed(metadata.filters or ())) if codec)
        return Layout(
            array.chunks, array.chunks, modes[:: 1 if metadata.order == "C" else -1], array.dtype, codecs
        )
    described = metadata.to_dict()
    if described["chunk_grid"]["name"] != "regular":
        return None
    file = unit = tuple(described["chunk_grid"]["configuration"]["chunk_shape"])
    steps, index = _codec_options(described["codecs"]), None
    if [name for name, _ in steps] == ["sharding_indexed"]:
        shard = steps[0][1]
        unit, steps, table = (
            tuple(shard["chunk_shape"]),
            _codec_options(shard["codecs"]),
            _codec_options(shard["index_codecs"]),
        )
        if table[0] != ("bytes", {"endian": "little"}) or table[1:] not in ([], [("crc32c", {})]):
            return None
        index = Index(shard["index_location"] == "end", len(table) == 2, math.prod(file) // math.prod(unit))
    while steps[0][0] == "transpose":
        modes = tuple(modes[k] for k in steps.pop(0)[1]["order"])
    (serializer, options), *compressors = steps
    names = [_BYTE_CODECS.get(name) for name, _ in reversed(compressors)]
    if serializer != "bytes" or None in names:
        return None
    dtype = array.dtype.newbyteorder(">" if options.get("endian") == "big" else "<")
    return Layout(file, unit, modes, dtype, tuple(numcodecs.get_codec({"id": name}) for name in names), index)


def _codec_options(codecs: Sequence[dict[str, Any]]) -> list[tuple[str, dict[str, Any]]]:
    return [(codec["name"], codec.get("configuration", {})) for codec in codecs]
