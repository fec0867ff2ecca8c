"""The files that a Delta table's log lists."""

from __future__ import annotations

import hashlib
import json
import posixpath
import re
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from tensorthaw.errors import ConfigError, DataError
from tensorthaw.filesystem.location import is_url, shown
from tensorthaw.ingest.lake.input_file import DeltaEntry, InputFile
from tensorthaw.ingest.lake.listing import DELTA_LOG, Tree

if TYPE_CHECKING:
    import pyarrow as pa

# The reader features that are applied here, or that leave the meaning of the data files as it is.
_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
    "variantType-preview",
}
_LOG_FILE = re.compile(r"(\d{20})\..*(json|parquet)")


def table_files(tree: Tree, root: str) -> dict[str, InputFile]:
    """The files of the table's newest version, by their paths in `tree`."""
    name = shown(tree.location(root))
    try:
        from deltalake.exceptions import DeltaError
    except ImportError:
        raise ConfigError(f'{name} is a Delta table. To read it, install "tensorthaw[delta]".') from None
    with tempfile.TemporaryDirectory(prefix="tensorthaw-") as scratch:
        folder = root if tree.local else _copied_log(tree, root, scratch)
        try:
            files = dict(_list_files(tree, root, folder))
        except DeltaError as error:
            cause = str(error).partition("\n")[0].replace(folder, name).rstrip(".")
            raise DataError(f"{name} is a Delta table whose log can't be read: {cause}.") from None
    if not files:
        raise DataError(f"{name} is a Delta table that has no rows, so the tensor would be empty.")
    return files


def _copied_log(tree: Tree, root: str, scratch: str) -> str:
    """A local table with the log from its last checkpoint on.

    deltalake has its own clients and settings for object stores. This way it needs none: the log is reached
    just as the data is, with the same endpoint, credentials and retries.
    """
    log, first = posixpath.join(root, DELTA_LOG), 0
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):  # the protocol calls it a hint
        first = int(json.loads(tree.fs.cat_file(f"{log}/_last_checkpoint"))["version"])
    listing = tree.listing(log)
    numbered = filter(None, map(_LOG_FILE.fullmatch, listing.files))
    names = [match[0] for match in numbered if int(match[1]) >= first]
    if "_sidecars" in listing.folders:
        names += [f"_sidecars/{name}" for name in tree.listing(f"{log}/_sidecars").files]
    _copy(tree, root, [f"{log}/{name}" for name in names], scratch)
    return scratch


def _copy(tree: Tree, root: str, paths: list[str], scratch: str) -> None:
    targets = [Path(scratch, posixpath.relpath(path, root)) for path in paths]
    contents = tree.fs.cat_ranges(paths, [None] * len(paths), [None] * len(paths))
    for target, content in zip(targets, contents, strict=True):
        if isinstance(content, Exception):
            raise content
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content)


def _list_files(tree: Tree, root: str, folder: str) -> Iterator[tuple[str, InputFile]]:
    import pyarrow as pa
    from deltalake import DeltaTable

    location, table = tree.location(root), DeltaTable(folder)
    metadata = table.metadata()
    mapping = metadata.configuration.get("delta.columnMapping.mode", "none")
    unknown = sorted(set(table.protocol().reader_features or ()) - _FEATURES)
    if unknown := unknown + ["column mapping by id"] * (mapping == "id"):
        raise DataError(
            f"{shown(location)} is a Delta table with {' and '.join(unknown)}, which can't be read. "
            "Export it to Parquet files, or hand it over as a data frame."
        )
    columns = dict(_columns(json.loads(table.schema().to_json()), mapping != "none"))
    renamed = sorted(columns.items()) if mapping != "none" else []
    actions = pa.table(table.get_add_actions())
    if not len(actions):
        return
    hidden = {}
    if "deletion_vector" in actions.column_names and actions["deletion_vector"].null_count < len(actions):
        if not tree.local:
            vectors = [at for at in tree.fs.find(root) if re.search(r"/deletion_vector_[^/]*\.bin$", at)]
            _copy(tree, root, vectors, folder)
        hidden = dict(_deleted_rows(table))
    keys = {key: _texts(actions["partition"], key) for key in metadata.partition_columns}
    rows = actions.select(["path", "size_bytes", "modification_time"]).to_pydict().values()
    for at, (written, size, modified) in enumerate(zip(*rows, strict=True)):
        name = unquote(written)
        if is_url(name) or name.startswith(("/", "file:")) or ".." in name.split("/"):
            raise DataError(
                f"{shown(location)} is a Delta table whose files lie outside it, as a shallow clone's do. "
                "Read the table that holds them."
            )
        deleted = hidden.pop(name, None)
        # Other rows or columns of the same bytes are other events.
        view = hashlib.sha256(repr((deleted and zlib.decompress(deleted), renamed)).encode()).hexdigest()[:16]
        path, entry = f"{root}/{name}", DeltaEntry(location, f"{metadata.id}/{name}", columns, deleted)
        own = {key: values[at] for key, values in keys.items()}
        yield path, InputFile(tree.location(path), size, f"{size} {modified} {view}", own, entry)
    if hidden:
        raise DataError(f"{shown(location)} has deletion vectors that match none of its files.")


def _columns(struct: dict[str, Any], mapped: bool) -> Iterator[tuple[str, str]]:
    """The dotted name of each column and nested field: in the table, and in its files."""
    for field in struct["fields"]:
        name, kind = field["name"], field["type"]
        stored = field["metadata"].get("delta.columnMapping.physicalName", name) if mapped else name
        if isinstance(kind, dict) and kind["type"] == "struct":
            yield from ((f"{name}.{inner}", f"{stored}.{kept}") for inner, kept in _columns(kind, mapped))
        else:
            yield name, stored


def _texts(partitions: pa.ChunkedArray, key: str) -> list[str | None]:
    import pyarrow.compute as pc

    return pc.struct_field(partitions, [key]).cast("string").to_pylist()


def _deleted_rows(table: Any) -> Iterator[tuple[str, bytes]]:
    """For each file with a deletion vector, its path in the table and `DeltaEntry.deleted`."""
    import numpy as np
    import pyarrow as pa

    root = unquote(table.table_uri).rstrip("/") + "/"
    for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
        for uri, kept in zip(batch["filepath"].to_pylist(), batch["selection_vector"], strict=True):
            bits = np.packbits(~kept.values.to_numpy(zero_copy_only=False))
            yield unquote(uri).removeprefix(root), zlib.compress(bits.tobytes())
