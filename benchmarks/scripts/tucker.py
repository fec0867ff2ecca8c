"""A Tucker model of a Zarr array, with tensorstore and tensorly: tucker.py STORE R,R,R OUT"""

import json
import sys

import numpy as np
import tensorstore as ts
from tensorly.decomposition import tucker


def opened(store):
    return ts.open({"driver": "zarr3", "kvstore": f"file://{store}"}).result()


def fitted(array, ranks):
    """The mean squared error, and the model. pyttb would take longer to import than this takes to fit."""
    model = tucker(array, list(ranks), init="random", random_state=0)
    square = np.einsum("ijk,ijk->", array, array, dtype=float) - np.sum(model.core**2, dtype=float)
    return square / array.size, model


if __name__ == "__main__":
    store, ranks, out = sys.argv[1:]
    residual, model = fitted(opened(store).read().result(), map(int, ranks.split(",")))
    np.savez(out, model.core, *model.factors)
    print(json.dumps({"residual": residual}))
