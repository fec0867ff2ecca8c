"""The residual of the best Tucker model of given ranks, from a sample of a constant size."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorthaw import engine
from tensorthaw.decompose.tucker.fit import TOL, Ranks, checked_ranks, solve
from tensorthaw.errors import ConfigError, one_of
from tensorthaw.estimate.tucker.budget import A_RANK, Sampler
from tensorthaw.estimate.tucker.corrected import EXACT, Measured, measure
from tensorthaw.estimate.tucker.design import Design, Draw
from tensorthaw.estimate.tucker.interval import Pooled, pooled, widened
from tensorthaw.estimate.tucker.warning_signs import zeros_refused
from tensorthaw.model import Estimate
from tensorthaw.tensor import Tensor

METHODS = ("auto", "plain")
_GROWTH = (1.3, 3.0)  # the least and the most by which a mode's sample grows at a time
_UNSETTLED = 5 * TOL  # how far the sweeps of an exact fit may stop from their limit


@dataclass(frozen=True, kw_only=True, repr=False)
class ResidualEstimate(Estimate):
    """The mean squared error an entry. `relative_error` is |X - model| / |X|.

    `method` is how it was found: "stratified", "slabs", "plain", or "exact" if from the whole tensor.
    """

    ranks: tuple[int, ...]
    relative_error: float


def estimate_residual(
    x: Tensor,
    ranks: Ranks,
    *,
    samples: int | None = None,
    method: str = "auto",
    tolerance: float | None = None,
    max_bytes: int | None = None,
    replicates: int = 1,
    seed: int = 0,
) -> ResidualEstimate:
    """Estimate `tucker(x, ranks).residual`, with a 95% interval, from `samples` indices a mode (80 or so).

    The sample grows until the interval's half-width is at most the share `tolerance` of the value, as far as
    `samples` and `max_bytes` allow. `replicates` independent samples run side by side, and are averaged.
    `method="plain"` is Hayashi and Yoshida's estimator, which runs low.
    """
    ranks, plain = checked_ranks(x, ranks), one_of("method", method, METHODS) == "plain"
    if tolerance is not None and not (isinstance(tolerance, numbers.Real) and 0 < tolerance < math.inf):
        raise ConfigError(f"tolerance is {tolerance!r}, but must be a positive share, such as 0.05 for 5%.")
    sampler = Sampler(x, ranks, samples, max_bytes, seed, replicates, plain)
    if x.sparse and not plain:
        return _exact(sampler, sampler.whole())
    design = sampler.first()
    while not design.whole:
        results = engine.map(_measured, sampler.read(design), x.shape, ranks, seed, label="Fitting samples")
        parts = [part for part, _ in results]
        if not plain and any(part.seen.mostly_zeros for part in parts):
            if sampler.may_read_whole():
                return _exact(sampler, sampler.whole("The sample was mostly zeros"))
            if any(part.seen.too_thin for part in parts):
                raise zeros_refused()
        if wider := sampler.with_slabs(design, np.max([part.slabs_needed for part in parts], 0).tolist()):
            design = wider
            continue
        bounds = [bound for _, bound in results if bound]
        found = widened(pooled(parts, plain), parts, bounds, sampler.statistics, x.size)
        if tolerance is None or found.half_width <= tolerance:
            return _estimate(sampler, design, found)
        # The half-width falls as 1 / sqrt(indices) at worst.
        if larger := sampler.larger(
            design, float(np.clip(1.2 * (found.half_width / tolerance) ** 2, *_GROWTH))
        ):
            design = larger
        elif sampler.may_read_whole():
            return _exact(sampler, sampler.whole("No sample met the tolerance"))
        else:
            sampler.notes.append(
                f"The interval's half-width is {found.half_width:.1%}, over the tolerance, but samples, "
                "max_bytes or memory allow no larger sample."
            )
            return _estimate(sampler, design, found)
    [(data, _)] = sampler.read(design)
    return _exact(sampler, Tensor.of(data))


def _measured(
    sample: tuple[np.ndarray, Sequence[Draw]], shape: Sequence[int], ranks: Sequence[int], seed: int
) -> tuple[Measured, Measured | None]:
    """One sample's result, and if its slabs are too few for the ranks, that at ranks which they support."""
    (data, draws), generator = sample, engine.generator(seed, "tucker")
    found = measure(data, draws, shape, ranks, generator)
    if not any(found.slabs_needed):
        return found, None
    lower = [
        min(rank, max(draw.stages[0].count // A_RANK, 1)) if needed else rank
        for rank, draw, needed in zip(ranks, draws, found.slabs_needed, strict=True)
    ]
    return found, measure(data, draws, shape, lower, generator)


def _estimate(sampler: Sampler, design: Design, found: Pooled) -> ResidualEstimate:
    return ResidualEstimate(
        found.value,
        (found.low, found.high),
        sampler.entries_read,
        sampler.bytes_read,
        design.sizes,
        "plain" if sampler.plain else design.name,
        (*dict.fromkeys(sampler.notes), *found.notes),
        ranks=sampler.ranks,
        relative_error=_relative(found.value, found.mean_square),
    )


def _exact(sampler: Sampler, x: Tensor) -> ResidualEstimate:
    ranks = list(map(min, sampler.ranks, map(len, x.occupied)))
    value = mean_square = 0.0
    if x.nnz or x.summary.missing:
        fit, total, count = solve(x, ranks, engine.generator(sampler.seed, "tucker"))
        value, mean_square = fit.error / count, total / count
        sampler.count_passes(fit.n_iter)
    slack = _UNSETTLED * value + EXACT * mean_square
    return ResidualEstimate(
        value,
        (max(value - slack, 0.0), value + slack),
        sampler.entries_read,
        sampler.bytes_read,
        x.shape,
        "exact",
        tuple(dict.fromkeys(sampler.notes)),
        ranks=sampler.ranks,
        relative_error=_relative(value, mean_square),
    )


def _relative(residual: float, mean_square: float) -> float:
    return math.sqrt(min(residual / mean_square, 1.0)) if mean_square else 0.0
