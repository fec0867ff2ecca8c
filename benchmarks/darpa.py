"""The DARPA 1998 connections, and MIDAS-F on them.

The environment's MIDAS_LIBRARY names a shared library that is built on the headers of Stream-AD/MIDAS. It has

    extern "C" void midas_f(long count, const int *source, const int *target, const int *tick, float *score)

which gives each event to a `MIDAS::FilteringCore(2, 1024, 1e3f)`, as that project's demo does.
"""

import ctypes
import functools
import os
import zipfile

import numpy as np
import pandas as pd
from pyarrow import csv

from benchmarks.harness import SHARED

MODES = {"modes": ["source", "target"], "time": "time"}


@functools.cache
def connections():
    """With the `kind` of attack, or "-". The ten rows that are dated 32 July are left out."""
    with zipfile.ZipFile(SHARED / "darpa_1998.zip") as archive, archive.open(archive.namelist()[0]) as file:
        names = csv.ReadOptions(column_names=["source", "target", "time", "kind"])
        coded = csv.ConvertOptions(auto_dict_encode=True, auto_dict_max_cardinality=10**6)
        log = csv.read_csv(file, names, convert_options=coded).unify_dictionaries().to_pandas()
    times = pd.to_datetime(log["time"].cat.categories, format="%m/%d/%Y-%H:%M", errors="coerce")
    return log.assign(time=times[log["time"].cat.codes]).dropna().reset_index(drop=True)


def midas_f(log):
    """A function that returns MIDAS-F's scores of events that are in memory, or None without the library."""
    if not (path := os.environ.get("MIDAS_LIBRARY")):
        return None
    hosts = log["source"].cat.categories.union(log["target"].cat.categories)
    columns = [log[name].cat.set_categories(hosts).cat.codes for name in MODES["modes"]]
    arrays = [np.array(it, np.int32) for it in (*columns, pd.factorize(log["time"], sort=True)[0] + 1)]
    library, scores = ctypes.CDLL(path), np.zeros(len(log), np.float32)

    def run():
        library.midas_f(ctypes.c_long(len(log)), *(it.ctypes for it in (*arrays, scores)))
        return scores

    return run
