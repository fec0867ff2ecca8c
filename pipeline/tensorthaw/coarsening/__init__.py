"""A source's sums over the windows of one mode."""

from tensorthaw.coarsening import dense, sparse
from tensorthaw.partition import Partition
from tensorthaw.source import Source


def coarsen(source: Source, windows: Partition, mode: int, room: int) -> Source:
    """The sums in memory; or if they take over `room` bytes, as blocks that are summed when they are read."""
    return (sparse if source.sparse else dense).coarsen(source, windows, mode, room)
