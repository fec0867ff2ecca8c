"""A log's counts by label and hour, with pandas: ingest.py LOG MODE,MODE TIME OUT"""

import json
import sys

import pandas as pd


def counts(log, modes, time, start=None):
    """A series with a level for each mode, and one for the hours since `start`, or since the first."""
    modes = modes.split(",")
    events = pd.read_csv(log, usecols=[*modes, time], engine="pyarrow")
    hours = pd.to_datetime(events[time]).dt.floor("h")
    events[time] = (hours - (pd.Timestamp(start) if start else hours.min())) // pd.Timedelta("1h")
    return events.groupby([*modes, time], sort=False).size()


def saved_counts(path):
    table = pd.read_parquet(path)
    return table.set_index(list(table.columns[:-1]))["count"]


def save_counts(cells, path):
    cells.reset_index(name="count").to_parquet(path)


if __name__ == "__main__":
    *source, out = sys.argv[1:]
    cells = counts(*source)
    save_counts(cells, out)
    print(json.dumps({"nnz": len(cells)}))
