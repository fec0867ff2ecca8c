"""Which cells meet a condition of `where`."""

import numpy as np
import pyarrow as pa

from tensorthaw.errors import DataError
from tensorthaw.ingest.options import Condition, EventOptions
from tensorthaw.ingest.parsing.labels import among
from tensorthaw.ingest.parsing.times.epochs import NAT
from tensorthaw.ingest.parsing.times.instants import TimeParser, parse_bound
from tensorthaw.ingest.readers.opening import quoted


def meets(
    name: str,
    column: pa.ChunkedArray,
    condition: Condition,
    numbers: np.ndarray | None,
    options: EventOptions,
) -> np.ndarray:
    """Which cells of the column `name` do. If the bounds are numbers, `numbers` are those of the cells."""
    kept = np.ones(len(column), bool) if condition.only is None else among(column, condition.only)
    if condition.without:
        kept &= ~among(column, condition.without)
    low, high = condition.min, condition.max
    if condition.bound_type is str:
        numbers = _instants(name, column, options)
        low, high = (
            it and parse_bound("A bound of where", options, "us", False, str(it)) for it in (low, high)
        )
        kept &= numbers != NAT
    if numbers is not None and low is not None:
        kept &= numbers >= low
    if numbers is not None and high is not None:
        kept &= numbers <= high
    return kept


def _instants(name: str, column: pa.ChunkedArray, options: EventOptions) -> np.ndarray:
    given = options.time_format if options.time == [name] else None
    parser = TimeParser(options.model_copy(update={"time": [name], "time_format": given}), "us")
    instants = parser.read(pa.table({name: column}))
    if parser.verdict().doubt or parser.is_undated or parser.reading == "offset":
        raise DataError(
            f"where compares {quoted(name)} with a time, but its cells, such as {quoted(column[0])}, are not "
            "plainly dates. List the values that you want."
        )
    return instants
