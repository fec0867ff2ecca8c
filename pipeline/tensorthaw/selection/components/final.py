"""The fit of the components that were found, on the cycles and the windows and on all of the events."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tensorthaw import engine
from tensorthaw.blocks import Block, SparseBlock, products
from tensorthaw.decompose.cp.solver import Solver
from tensorthaw.model import CPModel
from tensorthaw.partition import Partition
from tensorthaw.preprocess.pooling import pools_of
from tensorthaw.selection.components.sample import Sample, Timeline
from tensorthaw.selection.components.search import priors
from tensorthaw.selection.merging import Counts, reordered
from tensorthaw.tensor import Tensor

_TIME_SWEEPS, _SWEEPS, _TOLERANCE = 8, 20, 1e-4
_FEW_EVENTS = 30  # a label in the sample, below which its labels would be fitted to chance
_WELL_PLACED = 1000  # events a label in the sample, with which a second pass over all would move nothing


@dataclass(frozen=True, eq=False)
class FinalFit:
    """The components' expected counts among the `damped` events, and among the `raw` ones.

    `whole` is None if the `sample` was thinned.
    """

    sample: _Folded
    whole: _Folded | None
    damped: list[np.ndarray]
    raw: list[np.ndarray]

    @classmethod
    def of(cls, events: Tensor, sample: Sample, windows: Partition, labels: Counts) -> FinalFit:
        """From the expected counts of the `labels`. Bursts are only shared out, so that they move nothing."""
        folded, whole = engine.concurrently(
            lambda: _Folded.of(Tensor.of(sample.damped, events.axes), sample.line, windows),
            lambda: None if sample.thinned else _Folded.of(events, sample.line, windows),
        )
        per_label = sample.raw.values.sum() / max(sample.sizes, default=1)
        raw = damped = folded.fit(labels, only_time=sample.thinned and per_label < _FEW_EVENTS)
        if whole:
            return cls(folded, whole, damped, whole.share(folded.factors(damped)))
        for _ in range(1 if per_label >= _WELL_PLACED or pools_of(events.axes, long=True) else 2):
            raw = _share_by_blocks(events, sample.line, windows, folded.factors(raw))
        # All of the events place the labels better, and the sample says how far to damp each.
        placed = [own * kept[:, None] for own, kept in zip(raw, sample.kept_shares(), strict=False)]
        return cls(folded, None, [*placed, *damped[len(placed) :]], raw)

    @property
    def masses(self) -> np.ndarray:
        return self.raw[-1].sum(axis=0)

    def models(self, order: np.ndarray) -> tuple[CPModel, CPModel]:
        """The damped model and the raw one, with their components in that order."""
        model = self.sample.model(reordered(self.damped, order))
        rates = (self.whole or self.sample).model(reordered(self.raw, order))
        return model, rates if self.whole else replace(rates, fit=model.fit, objective=model.objective)


@dataclass(frozen=True, eq=False)
class _Folded:
    """Fits of a log as labels by phases by windows. `exposure` has the shape of the modes of time."""

    solver: Solver
    exposure: np.ndarray
    prior: list[float]

    @classmethod
    def of(cls, events: Tensor, line: Timeline, windows: Partition) -> _Folded:
        folded, exposure = line.fold(events, windows)
        return cls(Solver.of(folded, "poisson", exposure), exposure, priors(events.ndim - 1, exposure.ndim))

    def factors(self, counts: Counts) -> list[np.ndarray]:
        return self.solver.factors_from(counts, self.prior)

    def model(self, counts: Counts) -> CPModel:
        return self.solver.model(self.factors(counts))

    def fit(self, labels: Counts, only_time: bool) -> list[np.ndarray]:
        """The expected counts of the optimum near those of the `labels`. Time is fitted to them first."""
        masses, modes = labels[0].sum(axis=0) if labels else np.ones(1), range(self.exposure.ndim)
        steady = [
            self.exposure.sum(axis=tuple(j for j in modes if j != k)) / self.exposure.sum() for k in modes
        ]
        factors = self.factors([*labels, *(np.outer(shares, masses) for shares in steady)])
        timed = self.solver.sweeps(factors, _TIME_SWEEPS, _TOLERANCE, self.prior, range(len(labels)))
        if only_time:
            return [*labels, *timed.counts[len(labels) :]]
        return self.solver.sweeps(timed.factors, _SWEEPS, _TOLERANCE, self.prior).counts

    def share(self, factors: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The events, shared among the components as those `factors` expect."""
        return self.solver.expected_counts(factors)[0]


def _share_by_blocks(
    events: Tensor, line: Timeline, windows: Partition, factors: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """`_Folded.share` in one pass, for a log whose folded form may be too large to hold."""
    return events.fold(_share_block, _added, line, windows, factors, label="Fitting all of the events")


def _share_block(
    block: Block, line: Timeline, windows: Partition, factors: Sequence[np.ndarray]
) -> list[np.ndarray]:
    coords, values = line.place(block.to_sparse(), windows)
    unsummed = SparseBlock(coords, values, tuple(map(len, factors)))
    return list(products.expected_counts(unsummed, factors)[0])


def _added(left: list[np.ndarray], right: list[np.ndarray]) -> list[np.ndarray]:
    return list(map(np.add, left, right))
