"""CP at the largest rank whose CORCONDIA is high, with tensorly and TLViz: cp.py NPY MAX_RANK OUT"""

import json
import sys

import numpy as np
from tensorly.decomposition import parafac
from tlviz.model_evaluation import core_consistency

RESTARTS, HIGH = 3, 80


def fitted(array, rank, seed):
    model, errors = parafac(array, rank, init="random", tol=1e-6, random_state=seed, return_errors=True)
    return 1 - errors[-1], model


def chosen(array, max_rank):
    """The fit and the model. Ranks rise until the CORCONDIA falls, and only the last gets further starts."""
    fits = [fitted(array, 1, 0)]
    for rank in range(2, max_rank + 1):
        if core_consistency((fit := fitted(array, rank, 0))[1], array) < HIGH:
            break
        fits.append(fit)
    further = (fitted(array, len(fits), seed) for seed in range(1, RESTARTS))
    return max([fits[-1], *further], key=lambda fit: fit[0])


if __name__ == "__main__":
    path, max_rank, out = sys.argv[1:]
    fit, (weights, factors) = chosen(np.load(path), int(max_rank))
    np.savez(out, weights, *factors)
    print(json.dumps({"rank": len(weights), "fit": fit}))
