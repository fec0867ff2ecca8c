"""Cross-validation of any windows on hidden stretches of time, and the choice among levels by it."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensorthaw.granularity.regimes.activity import group_sums
from tensorthaw.granularity.regimes.changepoints import FOLDS, ChangePoints
from tensorthaw.partition import Partition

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
    parts, part = np.unique(window * FOLDS + block % FOLDS, return_inverse=True)
    sums, exposure = (
        group_sums(each, window, len(bins))[window] - group_sums(each, part, len(parts))[part]
        for each in (table.sums, table.exposure)
    )
    rates = table.estimate(sums, exposure.clip(0), found.noise.dispersion)
    losses = np.sum(table.losses(rates) - table.losses(table.mean), axis=1)
    return np.bincount(block, losses) + found.cycle_losses


def gap(losses: np.ndarray, other: np.ndarray) -> tuple[float, float]:
    """How much more the first loses than the other, and the standard error of that."""
    differences = losses - other
    if len(differences) < 2:
        return float(differences.sum()), math.inf if differences.any() else 0.0
    return float(differences.sum()), float(differences.std(ddof=1) * math.sqrt(len(differences)))


def choose(losses: Sequence[np.ndarray], default: int | None) -> int:
    """Of losses from fine to coarse, the `default` unless others clearly beat it.

    Among those it is the last within one standard error of the best.
    """

    def exceeds(k: int, other: int, errors: float) -> bool:
        more, error = gap(losses[k], losses[other])
        return more > errors * error + 1e-9

    rivals = [k for k in range(len(losses)) if default is None or exceeds(default, k, CLEAR)]
    if default is not None and not rivals:
        return default
    best = min(rivals, key=lambda k: losses[k].sum())
    return max(k for k in rivals if not exceeds(k, best, 1))
