"""The Poisson loss."""

from dataclasses import dataclass

import numpy as np

from tensorthaw.decompose.losses.base import CountLoss


@dataclass(frozen=True)
class Poisson(CountLoss):
    """The generalised Kullback-Leibler divergence, for counts of independent events."""

    name = "poisson"

    def deviance(self, values: np.ndarray, means: np.ndarray) -> np.ndarray:
        from scipy.special import kl_div

        return 2 * kl_div(values, means)

    def poisson_values(self, values: np.ndarray, means: np.ndarray) -> np.ndarray:
        return values
