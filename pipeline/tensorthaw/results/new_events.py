"""Reading new events for a fit, as the fitted data was read."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from tensorthaw.analysis.clock import Clock
from tensorthaw.axes import Axis, Calendar, Labels
from tensorthaw.axes.stored import StoredLabels
from tensorthaw.blocks import SparseBlock
from tensorthaw.errors import ConfigError, DataError
from tensorthaw.ingest import one_off
from tensorthaw.ingest.inputs import Log, list_logs
from tensorthaw.ingest.options import EventOptions
from tensorthaw.ingest.paths import expand
from tensorthaw.ingest.readers.columns import MissingColumnError
from tensorthaw.ingest.readers.dispatch import is_frame
from tensorthaw.monitor.new_events import FAR_SECONDS, InputRows, NewEvents
from tensorthaw.preprocess.screening import as_sparse
from tensorthaw.results.alignment import (
    Renumbered,
    Renumbering,
    extend_labels,
    on_grid,
    period_axis,
    slice_weights,
)
from tensorthaw.results.intake import Intake
from tensorthaw.store.events.manifest import Manifest
from tensorthaw.store.events.read import is_event_store
from tensorthaw.tensor import Tensor

_log = logging.getLogger(__name__)

Period = tuple[int | None, int | None]
"""The first slice and the one after the last, where they are given."""
Revision = Callable[[Tensor, int, int, tuple[int, int], bool], tuple[int, int]]
"""The period to keep, from the events, their time's mode and offset, the period and whether end is given."""


@contextmanager
def reading(
    intake: Intake | None,
    axes: Sequence[Axis],
    clock: Clock | None,
    events: Any,
    start: Any = None,
    end: Any = None,
    rows: bool = False,
    revise: Revision | None = None,
) -> Iterator[NewEvents]:
    """The `events` of [start, end), for a fit with those `axes` of labels and that `clock` of time.

    `events` is a data frame, files, folders or URLs of logs, an event store, a tensor, or None. Large files
    wait in a temporary store until the block ends. With `rows`, the result says where each row went. A
    tensor's rows are its non-zeros, and it has no `rows` if they are the entries of `x`, in their order.
    """
    if isinstance(events, NewEvents):
        yield events
        return
    target = _Target(intake or Intake(), tuple(axes), clock, revise)
    period = target.period(start, end)
    with ExitStack() as stack:
        if _is_tensor(events):
            from tensorthaw.ingest.arrays import open_tensor

            x = open_tensor(events)
            done = {it.name for it in x.preprocessing}
            weights = tuple(it for it in target.intake.weights if it[0] not in done)
            x, target = as_sparse(x), replace(target, intake=replace(target.intake, weights=weights))
            if rows:
                yield target.align_in_order(x) or target.align_rows(x, None, x.nnz)
            else:
                yield target.align(x, period)
            return
        with _naming_the_fit(target.intake):
            logs, options, like = target.logs(events)
            if rows:
                read, numbers, count = one_off.read_rows(logs, options, like)
            else:
                read = stack.enter_context(one_off.read_events(logs, options, like))
        for note in read.notes:
            _log.warning("%s", target.intake.secrets().redact(note))
        yield target.align_rows(read.x, numbers, count) if rows else target.align(read.x, period)


def find_events(paths: Sequence[str]) -> list[str]:
    """The store, the tensor's file or the logs that `paths` mean. A folder may be empty."""
    if not paths or _is_tensor(paths):
        return list(paths)
    return list(expand(paths, missing_ok=all(map(os.path.isdir, paths))))


def _is_tensor(events: Any) -> bool:
    if isinstance(events, list | tuple):
        return len(events) == 1 and _is_tensor(events[0])
    if isinstance(events, str | os.PathLike):
        from tensorthaw.ingest.arrays.locations import TENSOR_FILES, has_ending

        path = os.fspath(events)
        if has_ending(path, (*TENSOR_FILES, ".zarr")):
            return True
        return not os.path.isfile(path) and "*" not in path and is_event_store(path)
    return events is not None and not is_frame(events) and hasattr(events, "shape")


@contextmanager
def _naming_the_fit(intake: Intake) -> Iterator[None]:
    """Errors of reading speak of a store, and may quote what the options take from the environment."""
    try:
        yield
    except (ConfigError, DataError) as error:
        message = intake.secrets().redact(str(error))
        if isinstance(error, MissingColumnError):
            message += " New events need the columns that the fit was made from."
        elif "those of the store" in message or "of the store have" in message:
            said = message.partition(". Set")[0].replace("of the store", "of the fit")
            message = f"{said}. Write the new times as the fitted ones were written."
        raise (ConfigError if isinstance(error, ConfigError) else DataError)(message) from None


@dataclass(frozen=True)
class _Target:
    """The fit's side."""

    intake: Intake
    axes: tuple[Axis, ...]
    clock: Clock | None
    revise: Revision | None = None

    def period(self, start: Any, end: Any) -> Period:
        if start is None and end is None:
            return None, None
        if (clock := self.clock) is None:
            raise ConfigError("The fit has no time, so it takes no start or end.")
        first = None if start is None else clock.read("start", start)
        after = None if end is None else clock.read("end", end)
        if first is not None and after is not None and not first < after:
            raise ConfigError(f"start is {start!r}, which is not before end, {end!r}.")
        return (
            None if first is None else int(np.floor(clock.positions(np.array([first]))[0])),
            None if after is None else int(np.ceil(clock.positions(np.array([after]))[0])),
        )

    def logs(self, events: Any) -> tuple[list[Log], EventOptions, Manifest]:
        time = self.clock.axis if self.clock else None
        options = self.intake.event_options(self.axes, time)
        if is_frame(events):
            options = options.model_copy(update={"file_column": None})
            logs = [] if getattr(events, "shape", None) == (0, 0) else list_logs(events, options)
        elif events is None or (isinstance(events, list | tuple) and not events):
            logs = []
        else:
            is_folder = isinstance(events, str | os.PathLike) and os.path.isdir(events)
            files = expand(events, missing_ok=is_folder)
            logs = list_logs(files, options) if files else []
        return logs, options, self.intake.like(options, self.axes, time)

    def align(self, x: Tensor | None, period: Period) -> NewEvents:
        if x is None:
            return self._empty(period)
        x = _without_idle_labels(x)
        x, renumbering, new = self._plan(x, self._order(x.dims, x.time_mode), period)
        aligned = Tensor(Renumbered(x.source, renumbering), new.x.axes)
        return (
            _pruned(replace(new, x=aligned.resident()), self.intake.shared)
            if aligned.small
            else replace(new, x=aligned)
        )

    def align_in_order(self, x: Tensor) -> NewEvents | None:
        """With the entries in their own order and out of core, if none is left out or merged."""
        order = self._order(x.dims, x.time_mode)
        if not self.clock or order[-1] != x.ndim - 1 or (x.source.spans is None and len(x.source) > 1):
            return None
        summed, renumbering, new = self._plan(x, order, (None, None))
        merges = any(len(np.unique(places)) < len(places) for places in renumbering.places)
        if summed is not x or merges or not renumbering.keeps_values or new.x.shape[-1] != x.shape[-1]:
            return None
        return replace(new, x=Tensor(Renumbered(x.source, replace(renumbering, sort=False)), new.x.axes))

    def align_rows(self, x: Tensor | None, numbers: np.ndarray | None, count: int) -> NewEvents:
        """`numbers` are those of the entries' rows, if two first modes of `x` keep the rows apart."""
        kept = np.zeros(count, bool)
        if x is None:
            new = self._empty((None, None))
            return replace(new, rows=InputRows(kept, np.zeros((new.x.ndim, 0), np.int64), np.zeros(0)))
        block, skipped = x.block().to_sparse(), 0 if numbers is None else 2
        coords, axes = block.coords[skipped:], x.axes[skipped:]
        cells = Tensor.of(SparseBlock.of(coords, block.values, x.shape[skipped:]), axes)
        order = self._order(cells.dims, cells.time_mode)
        summed, renumbering, new = self._plan(cells, order, (None, None))
        if summed is not cells:
            coords = coords.copy()
            coords[order[-1]] = summed.axes[order[-1]].partition.window_of(coords[order[-1]])  # type: ignore[attr-defined]
        coords, values, stays = renumbering.entries(coords, block.values)
        at = np.flatnonzero(stays)
        # An undirected link has two entries, which say the same.
        rows, first = (at, slice(None)) if numbers is None else np.unique(numbers[at], return_index=True)
        kept[rows], at = True, at[first]
        aligned = Tensor.of(renumbering.block(summed.block().to_sparse()), new.x.axes)
        return replace(new, x=aligned, rows=InputRows(kept, coords[:, at], values[at]))

    def _order(self, dims: tuple[str, ...], time_mode: int | None) -> tuple[int, ...]:
        """The position of each of the fit's modes among `dims`, with time last."""
        names = [axis.name for axis in self.axes]
        if self.clock:
            own = self.clock.axis.name
            names.append(own if own in dims or time_mode is None else dims[time_mode])
        selected = {mode for _, mode, *_ in self.intake.weights}
        if sorted(names) != sorted(it for it in dims if it in names or it not in selected):
            raise DataError(
                f"The new events have the modes {', '.join(dims)}, but the fit has {', '.join(names)}. "
                "Give events with the fit's modes."
            )
        return tuple(map(dims.index, names))

    def _plan(
        self, x: Tensor, order: tuple[int, ...], period: Period
    ) -> tuple[Tensor, Renumbering, NewEvents]:
        """`x` on the fit's grid of time, how to renumber that, and the result but for its entries."""
        axes, places = extend_labels(self.axes, [x.axes[k] for k in order[: len(self.axes)]], self.intake)
        own = 0
        if self.clock:
            x, own = on_grid(x, order[-1], self.clock)
            first, stop = (
                (own, own + x.shape[order[-1]]) if None not in period else self._extent(x, order[-1], own)
            )
            start, end = period
            first = min(first, stop if end is None else end) if start is None else start
            span = first, max(stop, first) if end is None else end
            span = self.revise(x, order[-1], own, span, end is not None) if self.revise else span
            new = self._empty(span, axes)
        else:
            new = self._empty(period, axes)
        shift, weights = own - new.offset, slice_weights(x.axes, self.intake.weights)
        renumbering = Renumbering(
            order, tuple(places), shift, new.x.shape, self.intake.floor, weights=weights
        )
        return x, renumbering, replace(new, given=(period[0] is not None, period[1] is not None))

    def _extent(self, x: Tensor, mode: int, own: int) -> tuple[int, int]:
        """The fit's slices that `x` covers, without stray dates, which lie years from the fitted ones."""
        assert self.clock
        fitted, first, stop = len(self.clock.axis), own, own + x.shape[mode]
        if not (self.intake.trim_dates and isinstance(self.clock.axis, Calendar)):
            return first, stop
        reach = max(int(FAR_SECONDS / self.clock.slice_seconds), fitted)
        if first >= -reach and stop <= fitted + reach:
            return first, stop
        slices = x.occupied[mode] + own
        later = np.append(fitted, slices[slices > fitted])
        last = later[np.argmax(np.diff(later, append=later[-1] + reach + 1) > reach)]
        near = slices[(slices >= -reach) & (slices <= last)]
        if len(near) < len(slices):
            stray = self.clock.shown(self.clock.starts(np.setdiff1d(slices, near)[:1]))[0]
            if not len(near):
                raise DataError(
                    f"The new events, such as one at {stray}, all lie years from the fitted ones. Correct "
                    "their times, or give start and end."
                )
            _log.warning("Stray dates such as %s lie years from the rest, and were left out.", stray)
        return (int(near[0]), int(near[-1]) + 1) if len(near) else (fitted, fitted)

    def _empty(self, period: Period, axes: Sequence[Axis] | None = None) -> NewEvents:
        """No events. An end of the period that is not given is the end of the fitted data."""
        axes, (start, end), first = list(self.axes if axes is None else axes), period, 0
        if self.clock:
            fitted = len(self.clock.axis)
            first = (fitted if end is None else min(fitted, end)) if start is None else start
            axes.append(period_axis(self.clock, first, first if end is None else end))
        block = SparseBlock(np.zeros((len(axes), 0), np.int64), np.zeros(0), tuple(map(len, axes)))
        known, given = tuple(map(len, self.axes)), (start is not None, end is not None)
        linked = [k for k, axis in enumerate(self.axes) if axis.name in self.intake.diagonal]
        diagonal = (linked[0], linked[1]) if linked[1:] else None
        return NewEvents(Tensor.of(block, axes), known, first, given, diagonal)


def _without_idle_labels(x: Tensor) -> Tensor:
    """A store reads a long mode's labels only when asked, and a night has few of them."""
    if not (x.small and any(isinstance(axis, StoredLabels) for axis in x.axes)):
        return x
    block, axes = x.block().to_sparse(), list(x.axes)
    coords = block.coords.copy()
    for k, axis in enumerate(x.axes):
        if isinstance(axis, StoredLabels):
            slices, coords[k] = np.unique(coords[k], return_inverse=True)
            axes[k] = Labels(axis.name, axis.take(slices))
    return Tensor.of(SparseBlock(coords, block.values, tuple(map(len, axes))), axes)


def _pruned(new: NewEvents, shared: Sequence[str]) -> NewEvents:
    """Without the unseen labels that have no event in the period."""
    x = new.x
    if x.shape[: len(new.known)] == new.known:
        return new
    block = x.block().to_sparse()
    counts = [
        np.bincount(row, minlength=size)
        for row, size in zip(block.coords, x.shape[: len(new.known)], strict=False)
    ]
    used = [
        np.flatnonzero((it > 0) | (np.arange(len(it)) < known))
        for it, known in zip(counts, new.known, strict=True)
    ]
    if tuple(map(len, used)) == x.shape[: len(used)]:
        return new
    linked = [k for k, name in enumerate(x.dims) if name in shared]
    together = reduce(np.union1d, (used[k] for k in linked), np.zeros(0, np.int64))
    coords, axes = block.coords.copy(), list(x.axes)
    for k, slices in enumerate(together if k in linked else it for k, it in enumerate(used)):
        if len(slices) < x.shape[k]:
            coords[k], axes[k] = np.searchsorted(slices, coords[k]), Labels(x.dims[k], axes[k][slices])
    return replace(new, x=Tensor.of(SparseBlock(coords, block.values, tuple(map(len, axes))), axes))
