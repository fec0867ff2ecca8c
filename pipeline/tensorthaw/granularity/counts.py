"""Predicting events: Poisson CP with weak priors, fitted by EM."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorthaw.granularity.columns import Column, Model, rows_of
from tensorthaw.granularity.sample import Entries
from tensorthaw.granularity.segmentation import Signal
from tensorthaw.kernels import lanes, predict, updates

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
        self, entries: Entries, columns: Sequence[Column], start: Model, sweeps: int, kept: int = 0
    ) -> Model:
        """The first sweep shares out the events as `start` does, whatever its columns are.

        The last `kept` columns keep the factors that they have there.
        """
        into, firsts = rows_of(entries, columns), np.cumsum([0, *map(len, columns)])
        rows = into if start.columns == tuple(columns) else rows_of(entries, start.columns)
        lengths = np.concatenate([column.lengths for column in columns])
        priors = np.array([self.priors(column.source) for column in columns])
        idle = np.array(
            [_idle_events(entries, *column) for column in zip(columns, priors[:, 0], strict=True)]
        )
        table = ahead = start.table()
        weights, counts = start.weights.copy(), lanes.table(len(lengths), table.shape[1])
        fixed = table[len(table) - sum(map(len, columns[len(columns) - kept :])) :].copy()
        free = rows_of(entries, columns[: len(columns) - kept]) if kept else into
        for sweep in range(sweeps if start.rank > 1 else 1):
            counts.fill(0)
            predict.expected_counts(entries.values, rows, ahead, weights, free, counts, start.tag)
            rows, before, table = into, table, lanes.table(*counts.shape)
            predict.densities(counts, firsts, lengths, idle, priors, table, weights, start.tag)
            table[len(table) - len(fixed) :] = fixed
            step = min(_MOMENTUM, sweep / (sweep + 2)) if sweep < sweeps - 1 else 0.0
            ahead = updates.extrapolated(table, before, step, True) if step else table
        return Model(tuple(columns), tuple(np.split(table, firsts[1:-1])), weights, start.rank)

    def refit(self, entries: Entries, columns: Sequence[Column], start: Model, sweeps: int) -> Model:
        """With the labels' factors as they are, and each window's mixture drawn a little toward the mean one.

        Rare labels overfit, and make mixtures too pure. Needless windows would win by their priors alone.
        """
        timed = sum(column.source < len(self.busy) for column in columns)
        model = self.fit(entries, columns, start, sweeps, len(columns) - timed)
        mean = model.weights.T / model.weights.sum()
        for factor in model.factors[:timed]:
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
        counts, into = np.zeros((len(atoms), model.weights.shape[1])), rows_of(entries, [atoms])
        rows = rows_of(entries, blind.columns)
        predict.expected_counts(entries.values, rows, blind.table(), model.weights, into, counts, model.tag)
        counts = counts[:, : model.rank] / self.dispersion
        expected = atoms.lengths * (counts.sum() / self.busy[atoms.source])
        return Signal.of_counts(expected, counts, _sharpening(entries, blind))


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
