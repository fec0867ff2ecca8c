"""Logs with many rare labels, in groups that are known: label i is in group i mod 3."""

import numpy as np
import pandas as pd

GROUPS, DAYS, CHANGE = 3, 40, 15
SMALL_TASKS = {
    "model_labels": 300,
    "task_bytes": 2**16,
    "block_entries": 6000,
    "segment_entries": 5000,
    "chunk_entries": 700,
}
"""Settings under which such a log is as one of millions of labels."""


def long_log(events=40_000, labels=3000, seed=0, prefixes=("u", "i")):
    """Events by the hour, with labels of Zipf's law. The groups' rates change on day `CHANGE`."""
    rng = np.random.default_rng(seed)
    hours = rng.integers(24 * DAYS, size=events)
    shares = np.where(hours[:, None] < 24 * CHANGE, [0.5, 0.8], [0.2, 0.55])
    group, members = np.sum(rng.random((events, 1)) > shares, axis=1), labels // GROUPS
    columns = {}
    for name, prefix in zip(("user", "item"), prefixes, strict=True):
        numbers = (members ** rng.random(events)).astype(int) * 7 % members * GROUPS + group
        columns[name] = np.char.add(prefix, numbers.astype(str))
    return pd.DataFrame(columns | {"time": pd.Timestamp("2024-01-01") + pd.to_timedelta(hours, "h")})


def purity(groups):
    """The share of the labels that are in the commonest true group of their own. `groups` is by label."""
    truth = groups.index.str[1:].astype(int) % GROUPS
    return pd.crosstab(groups.to_numpy(), truth).max(axis=1).sum() / len(groups)
