"""Cross-validation of any windows on hidden stretches of time, and the choice among levels by it."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensorthaw.granularity.regimes.changepoints import FOLDS, ChangePoints
from tensorthaw.partition import Partition
from tensorthaw.selection.splits import mean_and_error, standard_error_rule

CLEAR = 3.0
"""The standard errors by which a level must beat the default to replace it: there are many to try."""


def hidden_losses(found: ChangePoints, windows: Partition | Sequence[Partition]) -> np.ndarray:
    """Each block's loss while its fold is hidden, less what it loses at one steady rate with no cycle.

    A hidden block is predicted by the cycles and by the rest of its window. `windows` may be each fold's own.
    """
    if not isinstance(windows, Partition):
        each = np.array([hidden_losses(found, own) for own in windows])
        blocks = np.arange(len(found.blocks))
        return each[blocks % FOLDS, blocks]
    bins = Partition(np.unique(np.searchsorted(found.line.bins.edges, windows.edges)))
    pieces = Partition(np.union1d(bins.edges, found.blocks.edges))
    table, starts = found.adjusted.merge(pieces), pieces.edges[:-1]
    window, block = bins.window_of(starts), found.blocks.window_of(starts)
    mean = table.others(0 * window, block % FOLDS).estimate(table.mean, found.noise.dispersion)
    rates = table.others(window, block % FOLDS).estimate(mean, found.noise.dispersion)
    losses = np.sum(table.losses(rates) - table.losses(table.mean), axis=1)
    return np.bincount(block, losses) + found.cycle_losses


def gap(losses: np.ndarray, other: np.ndarray) -> tuple[float, float]:
    """How much more the first loses than the other, and the standard error of that."""
    differences = losses - other
    if len(differences) < 2:
        return float(differences.sum()), math.inf if differences.any() else 0.0
    mean, error = mean_and_error(differences)
    return float(mean * len(differences)), float(error * len(differences))


def choose(
    losses: Sequence[np.ndarray], default: int | None, margins: dict[int, float], negligible: float
) -> int:
    """Of the losses, from fine to coarse, that have `margins`: the last within a standard error of the best.

    If there is a `default`, it stands unless some beat it: clearly, or by one standard error and their
    margin. The choice is then among those. A `negligible` gap is none.
    """

    def exceeds(k: int, other: int, errors: float, margin: float = negligible) -> bool:
        more, error = gap(losses[k], losses[other])
        return more > max(errors * error, margin)

    rivals = list(margins or range(len(losses)))
    if default is not None:
        rivals = [k for k in margins if exceeds(default, k, CLEAR) or exceeds(default, k, 1, margins[k])]
        if not rivals:
            return default
    rivals.reverse()
    scores = -np.transpose([losses[k] for k in rivals])
    return rivals[standard_error_rule(scores, negligible=negligible / len(scores))]
