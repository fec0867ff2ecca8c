"""The events in memory on which the components of a log are found."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from tensorthaw.blocks import SparseBlock
from tensorthaw.configuration import limits
from tensorthaw.errors import DataError
from tensorthaw.partition import Partition
from tensorthaw.preprocess.bursts import damp_bursts
from tensorthaw.preprocess.pooling import pools_of
from tensorthaw.preprocess.sampling import thin_entries
from tensorthaw.selection.components.halves import Halves
from tensorthaw.tensor import Tensor

_BYTES_AN_ENTRY, _LEAST_SAMPLE = 128, 2**16  # the first with the copies that sorting makes
_ENOUGH, _EVENTS_A_LABEL = 2**20, 128  # of a thinned log, on which no worker can help
_COARSE_PHASES = 6


class Timeline(Protocol):
    """What is needed of a `granularity.timeline.Timeline`, which lies a layer above."""

    @property
    def mode(self) -> int: ...
    @property
    def bins(self) -> Partition: ...
    @property
    def exposure(self) -> np.ndarray: ...
    @property
    def blocks(self) -> Partition: ...
    @property
    def cycles(self) -> tuple[str, ...]: ...
    @property
    def phases(self) -> Sequence[Any]: ...
    def fold(self, y: Tensor, windows: Partition) -> tuple[Tensor, np.ndarray]: ...
    def place(self, block: SparseBlock, windows: Partition) -> tuple[np.ndarray, np.ndarray]: ...


@dataclass(frozen=True, eq=False)
class Sample:
    """The events outside the gaps, or a `share` if they don't fit one task: `raw`, and with bursts `damped`.

    `bins` has each entry's bin of the `line`.
    """

    line: Timeline
    raw: SparseBlock
    damped: SparseBlock
    bins: np.ndarray
    share: float

    @classmethod
    def of(cls, events: Tensor, line: Timeline, seed: int) -> Sample:
        # Where rare labels are pooled few events share a cell, so no sum of them is smaller than they are.
        copies = (events.ndim + 1) / 2 if pools_of(events.axes, long=True) else 1
        most = max(int(limits().task_bytes / (copies * _BYTES_AN_ENTRY)), _LEAST_SAMPLE)
        labels = sum(events.shape) - events.shape[line.mode]
        wanted = min(max(_EVENTS_A_LABEL * labels, _ENOUGH), most)
        share = 1.0 if events.nnz <= most else min(wanted / events.sum(), 1.0)
        raw = thin_entries(events, share, seed, events=True).block().to_sparse()
        bins = line.bins.window_of(raw.coords[line.mode])
        if not (observed := line.exposure[bins] > 0).all():
            raw, bins = raw.where(observed), bins[observed]
        if not len(bins):
            raise DataError("There are no events outside the periods in which nothing was collected.")
        blocks = line.blocks.window_of(np.arange(len(line.bins)))[bins]
        values = damp_bursts(list(np.delete(raw.coords, line.mode, axis=0)), blocks, raw.values)
        return cls(line, raw, SparseBlock(raw.coords, values, raw.shape), bins, share)

    @property
    def thinned(self) -> bool:
        return self.share < 1

    @property
    def labels(self) -> list[np.ndarray]:
        return [index for k, index in enumerate(self.raw.coords) if k != self.line.mode]

    @property
    def sizes(self) -> list[int]:
        return [size for k, size in enumerate(self.raw.shape) if k != self.line.mode]

    def halves(self, most_rows: int, seed: int) -> Halves:
        """With the shortest cycle in a few parts, such as night, morning and afternoon."""
        line, phases = self.line, np.zeros(len(self.line.bins), np.int64)
        if line.phases:
            count = 24 if "day" in line.cycles else line.phases[0].count
            phases = line.phases[0].of_bin % count * _COARSE_PHASES // count
        blocks = line.blocks.window_of(np.arange(len(line.bins)))
        return Halves.of(
            self.labels, self.damped.values, blocks[self.bins], phases[self.bins], most_rows, seed
        )

    def kept_shares(self) -> list[np.ndarray]:
        """For each label, the share of its events that damping leaves."""
        return [
            (np.bincount(index, self.damped.values, size) + 1)
            / (np.bincount(index, self.raw.values, size) + 1)
            for index, size in zip(self.labels, self.sizes, strict=True)
        ]
