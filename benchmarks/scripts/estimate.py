"""A Tucker residual from a random sub-tensor, with tensorstore and tensorly: estimate.py STORE R,R,R OUT"""

import json
import sys
from pathlib import Path

import numpy as np
from tucker import fitted, opened

SAMPLES = 80


def sample(store):
    array, random = opened(store), np.random.default_rng(0)
    indices = tuple(np.sort(random.permutation(side)[:SAMPLES]) for side in array.shape)
    return array.oindex[indices].read().result().astype(float)


if __name__ == "__main__":
    store, ranks, out = sys.argv[1:]
    result = json.dumps({"value": fitted(sample(store), map(int, ranks.split(",")))[0]})
    Path(out).write_text(result)
    print(result)
