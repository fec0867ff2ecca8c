"""One night's update after 30 days and after 3,000, beside fitting all of the events again."""

import tempfile

import numpy as np
import pandas as pd

import tensorthaw as tt
from benchmarks.harness import chosen, duration, header, measure, row

CORES = ("one",)
START, DAY = pd.Timestamp("2015-01-05"), pd.Timedelta(days=1)
CASES = {
    "1,000 events a day, 100 x 100 labels": (1000, 100),
    "1,000 events a day, 2,000 x 2,000": (1000, 2000),
}
GROUPS = 5


def log(days, rate, labels):
    """Groups that each write among themselves, around an hour of their own."""
    generator, count = np.random.default_rng(0), days * rate
    group = generator.integers(GROUPS, size=count)
    a, b = ((labels // GROUPS) * generator.random((2, count)) ** 2).astype(int) * GROUPS + group
    hours = 24 * np.repeat(np.arange(days), rate) + generator.normal(8 + 2 * group, 3) % 24
    return pd.DataFrame({"a": a, "b": b, "time": START + pd.to_timedelta((3600 * hours).astype(int), "s")})


def night(days, rate, labels):
    """The seconds of the fit, of an update, and of a whole night: load, update, forecast and save."""
    events, end = log(days + 1, rate, labels), START + days * DAY
    past, new = events[events.time < end], events[events.time >= end]
    fitting = measure(lambda: tt.thaw(past, modes=["a", "b"], time="time"))
    with tempfile.TemporaryDirectory() as folder:
        fitting.result.save(f"{folder}/old.npz")

        def whole():
            fit = tt.load(f"{folder}/old.npz").update(new, end=end + DAY)
            fit.forecast()
            fit.save(f"{folder}/new.npz")

        update = measure(lambda: fitting.result.update(new, end=end + DAY), compiles=True)
        return fitting.seconds, update.seconds, measure(whole, compiles=True).seconds


def main():
    header("log", "work", "after 30 days", "after 3,000", "ratio (target 1.5 at most)")
    for name, case in chosen(CASES):
        works = "fit it all again", "update", "load, update, forecast and save"
        for work, short, long in zip(works, night(30, *case), night(3000, *case), strict=True):
            row(name, work, duration(short), duration(long), long / short)
