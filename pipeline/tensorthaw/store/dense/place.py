"""The folder that a conversion writes to. It is marked as ours first, and nothing else in it is touched."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tensorthaw.errors import ConfigError, DataError
from tensorthaw.store.dense.manifest import FORMAT, KIND, MANIFEST
from tensorthaw.store.location import accessing, is_url, locate, shown

_ROOT = "zarr.json"


@dataclass(frozen=True)
class Place:
    """A store of these `arrays`: the tensor's values, then each mode's labels."""

    store: str
    arrays: tuple[str, ...]

    def __post_init__(self) -> None:
        for name in self.arrays:
            if not name.strip(". ") or name == _ROOT or name.startswith("__") or {"/", "\\"} & set(name):
                raise ConfigError(f"A mode of a Zarr store can't be called {name!r}. Rename it.")

    @property
    def marker(self) -> dict[str, Any]:
        """The attributes of the root group."""
        return {"tensorthaw": {"kind": KIND, "format": FORMAT, "arrays": list(self.arrays)}}

    def claim(self) -> None:
        """Take a path that is free, or that holds only an unfinished conversion."""
        fs, root = locate(self.store)
        with accessing(shown(self.store), "written"):
            fs.invalidate_cache()
            names = (
                {path.rstrip("/").rpartition("/")[2] for path in fs.ls(root, detail=False)}
                if fs.exists(root)
                else set()
            )
            if names:
                earlier = self._earlier()
                if (
                    earlier is None
                    or not names <= {_ROOT, *earlier.arrays}
                    or fs.exists(f"{root}/{earlier.arrays[0]}/{MANIFEST}")
                ):
                    raise ConfigError(
                        f"{shown(self.store)} exists already. Remove it, or choose another path."
                    )
                earlier.clear()
            group = {"zarr_format": 3, "node_type": "group", "attributes": self.marker}
            fs.pipe_file(f"{root}/{_ROOT}", json.dumps(group).encode())

    def _earlier(self) -> Place | None:
        """What the marker that is there already says, if it is one that we would write."""
        fs, root = locate(self.store)
        with suppress(FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError, AttributeError):
            found = json.loads(fs.cat_file(f"{root}/{_ROOT}"))["attributes"]
            earlier = Place(self.store, tuple(found["tensorthaw"]["arrays"]))
            return earlier if earlier.arrays and found == earlier.marker else None
        return None

    def put(self, files: Mapping[str, bytes]) -> None:
        fs, root = locate(self.store)
        with accessing(shown(self.store), "written"):
            # This also stops the tasks that are still running when a conversion fails and clears up.
            if not fs.exists(f"{root}/{_ROOT}"):
                raise DataError(
                    f"{shown(self.store)} was removed, or a worker can't see it. Use a shared path."
                )
            for key, data in files.items():
                fs.pipe_file(f"{root}/{key}", data)

    def clear(self) -> None:
        """Remove what a conversion wrote. The marker goes last, so that an interrupted removal can resume."""
        fs, root = locate(self.store)
        for name in (*self.arrays, _ROOT, self.arrays[0]):
            fs.invalidate_cache()
            for path in fs.find(f"{root}/{name}"):  # `rm` would take brackets in a path for a glob
                fs.rm_file(path)
        if not is_url(self.store):
            for folder, _, _ in os.walk(root, topdown=False):
                with suppress(OSError):  # it holds someone else's file
                    os.rmdir(folder)
