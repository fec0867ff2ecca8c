"""Which labels have a row of their own in the search for components."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tensorthaw.kernels.cells.entries import distinct, positions
from tensorthaw.preprocess.pooling import heaviest

USUAL_ROWS = 2**13
"""Under a power law, the labels beyond so many add little but time."""
ENOUGH_A_ROW = 32
"""The events with which a row is well placed."""
_RARE_EVENTS = 4.0  # a label with fewer can't be placed, and only slows the search
_TOO_FEW_A_ROW = 8


@dataclass(frozen=True, eq=False)
class Rows:
    """A label mode in the search. Each `common` slice has a row, and the `rare` ones share a last row.

    `rare_shares` are the latter's shares of that row's events.
    """

    common: np.ndarray
    rare: np.ndarray
    rare_shares: np.ndarray

    @classmethod
    def of(cls, labels: np.ndarray, counts: np.ndarray, most: int) -> tuple[Rows, np.ndarray]:
        """The rows, of `most` common labels, for entries with those labels and counts; and each entry's."""
        slices, places = _numbered(labels)
        totals = np.bincount(places, counts)
        common = totals >= min(_RARE_EVENTS, totals.max()) * (1 - 1e-9)
        if common.sum() > most:
            common = heaviest(totals, most)
        rows = np.where(common, np.cumsum(common) - 1, common.sum())
        return cls(slices[common], slices[~common], totals[~common] / totals[~common].sum()), rows[places]

    @cached_property
    def members(self) -> np.ndarray:
        """The number of slices in each row."""
        return np.array([1] * len(self.common) + [len(self.rare)] * bool(len(self.rare)))

    def expand(self, counts: np.ndarray, size: int) -> np.ndarray:
        """Counts by row as counts by slice."""
        expanded = np.zeros((size, counts.shape[1]))
        expanded[self.common] = counts[: len(self.common)]
        expanded[self.rare] = np.outer(self.rare_shares, counts[-1])
        return expanded


@dataclass(frozen=True)
class RowBudget:
    """The `rows` that a mode may have, and the events a row whose labels all have one: their `density`.

    Only those events show which labels meet. `leaves_out` says that most of the events are not among them.
    """

    rows: int = USUAL_ROWS
    density: float = np.inf
    leaves_out: bool = False

    @classmethod
    def of(
        cls, labels: Sequence[np.ndarray], counts: np.ndarray, pools: Sequence[int | None], share: float
    ) -> RowBudget:
        """For entries that are that `share` of a log, whose modes have those `pools` of rare labels.

        Under a power law the heaviest labels meet most. Where labels are about equally rare, twice the rows
        have four times the events, so the rows are doubled for as long as they need it and gain by it.
        """
        modes = []
        for index, pool in zip(labels, pools, strict=True):
            if index.max() >= USUAL_ROWS:
                slices, places = _numbered(index)
                modes.append((np.bincount(places, counts) * (slices != pool), places))
        if (longest := max((len(totals) for totals, _ in modes), default=0)) <= USUAL_ROWS:
            return cls()

        def budget(rows: int) -> RowBudget:
            heavy = [(heaviest(totals, rows) & (totals > 0))[places] for totals, places in modes]
            events = float(counts @ np.all(heavy, axis=0))
            rows = min(rows, longest)
            return cls(rows, events / share / rows, events < counts.sum() / 2)

        best = budget(USUAL_ROWS)
        while best.density < ENOUGH_A_ROW and (more := budget(2 * best.rows)).density > best.density:
            best = more
        return best

    @property
    def caveat(self) -> str:
        """A sentence to follow the reason for a rank, if groups of labels may have gone unseen."""
        if not self.leaves_out or self.density >= _TOO_FEW_A_ROW:
            return ""
        return (
            f" The {self.rows:,} busiest labels of a mode have only {self.density:.1f} events each with one "
            "another, which may be too few to show their groups."
        )


def _numbered(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct labels, and each entry's place among them."""
    slices = distinct(labels, labels.max() + 1)
    return slices, positions(labels, slices)
