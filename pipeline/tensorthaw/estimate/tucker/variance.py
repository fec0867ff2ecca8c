"""The sampling variance of a mean square under stratified sampling, by successive differences."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from tensorthaw.decompose.tucker.hooi import sqnorm
from tensorthaw.estimate.tucker.design import ModeSample, Stage


def squares(values: np.ndarray) -> np.ndarray:
    """With 0 for a missing entry."""
    squared = np.square(values)
    return np.fmax(squared, 0.0, out=squared)


def marginal(values: np.ndarray, modes: Sequence[int]) -> np.ndarray:
    """The sums over all other modes, which keep a length of 1."""
    return values.sum(tuple(k for k in range(values.ndim) if k not in modes), keepdims=True)


def relative_variance(
    squared: np.ndarray, seen: np.ndarray, draws: Sequence[ModeSample]
) -> tuple[float, float]:
    """The relative variance of the mean of `squared` where it is `seen`, and its degrees of freedom.

    What varies between the slices of two modes at once shows in both modes' estimates, so sets of modes are
    added and taken away in turn.
    """
    if (whole := squared.sum()) == 0:
        return 0.0, math.inf
    shares = squared / whole
    shares -= 1 / seen.size if seen.all() else seen / np.count_nonzero(seen)
    total, singles = 0.0, []
    for part, stages in _parts(shares, draws, ()):
        total -= (-1) ** len(stages) * part
        if len(stages) == 1:
            singles.append((part, stages[0].count))
    parts, groups = np.array(singles).T
    if not parts.any():
        return 0.0, math.inf
    # Overlapping second differences have half a degree of freedom each. Satterthwaite's rule pools them.
    return max(total, float(parts.max())), 1 / float(np.sum((parts / parts.sum()) ** 2 / (groups / 2)))


def _parts(
    sums: np.ndarray, draws: Sequence[ModeSample], chosen: tuple[Stage, ...]
) -> Iterator[tuple[float, tuple[Stage, ...]]]:
    """The variance within each set of stages, at most one a mode. Modes are worked off from the first.

    It comes from second differences between neighbouring groups: stratification has removed what varies
    slowly along a mode, and so do they.
    """
    if not draws:
        if chosen:
            scales = (stage.weight * stage.count / (6 * max(stage.count - 2, 1)) for stage in chosen)
            yield math.prod(scales) * sqnorm(sums), chosen
        return
    mode = sums.ndim - len(draws)
    yield from _parts(sums.sum(mode, keepdims=True), draws[1:], chosen)
    for stage in draws[0].stages:
        yield from _parts(np.diff(stage.sums(sums, mode), 2, mode), draws[1:], (*chosen, stage))
