"""Selection by label or date."""

from __future__ import annotations

import bisect
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tensorthaw.axes import (
    Axis,
    Calendar,
    Labels,
    Stacked,
    Steps,
    Times,
    Windows,
    label_places,
    mode_position,
)
from tensorthaw.blocks import SparseBlock
from tensorthaw.errors import ConfigError, DataError, suggestion
from tensorthaw.formatting import short
from tensorthaw.metadata import Metadata
from tensorthaw.partition import Partition
from tensorthaw.preprocess.lazy.dates import date_keys, date_span, date_text
from tensorthaw.preprocess.lazy.geography import direction, has_degrees, to_degrees
from tensorthaw.preprocess.lazy.sources import Picked, Rearranged, dense_source
from tensorthaw.preprocess.transforms import Cells, Transform
from tensorthaw.source import Cropped, Mapped, Source
from tensorthaw.tensor import Tensor

Choice = tuple[str, str, tuple[Any, ...]]
"""A mode, and "range" or, of longitudes, "arc" with two ends; "labels" with those; or "label" with one."""
Slices = range | np.ndarray

_CLOSE = 2e-7  # relative: 0.1 in single precision is the label 0.1
_LONG_WAY = 270  # degrees: so long an arc from the greater end to the lesser is probably a box in reverse


@dataclass(frozen=True, eq=False)
class Select(Transform):
    """Keeps the slices of the `choices`. One label drops its mode, whose one slice is then in `dropped`."""

    name = "sel"
    choices: tuple[Choice, ...]
    dropped: tuple[Axis, ...] = ()

    @classmethod
    def of(cls, x: Tensor, labels: Mapping[str, Any]) -> Select:
        choices, dropped = [], []
        for mode, wanted in labels.items():
            axis = x.axes[x.mode(mode)]
            kind, values = _choice(axis, wanted)
            if (way := direction(axis.name, x.metadata)) and has_degrees(axis):
                kind, values = _in_degrees(axis, way, kind, values)
            slices = _find(axis, kind, values)
            if kind == "label" and axis.has_dates and not _is_exact(axis, values[0], slices):
                kind = "labels"  # such as a year of months
            dropped += [sub_axis(axis, slices)] if kind == "label" else []
            choices.append((axis.name, kind, values))
        if len(dropped) == x.ndim:
            raise ConfigError("The selection is of a single entry. To keep a mode, give its label in a list.")
        return cls(tuple(choices), tuple(dropped))

    def _slices(self, axes: Sequence[Axis]) -> list[Slices]:
        dims, slices = [axis.name for axis in axes], list[Slices](range(len(axis)) for axis in axes)
        for mode, kind, values in self.choices:
            k = mode_position(mode, dims)
            slices[k] = _find(axes[k], kind, values)
        return slices

    def _kept(self, axes: Sequence[Axis]) -> list[int]:
        return [k for k, axis in enumerate(axes) if axis.name not in (it.name for it in self.dropped)]

    def new_axes(self, axes: Sequence[Axis]) -> list[Axis]:
        slices = self._slices(axes)
        return [sub_axis(axes[k], slices[k]) for k in self._kept(axes)]

    def new_metadata(self, x: Tensor) -> Metadata:
        if not x.metadata.auxiliary:
            return x.metadata
        return x.metadata.take(dict(zip(x.dims, map(_as_array, self._slices(x.axes)), strict=True)))

    def apply(self, x: Tensor) -> Tensor:
        slices, kept = self._slices(x.axes), self._kept(x.axes)
        source: Source
        if x.sparse:
            source = _select_sparse(x.source, slices, kept)
        else:
            source = Rearranged(Picked(dense_source(x), list(map(_as_array, slices))), kept)
        return Tensor(source, self.new_axes(x.axes), self.new_metadata(x), x.preprocessing)

    def undo(self, y: Tensor) -> Tensor:
        """What was left out stays out. Dropped modes come back, since earlier transforms may need them."""
        if not self.dropped:
            return y
        modes = [*range(y.ndim), *[None] * len(self.dropped)]
        return y.derived(Rearranged(dense_source(y), modes), [*y.axes, *self.dropped])

    def undo_cells(self, values: np.ndarray, cells: Cells) -> tuple[np.ndarray, Cells]:
        return values, cells | {axis.name: (axis, np.zeros(values.shape, np.int64)) for axis in self.dropped}

    def for_new(self, x: Tensor, mode: str) -> Transform:
        """New data may have been selected already, and so lack a dropped mode."""
        choices = (it for it in self.choices if it[0] != mode and (it[0] in x.dims or it[1] != "label"))
        return dataclasses.replace(self, choices=tuple(choices))


def _choice(axis: Axis, wanted: Any) -> tuple[str, tuple[Any, ...]]:
    if isinstance(axis, Stacked):
        raise ConfigError(f'"{axis.name}" is stacked. Select from its modes before they are stacked.')
    plain = partial(_plain, axis)
    if isinstance(wanted, slice):
        if wanted.step is not None:
            raise ConfigError(f'A range of "{axis.name}" is of labels, and takes no step. List the labels.')
        return "range", (plain(wanted.start), plain(wanted.stop))
    wanted = wanted.to_numpy()[()] if hasattr(wanted, "dims") else wanted
    if isinstance(wanted, str) or not isinstance(wanted, Iterable):
        return "label", (plain(wanted),)
    if (flags := np.asarray(wanted)).dtype == bool and flags.shape == (len(axis),):
        wanted = axis.take(np.flatnonzero(flags))
    return "labels", tuple(map(plain, wanted))


def _plain(axis: Axis, label: Any) -> Any:
    """A label as a JSON value."""
    if label is None:
        return None
    if axis.has_dates:
        return date_text(label)
    if isinstance(label, np.timedelta64):
        return str(label)
    label = label.item() if isinstance(label, np.generic) else label
    return label if isinstance(label, int | float) else str(label)


def _in_degrees(axis: Axis, way: str, kind: str, values: Sequence[Any]) -> tuple[str, tuple[Any, ...]]:
    """Longitudes may be given from 0 to 360 or from -180 to 180, whichever the mode has."""
    values = tuple(to_degrees(it, way) for it in values)
    if way == "north" or None in values:
        return kind, values
    degrees, labels = [sum(_span(axis, it)) / 2 for it in values], axis[:].astype(float)
    if kind != "range":
        nearest = (np.abs((labels - it + 180) % 360 - 180) for it in degrees)
        return kind, tuple(
            axis[off.argmin()].item() if it not in labels and off.min() < 360 * _CLOSE else given
            for given, it, off in zip(values, degrees, nearest, strict=True)
        )
    west, east = sorted(degrees) if axis.ordered and labels[0] > labels[-1] else degrees
    if min(abs(west), abs(east)) > 360 or not np.isfinite(degrees).all():
        return kind, values
    if west > east and (east - west) % 360 > _LONG_WAY:
        raise DataError(
            f'A range of "{axis.name}" runs eastwards, so {west:g} to {east:g} would go nearly round the '
            f"globe. Give the western end first: {east:g} to {west:g}. For the long way round, give "
            f"{west:g} to {east + 360:g}."
        )
    return "arc", (west, east)


def _find_arc(axis: Axis, west: float, east: float) -> np.ndarray:
    """From `west` eastwards. Where that crosses the end of the mode, neighbours stay neighbours."""
    room, width = 360 * _CLOSE, east - west if west <= east else (east - west) % 360
    offsets = (axis[:].astype(float) - west + room) % 360
    inside = np.flatnonzero(offsets <= width + 2 * room)
    if np.all(np.diff(inside) == 1) or not axis.ordered:
        return inside
    return inside[np.argsort(offsets[inside] * (1 if axis[0] < axis[-1] else -1), kind="stable")]


def _is_exact(axis: Axis, date: str, slices: Slices) -> bool:
    """Whether a date names one slice, and no longer a time than a day."""
    return len(slices) == 1 and len(date) >= len("2015-06-30")


def _find(axis: Axis, kind: str, values: Sequence[Any]) -> Slices:
    between = {"range": _find_range, "arc": _find_arc}.get(kind)
    slices = between(axis, *values) if between else find_labels(axis, values)
    if not len(slices):
        ends = " to ".join("..." if it is None else short(it) for it in values)
        asked = f"has nothing from {ends}" if between else "was given no label"
        raise DataError(f'The selection is empty: "{axis.name}" {asked}. {_extent(axis)}')
    return slices


def _extent(axis: Axis) -> str:
    first, last = (short(it).removesuffix(".000000").removesuffix("T00:00:00") for it in axis[[0, -1]])
    return f"Its labels run from {first} to {last}."


def _keys(axis: Axis, slices: np.ndarray) -> np.ndarray:
    """Numbers that sort as the labels do. Text sorts as the mode has it."""
    if axis.has_dates:
        return date_keys(axis, slices)
    labels = axis.take(slices)
    if labels.dtype.kind == "m":
        return labels / np.timedelta64(1, "s")
    return labels if labels.dtype.kind in "iuf" else slices


def _span(axis: Axis, label: Any) -> tuple[Any, Any]:
    """The least and the greatest key that a label stands for."""
    if axis.has_dates:
        first, after = date_span(label, axis)
        return first, after - 1
    if (kind := axis[:1].dtype.kind) not in "iufm":
        [at] = find_labels(axis, [label])
        return at, at
    try:
        if kind == "m":
            import pandas as pd

            return (pd.Timedelta(str(label)).total_seconds(),) * 2
        number = label if isinstance(label, int) else float(label)
    except (TypeError, ValueError):
        like = 'durations, such as "6h"' if kind == "m" else "numbers"
        raise ConfigError(f'The labels of "{axis.name}" are {like}, and {label!r} is not one.') from None
    room = _CLOSE * abs(number) if axis[:1].dtype == np.float32 else 1e-12 * abs(number) * (kind == "f")
    return (number - room, number + room) if room and np.isfinite(room) else (number, number)


def _find_range(axis: Axis, start: Any, stop: Any) -> Slices:
    """Both ends count. A mode that descends takes them in either order."""
    low, high = (None if it is None else _span(axis, it) for it in (start, stop))
    first, last = _keys(axis, np.array([0, len(axis) - 1]))
    if first > last and axis.ordered and low and high and low > high:
        low, high = high, low
    return _between(axis, low[0] if low else -np.inf, high[1] if high else np.inf)


def _between(axis: Axis, least: Any, most: Any) -> Slices:
    if isinstance(axis, Calendar) or (isinstance(axis, Steps) and axis.step > 0):  # may be too long to list

        def key(at: int) -> Any:
            return _keys(axis, np.array([at]))[0]

        every = range(len(axis))
        return every[bisect.bisect_left(every, least, key=key) : bisect.bisect_right(every, most, key=key)]
    keys = _keys(axis, np.arange(len(axis)))
    return np.flatnonzero((keys >= least) & (keys <= most))


def find_labels(axis: Axis, labels: Sequence[Any] | np.ndarray) -> np.ndarray:
    """The slices of those labels, in their order. A date has all the slices that it covers."""
    if not axis.has_dates and axis[:1].dtype.kind not in "iufm":
        known = axis[:].astype(str)
        places = label_places(known, np.array([str(it) for it in labels], str))
        for at in np.flatnonzero(places < 0)[:1]:
            near = suggestion(labels[at], known[:10_000].tolist())
            raise DataError(f'"{axis.name}" has no label "{short(labels[at])}".{near}')
        return places
    spans = [_span(axis, _plain(axis, label)) for label in labels]
    found: list[Slices]
    if isinstance(axis, Calendar | Steps):
        found = [_between(axis, *span) for span in spans]
    else:
        keys = _keys(axis, np.arange(len(axis)))
        keys = keys.astype(float) if keys.dtype.kind == "f" else keys
        order = np.argsort(keys, kind="stable")
        keys = keys[order]
        found = [np.sort(order[keys.searchsorted(a) : keys.searchsorted(b, "right")]) for a, b in spans]
    for label, slices in zip(labels, found, strict=True):
        if not len(slices):
            raise DataError(f'The selection is empty: "{axis.name}" has no {short(label)}. {_extent(axis)}')
    return np.concatenate([np.zeros(0, np.int64), *map(_as_array, found)])


def labelled_axis(like: Axis, labels: np.ndarray) -> Axis:
    """An axis of other labels, with the name and the calendar of `like`."""
    if isinstance(like, Times):
        dates = like.has_dates and labels.dtype.kind == "O"
        return Times(
            like.name, np.array(list(map(date_text, labels)), object) if dates else labels, like.calendar
        )
    return Labels(like.name, labels)


def sub_axis(axis: Axis, slices: Slices) -> Axis:
    """The axis of those slices. A run of a regular axis stays regular."""
    if len(slices) == len(axis) and isinstance(slices, range):
        return axis
    if isinstance(slices, range) or np.all(np.diff(slices) == 1):
        first = int(slices[0])
        if isinstance(axis, Calendar) or type(axis) is Steps:
            return dataclasses.replace(axis, first=axis.first + first, size=len(slices))
        if isinstance(axis, Windows):
            edges = axis.partition.edges[first : first + len(slices) + 1]
            return sub_axis(axis.base, range(edges[0], edges[-1])).coarsen(Partition(edges - edges[0]))
    return labelled_axis(getattr(axis, "base", axis), axis.take(_as_array(slices)))


def _as_array(slices: Slices) -> np.ndarray:
    return np.arange(slices.start, slices.stop) if isinstance(slices, range) else slices


def _select_sparse(source: Source, slices: list[Slices], kept: list[int]) -> Source:
    if isinstance(last := slices[-1], range):  # blocks outside it are then never read
        source, slices = Cropped(source, last.start, last.stop), [*slices[:-1], range(len(last))]
    if any(not isinstance(it, range) and len(np.unique(it)) < len(it) for it in slices):
        raise ConfigError("A selection from a sparse tensor can't list a label twice.")
    shape = tuple(len(slices[k]) for k in kept)
    selected = Mapped(source, partial(_select_entries, slices, kept, shape), shape)
    if not isinstance(last, range) or kept[-1] != len(slices) - 1:
        selected.spans = None
    return selected


def _select_entries(
    slices: list[Slices], kept: list[int], shape: tuple[int, ...], block: SparseBlock
) -> SparseBlock:
    coords, inside = np.empty_like(block.coords), np.ones(len(block.values), bool)
    for k, (at, wanted) in enumerate(zip(block.coords, slices, strict=True)):
        if isinstance(wanted, range):
            coords[k] = at - wanted.start
            inside &= (coords[k] >= 0) & (coords[k] < len(wanted))
        else:
            order = np.argsort(wanted)
            coords[k] = order.take(np.searchsorted(wanted[order], at), mode="clip")
            inside &= wanted[coords[k]] == at
    return SparseBlock.of(coords[kept][:, inside], block.values[inside], shape)
