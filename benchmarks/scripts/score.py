"""The oddest hours of new events, with pandas and SciPy: score.py COUNTS START LOG MODE,MODE TIME OUT"""

import json
import sys

import pandas as pd
from ingest import counts, saved_counts
from scipy.special import xlogy

HALF_LIFE, WEEK, SHOWN = 168, 168, 20


def recent(cells):
    """Each cell's events an hour, with the last weeks counting most, and the profile of the week."""
    hours = cells.index.get_level_values(-1)
    weights = 0.5 ** ((hours.max() - hours) / HALF_LIFE)
    rates = (cells * weights).groupby(cells.index.names[:-1]).sum() * (1 - 0.5 ** (1 / HALF_LIFE))
    profile = cells.groupby(hours % WEEK).sum().reindex(range(WEEK), fill_value=0) + 1
    return rates, (profile / profile.mean()).to_numpy()


def findings(past, new):
    """Of cells and of labels, by Poisson deviance."""
    (rates, profile), (*modes, time) = recent(past), new.index.names
    tables = []
    for by in (modes, *([mode] for mode in modes)):
        usual = rates.groupby(by).sum().rename("expected")
        table = new.groupby([*by, time]).sum().reset_index(name="observed").join(usual, on=by)
        seen = table["observed"]
        table["expected"] = mean = (table["expected"].fillna(0) + usual.median()) * profile[
            table[time] % WEEK
        ]
        tables.append(table.assign(score=xlogy(seen, seen / mean) - seen + mean).nlargest(SHOWN, "score"))
    return pd.concat(tables).nlargest(SHOWN, "score").convert_dtypes()


def first(table):
    return {"first": table.iloc[:1, 0].dropna().tolist()}


if __name__ == "__main__":
    past, start, *source, out = sys.argv[1:]
    table = findings(saved_counts(past), counts(*source, start))
    table.to_csv(out)
    print(json.dumps(first(table)))
