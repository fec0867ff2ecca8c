"""Fits under any loss, from its deviance and its weights alone. They visit every cell, zeros included."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tensorthaw import engine
from tensorthaw.blocks import DenseBlock
from tensorthaw.blocks.memo import Memo
from tensorthaw.decompose.cp.fitters.base import Fitter, Swept
from tensorthaw.decompose.cp.fitters.updates import LeastSquares
from tensorthaw.decompose.cp.observed import Masked
from tensorthaw.decompose.losses import Loss
from tensorthaw.decompose.operands.operand import Factors, Operand
from tensorthaw.decompose.operands.passes import Passes
from tensorthaw.errors import DataError
from tensorthaw.kernels.algebra import simd
from tensorthaw.kernels.algebra.dense import khatri_rao
from tensorthaw.tensor import Tensor

_COPIES = 8  # of a block, for its means, its weights and their products


class IterativeReweighting(Fitter):
    """Multiplicative updates if the loss keeps the means positive, and reweighted least squares if not."""

    def sweep(self, start: Factors) -> Passes[Swept]:
        tables, loss = list(start), self.problem.loss
        for mode in self.free:
            work = functools.partial(_weighted_sums, loss, mode)
            target, model = yield from self.view.summed(work, tables, [mode, mode])
            if loss.nonnegative:
                ratios = np.divide(target, model, out=np.zeros_like(target), where=model > 0)
                tables[mode] = simd.padded(tables[mode] * np.sqrt(np.maximum(ratios, 1e-6)))
            else:
                rule = LeastSquares(model, np.arange(len(model)), self.rank, self.problem.nonnegative[mode])
                tables[mode] = rule(tables[mode], target)
        return tables, (yield from self._objective(tables)) / self.problem.x.nnz

    def _objective(self, tables: Factors) -> Passes[float]:
        work = functools.partial(_deviance, self.problem.loss)
        return float((yield from self.view.summed(work, tables, [None]))[0])

    def _best_scale(self, tables: Factors) -> Passes[float]:
        inner, square = yield from self._overlap(tables)
        return inner / square if square > 0 else 0.0


def _cells(part: Operand, tables: Factors) -> tuple[np.ndarray, ...]:
    """The values, the model and the exposure of every cell, and which of them are observed."""
    shape = tuple(map(len, tables))
    engine.check_memory(8 * _COPIES * np.prod(shape, dtype=float), "A loss that visits every cell")
    rates = (khatri_rao(tables[:-1], tables[-1].shape[1]) @ tables[-1].T).reshape(shape)
    exposure = np.broadcast_to(part.exposure(), shape)
    return part.to_dense(), rates, exposure, exposure > 0


def _deviance(loss: Loss, part: Operand, tables: Factors, _: slice) -> list[float]:
    values, rates, exposure, seen = _cells(part, tables)
    with np.errstate(all="ignore"):
        deviances = loss.deviance(values[seen], (rates * exposure)[seen])
    if len(wrong := values[seen][~np.isfinite(deviances)]):
        raise DataError(
            f'The loss "{loss.name}" has no finite deviance for the value {wrong[0]:g}. Mark such cells as '
            "missing, or choose another loss."
        )
    return [deviances.sum()]


def _weighted_sums(loss: Loss, mode: int, part: Operand, tables: Factors, _: slice) -> list[Any]:
    """The two sides of the weighted normal equations: the data's, and the model's or its Gram matrices."""
    values, rates, exposure, seen = _cells(part, tables)
    weights = np.zeros(rates.shape)
    weights[seen] = loss.weights(values[seen], (rates * exposure)[seen]) * exposure[seen]
    target = Operand(DenseBlock.of(weights * values)).mttkrp(tables, mode)
    if loss.nonnegative:
        return [target, Operand(DenseBlock.of(weights * exposure * rates)).mttkrp(tables, mode)]
    return [target, Masked(Tensor.of(weights * exposure)).grams(tables, mode, Memo())]
