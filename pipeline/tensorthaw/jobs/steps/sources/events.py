"""A job's event logs, which are ingested into its store."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import Field

from tensorthaw import formatting
from tensorthaw.configuration import limits
from tensorthaw.errors import DataError, TensorthawError
from tensorthaw.filesystem.changes import digest
from tensorthaw.filesystem.location import absolute, shown
from tensorthaw.ingest.lake.input_file import InputFile
from tensorthaw.ingest.options import EventOptions
from tensorthaw.ingest.paths import expand, matches
from tensorthaw.jobs.settings import Names, as_list
from tensorthaw.jobs.step import TENSOR, Changes, Context, Outcome, Step
from tensorthaw.report.sections import Section, Table
from tensorthaw.sizes import ANY_STEP_BYTES, Cost, Size

if TYPE_CHECKING:
    from tensorthaw.ingest.events import Ingested
    from tensorthaw.ingest.history.request import Feed
    from tensorthaw.tensor import Tensor

_PACKED = (".gz", ".zip", ".bz2", ".zst", ".xz", ".parquet", ".xlsx")
_PACKING = 4  # bytes of text for a byte of such a file
_ROW_BYTES = 40
_BLOCK_BYTES = 2**26
_COPIES = 7  # of a block of events: as text, as columns, and while it is sorted
_LISTED_FILES = 3
_FINE_TIME = 10**5  # slices
_ROWS = ("rows_read", "rows_kept", "rows_rejected", "rows_filtered")


class EventsInput(Step, EventOptions):
    use = "events"
    leaner = ""
    gives = TENSOR
    stores: ClassVar[tuple[str, ...]] = ("events.zarr",)
    keeps_history = True

    events: Names = Field(description="A file, a folder, a glob or a URL, or a list of them.")

    def locate(self, base: Path) -> list[str]:
        return self._with_tables(expand(self.events, base), base)

    def locate_new(self, base: Path, store: str) -> list[str]:
        """Once the store has taken in this very input, retention may have removed any of its files."""
        try:
            return self.locate(base)
        except DataError:
            if not self._has_fed(store, base):
                raise
        return self._with_tables(expand(self.events, base, missing_ok=True), base)

    def _has_fed(self, store: str, base: Path) -> bool:
        """Whether the store has had this input, or else a file of each pattern that now matches none."""
        from tensorthaw.store.events.manifest import newest_whole

        manifest, patterns = newest_whole(store), as_list(self.events)
        if manifest is None or (manifest.origin and manifest.origin.input == self._feed(base).origin.input):
            return manifest is not None
        empty = [pattern for pattern in patterns if not expand(pattern, base, missing_ok=True)]
        return all(any(matches(pattern, base, name) for name in manifest.inputs) for pattern in empty)

    def _feed(self, base: Path, forced: bool = False) -> Feed:
        from tensorthaw.ingest.history.request import Feed

        return Feed(as_list(self.events), absolute(base), forced)

    def _tables(self, base: Path) -> dict[str, str]:
        """By mode, the file that names its ids."""
        return {mode: expand(given.table, base)[0] for mode, given in self.names.items()}

    def _with_tables(self, logs: Sequence[str], base: Path) -> list[str]:
        return list(dict.fromkeys([*logs, *self._tables(base).values()]))

    def _logs_and_options(self, context: Context) -> tuple[list[str], EventOptions]:
        tables = self._tables(context.results.job.base)
        names = {mode: it.model_copy(update={"table": str(tables[mode])}) for mode, it in self.names.items()}
        given = {name: getattr(self, name) for name in EventOptions.model_fields} | {"names": names}
        logs = [file for file in context.files if file not in tables.values()]
        return logs, EventOptions.model_validate(given)

    def stamp(self, store: str) -> str | None:
        from tensorthaw.filesystem.files import Files
        from tensorthaw.store.events.manifest import checksum, generations, manifest_key

        found = [Files(store).get(manifest_key(last)) for last in generations(store)[-1:]]
        # One of format 1 keeps the stamp that its output has on record.
        return digest([it if not it or b'"format":1,' in it else (len(it), checksum(it)) for it in found])

    @classmethod
    def damage(cls, store: str, verify: bool = False) -> str | None:
        from tensorthaw.store.events.health import first_damage

        return first_damage(store, verify)

    @classmethod
    def written(cls, store: str) -> list[str]:
        from tensorthaw.store.events.transaction import written_files

        return written_files(store)

    @classmethod
    def irreplaceable(cls, store: str, files: list[str]) -> int:
        from tensorthaw.ingest.history.recovery import count_irreplaceable

        return count_irreplaceable(store, files)

    def run(self, context: Context) -> Outcome:
        from tensorthaw.ingest.events import ingest
        from tensorthaw.store.events.read import describe

        assert context.store
        logs, options = self._logs_and_options(context)
        feed = self._feed(context.results.job.base, context.store.forced)
        feed = replace(feed, masks=context.results.job.masks.get(context.folder.name, {}))
        ingested = ingest(logs, context.store.path, options, feed)
        stored = describe(context.store.path)
        return _outcome(ingested, {name: stored[name] for name in _ROWS}, stored["inputs"])

    def load(self, context: Context) -> Tensor:
        from tensorthaw.store.events.read import open_events

        assert context.store
        return open_events(context.store.path)

    def size(self, files: list[str]) -> Size:
        nbytes = guessed_rows(files) * 8 * (len(self.modes) + 2)
        size = Size(nbytes, (*self.modes, "time"), blocks=nbytes // _BLOCK_BYTES + 1)
        return size if nbytes <= limits().local_input_bytes else replace(size, labels=self._labels(files))

    def _labels(self, files: list[str]) -> tuple[int, ...]:
        """About how many each mode has. What keeps the first rows from being read is the ingest's to tell."""
        from tensorthaw.ingest.guessing.first_rows import sample

        reading = self.given("format", "pattern", "separator", "encoding", "sheet")
        try:
            columns = {
                it.name: it for it in sample([it for it in files if isinstance(it, InputFile)], **reading)
            }
        except (TensorthawError, IndexError):
            return ()
        return tuple(columns[mode].likely_labels if mode in columns else 0 for mode in self.modes)

    def cost(self, size: Size, files: list[str]) -> Cost:
        from tensorthaw.ingest.staging.pieces import range_count

        sizes = list(map(file_bytes, files))
        return Cost(sum(sizes), ANY_STEP_BYTES + _COPIES * size.block, sum(map(range_count, sizes)))


class StoredEvents(EventsInput):
    """For `tensorthaw ingest`, whose store is the user's to place, and not part of an output folder."""

    stores = ()

    store: str

    def run(self, context: Context) -> Outcome:
        from tensorthaw.ingest.events import ingest

        logs, options = self._logs_and_options(context)
        ingested = ingest(logs, self.store, options)
        return _outcome(ingested, {name: getattr(ingested, name) for name in _ROWS}, logs)


def _outcome(ingested: Ingested, rows: dict[str, int], files: list[str]) -> Outcome:
    import pyarrow

    pyarrow.default_memory_pool().release_unused()  # the later steps can't reuse Arrow's pages
    account = ", ".join(f"{rows[name]:,} {name.removeprefix('rows_')}" for name in _ROWS[1:])
    summary = f"Read {formatting.counted(rows['rows_read'], 'row')} of {listed_files(files)}: {account}."
    facts, lines, table = about(ingested.tensor)
    section = Section("What was read", [summary, *lines, *ingested.notes], [table])
    changes = Changes(ingested.added, ingested.replaced, ingested.dropped)
    return Outcome(rows | facts | {"notes": ingested.notes}, section, changes)


def about(x: Tensor) -> tuple[dict[str, Any], list[str], Table]:
    """Facts of a tensor, and the same for people. The values of a dense one are not read."""
    import numpy as np

    from tensorthaw.axes import Calendar
    from tensorthaw.report.spans import names

    facts: dict[str, Any] = {"dims": x.dims, "shape": x.shape, "nnz": x.nnz if x.sparse else None}
    facts["size"] = Size.of(x)
    entries = (
        formatting.counted(x.nnz, "non-zero") if x.sparse else f"dense, {formatting.size(x.source.nbytes)}"
    )
    # The seconds in twenty years say nothing of the data.
    sizes = [None if axis.role == "time" and len(axis) > _FINE_TIME else len(axis) for axis in x.axes]
    shape = " x ".join(f"{size:,}" if size else "time" for size in sizes)
    lines = [f"The tensor is {shape} ({', '.join(map(formatting.short, x.dims))}), {entries}."]
    rows = []
    for axis, size in zip(x.axes, sizes, strict=True):
        first, last = names(axis, np.array([0, len(axis) - 1]))
        rows.append([formatting.short(axis.name), size, first, last])
        if isinstance(axis, Calendar):
            facts |= {"resolution": str(axis.resolution), "timezone": axis.timezone}
            facts["ends"] = f"{axis.take(np.array([len(axis)]))[0].astype('M8[s]')}+00:00"
            zone = f", on the clock of {axis.timezone}" if axis.timezone else ""
            lines.append(f"Time runs from {first} to {last} in slices of {axis.resolution}{zone}.")
        elif axis.has_dates and axis.ordered:
            calendar = getattr(axis, "calendar", "proleptic_gregorian")
            named = f", in the {calendar} calendar" * (calendar != "proleptic_gregorian")
            lines.append(f"Time runs from {first} to {last}{named}.")
    return facts, lines, Table("The modes", ["mode", "slices", "first", "last"], rows)


def listed_files(files: list[str]) -> str:
    if len(files) > _LISTED_FILES:
        return formatting.counted(len(files), "file")
    return ", ".join(os.path.basename(shown(file).rstrip("/")) for file in files)


def file_bytes(file: str) -> int:
    from tensorthaw.filesystem.location import accessing, locate

    if isinstance(file, InputFile) and file.size is not None:
        return file.size
    fs, path = locate(file)
    with accessing(file, "read"):
        return int(fs.size(path) or 0)


def guessed_rows(files: list[str]) -> int:
    """A guess at the rows in files that have not been read."""
    unpacked = (file_bytes(file) * (_PACKING if shown(file).endswith(_PACKED) else 1) for file in files)
    return sum(unpacked) // _ROW_BYTES
