"""The negative binomial loss, for events that come in bursts."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass

import numpy as np

from tensorthaw.decompose.losses.base import CountLoss
from tensorthaw.errors import ConfigError

_LOG_DISPERSIONS = -7.0, 14.0  # the range searched. At its low end the loss is as good as Poisson's.


@dataclass(frozen=True)
class NegativeBinomial(CountLoss):
    """Counts whose variance is (1 + `dispersion`) times their mean: the NB1 model.

    Such a count is the sum of a Poisson number of bursts of logarithmically distributed sizes, so a cell with
    a thousand events weighs little more than one with ten. Without a `dispersion`, `cp` estimates it.
    """

    name = "negative_binomial"
    dispersion: float | None = None

    def __post_init__(self) -> None:
        given = self.dispersion
        if given is not None and not (isinstance(given, numbers.Real) and 0 <= given < math.inf):
            raise ConfigError(f"dispersion is {given!r}, but must be a number of at least 0.")

    @classmethod
    def estimate(
        cls, values: np.ndarray, means: np.ndarray, total_mean: float | None = None
    ) -> NegativeBinomial:
        """The dispersion of greatest likelihood, from the non-zero values and their means.

        `total_mean` is the sum of the means of all cells, zeros included: by default, that of the values.
        """
        from scipy.optimize import minimize_scalar
        from scipy.special import gammaln

        total, several = float(values.sum()), values != 1
        mass, singles = total_mean or total, len(values) - np.count_nonzero(several)
        values, means = values[several], np.maximum(means[several], 1e-200)

        def loss(log_dispersion: float) -> float:
            dispersion = math.exp(log_dispersion)
            shapes = means / dispersion
            rising = np.sum(gammaln(values + shapes) - gammaln(shapes)) - singles * log_dispersion
            return total * math.log1p(1 / dispersion) + mass * math.log1p(dispersion) / dispersion - rising

        best = minimize_scalar(loss, bounds=_LOG_DISPERSIONS, method="bounded", options={"xatol": 0.02})
        return cls(math.exp(best.x) if best.fun < loss(_LOG_DISPERSIONS[0]) else 0.0)

    @property
    def calibrated(self) -> bool:
        return self.dispersion is not None

    def calibrate(self, values: np.ndarray, means: np.ndarray, total_mean: float) -> NegativeBinomial:
        return self.estimate(values, means, total_mean)

    @property
    def slope(self) -> float:
        """Bursts an event."""
        return math.log1p(self.dispersion) / self.dispersion if self.dispersion else 1.0

    def bursts(self, values: np.ndarray, means: np.ndarray) -> np.ndarray:
        """The expected number of bursts that make up each non-zero value, given its mean."""
        from scipy.special import digamma

        if not self.dispersion:
            return values
        bursts, several = np.ones(len(values)), values != 1
        shapes = means[several] / self.dispersion
        # r digamma(r) = r digamma(r + 1) - 1, which stays finite as r goes to 0.
        bursts[several] += shapes * (digamma(values[several] + shapes) - digamma(1 + shapes))
        return bursts

    def poisson_values(self, values: np.ndarray, means: np.ndarray) -> np.ndarray:
        return self.bursts(values, means) / self.slope

    def deviance(self, values: np.ndarray, means: np.ndarray) -> np.ndarray:
        from scipy.special import betaln, kl_div

        if not self.dispersion:
            return 2 * kl_div(values, means)
        halves, seen = self.slope * (means - values), values > 0
        counts, shapes = values[seen], np.maximum(means[seen], 1e-200) / self.dispersion
        halves[seen] += betaln(counts, shapes) - betaln(counts, counts / self.dispersion)
        return 2 * halves
