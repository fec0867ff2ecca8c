"""A model or factors that a user gives, as the start of a fit or as its fixed modes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from tensorthaw.axes import Labels
from tensorthaw.decompose.cp.problem import Problem
from tensorthaw.errors import ConfigError
from tensorthaw.model import CPModel
from tensorthaw.tensor import Tensor

Init = CPModel | Sequence[ArrayLike | None]


class WarmStart:
    """Checked against the tensor. With fixed modes, the others may be None, or a model's of other lengths."""

    def __init__(self, init: Init | None, x: Tensor, rank: int, fixed_modes: Sequence[int]) -> None:
        self._x, self._fixed = x, fixed_modes
        self._model = init if isinstance(init, CPModel) else None
        self._factors: list[np.ndarray | None] = []
        if init is None:
            if fixed_modes:
                raise ConfigError("fixed_modes needs init: the model, or the factors, to hold fixed.")
            self._modes = []
            return
        shapes: list[tuple[int, ...] | None]
        if isinstance(init, CPModel):
            shapes = [(size, init.rank) for size in init.shape]
        else:
            try:
                self._factors = [None if factor is None else np.asarray(factor, float) for factor in init]
            except (TypeError, ValueError):
                raise ConfigError("init must be a CP model, or a matrix of numbers for each mode.") from None
            shapes = [None if factor is None else factor.shape for factor in self._factors]
        self._modes = [k for k, size in enumerate(x.shape) if shapes[k : k + 1] == [(size, rank)]]
        needed = {k for k, shape in enumerate(shapes) if shape and not self._model}.union(fixed_modes)
        if len(shapes) != x.ndim or not set(self._modes) >= (needed if fixed_modes else set(range(x.ndim))):
            raise ConfigError(
                f"init has factors of shapes {shapes}, which don't fit {x.shape} at rank {rank}."
            )
        for k in fixed_modes if self._model else ():
            ours, theirs = x.axes[k], self._model and self._model.axes[k]
            if isinstance(ours, Labels) and isinstance(theirs, Labels) and np.any(ours[:] != theirs[:]):
                raise ConfigError(
                    f'The fixed mode "{ours.name}" has other labels, or another order, in init than in the '
                    "tensor. Give the tensor the model's labels."
                )

    @property
    def slices(self) -> list[np.ndarray | None]:
        """Those to keep of each fixed mode. An empty slice matters if the model expects something of it."""

        def loaded(k: int) -> np.ndarray:
            return (
                self._model.occupied[k] if self._model else np.flatnonzero(np.any(self._factors[k], axis=1))
            )

        x = self._x
        return [np.union1d(loaded(k), x.occupied[k]) if k in self._fixed else None for k in range(x.ndim)]

    def factors(self, problem: Problem) -> dict[int, np.ndarray]:
        """By mode, in the problem's own rows and scales."""
        if self._model:
            factors = model_factors(self._model, problem, self._modes)
        else:
            given = {k: factor for k, factor in enumerate(self._factors) if factor is not None}
            factors = {k: it[problem.occupied[k]] * problem.scales[k][:, None] for k, it in given.items()}
        for k, factor in factors.items():
            if not np.isfinite(factor).all():
                raise ConfigError("init has NaN or infinite values.")
            if k in self._fixed and problem.loss.nonnegative and factor.min() < 0:
                raise ConfigError(f'The fixed mode "{self._x.dims[k]}" has negative loadings, unlike counts.')
            if problem.divisor != 1:  # the first sweep finds the scale
                factors[k] = factor = factor / (np.abs(factor).max() or 1)
            if problem.nonnegative[k] and k not in self._fixed:
                factors[k] = np.maximum(factor, 1e-9 * np.abs(factor).max())
        return factors


def model_factors(model: CPModel, problem: Problem, modes: Sequence[int]) -> dict[int, np.ndarray]:
    """Some of a model's factors in the problem's own rows and scales, with the weights in the first."""
    factors = {k: model.rows(k, problem.occupied[k]) * problem.scales[k][:, None] for k in modes}
    return factors | {modes[0]: factors[modes[0]] * (model.weights / problem.divisor)}
