"""Where each component's course in time steps most."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tensorthaw.axes import Axis, Windows, time_mode
from tensorthaw.model import CPModel

_SHORTEST = 0.02  # of the mode, on either side of a step
_NOTABLE = 0.1  # of a component's mean


@dataclass(frozen=True)
class Shift:
    """A component's means before and from slice `at` of `axis`, over its overall mean."""

    component: int
    axis: Axis
    at: int
    before: float
    after: float


def largest_steps(model: CPModel) -> list[Shift]:
    """For each component, the one cut whose two sides' means explain most of its course; largest first.

    The course is along time, or else along the mode that was cut into windows.
    """
    windowed = [k for k, axis in enumerate(model.axes) if isinstance(axis, Windows)]
    if (mode := time_mode(model.axes)) is None:
        if not windowed:
            return []
        mode = windowed[-1]
    axis, slices = model.axes[mode], model.occupied[mode]
    base, first = (axis.base, axis.partition.edges[slices]) if isinstance(axis, Windows) else (axis, slices)
    size, lengths = len(base), axis.lengths(slices)
    cuts = np.stack([first, first + lengths], axis=1).ravel()
    inner = (cuts > _SHORTEST * size) & (cuts < (1 - _SHORTEST) * size)
    if not inner.any():
        return []
    cuts, found = cuts[inner], []
    for index, loadings in enumerate(model.loadings[mode].T):
        amounts = loadings * (lengths if model.rates else 1)
        sums, total, mean = np.cumsum(amounts), amounts.sum(), np.abs(amounts).sum() / size
        before = np.stack([sums - amounts, sums], axis=1).ravel()[inner]
        gains = (before - total * (cuts / size)) ** 2 / (cuts * (1 - cuts / size))
        at = int(gains.argmax())
        early, late = before[at] / cuts[at], (total - before[at]) / (size - cuts[at])
        if abs(late - early) > _NOTABLE * mean:
            shift = Shift(model.numbers[index], base, int(cuts[at]), early / mean, late / mean)
            found.append((gains[at] * (model.weights[index] / model.weights.max()) ** 2, shift))
    return [shift for _, shift in sorted(found, key=lambda pair: -pair[0])]
