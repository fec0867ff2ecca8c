"""What the event store, the dense store and a job's output share in committing.

Each is marked as ours before anything else is written. Its data is then made durable (`Files.sync`), and last
comes the one JSON document that names it: a manifest, or summary.json.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tensorthaw.errors import DataError
from tensorthaw.filesystem.files import Files
from tensorthaw.filesystem.location import Location, shown

GROUP = "zarr.json"
MARKER = "tensorthaw"
"""The attribute of a store's root group that marks the store as ours."""


def encode_group(marker: dict[str, Any] | None = None) -> bytes:
    """The zarr.json of a group: with a `marker`, that of a store's root."""
    attributes = {} if marker is None else {MARKER: marker}
    return json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attributes}).encode()


def read_marker(store: Location) -> dict[str, Any]:
    """What a store's root group says of it. Empty if the store is absent, or not ours."""
    data = Files(store).get(GROUP)
    with suppress(ValueError, LookupError, TypeError):
        return dict(json.loads(data or b"")["attributes"][MARKER])
    return {}


def check_format(fields: dict[str, Any], newest: int, location: Location) -> None:
    """Refuse what a later version has written."""
    if (version := fields.get("format", newest)) not in range(1, newest + 1):
        raise DataError(
            f"{shown(location)} has format {version!r}, which is newer than the format {newest} that this "
            "version reads. Upgrade tensorthaw."
        )


@dataclass(frozen=True)
class ChecksummedJson:
    """A JSON object that holds its `format`, and the `checksum` of its other members, sorted."""

    newest: int
    checksum: Callable[[bytes], int | str]
    separators: tuple[str, str]

    def encode(self, fields: dict[str, Any]) -> bytes:
        return self._text(fields | {"checksum": self.checksum(self._text(fields))})

    def decode(self, data: bytes, location: Location) -> dict[str, Any] | None:
        """The members but for the checksum, or None if they are damaged."""
        try:
            fields = dict(json.loads(data))
        except (ValueError, TypeError):
            return None
        check_format(fields, self.newest, location)
        return fields if fields.pop("checksum", None) == self.checksum(self._text(fields)) else None

    def _text(self, fields: dict[str, Any]) -> bytes:
        return json.dumps(fields, sort_keys=True, separators=self.separators).encode()
