"""Logs whose every row is known, so that a store can be checked against a plain count of them."""

from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from tensorthaw.ingest.events import ingest
from tensorthaw.ingest.options import EventOptions
from tests.oracles.events import cells

HEADER = b"a,b,t\n"
OPTIONS = {"modes": ["a", "b"], "time": "t", "resolution": "1h"}
MARCH = 1_709_251_200


def events(day, count=400, seed=0):
    """Rows (a, b, epoch seconds) in the order of time, on that day after 1 March 2024."""
    rng = np.random.default_rng([day, seed])
    times = MARCH + day * 86_400 + np.sort(rng.choice(86_400, count, replace=False))
    return [(f"a{rng.integers(5)}", f"b{rng.integers(4)}", int(time)) for time in times]


def lines(rows):
    return b"".join(b"%s,%s,%d\n" % (a.encode(), b.encode(), time) for a, b, time in rows)


def log(rows):
    return HEADER + lines(rows)


def relabelled(rows, *places):
    return [("zed", *row[1:]) if k in places else row for k, row in enumerate(rows)]


def night(files, paths="logs", **options):
    """Write files in the folder `logs`, or delete those given as None, and append."""
    for name, content in files.items():
        path = Path("logs", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink() if content is None else path.write_bytes(content)
    return ingest(paths, "store", EventOptions.of(**{**OPTIONS, "append": True, **options}))


def counts(done):
    return done.added, done.replaced, done.dropped


def hourly(rows):
    return Counter(
        (a, b, datetime.fromtimestamp(time // 3600 * 3600, UTC).replace(tzinfo=None)) for a, b, time in rows
    )


def holds(x, rows):
    """Whether a tensor has just those events, and no label besides theirs."""
    labels = [set(axis[:]) for axis in x.axes[:2]]
    return cells(x) == hourly(rows) and labels == [{row[k] for row in rows} for k in (0, 1)]
