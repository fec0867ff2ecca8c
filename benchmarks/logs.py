"""Event logs to time, and what a skilled user of pandas does with one."""

import numpy as np
import pandas as pd
import pyarrow as pa
import sparse
import xarray as xr
from pyarrow import csv, parquet

DAY = 86_400


def events(rows, sizes=(20_000, 5_000), days=range(365), seed=0):
    """Unsorted events at one second, in the columns a, b, ... and time. Labels are text, and skewed."""
    rng = np.random.default_rng(seed)
    labels = {
        name: pa.array([f"{name}{k}" for k in range(size)]).take((size * rng.random(rows) ** 2).astype(int))
        for name, size in zip("abcd", sizes, strict=False)
    }
    seconds = rng.integers(DAY * days.start, DAY * days.stop, size=rows)
    return pa.table({**labels, "time": np.datetime64("2023-01-01", "s") + seconds})


def saved(table, path):
    if path.suffix == ".csv":
        csv.write_csv(table, path, csv.WriteOptions(quoting_style="none"))
    else:
        parquet.write_table(table, path)
    return path


def read(path, modes, time, pattern=None, **options):
    """The wanted columns, and their times. Those that the reader leaves as text follow `pattern`."""
    if path.suffix == ".parquet":
        frame = pd.read_parquet(path, columns=[*modes, *time], read_dictionary=modes)
    elif path.suffix == ".xlsx":
        frame = pd.read_excel(path, engine="calamine")
    else:
        frame = pd.read_csv(path, usecols=[*modes, *time], **options)
    times = frame[time[0]].astype(str) + " " + frame[time[1]].astype(str) if time[1:] else frame[time[0]]
    if times.dtype.kind == "i":
        return frame, times.astype("M8[s]")
    return frame, times if times.dtype.kind == "M" else pd.to_datetime(times, format=pattern or "ISO8601")


def tensor(frame, times, modes, store=None):
    """Hourly counts as a `sparse.COO`, which xarray saves with its labels if there is a `store`."""
    codes, labels = zip(*(pd.factorize(frame[mode], use_na_sentinel=False) for mode in modes), strict=True)
    hours = times.to_numpy("M8[us]").astype("M8[h]").view(np.int64)
    coords = np.stack([*codes, hours - hours.min()])
    x = sparse.COO(coords, np.ones(len(frame)), shape=tuple(coords.max(axis=1) + 1))
    if store:
        arrays = {"coords": (("mode", "entry"), x.coords), "value": ("entry", x.data)}
        arrays |= {f"labels_{k}": (f"mode_{k}", np.asarray(each, object)) for k, each in enumerate(labels)}
        xr.Dataset(arrays).to_zarr(store, mode="w", consolidated=False)
    return x
