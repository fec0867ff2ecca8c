"""Random numbers that belong to the cells of a sparse tensor, and entries drawn by them."""

import numpy as np

from tensorthaw.kernels.jit import kernel


def multipliers(generator: np.random.Generator, modes: int) -> np.ndarray:
    """The odd numbers that fix a hash: two, and then one a mode."""
    return generator.integers(2**64, size=modes + 2, dtype=np.uint64) | np.uint64(1)


@kernel
def _uniform(mixed: np.uint64, first: np.uint64, second: np.uint64) -> float:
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
        uniforms[entry] = _uniform(mixed, odd[0], odd[1])
    return uniforms


@kernel
def draw_entries(
    coords: np.ndarray, values: np.ndarray, odd: np.ndarray, weights: tuple, least: float, taken: np.ndarray,
    chances: np.ndarray,
) -> int:  # fmt: skip
    """Fill `taken` with the positions drawn, and `chances` with their chances, and count them.

    An entry's chance is `least`, plus its magnitude times its slices' `weights`.
    """
    count = 0
    for entry in range(len(values)):
        chance, mixed = abs(values[entry]), np.uint64(0)
        for mode in range(len(weights)):
            index = np.uint64(coords[mode, entry])
            chance *= weights[mode][index]
            mixed += index * odd[2 + mode]
        taken[count], chances[count] = entry, min(chance + least, 1.0)
        count += _uniform(mixed, odd[0], odd[1]) < chance + least
    return count
