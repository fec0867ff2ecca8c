"""The manifest of a converted tensor, which is written last and vouches for the rest. See docs/arrays.md."""

from __future__ import annotations

import base64
import json
import zlib
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from tensorthaw.blocks import Summary
from tensorthaw.errors import DataError

FORMAT = 1
KIND = "dense"
MANIFEST = "manifest.json"
"""Kept in the array's own folder, where Zarr looks for no members."""
SEAL_BYTES = 4
"""Each shard carries its checksum just before its index, so the read of the index also identifies it."""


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
        return json.dumps(fields | {"checksum": _checksum(fields)}).encode()

    @classmethod
    def decode(cls, data: bytes, name: str) -> DenseManifest:
        try:
            fields = dict(json.loads(data))
        except (ValueError, TypeError):
            fields = {}
        if fields.get("format", FORMAT) != FORMAT:
            raise DataError(f"{name} has the format {fields['format']!r}, not {FORMAT}. Upgrade tensorthaw.")
        if fields.pop("checksum", None) != _checksum(fields):
            raise broken(name, MANIFEST, "damaged")
        try:
            return cls._of(fields)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise broken(name, MANIFEST, "damaged") from error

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


def broken(name: str, key: str, state: str) -> DataError:
    return DataError(f"{name}: {key} is {state}. Restore it from a copy, or convert the tensor again.")


def _checksum(fields: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(fields, sort_keys=True).encode())
