"""Pearson divergence and mutual information from points, at a cost that is free of their number."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tensorthaw import engine
from tensorthaw.errors import BudgetError, DataError
from tensorthaw.estimate.divergence.cross_validation import fit_ratio
from tensorthaw.estimate.divergence.ratios import JointRatio, Kernels, Ratio, RelativeRatio
from tensorthaw.estimate.options import DivergenceOptions, KernelOptions
from tensorthaw.formatting import describe
from tensorthaw.model import Estimate
from tensorthaw.tensor import Tensor

_LEAST_POINTS = 20
_MOST_KERNEL_VALUES = 2**26
# Kernels that are 1 everywhere let the ratio fall to 0 at pairs that never occur, where no centre lies.
# There are two, so that the jackknife, which leaves out one kernel at a time, always keeps one.
_FLAT = 2


def pearson_divergence(
    p: Tensor, q: Tensor, *, alpha: float = 0.5, samples: int = 160, points: int = 2_000, seed: int = 0
) -> Estimate:
    """Estimate the relative Pearson divergence of two distributions, from points of each.

    It is ``E_m[(p / m - 1)^2] / 2``, where ``m = alpha p + (1 - alpha) q``. The ratio of the densities is
    fitted by least squares (RuLSIF), with its width and penalty from cross-validation.

    Parameters
    ----------
    p, q : Tensor, array or path
        A vector of points, or a matrix with a point a row: at least 20 each.
    alpha : float
        The share of p in the mixture, from 0 to below 1.
    samples : int
        The points that carry a Gaussian kernel.
    points : int
        At most so many rows are read of each.
    seed : int
        Fixes the rows and the kernels.

    Returns
    -------
    Estimate
        The divergence, which lies between 0 and ``(1 - alpha) / (2 alpha)``, with its 95% interval.

    References
    ----------
    M. Yamada, T. Suzuki, T. Kanamori, H. Hachiya and M. Sugiyama (2013). Relative density-ratio estimation
    for robust distribution comparison. Neural Computation 25(5).

    Examples
    --------
    >>> p, q = np.random.default_rng(0).normal(size=(2, 500))
    >>> round(tt.pearson_divergence(p + 1, q).value, 1)
    0.1
    """
    options = DivergenceOptions.check(alpha=alpha, samples=samples, points=points)
    samples, points = options.samples, options.points
    rng = engine.generator(seed, "divergence")
    first, second = (
        _Points.of(x, name, _sample_rows(_point_count(x, name), points, rng))
        for x, name in ((p, "p"), (q, "q"))
    )
    if first.values.shape[1] != second.values.shape[1]:
        raise DataError(f"p is {describe(p.shape)} and q is {describe(q.shape)}. Give both the same columns.")
    pooled = np.concatenate([first.values, second.values])
    # Half of the centres come from each set, however unequal the sets are.
    shares = np.concatenate([np.full(len(each.values), 0.5 / len(each.values)) for each in (first, second)])
    centres = _choose_centres(pooled, np.argsort(rng.exponential(1 / shares)), samples)

    def distances(scaling: Scaling) -> Kernels:
        squared = _distances(scaling(pooled), centres)
        return squared[: len(first.values)], squared[len(first.values) :]

    return _estimate(RelativeRatio(float(alpha)), distances, len(pooled), first, second)


def mutual_information(
    a: Tensor, b: Tensor, *, samples: int = 160, points: int = 2_000, seed: int = 0
) -> Estimate:
    """Estimate the squared-loss mutual information: the Pearson divergence of (a, b) from independence.

    It is not Shannon's: for Gaussians it is ``rho^2 / (2 (1 - rho^2))``. The rows may be a series in time,
    since the interval allows for correlated neighbours.

    Parameters
    ----------
    a, b : Tensor, array or path
        A vector of points, or a matrix with a point a row: at least 20. Row i of `a` goes with row i of `b`.
    samples : int
        The points that carry a Gaussian kernel.
    points : int
        At most so many rows are read.
    seed : int
        Fixes the rows and the kernels.

    Returns
    -------
    Estimate
        The mutual information, with its 95% interval, which reaches 0 unless independence is rejected.

    References
    ----------
    T. Suzuki, M. Sugiyama, T. Kanamori and J. Sese (2009). Mutual information estimation reveals global
    associations between stimuli and biological processes. BMC Bioinformatics 10 (Suppl 1), S52.

    Examples
    --------
    >>> a, noise = np.random.default_rng(0).normal(size=(2, 500))
    >>> tt.mutual_information(a, a + noise).interval[0] > 0
    True
    """
    options = KernelOptions.check(samples=samples, points=points)
    samples, points = options.samples, options.points
    if _point_count(a, "a") != _point_count(b, "b"):
        raise DataError(f"a has {a.shape[0]:,} rows and b has {b.shape[0]:,}. Give a row of b for each of a.")
    rng = engine.generator(seed, "information")
    rows = _sample_rows(a.shape[0], points, rng)
    first, second = _Points.of(a, "a", rows), _Points.of(b, "b", rows)
    centres = _choose_centres(np.hstack([first.values, second.values]), np.arange(len(rows)), samples)

    def distances(scaling: Scaling) -> Kernels:
        both = _distances(scaling(first.values), centres), _distances(scaling(second.values), centres)
        for squared in both:
            squared[:, -_FLAT:] = 0
        return both

    return _estimate(JointRatio(np.argsort(rows)), distances, len(rows), first, second)


def _point_count(x: Tensor, name: str) -> int:
    if not isinstance(x, Tensor) or x.ndim > 2:
        raise DataError(f"{name} must be a vector of points, or a matrix with a point a row.")
    if x.shape[0] < _LEAST_POINTS:
        raise DataError(f"{name} has {x.shape[0]} points, which are its rows. Give at least {_LEAST_POINTS}.")
    return x.shape[0]


def _sample_rows(count: int, points: int, rng: np.random.Generator) -> np.ndarray:
    """In a random order, so that any run of them is a fair fold."""
    return rng.choice(count, min(count, points), replace=False)


def _choose_centres(points: np.ndarray, order: np.ndarray, samples: int) -> np.ndarray:
    """The first points in a random `order`. Repeats come last, so that rare values get a kernel too."""
    count = min(samples, len(points))
    if count * max(len(points), 16 * count) > _MOST_KERNEL_VALUES:
        raise BudgetError(
            f"{count:,} kernels at {len(points):,} points need too much memory. Lower samples or points."
        )
    repeated = np.ones(len(order), bool)
    repeated[np.unique(points[order], axis=0, return_index=True)[1]] = False
    return order[np.argsort(repeated, kind="stable")[:count]]


@dataclass(frozen=True, eq=False)
class _Points:
    values: np.ndarray
    nbytes: int

    @classmethod
    def of(cls, x: Tensor, name: str, rows: np.ndarray) -> _Points:
        columns = [np.arange(size) for size in x.shape[1:]]
        values = x.gather([rows, *columns]).astype(np.float64).reshape(len(rows), -1)
        if (wrong := ~np.isfinite(values)).any():
            row = rows[wrong.any(axis=1).argmax()]
            raise DataError(
                f"{name}, row {row:,}: {values[wrong][0]} is no coordinate. Leave such points out."
            )
        return cls(values, x.source.cost([np.sort(rows), *columns]))


# Neither quantity changes when the points are mapped one to one, so the map that validates best is used.
Scaling = Callable[[np.ndarray], np.ndarray]


def _whiten(points: np.ndarray) -> np.ndarray:
    """With unit variance in every direction in which they vary."""
    varying = points[:, np.ptp(points, axis=0) > 0]
    centred = varying - varying.mean(axis=0)
    left, singular, _ = np.linalg.svd(centred / np.abs(centred).max(axis=0), full_matrices=False)
    return left[:, singular > 1e-6 * singular.max(initial=0)] * math.sqrt(len(points))


def _gaussianize(points: np.ndarray) -> np.ndarray:
    """With each coordinate made Gaussian by its ranks, which tames heavy tails."""
    from scipy.special import ndtri

    ordered = np.sort(points, axis=0)
    ranks = [
        np.searchsorted(o, c) + np.searchsorted(o, c, "right")
        for o, c in zip(ordered.T, points.T, strict=True)
    ]
    return _whiten(ndtri(np.stack(ranks, axis=1) / (2 * len(points))))


def _distances(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Squared, from each point to each centre, over their median."""
    norms = np.einsum("ik,ik->i", points, points)
    squared = points @ (-2 * points[centres].T)
    squared += norms[:, None]
    squared += norms[centres]
    apart = squared[centres][squared[centres] > 1e-10]
    squared /= np.median(apart) if apart.size else 1.0
    return np.maximum(squared, 0, dtype=np.float32)


def _estimate(ratio: Ratio, distances: Callable[[Scaling], Kernels], pool: int, *points: _Points) -> Estimate:
    with engine.serial_blas:
        scaled = [distances(_whiten), distances(_gaussianize)]
        value, interval, notes = fit_ratio(ratio, scaled, pool)
    return Estimate(
        value=value,
        interval=interval,
        entries_read=sum(each.values.size for each in points),
        bytes_read=sum(each.nbytes for each in points),
        samples=(scaled[0][0].shape[1],),
        method="kernel ratio",
        notes=notes,
    )
