"""What lies between a field and the model of its anomalies, and the model's patterns in the field's units."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from tensorthaw.axes import Axis
from tensorthaw.formatting import short
from tensorthaw.metadata import Metadata
from tensorthaw.model import CPModel
from tensorthaw.preprocess.chain import restore
from tensorthaw.preprocess.lazy.geography import compass, unstacked
from tensorthaw.preprocess.lazy.scaling import Scale, Weights
from tensorthaw.preprocess.lazy.selection import Select, sub_axis
from tensorthaw.preprocess.lazy.stacking import Stack
from tensorthaw.preprocess.transforms import Transform
from tensorthaw.tensor import Tensor

_REGION = 0.03  # of a map's side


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
        """Where the component is strongest, such as "0°N 130°W"."""
        names = []
        for k, axis in enumerate(self.axes):
            if k != self.time:
                parts, column = unstacked([axis]), model.rows(k, np.arange(len(axis)))[:, component]
                peak = _peak(
                    column.reshape(list(map(len, parts))), [it.name in self.grid_names for it in parts]
                )
                names += [
                    compass(part, at) or f"{short(part.name)} {short(part[at])}"
                    for part, at in zip(parts, peak, strict=True)
                    if len(part) > 1
                ]
        return " ".join(names)

    def baseline(self, time: Axis) -> Tensor:
        """The mean and the cycle at those times, on the data's own modes. Nothing is computed until read."""
        shape = [len(time) if k == self.time else len(axis) for k, axis in enumerate(self.axes)]
        return restore(self._at(time, np.broadcast_to(0.0, shape)), self.transforms)

    def _at(self, time: Axis, values: np.ndarray) -> Tensor:
        return Tensor.of(values, [time if k == self.time else axis for k, axis in enumerate(self.axes)])


def _peak(loadings: np.ndarray, mapped: Sequence[bool]) -> list[int]:
    """On a map it is the centre of the strongest region, since the strongest cell may be some shallow bay."""
    from scipy.ndimage import gaussian_filter

    widths = [_REGION * size * on_map for size, on_map in zip(loadings.shape, mapped, strict=True)]
    strength = np.abs(gaussian_filter(loadings, widths, mode="constant")) * (loadings != 0)
    return list(map(int, np.unravel_index(strength.argmax(), strength.shape)))
