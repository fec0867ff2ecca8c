"""Forecasts a week ahead against a tuned baseline, their intervals, and many updates against one fit.

The parts, for --only, are ahead and updates.
"""

import itertools
from functools import partial

import numpy as np
import pandas as pd

import tensorthaw as tt
from benchmarks.accuracy.components import congruence, log
from benchmarks.harness import chosen, header, row
from tensorthaw.analysis.forecasting.cells import looked_up

CORES = ("one",)
LOGS = "flights", "Chicago", "Enron", "email-Eu", "Bitcoin"
FITTED_SHARES, WEEKS = (0.4, 0.75), 10
DAY, WEEK, HOUR = (pd.Timedelta(hours=hours) for hours in (24, 168, 1))
HALF_LIVES = (2, 4, 7, 14, 28, 56, 112, 365, 1e5)
SMOOTHING = (0.003, 0.01, 0.03, 0.1, 0.2, 0.4, 0.7, 0.9, 1.0)


def events(name):
    """On the wall clock, and without Enron's stray dates or what follows email-Eu's gap of 272 days.

    DARPA has a pair once a minute, so that its floods aren't the whole of the loss.
    """
    table = log(name).assign(time=log(name).time.dt.tz_localize(None).dt.floor("s")).sort_values("time")
    table = table.drop_duplicates().astype({"a": str, "b": str}) if name == "DARPA" else table
    runs = (table.time.diff() > 200 * DAY).cumsum()
    return table[runs == runs.mode()[0]].reset_index(drop=True)


def between(table, start, end):
    return table[(table.time >= start) & (table.time < end)]


def thaw(table, end, seed=0):
    return tt.thaw(table[table.time < end], modes=["a", "b"], time="time", seed=seed)


def known_week(fit, table, start):
    """The week's events among the fit's labels, and their places: in each mode, and among its hours."""
    week = between(table, start, start + WEEK)
    places = [fit.groups(mode).index.get_indexer(week[mode]) for mode in "ab"]
    known = (places[0] >= 0) & (places[1] >= 0)
    return week[known], [it[known] for it in (*places, ((week.time - start) // HOUR).to_numpy())]


def loss(fit, table, start):
    """The Poisson loss, the sum of mean - count x log(mean), of every known cell in every hour of a week.

    This is `fit.expected(start, start + WEEK, "1h", ["a", "b"])` in its factors: Bitcoin's would take 30 GB.
    """
    (*labels, hours), forecast = known_week(fit, table, start)[1], fit._forecast
    edges, grid, timetable = (
        fit._clock.positions(fit._steps(start, start + WEEK, "1h")),
        fit.log.history.grid,
        forecast.timetable,
    )
    by_component, by_hour = timetable.split(forecast.rates.course, grid, edges)
    means = np.sum(by_component[hours] * forecast.cells.future(grid.periods).at(np.array(labels)), axis=1)
    rows = looked_up(timetable.coords, np.arange(1, timetable.coords.shape[1] + 1), np.array(labels)).astype(
        int
    )
    means += np.sum(by_hour[hours] * np.pad(timetable.shares.toarray(), ((1, 0), (0, 0)))[rows], axis=1)
    known = forecast.known_share([0, 1], {})
    total, means = known * forecast.rates.course.sums(edges).sum(), known * means
    if np.prod(list(map(len, fit.analysis.axes))) < 10_000:
        public = fit.expected(start, start + WEEK, "1h", ["a", "b"]).to_numpy()
        np.testing.assert_allclose([public.sum(), *public[hours, *labels]], [total, *means], rtol=1e-6)
    return total - np.log(means).sum()


class Baseline:
    """Decayed shares of the cells, times the decayed profile of the week, times a decayed level.

    Each of the three has its own half-life. Cells are smoothed towards the product of the labels' shares, or
    evenly, and the level has a free factor. All of those are chosen on the tested weeks themselves.
    """

    def __init__(self):
        self.cells, self.profiles, self.levels, self.counts = [], [], [], []

    def add(self, fit, table, start):
        past, (week, (*_, hours)) = table[table.time < start], known_week(fit, table, start)
        ages, sizes = (start - past.time) / DAY, [len(fit.groups(mode)) for mode in "ab"]
        phases, elapsed = (past.time - start) // HOUR % 168, np.arange(1, int(24 * ages.max()) + 2)
        cells, profiles, levels = [], [], []
        for half_life in HALF_LIVES:
            shares = 0.5 ** (ages / half_life)
            exposure = np.bincount(-elapsed % 168, 0.5 ** ((elapsed - 0.5) / 24 / half_life))
            levels.append(168 * shares.sum() / exposure.sum())
            profile = np.bincount(phases, shares, 168) / exposure
            profiles += [(1 - it) * profile[hours] / profile.sum() + it / 168 for it in SMOOTHING]
            shares /= shares.sum()
            own = shares.groupby([past.a, past.b]).sum().reindex(pd.MultiIndex.from_frame(week[["a", "b"]]))
            alone = [shares.groupby(past[it]).sum().reindex(week[it]).fillna(0).to_numpy() for it in "ab"]
            for even, smoothing in itertools.product((0.02, 0.1, 0.3, 1), SMOOTHING):
                first, second = ((1 - even) * it + even / n for it, n in zip(alone, sizes, strict=True))
                cells.append((1 - smoothing) * own.fillna(0).to_numpy() + smoothing * first * second)
        self.cells.append(-np.log(cells).sum(axis=1))
        self.profiles.append(-np.log(profiles).sum(axis=1))
        self.levels.append(levels)
        self.counts.append(len(week))

    def losses(self):
        """Each week's, at the settings that are best over all of them."""
        counts, levels = np.array(self.counts)[:, None], np.array(self.levels)
        levels *= counts.sum() / levels.sum(axis=0)
        parts = np.array(self.cells), np.array(self.profiles), levels - counts * np.log(levels)
        return sum(it[:, it.sum(axis=0).argmin()] for it in parts)


def covered(fit, table, start, every, by=()):
    """For each step and group in which an event or more is expected, whether its interval holds the count."""
    frame = fit.forecast(start, start + WEEK, every, by).to_dataframe().query("expected >= 1")
    week = between(table, start, start + WEEK)
    counts = (
        week.groupby([week.time.dt.floor(pd.Timedelta(every)), *by]).size().reindex(frame.index, fill_value=0)
    )
    return ((frame.lower <= counts) & (counts <= frame.upper)).to_numpy()


def weeks_ahead(table, fits):
    """From each fit and its end, week by week: a forecast, and then an update."""
    baseline, ours, hits = Baseline(), [], []
    for fit, end in fits:
        for start in pd.date_range(end, periods=WEEKS, freq=WEEK):
            if start + WEEK > table.time.iloc[-1]:
                break
            baseline.add(fit, table, start)
            ours.append(loss(fit, table, start))
            hits.append([covered(fit, table, start, *it) for it in (("24h",), ("1h",), ("24h", ["a"]))])
            fit = fit.update(between(table, start, start + WEEK), start, start + WEEK)
    theirs, count = baseline.losses(), sum(baseline.counts)
    coverage = (f"{np.concatenate(it).mean():.1%}" for it in zip(*hits, strict=True))
    return (
        f"{sum(ours) / count:.3f}",
        f"{theirs.sum() / count:.3f}",
        f"{np.sum(ours < theirs)} of {len(ours)}",
        *coverage,
    )


def ahead():
    covers = "90% intervals cover: daily totals (target 85% to 95%)"
    header("log", "loss an event", "tuned baseline", "weeks won", covers, "hourly totals", "a label's days")
    made = {"planted": partial(planted, 9001), "planted, with trends": partial(trending, 9002)}
    for name in (*made, *LOGS, "DARPA"):
        table = made.get(name, partial(events, name))()
        ends = [table.time[int(share * len(table))].normalize() for share in FITTED_SHARES]
        row(name, *weeks_ahead(table, [(thaw(table, end), end) for end in ends]))


def planted(seed):
    x, _ = tt.synthetic.planted_cycles(windows=14, rank=8, burst=2, seed=seed)
    block = x.block()
    a, b, hours = np.repeat(block.coords, block.values.astype(int), axis=1)
    return pd.DataFrame({"a": a, "b": b, "time": x.axes[2].take(hours)})


def trending(seed, days=210, rank=5, labels=60):
    """Groups with their own hours, trends of up to 1.5% a day, and a noise of 10% from day to day."""
    generator, hours, parts = np.random.default_rng(seed), np.arange(24 * days), []
    for growth in generator.uniform(-0.005, 0.015, rank):
        cycle = np.exp(1.5 * np.cos((hours - generator.uniform(8, 20)) * np.pi / 12))
        cycle *= np.where(hours // 24 % 7 > 4, generator.uniform(0.2, 1.2), 1)
        level = np.exp(growth * (np.arange(days) - days / 2) + generator.normal(0, 0.1, days)).repeat(24)
        times = np.repeat(hours, generator.poisson(4 * level * cycle / cycle.mean()))
        a, b = (generator.choice(labels, len(times), p=generator.dirichlet([0.15] * labels)) for _ in "ab")
        parts.append(pd.DataFrame({"a": a, "b": labels + b, "time": pd.Timestamp("2024") + times * HOUR}))
    return pd.concat(parts).sort_values("time", ignore_index=True)


def nightly(table, first, whole, nights=100):
    """`first` after so many updates, beside the `whole` fit of the same events."""
    fit, start = first, first.end.ceil("D")
    for night in pd.date_range(start, periods=nights):
        fit = fit.update(between(table, night, night + DAY), end=night + DAY)
    end = start + nights * DAY
    losses = [loss(it, table, end) / len(known_week(it, table, end)[0]) for it in (fit, whole)]
    ranks = f"{first.rank}, {fit.rank}, {whole.rank}"
    return (
        ranks,
        f"{congruence(fit, whole):.2f}",
        f"{congruence(first, whole):.2f}",
        f"{losses[0] / losses[1] - 1:+.2%}",
    )


def updates():
    header(
        "log",
        "rank: first, updated, whole",
        "congruence with the whole fit (target 0.9)",
        "without the updates",
        "next week's loss (target within 1%)",
        "congruence between seeds of the whole fit",
    )
    for name in ("planted", *LOGS):
        table = planted(9000) if name == "planted" else events(name)
        start = table.time[int(0.4 * len(table))].normalize()
        whole, other = (thaw(table, start + 100 * DAY, seed) for seed in (0, 1))
        row(name, *nightly(table, thaw(table, start), whole), f"{congruence(whole, other):.2f}")


def main():
    for _, part in chosen({part.__name__: part for part in (ahead, updates)}):
        part()
