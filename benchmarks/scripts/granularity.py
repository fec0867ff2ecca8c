"""A log's change points, with pandas and ruptures: granularity.py LOG MODE,MODE TIME OUT"""

import json
import sys

import numpy as np
import ruptures
from ingest import counts
from scipy import sparse
from scipy.sparse.linalg import svds

DIRECTIONS = 8


def edges_of(cells):
    """From the leading directions of the marginals' square roots, under a penalty like the BIC's."""
    *modes, _ = cells.index.codes
    hours = cells.index.get_level_values(-1)
    marginals = sparse.hstack([sparse.csr_array((cells.to_numpy(float), (hours, mode))) for mode in modes])
    left, sizes, _ = svds(marginals.sqrt(), DIRECTIONS, random_state=0)
    signal = left * sizes
    noise = np.diff(signal, axis=0).var(axis=0).sum() / 2
    return [0, *map(int, ruptures.KernelCPD("linear").fit(signal).predict(pen=noise * np.log(len(signal))))]


if __name__ == "__main__":
    *source, out = sys.argv[1:]
    edges = edges_of(counts(*source))
    np.savetxt(out, edges, "%d")
    print(json.dumps({"edges": edges}))
