"""What a model shows beyond its components: steps, what holds at other levels, and anomalies."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorthaw.analysis.methods import Plain
from tensorthaw.analysis.modelling import AtLevel, Modelled
from tensorthaw.blocks import SparseBlock
from tensorthaw.granularity.icebreaker.slabs import Slabs
from tensorthaw.granularity.levels import Level
from tensorthaw.monitor.detection.baseline import Baseline
from tensorthaw.monitor.persistence import persistence
from tensorthaw.monitor.steps import Shift, largest_steps
from tensorthaw.monitor.surprises import Surprise, surprises
from tensorthaw.source import Source
from tensorthaw.tensor import Tensor


@dataclass(frozen=True)
class Findings:
    steps: list[Shift]
    persistence: list[tuple[Level, np.ndarray]]
    surprises: Sequence[Surprise] = ()


def find(modelled: Modelled, windowed: AtLevel | None, has_baseline: bool) -> Findings:
    """Only a plain CP of the windows' sums is refitted at other levels: no other depends much on them."""
    model, method, levels = modelled.analysis.model, modelled.method, []
    assert model
    if windowed and isinstance(method, Plain) and not method.by_slice:
        nonnegative = modelled.facts["nonnegative"]
        levels = persistence(
            windowed.searched, windowed.search, model, nonnegative=nonnegative, seed=method.seed
        )
    cells = []
    if isinstance(method, Plain) and not has_baseline:
        cells = surprises(method.x, model)
    return Findings(largest_steps(model), levels, cells)


def fit_baseline(modelled: Modelled, x: Tensor) -> Baseline | None:
    """The baseline of the data `x`, slice by slice and uncapped, if it is of events over time."""
    analysis, level, scale = modelled.analysis, modelled.method.level, modelled.method.scale
    if not (level and analysis.course and analysis.additive and x.nnz) or x.summary.missing:
        return None
    order = [*(k for k in range(x.ndim) if k != level.mode), level.mode]
    if [x.shape[k] for k in order[:-1]] != list(map(len, analysis.axes)):
        return None
    if not (x.sparse and level.mode == x.ndim - 1 and (len(x.source) == 1 or x.source.spans is not None)):
        whole = x.resident() if x.small else x
        x = Tensor(_ByTime(Slabs.of(whole, level.mode), x.nnz), [x.axes[k] for k in order]).resident()
    components = [np.asarray(it) if analysis.model else np.full(len(it), -1) for it in analysis.groups]
    return Baseline.fit(x, abs(analysis.course.clock.slice_seconds), scale.unit, components, level.gaps)


class _ByTime(Source):
    """A tensor's non-zeros with time last, in blocks that are stretches of time."""

    sparse = True

    def __init__(self, slabs: Slabs, nnz: int) -> None:
        others = list(slabs.source.shape)
        length = others.pop(slabs.mode)
        self.shape, self.spans, self._slabs = (*others, length), slabs.spans, slabs
        self.nbytes = 8 * (len(self.shape) + 1) * nnz

    def __len__(self) -> int:
        return len(self._slabs)

    def read(self, index: int) -> SparseBlock:
        slices, starts, labels, values = self._slabs.entries(index, 0)
        return SparseBlock.of(np.vstack([labels, np.repeat(slices, np.diff(starts))]), values, self.shape)
