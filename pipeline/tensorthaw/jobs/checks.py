"""What a job's results must satisfy before they replace the last good ones."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

from pydantic import Field, field_validator

from tensorthaw.jobs.settings import Amount, Number, Settings

Share = Annotated[Amount, Field(le=1)]


class Checks(Settings):
    max_rejected: Share | None = Field(None, description="The share of an input's rows that may be rejected.")
    min_fit: Number | None = Field(None, description="The least fit that a CP or Tucker model may have.")
    max_drift: Share | None = Field(
        None,
        description="How far, from 0 to 1, a component may move from the last run's. One that goes is 1.",
    )
    max_age: str | None = Field(
        None, description='How long ago an input\'s last slice of time may have ended, such as "36h".'
    )

    @field_validator("max_age")
    @classmethod
    def _is_a_duration(cls, text: str | None) -> str | None:
        if text is not None:
            _duration(text)
        return text


def _duration(text: str) -> timedelta:
    from tensorthaw.resolution import Resolution

    return timedelta(microseconds=Resolution.parse(text).nanoseconds // 1000)


def failures(checks: Checks | None, results: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """A sentence for each check that fails. `results` are those of summary.json."""
    if checks is None:
        return []
    return [f'"{name}": {failure}' for name, facts in results.items() for failure in _failures(checks, facts)]


def _failures(checks: Checks, facts: Mapping[str, Any]) -> Iterator[str]:
    if checks.max_rejected is not None and facts.get("rows_read"):
        share = facts["rows_rejected"] / facts["rows_read"]
        if share > checks.max_rejected:
            yield f"{share:.3%} of its rows were rejected, and max_rejected is {checks.max_rejected:g}."
    if checks.min_fit is not None:
        fit = (
            1 - facts["relative_error"]
            if "residual" in facts and "relative_error" in facts
            else facts.get("fit")
        )
        if fit is not None and fit < checks.min_fit:
            yield f"its fit is {fit:.4f}, and min_fit is {checks.min_fit:g}."
        elif facts.get("components") == []:
            yield f"it found no structure, and min_fit is {checks.min_fit:g}."
    if checks.max_drift is not None and facts.get("since_last"):
        drifts = {it["component"]: it["drift"] for it in facts["since_last"]["drift"]}
        for component, drift in (drifts | dict.fromkeys(facts["since_last"]["gone"], 1.0)).items():
            if drift > checks.max_drift:
                limit = f"max_drift is {checks.max_drift:g}"
                yield f"component {component} has drifted by {drift:.3g}, and {limit}."
    if checks.max_age is not None and "size" in facts and "shape" in facts:
        if not facts.get("ends"):
            if "rows_read" in facts:
                yield "its times are on no calendar, so max_age can't be checked."
        elif datetime.now(UTC) - datetime.fromisoformat(facts["ends"]) > _duration(checks.max_age):
            yield f"its data ends at {facts['ends']}, and max_age is {checks.max_age}."
