"""A field's pattern on a regular grid that a page can hold."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensorthaw.axes import Axis
from tensorthaw.metadata import Metadata
from tensorthaw.preprocess.lazy.geography import compass
from tensorthaw.report.charts.series import rounded
from tensorthaw.report.sections import Map


def map_of(
    caption: str,
    values: np.ndarray,
    grid: Sequence[Axis],
    unit: str,
    cells: int,
    metadata: Metadata | None = None,
) -> Map:
    """`values` over the rows and columns of `grid`, in up to about so many `cells`, each from the nearest."""
    geographic = all(compass(axis, 0, metadata) for axis in grid)
    thinning = max(math.sqrt(values.size / cells), 1)
    nearest, ends = [], []
    for k, axis in enumerate(grid):
        places = axis[:].astype(float) if axis[:1].dtype.kind in "iuf" else np.arange(len(axis), dtype=float)
        places = np.unwrap(places, period=360) if geographic and k else places
        order = np.argsort(places)
        half = np.ptp(places) / (2 * (len(axis) - 1)) if len(axis) > 1 else 0.5
        pole = 90 if geographic and not k else math.inf
        low, high = max(places.min() - half, -pole), min(places.max() + half, pole)
        edges = np.linspace(low, high, math.ceil(len(axis) / thinning) + 1)
        at = np.interp((edges[1:] + edges[:-1]) / 2, places[order], np.arange(len(axis)))
        nearest.append(order[at.round().astype(int)])
        ends.append(edges[[0, -1]].tolist())
    shown = values[np.ix_(*nearest)]
    digits = 2 - math.floor(math.log10(np.abs(np.nan_to_num(shown)).max() or 1))
    names = ("latitude", "longitude") if geographic else (grid[0].name, grid[1].name)
    return Map(caption, rounded(shown.round(digits)), (*ends[1], *ends[0]), unit, names, geographic)
