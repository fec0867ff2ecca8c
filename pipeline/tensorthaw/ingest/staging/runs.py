"""Runs of parsed rows, which wait in the store until all labels and steps are known."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from tensorthaw import engine
from tensorthaw.ingest.history.matching.samples import RowSample
from tensorthaw.ingest.options import EventOptions
from tensorthaw.ingest.parsing.labels import used
from tensorthaw.ingest.staging import blobs as staging
from tensorthaw.ingest.staging.blobs import Blob
from tensorthaw.resolution import wall_clock
from tensorthaw.store.events.manifest import Record
from tensorthaw.store.events.writer import Writer

_ROWS_A_POINT = 2**12
_LEAST_POINTS = 64


class Run(Record):
    """Kept rows. Times are instants, in the unit of the ingest."""

    rows: int
    table: Blob
    """Time, then each mode, then perhaps the value. A mode has numbers, or places in its `labels`."""
    origin: int
    scale: int
    """The table has an instant as a count of this many units since `origin`."""
    labels: dict[str, Blob]
    """For each mode with labels, a table of them and, if rare ones are pooled, of their counts."""
    ranges: dict[str, tuple[float, float, bool]]
    """For each ordered mode, the least and the greatest number, and whether all are whole."""
    ends: list[int]
    """Times among which are those of the first slice and the last."""
    sample: str
    """Some of its times, as the hexadecimal of their int64: the client holds those of every run."""
    row_sample: str
    """A `RowSample`, encoded."""


def stage(
    writer: Writer,
    options: EventOptions,
    unit: str,
    times: np.ndarray,
    numbers: Mapping[str, np.ndarray],
    coded: Mapping[str, tuple[pa.Array, np.ndarray]],
    timezone: str | None,
) -> Run:
    """Stage rows. `coded` has the words of each mode with labels, and which of them each row has."""
    first, last = int(times.min()), int(times.max())
    scale = 10**6 if options.in_seconds else 1
    narrow = last // scale - first // scale < 2**32
    origin = first // scale * scale if narrow else 0
    columns, labels = [((times - origin) // scale).astype(np.uint32 if narrow else np.int64)], {}
    for name in options.modes:
        if name in options.steps:
            columns.append(numbers[name])
            continue
        words, codes = used(*coded[name])
        columns.append(codes.astype(np.min_scalar_type(len(words))))
        tally = {"count": np.bincount(codes)} if options.pooling(name) else {}
        labels[name] = pa.table({"label": words, **tally})
    cells = [
        (labels[name]["label"] if name in labels else None, column)
        for name, column in zip(options.modes, columns[1:], strict=True)
    ]
    rows = RowSample.of(times, unit, cells)
    columns += [] if options.value is None else [numbers[options.value]]
    table = pa.table({str(k): column for k, column in enumerate(columns)})
    entries, *blobs = staging.put_tables(writer, [table, *labels.values()], lasting=True)
    points = max(len(times) // _ROWS_A_POINT, _LEAST_POINTS)
    sample = times if len(times) <= points else engine.generator(0, "run").choice(times, points)
    return Run(
        rows=len(times),
        table=entries,
        origin=origin,
        scale=scale,
        labels=dict(zip(labels, blobs, strict=True)),
        ranges={name: _range(numbers[name]) for name in options.steps},
        ends=[first, last, *(_clock_ends(times, first, last, unit, timezone) if timezone else ())],
        sample=sample.astype("<i8").tobytes().hex(),
        row_sample=rows.encode(),
    )


def _range(numbers: np.ndarray) -> tuple[float, float, bool]:
    return numbers.min(), numbers.max(), bool(np.all(numbers == np.floor(numbers)))


def _clock_ends(times: np.ndarray, first: int, last: int, unit: str, timezone: str) -> list[int]:
    """The earliest and latest by the clock, which differ from the first and last if it was set back."""
    hours = 3 * 3600 * (10**9 if unit == "ns" else 10**6)
    near = times[(times < first + hours) | (times > last - hours)]
    clock = wall_clock(near.view(f"M8[{unit}]"), timezone)
    return near[[clock.argmin(), clock.argmax()]].tolist()
