"""Event logs of any size, from Poisson regimes whose boundaries are known."""

from __future__ import annotations

import os
from dataclasses import dataclass

import numpy as np

from tensorthaw import engine
from tensorthaw.errors import MAX_REPEATS, ConfigError, one_of, whole_number
from tensorthaw.partition import Partition

_START = np.datetime64("2024-01-01", "ms")
_HOUR = 3_600_000
_ROW_GROUP = 2**20
_LOTS = 2**16  # a source's chance is a whole number of lots, so that drawing one is a lookup
_ACTIVE = 2
_MAX_FILES = 10**5  # their names have five digits


@dataclass(frozen=True)
class Logs:
    """Files with a column of integers for each of `modes` and a column "time", and the regimes in hours."""

    paths: list[str]
    modes: list[str]
    regimes: Partition


@dataclass(frozen=True)
class _Sources:
    """A source is one component in one regime: a box of labels and times, in which events are uniform."""

    lots: np.ndarray
    corners: np.ndarray
    sides: np.ndarray


def write_logs(
    folder: str | os.PathLike[str],
    events: int,
    *,
    labels: tuple[int, ...] = (1000, 1000),
    hours: int = 8760,
    regimes: int = 12,
    rank: int = 4,
    files: int = 1,
    format: str = "parquet",
    seed: int = 0,
) -> Logs:
    """Write `events` events, in no order, to `files` files side by side. Each file spans all the hours.

    Each of `rank` components has its own share of every mode's labels. In a regime two of them are active
    at constant rates, so at the resolution "1h" the tensor is Poisson with a mean of that rank.

    Parameters
    ----------
    folder : str or path
        Where the files go: a local folder or a URL.
    events : int
        The number of rows in all.
    labels : tuple of int
        Each mode's number of labels.
    hours, regimes, rank, files : int
        The numbers of hours, of regimes, of components and of files.
    format : {"parquet", "csv"}
        The files' format.
    seed : int
        The same seed gives the same data.

    Returns
    -------
    Logs
        The files' `paths`, the names of their `modes`, and the true `regimes` in hours.

    Examples
    --------
    >>> logs = tt.synthetic.write_logs("logs", 1000, labels=(20, 20), hours=100, regimes=2)
    >>> len(logs.paths), len(logs.regimes)
    (1, 2)
    """
    events, files = whole_number("events", events), whole_number("files", files, most=_MAX_FILES)
    rank, regimes = (
        whole_number("rank", rank, _ACTIVE + 1, MAX_REPEATS),
        whole_number("regimes", regimes, most=MAX_REPEATS),
    )
    if min(labels) < rank or hours < 4 * regimes:
        raise ConfigError(f"Give at least {rank} labels in each mode, and at least {4 * regimes} hours.")
    rng = engine.generator(seed, "regimes")
    lengths = np.cumsum(rng.uniform(1, 3, regimes))
    edges = np.rint(np.append(0, lengths) * hours / lengths[-1]).astype(np.int64)
    # Moving on by one component in each regime makes every boundary a change.
    regime, turn = np.divmod(np.arange(regimes * _ACTIVE), _ACTIVE)
    component = (regime + turn) % rank
    bounds = [np.arange(rank + 1) * size // rank for size in labels]
    corners = np.array([*(each[component] for each in bounds), _HOUR * edges[regime]])
    sides = np.array([*(np.diff(each)[component] for each in bounds), _HOUR * np.diff(edges)[regime]])
    chances = np.cumsum(sides[-1] * rng.uniform(1, 2, len(regime)))
    lots = np.searchsorted(chances, (np.arange(_LOTS) + 0.5) * chances[-1] / _LOTS)

    place = os.fspath(folder) if "://" in os.fspath(folder) else os.path.abspath(folder)
    paths = [f"{place}/events-{k:05}.{one_of('format', format, ('parquet', 'csv'))}" for k in range(files)]
    jobs = [(k, path, (events + k) // files) for k, path in enumerate(paths)]
    modes = [f"mode_{k}" for k in range(len(labels))]
    engine.map(_write, jobs, _Sources(lots, corners, sides), modes, seed, label="generate")
    return Logs(paths, modes, Partition(edges))


def _write(job: tuple[int, str, int], sources: _Sources, modes: list[str], seed: int) -> None:
    import fsspec
    import pyarrow as pa
    from pyarrow import csv, parquet

    number, path, count = job
    rng = engine.generator(seed, "file", number)
    schema = pa.schema({**dict.fromkeys(modes, pa.int32()), "time": pa.timestamp("ms")})
    with fsspec.open(path, "wb") as file:
        if path.endswith(".csv"):
            writer = csv.CSVWriter(file, schema)
        else:
            writer = parquet.ParquetWriter(file, schema, use_dictionary=modes, write_statistics=False)
        with writer:
            for start in range(0, count, _ROW_GROUP):
                drawn = sources.lots[
                    rng.integers(_LOTS, size=min(_ROW_GROUP, count - start), dtype=np.uint16)
                ]
                *columns, time = (
                    corner[drawn] + (side[drawn] * rng.random(len(drawn))).astype(np.int64)
                    for corner, side in zip(sources.corners, sources.sides, strict=True)
                )
                labels = [column.astype(np.int32) for column in columns]
                writer.write_table(pa.table([*labels, _START + time.view("m8[ms]")], schema=schema))
