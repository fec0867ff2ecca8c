"""Predicting events: Poisson CP with weak priors, fitted by EM."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorthaw.granularity.columns import Column, Model, rows_of
from tensorthaw.granularity.sample import Entries, run_starts
from tensorthaw.granularity.segmentation import Signal
from tensorthaw.kernels import predict, simd, updates

_LEVEL, _MIXTURE = 0.5, 4.0  # events of prior a row: toward the mean rate, and toward the mean mixture
_HEDGE = 0.03
_MOMENTUM = 0.8
_PROBES = 4096  # entries from which the components' overlap is measured


@dataclass(frozen=True)
class Counts:
    """A factor holds densities: with the rows' lengths as weights, each component's add up to 1.

    `cells` is the tensor's size at the finest resolution. `busy` is the share of each searched mode that lies
    outside long gaps. Those make the mean rate far too low, so the prior toward it is weakened by that share.
    """

    cells: float
    dispersion: float
    busy: tuple[float, ...]
    cold_sweeps = 80
    warm_sweeps = 5

    def start(self, columns: Sequence[Column], rank: int, generator: np.random.Generator) -> Model:
        return Model.drawn(columns, rank, generator.standard_exponential)

    def fit(
        self,
        entries: Entries,
        columns: Sequence[Column],
        start: Model,
        sweeps: int,
        keep_labels: bool = False,
    ) -> Model:
        """The first sweep shares out the events as `start` does, whatever its columns are."""
        timed = self._timed(columns)
        free = timed if keep_labels else columns
        starts, rows, into = self._runs(entries, self._timed(start.columns), timed)
        firsts, label_firsts = np.array(_firsts(free)), _firsts(columns[len(timed) :])
        lengths = np.concatenate([column.lengths for column in free])
        priors = np.array([self.priors(column.source) for column in free])
        idle = np.array([_idle_events(entries, *column) for column in zip(free, priors[:, 0], strict=True)])
        table = ahead = start.table()
        labels, cut = table[len(table) - label_firsts[-1] :], firsts[len(timed)]
        weights, counts = start.weights.copy(), simd.table(len(lengths), table.shape[1])
        for sweep in range(sweeps if start.rank > 1 else 1):
            counts.fill(0)
            predict.expected_counts(
                entries.values, starts, rows, ahead, weights, entries.codes, label_firsts, labels,
                into, counts, counts[cut:], start.tag,
            )  # fmt: skip
            rows, before, table = into, table, simd.table(*counts.shape)
            predict.densities(counts, firsts, lengths, idle, priors, table, weights, start.tag)
            step = min(_MOMENTUM, sweep / (sweep + 2)) if sweep < sweeps - 1 else 0.0
            ahead = updates.extrapolated(table, before, step, True) if step else table
            labels = labels if keep_labels else ahead[cut:]
        kept = start.factors[len(start.factors) - len(columns) + len(free) :]
        return Model(tuple(columns), (*np.split(table, firsts[1:-1]), *kept), weights, start.rank)

    def _timed(self, columns: Sequence[Column]) -> list[Column]:
        """Those of the searched modes. The others follow them, and have a row for each label."""
        return [column for column in columns if column.source < len(self.busy)]

    def _runs(
        self, entries: Entries, read: Sequence[Column], written: Sequence[Column]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The edges of the runs of entries that share their rows in both sets of columns, and those rows."""
        starts = entries.runs(len(self.busy))
        heads = entries.codes.take(starts, axis=0)
        opening = run_starts((c.rows.take(heads[:, c.source]) for c in (*read, *written)), len(heads))
        heads = heads.take(opening, axis=0)
        return np.append(starts[opening], len(entries)), rows_of(heads, read), rows_of(heads, written)

    def refit(self, entries: Entries, columns: Sequence[Column], start: Model, sweeps: int) -> Model:
        """With the labels' factors as they are, and each window's mixture drawn a little toward the mean one.

        Rare labels overfit, and make mixtures too pure. Needless windows would win by their priors alone.
        """
        model = self.fit(entries, columns, start, sweeps, keep_labels=True)
        mean = model.weights.T / model.weights.sum()
        for factor in model.factors[: len(self._timed(columns))]:
            factor[:, : model.rank] += _HEDGE * (factor @ mean - factor[:, : model.rank])
        return model

    def priors(self, source: int) -> tuple[float, float]:
        if source >= len(self.busy):
            return _LEVEL, _MIXTURE
        # A window's events are worth less when they come in bursts.
        return _LEVEL * self.dispersion * self.busy[source], _MIXTURE * self.dispersion

    def losses(self, entries: Entries, model: Model, scale: float = 1.0) -> np.ndarray:
        """Each entry's deviance, at the finest resolution, from `scale` times the model.

        The terms that are linear in the counts are left out: they cancel, as the model keeps the total.
        """
        return 2 * entries.values * np.log(entries.values * (self.cells / scale) / model.at(entries))

    def size(self, entries: Entries) -> float:
        """What a sum of losses is divided by."""
        return float(entries.values.sum())

    def noise(self, entries: Entries, model: Model) -> float:
        """The loss that is worth half a nat."""
        return self.dispersion

    def activity(self, model: Model, source: int) -> np.ndarray:
        """Each component's events in each row of a searched mode, were the row as long as the mode."""
        return (model.factors[source] * model.weights)[:, : model.rank]

    def upkeep(self, model: Model, source: int) -> np.ndarray:
        """The loss of each row of a searched mode if it were as long as the mode and held no entry."""
        return 2 * self.activity(model, source).sum(axis=1)

    def signal(self, entries: Entries, model: Model, atoms: Column) -> Signal:
        """Each atom's events, shared among the components without regard to where they lie on its mode."""
        blind = model.without(atoms.source)
        timed, table = self._timed(blind.columns), blind.table()
        starts, rows, into = self._runs(entries, timed, [atoms])
        firsts, counts = _firsts(blind.columns[len(timed) :]), np.zeros((len(atoms), table.shape[1]))
        predict.expected_counts(
            entries.values, starts, rows, table, model.weights, entries.codes, firsts,
            table[len(table) - firsts[-1] :], into, counts, counts[:0], model.tag,
        )  # fmt: skip
        counts = counts[:, : model.rank] / self.dispersion
        expected = atoms.lengths * (counts.sum() / self.busy[atoms.source])
        return Signal.of_counts(expected, counts, _sharpening(entries, blind))


def _firsts(columns: Sequence[Column]) -> tuple[int, ...]:
    """Where each column's rows start when they are stacked, and where the last one's end."""
    return tuple(itertools.accumulate(map(len, columns), initial=0))


def _idle_events(entries: Entries, column: Column, prior: float) -> float:
    """What the prior expects in the windows that have no row."""
    if column.idle is None:
        return 0.0
    lengths, runs = column.idle
    return float(runs @ (prior / (1 + prior / (entries.values.sum() * lengths))))


def _sharpening(entries: Entries, model: Model) -> float:
    """By how much the shares of overlapping components vary less than true counts of them would."""
    shares = model.shares(entries.codes[:: 1 + len(entries) // _PROBES])
    mean = shares.mean(axis=0)
    scaled = (shares - mean) / np.sqrt(mean + 1e-300)
    covariance = scaled.T @ scaled / len(scaled)
    spread = float(np.trace(covariance))
    return spread / float(np.sum(covariance**2)) if spread > 1e-6 else 0.0
