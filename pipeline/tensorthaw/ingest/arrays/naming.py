"""Names and labels that the user gives to the modes of an array, such as a .npy file, that has none."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from tensorthaw.axes import Axis, mode_position
from tensorthaw.errors import ConfigError
from tensorthaw.ingest.arrays.coordinates import axis_of
from tensorthaw.ingest.arrays.variables import Variable
from tensorthaw.tensor import Tensor


def named(x: Tensor, dims: str | Sequence[str] | None, coords: Mapping[str, Any] | None) -> Tensor:
    """`x` with its modes called `dims`, and with the labels that `coords` has under those names."""
    if dims is None and not coords:
        return x
    if x.preprocessing:
        raise ConfigError(f"{x} has been preprocessed. Give dims and coords before that.")
    names = list(
        x.dims if dims is None else map(str.strip, dims.split(",")) if isinstance(dims, str) else dims
    )
    if not len(names) == len(set(names)) == x.ndim or not all(isinstance(it, str) and it for it in names):
        raise ConfigError(f"dims is {names}, but needs a name of its own for each mode of {x}.")
    axes, new = (
        [replace(it, name=name) for it, name in zip(x.axes, names, strict=True)],
        dict(zip(x.dims, names, strict=True)),
    )
    for name, labels in (coords or {}).items():
        k = mode_position(name, names)
        axes[k] = _labelled(names[k], x.shape[k], labels)
    metadata = replace(
        x.metadata,
        coord_attrs={new.get(name, name): it for name, it in x.metadata.coord_attrs.items()},
        auxiliary={
            name: ([new.get(dim, dim) for dim in over], values)
            for name, (over, values) in x.metadata.auxiliary.items()
        },
    )
    return Tensor(x.source, axes, metadata)


def _labelled(name: str, size: int, labels: Any) -> Axis:
    if isinstance(labels, str) and ".." in labels:
        values = _evenly_spaced(name, size, *map(str.strip, labels.split("..", 1)))
    else:
        values = _typed(np.atleast_1d(labels))
    if values.shape != (size,):
        raise ConfigError(f'coords has {values.size:,} labels for "{name}", which has {size:,} slices.')
    return axis_of(name, Variable((name,), (size,), values.dtype, {}, lambda: values), "coords")


def _typed(labels: np.ndarray) -> np.ndarray:
    """Text that is all numbers or all ISO 8601 dates, as those. Leading zeros make it a code."""
    if labels.dtype.kind != "U":
        return labels
    if any(re.fullmatch(r"0\d+", it) for it in labels.flat):
        return labels.astype(object)
    for kind in (np.int64, np.float64, "M8"):
        with suppress(ValueError, OverflowError):
            return labels.astype(kind).astype("M8[us]" if kind == "M8" else kind)
    return labels.astype(object)


def _evenly_spaced(name: str, size: int, first: str, last: str) -> np.ndarray:
    """Dates step by a whole number of the units that they are written in, so "2001-01" is of months."""
    ends, steps = _typed(np.array([first, last])), max(size - 1, 1)
    if ends.dtype.kind == "O" or not np.isfinite(ends).all() or (ends[0] == ends[1]) != (size == 1):
        raise ConfigError(
            f'coords has {first}..{last} for "{name}", but a range needs two different numbers or dates, '
            "as in 250..450 or 2001-01..2010-12."
        )
    ends = np.array([first, last], "M8") if ends.dtype.kind == "M" else ends
    if ends.dtype.kind != "f" and not (span := np.diff(ends).astype(np.int64)[0]) % steps:
        values = ends[0] + np.arange(size) * (span // steps)
        return np.asarray(values.astype("M8[us]") if ends.dtype.kind == "M" else values)
    if ends.dtype.kind == "M":
        raise ConfigError(
            f'"{name}" has {size:,} slices, which don\'t step evenly from {first} to {last}. Write both ends '
            "as finely as a step, such as 2001-01 for months or 2001-01-01T00 for hours."
        )
    return np.linspace(ends[0], ends[1], size).round(10)
