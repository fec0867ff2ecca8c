"""From a log to windows, a rank, a model and a picture: thaw.py LOG MODE,MODE TIME MAX_RANK OUT"""

import json
import sys

import numpy as np
from cp import chosen
from granularity import edges_of
from ingest import counts
from report import draw


def analyse(cells, max_rank, out):
    edges = edges_of(cells)
    windows = np.searchsorted(edges, cells.index.get_level_values(-1), "right") - 1
    shape = (*cells.index.levshape[:-1], len(edges) - 1)
    places = np.ravel_multi_index((*cells.index.codes[:-1], windows), shape)
    rates = np.bincount(places, cells, np.prod(shape)).reshape(shape) / np.diff(edges)
    _, model = chosen(rates, int(max_rank))
    draw(model, out)
    return {"edges": edges, "rank": len(model[0])}


if __name__ == "__main__":
    *source, max_rank, out = sys.argv[1:]
    print(json.dumps(analyse(counts(*source), max_rank, out)))
