"""Least-squares fits of a ratio of densities, as quadratic problems in the weights of Gaussian kernels.

With r = 1 + sum_l w_l k_l, half the mean square of r - 1 is at least <h, w> - <w, Hw> / 2, and equal to it
at the true ratio. Both problems offer sums over some points, from which H and h follow.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tensorthaw.estimate.divergence.independence import shift_test, variance_inflation

Kernels = tuple[np.ndarray, np.ndarray]
"""For each of two sets of points, every kernel's value at every point."""
Sums = list[np.ndarray]


@dataclass(frozen=True, eq=False)
class Moments:
    """H and h, and G: what H would be under the ratio's numerator."""

    H: np.ndarray
    h: np.ndarray
    G: np.ndarray

    def curvature(self, mixing: float) -> np.ndarray:
        """With a share of the numerator mixed into the denominator, which caps the ratio at 1 / mixing."""
        return self.H + mixing * self.G if mixing else self.H

    def bound(self, weights: np.ndarray, mixing: float = 0.0) -> np.ndarray:
        """For a vector of weights, or for each column of a matrix of them."""
        return self.h @ weights - np.sum(weights * (self.curvature(mixing) @ weights), axis=0) / 2


def _least_mixing(points: int) -> float:
    """A point where the denominator has none then adds to the bound less than its standard error."""
    return 1 / math.sqrt(points)


def _sums(kernels: np.ndarray) -> Sums:
    return [np.array(len(kernels)), np.ones(len(kernels)) @ kernels, kernels.T @ kernels]


def _error_terms(terms: np.ndarray) -> np.ndarray:
    return (terms - terms.mean()) / len(terms)


@dataclass(frozen=True)
class RelativeRatio:
    """The ratio of p to alpha p + (1 - alpha) q."""

    alpha: float

    @property
    def ceiling(self) -> float:
        """The divergence between distributions that never meet."""
        return (1 - self.alpha) / (2 * self.alpha) if self.alpha else np.inf

    def mixing(self, points: int) -> float:
        return max(0.0, _least_mixing(points) - self.alpha)

    def sums(self, p: np.ndarray, q: np.ndarray) -> Sums:
        return _sums(p) + _sums(q)

    def moments(self, sums: Sums) -> Moments:
        m, p, pp, n, q, qq = sums
        return Moments(
            self.alpha * pp / m + (1 - self.alpha) * qq / n, (1 - self.alpha) * (p / m - q / n), pp / m
        )

    def numerator(self, kernels: Kernels) -> np.ndarray:
        return kernels[0]

    def errors(self, kernels: Kernels, weights: np.ndarray) -> list[np.ndarray]:
        """Each point's part in the error of the bound."""
        p, q = (each @ weights for each in kernels)
        rest = 1 - self.alpha
        errors = [_error_terms(rest * p - self.alpha * p**2 / 2), _error_terms(-rest * (q + q**2 / 2))]
        # Where the ratio is large q may have no point at all, by chance. The points of p, each weighted
        # by the density of q over that of p, tell how much of its variance that hides.
        high, seen = p[p > 1], q[q > 1]
        weight = np.maximum(1 / (1 + high) - self.alpha, 0) / rest
        hidden = weight @ (high + high**2 / 2) ** 2 / len(p) - np.sum((seen + seen**2 / 2) ** 2) / len(q)
        return [*errors, np.array([-rest * math.sqrt(max(hidden, 0) / len(q))])]

    def may_be_zero(self, distances: Kernels) -> bool:
        """The interval's own margins decide."""
        return False


@dataclass(frozen=True, eq=False)
class JointRatio:
    """The ratio of the density of pairs to the product of its marginals, which mismatched pairs sample."""

    order: np.ndarray
    """What puts the points in the order of their rows."""
    ceiling = np.inf

    def mixing(self, points: int) -> float:
        return _least_mixing(points)

    def sums(self, a: np.ndarray, b: np.ndarray) -> Sums:
        return _sums(a) + _sums(b) + _sums(a * b)

    def moments(self, sums: Sums) -> Moments:
        m, a, aa, _, b, bb, _, ab, abab = sums
        mismatched = m * (m - 1.0)
        return Moments((aa * bb - abab) / mismatched, ab / m - (a * b - ab) / mismatched, abab / m)

    def numerator(self, kernels: Kernels) -> np.ndarray:
        return kernels[0] * kernels[1]

    def errors(self, kernels: Kernels, weights: np.ndarray) -> list[np.ndarray]:
        terms = self.numerator(kernels) @ weights
        for own, other in (kernels, kernels[::-1]):
            weighted = own * weights
            square = np.einsum("il,il->i", weighted @ (other.T @ other), weighted) / len(other)
            terms -= weighted @ other.mean(axis=0) + square / 2
        return [_error_terms(terms) * math.sqrt(variance_inflation(terms[self.order]))]

    def may_be_zero(self, distances: Kernels) -> bool:
        """Whether independence can't be rejected, at the interval's level."""
        return shift_test(distances[0][self.order], distances[1][self.order]) > 0.05


Ratio = RelativeRatio | JointRatio
