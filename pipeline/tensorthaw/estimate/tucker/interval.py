"""A residual's 95% interval, from the fits of its replicates."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from tensorthaw.blocks import Summary
from tensorthaw.estimate.tucker.bias import EXACT, SampleFit
from tensorthaw.estimate.tucker.diagnostics import MISSED, missed_energy

# How far the interval reaches for each unit of these, set so that it covers on varied tensors.
_PER_CORRECTION, _PER_IMBALANCE, _PER_SPIKE = 0.58, 3.0, 2.0
_SKEW, _PER_NOTABLE_SPIKE = 2.2, 35.0
_NOTABLE_SPIKE = 0.02
_ZEROS_MISLEAD = (4, 12)  # on event tensors a sample's mean square was from 3 times the truth to 1/11 of it


@dataclass(frozen=True)
class PooledEstimate:
    """The replicates' common estimate, with its interval."""

    value: float
    low: float
    high: float
    mean_square: float
    notes: tuple[str, ...] = ()

    @property
    def half_width(self) -> float:
        """As a share of the value. Rounding errors have none."""
        return (self.high - self.low) / (2 * self.value) if self.high > EXACT * self.mean_square > 0 else 0.0

    def extend_to(self, low: float, high: float, note: str) -> PooledEstimate:
        return replace(self, low=min(self.low, low), high=max(self.high, high), notes=(*self.notes, note))


def pool_replicates(parts: Sequence[SampleFit], plain: bool) -> PooledEstimate:
    """The mean of the replicates. Their sampling errors average out, and the correction's own doesn't."""
    mean_square = float(np.mean([part.seen.mean_square for part in parts]))
    values = np.array([part.value for part in parts])
    if not mean_square or values.mean() <= EXACT * mean_square:
        return PooledEstimate(0.0, 0.0, EXACT * mean_square, mean_square)
    weights, quantile = values / values.sum(), stdtrit(sum(part.dof for part in parts), 0.975)
    deviation = math.sqrt(weights**2 @ [part.variance for part in parts])
    margin = math.hypot(
        quantile * deviation,
        _PER_IMBALANCE * math.sqrt(weights**2 @ [part.imbalance for part in parts]),
        _PER_CORRECTION * (weights @ [np.abs(part.corrections).sum() for part in parts]),
    )
    # A spike may be the only one in the tensor, or the least of several in a heavy tail.
    spike = float(np.max(weights * [part.spike for part in parts]))
    heavy_tail = math.log1p(_PER_NOTABLE_SPIKE * max(spike - _NOTABLE_SPIKE, 0))
    # Slices' errors are skewed: a sample that misses the worst is low, and looks steady too.
    below, above = math.hypot(margin, deviation), math.hypot(margin, _SKEW * deviation, heavy_tail)
    low = float(values.mean() * min(math.exp(-below), (1 - spike) ** 2))
    high = float(values.mean() * (math.exp(min(above, 50)) + _PER_SPIKE * spike))
    # Counting the largest error as the second largest steadies a heavy-tailed mean, and barely moves another.
    value = float(np.mean([part.plain if plain else part.value * (1 - part.outlier) for part in parts]))
    notes = (f"One entry holds {spike:.0%} of the sample's squared error: the tensor has spikes.",)
    return PooledEstimate(
        value, min(low, value), max(high, value), mean_square, notes * (spike > _NOTABLE_SPIKE)
    )


def widen_interval(
    found: PooledEstimate,
    parts: Sequence[SampleFit],
    bounds: Sequence[SampleFit],
    whole: Summary | None,
    size: int,
) -> PooledEstimate:
    """With room for what the samples, or the statistics of the `whole`, show that the samples have missed.

    `bounds` are measured at lower ranks, where the slabs were too few for those that were asked for.
    """
    if bounds:
        note = (
            "Neighbouring slices are alike, and the slabs too few for these ranks. Leave out samples and "
            "max_bytes, so that more can be read."
        )
        found = found.extend_to(
            min(part.plain for part in parts), pool_replicates(bounds, plain=False).high, note
        )
    if any(part.seen.thin for part in parts):
        over, under = _ZEROS_MISLEAD
        found = found.extend_to(
            found.low / over, found.high * under, "The sample is mostly zeros, and may mislead."
        )
    if whole is None:
        return found
    if missed := missed_energy([part.seen for part in parts], whole, size):
        found = found.extend_to(found.low, found.high + missed, MISSED)
    # No model fits worse than none.
    mean_square = whole.sqnorm / (size - whole.missing)
    low, value, high = (min(each, mean_square) for each in (found.low, found.value, found.high))
    return replace(found, value=value, low=low if low < high else 0.0, high=high)
