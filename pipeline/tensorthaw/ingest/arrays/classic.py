"""The classic NetCDF formats: CDF-1, CDF-2 and CDF-5.

SciPy's reader lacks CDF-5, and neither it nor the C library reads spans of a file through fsspec. The format
is a header, and then plain big-endian arrays.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any, TypeVar

import numpy as np

from tensorthaw.errors import DataError
from tensorthaw.filesystem.files import Files
from tensorthaw.filesystem.location import shown
from tensorthaw.grid import Box, Grid, strides

T = TypeVar("T")

_TYPES = dict(enumerate(["i1", "S1", ">i2", ">i4", ">f4", ">f8", "u1", ">u2", ">u4", ">i8", ">u8"], 1))
_LONGEST_SKIP = 2**16  # bytes that are quicker to read than to ask around
_LONGEST_SPAN = 2**22
_BATCH_BYTES = 2**24


@dataclass(frozen=True)
class ClassicArray:
    """A variable, read when it is sliced. Its `strides` are in bytes, and `header` is the span of the file
    that says where it lies, with its checksum."""

    location: str
    shape: tuple[int, ...]
    dtype: np.dtype
    start: int
    strides: tuple[int, ...]
    header: tuple[tuple[int, int], int]

    def extent(self, sides: tuple[int, ...]) -> int:
        """The bytes from the first entry of a box of `sides` to the end of its last."""
        return (
            sum((side - 1) * step for side, step in zip(sides, self.strides, strict=True))
            + self.dtype.itemsize
        )

    def read(self) -> np.ndarray:
        return self[tuple(slice(0, size) for size in self.shape)]

    def __getitem__(self, box: Box) -> np.ndarray:
        values = np.empty([side.stop - side.start for side in box], self.dtype.newbyteorder("="))
        if not values.size:
            return values
        grid = Grid(values.shape, self._span_sides(values.shape))
        step = max(1, _BATCH_BYTES // self.extent(grid.sides))
        for first in range(0, len(grid), step):
            places = [grid.box(k) for k in range(first, min(first + step, len(grid)))]
            spans = []
            for place in places:
                corner = zip(box, place, self.strides, strict=True)
                start = self.start + sum((outer.start + inner.start) * by for outer, inner, by in corner)
                spans.append((start, start + self.extent(values[place].shape)))
            for place, data in zip(places, self._fetch(spans), strict=True):
                values[place] = np.ndarray(values[place].shape, self.dtype, data, strides=self.strides)
        return values

    def _span_sides(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The largest part of a box of `shape` that is worth reading as one span."""
        sides = [1] * len(shape)
        for mode in reversed(range(len(shape))):
            if shape[mode] > 1 and self.strides[mode] - self.extent(tuple(sides)) > _LONGEST_SKIP:
                break
            sides[mode] = min(shape[mode], max(1, _LONGEST_SPAN // self.strides[mode]))
        return tuple(sides)

    def _fetch(self, spans: list[tuple[int, int]]) -> list[bytes]:
        folder, _, file = self.location.rpartition("/")
        header, *parts = Files(folder or "/").get_all([file] * (len(spans) + 1), [self.header[0], *spans])
        lengths = [len(part or b"") for part in parts]
        if zlib.crc32(header or b"") != self.header[1] or lengths != [end - start for start, end in spans]:
            raise DataError(f"{shown(self.location)} has changed since it was opened. Open it again.")
        return parts


def read_header(
    file: IO[bytes], location: str
) -> dict[str, tuple[tuple[str, ...], dict[str, Any], ClassicArray]]:
    """Each variable's dimensions, attributes and array. Damage raises ValueError or LookupError."""
    header = _Header(file)
    records = header.number()
    first = file.tell()
    dims = header.listed(lambda: (header.name(), header.number()))
    header.attributes()
    entries = header.listed(header.variable)
    end = file.tell()
    file.seek(first)
    checked = (first, end), zlib.crc32(file.read(end - first))

    # Variables along the unlimited dimension, whose length is given as 0, take turns: a record of each.
    slabs = {
        name: (start, math.prod(dims[k][1] for k in ids[1:]) * dtype.itemsize)
        for name, ids, _, dtype, start in entries
        if ids and dims[ids[0]][1] == 0
    }
    record = sum(size if len(slabs) == 1 else size + -size % 4 for _, size in slabs.values())
    if record and records == 256**header.width - 1:  # it was streamed, so its writer couldn't count them
        records = (header.size - min(slabs.values())[0]) // record
    variables = {}
    for name, ids, attributes, dtype, start in entries:
        shape = tuple(dims[k][1] or records for k in ids)
        steps = [step * dtype.itemsize for step in strides(shape)]
        array = ClassicArray(
            location, shape, dtype, start, (record, *steps[1:]) if name in slabs else tuple(steps), checked
        )
        if 0 not in shape and start + array.extent(shape) > header.size:
            raise ValueError(f"it ends within the variable {name!r}")
        variables[name] = tuple(dims[k][0] for k in ids), attributes, array
    return variables


class _Header:
    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.size = file, file.seek(0, 2)
        file.seek(0)
        self.width, self.offset_width = {1: (4, 4), 2: (4, 8), 5: (8, 8)}[self.take(4)[3]]

    def take(self, count: int) -> bytes:
        """Every field is padded to four bytes."""
        if count > self.size - self.file.tell():
            raise ValueError("it ends within its header")
        return self.file.read(count + -count % 4)[:count]

    def number(self, width: int | None = None) -> int:
        return int.from_bytes(self.take(width or self.width))

    def name(self) -> str:
        return self.take(self.number()).decode()

    def repeated(self, item: Callable[[], T]) -> list[T]:
        if (count := self.number()) > self.size // 4:
            raise ValueError("its header lists more than the file can hold")
        return [item() for _ in range(count)]

    def listed(self, item: Callable[[], T]) -> list[T]:
        self.number(4)  # the list's tag, which its place implies
        return self.repeated(item)

    def attributes(self) -> dict[str, Any]:
        return dict(self.listed(self._attribute))

    def _attribute(self) -> tuple[str, Any]:
        name, dtype = self.name(), np.dtype(_TYPES[self.number(4)])
        data = self.take(self.number() * dtype.itemsize)
        if dtype.kind == "S":
            return name, data.rstrip(b"\0").decode(errors="replace")
        return name, np.frombuffer(data, dtype).squeeze()[()]

    def variable(self) -> tuple[str, list[int], dict[str, Any], np.dtype, int]:
        name, ids, attributes = self.name(), self.repeated(self.number), self.attributes()
        dtype = np.dtype(_TYPES[self.number(4)])
        self.number()  # its size, which overflows for large variables and follows from the shape
        return name, ids, attributes, dtype, self.number(self.offset_width)
