"""Zstandard for gathers: many small chunks in one call, and a large one only as far as it is needed."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

BLOCK = 2**17
"""The most that is decoded in one step."""
_WORTH_STREAMING = 0.8  # of a frame: a stream copies what it decodes, so it is slower by the byte
_HAS_CHECKSUM = 0b100  # in the byte after a frame's magic number (RFC 8878)


def decompress(frames: np.ndarray, size: int) -> Any:
    """The `size` bytes in frames that lie end to end. One call for them all halves the time of small ones."""
    import pyarrow as pa

    return pa.Codec("zstd").decompress(frames, size)


def beginning(frame: Any, size: int, needed: int) -> Any | None:
    """The first `needed` of a frame's `size` bytes, or None if it should be decoded whole."""
    import pyarrow as pa

    # A checksum covers the whole frame, and whoever wrote one wants it checked.
    if needed + BLOCK / 2 > _WORTH_STREAMING * size or len(frame) < 5 or frame[4] & _HAS_CHECKSUM:
        return None
    with suppress(OSError):  # the whole decoding will report it
        head = pa.CompressedInputStream(pa.BufferReader(frame), "zstd").read_buffer(needed)
        return head if len(head) == needed else None
    return None
