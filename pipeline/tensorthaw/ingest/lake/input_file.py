"""An input file, and what its path and its listing say of it."""

from __future__ import annotations

import os
import stat
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self
from urllib.parse import unquote

from tensorthaw.errors import DataError
from tensorthaw.filesystem.changes import change_mark, local_mark
from tensorthaw.filesystem.location import details, is_url, shown

Keys = dict[str, str | None]


@dataclass(frozen=True)
class DeltaEntry:
    """What a Delta table's log says of one of its files."""

    table: str
    """The table's path or URL."""
    name: str
    """The table's id and the file's path within it."""
    columns: Mapping[str, str]
    """The table's columns, each with its name in the files. An older file may lack some."""
    deleted: bytes | None = None
    """If a deletion vector hides rows: a bit for each row, which is set if it is hidden; compressed."""


class InputFile(str):
    """A file's absolute path or URL, which also carries what is known of the file without reading it."""

    size: int | None
    mark: str | None
    """It changes when the file's rows do. None if the file system doesn't show changes."""
    keys: Keys
    """Its partition keys, which are constant columns of its rows. None is a missing value."""
    delta: DeltaEntry | None
    real: str | None = None
    """Its path without links, if a listing has found it."""
    digests: Mapping[tuple[int, int], str] = {}
    """The SHA-256 of ranges of its bytes, by start and length, if a job's planner has hashed it."""

    def __new__(
        cls,
        path: str,
        size: int | None = None,
        mark: str | None = None,
        keys: Keys | None = None,
        delta: DeltaEntry | None = None,
    ) -> Self:
        file = super().__new__(cls, path)
        file.size, file.mark, file.delta = size, mark, delta
        file.keys = hive_keys(path) if keys is None else keys
        return file

    @classmethod
    def listed(cls, path: str, entry: Mapping[str, Any]) -> Self:
        """From the entry that fsspec's `ls` or `info` has for it."""
        if entry["type"] != "file":
            raise DataError(f"{shown(path)} is not a regular file. Save its content to one first.")
        return cls(path, entry["size"], change_mark(entry))

    @property
    def table(self) -> str | None:
        """The Delta table whose log lists it."""
        return self.delta.table if self.delta else None

    @property
    def scope(self) -> list[Any]:
        """What, besides its content, tells its events from another file's. Empty for a loose file.

        Equal files in two partitions hold different events, and so do any two files of a Delta table.
        """
        if not (self.keys or self.delta):
            return []
        keys: list[Any] = [[key, value] for key, value in sorted(self.keys.items())]
        return [*keys, self.delta.name, self.mark] if self.delta else keys

    def refreshed(self) -> InputFile:
        """As its file system describes it now. The files of a Delta table never change."""
        return self if self.delta else described(str(self))


def described(path: str) -> InputFile:
    """A loose file, as its file system describes it now."""
    try:
        if not is_url(path) and stat.S_ISREG((status := os.stat(path)).st_mode):
            return InputFile(path, status.st_size, local_mark(status))
    except OSError:
        pass  # the request below says what is wrong
    if (entry := details(path)) is None:
        raise DataError(f"{shown(path)}: there is no such file. Check the path.")
    return InputFile.listed(path, entry)


def hive_keys(path: str) -> Keys:
    """The keys of the folders named `key=value` that a file lies in. An inner one overrides an outer."""
    if "=" not in path:
        return {}
    folders = shown(path).replace(os.sep, "/").split("/")[:-1]
    return {key: value for folder in folders if "=" in folder[1:] for key, value in _keys_of(folder).items()}


@lru_cache(2**14)
def _keys_of(folder: str) -> Keys:
    import pyarrow as pa
    from pyarrow import dataset

    # As text, so that 007 stays 007.
    schema = pa.schema([(unquote(folder.partition("=")[0]), pa.string())])
    try:
        return dataset.get_partition_keys(dataset.HivePartitioning(schema).parse(f"/{folder}/"))
    except (pa.ArrowInvalid, UnicodeError):
        return {}  # its escapes spell no text, so it is a folder like any other
