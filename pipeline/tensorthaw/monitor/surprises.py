"""The cells that a CP model expects least."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tensorthaw.decompose.cp.problem import TRANSFORMS
from tensorthaw.model import CPModel
from tensorthaw.preprocess.extremes import highest
from tensorthaw.tensor import Tensor

_CANDIDATES = 20  # for each that is wanted, since one busy combination of labels may fill the list
_LEAST_EXPECTED = 1e-3  # of the value: a fit leaves loadings at 1e-30 as readily as at 1e-6


@dataclass(frozen=True)
class Surprise:
    """`score` is the Poisson deviance of an excess, or for least squares the size of the error."""

    cell: tuple[int, ...]
    observed: float
    expected: float
    score: float


def surprises(x: Tensor, model: CPModel, count: int = 10) -> list[Surprise]:
    """The worst-explained cells, each combination of unordered labels once. Sparse zeros aren't searched."""
    judge = _Judge.of(model)
    cells = highest(x, count * _CANDIDATES, judge.scores)
    expected, _ = judge.expected(cells.coords)
    named = [k for k, axis in enumerate(x.axes) if not axis.ordered] or list(range(x.ndim))
    found: dict[tuple[int, ...], Surprise] = {}
    for cell, *figures in zip(cells.coords.T.tolist(), cells.values, expected, cells.scores, strict=True):
        found.setdefault(tuple(cell[k] for k in named), Surprise(tuple(cell), *map(float, figures)))
    return [it for it in found.values() if it.score > 0][:count]


@dataclass(frozen=True)
class _Judge:
    """A model without its labels. As in its fit, `spans` are the slices' lengths over the typical one."""

    occupied: tuple[np.ndarray, ...]
    loadings: tuple[np.ndarray, ...]
    weights: np.ndarray
    spans: tuple[np.ndarray, ...]
    loss: str
    transform: str | None
    unit: float

    @classmethod
    def of(cls, model: CPModel) -> _Judge:
        lengths = [
            axis.lengths(slices) if model.rates else np.ones(len(slices))
            for axis, slices in zip(model.axes, model.occupied, strict=True)
        ]
        weights = model.weights * np.prod([np.median(mode) for mode in lengths])
        spans = tuple(mode / np.median(mode) for mode in lengths)
        unit = model.value_unit or 1.0
        return cls(model.occupied, model.loadings, weights, spans, model.loss, model.transform, unit)

    def expected(self, coords: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The model's values in the data's own unit, and the cells' spans."""
        terms, span = self.weights, np.ones(coords.shape[1])
        for slices, occupied, loadings, spans in zip(
            coords, self.occupied, self.loadings, self.spans, strict=True
        ):
            rows = slices if occupied[-1] < len(occupied) else np.searchsorted(occupied, slices)
            terms = terms * loadings.take(rows, axis=0, mode="clip")
            span = span * spans.take(rows, mode="clip")
            terms[occupied.take(rows, mode="clip") != slices] = 0  # a dense tensor's empty slices
        fitted = terms.sum(axis=1)
        if self.transform == "log1p":
            fitted = np.copysign(np.expm1(np.minimum(np.abs(fitted), 300)), fitted) * self.unit
        return fitted * span, span

    def scores(self, coords: np.ndarray, values: np.ndarray) -> np.ndarray:
        expected, span = self.expected(coords)
        if self.transform == "binary":
            values = (values != 0) * span
        if self.loss == "poisson":
            expected = np.maximum(expected, _LEAST_EXPECTED * values)
            over = values > expected
            ratios = np.divide(values, expected, out=np.ones(len(values)), where=over)
            return 2 * (values * np.log(ratios) - values + expected) * over
        change = TRANSFORMS["log1p"] if self.transform == "log1p" else np.asarray
        return np.abs(change(values / span / self.unit) - change(expected / span / self.unit)) * np.sqrt(span)
