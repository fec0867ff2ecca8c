"""Logs with incidents planted in them, and slow, obvious versions of what detection computes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

HOUR, DAY = 3600, 86_400


@dataclass(frozen=True)
class Incident:
    """What was planted from the second `start` to before `end`. An outage has no labels."""

    name: str
    start: int
    end: int
    sources: frozenset = frozenset()
    targets: frozenset = frozenset()

    def matches(self, finding, seconds):
        """Whether a row of `anomalies` is of this time and direction, and has much the same labels."""
        start, end = seconds(finding["start"]), seconds(finding["end"])
        if not (start < self.end and self.start < end):
            return False
        if not self.sources:
            return finding["observed"] < finding["expected"] and not (finding["from"] or finding["to"])
        pairs = (set(finding["from"]), self.sources), (set(finding["to"]), self.targets)
        return all(len(found & true) >= 0.7 * len(found | true) for found, true in pairs)


def office_log(days=70, people=60, a_day=400, seed=0):
    """Mail within three teams, in working hours but for a trickle. `time` is in seconds from a Monday."""
    rng = np.random.default_rng(seed)
    hours = np.arange(24 * days)
    working = (hours // 24 % 7 < 5) & (hours % 24 >= 9) & (hours % 24 < 18)
    moods = np.repeat(rng.gamma(60, 1 / 60, days), 24)
    starts = HOUR * np.repeat(hours, rng.poisson(a_day / 10 * np.where(working, 1, 0.05) * moods))
    team, size = rng.integers(3, size=len(starts)), people // 3
    ends = team * size + (size * rng.random((2, len(starts))) ** 2).astype(int)
    return events(*ends, starts + rng.integers(HOUR, size=len(starts)))


def events(sources, targets, times):
    return pd.DataFrame(
        dict(zip(("from", "to", "time"), np.broadcast_arrays(sources, targets, times), strict=True))
    )


def scan(log, start, rng, targets=150):
    """A usual sender writes to many people within ten minutes."""
    people = rng.choice(np.unique(log[["from", "to"]]), targets, replace=False)
    return events(rng.choice(log["from"]), people, start + rng.integers(600, size=targets))


def planted(log, days, seed=0, targets=150, span=HOUR):
    """The log with five incidents, each in the busiest 8 hours of an ordinary working day among `days`.

    The block, the new source and the pair last `span` seconds.
    """
    rng, people = np.random.default_rng(seed), np.unique(log[["from", "to"]])
    totals = (log["time"] // DAY).value_counts().reindex(days, fill_value=0)
    busy = totals >= 0.8 * np.maximum(
        totals.rolling(15, center=True, min_periods=1).quantile(0.6), totals.quantile(0.6)
    )
    by_hour = np.bincount(log["time"] // HOUR % 24, minlength=24)
    first = np.convolve(np.tile(by_hour, 2), np.ones(8), "valid")[:24].argmax()
    outage, *starts = rng.choice(totals.index[busy], 5, replace=False) * DAY + first * HOUR
    starts += rng.integers(6 * HOUR, size=4)
    rows, columns = np.meshgrid(*rng.choice(people, (2, 6), replace=False))
    pair = log.iloc[rng.integers(len(log))]
    added = {
        "scan": scan(log, starts[0], rng, targets),
        "block": events(np.repeat(rows, 3), np.repeat(columns, 3), starts[1] + rng.integers(span, size=108)),
        "new source": events(
            people.max() + 1, rng.choice(people, 40), starts[2] + rng.integers(span, size=40)
        ),
        "pair": events(pair["from"], pair["to"], starts[3] + rng.integers(span, size=50)),
    }
    incidents = [
        Incident(name, it["time"].min(), it["time"].max() + 1, frozenset(it["from"]), frozenset(it["to"]))
        for name, it in added.items()
    ]
    kept = log[~log["time"].between(outage, outage + 8 * HOUR, "left")]
    whole = pd.concat([kept, *added.values()], ignore_index=True)
    return whole, [*incidents, Incident("outage", outage, outage + 8 * HOUR)]


def places(findings, incidents, seconds=int):
    """By incident, the places among the `findings`, from 1, of those that match it."""
    rows = findings.to_dict("records")
    return {it.name: [k for k, row in enumerate(rows, 1) if it.matches(row, seconds)] for it in incidents}


def window_sums(groups, times, amounts, reach):
    """For each entry, the distinct times and the amount of its group within `reach` of it."""
    near = (groups[:, None] == groups) & (np.abs(times[:, None] - times) <= reach)
    return np.array([len(set(times[row])) for row in near]), near @ amounts
