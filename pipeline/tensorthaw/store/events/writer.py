"""How a task adds files to a store."""

import os
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorthaw import engine
from tensorthaw.errors import ConfigError
from tensorthaw.filesystem.commit import encode_group
from tensorthaw.filesystem.files import Files
from tensorthaw.filesystem.location import shown
from tensorthaw.store.events import chunks
from tensorthaw.store.events.manifest import Array, File, checksum


@dataclass(frozen=True)
class Writer:
    """Writes for one transaction, from any process. No name is used twice, so a task may run twice."""

    store: str
    generation: int
    token: str

    def name(self, folder: str, ending: str | None = None) -> str:
        return f"{folder}/{self.generation:010}-{self.token}-{ending or secrets.token_hex(6)}"

    def put(self, contents: Mapping[str, bytes | memoryview]) -> None:
        files = Files(self.store)
        if files.local and not os.path.exists(f"{files.root}/zarr.json"):
            raise ConfigError(
                f"{shown(self.store)} is not where a worker can see it. Put the store on a file system that "
                "all workers share, or in an object store."
            )
        files.put(contents)

    def add_group(self, folder: str, arrays: Mapping[str, tuple[str, np.ndarray]]) -> dict[str, Array]:
        """Write a Zarr group of arrays, each given with the name of its dimension."""
        path = self.name(folder)

        def encode(name: str) -> tuple[Array, dict[str, bytes]]:
            dim, values = arrays[name]
            return chunks.encode(f"{path}/{name}", values, dim)

        records, contents = {}, {f"{path}/zarr.json": encode_group()}
        for name, (record, files) in zip(arrays, engine.map_threads(encode, list(arrays)), strict=True):
            records[name] = record
            contents |= files
        self.put(contents)
        return records

    def add_index(self, name: str, values: Any) -> Array:
        """Write labels, or numbers that describe a mode."""
        return self.add_group("labels", {name: ("index", values)})[name]

    def add_rejected(self, table: bytes) -> File:
        """Write a CSV file of rows that could not be read."""
        path = self.name("rejected") + ".csv"
        self.put({path: table})
        return File(path=path, checksum=checksum(table))
