"""Whether one fit has another's components."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorthaw import engine


def best_matches(factors: Sequence[np.ndarray], others: Sequence[np.ndarray]) -> np.ndarray:
    """Each component's congruence with the most alike of the others: the product of the columns' cosines."""
    with engine.serial_blas:
        cosines = [
            np.abs(a.T @ b) / np.outer(_lengths(a), _lengths(b)) for a, b in zip(factors, others, strict=True)
        ]
    return np.minimum(np.prod(cosines, axis=0).max(axis=1), 1.0)


def _lengths(factor: np.ndarray) -> np.ndarray:
    """Of the columns, with 1 for a column of zeros, whose cosines are then 0."""
    lengths = np.sqrt(np.einsum("ir,ir->r", factor, factor))
    return np.where(lengths > 0, lengths, 1)
