"""What a CP fit is given: the data after its transform, the cells that count, and the loss."""

from __future__ import annotations

import dataclasses
import functools
import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorthaw import engine
from tensorthaw.configuration import limits
from tensorthaw.decompose.cp.compression import Compression
from tensorthaw.decompose.cp.observed import Everything, Lattice, Masked, Observed
from tensorthaw.decompose.operands.operand import compact, slices_with_data
from tensorthaw.errors import ConfigError, DataError, one_of
from tensorthaw.tensor import Tensor

LOSSES = ("gaussian", "poisson")
TRANSFORMS = {
    "log1p": lambda values: np.copysign(np.log1p(np.abs(values)), values),
    "binary": lambda values: np.abs(np.sign(values)),
}
_SAMPLE_ENTRIES, _ENTRIES_A_ROW, _LEAST_SLICES = (2**19, 2**22), 32, 256
_DENSE_DISCOUNT = 8  # a dense entry costs that much less to multiply


@dataclass(frozen=True)
class Problem:
    """`x` covers the `occupied` slices only, and is zero wherever it isn't `observed`.

    A fitted factor's rows are `scales` times those of the model that users get, whose weights are `divisor`
    times the fit's. `nonnegative` has a flag for each mode. Where entries are missing, `gappy` is `x` with
    NaN for them. `cells` are those that a large problem was narrowed to: its passes pick them from the whole
    problem's blocks. With a `compression`, sweeps use it in place of `x`.
    """

    x: Tensor
    observed: Observed
    loss: str
    nonnegative: tuple[bool, ...]
    occupied: tuple[np.ndarray, ...]
    scales: tuple[np.ndarray, ...]
    gappy: Tensor | None = None
    divisor: float = 1.0
    cells: Lattice | None = None
    compression: Compression | None = None

    @classmethod
    def of(
        cls,
        x: Tensor,
        loss: str = "gaussian",
        nonnegative: bool | Sequence[bool] = False,
        transform: str | None = None,
        rates: bool = False,
        value_unit: float | None = None,
    ) -> Problem:
        poisson = one_of("loss", loss, LOSSES) == "poisson"
        change = TRANSFORMS[one_of("transform", transform, TRANSFORMS)] if transform is not None else None
        constrained = tuple(flag or poisson for flag in _mode_flags(nonnegative, x.dims))
        if rates not in (True, False):
            raise ConfigError(f"rates is {rates!r}, but must be True or False.")
        if value_unit is not None and not (
            isinstance(value_unit, numbers.Real) and 0 < value_unit < math.inf
        ):
            raise ConfigError(f"value_unit is {value_unit!r}, but must be a number above 0.")
        unit = value_unit if value_unit and transform == "log1p" else 1.0
        x = x.resident()
        occupied = slices_with_data(x)
        data = compact(x, occupied, (np.float64, np.float32))
        if poisson and transform != "binary" and x.summary.minimum < 0:
            raise DataError(
                f"The Poisson loss needs counts, but the tensor has negative values, down to "
                f'{x.summary.minimum:g}. Use loss="gaussian".'
            )
        lengths = [
            axis.lengths(slices) if rates else np.ones(len(slices))
            for axis, slices in zip(x.axes, occupied, strict=True)
        ]
        # A window twice the typical length holds twice the events, and as a rate it has half the variance.
        typical = [float(np.median(mode)) if rates else 1.0 for mode in lengths]
        relative = [mode / usual for mode, usual in zip(lengths, typical, strict=True)]
        power = 1.0 if poisson else 0.5
        uneven = {k: mode for k, mode in enumerate(relative) if np.any(mode != 1)}

        def changed(values: np.ndarray, indices: Sequence[np.ndarray]) -> np.ndarray:
            span = functools.reduce(np.multiply, (mode[indices[k]] for k, mode in uneven.items()), 1.0)
            return (change(values / (span * unit)) if change else values / span) * span**power

        if change or uneven:
            data = data.apply(changed).resident()
        data, divisor = data.within_range()
        observed: Observed = Everything(data.shape)
        gappy = data if x.summary.missing else None
        if gappy is not None:
            observed = Masked(data.apply(lambda values, _: 1.0 - np.isnan(values)).resident())
            data = data.apply(lambda values, _: np.where(np.isnan(values), 0.0, values))
        scales = tuple(mode**power * usual for mode, usual in zip(relative, typical, strict=True))
        return cls(data.resident(), observed, loss, constrained, occupied, scales, gappy, divisor)

    @property
    def identity(self) -> tuple[object, ...]:
        """What tells its checkpoints from those of another problem, such as another fold."""
        return self.x.shape, self.x.summary, self.loss, self.nonnegative, self.compression is not None

    @property
    def large(self) -> bool:
        """Whether it is too large for the hundreds of sweeps that fits from random starts take."""
        return self.x.source.nbytes > limits().task_bytes

    @property
    def at_hand(self) -> bool:
        """Whether its fits can multiply its one block for themselves, and have no passes to share."""
        return self.cells is None and len(self.x.source) == 1

    def sample(self, seed: int) -> tuple[Problem, list[np.ndarray] | None]:
        """A problem for one task, and the slices of each mode that it has, or None if it is this one.

        Its fits are the starts of those on all of the data.
        """
        x = self.x
        if not self.large:
            return self, None
        entries, rows = (x.nnz if x.sparse else x.size), sum(x.shape[:-1])
        wanted = np.clip(_ENTRIES_A_ROW * rows, *_SAMPLE_ENTRIES) * (1 if x.sparse else _DENSE_DISCOUNT)
        wanted = min(wanted, limits().task_bytes * entries / x.source.nbytes / 2)
        # Slices of the last mode go first, since the fit of all the data begins by solving for them.
        sizes = [*x.shape[:-1], min(x.shape[-1], max(_LEAST_SLICES, int(x.shape[-1] * wanted / entries)))]
        while entries * (math.prod(sizes) / x.size) > wanted and max(sizes) > 1:
            longest = int(np.argmax(sizes))
            sizes[longest] = sizes[longest] * 3 // 4
        slices = [
            np.sort(engine.generator(seed, "sample", size).choice(size, count, replace=False))
            for size, count in zip(x.shape, sizes, strict=True)
        ]

        def taken(whole: Tensor) -> Tensor:
            return Tensor.of(whole.source.collect(lambda block, wanted: block.select(wanted), slices))

        part, seen = taken(x), self.observed
        if part.nnz == 0:
            return self, None
        sample = dataclasses.replace(
            self,
            x=part,
            observed=Masked(taken(seen.mask)) if isinstance(seen, Masked) else Everything(part.shape),
            occupied=tuple(rows[kept] for rows, kept in zip(self.occupied, slices, strict=True)),
            scales=tuple(scale[kept] for scale, kept in zip(self.scales, slices, strict=True)),
            gappy=None if self.gappy is None else taken(self.gappy),
        )
        return sample, slices

    def compressed(self, rank: int, seed: int) -> Problem:
        """A quicker problem with nearly the same fits up to that rank, or else this one."""
        suits = self.loss == "gaussian" and self.gappy is None and self.at_hand
        compression = Compression.of(self.x, rank, seed) if suits else None
        return dataclasses.replace(self, compression=compression) if compression else self

    def within(self, cells: Lattice) -> Problem:
        """The same problem, seeing only those cells."""

        def only(x: Tensor) -> Tensor:
            return x.apply(lambda values, indices: values * cells.holds(indices))

        if self.large:
            return dataclasses.replace(self, x=only(self.x), observed=cells, cells=cells)
        observed = Masked(only(self.observed.mask).resident()) if isinstance(self.observed, Masked) else cells
        return dataclasses.replace(self, x=only(self.x).resident(), observed=observed)


def _mode_flags(nonnegative: bool | Sequence[bool], dims: Sequence[str]) -> list[bool]:
    given = np.asarray(nonnegative, object).tolist()
    flags = given if isinstance(given, list) else [given] * len(dims)
    if len(flags) != len(dims) or not all(flag in (True, False) for flag in flags):
        raise ConfigError(
            f"nonnegative is {nonnegative!r}, but must be True, False, or one of them for each mode: "
            f"{', '.join(dims)}."
        )
    return list(map(bool, flags))
