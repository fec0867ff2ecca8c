"""A CP model of data that has grown, beside the model of that data before."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

import numpy as np

from tensorthaw.axes import label_places
from tensorthaw.model import CPModel
from tensorthaw.tensor import Tensor

_SAME = 0.5  # the likeness from which two components count as one


@dataclass(frozen=True)
class Comparison:
    """Components by their numbers. `drift` runs from 0, for one that is as it was, to 1."""

    new: tuple[int, ...]
    gone: tuple[int, ...]
    drift: dict[int, float]


def carried(old: CPModel, x: Tensor) -> CPModel:
    """`old` on the occupied slices of `x`, to start a fit from. A new slice gets a faint row."""
    loadings = []
    for mode in range(x.ndim):
        at = label_places(_labels(old, mode), _labels(x, mode))
        usual = np.abs(old.loadings[mode]).mean(axis=0)
        # No loading is left at zero, from which a Poisson fit could not raise it in time.
        loadings.append(np.where(at[:, None] >= 0, old.loadings[mode][at] + 1e-4 * usual, 0.1 * usual))
    return dataclasses.replace(old, axes=x.axes, occupied=x.occupied, loadings=tuple(loadings))


def matched(model: CPModel, old: CPModel, highest: int) -> tuple[CPModel, Comparison]:
    """`model`, with the components that `old` had under their old numbers and first, in their old order.

    The others are numbered on from `highest`. Likeness is the product of the columns' cosines over the modes
    of labels: a component lives on while its course in time changes.
    """
    from scipy.optimize import linear_sum_assignment

    likeness = np.ones((old.rank, model.rank))
    modes = [k for k, axis in enumerate(model.axes) if not axis.ordered] or range(max(len(model.axes) - 1, 1))
    for k in modes:
        at = label_places(_labels(old, k), _labels(model, k))
        likeness *= np.abs(old.loadings[k][at[at >= 0]].T @ model.loadings[k][at >= 0])
    pairs = [pair for pair in zip(*linear_sum_assignment(-likeness), strict=True) if likeness[pair] >= _SAME]
    drift = {old.numbers[was]: max(0.0, 1 - float(likeness[was, now])) for was, now in pairs}
    lasting = [now for _, now in pairs]
    order = lasting + [k for k in range(model.rank) if k not in lasting]
    new = tuple(range(highest + 1, highest + 1 + model.rank - len(pairs)))
    gone = tuple(number for number in old.numbers if number not in drift)
    return model.reordered(order, (*drift, *new)), Comparison(new, gone, drift)


def label_changes(old: CPModel, model: CPModel, mode: int) -> tuple[np.ndarray, np.ndarray]:
    """The labels of a mode that hold data now and didn't before, and those that did and don't."""
    before, now = _labels(old, mode), _labels(model, mode)
    at = label_places(before, now)
    return now[at < 0], np.delete(before, at[at >= 0])


def _labels(of: CPModel | Tensor, mode: int) -> np.ndarray:
    """Those of the slices that hold data."""
    return of.axes[mode].take(of.occupied[mode])
