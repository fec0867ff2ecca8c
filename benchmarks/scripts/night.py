"""Score a night, add it to the counts and fit again: night.py COUNTS START LOG MODE,MODE TIME MAX_RANK OUT"""

import json
import sys
from pathlib import Path

import pandas as pd
from ingest import counts, save_counts, saved_counts
from score import findings, first
from thaw import analyse

past, start, *source, max_rank, out = sys.argv[1:]
past, new = saved_counts(past), counts(*source, start)
Path(out).mkdir()
(table := findings(past, new)).to_csv(Path(out, "findings.csv"))
save_counts(cells := pd.concat([past, new]), Path(out, "counts.parquet"))
print(json.dumps(first(table) | analyse(cells, max_rank, Path(out, "model.png"))))
