"""What a job's results must satisfy before they replace the last good ones."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, field_validator

from tensorthaw.jobs.settings import Amount, Number
from tensorthaw.options import Options

if TYPE_CHECKING:
    from tensorthaw.tensor import Tensor

Share = Annotated[Amount, Field(le=1)]

_FALL = 0.01  # of a fit that is below its limit already
_FURTHEST_ZONE = timedelta(hours=14)  # local times with no zone may be this far ahead of UTC


class Checks(Options):
    max_rejected: Share | None = Field(
        None, description="The share of an input's new rows that may be rejected."
    )
    min_fit: Number | None = Field(None, description="The least fit that a CP or Tucker model may have.")
    max_drift: Share | None = Field(
        None,
        description="How far, from 0 to 1, a component may move from the last run's. One that goes is 1.",
    )
    max_age: str | None = Field(
        None,
        description='How long ago an input\'s data may have ended, future dates aside, such as "36h".',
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


def failures(
    checks: Checks,
    results: Mapping[str, Mapping[str, Any]],
    tensor: Callable[[str], Tensor],
    earlier: Mapping[str, Mapping[str, Any]] | None = None,
) -> list[str]:
    """A sentence for each check that fails. `results` are those of summary.json, and `tensor` opens one.

    `earlier` has the results that these go on from.
    """
    return [
        f'"{name}": {failure}'
        for name, facts in results.items()
        for failure in _failures(checks, facts, (earlier or {}).get(name, {}), partial(tensor, name))
    ]


def _failures(
    checks: Checks, facts: Mapping[str, Any], earlier: Mapping[str, Any], tensor: Callable[[], Tensor]
) -> Iterator[str]:
    if checks.max_rejected is not None and facts.get("rows_read"):
        share = _rejected_share(facts, earlier)
        if share > checks.max_rejected:
            files = "".join(
                f" {note}" for note in [it for it in facts.get("notes", ()) if "rejected" in it][:3]
            )
            limit = f"max_rejected is {checks.max_rejected:g}"
            yield f"{share:.3%} of its {'new ' * bool(earlier)}rows were rejected, and {limit}.{files}"
    if checks.min_fit is not None and not _was_told(facts, earlier, checks.min_fit):
        if (fit := _fit(facts)) == -math.inf:
            yield f"it found no structure, and min_fit is {checks.min_fit:g}.{_worst(facts)}"
        elif fit < checks.min_fit:
            yield f"its fit is {fit:.4f}, and min_fit is {checks.min_fit:g}.{_worst(facts)}"
    # Components that were searched for again may split and merge, for reasons that are not in the new data.
    if checks.max_drift is not None and facts.get("since_last") and not facts["since_last"].get("searched"):
        drifts = {it["component"]: it["drift"] for it in facts["since_last"]["drift"]}
        for component, drift in (drifts | dict.fromkeys(facts["since_last"]["gone"], 1.0)).items():
            if drift > checks.max_drift:
                limit = f"max_drift is {checks.max_drift:g}"
                labels = _listed(facts["since_last"].get("behind", {}).get(str(component), {}))
                yield f"component {component} has drifted by {drift:.3g}, and {limit}." + (
                    labels and f" Behind that: {labels}."
                )
    if checks.max_age is not None and "size" in facts and "shape" in facts:
        if not facts.get("ends"):
            if "rows_read" in facts:
                yield "its times are on no calendar, so max_age can't be checked."
        else:
            yield from _too_old(checks.max_age, facts["ends"], tensor)


def _fit(facts: Mapping[str, Any]) -> float:
    """That of a model. It is infinite for what is no model, and the least there is without structure."""
    if "residual" in facts and "relative_error" in facts:
        return 1 - facts["relative_error"]
    if facts.get("components") == []:
        return -math.inf
    return math.inf if facts.get("fit") is None else facts["fit"]


def fits(facts: Mapping[str, Any], least: float) -> bool:
    """Whether a result passes that `min_fit`."""
    return _fit(facts) >= least


def _was_told(facts: Mapping[str, Any], earlier: Mapping[str, Any], least: float) -> bool:
    """Whether the fit was below the limit already, and the new data has not made it worse."""
    digest = facts.get("digest") or {}
    clean = digest.get("scored") and not digest["alert"]
    return not fits(earlier, least) and (clean or _fit(facts) >= _fit(earlier) - _FALL)


def _rejected_share(facts: Mapping[str, Any], earlier: Mapping[str, Any]) -> float:
    """Among the rows that an input has gained, or if it has had some replaced among all."""
    read, rejected = (facts[name] - earlier.get(name, 0) for name in ("rows_read", "rows_rejected"))
    if rejected <= 0:
        return 0.0
    return rejected / read if read >= rejected else facts["rows_rejected"] / facts["rows_read"]


def _listed(labels: Mapping[str, list[str]]) -> str:
    return "; ".join(f"{mode} {', '.join(some)}" for mode, some in labels.items() if some)


def _worst(facts: Mapping[str, Any]) -> str:
    """A sentence on the labels that the model explains worst, if any are known."""
    alerts = [it["description"] for it in (facts.get("digest") or {}).get("findings", ()) if it["alert"]]
    if finding := alerts[0] if alerts else facts.get("strongest_finding"):
        return f" Least expected: {finding}"
    for cell in facts.get("surprises", ())[:1]:
        return (
            f" Least expected: {_listed({mode: [it] for mode, it in cell.items() if isinstance(it, str)})}."
        )
    return ""


def _too_old(max_age: str, ends: str, tensor: Callable[[], Tensor]) -> Iterator[str]:
    """`ends` is where the tensor's time does, which one mistyped date can put in the future."""
    import numpy as np

    now = datetime.now(UTC).replace(tzinfo=None)
    end, aside = np.datetime64(ends.removesuffix("+00:00")), ""
    if end > np.datetime64(now + _FURTHEST_ZONE):
        end, aside = _last_end(tensor(), np.datetime64(now + _FURTHEST_ZONE)), ", future dates aside"
    if np.isnat(end):
        yield f"all its data is dated in the future, up to {ends}, and max_age is {max_age}."
    elif np.datetime64(now) - end > np.timedelta64(_duration(max_age)):
        yield f"its data ends at {end}+00:00{aside}, and max_age is {max_age}."


def _last_end(x: Tensor, limit: Any) -> Any:
    """The end of the last slice that holds data and starts before `limit`, or NaT."""
    import numpy as np

    from tensorthaw.axes import Calendar

    mode, axis = [(mode, axis) for mode, axis in enumerate(x.axes) if isinstance(axis, Calendar)][-1]
    slices = x.occupied[mode] if x.sparse else np.arange(len(axis))
    past = slices[axis.take(slices).astype("M8[s]") < limit]
    return axis.take(past[-1:] + 1)[0].astype("M8[s]") if len(past) else np.datetime64("NaT", "s")
