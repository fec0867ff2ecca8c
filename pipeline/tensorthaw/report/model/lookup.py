"""The data of the page's look-up: each label's components, total and history."""

from __future__ import annotations

import base64
import math
from typing import Any

import numpy as np

from tensorthaw.formatting import visible
from tensorthaw.report.charts.series import rounded
from tensorthaw.report.model.subject import Subject
from tensorthaw.report.spans import mode_name, names

_LONGEST = 200  # characters of a label
_LEAST, _COMPONENTS = 0.005, 8  # the share of a label that a listed component has, and how many are listed


def lookup(subject: Subject, share: float = 1.0) -> dict[str, Any]:
    """In JSON's types, with every mode cut to that `share` of the layout's most labels and histories.

    Tables with a row a label are sparse: `counts` says how many of the `columns` and `values` each row has.
    Labels are plain text, and long lists of numbers are `_packed`.
    """
    analysis, layout, model = subject.analysis, subject.layout, subject.analysis.model
    labels = math.ceil(share * max(map(len, layout.listed), default=0))
    histories = int(share * max(layout.detailed, default=0))
    data: dict[str, Any] = {
        "quantity": subject.quantity,
        "positive": analysis.positive,
        "components": [
            {"number": number, "name": name}
            for number, name in zip(model.numbers, subject.names, strict=True)
        ]
        if model
        else [],
        "sizes": rounded(analysis.sizes, 6),
        "modes": [_mode(subject, k, labels, histories) for k in range(len(layout.listed))],
    }
    if analysis.course:
        data |= {
            "scale": vars(layout.bins.scale),
            "fitted": "The model's anomaly" if analysis.field else "What the model expects",
            "width": layout.bins.width,
            "courses": [rounded(it) for it in subject.fitted.T],
            "hours": subject.hours * layout.has_hours,
            "days": subject.days * layout.has_days,
        }
    return data


def _mode(subject: Subject, k: int, labels: int, histories: int) -> dict[str, Any]:
    analysis, counts = subject.analysis, subject.counts
    axis, listed = analysis.axes[k], subject.layout.listed[k][:labels]
    given = axis.take(listed)
    texts = (
        [visible(it[:_LONGEST]) for it in map(str, given)]
        if given.dtype.kind in "OUT"
        else names(axis, listed)
    )
    rows = analysis.factors[k][listed]
    if analysis.positive or not analysis.course:  # without a course, the first factor carries the scale
        lengths = (
            analysis.factors[k].sum(axis=0)
            if analysis.positive
            else np.linalg.norm(analysis.factors[k], axis=0)
        )
        rows = rows / np.where(lengths, lengths, 1)
    parts = rows * analysis.sizes if analysis.positive else np.square(rows * analysis.sizes)
    least = np.maximum(
        _LEAST * parts.sum(axis=1), np.sort(parts, axis=1)[:, -min(_COMPONENTS, parts.shape[1])]
    )
    mode = {
        "name": mode_name(axis.name, quoted=False),
        "size": subject.labels_in(k),
        "labels": texts,
        "loadings": _sparse(rows * (parts >= least[:, None])),
        "others": rounded(subject.over_labels(k)),
    }
    if counts:
        history = counts[f"history_{k}"]
        mode["totals"] = _packed(counts[f"labels_{k}"][: len(listed)])
        mode["history"] = _sparse(history[:histories])
    return mode


def _sparse(table: np.ndarray) -> dict[str, Any]:
    cells = np.flatnonzero(table)
    rows, columns = np.divmod(cells, table.shape[1])
    arrays = {
        "counts": np.bincount(rows, minlength=len(table)),
        "columns": columns,
        "values": table.flat[cells],
    }
    return {"rows": len(table)} | {name: _packed(it) for name, it in arrays.items()}


def _packed(values: np.ndarray) -> list[str]:
    """A typed array of JavaScript's, as its type and its bytes in base 64. Whole numbers stay exact."""
    sizes = np.abs(values)
    if np.array_equal(sizes, values.round()) and sizes.max(initial=0) < 2**32:
        kind = np.min_scalar_type(int(sizes.max(initial=0)))
    else:
        kind = np.dtype(np.float32 if sizes.max() < 2**24 and sizes.max() > 1e-20 else np.float64)
    return [kind.name.title(), base64.b64encode(values.astype(kind.newbyteorder("<")).tobytes()).decode()]


def left_out(data: dict[str, Any]) -> list[str]:
    """Sentences on what a `lookup` lacks."""
    told = []
    for mode in data["modes"]:
        listed, name = len(mode["labels"]), mode["name"]
        if listed < mode["size"]:
            told.append(
                f"The look-up has the {listed:,} heaviest of the {mode['size']:,} labels of {name}. "
                "The others are left out to keep this page small, and are in the model's tables."
            )
        if "history" in mode and (detailed := mode["history"]["rows"]) < listed:
            told.append(
                f"The {detailed:,} heaviest labels of {name} have their own history. "
                "The others have the one that the model expects."
            )
    return told
