"""Which Tucker ranks to use, and how well each would fit, from one sample."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorthaw import engine
from tensorthaw.blocks import Block, DenseBlock
from tensorthaw.decompose.operands.operand import compact
from tensorthaw.decompose.tucker.fit import Ranks, checked_ranks, solve
from tensorthaw.errors import BudgetError, ConfigError, DataError
from tensorthaw.estimate.tucker import rank_grid
from tensorthaw.estimate.tucker.budget import A_RANK, Sampler
from tensorthaw.estimate.tucker.corrected import check_enough
from tensorthaw.estimate.tucker.design import stratified
from tensorthaw.estimate.tucker.rank_choice import choose
from tensorthaw.estimate.tucker.warning_signs import (
    MISSED,
    Seen,
    missed_energy,
    mostly_zeros,
    slabs_needed,
    zeros_refused,
)
from tensorthaw.formatting import describe
from tensorthaw.tensor import Tensor
from tensorthaw.viewable import Viewable

_MAX_GRID = 2**18
_JUDGED = 2**22  # non-zeros from which a sparse tensor's ranks are chosen
_SHOWN = 0.6  # smooth components a slab, up to which a choice of ranks stands
_FULL = 0.1  # a sparse tensor with that share of non-zeros is judged as a dense one


@dataclass(frozen=True, eq=False, repr=False)
class RankSearch(Viewable):
    """The recommended ranks, or None for "no structure", with the reason and every choice's figures.

    `table` is a pandas DataFrame with an index level a mode, holding its rank, and the columns `residual`,
    `relative_error` and `parameters` (the numbers that the model stores). `method` is as for an estimate.
    """

    best: tuple[int, ...] | None
    reason: str
    table: Any
    target_error: float | None
    entries_read: int
    bytes_read: int
    samples: tuple[int, ...]
    method: str
    notes: tuple[str, ...]

    def least_ranks(self, target_error: float) -> tuple[int, ...] | None:
        """The ranks of the table's smallest model within that relative error, or None if none is."""
        within = self.table[self.table["relative_error"] <= _checked_target(target_error)]
        if within.empty:
            return None
        return tuple(map(int, within.sort_values(["parameters", "residual"]).index[0]))

    @property
    def for_target(self) -> tuple[int, ...] | None:
        """`least_ranks` for the search's own `target_error`, if it had one."""
        return None if self.target_error is None else self.least_ranks(self.target_error)

    def __repr__(self) -> str:
        return f"RankSearch(best {self.best} of {len(self.table):,}. {self.reason})"


@dataclass(frozen=True)
class _Survey:
    """The residual at each rank, the mean square, the entries to choose ranks by, and their origin."""

    residuals: np.ndarray
    mean_square: float
    judged: Block
    samples: tuple[int, ...]
    method: str
    scarce: dict[int, int] = field(default_factory=dict)
    """The slabs of each mode that called for more than could be read."""


def search_ranks(
    x: Tensor,
    max_ranks: Ranks,
    *,
    samples: int | None = None,
    seed: int = 0,
    max_bytes: int | None = None,
    target_error: float | None = None,
) -> RankSearch:
    """Estimate the residual at all ranks up to `max_ranks` from one sample, and recommend ranks.

    With `target_error`, a relative error such as 0.1, `for_target` is the smallest model within it.
    """
    max_ranks = checked_ranks(x, max_ranks, "max_ranks", clip=True)
    if target_error is not None:
        _checked_target(target_error)
    if math.prod(max_ranks) > _MAX_GRID:
        raise BudgetError(f"max_ranks of {describe(max_ranks)} make over {_MAX_GRID:,} models. Lower them.")
    sampler = Sampler(x, max_ranks, samples, max_bytes, seed)
    with engine.serial_blas:
        survey = _of_whole(sampler, sampler.whole()) if x.sparse else _of_sample(sampler)
        # The choice sums fourth powers, which would overflow long before the squares do.
        judged = survey.judged.apply(lambda values, _: values / math.sqrt(survey.mean_square))
        best, reason = choose(judged, list(map(min, max_ranks, judged.shape)), seed)
    _check_slabs(survey.scarce, best)
    if survey.scarce:
        sampler.notes.append("Neighbouring slices are alike and the slabs few, so the table may be too low.")
    read = (
        sampler.entries_read,
        sampler.bytes_read,
        survey.samples,
        survey.method,
        tuple(dict.fromkeys(sampler.notes)),
    )
    return RankSearch(best, reason, _table(x, survey), target_error, *read)


def _checked_target(target_error: object) -> float:
    if not isinstance(target_error, numbers.Real) or not 0 < float(target_error) < 1:
        raise ConfigError(f"target_error is {target_error!r}, but must be a relative error between 0 and 1.")
    return float(target_error)


def _of_sample(sampler: Sampler) -> _Survey:
    x, design = sampler.x, sampler.first()
    while True:
        [(data, draws)] = sampler.read(design)
        sample = Tensor.of(data)
        if design.whole:
            return _of_whole(sampler, sample)
        check_enough(~np.isnan(data), sampler.ranks)
        if mostly_zeros(sample.summary, count := data.size - sample.summary.missing):
            if sampler.may_read_whole():
                return _of_whole(sampler, sampler.whole("The sample was mostly zeros"))
            if Seen.of(data, draws).thin:
                raise zeros_refused()
        errors, fit, full = rank_grid.fitted_grid(
            data, sampler.ranks, engine.generator(sampler.seed, "tucker")
        )
        needed = slabs_needed(fit, draws)
        if (wider := sampler.with_slabs(design, needed)) is None:
            break
        design = wider
    if sampler.statistics and missed_energy([Seen.of(data, draws)], sampler.statistics, x.size):
        sampler.notes.append(f"{MISSED} The table may be far too low: estimate_residual gives an interval.")
    residuals = rank_grid.corrected(errors, fit, data, full, draws, x.shape)
    scarce = {mode: design.slabs[mode] for mode in range(x.ndim) if needed[mode]}
    mean_square = sample.summary.sqnorm / count
    return _Survey(residuals, mean_square, DenseBlock.of(data), design.sizes, design.name, scarce)


def _check_slabs(scarce: dict[int, int], best: Sequence[int] | None) -> None:
    """Few slabs can show only as many smooth components. They do if the components ran out well before."""
    if best and (short := [slabs for mode, slabs in scarce.items() if best[mode] > _SHOWN * slabs]):
        raise DataError(
            "Neighbouring slices are alike, and the sample's slabs too few for these ranks. Leave out "
            "samples and max_bytes, so that more can be read, or lower max_ranks to "
            f"{max(min(short) // A_RANK, 1)}."
        )


def _of_whole(sampler: Sampler, x: Tensor) -> _Survey:
    generator, count = engine.generator(sampler.seed, "tucker"), x.size - x.summary.missing
    data = compact(x)
    if x.sparse:
        ranks = list(map(min, sampler.ranks, data.shape))
        fit = solve(data, ranks, generator)[0]
        sampler.count_passes(fit.n_iter)
        beyond = [(0, most - rank) for most, rank in zip(sampler.ranks, ranks, strict=True)]
        errors, judged = np.pad(rank_grid.turned_errors(fit), beyond, "edge"), _judged(data, generator)
    else:
        judged = data.block()
        errors = rank_grid.fitted_grid(judged.to_dense(), sampler.ranks, generator)[0]
    return _Survey(errors / float(count), x.summary.sqnorm / count, judged, x.shape, "exact")


def _judged(x: Tensor, generator: np.random.Generator) -> Block:
    """A sparse tensor in memory: of a large one, evenly spread slices of the last mode."""
    if x.nnz > _JUDGED:
        count = math.ceil(x.shape[-1] * _JUDGED / x.nnz)
        kept: Sequence[np.ndarray] = [
            *map(np.arange, x.shape[:-1]),
            stratified(x.shape[-1], count, generator),
        ]
        block = x.source.collect(lambda block, indices: block.select(indices), kept)
    else:
        block = x.block()
    return DenseBlock.of(block.to_dense()) if x.nnz >= _FULL * x.size else block


def _table(x: Tensor, survey: _Survey) -> Any:
    import pandas as pd

    ranks = rank_grid.grid(survey.residuals.shape)
    residuals = np.minimum(survey.residuals.ravel(), survey.mean_square)
    sizes = map(len, x.occupied) if x.sparse else x.shape
    columns = {
        "residual": residuals,
        "relative_error": np.sqrt(residuals / survey.mean_square),
        "parameters": np.ravel(math.prod(ranks) + sum(map(np.multiply, sizes, ranks))),
    }
    return pd.DataFrame(columns, pd.MultiIndex.from_product([rank.ravel() for rank in ranks], names=x.dims))
