"""The manifest, which says what one generation of an event store holds. See docs/store-format.md."""

from __future__ import annotations

import hashlib
import json
import re
from contextlib import suppress
from typing import Any

from isal.isal_zlib import crc32
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import PydanticSerializationError

from tensorthaw.errors import DataError, RetryableError
from tensorthaw.filesystem.commit import ChecksummedJson, check_format, read_marker
from tensorthaw.filesystem.files import Files
from tensorthaw.filesystem.location import Location, shown

FORMAT = 2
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
    sizes: list[int] = []
    """The bytes of each chunk, by which a listing shows one that is cut short. Format 1 has none."""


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
    corners: list[list[int]] = []
    """If it lies within one tick, the other coordinates of each chunk's first entry, and of the last."""

    @property
    def first(self) -> int:
        return self.ticks[0][0]

    @property
    def last(self) -> int:
        return self.ticks[-1][1]

    def holds(self, part: Part) -> bool:
        """Whether it may have entries of the part."""
        first, last = part.extent.get("time", (self.last + 1, self.last + 1))
        return self.parts[0] <= part.number <= self.parts[1] and first <= self.last and last >= self.first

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
    cycle: tuple[str, str] | None = None
    """If the slices are the phases of a cycle, the lengths of its period and of a phase."""
    common: Array | None = None
    """The places of the labels that have a slice, unless all do. The others are rare, or have no events."""
    pooled: bool = False
    """Whether a slice for the rare labels follows those."""
    windows: Array | None = None
    """If coordinates number windows of the slices, the windows' edges."""

    @property
    def width(self) -> str | None:
        """The length of a slice, as an option gives it."""
        return self.resolution or (None if self.step is None else f"{self.step:.15g}")

    @property
    def is_timeless(self) -> bool:
        """Whether it stands in for the time of a log that has none."""
        return self.width is None and self.labels is None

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
    hidden: int = 0
    """How many of the kept rows lie outside the store's period."""
    shown: tuple[int, int] | None = None
    """If only some do, the least and greatest tick of the others."""

    @property
    def events(self) -> int:
        return self.rows.kept - self.hidden


Period = tuple[str | None, str | None]
"""The options `start` and `end`."""


class Content(Record):
    """The decompressed bytes that a file has had. Those of a file that has grown extend its `parent`."""

    name: str
    """Of the file that last had it."""
    part: str | None
    """The key of the part with its rows past the parent's. None once a correction has replaced it."""
    parent: str | None = None
    size: int | None = None
    """None for a data frame, and for what a store of format 1 holds."""
    head: str = ""
    """Checksums of its first 16, 32, 64... bytes, which show what it may be a prefix of."""
    scope: str = ""
    """A digest of what else tells its events from those of equal bytes, such as its partition keys."""
    partitioned: bool = False
    table: str | None = None
    """The Delta table that lists it."""
    resume: tuple[int, int] | None = None
    """The bytes and the lines that a reader skips once the file has grown. None if it must read it again."""
    provisional: bool = False
    """Whether its last row counts although it has no line end."""
    sample: str = ""
    """Some of its part's rows, encoded."""
    options: str | None = None
    """A digest of the options that chose its rows. A store of format 1 doesn't say."""
    period: Period = (None, None)
    follows: tuple[int, int, int] | None = None
    """Of a rolling export, in seconds: where earlier windows begin, where it does, and where they end."""
    until: int | None = None
    """The second in which the next window begins. Its rows in later slices don't count."""
    precedes: tuple[int, int] | None = None
    """The first and last second of a stored file that it runs into. Its rows of that time don't count."""


class Names(Record):
    """A table that gives the ids in a set of labels their names."""

    digest: str
    ids: Array
    names: Array


class Origin(Record):
    """The job that keeps a store."""

    folder: str
    input: str
    """A digest of its paths and patterns."""


class Input(Record):
    digest: str
    """The key of the file's content."""
    stamp: str | None
    """Of the file's size and times. While it stays the same, the file is not read again."""
    options: str | None = None
    """A digest of the options that it was last looked at with."""


class Manifest(Record):
    format: int = FORMAT
    generation: int
    modes: list[Mode]
    labels: dict[str, list[Array]]
    segments: list[Segment]
    settings: dict[str, Any] | None = None
    """The options that an append must repeat. A store that no ingest made has none."""
    options: dict[str, Any] | None = None
    """Those with which the last ingest read its rows, so that a fit can read new ones alike."""
    anchor: int | None = None
    """If the step of time is the data's own, a time on its grid, in microseconds."""
    inputs: dict[str, Input] = {}
    parts: dict[str, Part] = {}
    contents: dict[str, Content] = {}
    period: Period = (None, None)
    names: dict[str, Names] = {}
    origin: Origin | None = None

    @property
    def events(self) -> int:
        return sum([part.rows.kept - part.hidden for part in self.parts.values()])

    @property
    def arrays(self) -> list[Array]:
        return [
            *(piece for pieces in self.labels.values() for piece in pieces),
            *(array for mode in self.modes for array in (mode.common, mode.windows) if array),
            *(array for part in self.parts.values() for pair in part.tallies.values() for array in pair),
            *(array for table in self.names.values() for array in (table.ids, table.names)),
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
        by_key = {name: dict(sorted(getattr(self, name).items())) for name in ("inputs", "parts", "contents")}
        ordered = self.model_copy(update=by_key)
        try:
            text = ordered.model_dump_json().encode()
        except PydanticSerializationError:  # a file's name is no Unicode
            return _JSON.encode(self.model_dump(mode="json"))
        data = b'{"checksum":"%s",%s' % (checksum(text).encode(), text[1:])
        _latest[:] = [(data, ordered)]
        return data


def checksum(data: bytes | memoryview) -> str:
    return f"{crc32(data):08x}"


_JSON = ChecksummedJson(FORMAT, checksum, (",", ":"))
_CANONICAL = json.JSONEncoder(sort_keys=True)
_CHECKSUM = re.compile(rb'\{"checksum":"(\w{8})",')
_latest: list[tuple[bytes, Manifest]] = []
"""The last manifest that was written or read. A run asks for it many times, and it has a record a file."""


def digest(facts: Any) -> str:
    return hashlib.sha256(_CANONICAL.encode(facts).encode()).hexdigest()[:32]


def manifest_key(generation: int) -> str:
    return f"manifests/{generation:010}.json"


def spare_key(generation: int) -> str:
    """Of a copy of the manifest, from which a damaged one is restored."""
    return f"manifests/{generation:010}.bak"


def generations(store: Location) -> list[int]:
    """The generations that have a manifest, oldest first."""
    names = Files(store).names("manifests")
    return sorted(int(match[1]) for name in names if (match := re.fullmatch(r"(\d{10})\.json", name)))


def marker(store: Location) -> dict[str, Any] | None:
    """What the root group says of itself, if it is an event store's."""
    found = read_marker(store)
    return found if found.get("kind") == KIND else None


def newest(store: Location) -> Manifest | None:
    """The manifest of the latest generation, if one was ever committed."""
    check_format(marker(store) or {}, FORMAT, store)
    known = generations(store)
    if not known:
        return None
    key = manifest_key(known[-1])
    if (data := Files(store).get(key)) is None:
        raise outdated(store)
    if (manifest := _decode(data, store)) is None:
        raise damage(store, key, "damaged")
    return manifest


def newest_whole(store: Location) -> Manifest | None:
    """`newest`, or if that is damaged its spare copy, or else the latest earlier manifest that is whole."""
    check_format(marker(store) or {}, FORMAT, store)
    files = Files(store)
    for generation in reversed(generations(store)):
        for key in (manifest_key(generation), spare_key(generation)):
            if manifest := _decode(files.get(key) or b"", store):
                return manifest
    return None


def _decode(data: bytes, store: Location) -> Manifest | None:
    for known, manifest in _latest[:]:
        if known == data:
            return manifest
    stated = _CHECKSUM.match(data)
    if stated and stated[1].decode() == checksum(b"{" + data[stated.end() :]):
        with suppress(ValidationError):
            manifest = Manifest.model_validate_json(data)
            check_format({"format": manifest.format}, FORMAT, store)
            _latest[:] = [(data, manifest)]
            return manifest
    try:
        fields = _JSON.decode(data, store)
        return None if fields is None else Manifest.model_validate(fields)
    except ValidationError:
        return None


def damage(store: Location, key: str, state: str) -> DataError:
    return DataError(
        f"{shown(store)}: {key} is {state}. Restore it from a copy, or ingest the events again."
        " For a job, run it with --force."
    )


def outdated(store: Location) -> RetryableError:
    return RetryableError(f"{shown(store)} has changed since it was opened. Open it again.")
