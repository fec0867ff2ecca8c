"""A large .tns file, sorted into an event store that lasts as long as its tensor."""

from __future__ import annotations

import secrets
import tempfile
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from tensorthaw.blocks import SparseBlock, Summary
from tensorthaw.configuration import limits
from tensorthaw.errors import TensorthawError
from tensorthaw.filesystem.files import Files
from tensorthaw.filesystem.location import Location, absolute
from tensorthaw.ingest.events import ingest
from tensorthaw.ingest.options import EventOptions
from tensorthaw.source import Mapped, Source
from tensorthaw.tensor import Tensor


def open_stored(path: Location, order: int, shape_of: Callable[[list[int], int], list[int]]) -> Tensor:
    """`shape_of` is given each mode's highest index, and the number that indices count from."""
    *modes, last, value = map(str, range(order + 1))
    modes = modes or [last]  # a store has a mode beside time
    given = {
        "ordered": dict.fromkeys(modes, 1),
        "time_format": "offset",
        "resolution": "1",
        "max_rejected": 0,
    }
    options = EventOptions.check(modes=modes, time=last, value=value, **given)
    folder, name = absolute(limits().scratch or tempfile.gettempdir()), f"tns-{secrets.token_hex(6)}"
    try:
        x = ingest(path, f"{folder}/{name}", options).tensor
        least, most = ([int(axis[end]) for axis in x.axes[-order:]] for end in (0, -1))
        base = min(*least, 1)
        source = _Shifted(x.source, [first - base for first in least], tuple(shape_of(most, base)))
    except BaseException:
        _remove(folder, name)
        raise
    weakref.finalize(source, _remove, folder, name)
    return Tensor(source)


class _Shifted(Mapped):
    """The last modes of a source, each from that offset on."""

    def __init__(self, base: Source, offsets: Sequence[int], shape: tuple[int, ...]) -> None:
        super().__init__(base, partial(_shifted, np.array(offsets)[:, None], shape), shape)
        if base.spans is not None:
            self.spans = np.array([0, *(base.spans[1:-1] + offsets[-1]), shape[-1]])

    def summary(self) -> Summary:
        return self.base.summary()


def _shifted(offsets: np.ndarray, shape: tuple[int, ...], block: SparseBlock) -> SparseBlock:
    return SparseBlock(block.coords[-len(shape) :] + offsets, block.values, shape)


def _remove(folder: str, name: str) -> None:
    with suppress(TensorthawError):
        Files(folder).remove([name])
