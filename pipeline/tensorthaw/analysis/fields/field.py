"""What lies between a field and the model of its anomalies, and the model's patterns in the field's units."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from tensorthaw.axes import Axis
from tensorthaw.formatting import short
from tensorthaw.metadata import Metadata
from tensorthaw.model import CPModel
from tensorthaw.preprocess.chain import restore
from tensorthaw.preprocess.lazy.geography import bearing, compass, curvilinear, unstacked
from tensorthaw.preprocess.lazy.scaling import Scale, Weights
from tensorthaw.preprocess.lazy.selection import Select, sub_axis
from tensorthaw.preprocess.lazy.sources import Changed, dense_source
from tensorthaw.preprocess.lazy.stacking import Stack
from tensorthaw.preprocess.transforms import Transform
from tensorthaw.tensor import Tensor

EVERYWHERE = "everywhere"
"""The name of a pattern whose map is even."""
_REGION = 0.03  # of a map's side
_EVEN = 0.85  # the squared cosine of a pattern with a constant


@dataclass(frozen=True, eq=False)
class Field:
    """`transforms` lead from the data to the anomalies, whose `axes` are the model's, with time at `time`.

    `shares` has each component's share of the anomalies' variance, and `removed` says in words what the
    transforms subtract. `method` is "orthogonal" or "cp". `grid_names` are the rows and columns of a map.
    """

    axes: tuple[Axis, ...]
    time: int
    transforms: tuple[Transform, ...]
    shares: np.ndarray
    removed: str
    method: str
    grid_names: tuple[str, ...]
    metadata: Metadata

    @property
    def units(self) -> str | None:
        units = self.metadata.attrs.get("units")
        return None if units is None else str(units)

    @property
    def weighted(self) -> bool:
        """Whether cells count by their area."""
        return any(isinstance(it, Weights) and it.area for it in self.transforms)

    @property
    def grid(self) -> tuple[Axis, ...] | None:
        """Latitude and longitude, or the rows and columns of another map."""
        named = {axis.name: axis for axis in unstacked(self.axes)}
        return tuple(named[name] for name in self.grid_names) or None

    def reordered(self, order: Sequence[int]) -> Field:
        return dataclasses.replace(self, shares=self.shares[list(order)])

    def series(self, model: CPModel) -> np.ndarray:
        """A row a slice and a column a component, with a mean square of 1. A slice without data is NaN."""
        series = np.full((len(self.axes[self.time]), model.rank), np.nan)
        series[model.occupied[self.time]] = model.loadings[self.time]
        return series * math.sqrt(len(model.occupied[self.time]))

    def pattern(self, model: CPModel, component: int) -> Tensor:
        """The anomalies when that component's series is 1, on the data's own modes and in its units."""
        columns = [np.full(len(axis), np.nan) for axis in self.axes]
        for column, slices, loadings in zip(columns, model.occupied, model.loadings, strict=True):
            column[slices] = loadings[:, component]
        columns[self.time] = model.weights[[component]] / math.sqrt(len(model.occupied[self.time]))
        time = sub_axis(self.axes[self.time], range(1))
        # A pattern is a difference, so only what multiplies is undone.
        undone = [
            it
            for it in self.transforms
            if isinstance(it, Stack | Select)
            or (isinstance(it, Scale | Weights) and time.name not in (axis.name for axis in it.axes))
        ]
        y = restore(self._at(time, reduce(np.multiply.outer, columns)), undone)
        values = y.gather([np.arange(size) for size in y.shape]).squeeze(y.mode(time.name))
        return Tensor.of(values, [axis for axis in y.axes if axis.name != time.name])

    def map(self, model: CPModel, component: int) -> np.ndarray:
        """`pattern` over the grid. Of further modes, such as depth, it is the strongest slice."""
        pattern = self.pattern(model, component)
        maps = np.moveaxis(pattern.load(), list(map(pattern.mode, self.grid_names)), [-2, -1])
        maps = maps.reshape(-1, *maps.shape[-2:])
        return np.asarray(maps[np.nansum(maps**2, axis=(1, 2)).argmax()])

    def name(self, model: CPModel, component: int) -> str:
        """Where the component is strongest, such as "0°N 130°W", or `EVERYWHERE` if its map is even."""
        modes = [k for k in range(len(self.axes)) if k != self.time]
        own = (model.loadings[k][:, component] for k in modes)
        if all(it.sum() ** 2 > _EVEN * len(it) * it @ it for it in own):
            return EVERYWHERE
        peaks: dict[Axis, int] = {}
        for k in modes:
            parts, column = unstacked([self.axes[k]]), model.rows(k, np.arange(model.shape[k]))[:, component]
            mapped = [it.name in self.grid_names for it in parts]
            peaks |= zip(parts, _peak(column.reshape(list(map(len, parts))), mapped), strict=True)
        grid = self.grid or ()
        names = {it: self._label(it, at) for it, at in peaks.items() if len(it) > 1}
        place = [names.pop(it) for it in grid if it in names]
        if curved := curvilinear(grid, self.metadata):
            cell = tuple(peaks[it] for it in curved[0])
            if np.isfinite([north := curved[1][cell], east := curved[2][cell]]).all():
                place = [bearing(north, "north"), bearing(east, "east")]
        return " ".join([*names.values(), *place])

    def _label(self, axis: Axis, at: int) -> str:
        return compass(axis, at, self.metadata) or f"{short(axis.name)} {short(axis[at])}"

    def restored(self, time: Axis, series: np.ndarray, factors: Sequence[np.ndarray]) -> Tensor:
        """The mean and the cycle at those times, plus the anomalies with those `series` and other `factors`.

        It is on the data's own modes, and nothing is computed until it is read.
        """
        factors = [*factors[: self.time], series, *factors[self.time :]]
        zeros = self._at(time, np.broadcast_to(0.0, list(map(len, factors))))
        return restore(
            zeros.derived(Changed(dense_source(zeros), partial(_product, factors))), self.transforms
        )

    def _at(self, time: Axis, values: np.ndarray) -> Tensor:
        return Tensor.of(values, [time if k == self.time else axis for k, axis in enumerate(self.axes)])


def _product(factors: Sequence[np.ndarray], _: np.ndarray, indices: Sequence[np.ndarray]) -> np.ndarray:
    *first, last = (factor[rows] for factor, rows in zip(factors, indices, strict=True))
    return np.asarray(reduce(lambda left, right: left[..., None, :] * right, first) @ last.T)


def _peak(loadings: np.ndarray, mapped: Sequence[bool]) -> list[int]:
    """On a map it is the centre of the strongest region, since the strongest cell may be some shallow bay."""
    from scipy.ndimage import gaussian_filter

    widths = [_REGION * size * on_map for size, on_map in zip(loadings.shape, mapped, strict=True)]
    strength = np.abs(gaussian_filter(loadings, widths, mode="constant")) * (loadings != 0)
    return list(map(int, np.unravel_index(strength.argmax(), strength.shape)))
