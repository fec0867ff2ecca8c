"""A user's own utility, which is Python, and so is scanned in Python."""

import math
from collections.abc import Callable

import numpy as np

from tensorthaw.errors import BudgetError, ConfigError
from tensorthaw.formatting import describe
from tensorthaw.kernels.scans.window import MAX_DENSE, Window, gains_little

WHOLE_MATRIX = 2**22
"""A function gets a matrix of up to this many cells whole, and a larger one without its empty lines."""
_PROBED = 8  # at every such slice of a window, a function must show that it ignores empty rows and columns


def scan_custom(window: Window, function: Callable[[np.ndarray], float], threshold: float) -> None:
    slices, state = window.slices, window.state[0]
    shape = slices.shape[0], math.prod(slices.shape[1:])
    whole = math.prod(shape) <= WHOLE_MATRIX
    places = np.ravel_multi_index(tuple(slices.coords), slices.shape) if whole else None
    sums, listed = window.cells["sum"], window.listed[: window.size]
    k, before, count = 0, float(state["before"]), int(state["count"])
    while k < len(window.marks):
        entries = slice(slices.starts[k], slices.starts[k + 1])
        ids = slices.ids[entries]
        listed = np.concatenate([listed, ids[sums[ids] == 0]])
        sums[ids] += slices.values[entries]
        listed = listed[sums[listed] != 0]
        if places is not None:
            matrix = np.zeros(shape)
            matrix.ravel()[places[listed]] = sums[listed]
            after = value_of(function, matrix)
        else:
            matrix = _occupied_part(slices.rows[listed], slices.columns[listed], sums[listed])
            padded = value_of(function, np.pad(matrix, ((1, 2), (3, 4)))) if count % _PROBED == 0 else None
            after = value_of(function, matrix)
            if padded is not None and not math.isclose(after, padded, rel_tol=1e-7, abs_tol=1e-12):
                raise BudgetError(
                    f"A window's matrix is {describe(shape)}, so the utility gets only its occupied rows and "
                    "columns, but this utility depends on the empty ones too. Write it so that it doesn't, "
                    "such as with a sum in place of a mean."
                )
        if gains_little(before, after, threshold):
            window.marks[k], sums[listed] = window.budget[0], 0.0
            listed, before, count = listed[:0], 0.0, 0
        else:
            before, count, k = after, count + 1, k + 1
    window.listed[: len(listed)] = listed
    state["used"], state["before"], state["count"] = len(listed), before, count


def _occupied_part(rows: np.ndarray, columns: np.ndarray, values: np.ndarray) -> np.ndarray:
    where = tuple(np.unique(lines, return_inverse=True)[1] for lines in (rows, columns))
    # One empty row and one empty column stand for all the others, so that a maximum or minimum sees a zero.
    shape = tuple(int(lines.max(initial=0)) + 2 for lines in where)
    if math.prod(shape) > MAX_DENSE:
        raise BudgetError(
            f"A window grew to {describe(shape)} occupied rows and columns, more than the {MAX_DENSE:,} "
            "cells that your own utility can be given. Raise the threshold, or use a built-in utility."
        )
    matrix = np.zeros(shape)
    matrix[where] = values
    return matrix


def value_of(function: Callable[[np.ndarray], float], matrix: np.ndarray) -> float:
    value = np.asarray(function(matrix))
    if value.size != 1 or value.dtype.kind not in "biuf" or not np.isfinite(value).all():
        raise ConfigError(
            "A utility must return one finite number for a window's matrix, but this one returned "
            f"{np.array2string(value, threshold=6)}."
        )
    return float(value.item())
