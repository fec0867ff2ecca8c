"""Saving a tensor, or its sums over windows, as a store."""

from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from tensorthaw.axes import Axis, Calendar, Cycle, Steps, Windows
from tensorthaw.configuration import limits
from tensorthaw.errors import ConfigError
from tensorthaw.filesystem.location import Location, is_private, shown
from tensorthaw.partition import Partition
from tensorthaw.source import Memory, Source
from tensorthaw.store import tasks
from tensorthaw.store.dense.write import convert
from tensorthaw.store.events.compaction import Plan, Range
from tensorthaw.store.events.entries import Entries, write_segment
from tensorthaw.store.events.manifest import Array, Manifest, Mode, Segment
from tensorthaw.store.events.read import tensor_of
from tensorthaw.store.events.transaction import Transaction
from tensorthaw.store.events.writer import Writer
from tensorthaw.tensor import Tensor


def write_coarse(
    x: Tensor,
    partition: Partition | ArrayLike | None,
    store: Location,
    mode: int | str | None = None,
    *,
    overwrite: bool = False,
) -> Tensor:
    """Write a tensor's sums over windows to a store, block by block, without holding them in memory.

    Parameters
    ----------
    x : tensor-like
        A tensor, or anything that `open_tensor` takes.
    partition : Partition, array of edges, or None
        The windows. With None, `x` is written as it is.
    store : path or URL
        Where to write. A sparse tensor becomes an event store, and a dense one is written as by `convert`.
    mode : int or str, optional
        The mode to sum along, as for `Tensor.coarsen`.
    overwrite : bool
        Whether to replace an event store that is there. A dense store is never replaced.

    Returns
    -------
    Tensor
        ``x.coarsen(partition, mode)``, read from the store.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     tt.write_coarse(np.ones((2, 6)), [0, 4, 6], f"{folder}/coarse.zarr").shape
    (2, 2)
    """
    if not x.sparse:
        if overwrite:
            raise ConfigError(f"A dense store is never overwritten. Remove {shown(store)} if it exists.")
        return convert(x if partition is None else x.coarsen(partition, mode), store)
    windows, mode, axes = (None, 0, list(x.axes)) if partition is None else x.windowed(partition, mode)
    transaction = Transaction(store)
    if transaction.base and not overwrite:
        raise ConfigError(f"{shown(store)} holds a tensor already. Choose another path, or set overwrite.")
    private = is_private(store) or is_private(getattr(x.source, "store", ""))
    here = private or len(x.source) == 1 or isinstance(x.source, Memory)
    with transaction:
        writer, labels = transaction.writer, dict[str, list[Array]]()
        modes = [_mode(axis, writer, labels) for axis in axes]
        shared = x.source, windows, mode, [each.span.start for each in modes], writer
        written = tasks.run(_write_block, range(len(x.source)), *shared, label="coarsen", here=here)
        segments = sorted((segment for some in written for segment in some), key=lambda each: each.first)
        if any(before.last >= after.first for before, after in pairwise(segments)):
            ranges = [each for each in Plan.anew(segments).ranges if each.segments]
            written = tasks.run(Range.merge, ranges, writer, label="write", here=here)
            segments = [segment for some in written for segment in some]
        manifest = Manifest(generation=transaction.generation, modes=modes, labels=labels, segments=segments)
        tensor = tensor_of(transaction.store, manifest)
        transaction.commit(manifest)
    return tensor


def _write_block(
    index: int, source: Source, windows: Partition | None, mode: int, origin: list[int], writer: Writer
) -> list[Segment]:
    block = source.read(index).to_sparse()
    if windows is not None:
        block = block.coarsen(windows, mode)
    time = block.coords[-1]
    cuts = {*np.searchsorted(time, time[:: limits().segment_entries]).tolist(), len(time)}
    segments = []
    for start, stop in pairwise(sorted(cuts)):
        coords = [row[start:stop] + first for row, first in zip(block.coords, origin, strict=True)]
        entries = Entries(coords, np.zeros(stop - start, np.int8), block.values[start:stop])
        segments.append(write_segment(writer, entries))
    return segments


def _mode(axis: Axis, writer: Writer, labels: dict[str, list[Array]]) -> Mode:
    """The axis as a manifest has it. Its labels, if it lists any, are written and added to `labels`."""
    if isinstance(axis, Windows):
        edges = writer.add_index("edge", axis.partition.edges)
        return _mode(axis.base, writer, labels).model_copy(update={"name": axis.name, "windows": edges})
    if isinstance(axis, Calendar):
        resolution, timezone = str(axis.resolution), axis.timezone
        return Mode(
            name=axis.name, first=axis.first, size=len(axis), resolution=resolution, timezone=timezone
        )
    if isinstance(axis, Cycle):
        cycle = str(axis.period), str(axis.phase)
        return Mode(
            name=axis.name, first=axis.first, size=len(axis), step=1, timezone=axis.timezone, cycle=cycle
        )
    if isinstance(axis, Steps):
        return Mode(name=axis.name, first=axis.first, size=len(axis), step=axis.step)
    values = axis[:]
    if values.dtype.kind in "biufMm":
        label_type, values = (
            values.dtype.name,
            values.astype(np.int64) if values.dtype.kind in "bMm" else values,
        )
    else:
        label_type, values = None, np.array([str(value) for value in values], object)
    labels[axis.name] = [writer.add_index("label", values)]
    return Mode(name=axis.name, size=len(axis), labels=axis.name, label_type=label_type)
