"""Which mode of a tensor is cut into windows."""

from __future__ import annotations

from collections.abc import Sequence

from tensorthaw.axes import Axis
from tensorthaw.errors import ConfigError
from tensorthaw.tensor import Tensor

_TIME_NAMES = ("time", "times", "timestamp", "t", "date", "year", "month", "week", "day", "hour")


def time_mode(axes: Sequence[Axis]) -> int | None:
    """The position of the mode that is known to be time, or None.

    That is an ordered mode labelled with dates, or failing that one that is marked or named as time.
    Positions and sorted numbers don't suffice: they may stand for patients. Among equals the last is taken.
    """

    def evidence(k: int) -> tuple[bool, ...]:
        axis, name = axes[k], axes[k].name.casefold()
        return axis.has_dates, name == "time", axis.is_time, name in _TIME_NAMES

    # A log without time has a single undated slice in its place.
    possible = (k for k, axis in enumerate(axes) if axis.ordered and (len(axis) > 1 or axis.has_dates))
    candidates = [k for k in possible if any(evidence(k))]
    return max(reversed(candidates), key=evidence, default=None)


def default_mode(axes: Sequence[Axis]) -> int:
    """The mode that a function works along if it is given none: time, or else the last."""
    time = time_mode(axes)
    return len(axes) - 1 if time is None else time


def ordered_mode(x: Tensor, mode: int | str | None) -> int:
    """The position of `mode`, or of the default one, if it can be cut into windows."""
    mode = default_mode(x.axes) if mode is None else x.mode(mode)
    if not x.axes[mode].ordered:
        others = ", ".join(f'"{axis.name}"' for axis in x.axes if axis.ordered)
        raise ConfigError(
            f'The labels of "{x.dims[mode]}" have no order, so windows of them would mean nothing. '
            + (
                f"Set mode to an ordered one: {others}."
                if others
                else "Label it with sorted numbers or times."
            )
        )
    return mode
