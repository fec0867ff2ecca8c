"""An input file, and what its path and its listing say of it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import unquote

from tensorthaw.errors import DataError
from tensorthaw.store.location import details, shown

_NULL_KEY = "__HIVE_DEFAULT_PARTITION__"
# An object store's tag is a hash of the content. Elsewhere, only times show a change.
_CHANGE_MARKS = (("ETag",), ("etag",), ("mtime", "created", "LastModified", "last_modified", "updated"))

Keys = dict[str, str | None]


@dataclass(frozen=True)
class DeltaEntry:
    """What a Delta table's log says of one of its files."""

    table: str
    """The table's path or URL."""
    name: str
    """The file's path within the table."""
    columns: tuple[str, ...] = ()
    """The table's columns now. An older file may lack some."""
    stored_as: Mapping[str, str] = field(default_factory=dict)
    """The columns that have another name in the file."""
    kept: bytes | None = None
    """If a deletion vector hides rows, a bit for each row that is set if the row counts; compressed."""


class InputFile(str):
    """A file's absolute path or URL, which also carries what is known of the file without reading it."""

    size: int | None
    mark: str | None
    """It changes when the file's rows do. None if the file system doesn't show changes."""
    keys: Keys
    """Its partition keys, which are constant columns of its rows. None is a missing value."""
    delta: DeltaEntry | None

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
        marks = ([str(entry[key]) for key in keys if entry.get(key)] for keys in _CHANGE_MARKS)
        mark = next(filter(None, marks), None)
        return cls(path, entry["size"], " ".join([str(entry["size"]), *mark]) if mark else None)

    @property
    def table(self) -> str | None:
        """The Delta table whose log lists it."""
        return self.delta.table if self.delta else None

    @property
    def scope(self) -> list[Any]:
        """What, besides its content, tells its events from another file's. Empty for a loose file.

        Equal files in two partitions hold different events, and so do any two files of a Delta table.
        """
        keys: list[Any] = [[key, value] for key, value in sorted(self.keys.items())]
        return [*keys, self.delta.name, self.mark] if self.delta else keys

    def refreshed(self) -> InputFile:
        """As its file system describes it now. The files of a Delta table never change."""
        if self.delta:
            return self
        if (entry := details(self)) is None:
            raise DataError(f"{shown(self)}: there is no such file. Check the path.")
        return InputFile.listed(str(self), entry)


def hive_keys(path: str) -> Keys:
    """The keys of the folders named `key=value` that a file lies in."""
    keys: Keys = {}
    for folder in shown(path).replace(os.sep, "/").split("/")[:-1]:
        key, equals, value = folder.partition("=")
        if key and equals:
            keys[unquote(key)] = None if value == _NULL_KEY else unquote(value)
    return keys
