"""Fitting a large tensor: first a sample of its slices that one task holds, then all of the data."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np

from tensorthaw.configuration import limits
from tensorthaw.decompose.cost import sample_entries
from tensorthaw.decompose.cp.observed import Everything, Masked, ModularCells
from tensorthaw.decompose.cp.problem import Problem
from tensorthaw.decompose.cp.sketch import sketch_entries
from tensorthaw.decompose.losses import Gaussian
from tensorthaw.decompose.operands.operand import Factors
from tensorthaw.decompose.operands.passes import Passes
from tensorthaw.preprocess.sampling import choose_slices, take_slices
from tensorthaw.tensor import Tensor

_LEAST_SLICES = 256
_LEAST_A_ROW, _LEAST_SAVING = 16, 4


class _Choice(Protocol):
    @property
    def rank(self) -> int | None: ...


C = TypeVar("C", bound=_Choice)


@dataclass(frozen=True)
class Subproblem:
    """A `problem` for one task, on some `slices` of each mode of a whole one of that `shape`.

    A `sketch` has all the slices, and some of the entries.
    """

    problem: Problem
    slices: list[np.ndarray]
    shape: tuple[int, ...]
    sketch: bool = False

    @classmethod
    def of(cls, whole: Problem, seed: int) -> Subproblem:
        """A problem that isn't `large` is its own sample, and has no `slices`."""
        return cls.on(
            whole, choose_slices(whole.x.shape, _sample_shape(whole.x), seed) if whole.large else []
        )

    @classmethod
    def on(cls, whole: Problem, slices: list[np.ndarray]) -> Subproblem:
        """The problem on those slices, or the whole one if they hold nothing."""
        x, seen = whole.x, whole.observed
        if not slices or (part := take_slices(x, slices)).nnz == 0:
            return cls(whole, [], x.shape)
        exposure = whole.exposure and whole.exposure.select(slices)
        mask = Masked(take_slices(seen.mask, slices)) if isinstance(seen, Masked) else None
        problem = dataclasses.replace(
            whole,
            x=part,
            observed=mask or exposure or Everything(part.shape),
            exposure=exposure,
            occupied=tuple(map(np.take, whole.occupied, slices)),
            scales=tuple(map(np.take, whole.scales, slices)),
            incomplete=whole.incomplete and take_slices(whole.incomplete, slices),
        )
        return cls(problem, slices, x.shape)

    @classmethod
    def for_fits(cls, whole: Problem, seed: int) -> Subproblem:
        """As `of`, where no cell is to be held out: a sketch of all the slices then serves least squares."""
        x, rows = whole.x, sum(whole.x.shape)
        plain = x.sparse and isinstance(whole.loss, Gaussian) and isinstance(whole.observed, Everything)
        count = int(min(_wanted_entries(x, rows), x.nnz / _LEAST_SAVING)) if plain and whole.large else 0
        if count < _LEAST_A_ROW * rows:
            return cls.of(whole, seed)
        sketch = dataclasses.replace(whole, x=sketch_entries(x, count, seed))
        return cls(sketch, list(map(np.arange, x.shape)), x.shape, sketch=True)

    @property
    def partial(self) -> bool:
        """Whether its fits have yet to go on with all of the data."""
        return bool(self.slices)

    def narrow(self, cells: ModularCells) -> ModularCells:
        """Those of the whole problem's `cells` that lie in the sample."""
        residues = tuple(map(np.take, cells.residues, self.slices)) or cells.residues
        return ModularCells(residues, cells.kept)

    def widen(self, factors: Factors) -> list[np.ndarray]:
        """A fit's factors with a row for every slice. A new label's is faint until its first update."""
        wide = []
        for mode, (factor, rows, size) in enumerate(zip(factors, self.slices, self.shape, strict=True)):
            usual = np.abs(factor).mean(axis=0) * (1 if mode == len(self.shape) - 1 else 1e-6)
            wide.append(np.tile(usual, (size, 1)))
            wide[-1][rows] = factor + 1e-6 * usual
        return wide


def _wanted_entries(x: Tensor, rows: int) -> float:
    fitting = limits().task_bytes * (x.nnz if x.sparse else x.size) / x.source.nbytes / 2
    return min(sample_entries(rows, x.sparse), fitting)


def _sample_shape(x: Tensor) -> list[int]:
    entries, wanted = x.nnz if x.sparse else x.size, _wanted_entries(x, sum(x.shape[:-1]))
    # Slices of the last mode go first, since the fit of all the data begins by solving for them.
    sizes = [*x.shape[:-1], min(x.shape[-1], max(_LEAST_SLICES, int(x.shape[-1] * wanted / entries)))]
    while entries * (math.prod(sizes) / x.size) > wanted and max(sizes) > 1:
        longest = int(np.argmax(sizes))
        sizes[longest] = sizes[longest] * 3 // 4
    return sizes


def confirm_rank(choice: C, allowed: Container[int], refit: Callable[[list[int]], Passes[C]]) -> Passes[C]:
    """Fit the rank chosen and the next to all of the data, and choose again, until both have been fitted.

    The next rank is what finds a component too rare for the sample. `refit` fits some ranks, and chooses.
    """
    done: list[int] = []
    rank = choice.rank or 1
    while ranks := [it for it in (rank, rank + 1) if it in allowed and it not in done]:
        choice = yield from refit(ranks)
        done, rank = done + ranks, choice.rank or rank
    return choice
