"""Predicting measurements: least-squares CP of the observed entries, with a weak ridge."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorthaw.granularity.columns import Column, Model, rows_of
from tensorthaw.granularity.sample import Entries
from tensorthaw.granularity.segmentation import Signal
from tensorthaw.kernels import predict

_EXACT = 1e-9  # of the variance: a smaller error is rounding
_PROBES = 2**14  # entries from which the noise is measured


@dataclass(frozen=True)
class Measurements:
    """A factor's columns have a mean square of 1. The methods are those of `Counts`."""

    unit: float
    searched: int
    centred = True
    cold_sweeps = 16
    warm_sweeps = 1

    def start(self, columns: Sequence[Column], rank: int, generator: np.random.Generator) -> Model:
        return Model.drawn(columns, rank, generator.standard_normal)

    def fit(self, entries: Entries, columns: Sequence[Column], start: Model, sweeps: int) -> Model:
        """Each column takes the place of those that `start` has for its source, and is then solved for."""
        model = start
        for _ in range(sweeps):
            ridge = min(self.noise(entries, model), 1.0)
            for column in columns:
                rest = model.picked(
                    [
                        k
                        for k, old in enumerate(model.columns)
                        if old.source != column.source or (old is not column and old in columns)
                    ]
                )
                factor = _solved(entries, rest, column, ridge)[0]
                weights = np.sqrt(column.lengths @ factor**2 / column.lengths.sum())[None]
                factor /= np.where(weights > 0, weights, 1)
                model = Model((*rest.columns, column), (*rest.factors, factor), weights, model.rank)
        return model.picked(sorted(range(len(model.columns)), key=lambda k: model.columns[k].source))

    def refit(self, entries: Entries, columns: Sequence[Column], start: Model, sweeps: int) -> Model:
        """Only the searched modes' columns are solved for: the labels keep their components."""
        return self.fit(
            entries, [column for column in columns if column.source < self.searched], start, sweeps
        )

    def losses(self, entries: Entries, model: Model, scale: float = 1.0) -> np.ndarray:
        # One window predicts each cell's mean, which is zero. A training part's errs away from the rest.
        if self.centred and all(
            len(column) == 1 for column in model.columns if column.source < self.searched
        ):
            return entries.values**2
        return (entries.values - model.at(entries)) ** 2

    def size(self, entries: Entries) -> float:
        return len(entries) / (self.unit**2 or 1)

    def noise(self, entries: Entries, model: Model) -> float:
        probes = np.linspace(0, len(entries) - 1, min(len(entries), _PROBES)).astype(np.int64)
        some = Entries(entries.codes[probes], entries.values[probes], entries.groups[probes])
        return max(float(self.losses(some, model).mean()), _EXACT)

    def activity(self, model: Model, source: int) -> np.ndarray:
        return (model.factors[source] * model.weights)[:, : model.rank]

    def upkeep(self, model: Model, source: int) -> np.ndarray:
        return np.zeros(len(model.columns[source]))

    def signal(self, entries: Entries, model: Model, atoms: Column) -> Signal:
        """Each atom's own coefficients, in a basis in which their errors are independent and alike."""
        noise = self.noise(entries, model)
        coefficients, gram = _solved(entries, model.without(atoms.source), atoms, noise)
        spread, basis = np.linalg.eigh(gram / (len(entries) * noise))
        sizes = np.bincount(atoms.rows[entries.codes[:, atoms.source]], minlength=len(atoms))
        return Signal.of_means(sizes, coefficients[:, : model.rank] @ (basis * np.sqrt(np.abs(spread))))


def _solved(entries: Entries, others: Model, column: Column, ridge: float) -> tuple[np.ndarray, np.ndarray]:
    """The factor of `column` that best goes with the `others`, and the sum of its rows' Gram matrices."""
    rank, width = others.rank, others.weights.shape[1]
    grams, factor = np.zeros((len(column), rank, width)), np.zeros((len(column), width))
    rows, into = rows_of(entries.codes, others.columns), rows_of(entries.codes, [column])
    predict.normal_equations(entries.values, rows, others.table(), into, grams, factor, others.tag)
    grams = grams[:, :, :rank]
    factor[:, :rank] = np.linalg.solve(grams + ridge * np.eye(rank), factor[:, :rank, None])[..., 0]
    factor[:, rank:] = 0
    return factor, grams.sum(axis=0)
