"""How much the activity varies where nothing changes, from how neighbouring blocks of time differ."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tensorthaw.granularity.regimes.activity import TINY, Activity, Counts, Means
from tensorthaw.partition import Partition

_MOST_GROWTH = 2.0


@dataclass(frozen=True, eq=False)
class Noise:
    """Weights that make a window's score a quasi-likelihood, whose gains at no change are chi-squared.

    Each component's score is divided by its `dispersion`. That of their `mixture` then has this weight, and a
    window has that many `parameters`: Satterthwaite's approximation, since the components' errors are
    correlated.
    """

    dispersion: np.ndarray
    mixture: float
    parameters: float

    @classmethod
    def of(cls, table: Activity, width: int, windows: Partition) -> Noise:
        """From pairs of blocks of `width` rows within the `windows`.

        If blocks vary more than their halves do, errors last longer than a block, and that growth is applied
        once more, as in a lugsail estimator.
        """
        (differences, variances), halves = (
            table.contrasts(each, windows) for each in (width, -(-width // 2))
        )
        now, before = (np.sum(d**2) / (v.sum() + TINY) for d, v in ((differences, variances), halves))
        growth = now / (before + TINY) - 2 * math.sqrt(width / table.sums.size)  # less what chance adds
        differences = differences * math.sqrt(np.clip(growth, 1, _MOST_GROWTH))
        dispersion = np.sum(differences**2, axis=0) / (variances.sum(axis=0) + TINY)
        if isinstance(table, Means):
            dispersion = np.maximum(dispersion, table.rounding)
            weight, count = satterthwaite(differences / np.sqrt(dispersion), variances.sum(axis=0))
            return cls(dispersion / min(weight or 1, 1), 1.0, max(count, 1))
        assert isinstance(table, Counts)
        # Timetables vary less than chance would, but a small change in one is no regime.
        dispersion = np.maximum(dispersion, 1)
        differences, variances = differences / dispersion, variances / dispersion
        total, variance = differences.sum(axis=1, keepdims=True), variances.sum(axis=1, keepdims=True) + TINY
        overall = max(float(np.sum(total**2) / (variance.sum() + TINY)), 1.0)
        weight, count = satterthwaite(differences - total * variances / variance, variances.sum(axis=0))
        weight = min(weight, table.sharpening * float(dispersion.min()))
        return cls(dispersion * overall, weight * overall, 1 + count)


def satterthwaite(errors: np.ndarray, variances: np.ndarray) -> tuple[float, float]:
    """The weight and degrees of freedom that match a row's sum of squares to a chi-squared variable.

    Each column of `errors` would have that sum of squares if the model held.
    """
    scaled = errors / np.sqrt(variances + TINY)
    covariance = scaled.T @ scaled
    trace, squares = float(np.trace(covariance)), float(np.sum(covariance**2))
    return (trace / squares, trace**2 / squares) if trace > 1e-6 else (0.0, 0.0)
