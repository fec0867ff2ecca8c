"""A job's event logs, which are ingested into its store."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import Field

from tensorthaw.errors import ConfigError
from tensorthaw.ingest.options import EventOptions
from tensorthaw.ingest.paths import expand
from tensorthaw.jobs.fingerprint import digest
from tensorthaw.jobs.settings import Names
from tensorthaw.jobs.sizes import ANY_STEP_BYTES, Cost, Size
from tensorthaw.jobs.step import TENSOR, Context, Outcome, Step, Store
from tensorthaw.report import text
from tensorthaw.report.sections import Section, Table
from tensorthaw.store.location import shown

if TYPE_CHECKING:
    from tensorthaw.ingest.events import Ingested
    from tensorthaw.tensor import Tensor

_PACKED = (".gz", ".zip", ".bz2", ".zst", ".xz", ".parquet", ".xlsx")
_PACKING = 4  # bytes of text for a byte of such a file
_ROW_BYTES = 40
_BLOCK_BYTES = 2**26
_COPIES = 7  # of a block of events: as text, as columns, and while it is sorted
_LISTED_FILES = 3
_ROWS = ("rows_read", "rows_kept", "rows_rejected", "rows_filtered")


class EventsInput(Step, EventOptions):
    use = "events"
    leaner = ""
    gives = TENSOR
    heavy = True
    modules = ("pandas", "numba", "tensorthaw.ingest.events")
    stores: ClassVar[tuple[str, ...]] = ("events.zarr",)

    events: Names = Field(description="A file, a folder, a glob or a URL, or a list of them.")

    def locate(self, base: Path) -> list[str]:
        if self.append:
            raise ConfigError(
                "A job's store holds just the files that it names, and grows with them by itself. Name "
                'them all, or grow a store with "tensorthaw ingest --append" and give that as the tensor.'
            )
        return expand(self.events, base)

    def lineage(self) -> str:
        return json.dumps(self._options().model_dump(mode="json"), sort_keys=True)

    def stamp(self, store: str) -> str | None:
        from tensorthaw.store.manifest import generations

        return _stamp(store, generations(store))

    def revert(self, store: str, stamp: str | None) -> bool:
        """A store keeps the files of the generation before its last."""
        from tensorthaw.store.files import Files
        from tensorthaw.store.manifest import generations, manifest_key

        *before, last = generations(store)
        if reverts := bool(before) and _stamp(store, before) == stamp:
            Files(store).remove([manifest_key(last)])
        return reverts

    def run(self, context: Context) -> Outcome:
        from tensorthaw.store.read import describe

        assert context.store
        ingested = self._update(context.files, context.store)
        stored = describe(context.store.path)
        return _outcome(ingested, {name: stored[name] for name in _ROWS}, context.files)

    def _update(self, files: list[str], store: Store) -> Ingested:
        """Make the store hold just these files, by adding to it if that will do."""
        from tensorthaw.ingest.events import ingest
        from tensorthaw.store.manifest import newest

        stored = newest(store.path) if store.extend else None
        if stored and stored.inputs.keys() <= set(map(shown, files)):
            with suppress(ConfigError):  # the new events don't suit a step that the old ones gave
                return ingest(files, store.path, self._options(append=True, overwrite=False))
        return ingest(files, store.path, self._options(overwrite=True))

    def _options(self, **changed: Any) -> EventOptions:
        return EventOptions(**{name: getattr(self, name) for name in EventOptions.model_fields} | changed)

    def load(self, context: Context) -> Tensor:
        from tensorthaw.store.read import open_events

        assert context.store
        return open_events(context.store.path)

    def size(self, files: list[str]) -> Size:
        nbytes = guessed_rows(files) * 8 * (len(self.modes) + 2)
        return Size(nbytes, (*self.modes, "time"), blocks=nbytes // _BLOCK_BYTES + 1)

    def cost(self, size: Size, files: list[str]) -> Cost:
        from tensorthaw.ingest.pieces import range_count

        sizes = list(map(file_bytes, files))
        return Cost(sum(sizes), ANY_STEP_BYTES + _COPIES * size.block, sum(map(range_count, sizes)))


def _stamp(store: str, generations: list[int]) -> str:
    from tensorthaw.store.files import Files
    from tensorthaw.store.manifest import manifest_key

    return digest([Files(store).get(manifest_key(last)) for last in generations[-1:]])


class StoredEvents(EventsInput):
    """For `tensorthaw ingest`, whose store is the user's to place, and not part of an output folder."""

    stores = ()

    store: str

    def locate(self, base: Path) -> list[str]:
        return expand(self.events, base)

    def run(self, context: Context) -> Outcome:
        from tensorthaw import engine
        from tensorthaw.ingest.events import ingest

        with engine.journalling(None):  # its tasks write
            ingested = ingest(context.files, self.store, self._options())
        return _outcome(ingested, {name: getattr(ingested, name) for name in _ROWS}, context.files)


def _outcome(ingested: Ingested, rows: dict[str, int], files: list[str]) -> Outcome:
    import pyarrow

    pyarrow.default_memory_pool().release_unused()  # the later steps can't reuse Arrow's pages
    account = ", ".join(f"{rows[name]:,} {name.removeprefix('rows_')}" for name in _ROWS[1:])
    told = f"Read {text.counted(rows['rows_read'], 'row')} of {listed_files(files)}: {account}."
    facts, lines, table = about(ingested.tensor)
    section = Section("What was read", [told, *lines, *ingested.notes], [table])
    return Outcome(rows | facts | {"notes": ingested.notes}, section)


def about(x: Tensor) -> tuple[dict[str, Any], list[str], Table]:
    """Facts of a tensor, and the same for people. The values of a dense one are not read."""
    import numpy as np

    from tensorthaw.axes import Calendar
    from tensorthaw.model import describe
    from tensorthaw.report.spans import names

    facts: dict[str, Any] = {"dims": x.dims, "shape": x.shape, "nnz": x.nnz if x.sparse else None}
    facts["size"] = Size.of(x)
    held = text.counted(x.nnz, "non-zero") if x.sparse else f"dense, {text.size(x.source.nbytes)}"
    lines = [f"The tensor is {describe(x.shape)} ({', '.join(map(text.short, x.dims))}), {held}."]
    rows = []
    for axis in x.axes:
        first, last = names(axis, np.array([0, len(axis) - 1]))
        rows.append([text.short(axis.name), len(axis), first, last])
        if isinstance(axis, Calendar):
            facts |= {"resolution": str(axis.resolution), "timezone": axis.timezone}
            facts["ends"] = f"{axis.take(np.array([len(axis)]))[0].astype('M8[s]')}+00:00"
            zone = f", on the clock of {axis.timezone}" if axis.timezone else ""
            lines.append(f"Time runs from {first} to {last} in slices of {axis.resolution}{zone}.")
    return facts, lines, Table("The modes", ["mode", "slices", "first", "last"], rows)


def listed_files(files: list[str]) -> str:
    if len(files) > _LISTED_FILES:
        return text.counted(len(files), "file")
    return ", ".join(os.path.basename(shown(file).rstrip("/")) for file in files)


def file_bytes(file: str) -> int:
    from tensorthaw.store.location import accessing, locate

    fs, path = locate(file)
    with accessing(file, "read"):
        return int(fs.size(path) or 0)


def guessed_rows(files: list[str]) -> int:
    """A guess at the rows in files that have not been read."""
    unpacked = (file_bytes(file) * (_PACKING if shown(file).endswith(_PACKED) else 1) for file in files)
    return sum(unpacked) // _ROW_BYTES
