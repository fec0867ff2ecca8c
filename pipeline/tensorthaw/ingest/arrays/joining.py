"""Several files as one tensor. Their coordinates say where each belongs, and their names say nothing."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorthaw.axes import Axis, Labels, Steps, Times, calendars, label_places
from tensorthaw.dense_source import DenseSource
from tensorthaw.errors import DataError
from tensorthaw.ingest.arrays.coordinates import date_axis
from tensorthaw.ingest.arrays.file_tensor import FileTensor
from tensorthaw.metadata import Metadata
from tensorthaw.store.dense.joined import Joined
from tensorthaw.tensor import Tensor

_GAP = 1.5
"""Of the usual step. Months differ by a tenth, and one slice that is missing doubles the step."""
_LISTED_GAPS = 5


@dataclass(frozen=True, eq=False)
class _Extent:
    """The labels along one mode that some files share. `keys` are the known ones, as numbers if possible."""

    axis: Axis
    keys: np.ndarray
    file: str

    @property
    def ends(self) -> list[str]:
        known = self.axis.known if isinstance(self.axis, Times) and len(self.keys) else [0, -1]
        labels = self.axis[[known[0], known[-1]]]
        return list(map(str, np.datetime_as_string(labels, "auto") if labels.dtype.kind == "M" else labels))

    def __str__(self) -> str:
        return f"{self.file} ({' to '.join(dict.fromkeys(self.ends))})"


def join(parts: Sequence[FileTensor], allow_gaps: bool) -> Tensor:
    """The parts side by side along the modes in which their labels differ."""
    sources = [part.tensor.source for part in parts]
    dense = [source for source in sources if isinstance(source, DenseSource)]
    for part in parts:
        if not isinstance(part.tensor.source, DenseSource) or part.variable is None:
            raise DataError(
                f"{part.name} can't be joined to other files, since it is no dense array with coordinates. "
                "Open it alone."
            )
    _check_same(parts, "variables", lambda part: part.variable, "Give the files of one of them.")
    _check_same(parts, "dimensions", lambda part: part.tensor.dims, "Give them the same, in one order.")
    _check_same([it for it in parts if it.units], "units", lambda part: part.units, "Convert one of them.")
    files = [part.name for part in parts]
    modes = [_cut([part.tensor.axes[k] for part in parts], files) for k in range(parts[0].tensor.ndim)]
    cut = {pieces[0].axis.name for pieces, _ in modes if pieces[1:]}
    shared = [key for key in parts[0].scalars if all(key in part.scalars for part in parts)]
    scalars = [_cut([part.scalars[key] for part in parts], files) for key in shared]
    if cut:
        _check_other_coordinates(parts, cut, [pieces for pieces, _ in scalars])
    else:
        # Scalars that change together, such as a forecast's time and its lead, are one mode: time, if any is.
        changing = [it for it in scalars if len(it[0]) > 1]
        if math.prod(len(pieces) for pieces, _ in changing) > len(parts):
            changing = [max(changing, key=lambda it: (len(it[0]), it[0][0].axis.has_dates))]
        modes = changing + modes

    owners: dict[tuple[int, ...], int] = {}
    for number, position in enumerate(zip(*(places for _, places in modes), strict=True)):
        if (other := owners.setdefault(position, number)) != number:
            raise DataError(
                f"{files[other]} and {files[number]} overlap: {_describe(modes, position)}. Leave one out, "
                "or give them coordinates that tell them apart."
            )
    for position in itertools.product(*(range(len(pieces)) for pieces, _ in modes)):
        if position not in owners:
            raise DataError(
                f"The files leave a gap: none has {_describe(modes, position, files=True)}. Add that file, "
                "or give files on one grid."
            )
    for pieces, _ in modes if not allow_gaps else ():
        _check_gaps(pieces)
    edges = [np.cumsum([0, *(len(piece.axis) for piece in pieces)]) for pieces, _ in modes]
    source = Joined({position: dense[number] for position, number in owners.items()}, edges)
    axes = [_concatenate([piece.axis for piece in pieces]) for pieces, _ in modes]
    return Tensor(source, axes, _common_metadata([part.tensor.metadata for part in parts], cut))


def _common_metadata(parts: Sequence[Metadata], cut: set[str]) -> Metadata:
    """The first file's, with the attributes and other coordinates in which all agree."""
    first = parts[0]
    attrs = {key: it for key, it in first.attrs.items() if all(own.attrs.get(key, it) == it for own in parts)}
    auxiliary = {
        key: (dims, values)
        for key, (dims, values) in first.auxiliary.items()
        if cut.isdisjoint(dims) and (dims or all(own.auxiliary.get(key) == (dims, values) for own in parts))
    }
    return Metadata(first.name, attrs, first.coord_attrs, auxiliary)


def _check_same(
    parts: Sequence[FileTensor], what: str, value: Callable[[FileTensor], Any], advice: str
) -> None:
    for first, second in itertools.pairwise(parts):
        if value(first) != value(second):
            raise DataError(
                f"{first.name} and {second.name} can't be joined, since their {what} differ: "
                f"{value(first)!r} and {value(second)!r}. {advice}"
            )


def _check_other_coordinates(
    parts: Sequence[FileTensor], cut: set[str], scalars: Sequence[list[_Extent]]
) -> None:
    """Files that are joined along the modes `cut` agree in the coordinates that don't run along those.

    A time, such as that at which a forecast was made, may differ.
    """
    differing = [
        (it[0].axis.name, str(it[0]), str(it[1])) for it in scalars if it[1:] and not it[0].axis.has_dates
    ]
    for first, second in itertools.pairwise(parts):
        differing += [
            (key, first.name, second.name)
            for key, found in first.auxiliary.items()
            if cut.isdisjoint(found[0]) and second.auxiliary.get(key, found) != found
        ]
    for key, one, other in differing:
        raise DataError(
            f'{one} and {other} can\'t be joined, since their coordinate "{key}" differs. Open them apart.'
        )


def _describe(
    modes: Sequence[tuple[list[_Extent], list[int]]], position: Sequence[int], files: bool = False
) -> str:
    chosen = [(pieces[k], len(pieces)) for (pieces, _), k in zip(modes, position, strict=True)]
    if files:
        return " with ".join(f'the "{it.axis.name}" of {it}' for it, count in chosen if count > 1)
    return "both have " + ", ".join(f'"{it.axis.name}" from {" to ".join(it.ends)}' for it, _ in chosen)


def _kind(axis: Axis) -> str:
    """What must agree for labels to be compared."""
    if isinstance(axis, Steps):
        return f"{len(axis):,} slices without a coordinate"
    if axis.has_dates:
        calendar = getattr(axis, "calendar", "standard").replace(calendars.GREGORIAN, "standard")
        return f"dates of the {calendar} calendar"
    return {"m": "durations", **dict.fromkeys("iuf", "numbers")}.get(axis[:1].dtype.kind, "text")


def _calendar(axes: Sequence[Axis]) -> str:
    """Of dates of one kind. The standard calendar is named only where it has Julian dates."""
    return next(
        (it for axis in axes if (it := getattr(axis, "calendar", None)) not in (None, calendars.GREGORIAN)),
        calendars.GREGORIAN,
    )


def _keys(axes: Sequence[Axis]) -> list[np.ndarray]:
    labels = [axis[:] for axis in axes]
    if axes[0].has_dates:
        calendar = _calendar(axes)
        counts = [calendars.from_labels(each, calendar) for each in labels]
        return [each[each != calendars.NO_DATE] for each in counts]
    if labels[0].dtype.kind == "m":
        return [each.astype("m8[us]").view(np.int64) for each in labels]
    if labels[0].dtype.kind not in "iuf":
        return [each.astype(str) for each in labels]
    # One grid may be saved in single precision in one file, and in double in the next.
    types = {each.dtype for each in labels}
    dtype = np.float32 if np.dtype(np.float32) in types else np.result_type(np.int64, *types)
    return [each[~np.isnan(each)].astype(dtype) for each in labels]


def _cut(axes: Sequence[Axis], files: Sequence[str]) -> tuple[list[_Extent], list[int]]:
    """The distinct pieces of one mode in their order, and which of them each file has."""
    for axis, file in zip(axes, files, strict=True):
        if _kind(axis) != _kind(axes[0]):
            raise DataError(
                f'{files[0]} and {file} can\'t be joined: "{axis.name}" has {_kind(axes[0])} in one, and '
                f"{_kind(axis)} in the other. Give them coordinates of one kind."
            )
    distinct: dict[Any, _Extent] = {}
    own = [
        distinct.setdefault((len(axis), *keys.tolist()), _Extent(axis, keys, file))
        for axis, keys, file in zip(axes, _keys(axes), files, strict=True)
    ]
    pieces = _in_order(list(distinct.values())) if len(distinct) > 1 else own[:1]
    places = {piece: k for k, piece in enumerate(pieces)}
    return pieces, [places[piece] for piece in own]


def _in_order(pieces: list[_Extent]) -> list[_Extent]:
    """Sorted the way that their own labels run. They must not overlap."""
    for piece in pieces:
        if not len(piece.keys):
            raise DataError(f'{piece.file}: all of "{piece.axis.name}" is missing. Leave the file out.')
    pieces = sorted(pieces, key=lambda piece: np.sort(piece.keys)[0])
    if pieces[0].keys.dtype.kind == "U":
        keys = np.concatenate([piece.keys for piece in pieces])
        owners = np.repeat(np.arange(len(pieces)), [len(piece.keys) for piece in pieces])
        pairs = zip(owners[label_places(keys, keys)], owners, strict=True)
        clashes = [(pieces[first], pieces[second]) for first, second in pairs if first != second]
    else:
        clashes = [(a, b) for a, b in itertools.pairwise(pieces) if b.keys.min() <= a.keys.max()]
    for first, second in clashes:
        raise DataError(
            f'{first} and {second} overlap in "{first.axis.name}", without having the same labels there. '
            "Leave one out, or cut it so that each label is in one file."
        )
    runs = [piece.keys[0] > piece.keys[-1] for piece in pieces if len(piece.keys) > 1]
    return pieces[::-1] if runs and all(runs) and pieces[0].axis.ordered else pieces


def _check_gaps(pieces: list[_Extent]) -> None:
    """A gap is a step between two files that is longer than those within files.

    Numbers other than time have gaps only if they are evenly spaced: pressure levels and ids are not.
    """
    if len(pieces) == 1 or pieces[0].keys.dtype.kind == "U":
        return
    within = np.abs(np.concatenate([np.diff(piece.keys) for piece in pieces]))
    pairs = list(itertools.pairwise(pieces))
    # A slice whose time is missing may be the one between two files.
    between = [
        abs(b.keys[0] - a.keys[-1]) / (1 + _missing_times(a, -1) + _missing_times(b, 0)) for a, b in pairs
    ]
    if not pieces[0].axis.is_time and not (len(within) and np.allclose(within, within[0], 0.01, 0)):
        return
    usual = np.quantile(within, 0.9, method="higher") if len(within) else min(between)
    gaps = [
        f"between {a.ends[1]} in {a.file} and {b.ends[0]} in {b.file}"
        for (a, b), step in zip(pairs, between, strict=True)
        if step > _GAP * usual
    ]
    if gaps:
        more = f"; and {len(gaps) - _LISTED_GAPS:,} more" if len(gaps) > _LISTED_GAPS else ""
        raise DataError(
            f'The files leave a gap in "{pieces[0].axis.name}": {"; ".join(gaps[:_LISTED_GAPS])}{more}. Add '
            "what is missing, or set allow_gaps to join them as they are."
        )


def _missing_times(piece: _Extent, end: int) -> int:
    """How many slices at that end, 0 or -1, have no time."""
    axis = piece.axis
    return abs(int(axis.known[end]) - end % len(axis)) if isinstance(axis, Times) else 0


def _concatenate(axes: Sequence[Axis]) -> Axis:
    first, calendar = axes[0], _calendar(axes)
    if len(axes) == 1:
        return first
    labels = [axis[:] for axis in axes]
    if not first.has_dates:
        values = np.concatenate(labels)
        return Times(first.name, values, "none") if isinstance(first, Times) else Labels(first.name, values)
    if all(each.dtype.kind == "M" for each in labels):
        return date_axis(first.name, np.concatenate(labels), calendar, getattr(first, "timezone", None))
    counts = np.concatenate([calendars.from_labels(each, calendar) for each in labels])
    return date_axis(first.name, calendars.to_labels(counts, calendar), calendar)
