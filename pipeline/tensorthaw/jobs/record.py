"""What a step's result says of itself, and the JSON that it is written in."""

from __future__ import annotations

import dataclasses
import json
import math
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from tensorthaw.filesystem.folder import Folder
from tensorthaw.filesystem.location import Location

FORMAT = 1
RECORD = "step.json"


@dataclass(frozen=True)
class Record:
    """One result of a step. Without an `id`, it only marks a folder and those `files` as ours."""

    name: str
    id: str = ""
    key: str = ""
    """Equal keys mean equal work."""
    recipe: str = ""
    """The part of the key that new data leaves as it is."""
    basis: dict[str, Any] = field(default_factory=dict)
    """What the key covers, without secrets."""
    used: dict[str, str] = field(default_factory=dict)
    """The ids of the results that it was made from."""
    hashes: dict[str, str] = field(default_factory=dict)
    """See `Fingerprint`."""
    store: str | None = None
    stamp: str | None = None
    """The name of the step's store, if it has one, and what told its state."""
    store_bytes: int | None = None
    """The size of a store that never changes."""
    finished: str = ""
    seconds: float = 0.0
    facts: dict[str, Any] = field(default_factory=dict)
    section: dict[str, Any] = field(default_factory=dict)
    files: dict[str, int] = field(default_factory=dict)
    """Their sizes."""

    @classmethod
    def read(cls, folder: Path) -> Record | None:
        """That in a local folder, if the folder is ours."""
        return (
            cls.decode((folder / RECORD).read_bytes(), folder.name) if (folder / RECORD).is_file() else None
        )

    @classmethod
    def decode(cls, data: bytes | None, name: str) -> Record | None:
        """The record, if it is one of that step. A copy of a folder under another name is the user's."""
        try:
            record = cls(**json.loads(data or b""))
        except (ValueError, TypeError):
            return None
        return record if record.name == name else None

    def encode(self) -> bytes:
        fields = plain(dataclasses.replace(self, hashes={})) | {"hashes": self.hashes}  # one for each file
        return json.dumps(fields, allow_nan=False).encode()

    def damage(self, folder: Location) -> str | None:
        """One of its files that is missing from `folder` or has changed its size, if any has."""
        sizes = Folder(str(folder)).sizes_in("", without=[self.store])
        return next((name for name, size in self.files.items() if sizes.get(name) != size), None)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def to_json(value: Any, indent: int | None = 2) -> str:
    """Strict JSON: null stands for NaN and infinity."""
    return json.dumps(plain(value), indent=indent, allow_nan=False)


def plain(value: Any) -> Any:
    """`value` in JSON's own types."""
    if type(value) is str:  # by far the commonest
        return value
    if dataclasses.is_dataclass(value):
        value = {part.name: getattr(value, part.name) for part in dataclasses.fields(value)}
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int) else str(value)
