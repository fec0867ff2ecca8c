"""A bounded sample of all of a log's events, on which its components can be searched for again."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tensorthaw.analysis.forecasting.grid import WEEK, Grid
from tensorthaw.analysis.forecasting.history import Reader
from tensorthaw.blocks import Block, SparseBlock
from tensorthaw.configuration import limits
from tensorthaw.preprocess.sampling import thin_block
from tensorthaw.tensor import Tensor

_OF_A_SEARCH = 4  # so many of these samples make the one on which windows are searched
_THINNING, _ROOM = 0.8, 0.9  # a full sample is thinned in such steps, to this share of its limit
_EVENTS_A_LABEL = 16  # a thinner sample would place the labels worse than the model does
_GROWTH, _PAUSE = 0.05, 2 * WEEK  # of the events, and in periods, between two searches


@dataclass(frozen=True, eq=False)
class EventSample:
    """A random `share` of the `events` that the components are of, by labels and slices of time.

    The last search, which had that `seed` and any given `rank`, was when the log had a `total` of events and
    so many `periods`.
    """

    events: SparseBlock
    share: float
    seed: int
    rank: int | None
    total: float
    periods: int

    @classmethod
    def of(cls, x: Tensor, reader: Reader, seed: int, rank: int | None, total: float) -> EventSample | None:
        """That of a log which has just been fitted."""
        nothing = SparseBlock(np.empty((x.ndim, 0), np.int64), np.empty(0), x.shape)
        return cls(nothing, 1.0, seed, rank, total, reader.grid.periods).plus(x, reader, total)

    def plus(self, x: Tensor, reader: Reader, total: float, shift: int = 0) -> EventSample | None:
        """With the events of `x`, which have that `total`. None if it would be too thin.

        The reader's time starts `shift` slices earlier than the sample's.
        """
        most, shape = limits().search_entries // _OF_A_SEARCH, (*x.shape[:-1], reader.grid.size)
        old, share = replace(self.events, shape=shape), self.share
        if shift:
            old = replace(old, coords=np.vstack([old.coords[:-1], old.coords[-1] + shift]))
        if len(old.values) + (x.nnz if share == 1 else min(x.nnz, share * total)) > most:
            if most < _EVENTS_A_LABEL * sum(shape[:-1]):
                return None
            # Entries take the room, and not events, so a flood in a few cells costs the others nothing.
            kept = _THINNING
            while np.minimum(old.values * kept, 1).sum() + min(x.nnz, share * kept * total) > _ROOM * most:
                kept *= _THINNING
            # A sample that is thinned again needs other random numbers.
            old, share = thin_block(old, kept, len(old.values), events=True), share * kept
        return replace(self, events=old.plus(x.fold(_thinned, SparseBlock.plus, reader, share)), share=share)

    def is_due(self, total: float, grid: Grid) -> bool:
        """Whether enough is new to pay for a search, whose cost is bounded as the sample is."""
        return total >= (1 + _GROWTH) * self.total and grid.periods >= self.periods + _PAUSE


def _thinned(block: Block, reader: Reader, share: float) -> SparseBlock:
    counts = reader.encoding.counts(block)
    counts.coords[-1] += reader.offset
    counts = replace(counts, shape=(*counts.shape[:-1], reader.grid.size))
    return thin_block(counts.where(~reader.self_links.among(counts.coords)), share, 0, events=True)
