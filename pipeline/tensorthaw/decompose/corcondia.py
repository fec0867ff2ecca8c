"""How well a CP model suits its data, and how much of the data it speaks of."""

from __future__ import annotations

import functools
import logging
import math
from collections.abc import Callable

import numpy as np

from tensorthaw import engine
from tensorthaw.axes import mode_position
from tensorthaw.decompose.cp.problem import Problem
from tensorthaw.decompose.cp.warm_start import model_factors
from tensorthaw.decompose.losses import LOSSES, Gaussian
from tensorthaw.decompose.operands.operand import Factors, Operand
from tensorthaw.errors import BudgetError, ConfigError, one_of, whole_number
from tensorthaw.formatting import describe
from tensorthaw.kernels.algebra.dense import khatri_rao, mode_product
from tensorthaw.model import CPModel
from tensorthaw.tensor import Tensor

CONVENTIONS = ("balanced", "first", "nway")
_MAX_CORE = 2**27
_RANK_TOLERANCE = 1e-10

log = logging.getLogger(__name__)


def corcondia(x: Tensor, model: CPModel, *, convention: str = "balanced") -> float:
    """The core consistency diagnostic (CORCONDIA) of a CP model.

    Parameters
    ----------
    x : Tensor, array or path
        The tensor that the model was fitted to. If the fit had an `exposure`, divide by that first.
    model : CPModel
    convention : {"balanced", "first", "nway"}
        Where the weights go. "balanced" shares them among the modes, whose order then doesn't matter. "first"
        puts them in the first mode, as TLViz and AutoTen do. "nway" does so too, and divides by the core's
        squared norm instead of the rank, as the N-way toolbox does.

    Returns
    -------
    float
        100 if the best Tucker core for the model's factors is CP's own, and low or negative if the model has
        too many components.

    References
    ----------
    Bro and Kiers (2003). A new efficient method for determining the number of components in PARAFAC models.
    Journal of Chemometrics 17(5).

    Examples
    --------
    >>> x = np.einsum("ir,jr,kr->ijk", *np.random.default_rng(0).normal(size=(3, 8, 2)))
    >>> round(tt.corcondia(x, tt.cp(x, 2)))
    100
    """
    one_of("convention", convention, CONVENTIONS)
    if not isinstance(model, CPModel) or model.shape != x.shape:
        raise ConfigError(f"CORCONDIA needs a CP model of this {describe(x.shape)} tensor, not {model!r}.")
    plain = not (x.sparse or model.value_transform or model.rates) and 1e-100 < model.weights.max() < 1e100
    if plain and tuple(map(len, model.loadings)) == x.shape:
        # Any gap would show in the score, so the passes that look for gaps can wait until one does.
        first, *rest = model.loadings
        with np.errstate(all="ignore"):
            score = _score(lambda _: x.resident(), [first * model.weights, *rest], convention)
        if math.isfinite(score) and score != 0:  # nothing but zeros, which is an error, scores 0
            return score
    loss = LOSSES.get(model.loss, Gaussian)()
    problem = Problem.of(x, loss, False, model.value_transform, model.rates, model.value_unit)
    return consistency(problem, list(model_factors(model, problem, range(x.ndim)).values()), convention)


def consistency(problem: Problem, factors: Factors, convention: str = "balanced") -> float:
    """CORCONDIA of factors in the problem's own rows, at any scale."""
    return _score(functools.partial(_fill_gaps, problem), factors, convention)


def _score(data: Callable[[Factors], Tensor], factors: Factors, convention: str) -> float:
    order, rank = len(factors), factors[0].shape[1]
    if rank**order > _MAX_CORE:
        raise BudgetError(f"CORCONDIA needs a core of {rank}^{order} entries; the limit is {_MAX_CORE:,}.")
    with engine.serial_blas:
        norms = np.sqrt([np.vecdot(factor.T, factor.T) for factor in factors])
        shares = np.full(order, 1 / order) if convention == "balanced" else np.eye(order)[0]
        scales = norms.prod(axis=0) ** shares[:, None] / np.where(norms > 0, norms, 1)
        factors = [factor * scale for factor, scale in zip(factors, scales, strict=True)]
        ideal, inverses = np.zeros((rank,) * order), []
        ideal[(np.arange(rank),) * order] = 1
        for mode, factor in enumerate(factors):
            left, values, right = np.linalg.svd(factor, full_matrices=False)
            if (kept := np.count_nonzero(values > _RANK_TOLERANCE * values[0])) < rank:
                # All that such a factor can show of the superdiagonal is its projection.
                log.info("CORCONDIA: mode %d lacks full column rank, so the ideal core is projected.", mode)
                ideal = mode_product(ideal, right[:kept].T @ right[:kept], mode)
            inverses.append(left[:, :kept] @ (right[:kept] / values[:kept, None]))
        core = Operand(data(factors)).ttm(inverses)
    divisor = np.sum(core**2) if convention == "nway" else rank
    return float(100 * (1 - np.sum((core - ideal) ** 2) / divisor))


def _fill_gaps(problem: Problem, factors: Factors) -> Tensor:
    """The data, with the model's values where it is missing."""
    if problem.incomplete is None:
        return problem.x

    def fill(values: np.ndarray, indices: Factors) -> np.ndarray:
        *rows, last = (factor[index.ravel()] for factor, index in zip(factors, indices, strict=True))
        model = (khatri_rao(rows, last.shape[1]) @ last.T).reshape(values.shape)
        return np.where(np.isnan(values), model, values)

    return problem.incomplete.apply(fill)


def coverage_entropy(model: CPModel, mode: int | str, top: int = 3) -> float:
    """How much the components differ in their heaviest labels.

    Parameters
    ----------
    model : CPModel
    mode : int or str
    top : int
        How many of each component's heaviest labels are pooled.

    Returns
    -------
    float
        The entropy, in bits, of how often each label occurs in the pool.

    Examples
    --------
    >>> model = tt.cp(np.diag([3.0, 2.0]), 2, nonnegative=True)
    >>> tt.coverage_entropy(model, 0, top=1)
    1.0
    """
    loadings = model.loadings[mode_position(mode, model.dims)]
    leaders = np.argsort(-np.abs(loadings), axis=0, kind="stable")[: whole_number("top", top)]
    shares = np.unique(leaders, return_counts=True)[1] / leaders.size
    return float(shares @ np.log2(1 / shares))
