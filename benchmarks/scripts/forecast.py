"""A week's daily counts of each label of the first mode, with pandas and SciPy: forecast.py COUNTS OUT"""

import json
import sys

import numpy as np
import pandas as pd
from ingest import saved_counts
from scipy.special import pdtrik
from score import WEEK, recent

cells = saved_counts(sys.argv[1])
rates, profile = recent(cells)
days = np.roll(profile, -(cells.index.get_level_values(-1).max() + 1) % WEEK).reshape(7, 24).sum(axis=1)
labels = rates.groupby(level=0).sum()
table = pd.DataFrame(np.outer(labels, days), labels.index).stack().to_frame("expected")
table["low"], table["high"] = np.ceil(pdtrik([[0.05], [0.95]], table["expected"].to_numpy()))
table.to_csv(sys.argv[2])
print(json.dumps({"totals": [{"expected": day} for day in days * labels.sum()]}))
