"""Choosing the kernels' width and penalty by cross-validation, and the divergence that their fit gives."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorthaw import engine
from tensorthaw.estimate.divergence.ratios import Kernels, Ratio, Sums
from tensorthaw.estimate.quadratic.forms import Form, free_minima
from tensorthaw.estimate.quadratic.jackknife import Jackknife, margins
from tensorthaw.selection.splits import mean_and_error

_FOLDS = 5
_ROUGH_CENTRES = 32
_WIDTHS = 2.0 ** np.arange(-3, 2, 2)  # times the median distance between a point and a centre
_PENALTIES = 10.0 ** np.arange(-7, 1.1, 0.5)  # times the trace of H
_CAPPED = 0.22  # a share of its cap at which the ratio's tail is too heavy to extrapolate


@dataclass(frozen=True, eq=False)
class _Candidate:
    """The best penalty for some kernels. `held_out` is its bound on points that it was not fitted to."""

    score: float
    held_out: float
    penalty: float
    width: float
    distances: Kernels


def _kernels(distances: Kernels, width: float) -> Kernels:
    """Found in float32, which is several times faster, and then exact, so that their sums stay consistent."""
    exponents = (np.maximum(each * np.float32(-0.5 / width**2), -50) for each in distances)  # no subnormals
    first, second = (np.exp(each, out=each).astype(np.float64) for each in exponents)
    return first, second


def ridge_path(matrix: np.ndarray, vector: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    """A column of (matrix + penalty I)^-1 vector for each penalty, for a symmetric matrix.

    One reduction to a tridiagonal matrix serves them all, at a third of the cost of its eigenvectors.
    """
    from scipy.linalg import lapack

    size = len(vector)
    reflections, diagonal, off_diagonal, scales, _ = lapack.dsytrd(matrix, lower=True, lwork=32 * size)

    def reflect(columns: np.ndarray, transposed: str) -> np.ndarray:
        rest = lapack.dormqr("L", transposed, reflections[1:, :-1], scales, columns[1:], 128 * size)[0]
        return np.vstack([columns[:1], rest])

    # The penalties' systems are the blocks of one.
    off_diagonal = np.tile(np.append(off_diagonal, 0), len(penalties))[:-1]
    right = np.tile(reflect(vector[:, None], "T")[:, 0], len(penalties))
    solved = lapack.dgtsv(off_diagonal, np.add.outer(penalties, diagonal).ravel(), off_diagonal, right)[3]
    return reflect(solved.reshape(-1, size).T, "N")


def _cross_validate(distances: Kernels, width: float, ratio: Ratio, mixing: float) -> _Candidate:
    first, second = _kernels(distances, width)
    folds = [ratio.sums(first[k::_FOLDS], second[k::_FOLDS]) for k in range(_FOLDS)]
    total: Sums = [sum(parts[1:], parts[0]) for parts in zip(*folds, strict=True)]
    penalties = _PENALTIES * np.trace(ratio.moments(total).curvature(mixing))
    scores, bounds = np.empty((2, _FOLDS, len(penalties)))
    for k, fold in enumerate(folds):
        training = ratio.moments([whole - part for whole, part in zip(total, fold, strict=True)])
        weights = ridge_path(training.curvature(mixing), training.h, penalties)
        held = ratio.moments(fold)
        bounds[k] = held.bound(weights)
        scores[k] = held.bound(weights, mixing) if mixing else bounds[k]
    mean, error = mean_and_error(scores)
    lower_scores = mean - error / 2  # against luck
    best = lower_scores.argmax()
    return _Candidate(
        float(lower_scores[best]), float(bounds[:, best].mean()), float(penalties[best]), width, distances
    )


def fit_ratio(
    ratio: Ratio, scaled: Sequence[Kernels], pool: int
) -> tuple[float, tuple[float, float], tuple[str, ...]]:
    """The divergence, its interval and notes, from squared distances to centres drawn among `pool` points."""
    points = min(map(len, scaled[0]))
    mixing = ratio.mixing(points)

    def best(candidates: list[tuple[Kernels, float]]) -> _Candidate:
        found = engine.map_threads(lambda each: _cross_validate(each[0], each[1], ratio, mixing), candidates)
        return max(found, key=lambda each: each.score)

    # A few centres find the scaling, and the width to a factor of two. All of them settle it.
    step = max(1, scaled[0][0].shape[1] // _ROUGH_CENTRES)
    fewer = [(first[:, ::-step].copy(), second[:, ::-step].copy()) for first, second in scaled]
    rough = best([(distances, width) for distances in fewer for width in _WIDTHS])
    [distances] = [whole for whole, few in zip(scaled, fewer, strict=True) if few is rough.distances]
    choice = best([(distances, rough.width * factor) for factor in (0.5, 1, 2)])

    kernels = _kernels(choice.distances, choice.width)
    moments = ratio.moments(ratio.sums(*kernels))
    size, curvature = len(moments.h), moments.curvature(mixing)
    weights = np.linalg.solve(curvature + choice.penalty * np.eye(size), moments.h)
    # This is a quadratic problem on a sample of the centres: its jackknife tells what the others would add.
    infinite = np.full(size, np.inf)
    found = free_minima(
        Form(curvature / 2, np.full(size, choice.penalty / (2 * size)), -moments.h, -infinite, infinite)
    )
    assert found is not None  # the penalty makes it positive definite
    centres = Jackknife.of(found, size, pool)

    # Noise in the weights raises the bound on their own points by as much as it lowers it on others.
    fitted = float(moments.bound(weights))
    held_out = max(0.0, min(choice.held_out, fitted))
    gap = max(0.0, fitted - held_out)
    added = min(gap / 2 + max(0.0, -centres.correction - centres.error), held_out)
    tail, shrunk, height = _tail(ratio.numerator(kernels) @ weights, points, mixing)
    value = min(held_out + added + min(max(tail, shrunk), held_out / 4), ratio.ceiling)

    below, above = margins(ratio.errors(kernels, weights))
    floor = 3 / points  # no fit sees what has less probability than this
    low = max(0.0, value - math.hypot(below, added + tail, floor))
    high = min(
        ratio.ceiling, value + math.hypot(above, gap, centres.error, (2.5 + 10 * height) * tail, floor)
    )
    notes = [f"Kernels of {choice.width:.3g} median distances, with the penalty {choice.penalty:.2g}."]
    if low and ratio.may_be_zero(scaled[-1]):
        low = 0.0
        notes.append("With their rows shifted against each other, the two can look as dependent as this.")
    if height > _CAPPED:
        high = ratio.ceiling
        notes.append(
            "The ratio of the densities is too large for these points to bound. The value is a lower bound."
        )
    return value, (low, high), tuple(notes)


def _tail(fitted: np.ndarray, points: int, mixing: float) -> tuple[float, float, float]:
    """What the fit misses of the ratio's peaks, the bias from `mixing`, and the peaks' share of the cap.

    Kernels flatten a peak by about as much as they show of it, and by more the nearer it is to the cap.
    The factors come from simulation. Mixing turns r - 1 into (r - 1) / (1 + mixing r), which takes
    half the mean square of the difference off the bound even where there is no peak, as with labels.
    """
    threshold = float(np.quantile(fitted, 1 - 1 / math.sqrt(points)))
    height = max(0.0, threshold * mixing)
    pull = np.clip(mixing * fitted, -mixing, min(height, _CAPPED))
    shrunk = float(np.mean(pull**2 * (1 + np.clip(fitted, -1, threshold)) / (1 - pull))) / 2
    return float(np.maximum(fitted - threshold, 0).mean()) / 2 * (1 + 15 * height), shrunk, height
