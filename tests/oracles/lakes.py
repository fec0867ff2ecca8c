from tests.oracles.events import cells


def totals(x):
    """A tensor of days as {(label, ..., "2024-03-01"): sum}, on the clock of its zone."""
    import pandas as pd

    zone = x.axes[-1].timezone or "UTC"
    return {
        (*labels, str(pd.Timestamp(day, tz="UTC").tz_convert(zone).date())): value
        for (*labels, day), value in cells(x).items()
    }
