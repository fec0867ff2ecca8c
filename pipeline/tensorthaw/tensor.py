"""A labelled tensor, wherever its entries are."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from tensorthaw import engine
from tensorthaw.axes import Axis, Steps, mode_position, time_mode
from tensorthaw.blocks import Block, DenseBlock, Summary
from tensorthaw.coarsening import coarsen
from tensorthaw.configuration import limits, one_task_bytes
from tensorthaw.dense_source import Applied, DenseSource
from tensorthaw.errors import BudgetError, ConfigError, DataError
from tensorthaw.formatting import describe
from tensorthaw.kernels.cells.entries import sort_order
from tensorthaw.metadata import Metadata
from tensorthaw.partition import Partition
from tensorthaw.preprocessable import Preprocessable
from tensorthaw.source import Mapped, Memory, Source
from tensorthaw.viewable import Viewable

T = TypeVar("T")

_EAGER_LABELS = 2**22
_SAFE_EXPONENT = 64


class Tensor(Preprocessable, Viewable):
    """A labelled tensor, dense or sparse, in memory or in a store. Nothing is read until it is needed.

    `open_tensor` and `ingest_events` make one.

    Parameters
    ----------
    source : Source
        Reads its blocks.
    axes : sequence of Axis, optional
        Each mode's name, labels and role. By default the modes are "mode_0", "mode_1", ..., and numbered.
    metadata : Metadata, optional
        The variable's name and attributes.
    preprocessing : tuple of Transform
        The fitted transforms that made it, such as those of `anomalies` and `stack`, in their order.

    Examples
    --------
    >>> x = tt.open_tensor(np.ones((2, 3, 4)))
    >>> x
    Tensor(mode_0: 2, mode_1: 3, mode_2: 4; dense)
    >>> x.coarsen([0, 1, 4], "mode_2").gather([[0], [0], [0, 1]])
    array([[[1., 3.]]])
    """

    def __init__(
        self,
        source: Source,
        axes: Sequence[Axis] | None = None,
        metadata: Metadata | None = None,
        preprocessing: tuple[Any, ...] = (),
    ) -> None:
        self.source, self.metadata, self.preprocessing = source, metadata or Metadata(), preprocessing
        self.axes = tuple(axes or (Steps(f"mode_{k}", size) for k, size in enumerate(source.shape)))
        if self.shape != tuple(source.shape):
            raise DataError(f"Labels for {describe(self.shape)} don't fit data of {describe(source.shape)}.")

    @classmethod
    def of(cls, data: Block | np.ndarray, axes: Sequence[Axis] | None = None) -> Tensor:
        """A tensor of one block, or one array, in memory."""
        return cls(Memory(DenseBlock.of(data) if isinstance(data, np.ndarray) else data), axes)

    def derived(self, source: Source, axes: Sequence[Axis] | None = None) -> Tensor:
        """A tensor of another source, with this one's metadata and preprocessing, and by default its axes."""
        return Tensor(source, axes or self.axes, self.metadata, self.preprocessing)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis) for axis in self.axes)

    @property
    def ndim(self) -> int:
        return len(self.axes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dims(self) -> tuple[str, ...]:
        return tuple(axis.name for axis in self.axes)

    @property
    def coords(self) -> Mapping[str, Any]:
        """Each mode's labels: an array, or for millions of slices an `Axis`, which is indexed like one."""
        return _Coords(self.axes)

    @property
    def sparse(self) -> bool:
        return self.source.sparse

    @cached_property
    def time_mode(self) -> int | None:
        """The position of the mode that is time, or None. `x.axes[k].role` says what each mode is."""
        return time_mode(self.axes)

    def __repr__(self) -> str:
        modes = ", ".join(f"{axis.name}: {len(axis):,}" for axis in self.axes)
        return f"Tensor({modes}; {'sparse' if self.sparse else 'dense'})"

    def mode(self, mode: int | str) -> int:
        """The position of a mode, given by its name or by a position that may be negative."""
        return mode_position(mode, self.dims)

    def fold(
        self, function: Callable[..., T], combine: Callable[[T, T], T], *shared: Any, label: str | None = None
    ) -> T:
        """Combine `function(block, *shared)` over the blocks, in an order that only they decide."""
        return self.source.fold(function, combine, *shared, label=label)

    @cached_property
    def summary(self) -> Summary:
        """Counts, sums and extremes, from one pass. Values that no method could use are an error.

        The squared norm may overflow or vanish: see `within_range`.
        """
        summary = self.source.summary()
        if summary.minimum == -math.inf or summary.maximum == math.inf:
            raise DataError(
                "The tensor holds infinite values. Remove them, or mark them as missing with NaN."
            )
        if not math.isfinite(summary.total):
            raise DataError("The tensor's values are too large to add up. Divide them by a constant.")
        if self.sparse and summary.missing:
            raise DataError(
                f"The sparse tensor holds {summary.missing:,} NaN values. Remove them, or pass a dense "
                "array, in which NaN means missing."
            )
        return summary

    @property
    def identity(self) -> tuple[object, ...]:
        """What tells the checkpoints of work on this tensor from those of work on another."""
        return self.dims, self.shape, self.summary

    @property
    def nnz(self) -> int:
        return self.summary.nnz

    def sum(self) -> float:
        """The sum of the observed entries."""
        return self.summary.total

    def norm(self) -> float:
        """The Frobenius norm of the observed entries."""
        scaled, divisor = self.within_range()
        return math.sqrt(scaled.summary.sqnorm) * divisor

    def within_range(self) -> tuple[Tensor, float]:
        """The tensor over a power of two, and that divisor: 1 unless squares could overflow or vanish."""
        summary = self.summary
        exponent = math.frexp(max(summary.maximum, -summary.minimum))[1] if summary.nnz else 0
        if abs(exponent) <= _SAFE_EXPONENT:
            return self, 1.0
        divisor = math.ldexp(1, exponent - 1)
        return self.apply(lambda values, _: values / divisor).resident(), divisor

    @cached_property
    def occupied(self) -> tuple[np.ndarray, ...]:
        """For each mode, the slices that hold data: of a dense tensor, all."""
        if not self.sparse:
            return tuple(np.arange(size) for size in self.shape)
        return tuple(self.source.occupied())

    @property
    def small(self) -> bool:
        """Whether one task can hold all of it."""
        if len(self.source) == 1:
            return True
        pooled = any(len(axis) >= limits().model_labels and axis.pool is not None for axis in self.axes)
        return self.source.nbytes <= one_task_bytes(pooled)

    def block(self) -> Block:
        """All of it as one block in this process's memory."""
        if not self.small:
            engine.check_memory(self.source.nbytes, f"Loading all of {self}")
        return self.source.whole()

    def resident(self) -> Tensor:
        """The same tensor for repeated passes: in memory as one block if it is small, else as it is."""
        if not self.small or (isinstance(self.source, Memory) and len(self.source) == 1):
            return self
        return self.derived(Memory(self.block()))

    def map(self, function: Callable[[Any], Block], axes: Sequence[Axis] | None = None) -> Tensor:
        """A tensor of `function(block)` for each block, computed when it is read."""
        axes = axes or self.axes
        return self.derived(Mapped(self.source, function, tuple(len(axis) for axis in axes)), axes)

    def apply(self, function: Callable[[np.ndarray, Sequence[np.ndarray]], np.ndarray]) -> Tensor:
        """A tensor of `function(values, indices)`, which must take zero to zero and NaN to NaN."""
        if isinstance(self.source, DenseSource):
            return self.derived(Applied(self.source, function))
        return self.map(lambda block: block.apply(function))

    def gather(self, indices: Sequence[ArrayLike]) -> np.ndarray:
        """Read a sub-tensor.

        Parameters
        ----------
        indices : sequence of array_like
            An index array a mode. Indices may repeat, in any order, and negative ones count from the end.

        Returns
        -------
        numpy.ndarray
            The entries at every combination of them.
        """
        if len(indices) != self.ndim:
            raise ConfigError(
                f"gather needs one index array for each of {self.ndim} modes, not {len(indices)}."
            )
        wanted = [
            _check_indices(np.asarray(index), axis) for index, axis in zip(indices, self.axes, strict=True)
        ]
        shape = tuple(len(index) for index in wanted)
        if 0 in shape:
            return np.zeros(shape)
        engine.check_memory(8 * math.prod(shape), f"A gather of {describe(shape)} entries")
        sets, places = zip(*(np.unique(index, return_inverse=True) for index in wanted), strict=True)
        taken = self.source.take(sets)
        # In one memory order whatever the source's, since the order decides how later sums round.
        as_asked = all(map(np.array_equal, sets, wanted))
        return np.ascontiguousarray(taken if as_asked else taken[np.ix_(*places)])

    def coarsen(self, partition: Partition | ArrayLike, mode: int | str | None = None) -> Tensor:
        """Sum over windows of one mode. A missing entry counts as the mean of its window.

        Parameters
        ----------
        partition : Partition or array_like
            The windows, or their edges.
        mode : int or str, optional
            By default time, if the partition covers as many slices as time has, and otherwise the last.

        Returns
        -------
        Tensor
            In memory, unless it is large: then its blocks are summed as they are read.
        """
        windows, mode, axes = self.windowed(partition, mode)
        return Tensor(coarsen(self.source, windows, mode, limits().task_bytes), axes)

    def windowed(
        self, partition: Partition | ArrayLike, mode: int | str | None
    ) -> tuple[Partition, int, list[Axis]]:
        """A partition and its mode, both checked, and the axes of the sums over its windows."""
        windows = partition if isinstance(partition, Partition) else Partition(partition)
        if mode is None:
            time = self.time_mode
            mode = time if time is not None and self.shape[time] == windows.size else -1
        mode = self.mode(mode)
        if windows.size != self.shape[mode]:
            raise ConfigError(
                f"The partition covers {windows.size:,} slices, "
                f'but "{self.dims[mode]}" has {self.shape[mode]:,}.'
            )
        return windows, mode, [it.coarsen(windows) if k == mode else it for k, it in enumerate(self.axes)]

    def load(self) -> Any:
        """All of it in memory: an ndarray if it is dense, a `sparse.COO` if not."""
        if self.sparse and self.size >= 2**63:
            raise BudgetError(
                f"{describe(self.shape)} is more than the 2^63 cells that sparse.COO can index. Coarsen it "
                "first, or take the entries from x.block().coords and x.block().values."
            )
        block = self.block()
        if isinstance(block, DenseBlock):
            return block.data
        import sparse

        order, _ = sort_order(list(block.coords), self.shape)
        coords, values = block.coords.take(order, axis=1), block.values[order]
        return sparse.COO(coords, values, self.shape, has_duplicates=False, sorted=True)

    def to_xarray(self) -> Any:
        """`load()` as an `xarray.DataArray` with the labels."""
        engine.check_memory(8 * sum(self.shape), f"A label for every slice of {self}")
        return self.metadata.label(self.load(), self.axes)


class _Coords(Mapping[str, Any]):
    def __init__(self, axes: Sequence[Axis]) -> None:
        self._axes = {axis.name: axis for axis in axes}

    def __getitem__(self, dim: str) -> Any:
        axis = self._axes[dim]
        return axis[:] if len(axis) <= _EAGER_LABELS else axis

    def __iter__(self) -> Iterator[str]:
        return iter(self._axes)

    def __len__(self) -> int:
        return len(self._axes)


def _check_indices(index: np.ndarray, axis: Axis) -> np.ndarray:
    """Indices into `axis` as int64, with negative ones counted from its end."""
    if index.ndim != 1 or (index.size and index.dtype.kind not in "iu"):
        raise ConfigError(f'The indices for "{axis.name}" must be a flat array of whole numbers.')
    outside = index[(index >= len(axis)) | (index < -len(axis))]
    if outside.size:
        raise ConfigError(f'"{axis.name}" has {len(axis):,} slices, so it has no slice {outside[0]}.')
    return index.astype(np.int64) % len(axis)
