"""The manifest of a converted tensor, which is written last and vouches for the rest. See docs/arrays.md."""

from __future__ import annotations

import base64
import zlib
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from tensorthaw.blocks import Summary
from tensorthaw.errors import DataError
from tensorthaw.filesystem.commit import ChecksummedJson

FORMAT = 1
KIND = "dense"
MANIFEST = "manifest.json"
"""Kept in the array's own folder, where Zarr looks for no members."""
SEAL_BYTES = 4
"""Each shard carries its checksum just before its index, so the read of the index also identifies it."""
_JSON = ChecksummedJson(FORMAT, zlib.crc32, (", ", ": "))


@dataclass(frozen=True, eq=False)
class DenseManifest:
    """`checksums` has a value a shard, in row-major order; `labels` has a checksum a file."""

    shape: tuple[int, ...]
    statistics: Summary
    largest_chunk: int
    checksums: np.ndarray
    labels: dict[str, int]

    def encode(self) -> bytes:
        fields = {
            "format": FORMAT,
            "shape": self.shape,
            # JSON has no infinity, which is the minimum of no values.
            "statistics": {
                k: v if np.isfinite(float(v)) else str(v) for k, v in asdict(self.statistics).items()
            },
            "largest_chunk": self.largest_chunk,
            "checksums": base64.b64encode(self.checksums.astype("<u4").tobytes()).decode(),
            "labels": self.labels,
        }
        return _JSON.encode(fields)

    @classmethod
    def decode(cls, data: bytes, name: str) -> DenseManifest:
        fields = _JSON.decode(data, name) or {}
        try:
            return cls._of(fields)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise damage_error(name, MANIFEST, "damaged") from error

    @classmethod
    def _of(cls, fields: dict[str, Any]) -> DenseManifest:
        statistics: Any = {k: float(v) if isinstance(v, str) else v for k, v in fields["statistics"].items()}
        return cls(
            tuple(fields["shape"]),
            Summary(**statistics),
            fields["largest_chunk"],
            np.frombuffer(base64.b64decode(fields["checksums"]), "<u4"),
            fields["labels"],
        )


def damage_error(name: str, key: str, state: str) -> DataError:
    return DataError(f"{name}: {key} is {state}. Restore it from a copy, or convert the tensor again.")
