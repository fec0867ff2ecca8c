"""Counts that last from one night to the next, so that a report reads only the new events."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from tensorthaw.axes import label_places
from tensorthaw.report.model.counts import PHASES, Counts, Layout


def save_counts(path: Path, layout: Layout, counts: Counts) -> None:
    """With what `carried` needs of their layout. The histories, which are mostly zeros, are saved sparse."""
    arrays = {name: it for name, it in counts.items() if not name.startswith("history")}
    arrays |= {f"edges_{name}": it for name, it in layout.edges.items()}
    arrays |= {"numbers": _numbers(layout), "origin": layout.course.windows.base[:1]}
    for k, (axis, listed) in enumerate(zip(layout.analysis.axes, layout.listed, strict=True)):
        cells = np.flatnonzero(history := counts[f"history_{k}"]).astype(np.int32)
        arrays |= {f"cells_{k}": cells, f"values_{k}": history.flat[cells], f"listed_{k}": listed}
        arrays[f"sizes_{k}"] = np.array([len(axis), len(history)])
    np.savez(path, **arrays, weekly=layout.weekly)  # type: ignore[arg-type]


def carried(path: Path, layout: Layout) -> tuple[Layout, Counts] | None:
    """The saved counts in the layout of an update of their fit, which keeps the order of the old labels.

    An old label keeps its place in the layout only if it was counted. There are no counts if a new edge cuts
    an old bin or window.
    """
    with np.load(path, allow_pickle=False) as saved:
        old = dict(saved)
    if old["origin"] != layout.course.windows.base[:1] or old["weekly"] != layout.weekly:
        return None
    counts, places = {"week": old["week"]}, {}
    for name, edges in layout.edges.items():
        was = old[f"edges_{name}"]
        if not np.isin(edges[edges < was[-1]], was).all() or was[-1] > edges[-1]:
            return None
        places[name] = np.searchsorted(edges, was[:-1], "right") - 1
        counts[name] = np.bincount(places[name], old[name], len(edges) - 1)
    size = len(layout.bins)
    if ("component_bins" in old) != layout.by_component:
        return None
    if layout.by_component:
        order = label_places(old["numbers"], _numbers(layout))
        bins, week = (old[f"component_{it}"][:, order] * (order >= 0) for it in ("bins", "week"))
        counts["component_bins"] = np.stack([np.bincount(places["bins"], it, size) for it in bins.T], axis=1)
        counts["component_week"] = week
    columns, listed, detailed = np.append(places["bins"], size + np.arange(PHASES)), [], []
    for k, (rows, most) in enumerate(zip(layout.listed, layout.detailed, strict=True)):
        (known, histories), at = old[f"sizes_{k}"], label_places(old[f"listed_{k}"], rows)
        counted = (at >= 0) | (rows >= known)
        full = counted & (at < histories) & (np.arange(len(rows)) < most)
        kept = np.append(np.flatnonzero(full), np.flatnonzero(counted & ~full))
        listed.append(rows[kept])
        detailed.append(int(full.sum()))
        counts[f"labels_{k}"] = np.append(old[f"labels_{k}"], 0)[at[kept]]
        was, column = np.divmod(old[f"cells_{k}"], len(columns))
        now = label_places(at[full], np.arange(histories))[was]
        cells, shape = (now * (size + PHASES) + columns[column])[now >= 0], (detailed[k], size + PHASES)
        counts[f"history_{k}"] = np.bincount(cells, old[f"values_{k}"][now >= 0], np.prod(shape)).reshape(
            shape
        )
    return replace(layout, listed=tuple(listed), detailed=tuple(detailed)), counts


def _numbers(layout: Layout) -> np.ndarray:
    return np.array(layout.analysis.model.numbers if layout.analysis.model else (), np.int64)
