"""Diagnostics of an unrepresentative sample: zeros, too few slabs, and energy that it missed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorthaw.blocks import Summary
from tensorthaw.decompose.tucker.hooi import Fit, sqnorm
from tensorthaw.errors import DataError
from tensorthaw.estimate.tucker.design import ModeSample
from tensorthaw.estimate.tucker.variance import relative_variance, squares
from tensorthaw.tensor import Tensor

MISSED = "The store's statistics show spikes or heavy slices that the sample missed."
_MOSTLY_ZEROS = 0.15  # of the entries are not zero, at most
_LEAST_EFFECTIVE_SIZE, _AMPLE_EFFECTIVE_SIZE = 100, 5000
# Slabs for each component that varies only between them: below the first, the second are called for.
_TOO_FEW_SLABS, _ENOUGH_SLABS = 2.5, 3.5


@dataclass(frozen=True)
class SampleStatistics:
    """A sample's observed values. `effective_size` is Kish's, with their squares for weights."""

    summary: Summary
    count: int
    effective_size: float
    variance: float
    """Of the mean square, relative to it."""

    @classmethod
    def of(cls, data: np.ndarray, draws: Sequence[ModeSample]) -> SampleStatistics:
        summary, squared = Tensor.of(data).summary, squares(data)
        effective_size = 1 / sqnorm(squared / summary.sqnorm) if summary.sqnorm else 0.0
        variance, _ = relative_variance(squared, ~np.isnan(data), draws)
        return cls(summary, data.size - summary.missing, effective_size, variance)

    @property
    def mean_square(self) -> float:
        return self.summary.sqnorm / self.count

    @property
    def mostly_zeros(self) -> bool:
        return mostly_zeros(self.summary, self.count)

    @property
    def thin(self) -> bool:
        """Whether it rests on so few of its entries that it may mislead."""
        return self.mostly_zeros and self.effective_size < _AMPLE_EFFECTIVE_SIZE

    @property
    def too_thin(self) -> bool:
        """Whether not even a wide interval could rest on it."""
        return self.mostly_zeros and self.effective_size < _LEAST_EFFECTIVE_SIZE


def mostly_zeros(summary: Summary, count: int) -> bool:
    return summary.nnz < _MOSTLY_ZEROS * count


def mostly_zeros_error() -> DataError:
    return DataError(
        "The sample is mostly zeros, so it says little about the rest. Pass the tensor as a sparse one, "
        "leave out samples and max_bytes so that a small tensor can be read whole, or fit it with tucker."
    )


def slabs_needed(fit: Fit, draws: Sequence[ModeSample]) -> tuple[int, ...]:
    """For each mode, how many slabs the fit calls for, or 0 if it had enough.

    A component that is smooth within slabs has one observation a slab, however many indices each gave.
    """
    needed = [0] * len(draws)
    for mode, (factor, draw) in enumerate(zip(fit.factors, draws, strict=True)):
        if slabs := draw.slabs:
            between = np.sum(slabs.sums(factor, 0) ** 2 / np.bincount(slabs.groups)[:, None])
            by_chance = slabs.count / len(factor)
            smooth = (between - by_chance * factor.shape[1]) / (1 - by_chance)
            if slabs.count < _TOO_FEW_SLABS * smooth:
                needed[mode] = math.ceil(_ENOUGH_SLABS * smooth)
    return tuple(needed)


def missed_energy(samples: Sequence[SampleStatistics], whole: Summary, size: int) -> float:
    """At most how much of the mean square lies in entries unlike any sampled; 0 if nothing points to such."""
    seen, count = sum((sample.summary for sample in samples), Summary()), size - whole.missing
    mean_square = seen.sqnorm / sum(sample.count for sample in samples)
    error = mean_square * math.sqrt(sum(sample.variance for sample in samples)) / len(samples)
    excess = whole.sqnorm / count - mean_square
    beyond = max(whole.maximum - seen.maximum, seen.minimum - whole.minimum)
    if excess > 5 * error + 1e-6 * mean_square or beyond > 2 * (seen.maximum - seen.minimum):
        return max(excess + 2 * error, beyond**2 / count)
    return 0.0
