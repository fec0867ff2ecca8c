"""Too much in a cell, a label or a dense block of labels: spells far above their keys' usual peaks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tensorthaw.kernels.series import peaks as kernels
from tensorthaw.monitor.detection.batches import Batch
from tensorthaw.monitor.detection.findings import BURST_TESTS, OCCASIONS, REPEATS, Finding
from tensorthaw.monitor.detection.keys import usual
from tensorthaw.monitor.detection.keys.outline import outline
from tensorthaw.monitor.detection.keys.usual import WIDTHS, Spells, Usual

MOST_BURSTS = 60  # of each test

# Thresholds of a spell's evidence.
_LINKED = 2.0  # it may be part of an incident
_HIGH = 5.0  # it counts towards a lasting change
_REPORTED = 8.0
_STRANGE = 30.0  # it is not learnt as ordinary

_OUTSTANDING, _MARGINS = 2.0, (12.0, 5.0)  # times the usual amount; and more, in a period and in an hour
_MANY_ENTRIES, _HIGHEST_BAR = 2**12, 8.0  # if more stand out in a period, that bar rises up to so many times
_MOST = 0.6  # of a spell's entries
_LEAST_RISE, _MOST_RISE = 0.25, 3.0  # logarithms, of the keys' mean and of one key
_STEADY_KEYS = 10  # added to that mean, so that a few keys can't raise it
_PEELINGS = 4
_BLOCK_WEIGHT, _NEWCOMER_WEIGHT = 1.5, 2.7
_SIDE = 3  # the fewest high labels on each of a block's sides
_CELL_SHAPE, _LEAST_REPEATS = 50.0, 3.0
_UNSEEN_SPELLS = 0.3  # the pseudo-count of a key that was never active
_FAMILIAR = 0.6  # of the novelty of an unseen cell: less is no evidence


@dataclass(frozen=True, eq=False)
class Reference:
    """The `tables` of each family of keys, which were learnt from so many `periods` with events.

    Spells before the time `seen` may be in them, and are left out of their own comparison. Until the tables
    are `screened`, the strange ones are in them too. `occasion` is the amount of a large but ordinary one.
    """

    tables: tuple[Usual, ...]
    periods: float
    seen: int
    occasion: float
    screened: bool = True

    @classmethod
    def unscreened(cls, tables: Sequence[Usual], periods: float, seen: int) -> Reference:
        sums = tables[0].sums if tables else np.ones((usual.PEAKS.stop, 1))
        sizes = (sums[usual.PEAKS][WIDTHS] - sums[usual.PEAKS][0]) / sums[usual.SPELLS]
        occasion = float(np.exp(max(np.quantile(sizes, 0.8), 0)))
        return cls(tuple(tables), periods, seen, occasion, screened=False)

    @cached_property
    def limits(self) -> list[list[np.ndarray]]:
        """For each table, hash buckets with the amount above which their keys stand out.

        That is in a period; and for labels, where a block shows, also in the next narrower width.
        """
        limits = []
        for it in self.tables:
            peaks, keys = np.exp(usual.ordinary_peaks(it.sums, self.periods)), kernels.keys_of(it.labels)
            margins = zip(peaks[::-1], _MARGINS[: 1 + (len(it.labels) == 1)], strict=False)
            limits.append([kernels.bucket_limits(keys, _OUTSTANDING * own, more) for own, more in margins])
        return limits

    def is_strange(self, evidence: np.ndarray) -> np.ndarray:
        occasions, amounts = evidence.reshape(2, WIDTHS, -1).max(axis=1)
        return np.asarray(np.maximum(occasions, amounts / self.occasion) > _STRANGE)


@dataclass(frozen=True, eq=False)
class Comparison:
    """Spells beside what their keys usually do. They may be in the `table`, unless they are `unseen`."""

    spells: Spells
    table: Usual
    reference: Reference
    unseen: bool = False

    @cached_property
    def sums(self) -> np.ndarray:
        """The table's sums for each spell, without the spell itself."""
        spells, reference = self.spells, self.reference
        sums = self.table.take(self.table.find(spells.keys))
        own = (spells.batch.times[spells.firsts] < reference.seen) & (sums[usual.SPELLS] > 0.5)
        if self.unseen or not own.any():
            return sums
        if reference.screened:
            own &= ~reference.is_strange(usual.evidence(spells.peaks, self._usual(sums)))
        sums[usual.SPELLS] -= own
        sums[usual.PEAKS] -= spells.logs * own
        sums[usual.SPELLS :] *= sums[usual.SPELLS] > 1e-3
        return np.maximum(sums, 0, out=sums)

    def _usual(self, sums: np.ndarray) -> np.ndarray:
        grid = self.spells.batch.grid
        return usual.usual_peaks(sums, self.reference.periods, grid.day / grid.period)

    @cached_property
    def usual(self) -> np.ndarray:
        """The logarithms of the usual peaks."""
        return self._usual(self.sums)

    @cached_property
    def expected(self) -> np.ndarray:
        """Likewise, but higher in a period in which most keys are. The totals tell of that."""
        spells = self.spells
        if self.unseen or not len(spells):  # then only those that stand out are here
            return self.usual
        edges = np.searchsorted(spells.firsts, spells.batch.edges(spells.batch.grid.period))
        rises = np.minimum(spells.logs[WIDTHS - 1] - self.usual[WIDTHS - 1], _MOST_RISE)
        common = np.add.reduceat(rises, edges[:-1]) / (np.diff(edges) + _STEADY_KEYS) - _LEAST_RISE
        if not (common > 0).any():
            return self.usual
        return np.asarray(self.usual + np.repeat(common.clip(0), np.diff(edges)), np.float32)

    @cached_property
    def evidence(self) -> np.ndarray:
        return usual.evidence(self.spells.peaks, self.expected)

    @cached_property
    def novelty(self) -> np.ndarray:
        """Minus the logarithm of the share of the periods in which the key was active."""
        return self.novelty_given(1.0)

    def novelty_given(self, lifts: np.ndarray | float) -> np.ndarray:
        """Likewise, if the keys are so many times as likely as others before they are seen."""
        share = (self.sums[usual.SPELLS] + _UNSEEN_SPELLS * lifts) / (self.reference.periods + _UNSEEN_SPELLS)
        return -np.log(np.minimum(share, 1))


def compare(batch: Batch, reference: Reference, unseen: bool = False) -> list[Comparison]:
    """A comparison for each family of keys. The first is that of the cells."""
    pairs = zip(usual.families(len(batch.labels)), reference.tables, strict=True)
    return [Comparison(Spells.of(batch, modes), table, reference, unseen) for modes, table in pairs]


def stands_out(batch: Batch, reference: Reference) -> np.ndarray:
    """The entries with a key whose amount around them may be several times its usual one.

    Where many are, as in a busy season, the bar is higher.
    """
    loads, periods = np.zeros(len(batch.times), np.float32), batch.edges(batch.grid.period)
    for modes, limits in zip(usual.families(len(batch.labels)), reference.limits, strict=True):
        summed = batch.marginals[modes[0]] if len(modes) == 1 else batch
        is_shorter = len(summed.times) < len(loads)
        if not is_shorter or _loads(summed, (0,), limits, np.zeros(len(summed.times), np.float32)).any():
            _loads(batch, modes, limits, loads)
    found = np.flatnonzero(loads)
    for k in np.flatnonzero(np.diff(np.searchsorted(found, periods)) > _MANY_ENTRIES):
        own = loads[periods[k] : periods[k + 1]]
        own[own <= np.clip(1.5 * np.quantile(own[::16], 0.9), 1, _HIGHEST_BAR)] = 0
    return found[loads[found] > 0]


def _loads(batch: Batch, modes: tuple[int, ...], limits: list[np.ndarray], loads: np.ndarray) -> np.ndarray:
    """The entries' `loads`, raised to the ratio of their key's amount to a limit that it is over."""
    keys, widths = batch.keys(modes), (batch.grid.period, max(2 * batch.grid.reaches[-1], 1))
    for width, own in zip(widths, limits, strict=False):
        kernels.raise_to_loads(keys, batch.amounts, batch.edges(width), own, loads)
    return loads


def learn(comparisons: list[Comparison], weights: np.ndarray, fading: np.ndarray) -> list[Usual]:
    """What the spells add to each table, given each entry's weight and how far it has faded.

    A spell is not ordinary if it is strange itself, or is mostly made of the entries of strange spells.
    """
    own = [it.reference.is_strange(it.evidence) for it in comparisons]
    strange = np.any([flags[it.spells.of_entry] for flags, it in zip(own, comparisons, strict=True)], axis=0)
    tables = []
    for it in comparisons:
        spells, cells = it.spells, comparisons[0]
        weight = weights[spells.firsts]
        novelty = spells.mean(cells.novelty[cells.spells.of_entry])
        sums = spells.sums(weight * (spells.mean(strange) < 0.5), novelty)
        lasting = usual.ordinary_peaks(it.sums, it.reference.periods)
        sums[usual.RECENT] = weight * fading[spells.firsts]
        sums[usual.HIGH] = sums[usual.RECENT] * (usual.evidence(spells.peaks, lasting).max(axis=0) > _HIGH)
        sums[usual.HIGH_PEAKS] = sums[usual.HIGH] * spells.logs
        tables.append(spells.table(sums))
    return tables


def find(
    comparisons: list[Comparison], most: int = MOST_BURSTS
) -> tuple[list[Finding], np.ndarray, np.ndarray]:
    """The strongest bursts, up to `most` a period and test; and every incident's time and evidence.

    An incident is a connected set of high spells of any families. Its evidence adds up over the spells of
    one family, so a block that is faint in each label is strong as a whole. Single cells have a test of
    their own, since repeats in one cell are far rarer than fans over many.
    """
    batch = comparisons[0].spells.batch
    marks, values = zip(*map(_mark_peaks, comparisons), strict=True)
    entries = np.flatnonzero(np.max(marks, axis=0) >= 0)
    if not len(entries):
        return [], np.zeros(0, np.int64), np.zeros((BURST_TESTS, 0))
    incident, by_measure = _connect(np.array([it[entries] for it in marks]), values)
    order = np.argsort(incident, kind="stable")
    entries, incident = entries[order], incident[order]
    starts = np.searchsorted(incident, np.arange(by_measure.shape[1] + 1))
    firsts, lasts = batch.times[entries[starts[:-1]]], batch.times[entries[starts[1:] - 1]]
    haste = np.log(batch.grid.period / np.maximum(lasts + 1 - firsts, 2 * batch.grid.reaches[-1] + 1))
    by_measure[OCCASIONS] += _novel_cells(comparisons[0], entries, incident) * (1 + haste.clip(0) / 2)
    cells = marks[0][entries]
    by_cell = _repeats(comparisons[0], entries) * (cells >= 0)
    by_measure[OCCASIONS] *= _weights(comparisons, [it[entries] for it in marks], entries, incident)
    evidence = np.vstack([by_measure, np.maximum.reduceat(by_cell, starts[:-1])])

    found = []
    for test, own in enumerate(evidence):
        for k in _strongest(own, firsts // batch.grid.period, most):
            inside = np.arange(starts[k], starts[k + 1])
            if test == REPEATS:
                inside = inside[cells[inside] == cells[inside[by_cell[inside].argmax()]]]
            found.append(outline(batch.where(entries[inside]), test, float(own[k])))
    return found, firsts, evidence


def _weights(
    comparisons: list[Comparison], marks: list[np.ndarray], entries: np.ndarray, incident: np.ndarray
) -> np.ndarray:
    """Of each incident's evidence. A block or a busy newcomer is rarer than a known label's fan."""
    sizes = np.bincount(incident)
    sides, is_new = np.zeros(len(sizes), int), np.zeros(len(sizes), bool)
    for it, own in zip(comparisons, marks, strict=True):
        if len(it.spells.modes) == 1:
            unseen = it.sums[usual.SPELLS, it.spells.of_entry[entries]] < 0.5
            is_new |= np.bincount(incident, unseen & (own >= 0)) > _MOST * sizes
            firsts = np.flatnonzero(own >= 0)[np.unique(own[own >= 0], return_index=True)[1]]
            sides += np.bincount(incident[firsts], minlength=len(sizes)) >= _SIDE
    return np.where(is_new, _NEWCOMER_WEIGHT, np.where(sides > 1, _BLOCK_WEIGHT, 1))


def _strongest(evidence: np.ndarray, periods: np.ndarray, most: int) -> list[int]:
    order = np.lexsort((-evidence, periods))
    order = order[np.arange(len(order)) - np.searchsorted(periods[order], periods[order]) < most]
    order = order[np.argsort(-evidence[order], kind="stable")[:MOST_BURSTS]]
    return list(order[evidence[order] > _REPORTED].tolist())


def _connect(marks: np.ndarray, values: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The incident of each entry, and each incident's evidence by measure, from `_mark_peaks` by family.

    The spells are the nodes of a graph, and each entry belongs to its strongest. A spell is linked to one
    that has most of its entries. The labels of a block are linked too: most of their entries have another
    of its labels. Sharing a few entries links nothing, or a busy day would be one incident.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    firsts = np.cumsum([0, *(it.shape[1] for it in values)])
    count, marked = firsts[-1], marks >= 0
    nodes = (marks + firsts[:-1, None]) * marked
    strengths = np.concatenate(values, axis=1).max(axis=0)
    owners = nodes[np.argmax(strengths[nodes] * marked, axis=0), np.arange(nodes.shape[1])]
    at, own = np.nonzero(marked)[1], nodes[marked]
    most, in_block = _MOST * np.bincount(own, minlength=count), np.ones(count, bool)
    for _ in range(_PEELINGS):
        crossed = np.sum(marked[1:] & in_block[nodes[1:]], axis=0) > 1
        in_block &= np.bincount(own, crossed[at], count) >= most
    shared = coo_array((np.ones(len(own)), (own, owners[at])), (count, count)).tocsr().tocoo()
    shared.data *= (shared.data >= most[shared.row]) | (in_block[shared.row] & in_block[shared.col])
    shared.eliminate_zeros()
    of_node = connected_components(shared, directed=False)[1]
    used, incident = np.unique(of_node[owners], return_inverse=True)
    evidence = np.zeros((2, len(used)))
    for family, incidents in zip(values, np.split(of_node, firsts[1:-1]), strict=True):
        sums = [np.bincount(incidents, np.maximum(row - _LINKED, 0), count)[used] for row in family]
        evidence = np.maximum(evidence, sums)
    return incident, evidence + _LINKED


def _mark_peaks(comparison: Comparison) -> tuple[np.ndarray, np.ndarray]:
    """For each entry the high spell in whose peak it lies, or -1; and their evidence by each measure."""
    spells, batch = comparison.spells, comparison.spells.batch
    high = np.flatnonzero(comparison.evidence.max(axis=0) > _LINKED)
    evidence = comparison.evidence[:, high]
    best = evidence.argmax(axis=0)
    centres = spells.windows[1][best, high]
    reaches = np.append(2 * batch.grid.reaches, batch.grid.period)[best % WIDTHS]
    numbers = np.full(len(spells), -1, np.int32)
    numbers[high] = np.arange(len(high))
    of_entry = numbers[spells.of_entry]
    inside = np.flatnonzero(of_entry >= 0)
    own = of_entry[inside]
    of_entry[inside[np.abs(batch.times[inside] - centres[own]) > reaches[own]]] = -1
    return of_entry, evidence.reshape(2, WIDTHS, -1).max(axis=1)


def _repeats(cells: Comparison, entries: np.ndarray) -> np.ndarray:
    """The evidence of the occasions of each entry's cell, which vary less than those of a label."""
    own = cells.spells.of_entry[entries]
    peaks, means = cells.spells.peaks[:WIDTHS, own], np.exp(cells.expected[:WIDTHS, own]).clip(_LEAST_REPEATS)
    return np.asarray(usual.deviance(np.maximum(peaks, means), means, _CELL_SHAPE).max(axis=0))


def _novel_cells(cells: Comparison, entries: np.ndarray, incident: np.ndarray) -> np.ndarray:
    """The evidence of each incident's rare cells, for at most as many of them as it has occasions."""
    spells, numbers = cells.spells, incident.astype(np.int64)
    distinct = kernels.number_keys(kernels.keys_of(np.stack([numbers, spells.of_entry[entries]])))[1]
    occasions = kernels.number_keys(kernels.keys_of(np.stack([numbers, spells.batch.times[entries]])))[1]
    familiar = _FAMILIAR * np.log1p(cells.reference.periods / _UNSEEN_SPELLS)
    novelty = np.maximum(cells.novelty[spells.of_entry[entries[distinct]]] - familiar, 0)
    share = np.bincount(incident[occasions]) / np.bincount(incident[distinct])
    return np.bincount(incident[distinct], novelty) * np.minimum(share, 1)
