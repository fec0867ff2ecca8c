"""The tensor of a log with no time. Its store has one slice of time, which the tensor doesn't show."""

from tensorthaw.blocks import SparseBlock
from tensorthaw.source import Mapped
from tensorthaw.tensor import Tensor


def without_time(x: Tensor) -> Tensor:
    """`x` without its last mode, which has one slice."""
    source = Mapped(x.source, _without_last_mode, x.shape[:-1])
    source.spans = None
    return Tensor(source, x.axes[:-1])


def _without_last_mode(block: SparseBlock) -> SparseBlock:
    return SparseBlock.of(block.coords[:-1], block.values, block.shape[:-1])
