"""The manifest, which says what one generation of an event store holds. See docs/store-format.md."""

from __future__ import annotations

import json
import re
from typing import Any

from isal.isal_zlib import crc32
from pydantic import BaseModel, ConfigDict, ValidationError

from tensorthaw.errors import DataError, RetryableError
from tensorthaw.store.files import Files
from tensorthaw.store.location import Location, shown

FORMAT = 1
KIND = "events"


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Array(Record):
    """A one-dimensional Zarr array that never changes, with a checksum for each of its chunks."""

    path: str
    dtype: str
    length: int
    chunk: int
    checksums: list[str]


class Shares(Record):
    """What each part adds to a segment's entries. Only a writer that takes a part out again reads it."""

    counts: Array
    """How many shares each entry has."""
    parts: Array
    values: Array


class Statistics(Record):
    """Of a segment's non-zero values."""

    nnz: int
    total: float
    sqnorm: float
    minimum: float
    maximum: float
    integral: bool
    occupied: list[int]
    """How many slices of each mode hold one."""


class Segment(Record):
    """Entries sorted by time and then by the other modes, each cell once, in arrays chunked alike."""

    coords: list[Array]
    values: Array
    ticks: list[tuple[int, int]]
    """The first and last tick of time in each chunk."""
    parts: tuple[int, int]
    """The least and greatest number of the parts in it."""
    shares: Shares | None
    statistics: Statistics | None

    @property
    def first(self) -> int:
        return self.ticks[0][0]

    @property
    def last(self) -> int:
        return self.ticks[-1][1]

    @property
    def arrays(self) -> list[Array]:
        return [*self.coords, self.values, *(array for _, array in self.shares or ())]


class Mode(Record):
    """What a mode's coordinates mean: places in a set of labels, or ticks of a step or of a resolution."""

    name: str
    first: int = 0
    size: int = 0
    labels: str | None = None
    label_type: str | None = None
    """The NumPy type of labels that are not text."""
    step: float | None = None
    resolution: str | None = None
    timezone: str | None = None
    common: Array | None = None
    """If rare labels are pooled, the places of the others, each of which has a slice."""
    pooled: bool = False
    """Whether a slice for the rare labels follows those."""
    windows: Array | None = None
    """If coordinates number windows of the slices, the windows' edges."""

    @property
    def width(self) -> str | None:
        """The length of a slice, as an option gives it."""
        return self.resolution or (None if self.step is None else f"{self.step:.15g}")

    @property
    def span(self) -> range:
        """The coordinates of the tensor's slices."""
        if self.windows:
            return range(self.windows.length - 1)
        if self.common:
            return range(self.common.length + self.pooled)
        return range(self.first, self.first + self.size)


class File(Record):
    path: str
    checksum: str


class Rows(Record):
    kept: int = 0
    rejected: int = 0
    filtered: int = 0

    @property
    def read(self) -> int:
        return self.kept + self.rejected + self.filtered

    def __add__(self, other: Rows) -> Rows:
        return Rows(**{name: count + getattr(other, name) for name, count in self})


class Part(Record):
    """What one input's content adds to the tensor."""

    number: int
    rows: Rows
    extent: dict[str, tuple[int, int]]
    """The least and greatest tick of the kept rows, in each mode that has ticks."""
    rejected: File | None
    readings: dict[str, str]
    """How its dates and numbers were read, which settles those of a later input that leaves it open."""
    tallies: dict[str, tuple[Array, Array]]
    """For each set whose rare labels are pooled: places, and how often the kept rows name each."""


class Input(Record):
    digest: str
    """Of the content and of the options that choose its rows: the key of its part."""
    stamp: str | None
    """Of the file's size and times. While it stays the same, the file is not read again."""


class Manifest(Record):
    format: int = FORMAT
    generation: int
    modes: list[Mode]
    labels: dict[str, list[Array]]
    segments: list[Segment]
    settings: dict[str, Any] | None = None
    """The options that an append must repeat. A store that no ingest made has none."""
    anchor: int | None = None
    """If the step of time is the data's own, a time on its grid, in microseconds."""
    inputs: dict[str, Input] = {}
    parts: dict[str, Part] = {}

    @property
    def arrays(self) -> list[Array]:
        return [
            *(piece for pieces in self.labels.values() for piece in pieces),
            *(array for mode in self.modes for array in (mode.common, mode.windows) if array),
            *(array for part in self.parts.values() for pair in part.tallies.values() for array in pair),
            *(array for segment in self.segments for array in segment.arrays),
        ]

    @property
    def rejected(self) -> list[File]:
        return [part.rejected for part in self.parts.values() if part.rejected]

    @property
    def paths(self) -> list[str]:
        """Of every array and file that it refers to."""
        return [array.path for array in self.arrays] + [file.path for file in self.rejected]

    def encode(self) -> bytes:
        fields = self.model_dump(mode="json")
        return _canonical(fields | {"checksum": checksum(_canonical(fields))})


def checksum(data: bytes | memoryview) -> str:
    return f"{crc32(data):08x}"


def manifest_key(generation: int) -> str:
    return f"manifests/{generation:010}.json"


def generations(store: Location) -> list[int]:
    """The generations that have a manifest, oldest first."""
    names = Files(store).names("manifests")
    return sorted(int(match[1]) for name in names if (match := re.fullmatch(r"(\d{10})\.json", name)))


def marker(store: Location) -> dict[str, Any] | None:
    """What the root group says of itself, if it is an event store's."""
    data = Files(store).get("zarr.json")
    try:
        found = json.loads(data or b"")["attributes"]["tensorthaw"]
        return found if found["kind"] == KIND else None
    except (ValueError, KeyError, TypeError):
        return None


def newest(store: Location) -> Manifest | None:
    """The manifest of the latest generation, if one was ever committed."""
    _refuse_newer(marker(store) or {}, store)
    known = generations(store)
    if not known:
        return None
    key = manifest_key(known[-1])
    if (data := Files(store).get(key)) is None:
        raise outdated(store)
    try:
        fields = dict(json.loads(data))
    except (ValueError, TypeError):
        fields = {}
    _refuse_newer(fields, store)
    if fields.pop("checksum", None) != checksum(_canonical(fields)):
        raise damage(store, key, "damaged")
    try:
        return Manifest.model_validate(fields)
    except ValidationError as error:
        raise damage(store, key, "damaged") from error


def damage(store: Location, key: str, state: str) -> DataError:
    return DataError(
        f"{shown(store)}: {key} is {state}. Restore it from a copy, or ingest the events into a new store."
    )


def outdated(store: Location) -> RetryableError:
    return RetryableError(f"{shown(store)} has changed since it was opened. Open it again.")


def _refuse_newer(fields: dict[str, Any], store: Location) -> None:
    version = fields.get("format", FORMAT)
    if version != FORMAT:
        raise DataError(
            f"{shown(store)} has format {version!r}, which is newer than the format {FORMAT} that this "
            "version reads. Upgrade tensorthaw."
        )


def _canonical(fields: dict[str, Any]) -> bytes:
    return json.dumps(fields, sort_keys=True, separators=(",", ":")).encode()
