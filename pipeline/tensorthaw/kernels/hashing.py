"""Random numbers that belong to the cells of a sparse tensor."""

import numpy as np

from tensorthaw.kernels.jit import kernel


@kernel
def hash_cells(coords: np.ndarray, odd: np.ndarray) -> np.ndarray:
    """A number in [0, 1) for each column of `coords`. `odd` has two multipliers, and then one a mode."""
    uniforms = np.empty(coords.shape[1])
    for entry in range(len(uniforms)):
        mixed = np.uint64(0)
        for mode in range(len(coords)):
            mixed += np.uint64(coords[mode, entry]) * odd[2 + mode]
        for turn in range(2):
            mixed = (mixed ^ (mixed >> np.uint64(32))) * odd[turn]
        uniforms[entry] = np.int64(mixed >> np.uint64(11)) * 2.0**-53
    return uniforms
