"""Least squares."""

from dataclasses import dataclass

import numpy as np

from tensorthaw.decompose.losses.base import Loss


@dataclass(frozen=True)
class Gaussian(Loss):
    """The squared error, for measurements whose noise has one variance."""

    name, degree, measure = "gaussian", 2, "squared error"

    def deviance(self, values: np.ndarray, means: np.ndarray) -> np.ndarray:
        return (values - means) ** 2

    def weights(self, values: np.ndarray, means: np.ndarray) -> np.ndarray:
        return np.ones_like(means)
