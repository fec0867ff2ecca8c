"""Renumbering a tensor of new events into a fit's labels and slices of time."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorthaw.analysis.clock import Clock
from tensorthaw.axes import Axis, Calendar, Labels, Steps, Windows, label_places
from tensorthaw.blocks import SparseBlock
from tensorthaw.errors import DataError
from tensorthaw.ingest.parsing.labels import without_point
from tensorthaw.partition import Partition
from tensorthaw.results.intake import Intake, LabelWeights
from tensorthaw.source import Source
from tensorthaw.store.events.names import named
from tensorthaw.store.events.read import OTHER
from tensorthaw.tensor import Tensor


@dataclass(frozen=True, eq=False)
class Renumbering:
    """From a tensor's entries to those of a tensor of `shape`, whose modes are its modes `order`.

    `places` has, for each mode but time, where each slice goes. Time is last, if there are more modes than
    `places`, and its slices move by `shift`. Entries go if they leave the shape, or are below the `floor`.
    """

    order: tuple[int, ...]
    places: tuple[np.ndarray, ...]
    shift: int
    shape: tuple[int, ...]
    floor: float | None
    sort: bool = True
    """Without it, a block's entries stay in their order, which is then by time alone. None may go."""
    weights: tuple[tuple[int, np.ndarray], ...] = ()
    """Modes of the tensor, each with the factor of its slices' values. Entries go if theirs is 0."""

    def entries(self, coords: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The entries' new coordinates and values, and which of them stay."""
        moved = np.empty((len(self.order), len(values)), np.int64)
        for row, mode, places in zip(moved, self.order, self.places, strict=False):
            places.take(coords[mode], out=row, mode="clip")
        kept = np.ones(len(values), bool) if self.floor is None else values > self.floor
        for mode, factors in self.weights:
            values = values * factors[coords[mode]]
            kept &= values != 0
        if len(self.order) > len(self.places):
            np.add(coords[self.order[-1]], self.shift, out=moved[-1])
            kept &= (moved[-1] >= 0) & (moved[-1] < self.shape[-1])
        return moved, values, kept

    @property
    def keeps_values(self) -> bool:
        return self.floor is None and not self.weights

    @cached_property
    def _keeps_order(self) -> bool:
        """Whether only time moves, as in the store that the fit was made from."""
        same = all(np.array_equal(places, np.arange(len(places))) for places in self.places)
        return same and self.keeps_values and self.order == tuple(range(len(self.places) + 1))

    def block(self, block: SparseBlock) -> SparseBlock:
        if self._keeps_order:
            block = block.between(-self.shift, self.shape[-1] - self.shift)
            coords = block.coords.copy() if self.shift else block.coords
            if self.shift:
                coords[-1] += self.shift
            return SparseBlock(coords, block.values, self.shape)
        coords, values, kept = self.entries(block.coords, block.values)
        if not self.sort:
            return SparseBlock(coords, values, self.shape)
        if kept.all():
            return SparseBlock.of(coords, values, self.shape)
        return SparseBlock.of(np.compress(kept, coords, axis=1), values[kept], self.shape)


class Renumbered(Source):
    """A source's blocks, renumbered as they are read. Blocks outside the period are never read."""

    sparse = True

    def __init__(self, base: Source, renumbering: Renumbering) -> None:
        self._base, self._renumbering = base, renumbering
        self.shape, self._blocks = renumbering.shape, list(range(len(base)))
        if base.spans is not None and renumbering.order[len(renumbering.places) :] == (len(base.shape) - 1,):
            spans = np.clip(base.spans + renumbering.shift, 0, self.shape[-1])
            self._blocks = np.flatnonzero(np.diff(spans)).tolist() or [0]
            self.spans = np.array([0, *spans[self._blocks[1:]], self.shape[-1]])
        self.nbytes = base.nbytes * len(self._blocks) // len(base)

    def __len__(self) -> int:
        return len(self._blocks)

    def read(self, index: int) -> SparseBlock:
        return self._renumbering.block(self._base.read(self._blocks[index]).to_sparse())


def extend_labels(
    known: Sequence[Axis], new: Sequence[Axis], intake: Intake
) -> tuple[list[Axis], list[np.ndarray]]:
    """The `known` axes with the unseen labels of the `new` ones added, and where each new slice goes."""
    names = {mode: table for mode, *table in intake.names}
    labels = [named(axis[:], *names[axis.name]) if axis.name in names else axis[:] for axis in new]
    axes, places = list(known), [_places(*pair) for pair in zip(known, labels, strict=True)]
    for k, axis in enumerate(known):
        if (own := dict(intake.unpooled).get(axis.name)) is not None:
            places[k] = _places(axis, own)[_places(Labels(axis.name, own), labels[k])]
    shared = [k for k, axis in enumerate(known) if axis.name in intake.shared]
    for modes in [shared, *([k] for k in range(len(known)) if k not in shared)]:
        unseen = [_as_kind(labels[k][places[k] < 0], known[k]) for k in modes]
        if not any(map(len, unseen)):
            continue
        added = np.array(list(dict.fromkeys(np.concatenate(unseen))), unseen[0].dtype)
        for k, some in zip(modes, unseen, strict=True):
            places[k][places[k] < 0] = len(known[k]) + label_places(added, some)
            axes[k] = Labels(known[k].name, np.concatenate([known[k][:], added]))
    return axes, places


def slice_weights(
    axes: Sequence[Axis], weights: Sequence[LabelWeights]
) -> tuple[tuple[int, np.ndarray], ...]:
    """For `Renumbering`, of a tensor with those `axes`. It may lack a mode that a selection has dropped."""
    return tuple(
        (k, np.append(factors, other)[_places(Labels(mode, labels), axis[:])])
        for _, mode, labels, factors, other in weights
        for k, axis in enumerate(axes)
        if axis.name == mode
    )


def _is_text(labels: np.ndarray) -> bool:
    return labels.dtype.kind in "OUT"


def _text(labels: np.ndarray) -> pa.Array:
    return pa.array(labels if labels.dtype.kind == "O" else labels.astype(str).tolist()).cast(
        pa.large_string()
    )


def _as_kind(labels: np.ndarray, axis: Axis) -> np.ndarray:
    """Labels as text if the axis has text, and otherwise in the axis's type."""
    like = axis[:1]
    if _is_text(like):
        return _text(labels).to_numpy(zero_copy_only=False)
    try:
        return labels.astype(like.dtype) if _is_text(labels) else labels
    except ValueError:
        raise DataError(
            f'"{axis.name}" has labels such as {like[0]} in the fit, but such as "{labels[0]}" in the new '
            "events. Check the columns."
        ) from None


def _places(axis: Axis, labels: np.ndarray) -> np.ndarray:
    """Each label's slice of the axis, or -1. If the axis pools rare labels, the unseen ones are rare."""
    if isinstance(axis, Windows):
        slices = _places(axis.base, labels)
        return np.where(slices < 0, -1, axis.partition.window_of(slices.clip(0)))
    if not (_is_text(axis[:1]) or _is_text(labels)):
        return label_places(axis[:], labels)
    known, given = _text(axis[:]), _text(labels)
    found = pc.index_in(given, known)
    if found.null_count:  # a data frame with a missing id writes 17 as 17.0
        found = pc.coalesce(found, pc.index_in(without_point(given), without_point(known)))
    return found.fill_null(pc.index(known, OTHER).as_py()).to_numpy().astype(np.int64)


def on_grid(x: Tensor, mode: int, clock: Clock) -> tuple[Tensor, int]:
    """`x` summed into the clock's slices, and the clock's number for its first slice."""
    own, grid = x.axes[mode], clock.axis
    if own.has_dates != grid.has_dates:
        kinds = ("dates", "plain numbers")[:: 1 if own.has_dates else -1]
        raise DataError(f"The new events' times are {kinds[0]}, but the fit's are {kinds[1]}.")
    if isinstance(own, Calendar) and isinstance(grid, Calendar):
        if (own.resolution, own.timezone) == (grid.resolution, grid.timezone):
            return x, own.first - grid.first
    elif isinstance(own, Steps) and isinstance(grid, Steps) and own.step == grid.step:
        return x, own.first - grid.first
    theirs = Clock(own)
    if theirs.slice_seconds > 1.2 * clock.slice_seconds and (theirs.regular or len(own) > 1):
        width = getattr(grid, "resolution", None) or f"{clock.slice_seconds:g}"
        raise DataError(
            f"The new events' slices of time are longer than the fit's. Ingest them with resolution {width}."
        )
    first, last = np.floor(clock.positions(theirs.starts(np.array([0, len(own) - 1])))).astype(np.int64)
    inner = clock.starts(np.arange(first + 1, last + 1))
    edges = np.ceil(theirs.positions(inner)).astype(np.int64) if len(inner) else []
    if len(np.unique([0, *edges, len(own)])) < len(edges) + 2:
        raise DataError("The new events' slices of time have gaps, or don't line up with the fit's.")
    return x.coarsen(Partition([0, *edges, len(own)]), mode), int(first)


def period_axis(clock: Clock, first: int, stop: int) -> Axis:
    """Those of the clock's slices."""
    axis = clock.axis
    if isinstance(axis, Calendar | Steps):
        return dataclasses.replace(axis, first=axis.first + first, size=stop - first)
    return Labels(axis.name, clock.starts(np.arange(first, stop)))
