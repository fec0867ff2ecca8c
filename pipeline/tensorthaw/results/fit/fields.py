"""A field's patterns, series and baseline as labelled arrays."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorthaw.analysis.clock import Clock
from tensorthaw.analysis.course import TimeCourse
from tensorthaw.analysis.fields.field import Field
from tensorthaw.analysis.outcome import Analysis
from tensorthaw.axes import Axis, Calendar, Stacked, Steps
from tensorthaw.errors import ConfigError, one_of
from tensorthaw.model import CPModel
from tensorthaw.partition import Partition
from tensorthaw.preprocess.lazy.geography import unstacked
from tensorthaw.preprocess.lazy.selection import labelled_axis
from tensorthaw.preprocess.lazy.sources import dense_source
from tensorthaw.preprocess.lazy.statistics import means

if TYPE_CHECKING:
    import xarray as xr

_LASTING = 12  # slices


def labelled_pattern(field: Field, model: CPModel, component: int) -> xr.DataArray:
    """The pattern at that position in the model, with its units and its share of the variance."""
    pattern = field.pattern(model, component)
    about = {"component": model.numbers[component], "share": float(field.shares[component])}
    metadata = dataclasses.replace(field.metadata, name="pattern", attrs=about | _units(field))
    return metadata.label(pattern.load(), pattern.axes)


def _units(field: Field) -> dict[str, Any]:
    return {"units": field.units} if field.units else {}


def expected_field(
    analysis: Analysis, clock: Clock, edges: np.ndarray, times: Any, by: Sequence[Any]
) -> xr.DataArray:
    """The mean, the cycles and the patterns' levels in each window, of which the nearest goes on.

    They are averaged between each two `edges`, in slices, and over the cells that `by` doesn't keep.
    `times` is the index of the steps. `by` may name a stacked mode, or any of its parts.
    """
    import xarray as xr

    field, course = analysis.field, analysis.course
    assert field
    assert course
    time, others = field.axes[field.time], [*field.axes[: field.time], *field.axes[field.time + 1 :]]
    parts = {axis.name: [it.name for it in unstacked([axis])] for axis in (*others, *unstacked(others))}
    names = [one_of("mode", str(name), parts) for name in by]
    wanted = [time.name, *(part for name in names for part in parts[name])]
    if len(set(wanted)) < len(wanted):
        raise ConfigError(f"by is {by!r}, which names a mode twice.")
    slices = np.arange(np.floor(edges[0]), np.ceil(edges[-1]) + 1).astype(np.int64)
    if isinstance(time, Calendar | Steps):
        time = dataclasses.replace(time, first=time.first + int(slices[0]), size=len(slices) - 1)
    else:
        starts = clock.starts(slices[:-1])
        time = labelled_axis(time, (starts * 1e6).astype("m8[us]") if time[:1].dtype.kind == "m" else starts)
    baseline = field.restored(time, _levels(course, slices[:-1]), analysis.factors)
    kept = sorted(map(baseline.mode, wanted))
    values = means(dense_source(baseline), kept).transpose([kept.index(baseline.mode(it)) for it in wanted])
    cuts = np.union1d(edges, slices[1:-1])
    shape = (-1, *[1] * (values.ndim - 1))
    pieces = values[np.floor(cuts[:-1]).astype(np.int64) - slices[0]] * np.diff(cuts).reshape(shape)
    values = np.add.reduceat(pieces, np.searchsorted(cuts, edges[:-1])) / np.diff(edges).reshape(shape)
    coords = {times.name: times} | {name: baseline.axes[baseline.mode(name)][:] for name in wanted[1:]}
    array = xr.DataArray(values, coords, list(coords), "expected", _units(field))
    return array.stack({name: parts[name] for name in names if parts[name] != [name]}).transpose(
        times.name, *names
    )


def _levels(course: TimeCourse, slices: np.ndarray) -> np.ndarray:
    """The patterns' levels in those slices. A brief window is weather, and counts with the one before."""
    windows = course.windows.partition
    lasting = np.flatnonzero(windows.lengths >= min(_LASTING, windows.size / 4))
    firsts = np.append(0, lasting[1:])
    merged = Partition(np.append(windows.edges[firsts], windows.size))
    levels = np.add.reduceat(course.activity * windows.lengths[:, None], firsts) / merged.lengths[:, None]
    return np.asarray(levels[merged.window_of(slices.clip(0, windows.size - 1))])


def part_loadings(stacked: Stacked, name: str, rows: np.ndarray) -> tuple[Axis, np.ndarray]:
    """One of a stacked mode's parts, and for each column of `rows` the profile along it that fits it best."""
    parts = unstacked([stacked])
    at = [it.name for it in parts].index(name)
    profiles = []
    for column in rows.T:
        unfolded = np.moveaxis(column.reshape(list(map(len, parts))), at, 0).reshape(len(parts[at]), -1)
        profile = np.linalg.svd(unfolded, full_matrices=False)[0][:, 0] * unfolded.any(axis=1)
        profiles.append(profile * (1 if profile @ unfolded.sum(axis=1) >= 0 else -1))
    return parts[at], np.array(profiles).T
