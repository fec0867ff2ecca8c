"""Merging and splitting the components of a Poisson CP model.

Both act on its expected counts: a matrix a mode, with each slice's events shared among the components.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorthaw.kernels.algebra.entropy import pooling_gains

Counts = Sequence[np.ndarray]

_SPLIT_CONTRAST = 0.8
_TINY = 1e-12


def merge_costs(counts: Counts) -> np.ndarray:
    """The complete-data log-likelihood lost by merging each pair of components, above the diagonal.

    That is the rise in each mode's mass-weighted entropy, less the entropy of the pair's split. All other
    entries are infinite.
    """
    masses = counts[0].sum(axis=0, keepdims=True)
    costs = (len(counts) - 1) * pooling_gains(masses)
    costs -= sum(pooling_gains(np.ascontiguousarray(mode)) for mode in counts)
    costs[np.tri(len(costs), dtype=bool)] = np.inf
    return costs


def merge_down(counts: Counts, rank: int) -> list[np.ndarray]:
    """The counts of `rank` components, by merging the pairs that cost least."""
    merged = [mode.copy() for mode in counts]
    while (surplus := merged[0].shape[1] - rank) > 0:
        costs, dropped = merge_costs(merged), []
        for _ in range(min(surplus, max(len(costs) // 4, 1))):  # the last pairs left would be poor ones
            pair = list(divmod(int(costs.argmin()), len(costs)))
            for mode in merged:
                mode[:, pair[0]] += mode[:, pair[1]]
            costs[pair, :] = costs[:, pair] = np.inf
            dropped.append(pair[1])
        merged = [np.delete(mode, dropped, axis=1) for mode in merged]
    return merged


def drop_redundant(counts: Counts) -> list[np.ndarray]:
    """The counts without the component that the others come nearest to spanning, whose events they share.

    Such a component may be a mixture of several others, and so be costly to merge with any one of them. The
    distance is chi-square's, about the model of independent modes.
    """
    shares = [mode / mode.sum(axis=0).clip(_TINY) for mode in counts]
    margins = [mode.sum(axis=1, keepdims=True).clip(_TINY) / mode.sum() for mode in counts]
    gram = np.prod([own.T @ (own / margin) for own, margin in zip(shares, margins, strict=True)], axis=0)
    inverse = np.linalg.inv(gram + np.diag(1e-9 * (1 + np.diag(gram))))
    dropped = np.argmin(counts[0].sum(axis=0) ** 2 / np.diag(inverse))
    rest = [np.delete(mode, dropped, axis=1) + _TINY for mode in counts]
    return [
        own * (mode.sum(axis=1) / own.sum(axis=1))[:, None] for own, mode in zip(rest, counts, strict=True)
    ]


def split_all(counts: Counts) -> list[np.ndarray]:
    """Twice the components: one part of each leans to its heavy slices, and the other to its light ones.

    Any difference would do, as EM turns it toward the best split. This one needs no random numbers, and
    doesn't depend on the order of slices or modes.
    """
    split = []
    for mode in counts:
        part = np.empty_like(mode)
        for column, own in enumerate(mode.T):
            ordered = np.sort(own)
            below = np.append(0, np.cumsum(ordered))
            # Counts that differ only by rounding get one quantile.
            ends = below[np.searchsorted(ordered, np.outer([1 - 1e-9, 1 + 1e-9], own))]
            part[:, column] = own * (0.5 + _SPLIT_CONTRAST * (ends.mean(axis=0) / (below[-1] or 1) - 0.5))
        split.append(np.hstack([part, mode - part]))
    return split


def pool(*models: Counts) -> list[np.ndarray]:
    """The components of several models of the same events, as one model."""
    return [np.hstack(mode) / len(models) for mode in zip(*models, strict=True)]


def reordered(counts: Counts, order: np.ndarray) -> list[np.ndarray]:
    return [mode[:, order] for mode in counts]
