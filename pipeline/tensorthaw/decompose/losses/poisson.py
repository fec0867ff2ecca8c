"""The Poisson loss."""

from dataclasses import dataclass

import numpy as np

from tensorthaw.decompose.losses.base import CountLoss


@dataclass(frozen=True)
class Poisson(CountLoss):
    """The generalised Kullback-Leibler divergence, for counts of independent events."""

    name = "poisson"

    def deviance(self, values: np.ndarray, means: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):  # SciPy's kl_div would cost every job its import
            return 2 * (np.where(values > 0, values * np.log(values / means), 0) - values + means)

    def poisson_values(self, values: np.ndarray, means: np.ndarray) -> np.ndarray:
        return values
