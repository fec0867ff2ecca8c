"""The cells that a CP model expects least, for data that has no baseline to find anomalies by."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tensorthaw.axes import Labels, Steps, Windows
from tensorthaw.decompose.losses import as_loss
from tensorthaw.model import CPModel
from tensorthaw.preprocess.extremes import highest
from tensorthaw.preprocess.transforms import Log1p
from tensorthaw.tensor import Tensor

_CANDIDATES = 20  # for each that is wanted, since one busy combination of labels may fill the list
_LEAST_EXPECTED = 1e-3  # of the value: a fit leaves loadings at 1e-30 as readily as at 1e-6


@dataclass(frozen=True)
class Surprise:
    """`score` is the deviance of an excess, or for least squares the size of the error."""

    cell: tuple[int, ...]
    observed: float
    expected: float
    score: float


def surprises(x: Tensor, model: CPModel, count: int = 10) -> list[Surprise]:
    """The worst-explained cells, each combination of unordered labels once. Sparse zeros aren't searched."""
    # Workers need the lengths of the windows, but none of the labels.
    axes = [Steps(it.name, len(it)) if isinstance(it, Labels) else it for it in model.axes]
    cells = highest(x, count * _CANDIDATES, partial(_scores, replace(model, axes=tuple(axes))))
    expected = model.predict(cells.coords)
    named = [k for k, axis in enumerate(x.axes) if not axis.ordered] or list(range(x.ndim))
    found: dict[tuple[int, ...], Surprise] = {}
    for cell, *figures in zip(cells.coords.T.tolist(), cells.values, expected, cells.scores, strict=True):
        found.setdefault(tuple(cell[k] for k in named), Surprise(tuple(cell), *map(float, figures)))
    return [it for it in found.values() if it.score > 0][:count]


def _scores(model: CPModel, coords: np.ndarray, values: np.ndarray) -> np.ndarray:
    expected, span = model.predict(coords), np.ones(len(values))
    for axis, occupied, slices in zip(model.axes, model.occupied, coords, strict=True):
        if model.rates and isinstance(axis, Windows):  # as in the fit, over the typical length
            span *= axis.lengths(slices) / np.median(axis.lengths(occupied))
    if model.value_transform == "binary":
        values = (values != 0) * span
    if (loss := as_loss(model.loss)).nonnegative:
        expected = np.maximum(expected, _LEAST_EXPECTED * values)
        over, scores = values > expected, np.zeros(len(values))
        scores[over] = loss.deviance(values[over], expected[over])
        return scores
    change = Log1p(model.value_unit or 1.0).forward if model.value_transform == "log1p" else np.asarray
    return np.abs(change(values / span) - change(expected / span)) * np.sqrt(span)
