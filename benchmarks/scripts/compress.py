"""ST-HOSVD of a Zarr array to an error, with tensorstore and NumPy: compress.py STORE ERROR OUT"""

import json
import sys

import numpy as np
import tensorstore as ts


def opened(store):
    return ts.open({"driver": "zarr3", "kvstore": f"file://{store}"}).result()


def st_hosvd(core, error):
    """The core, the factors and the relative error."""
    factors, total = [], None
    for _ in range(core.ndim):
        unfolding = core.reshape(len(core), -1)
        values, vectors = np.linalg.eigh(unfolding @ unfolding.T)
        total = total or float(values.sum(dtype=float))
        factors.append(vectors[:, np.sum(np.cumsum(values) <= error**2 * total / core.ndim) :])
        core = (unfolding.T @ factors[-1]).reshape(*core.shape[1:], -1)
    return core, factors, float(1 - np.sum(core**2, dtype=float) / total) ** 0.5


def ratio(shape, ranks):
    return float(np.prod(shape) / (np.prod(ranks) + np.dot(shape, ranks)))


if __name__ == "__main__":
    store, error, out = sys.argv[1:]
    array = opened(store).read().result()
    core, factors, reached = st_hosvd(array, float(error))
    np.savez(out, core, *factors)
    print(json.dumps({"compression": ratio(array.shape, core.shape), "relative_error": reached}))
