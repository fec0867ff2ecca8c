"""Random numbers that belong to the cells of a sparse tensor."""

import numpy as np

from tensorthaw.kernels.jit import kernel


def multipliers(generator: np.random.Generator, modes: int) -> np.ndarray:
    """The odd numbers that fix a hash: two, and then one a mode."""
    return generator.integers(2**64, size=modes + 2, dtype=np.uint64) | np.uint64(1)


@kernel
def uniform(mixed: np.uint64, first: np.uint64, second: np.uint64) -> float:
    """A number in [0, 1) from the sum of a cell's indices, each times its multiplier."""
    mixed = (mixed ^ (mixed >> np.uint64(32))) * first
    mixed = (mixed ^ (mixed >> np.uint64(32))) * second
    return float(np.int64(mixed >> np.uint64(11))) * 2.0**-53


@kernel
def hash_cells(coords: np.ndarray, odd: np.ndarray) -> np.ndarray:
    """A number in [0, 1) for each column of `coords`."""
    uniforms = np.empty(coords.shape[1])
    for entry in range(len(uniforms)):
        mixed = np.uint64(0)
        for mode in range(len(coords)):
            mixed += np.uint64(coords[mode, entry]) * odd[2 + mode]
        uniforms[entry] = uniform(mixed, odd[0], odd[1])
    return uniforms
