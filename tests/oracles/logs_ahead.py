"""Logs whose true rates are known, to forecast and to update."""

import numpy as np
import pandas as pd

START, DAY, TEAM = pd.Timestamp("2024-01-01"), pd.Timedelta(days=1), 6
COLUMNS = {"modes": ["from", "to"], "time": "at"}


def day(number):
    return START + number * DAY


def hourly_rates(team, first, stop):
    """Team 0 works in office hours, and the others by night, on every day of the week."""
    hours = np.arange(24 * first, 24 * stop)
    office = (hours % 24 >= 9) & (hours % 24 < 17)
    return 0.2 + (20 * (office & (hours // 24 % 7 < 5)) if team == 0 else 6 * ~office)


def team_events(team, first, stop, seed=0, scale=1.0):
    """Those of the days from `first`, among the team's own senders and recipients."""
    generator = np.random.default_rng([seed, team, first + 10_000])
    hours = np.repeat(
        np.arange(24 * first, 24 * stop), generator.poisson(scale * hourly_rates(team, first, stop))
    )
    senders, recipients = TEAM * team + generator.integers(TEAM, size=(2, len(hours)))
    minutes = 60 * hours + generator.integers(60, size=len(hours))
    return pd.DataFrame(
        {"from": senders, "to": 100 + recipients, "at": START + pd.to_timedelta(minutes, "min")}
    )


def events(first, stop, seed=0, scales=(1.0, 1.0)):
    return pd.concat(
        [team_events(team, first, stop, seed, it) for team, it in enumerate(scales)], ignore_index=True
    )


def nightly(fit, log, first, stop):
    """The fit after each night."""
    for night in range(first, stop):
        yield (fit := fit.update(log[log["at"].dt.normalize() == day(night)], day(night), day(night + 1)))
