"""Keeping the files of a table from being read as loose files: only its log says which of them count."""

import posixpath
from collections import defaultdict

from tensorthaw.errors import ConfigError, DataError
from tensorthaw.filesystem.location import shown
from tensorthaw.ingest.lake.delta import table_files
from tensorthaw.ingest.lake.input_file import InputFile
from tensorthaw.ingest.lake.listing import Tree

_TABLE_FILES = (".parquet", ".orc", ".avro", ".metadata.json", "version-hint.text")


class Selection:
    """The files that the paths of one input reach, in their order."""

    def __init__(self) -> None:
        self._files: dict[InputFile, None] = {}
        self._tables: dict[str, dict[str, InputFile]] = {}
        self._reached: dict[str, set[str]] = defaultdict(set)
        self._roots: dict[str, str | None] = {}

    def add(self, file: InputFile) -> None:
        self._files[file] = None

    def add_match(self, tree: Tree, real: str, file: InputFile | None) -> None:
        """Take what `Tree.matches` found."""
        root = None
        if file is None or real.endswith(_TABLE_FILES):
            root = self._delta_root(tree, real if file is None else posixpath.dirname(real))
        if root is None:
            assert file is not None
            file.real = real if tree.local else None
            self.add(file)
            return
        table = tree.location(root)
        if table not in self._tables:
            self._tables[table] = table_files(tree, root)
            self._files.update(dict.fromkeys(sorted(self._tables[table].values())))
        self._reached[table].update(self._tables[table] if file is None else [real])

    def files(self) -> list[InputFile]:
        """Part of a table is refused: a compaction may move rows into it or out of it."""
        for table, files in self._tables.items():
            if missed := len(files.keys() - self._reached[table]):
                keys = list(next(iter(files.values())).keys)
                choose = f", and choose among {', '.join(keys)} with where" if keys else ""
                raise ConfigError(
                    f"{shown(table)} is a Delta table, and the input leaves out {missed:,} of its "
                    f"{len(files):,} files. Give the table's folder{choose}."
                )
        return list(self._files)

    def _delta_root(self, tree: Tree, folder: str) -> str | None:
        """The Delta table that a folder lies in, if any. A table of another kind is refused."""
        location = tree.location(folder)
        if location not in self._roots:
            parent = posixpath.dirname(folder)
            if (kind := tree.table_format(folder)) == "Delta":
                self._roots[location] = folder
            elif kind:
                raise DataError(
                    f"{shown(location)} is an Apache {kind} table, which tensorthaw doesn't read: its files "
                    "alone may hold deleted and repeated rows. Export it to Parquet files, or hand it over "
                    "as a data frame."
                )
            else:
                self._roots[location] = self._delta_root(tree, parent) if parent not in ("", folder) else None
        return self._roots[location]
