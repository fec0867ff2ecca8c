"""Which components of two CP models are the same."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorthaw import engine

_STRETCHES = 16


def congruences(factors: Sequence[np.ndarray], others: Sequence[np.ndarray]) -> np.ndarray:
    """For each component and each of the others, the product over the modes of their columns' cosines."""
    with engine.serial_blas:
        cosines = [
            np.abs(a.T @ b) / np.outer(_lengths(a), _lengths(b)) for a, b in zip(factors, others, strict=True)
        ]
    return np.minimum(np.prod(cosines, axis=0), 1.0)


def match(factors: Sequence[np.ndarray], others: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
    """The one-to-one pairs of greatest total congruence: components, partners and congruences."""
    return pair_up(congruences(factors, others))


def pair_up(table: np.ndarray) -> tuple[np.ndarray, ...]:
    """`match`, from a table of congruences."""
    ours, theirs = np.arange(len(table)), table.argmax(axis=1) if table.size else np.zeros(0, int)
    if len(set(theirs)) < len(ours):  # only rivals for a partner need the solver, which is slow to import
        from scipy.optimize import linear_sum_assignment

        ours, theirs = linear_sum_assignment(table, maximize=True)
    return ours, theirs, table[ours, theirs]


def best_matches(factors: Sequence[np.ndarray], others: Sequence[np.ndarray]) -> np.ndarray:
    """Each component's congruence with the most alike of the others, which several may share."""
    return congruences(factors, others).max(axis=1)


def _lengths(factor: np.ndarray) -> np.ndarray:
    """Of the columns, with 1 for a column of zeros, whose cosines are then 0."""
    lengths = np.sqrt(np.einsum("ir,ir->r", factor, factor))
    return np.where(lengths > 0, lengths, 1)


def split_slices(size: int, ordered: bool, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Two halves of a mode. Neighbours in time are alike, so it is dealt in stretches, and else at random."""
    if ordered:
        stretches = np.arange(size) * min(size, _STRETCHES) // size
        first = np.bitwise_count(stretches) % 2 == 0  # the Thue-Morse sequence, which follows no cycle
    else:
        first = engine.generator(seed, "halves").permutation(size) % 2 == 0
    return np.flatnonzero(first), np.flatnonzero(~first)


def split_half_agreement(
    factors: Sequence[np.ndarray], first: Sequence[np.ndarray], second: Sequence[np.ndarray]
) -> np.ndarray:
    """For each component, the congruence between its partners in the fits of two halves."""
    return congruences(first, second)[match(factors, first)[1], match(factors, second)[1]]
