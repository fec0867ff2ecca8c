"""Arrays that tasks leave for later tasks, in a folder that all workers reach."""

from __future__ import annotations

import math
import os
import secrets
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tensorthaw import engine
from tensorthaw.configuration import limits
from tensorthaw.engine.cluster import current_client
from tensorthaw.errors import ConfigError, RetryableError, TensorthawError
from tensorthaw.filesystem.files import Files
from tensorthaw.filesystem.location import absolute, is_private, is_url, shown

_MARKER = "open"


class Stored(NamedTuple):
    """Some rows of an array, as bytes of a file."""

    key: str
    start: int
    stop: int
    dtype: str
    row: tuple[int, ...]

    def between(self, first: int, stop: int) -> Stored:
        """Those of its rows."""
        width = np.dtype(self.dtype).itemsize * math.prod(self.row)
        return self._replace(start=self.start + first * width, stop=self.start + stop * width)


@dataclass(frozen=True)
class Scratch:
    """No name is used twice, so a task may run twice, or late."""

    location: str

    @classmethod
    @contextmanager
    def open(cls) -> Iterator[Scratch]:
        """A new folder under the setting `scratch`, which is deleted afterwards."""
        parent, name = absolute(limits().scratch or tempfile.gettempdir()), f"shards-{secrets.token_hex(6)}"
        scratch = cls(f"{parent}/{name}")
        try:
            if not is_url(parent):
                os.makedirs(scratch.location, 0o777 if limits().scratch else 0o700)
            Files(scratch.location).put({_MARKER: b"1"})
            yield scratch
        finally:
            with suppress(TensorthawError):
                Files(parent).remove([name])

    def is_shared(self) -> bool:
        """Whether every worker that there is now can see it."""
        if (client := current_client()) is None or is_url(self.location):
            return True
        return all(client.run(os.path.exists, f"{self.location}/{_MARKER}", on_error="ignore").values())

    def map(self, function: Any, items: Iterable[Any], *shared: Any, label: str | None = None) -> list[Any]:
        """`engine.map` of `function(item, this, *shared)`."""
        if is_private(self.location):
            return engine.map(function, items, self, *shared, label=label, where="here")
        return engine.map(function, items, self, *shared, label=label)

    def put(self, array: np.ndarray, edges: Sequence[int] | np.ndarray = ()) -> list[Stored]:
        """Write an array, to be read whole, or in the runs of rows between `edges`."""
        files, key, array = Files(self.location), secrets.token_hex(8), np.ascontiguousarray(array)
        if files.local and not os.path.exists(f"{files.root}/{_MARKER}"):
            raise ConfigError(
                f"{shown(self.location)} is not where a worker can see it. Put the output, or the setting "
                "scratch, on a file system that all workers share, or in an object store."
            )
        if array.size:
            files.put({key: array.data.cast("B")})
        whole = Stored(key, 0, array.nbytes, array.dtype.str, array.shape[1:])
        return [whole.between(*ends) for ends in pairwise(map(int, edges))] or [whole]

    def get(self, wanted: Sequence[Stored]) -> list[np.ndarray]:
        """The arrays, which can't be written to."""
        filled = [it for it in wanted if it.stop > it.start]
        read = iter(Files(self.location).get_all([it.key for it in filled], [it[1:3] for it in filled]))
        arrays = []
        for it in wanted:
            data = next(read) if it.stop > it.start else b""
            if data is None or len(data) != it.stop - it.start:
                raise RetryableError(f"{shown(self.location)}/{it.key} is gone or cut short. Run it again.")
            arrays.append(np.frombuffer(data, it.dtype).reshape(-1, *it.row))
        return arrays

    def remove(self, stored: Iterable[Stored]) -> None:
        if keys := sorted({it.key for it in stored if it.stop > it.start}):
            Files(self.location).remove(keys)
