"""The residual of the best Tucker model of given ranks, from a sample of a constant size."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorthaw import engine
from tensorthaw.decompose.tucker.fit import Ranks, checked_ranks, solve
from tensorthaw.decompose.tucker.hooi import TOL
from tensorthaw.estimate.costs import INDICES_PER_RANK
from tensorthaw.estimate.options import ResidualOptions
from tensorthaw.estimate.tucker.bias import EXACT, SampleFit, fit_sample
from tensorthaw.estimate.tucker.design import Design, ModeSample
from tensorthaw.estimate.tucker.diagnostics import mostly_zeros_error
from tensorthaw.estimate.tucker.interval import PooledEstimate, pool_replicates, widen_interval
from tensorthaw.estimate.tucker.sampler import Sampler
from tensorthaw.estimate.tucker.spectra import BY_FIBRES, read_spectra
from tensorthaw.model import Estimate
from tensorthaw.tensor import Tensor

_GROWTH = (1.3, 3.0)  # the least and the most by which a mode's sample grows at a time
_FIBRE_SLACK = 1.1  # for the fibres' sampling error
_CONVERGENCE_SLACK = 5 * TOL  # how far the sweeps of an exact fit may stop from their limit


@dataclass(frozen=True, kw_only=True, repr=False)
class ResidualEstimate(Estimate):
    """An `Estimate` of a Tucker model's mean squared error an entry.

    Its `method` is "stratified", "slabs", "fibres", "plain", or "exact" if it is from the whole tensor.

    Attributes
    ----------
    ranks : tuple of int
        The ranks that it is for.
    relative_error : float
        ``|X - model| / |X|``.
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
    """Estimate ``tucker(x, ranks).residual`` from a sample whose size doesn't depend on the tensor's.

    Parameters
    ----------
    x : Tensor, array or path
        Whatever `open_tensor` takes. NaN is missing. A sparse tensor is fitted whole, and not sampled.
    ranks : int or sequence of int
        The Tucker ranks: one a mode, or one for all.
    samples : int, optional
        At most so many indices a mode. The default is about 80, and more for high ranks.
    method : {"auto", "plain"}
        "auto" stratifies the sample and corrects its bias. "plain" is the paper's estimator, which runs low.
    tolerance : float, optional
        Grow the sample until the interval's half-width is at most this share of the value, as far as
        `samples` and `max_bytes` allow.
    max_bytes : int, optional
        Read no more. The sample shrinks to fit, or a BudgetError comes before any reading.
    replicates : int
        Independent samples, which are fitted in parallel and averaged.
    seed : int
        Fixes the samples.

    Returns
    -------
    ResidualEstimate
        An `Estimate` of the mean squared error an entry, which also has `ranks` and `relative_error`.

    References
    ----------
    K. Hayashi and Y. Yoshida (2017). Fitting low-rank tensors in constant time. NIPS 30.

    Examples
    --------
    >>> noise = np.random.default_rng(0).normal(size=(100, 100, 100))
    >>> estimate = tt.estimate_residual(5 + noise, 1, samples=30)
    >>> round(estimate.value, 1), estimate.entries_read
    (1.0, 27000)
    """
    options = ResidualOptions.check(
        samples=samples, method=method, tolerance=tolerance, replicates=replicates
    )
    ranks, plain, tolerance = checked_ranks(x, ranks), method == "plain", options.tolerance
    sampler = Sampler(x, ranks, options.samples, max_bytes, seed, options.replicates or 1, plain)
    if x.sparse and not plain:
        return _exact_estimate(sampler, sampler.whole())
    if sampler.needs_fibres and not plain:
        return _from_fibres(sampler)
    design = sampler.first()
    while not design.whole:
        results = engine.map(
            _fit_replicate, sampler.read(design), x.shape, ranks, seed, label="Fitting samples"
        )
        parts = [part for part, _ in results]
        if not plain and any(part.seen.mostly_zeros for part in parts):
            if sampler.may_read_whole():
                return _exact_estimate(sampler, sampler.whole("The sample was mostly zeros"))
            if any(part.seen.too_thin for part in parts):
                raise mostly_zeros_error()
        if wider := sampler.with_slabs(design, np.max([part.slabs_needed for part in parts], 0).tolist()):
            design = wider
            continue
        bounds = [bound for _, bound in results if bound]
        found = widen_interval(pool_replicates(parts, plain), parts, bounds, sampler.statistics, x.size)
        if tolerance is None or found.half_width <= tolerance:
            return _sampled_estimate(sampler, design, found)
        # The half-width falls as 1 / sqrt(indices) at worst.
        if larger := sampler.larger(
            design, float(np.clip(1.2 * (found.half_width / tolerance) ** 2, *_GROWTH))
        ):
            design = larger
        elif sampler.may_read_whole():
            return _exact_estimate(sampler, sampler.whole("No sample met the tolerance"))
        else:
            sampler.notes.append(
                f"The interval's half-width is {found.half_width:.1%}, over the tolerance, but samples, "
                "max_bytes or memory allow no larger sample."
            )
            return _sampled_estimate(sampler, design, found)
    [(data, _)] = sampler.read(design)
    return _exact_estimate(sampler, Tensor.of(data))


def _fit_replicate(
    sample: tuple[np.ndarray, Sequence[ModeSample]], shape: Sequence[int], ranks: Sequence[int], seed: int
) -> tuple[SampleFit, SampleFit | None]:
    """One sample's result, and if its slabs are too few for the ranks, that at ranks which they support."""
    (data, draws), generator = sample, engine.generator(seed, "tucker")
    found = fit_sample(data, draws, shape, ranks, generator)
    if not any(found.slabs_needed):
        return found, None
    lower = [
        min(rank, max(draw.stages[0].count // INDICES_PER_RANK, 1)) if needed else rank
        for rank, draw, needed in zip(ranks, draws, found.slabs_needed, strict=True)
    ]
    return found, fit_sample(data, draws, shape, lower, generator)


def _sampled_estimate(sampler: Sampler, design: Design, found: PooledEstimate) -> ResidualEstimate:
    return ResidualEstimate(
        found.value,
        (found.low, found.high),
        sampler.entries_read,
        sampler.bytes_read,
        design.sizes,
        "plain" if sampler.plain else design.name,
        (*dict.fromkeys(sampler.notes), *found.notes),
        ranks=sampler.ranks,
        relative_error=_relative_error(found.value, found.mean_square),
    )


def _from_fibres(sampler: Sampler) -> ResidualEstimate:
    spectra = read_spectra(sampler.x, sampler.ranks, sampler.max_bytes, sampler.seed)
    value, low, high = (
        float(it.residual(sampler.ranks)) for it in (spectra.tails, spectra.low, spectra.high)
    )
    return ResidualEstimate(
        value,
        (min(low, value) / _FIBRE_SLACK, max(high, value) * _FIBRE_SLACK + EXACT * spectra.mean_square),
        spectra.entries_read,
        spectra.bytes_read,
        spectra.lengths,
        "fibres",
        (BY_FIBRES,),
        ranks=sampler.ranks,
        relative_error=_relative_error(value, spectra.mean_square),
    )


def _exact_estimate(sampler: Sampler, x: Tensor) -> ResidualEstimate:
    ranks = list(map(min, sampler.ranks, map(len, x.occupied)))
    value = mean_square = 0.0
    if x.nnz or x.summary.missing:
        fit, total, count = solve(x, ranks, engine.generator(sampler.seed, "tucker"))
        value, mean_square = fit.error / count, total / count
        sampler.count_passes(fit.n_iter)
    slack = _CONVERGENCE_SLACK * value + EXACT * mean_square
    return ResidualEstimate(
        value,
        (max(value - slack, 0.0), value + slack),
        sampler.entries_read,
        sampler.bytes_read,
        x.shape,
        "exact",
        tuple(dict.fromkeys(sampler.notes)),
        ranks=sampler.ranks,
        relative_error=_relative_error(value, mean_square),
    )


def _relative_error(residual: float, mean_square: float) -> float:
    return math.sqrt(min(residual / mean_square, 1.0)) if mean_square else 0.0
