"""The interface of a loss."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np


class Loss(ABC):
    """How far a model's value for a cell, its mean, lies from the value observed.

    A subclass sets `name`, and defines `deviance` and `weights`. It is fitted by iterative reweighting, which
    visits every cell. A `CountLoss` needs the non-zeros only.

    Examples
    --------
    >>> from tensorthaw.decompose.losses import Loss
    >>> class Gamma(Loss):
    ...     name, nonnegative = "gamma", True
    ...     def deviance(self, values, means):
    ...         return 2 * (values / means - np.log(values / means) - 1)
    ...     def weights(self, values, means):
    ...         return 1 / means**2
    >>> round(tt.cp(np.outer([1.0, 2, 3], [4.0, 5]), 1, loss=Gamma()).fit, 3)
    1.0
    """

    name: ClassVar[str]
    nonnegative: ClassVar[bool] = False
    """Whether the values, and so the factors, must not be negative."""
    degree: ClassVar[int] = 1
    """2 if the deviance grows with the square of the data's scale, as a squared error does, and else 1."""
    measure: ClassVar[str] = "deviance"
    """What messages call the sum of the deviances."""

    @abstractmethod
    def deviance(self, values: np.ndarray, means: np.ndarray) -> np.ndarray:
        """Each cell's loss: twice its negative log-likelihood, less that of a mean equal to the value."""

    @abstractmethod
    def weights(self, values: np.ndarray, means: np.ndarray) -> np.ndarray:
        """The deviance's derivative by the mean, over 2 (mean - value). For a GLM, one over the variance."""

    @property
    def calibrated(self) -> bool:
        """False if it has a parameter that `calibrate` has yet to estimate."""
        return True

    def calibrate(self, values: np.ndarray, means: np.ndarray, total_mean: float) -> Loss:
        """The loss with its parameters estimated from non-zero values, their means, and all cells' means."""
        return self


class CountLoss(Loss):
    """A loss of counts in which a zero's deviance is 2 `slope` times its mean, so that zeros sum cheaply.

    It is fitted by expectation maximisation: Poisson updates on `poisson_values`.
    """

    nonnegative = True

    @property
    def slope(self) -> float:
        return 1.0

    @abstractmethod
    def poisson_values(self, values: np.ndarray, means: np.ndarray) -> np.ndarray:
        """Stand-ins for non-zero values, whose Poisson loss times `slope` majorises this one at `means`."""

    def weights(self, values: np.ndarray, means: np.ndarray) -> np.ndarray:
        return self.slope * (1 - self.poisson_values(values, means) / means) / (means - values)
