"""Sweeps of a CP fit with sharded factors: EM for the Poisson loss, and ALS for least squares."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from tensorthaw.blocks import SparseBlock, products
from tensorthaw.blocks.layouts import unsorted_mttkrp
from tensorthaw.decompose.cp.fitters.updates import LeastSquares
from tensorthaw.decompose.sharded.passes import Factor, ShardedPasses, Sums
from tensorthaw.kernels.algebra import simd

_FLOOR = 1e-30  # of a column's sum: a loading of zero could never rise again


class Sweeps:
    """The model is `weights` and `factors`. Those of the modes that are not `free` stay as they are."""

    def __init__(
        self, passes: ShardedPasses, factors: Sequence[Factor], weights: np.ndarray, free: Sequence[int]
    ) -> None:
        self.passes, self.factors, self.weights, self.free = passes, list(factors), weights, free

    @property
    def grams(self) -> list[np.ndarray]:
        return [it.T @ it if isinstance(it, np.ndarray) else it.gram for it in self.factors]

    def expectation_maximization(self, prior: float = 0.0) -> float:
        """One sweep, in one pass. Returns the mean log-likelihood of an event under the model before it.

        The columns of the factors must be distributions. `prior` is in pseudo-events a row, which draw it
        toward the mean mixture of the components at its own size.
        """
        sums = self.passes.sums(partial(_expected_counts, self.weights, self.free), self.factors)
        logs, self.weights = sums.totals[0], sums.totals[1:].clip(1e-300)
        for mode in self.free:
            self._update(mode, sums, partial(_distributions, self.weights, prior))
        return float(logs / self.weights.sum())

    def least_squares(self, nonnegative: Sequence[bool], grams: Mapping[int, np.ndarray]) -> float:
        """One sweep, in a pass a mode. Returns the squared error before the last, less the tensor's own.

        The weights must be 1. `grams` stand in for the Gram matrices of some modes that are not free.
        """
        for mode in self.free:
            sums = self.passes.sums(partial(_mttkrp, mode), self.factors)
            every = [grams.get(k, gram) for k, gram in enumerate(self.grams)]
            others = np.prod([*every[:mode], *every[mode + 1 :]], axis=0)
            if mode == self.free[-1]:
                error = float(np.sum(others * every[mode]) - 2 * sums.totals[0])
            self._update(mode, sums, partial(_solved, others, nonnegative[mode]))
        return error

    def errors(self, sqnorm: float, total: float) -> tuple[float, float]:
        """The squared error and the Poisson deviance, from one pass. The latter is for distributions."""
        inner, logs = self.passes.sums(partial(_overlap, self.weights), self.factors).totals
        square = self.weights @ np.prod(self.grams, axis=0) @ self.weights
        return max(sqnorm - 2 * inner + square, 0.0), 2 * (logs + math.fsum(self.weights) - total)

    def _update(self, mode: int, sums: Sums, rule: partial[np.ndarray]) -> None:
        old = self.factors[mode]
        if isinstance(old, np.ndarray):
            self.factors[mode] = rule(old, sums.short[mode])
        else:
            self.factors[mode] = self.passes.updated(mode, old, sums, rule)


def _weighted(factors: list[np.ndarray], weights: np.ndarray) -> list[np.ndarray]:
    shortest = min(range(len(factors)), key=lambda k: len(factors[k]))
    return [it * weights if k == shortest else it for k, it in enumerate(factors)]


def _expected_counts(
    weights: np.ndarray, modes: Sequence[int], entries: SparseBlock, factors: list[np.ndarray]
) -> tuple[dict[int, np.ndarray], np.ndarray]:
    counts, logs = products.expected_counts(entries, _weighted(factors, weights))
    return {mode: counts[mode] for mode in modes}, np.append(logs, min(counts, key=len).sum(axis=0))


def _distributions(totals: np.ndarray, prior: float, _: np.ndarray, counts: np.ndarray) -> np.ndarray:
    if prior:
        sizes = counts.sum(axis=1, keepdims=True)
        counts = (counts + prior * totals / totals.sum()) * (sizes / (sizes + prior))
        return counts / totals
    return np.maximum(counts / totals, _FLOOR)


def _mttkrp(
    mode: int, entries: SparseBlock, factors: list[np.ndarray]
) -> tuple[dict[int, np.ndarray], np.ndarray]:
    """With the inner product of the entries and the model."""
    sums = unsorted_mttkrp(entries.coords, entries.values, list(map(simd.padded, factors)), mode)
    sums = sums[:, : factors[0].shape[1]]
    return {mode: sums}, np.einsum("ir,ir->", sums, factors[mode])[None]


def _solved(gram: np.ndarray, nonnegative: bool, old: np.ndarray, sums: np.ndarray) -> np.ndarray:
    rank, table = len(gram), simd.padded(old)
    padded = np.pad(gram, (0, table.shape[1] - rank))
    return LeastSquares(padded[None], np.zeros(1, int), rank, nonnegative)(table, simd.padded(sums))[:, :rank]


def _overlap(
    weights: np.ndarray, entries: SparseBlock, factors: list[np.ndarray]
) -> tuple[dict[int, np.ndarray], np.ndarray]:
    values, means = entries.values, products.predict(_weighted(factors, weights), entries.coords)
    logs = np.log(np.abs(values)) - np.log(means.clip(1e-300))
    return {}, np.array([values @ means, values @ logs])
