"""The folder that a conversion writes to. It is marked as ours first, and nothing else in it is touched."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import zarr

from tensorthaw.errors import ConfigError, DataError
from tensorthaw.filesystem.commit import GROUP, encode_group, read_marker
from tensorthaw.filesystem.files import Files
from tensorthaw.filesystem.location import shown
from tensorthaw.store.dense.converted import is_rewritten
from tensorthaw.store.dense.fetch import store_at
from tensorthaw.store.dense.manifest import FORMAT, KIND, MANIFEST


def is_array_name(name: str) -> bool:
    return bool(name.strip(". ")) and name != GROUP and name[:2] != "__" and not {"/", "\\"} & set(name)


@dataclass(frozen=True)
class Destination:
    """A store of these `arrays`: the tensor's values, then each mode's labels, then other coordinates."""

    store: str
    arrays: tuple[str, ...]

    def __post_init__(self) -> None:
        for name in self.arrays:
            if not is_array_name(name):
                raise ConfigError(f"A mode of a Zarr store can't be called {name!r}. Rename it.")

    @property
    def marker(self) -> dict[str, Any]:
        return {"kind": KIND, "format": FORMAT, "arrays": list(self.arrays)}

    def claim(self) -> None:
        """Take a path that is free, or that holds only an unfinished conversion."""
        files = Files(self.store)
        if names := set(files.names("")):
            earlier = self._earlier() if GROUP in names else None
            if (
                earlier is None
                or not names <= {GROUP, *earlier.arrays}
                or files.get(f"{earlier.arrays[0]}/{MANIFEST}") is not None
                or is_rewritten(zarr.open_group(store_at(self.store), mode="r"), shown(self.store))
            ):
                raise ConfigError(f"{shown(self.store)} exists already. Remove it, or choose another path.")
            earlier.clear()
        files.put({GROUP: encode_group(self.marker)})

    def _earlier(self) -> Destination | None:
        """What the marker that is there already says, if it is one that we would write."""
        found = read_marker(self.store)
        with suppress(ValueError, KeyError, TypeError, AttributeError):
            earlier = Destination(self.store, tuple(found["arrays"]))
            return earlier if earlier.arrays and found == earlier.marker else None
        return None

    def put(self, contents: Mapping[str, bytes | memoryview]) -> None:
        """Their contents are durable at once, and their names after `settle`."""
        files = Files(self.store)
        # This also stops the tasks that are still running when a conversion fails and clears up.
        if files.get(GROUP) is None:
            raise DataError(f"{shown(self.store)} was removed, or a worker can't see it. Use a shared path.")
        files.put(contents)
        files.sync(list(contents), entries=False)

    def settle(self, keys: Sequence[str]) -> None:
        """Many files share their folders, so those are synced once for all."""
        Files(self.store).sync(keys, contents=False)

    def clear(self) -> None:
        """Remove what a conversion wrote. The marker goes late, so that an interrupted removal can resume."""
        files = Files(self.store)
        files.remove(self.arrays[1:])
        with suppress(DataError):  # until the marker has gone, tasks may still add shards
            files.remove(self.arrays[:1])
        files.remove([GROUP])
        files.remove(self.arrays[:1])
        if files.local:
            with suppress(OSError):  # it holds someone else's file
                os.rmdir(files.root)
