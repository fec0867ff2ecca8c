"""The digest of some new events: a few plain lines for people, and the same as JSON for a pager."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensorthaw.errors import ConfigError
from tensorthaw.formatting import counted, number, visible
from tensorthaw.report.sections import Section, Table
from tensorthaw.report.tables import write_table

if TYPE_CHECKING:
    import pandas as pd

    from tensorthaw.monitor.new_events import NewEvents
    from tensorthaw.results.thaw import Thaw

Digest = dict[str, Any]
FINDINGS, SCORES, TEXT, JSON = "findings.csv", "scores.csv", "digest.txt", "digest.json"
_LINES, _FINDINGS, _LABELS = 5, 20, 1000
_ODD = 0.5  # the score of a finding that ordinary data has every third day


def unscored(reason: str) -> Digest:
    """The digest of a run that had nothing to score."""
    empty = dict.fromkeys(["start", "end", "observed", "expected", "late"])
    return {
        "alert": False,
        "scored": False,
        **empty,
        "alerts": 0,
        "findings": [],
        "news": [],
        "lines": [reason],
    }


def score(
    fit: Thaw, events: Any, folder: Path, start: Any, end: Any, false_alarms: str | float, rows: bool
) -> Digest:
    """Find what is odd in the `events`, and save the digest in `folder`; with `rows`, their scores too."""
    import numpy as np

    if fit.analysis.course is None and any(axis.is_time for axis in fit.analysis.axes):
        raise ConfigError(
            "This fit has no windows of time, so it can't score events. Put a granularity step before its "
            "cp step, or use tensorthaw thaw."
        )
    with ExitStack() as stack:
        _ = fit._baseline  # a fit that can't score is refused before any file is read
        new = stack.enter_context(fit._reading(events, start, end))
        if not new.x.shape[-1]:
            clock = fit._clock
            day = new.offset + max(round(86_400 / clock.slice_seconds), 1)
            new = stack.enter_context(fit._reading(None, *fit._times(np.array([new.offset, day]))))
        findings = fit.anomalies(new, false_alarms=false_alarms)
        digest = digest_of(fit, new, findings)
    if rows:
        scores = fit.score(events)
        write_table(folder / SCORES, {"row": np.arange(1, len(scores) + 1), "score": scores})
    save_digest(folder, digest, findings)
    return digest


def digest_of(fit: Thaw, new: NewEvents | None, findings: pd.DataFrame, is_night: bool = False) -> Digest:
    """Of the `findings` in the `new` events, or else in the fitted data.

    In a night, the events before the fit's end are late ones, and are counted apart.
    """
    alerts = findings[findings["alert"]]
    verdict = counted(len(alerts), "alert") if len(alerts) else "No alert"
    told = alerts[:_LINES] if len(alerts) else findings[findings["score"] > _ODD][:1]
    judged = "whole" in set(told["kind"])
    facts, opening = _totals(fit, new, is_night, judged) if new else ({}, "In the fitted data")
    lines = [f"{opening}. {verdict}."]
    lines += [f"{'ALERT' if len(alerts) else 'Odd, though no alert'}: {text}" for text in told["description"]]
    if len(alerts) > _LINES:
        lines.append(f"{FINDINGS} has the other {len(alerts) - _LINES:,}.")
    rows = [_plain_finding(row, fit.modes) for row in findings[:_FINDINGS].to_dict("records")]
    scored = {
        "alert": bool(len(alerts)),
        "scored": True,
        "alerts": len(alerts),
        "findings": rows,
        "lines": lines,
    }
    return unscored("") | facts | scored


def _totals(fit: Thaw, new: NewEvents, is_night: bool, judged: bool) -> tuple[dict[str, Any], str]:
    """The period's figures, and the same in words. A finding that has `judged` the whole says the rest."""
    import numpy as np

    from tensorthaw.partition import Partition
    from tensorthaw.preprocess.totals import window_totals

    size, observed, late = new.x.shape[-1], new.x.sum(), 0.0
    skipped = min(max(len(fit._clock.axis) - new.offset, 0), size) if is_night else 0
    if skipped:
        late = float(window_totals(new.x, new.x.ndim - 1, Partition(np.unique([0, skipped, size])))[0][0])
    start, end = fit._times(new.offset + np.array([skipped, size]))
    expected = float(fit._expected(start, end)[0].sum()) if skipped < size else 0.0
    facts = {"start": _time(start), "end": _time(end), "observed": observed - late, "expected": expected}
    is_count = not (fit.intake and json.loads(fit.intake.options).get("value"))

    def amount(total: float) -> str:
        return counted(round(total), "event") if is_count else f"a total of {number(total)}"

    usual = amount(observed - late) + f", against {float(f'{expected:.3g}'):,.10g} expected" * (not judged)
    parts = [usual] * (skipped < size) + [f"{amount(late)} from before"] * bool(late)
    period = f"From {_short(start)} to {_short(end)}" if skipped < size else "No new period"
    return facts | {"late": late}, f"{period}: {', and '.join(parts) or 'no events'}"


def _time(time: Any) -> Any:
    return time.isoformat() if hasattr(time, "isoformat") else getattr(time, "item", lambda: time)()


def _short(time: Any) -> str:
    return f"{time:%Y-%m-%d %H:%M}" if hasattr(time, "strftime") else number(_time(time))


def _label(label: Any) -> Any:
    label = _time(label)
    return (
        label if isinstance(label, str | int) or (isinstance(label, float) and label == label) else str(label)
    )


def _label_columns(row: dict[Any, Any]) -> list[str]:
    return [name for name, value in row.items() if isinstance(value, list | tuple)]


def _plain_finding(row: dict[Any, Any], modes: Sequence[str]) -> dict[str, Any]:
    """The labels are nested, since a mode may have any name. `counts` says how many each mode has in all."""
    columns = dict(zip(modes, _label_columns(row), strict=True))
    plain = {name: _time(value) for name, value in row.items() if name not in columns.values()}
    labels = {mode: list(map(_label, row[name][:_LABELS])) for mode, name in columns.items()}
    return plain | {"labels": labels, "counts": {mode: len(row[name]) for mode, name in columns.items()}}


def save_digest(folder: Path, digest: Digest, findings: pd.DataFrame | None) -> None:
    """Write the lines, the JSON and, if there is one, the table."""
    (folder / TEXT).write_text("".join(f"{visible(line)}\n" for line in digest["lines"]), "utf-8")
    (folder / JSON).write_text(f"{json.dumps(digest, indent=2, allow_nan=False)}\n", "utf-8")
    if findings is not None:
        save_frame(folder / FINDINGS, findings)


def save_frame(path: Path, frame: pd.DataFrame) -> None:
    """As CSV. Times are ISO 8601, and a list of labels is a cell of JSON."""
    write_table(path, {str(name): _cells(column) for name, column in frame.items()})


def _cells(column: pd.Series) -> Any:
    import numpy as np

    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return column.to_numpy()
    codes, values = (np.arange(len(column)), column) if column.dtype == object else column.factorize()
    return np.array([*(str(_cell(it)) for it in values), ""], object)[codes]


def _cell(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return json.dumps(list(map(_label, value)), ensure_ascii=False)
    return _time(value)


def digest_section(digest: Digest) -> Section:
    rows = [
        [it["description"], round(it["score"], 1), "yes" if it["alert"] else "no"]
        for it in digest["findings"]
    ]
    return Section(
        "Findings", digest["lines"], [Table("", ["finding", "score", "alert"], rows)] if rows else []
    )
