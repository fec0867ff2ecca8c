"""What a CP fit is given: the data after its transform, the cells that count, and the loss."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from tensorthaw.axes import Axis
from tensorthaw.configuration import limits
from tensorthaw.decompose.cp.compression import Compression
from tensorthaw.decompose.cp.observed import Everything, Exposure, Masked, ModularCells, Observed
from tensorthaw.decompose.losses import Gaussian, Loss, as_loss
from tensorthaw.decompose.operands.operand import compact, slices_with_data
from tensorthaw.errors import ConfigError, DataError
from tensorthaw.formatting import describe
from tensorthaw.preprocess.transforms import value_transform
from tensorthaw.tensor import Tensor

Prior = float | Sequence[float]
"""Pseudo-events a row, in all modes or in each: see `kernels.algebra.updates.poisson_rates`."""
Nonnegative = bool | str | Sequence[bool] | Sequence[str]
"""For all modes, for each, or the names of those that are."""


@dataclass(frozen=True)
class Problem:
    """`x` covers the `occupied` slices only, and is zero wherever it isn't `observed`.

    A fitted factor's rows are `scales` times those of the model that users get, whose weights are `divisor`
    times the fit's. `nonnegative` has a flag for each mode, and `axes` are those of the whole tensor. Where
    entries are missing, `incomplete` is `x` with NaN for them. With an `exposure`, a cell's mean is the
    model's rate times it. `cells` are those that a large problem was narrowed to: its passes pick them from
    the whole problem's blocks. With a `compression`, sweeps use it in place of `x`.
    """

    x: Tensor
    observed: Observed
    loss: Loss
    nonnegative: tuple[bool, ...]
    occupied: tuple[np.ndarray, ...]
    scales: tuple[np.ndarray, ...]
    axes: tuple[Axis, ...]
    incomplete: Tensor | None = None
    exposure: Exposure | None = None
    divisor: float = 1.0
    cells: ModularCells | None = None
    compression: Compression | None = None
    prior: Prior = 0.0
    fixed_modes: tuple[int, ...] = ()

    @classmethod
    def of(
        cls,
        x: Tensor,
        loss: str | Loss = "gaussian",
        nonnegative: Nonnegative = False,
        transform: str | None = None,
        rates: bool = False,
        value_unit: float | None = None,
        exposure: ArrayLike | None = None,
        slices: Sequence[np.ndarray | None] = (),
    ) -> Problem:
        """The options are those of `cp`. A mode keeps its `slices`, if given, or else those with data."""
        loss = as_loss(loss)
        constrained = tuple(flag or loss.nonnegative for flag in _mode_flags(nonnegative, x.dims))
        if rates not in (True, False):
            raise ConfigError(f"rates is {rates!r}, but must be True or False.")
        if value_unit is not None and not (
            isinstance(value_unit, numbers.Real) and 0 < value_unit < math.inf
        ):
            raise ConfigError(f"value_unit is {value_unit!r}, but must be a number above 0.")
        change = value_transform(transform, value_unit)
        x = x.resident()
        weights = None if exposure is None else _checked_exposure(exposure, x.shape)
        if weights is not None and not weights.weights.all():
            x = x.apply(lambda values, indices: values * (weights.at(indices) > 0)).resident()
        occupied = cast(tuple[np.ndarray, ...], tuple(slices))
        if not slices or any(kept is None for kept in slices):
            found = slices_with_data(x)
            occupied = tuple(it if own is None else own for it, own in itertools.zip_longest(found, slices))
        data, exposed = compact(x, occupied, (np.float64, np.float32)), weights and weights.select(occupied)
        if loss.nonnegative and transform != "binary" and x.summary.minimum < 0:
            raise DataError(
                f"The {loss.name.replace('_', ' ').capitalize()} loss needs values of at least 0, but the "
                f'tensor has negative values, down to {x.summary.minimum:g}. Use loss="gaussian".'
            )
        lengths = [
            axis.lengths(rows) if rates else np.ones(len(rows))
            for axis, rows in zip(x.axes, occupied, strict=True)
        ]
        # A window twice the typical length holds twice the events, and as a rate it has half the variance.
        typical = [float(np.median(mode)) if rates else 1.0 for mode in lengths]
        relative = [mode / usual for mode, usual in zip(lengths, typical, strict=True)]
        power = 1 / loss.degree
        uneven = {k: mode for k, mode in enumerate(relative) if np.any(mode != 1)}

        def rescale(values: np.ndarray, indices: Sequence[np.ndarray]) -> np.ndarray:
            span = functools.reduce(np.multiply, (mode[indices[k]] for k, mode in uneven.items()), 1.0)
            if not change:
                return values / span * span**power
            own = np.where((own := exposed.at(indices)) > 0, own, 1) if exposed else 1.0
            return change.forward(values / (span * own)) * (own * span**power)

        if change or uneven:
            data = data.apply(rescale).resident()
        data, divisor = data.within_range()
        observed: Observed = exposed or Everything(data.shape)
        incomplete = data if x.summary.missing else None
        if incomplete is not None:
            mask = data.apply(lambda values, at: ~np.isnan(values) * (exposed.at(at) if exposed else 1.0))
            observed = Masked(mask.resident())
            data = data.apply(lambda values, _: np.where(np.isnan(values), 0.0, values))
        scales = tuple(mode**power * usual for mode, usual in zip(relative, typical, strict=True))
        return cls(
            data.resident(),
            observed,
            loss,
            constrained,
            occupied,
            scales,
            x.axes,
            incomplete,
            exposed,
            divisor,
        )

    @functools.cached_property
    def sqnorm(self) -> float:
        """The squared error of a model of zeros. A cell's variance is in proportion to its exposure."""
        return (
            self._exposed_sum(lambda values, own: values**2 / own) if self.exposure else self.x.summary.sqnorm
        )

    @functools.cached_property
    def log_exposure(self) -> float:
        """The sum of the values times the logarithms of their exposures."""
        return self._exposed_sum(lambda values, own: values * np.log(own)) if self.exposure else 0.0

    def _exposed_sum(self, term: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> float:
        exposure = cast(Exposure, self.exposure)
        return self.x.apply(lambda values, at: term(values, np.maximum(exposure.at(at), 1e-300))).sum()

    @property
    def identity(self) -> tuple[object, ...]:
        """What tells its checkpoints from those of another problem, such as another fold."""
        exposure, loss = self.exposure and self.exposure.weights, (self.loss.name, vars(self.loss))
        options = self.nonnegative, self.prior, self.fixed_modes, self.compression is not None
        return self.x.shape, self.x.summary, loss, exposure, *options

    @property
    def large(self) -> bool:
        """Whether it is too large for the hundreds of sweeps that fits from random starts take."""
        return self.x.source.nbytes > limits().task_bytes or not self.x.small

    @property
    def in_one_block(self) -> bool:
        """Whether its fits multiply its one block for themselves, and so have no passes to share."""
        return self.cells is None and len(self.x.source) == 1

    def compress(self, rank: int, seed: int) -> Problem:
        """A quicker problem with nearly the same fits up to that rank, or else this one."""
        suits = (
            isinstance(self.loss, Gaussian) and isinstance(self.observed, Everything) and self.in_one_block
        )
        compression = Compression.of(self.x, rank, seed) if suits else None
        return dataclasses.replace(self, compression=compression) if compression else self

    def within(self, cells: ModularCells) -> Problem:
        """The same problem, seeing only those cells."""

        def only(x: Tensor) -> Tensor:
            return x.apply(lambda values, indices: values * cells.holds(indices))

        if self.large:
            return dataclasses.replace(self, x=only(self.x), observed=cells, cells=cells)
        observed = Masked(only(self.observed.mask).resident()) if isinstance(self.observed, Masked) else cells
        return dataclasses.replace(self, x=only(self.x).resident(), observed=observed)


def _checked_exposure(exposure: ArrayLike, shape: tuple[int, ...]) -> Exposure:
    try:
        weights = np.array(exposure, np.float64, ndmin=len(shape))
    except (TypeError, ValueError):
        raise ConfigError("exposure must be an array of numbers.") from None
    if weights.ndim > len(shape) or any(
        n not in (1, size) for n, size in zip(weights.shape, shape, strict=True)
    ):
        raise ConfigError(
            f"exposure has the shape {np.shape(exposure)}, which doesn't broadcast over {describe(shape)}. "
            "Its last axis goes with the last mode, and an axis of length 1 with any."
        )
    if (wrong := weights[~((weights >= 0) & (weights < math.inf))]).size:
        raise ConfigError(f"exposure holds {wrong[0]:g}, but must be finite and at least 0. 0 hides a cell.")
    return Exposure(weights, shape)


def _mode_flags(nonnegative: Nonnegative, dims: Sequence[str]) -> list[bool]:
    given = np.asarray([nonnegative] if isinstance(nonnegative, str) else nonnegative, object).tolist()
    if isinstance(given, list) and given and all(name in dims for name in given):
        return [dim in given for dim in dims]
    flags = given if isinstance(given, list) else [given] * len(dims)
    if len(flags) != len(dims) or not all(flag in (True, False) for flag in flags):
        raise ConfigError(
            f"nonnegative is {nonnegative!r}, but must be True, False, or one of them for each mode: "
            f"{', '.join(dims)}. Or name some of these."
        )
    return list(map(bool, flags))
