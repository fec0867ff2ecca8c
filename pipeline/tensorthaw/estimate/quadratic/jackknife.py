"""From minima with indices left out to a corrected value, its errors and an interval."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorthaw.estimate.quadratic.forms import Minima


@dataclass(frozen=True, eq=False)
class Jackknife:
    """`value` is a sample's minimum plus a `correction` for its bias. Its error is a sum like `errors`."""

    value: float
    correction: float
    errors: np.ndarray

    @classmethod
    def of(cls, minima: Minima, size: int, n: int) -> Jackknife:
        """From a sample of `size` among `n` indices."""
        groups = len(minima.without)
        # The bias goes as 1/size - 1/n, and so does the variance.
        weight = (1 - size / n) * (size / (size // groups) - 1)
        mean = minima.without.mean()
        correction = float(weight * (minima.value - mean))
        return cls(
            minima.value + correction, correction, (mean - minima.without) * math.sqrt(weight / groups)
        )

    @property
    def error(self) -> float:
        """The standard error."""
        return float(np.linalg.norm(self.errors))


def margins(errors: Sequence[np.ndarray], bias: float = 0.0) -> tuple[float, float]:
    """How far below and above an estimate its 95% interval reaches.

    Its error is a sum of independent terms like `errors`, and of an unknown one about as large as `bias`.
    """
    from scipy.special import stdtrit

    terms = np.concatenate(errors)
    error = float(np.linalg.norm(terms))
    if error == 0:
        return 2 * abs(bias), 2 * abs(bias)
    terms = terms / error
    # A few large terms make the standard error itself uncertain (Satterthwaite), and leave most samples
    # short on their side (the first term of Cornish and Fisher's expansion).
    dof = np.clip(2 / max(np.sum(terms**4) - 1 / len(terms), 1e-12), min(8, len(terms) - 1), len(terms) - 1)
    quantile = float(stdtrit(dof, 0.975))
    skew_shift = float(np.sum(terms**3)) * (2 * quantile**2 + 1) / 6
    below, above = (
        math.hypot(error * (quantile + max(side, 0)), 2 * bias) for side in (-skew_shift, skew_shift)
    )
    return below, above
