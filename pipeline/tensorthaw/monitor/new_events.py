"""Events that a fit is asked about, in the fit's own labels and slices of time."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tensorthaw.tensor import Tensor

FAR_SECONDS = 5 * 365 * 86_400
"""Dates this far from all others are strays."""


@dataclass(frozen=True, eq=False)
class InputRows:
    """What became of each row of the input, in the input's order.

    `kept` is False for a row that is filtered out, unreadable or left out by a data check, or whose value is
    0. `coords` (modes by rows) and `values` are those of the kept rows.
    """

    kept: np.ndarray
    coords: np.ndarray
    values: np.ndarray


@dataclass(frozen=True, eq=False)
class NewEvents:
    """A sparse tensor `x` over the fit's modes, with time last. It may have no entry, or no time.

    Each mode has the fit's `known` labels in the fit's order, and then the unseen ones. Time covers the
    period, and its slice 0 is the fit's slice `offset`. `given` says whether the period's start and end were
    stated; if not, they are the first and the last event's. Giant cells are not capped, and
    self-links stay: `diagonal` has the two modes whose self-links the fit's components leave out.
    """

    x: Tensor
    known: tuple[int, ...]
    offset: int = 0
    given: tuple[bool, bool] = (False, False)
    diagonal: tuple[int, int] | None = None
    rows: InputRows | None = None
    additional: bool = False
    """Whether those before the fit's end come on top of the fitted ones, and so are not all of their time."""
