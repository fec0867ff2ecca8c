"""A tensor's entries as the search sees them: events or measurements, dealt into groups to hold out."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from tensorthaw.axes import Axis, Windows
from tensorthaw.granularity.bursts import bursts, busy_steps, cells
from tensorthaw.granularity.canonical import uniform_hash
from tensorthaw.granularity.drawing import Drawn
from tensorthaw.granularity.reciprocity import undirected
from tensorthaw.kernels.entries import positions
from tensorthaw.preprocess.values import ValueScale

FOLDS, GROUPS = 5, 200
_RUN, _RUNS_A_CELL = 4, 8  # of neighbouring measurements of one cell, which are held out together


@dataclass(frozen=True)
class Entries:
    """`codes[e, k]` numbers entry e's slice among the occupied ones of source k. A burst has one group."""

    codes: np.ndarray
    values: np.ndarray
    groups: np.ndarray
    _runs: dict[int, np.ndarray] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.values)

    def runs(self, sources: int) -> np.ndarray:
        """The first of each run of entries that agree in that many leading sources."""
        if sources not in self._runs:
            self._runs[sources] = run_starts(self.codes.T[:sources], len(self))
        return self._runs[sources]

    def where(self, keep: np.ndarray) -> Entries:
        return Entries(np.compress(keep, self.codes, axis=0), self.values[keep], self.groups[keep])


def run_starts(keys: Iterable[np.ndarray], count: int) -> np.ndarray:
    """The first of `count` places, and those where any key differs from the place before."""
    opens = np.arange(count) == 0
    for key in keys:
        opens[1:] |= key[1:] != key[:-1]
    return np.flatnonzero(opens)


@dataclass(frozen=True)
class Sample:
    """The entries, with a source for each of `modes`, the searched ones first, and one for signs if needed.

    Events have positive weights, of which a typical one is 1. Measurements are less their cell's mean, in
    multiples of `unit`, which is in the unit of `scale`. `pieces` counts what can be held out separately,
    `dispersion` is the variance of a count over its mean, and `share` is the part of the tensor's entries
    that was kept. `occupied` is sorted for the searched modes, and in a canonical order for the others.
    """

    entries: Entries
    events: bool
    modes: tuple[int, ...]
    searched: int
    axes: tuple[Axis, ...]
    occupied: tuple[np.ndarray, ...]
    pieces: int
    dispersion: float
    unit: float
    share: float
    measure: str
    scale: ValueScale

    def busy(self, source: int) -> float:
        """The share of a searched mode that is left when its longest gaps are cut short."""
        return float(busy_steps(self.occupied[source]).sum() / len(self.axes[source]))

    def offsets(self, source: int, edges: np.ndarray) -> np.ndarray:
        """The share of a mode's length that lies before each of `edges`."""
        axis = self.axes[source]
        return _original(axis, edges) / _original(axis, np.array(len(axis)))


def sample_of(drawn: Drawn, seed: int) -> Sample:
    """The entries that were drawn, weighed and dealt into groups. Bursts run along the last mode searched."""
    coords, values, events = list(drawn.coords.astype(np.int64)), drawn.values, drawn.events
    time, axes, occupied = len(drawn.searched) - 1, drawn.axes, list(drawn.occupied)
    codes = [*(positions(coords[k], occupied[k]) for k in range(time + 1)), *coords[time + 1 :]]
    paired = undirected(drawn, codes)
    by_cell = cells([*paired[:time], *paired[time + 1 :]], len(values))
    firsts = by_cell[0][by_cell[1]]
    phases = uniform_hash(
        [firsts * 0, *(own[firsts] for k, own in enumerate(paired) if k != time)], seed, "phases"
    )
    if events:
        unit = float(np.quantile(np.abs(values), 0.5, method="lower"))
        others = [*codes[:time], *codes[time + 1 :]]
        if drawn.signed:
            codes.append(values > 0)
            occupied.append(np.arange(2))
        values = np.abs(values) / unit
        piece, damped = bursts(coords[time], by_cell, others, values, phases)
        values = values if drawn.uneven else damped  # a long window is no burst
        weights = np.bincount(piece, values)
        dispersion, measure = float(np.sum(weights**2) / weights.sum()), "deviance an event"
    else:
        values = values / math.prod(axes[k].lengths(coords[k]) for k in range(time + 1))
        values, unit = _centred(np.sqrt(values) if drawn.scale.poisson else values, codes[time + 1 :])
        piece = _runs(codes[time], *by_cell, phases)
        dispersion, measure = 1.0, "relative mean squared error" + " of square roots" * drawn.scale.poisson
    groups, pieces = _groups(piece, coords, seed)
    entries = Entries(np.stack(codes, axis=1, dtype=np.uint32, casting="unsafe"), values, groups)
    return Sample(
        entries,
        events,
        drawn.modes,
        time + 1,
        axes,
        tuple(occupied),
        pieces,
        dispersion,
        unit,
        drawn.share,
        measure,
        drawn.scale,
    )


def _groups(piece: np.ndarray, coords: Sequence[np.ndarray], seed: int) -> tuple[np.ndarray, int]:
    """Each entry's group, and the number of pieces. A piece's group follows from its first entry's cell.

    Group g is of fold g % FOLDS. Each fold is a range of the cells' hashes, so that the folds are equally
    large, and a piece more or less moves few others.
    """
    first = np.full(piece.max() + 1, len(piece))
    np.minimum.at(first, piece, np.arange(len(piece)))
    used = np.flatnonzero(first < len(piece))
    order = np.argsort(uniform_hash((own[first[used]] for own in coords), seed, "held out"))
    fold, number = np.divmod(np.arange(len(used)) * GROUPS // len(used), GROUPS // FOLDS)
    groups = np.zeros(len(first), np.uint8)
    groups[used[order]] = number * FOLDS + fold
    return groups[piece], len(used)


def _original(axis: Axis, edges: np.ndarray) -> np.ndarray:
    """Those edges, counted in the slices from before any coarsening."""
    return axis.partition.edges[edges] if isinstance(axis, Windows) else edges


def _centred(values: np.ndarray, labels: Sequence[np.ndarray]) -> tuple[np.ndarray, float]:
    """Less their cell's mean, which no window changes, in multiples of their spread; and that spread."""
    order, starts = cells(labels, len(values))
    sizes, ordered = np.diff(starts, append=len(values)), values[order]
    ordered -= np.repeat(ordered[starts], sizes)  # exactly zero for a constant, whose mean may be rounded
    ordered -= np.repeat(np.add.reduceat(ordered, starts) / sizes, sizes)
    unit = float(np.sqrt(np.mean(ordered**2)))
    centred = np.empty(len(values))
    centred[order] = ordered / (unit or 1)
    return centred, unit


def _runs(turns: np.ndarray, order: np.ndarray, starts: np.ndarray, phases: np.ndarray) -> np.ndarray:
    """Numbers each cell's runs of measurements, whose errors are often alike."""
    # The more cells there are to stand in for a hidden one, the longer it can be hidden.
    length = max(min(_RUN, 1 + turns.max() // 64), min(len(starts), 1 + turns.max() // _RUNS_A_CELL))
    shifts = np.repeat((phases * length).astype(np.int64), np.diff(starts, append=len(turns)))
    opens = np.diff((turns[order] + shifts) // length, prepend=-1) != 0
    opens[starts] = True
    runs = np.empty(len(turns), np.int64)
    runs[order] = np.cumsum(opens) - 1
    return runs
