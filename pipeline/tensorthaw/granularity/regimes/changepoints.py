"""The change points of one mode's activity, given its cycles: the noise, the penalty and the windows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from tensorthaw import engine
from tensorthaw.granularity.regimes.activity import Activity, Counts, running_at
from tensorthaw.granularity.regimes.noise import Noise
from tensorthaw.granularity.regimes.seasonality import Steady, deseasonalise
from tensorthaw.granularity.regimes.segmentation import STEPS_AN_OCTAVE, Signal, penalty_at
from tensorthaw.granularity.timeline import BINS, DAY, HOUR, PERIOD_SECONDS, Timeline
from tensorthaw.partition import Partition

FOLDS = 5
_EVENTS_AN_ATOM = 4
_NOISE_ROUNDS = 6
_BLOCKS_A_WINDOW, _FEW_BLOCKS = 12, 3
_KEPT = 0.7  # of the windows, at twice the penalty
_SURE = 2  # steps above the chosen penalty: noise is measured within the windows that are left there
_EVENTS_A_UNIT = 10.0  # that measure a parameter as well as one atom of measurements does
_LEAST_ODDS = 5.5  # against a boundary at any one place, in nats
BURST_BINS = 3
"""Up to so many bins are a burst, and no window."""
_FEW_BINS = 128
_HIGHEST_STEP = 64


class Limits(NamedTuple):
    """The fewest slices in a window, and the most windows."""

    min_width: int = 1
    max_windows: float = math.inf

    def allow(self, windows: Partition) -> bool:
        """For a fixed width, whose first and last windows may be cut short."""
        inner = windows.lengths[1:-1] if len(windows) > 2 else windows.lengths.max(keepdims=True)
        return len(windows) == 1 or (len(windows) <= self.max_windows and np.median(inner) >= self.min_width)


@dataclass(frozen=True, eq=False)
class ChangePoints:
    """One mode's activity a bin, `raw` and seasonally `adjusted`, and its windows at every penalty.

    `atoms` are the runs of bins between which boundaries are sought, and `blocks` the runs that are long
    enough for their errors to be independent. `step` is the chosen one of the signal's penalty path.
    """

    line: Timeline
    limits: Limits
    raw: Activity
    adjusted: Activity
    atoms: Partition
    blocks: Partition
    noise: Noise
    signal: Signal
    step: int

    @classmethod
    def of(cls, raw: Activity, line: Timeline, limits: Limits, steady_bins: Steady) -> ChangePoints:
        """Estimate the noise and the windows in turn.

        The noise is measured within the last round's windows, on blocks that grow with them. So a change is
        not taken for noise, nor a long-lasting error for a change. Under a daily cycle a block is a day.
        """
        adjusted = deseasonalise(raw, line, steady_bins)
        events = raw.sums.sum() + 1 if isinstance(raw, Counts) else math.inf
        width = max(round(_EVENTS_AN_ATOM * len(raw) / events), -(-len(raw) // BINS))
        atoms = line.days or Partition.fixed(len(raw), width)
        table = adjusted.merge(atoms)
        busy = int(np.count_nonzero(table.information.any(axis=1)))
        longest = 1 if line.days else max(math.isqrt(len(atoms)) // 2, 1)
        width, steady = 1, Partition([0, len(atoms)])
        for _ in range(_NOISE_ROUNDS):
            noise, last = Noise.of(table, width, steady), (width, len(steady))
            signal = Signal.of(table, noise)
            step = _schwarz_step(signal, len(atoms), noise.parameters)
            # Real changes stand out, so that twice the penalty keeps most of them. Lasting errors don't.
            # Windows of a few blocks hide most of measurements' noise, so they must stand out further.
            brief = not isinstance(raw, Counts) and signal.count(step) * width * _FEW_BLOCKS > busy
            doubtful = signal.count(step + STEPS_AN_OCTAVE * (1 + brief)) < _KEPT * signal.count(step)
            wanted = max(
                busy // (_BLOCKS_A_WINDOW * signal.count(step + _SURE)), width * (4 if doubtful else 1)
            )
            width = min(wanted, longest)
            sure = next(
                k for k in itertools.count(step + _SURE) if signal.count(k) <= max(busy / width / 3, 1)
            )
            steady = signal.windows(sure)
            if (width, len(steady)) == last:
                break
        blocks = atoms.then(Partition.fixed(len(atoms), last[0]))
        return cls(line, limits, raw, adjusted, atoms, blocks, noise, signal, step)

    def windows(self, shift: int = 0, signal: Signal | None = None) -> Partition:
        """The windows of slices at that many steps above the chosen penalty, and within the limits."""
        signal, step = signal or self.signal, self.step + shift
        slices = self.line.bins.then(self.atoms).edges
        return _within(self.limits, signal, signal.windows(step).edges, slices, step)

    def steady_bins(self, periods: Sequence[str]) -> Steady:
        """For each period, the windows of bins that are left if none may be shorter."""
        edges, least = self.signal.windows(self.step).edges, PERIOD_SECONDS
        return {
            period: _within(
                Limits(round(least[period] / self.line.bin_seconds)),
                self.signal,
                edges,
                self.atoms.edges,
                self.step,
            )
            for period in periods
        }

    def refined_windows(self, shift: int) -> Partition:
        """As `windows`, less those that only a burst or a change within an atom made.

        Bursts are windows of a few bins, unless bins are whole days or few.
        """
        bins, step, (least, most) = self.line.bins, self.step + shift, self.limits
        if not DAY <= self.line.bin_seconds < math.inf and len(bins) > _FEW_BINS:
            least = max(least, int(BURST_BINS * burst_scale(self.line) * np.median(bins.lengths)) + 1)
        edges = self._without_transitions(self.signal.windows(step), step)
        # Within a day the components' rhythms blur into each other's, so the table can't place there.
        signal, slices = self.signal, bins.then(self.atoms).edges
        if not self.line.days:
            signal, slices = self._bin_signal, bins.edges
            edges = signal.settle(self.atoms.edges[edges], step)
        return _within(Limits(least, most), signal, edges, slices, step)

    def _without_transitions(self, windows: Partition, step: int) -> np.ndarray:
        """Their edges, less one of each window of a single atom whose rates lie between its neighbours'."""
        table = self.adjusted.merge(self.atoms.then(windows))
        rates = table.estimate(table.mean, self.noise.dispersion)
        neighbours = np.roll(rates, 1, axis=0), np.roll(rates, -1, axis=0)
        between = np.clip(table.rates, np.minimum(*neighbours), np.maximum(*neighbours))
        beyond = (table.losses(between) - table.losses(table.rates)) @ (0.5 / self.noise.dispersion)
        single = 1 + np.flatnonzero(((windows.lengths == 1) & (beyond < penalty_at(step)))[1:-1])
        single = single[np.diff(single, prepend=-1) > 1]
        gains = self.signal.gains(windows.edges)
        return np.delete(windows.edges, single + (gains[single] < gains[single - 1]))

    @cached_property
    def _bin_signal(self) -> Signal:
        return Signal.of(self.adjusted, self.noise)

    def fold_windows(self, shift: int) -> list[Partition]:
        """The windows that each fold finds without its hidden blocks."""
        return engine.map_threads(partial(self.windows, shift), self._fold_signals)

    @cached_property
    def _fold_signals(self) -> list[Signal]:
        table, folds = self.adjusted.merge(self.atoms), self.blocks.window_of(self.atoms.edges[:-1]) % FOLDS
        return [Signal.of(table.only(folds != fold), self.noise) for fold in range(FOLDS)]

    @cached_property
    def cycle_losses(self) -> np.ndarray:
        """What the cycles add to each block's loss at one steady rate: as a rule, less than nothing."""
        with_cycles, without = (each.losses(each.mean).sum(axis=1) for each in (self.adjusted, self.raw))
        return np.add.reduceat(with_cycles - without, self.blocks.edges[:-1])

    def totals(self, windows: Partition) -> Activity:
        """The adjusted activity in `windows` of slices, which may cut through bins."""
        sums, exposure = (
            np.diff(running_at(each, self.line.bins, windows.edges), axis=0)
            for each in (self.adjusted.sums, self.adjusted.exposure)
        )
        return replace(self.adjusted, sums=sums, exposure=exposure)

    def strengths(self, windows: Partition) -> np.ndarray:
        """The log-likelihood that merging the windows on either side of each boundary would lose."""
        return Signal.of(self.totals(windows), self.noise).gains(np.arange(len(windows) + 1)).clip(0)

    def prune(self, windows: Partition) -> Partition:
        """Drop the boundaries that no longer pay, now that their neighbours have moved."""
        gains = np.concatenate([[np.inf], self.strengths(windows), [np.inf]])
        weak = gains[1:-1] < np.minimum(penalty_at(self.step - 1), np.minimum(gains[:-2], gains[2:]))
        return Partition(np.delete(windows.edges, 1 + np.flatnonzero(weak)))

    def regimes(self, windows: Partition, apart: bool) -> tuple[int, ...]:
        """A number for each window. Neighbours that are kept `apart` never share one."""
        return Signal.of(self.totals(windows), self.noise).regimes(penalty_at(self.step), apart)


def burst_scale(line: Timeline) -> int:
    """The number of bins that count as one in a burst's length.

    A log of days or weeks has bins of seconds or minutes. Its bursts last up to an hour, if that is a tiny
    share of the log.
    """
    if not line.axis.has_dates or np.rint(len(line.bins) * line.bin_seconds / DAY) < 2:
        return 1
    return max(int(min(HOUR / line.bin_seconds, len(line.bins) / _FEW_BINS) / BURST_BINS), 1)


def _within(limits: Limits, signal: Signal, edges: np.ndarray, slices: np.ndarray, step: int) -> Partition:
    """The windows of rows that start at `slices`, less the weakest boundaries that break the limits."""
    while len(edges) > 2:
        short = np.diff(slices[edges]) < limits.min_width
        due = np.flatnonzero(short[:-1] | short[1:] | (len(short) > limits.max_windows))
        if not len(due):
            break
        surplus = len(due) if short.any() else len(short) - limits.max_windows
        weakest = due[np.argsort(signal.gains(edges)[due], kind="stable")[: int(1 + surplus // 16)]]
        edges = signal.settle(np.delete(edges, 1 + weakest), step)
    return Partition(slices[edges])


def _schwarz_step(signal: Signal, atoms: int, parameters: float) -> int:
    """The highest step whose penalty is no more than the Schwarz criterion asks of its own windows.

    A boundary pays for its place, and for parameters that are measured on one window's data. So where changes
    are frequent, each needs less evidence.
    """
    size = max(atoms, signal.events / (_EVENTS_A_UNIT * parameters))
    for step in range(_HIGHEST_STEP, 0, -1):
        count = signal.count(step)
        place = max(math.log1p(atoms / count), _LEAST_ODDS)
        if penalty_at(step - 0.5) <= parameters / 2 * math.log1p(size / count) + place:
            return step
    return 0
