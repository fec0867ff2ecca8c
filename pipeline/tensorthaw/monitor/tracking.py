"""A CP model of data that has grown, beside the model of that data before."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

import numpy as np

from tensorthaw.axes import label_places
from tensorthaw.decompose.matching import pair_up
from tensorthaw.formatting import short
from tensorthaw.model import CPModel
from tensorthaw.tensor import Tensor

_NAMED = 3
_SAME = 0.5  # the congruence from which two components count as one


@dataclass(frozen=True)
class Comparison:
    """Components by their numbers. `drift` runs from 0, for one that is as it was, to 1.

    `order` has today's components: first the lasting ones in their old order, and then the new.
    """

    order: tuple[int, ...]
    new: tuple[int, ...]
    gone: tuple[int, ...]
    drift: dict[int, float]

    @property
    def numbers(self) -> tuple[int, ...]:
        """Those of the components in `order`."""
        return (*self.drift, *self.new)


def carried(old: CPModel, x: Tensor) -> CPModel:
    """`old` on the occupied slices of `x`, to start a fit from. A new slice gets a faint row."""
    loadings = tuple(carried_rows(old, mode, _labels(x, mode)) for mode in range(x.ndim))
    return dataclasses.replace(old, axes=x.axes, occupied=x.occupied, loadings=loadings)


def carried_rows(old: CPModel, mode: int, labels: np.ndarray) -> np.ndarray:
    """The rows that `carried` gives those labels."""
    at = label_places(_labels(old, mode), labels)
    usual = np.abs(old.loadings[mode]).mean(axis=0)
    # No loading is left at zero, from which a Poisson fit could not raise it in time.
    return np.where(at[:, None] >= 0, old.loadings[mode][at] + 1e-4 * usual, 0.1 * usual)


def compare(model: CPModel, old: CPModel | None, highest: int) -> Comparison:
    """Which components of `model` `old` had too. Those that it hadn't are numbered on from `highest`."""
    if old is None:
        return Comparison(
            tuple(range(model.rank)), tuple(range(highest + 1, highest + 1 + model.rank)), (), {}
        )
    congruence, pairs = _paired(model, old)
    pairs = [pair for pair in pairs if congruence[pair] >= _SAME]
    drift = {old.numbers[was]: max(0.0, 1 - float(congruence[was, now])) for was, now in pairs}
    lasting = [now for _, now in pairs]
    order = (*lasting, *(k for k in range(model.rank) if k not in lasting))
    new = tuple(range(highest + 1, highest + 1 + model.rank - len(pairs)))
    return Comparison(order, new, tuple(number for number in old.numbers if number not in drift), drift)


def aligned(model: CPModel, other: CPModel) -> CPModel:
    """`model` with its components in the order of their matches in `other`, which has the same rank."""
    return model.reordered([now for _, now in _paired(model, other)[1]], other.numbers)


def _paired(model: CPModel, old: CPModel) -> tuple[np.ndarray, list[tuple[int, int]]]:
    """The congruences over the modes of labels, since a component lives on while its course changes."""
    roles = [axis.role for axis in model.axes]
    modes = [k for k, role in enumerate(roles) if role == "labels"]
    congruence = np.ones((old.rank, model.rank))
    for k in modes or [k for k, role in enumerate(roles) if role != "time"] or range(len(roles)):
        at = label_places(_labels(old, k), _labels(model, k))
        congruence *= np.abs(old.loadings[k][at[at >= 0]].T @ model.loadings[k][at >= 0])
        # Columns have unit length only together with the rows of any rare labels.
        congruence /= np.outer(*(np.linalg.norm(it.loadings[k], axis=0).clip(1e-300) for it in (old, model)))
    return congruence, list(zip(*pair_up(congruence)[:2], strict=True))


def label_changes(old: CPModel, model: CPModel, mode: int) -> tuple[np.ndarray, np.ndarray]:
    """The labels of a mode that hold data now and didn't before, and those that did and don't."""
    before, now = _labels(old, mode), _labels(model, mode)
    at = label_places(before, now)
    return now[at < 0], np.delete(before, at[at >= 0])


def labels_behind(old: CPModel, model: CPModel) -> dict[str, dict[str, list[str]]]:
    """For each of `old`'s components, by number and mode, the labels whose loadings have moved most.

    Those of a component that has gone are its heaviest. A label that has left the data may have been erased
    on request, and is not named.
    """
    behind: dict[str, dict[str, list[str]]] = {str(number): {} for number in old.numbers}
    for mode in (k for k, axis in enumerate(model.axes) if axis.role == "labels"):
        labels = _labels(model, mode)
        at = label_places(_labels(old, mode), labels)
        moves = np.where(at[:, None] >= 0, old.loadings[mode][at], 0)
        for number, move in zip(old.numbers, moves.T, strict=True):
            if number in model.numbers:
                move = move - model.loadings[mode][:, model.numbers.index(number)]
            top = np.argsort(-np.abs(move), kind="stable")[:_NAMED]
            behind[str(number)][model.dims[mode]] = [short(labels[k]) for k in top if move[k]]
    return behind


def _labels(of: CPModel | Tensor, mode: int) -> np.ndarray:
    """Those of the slices that hold data."""
    return of.axes[mode].take(of.occupied[mode])
