"""Which mode of a tensor is cut into windows."""

from __future__ import annotations

from collections.abc import Sequence

from tensorthaw.axes import Axis, Calendar, Windows, time_mode
from tensorthaw.errors import ConfigError
from tensorthaw.tensor import Tensor


def timezone_of(axis: Axis) -> str | None:
    base = axis.base if isinstance(axis, Windows) else axis
    return base.timezone if isinstance(base, Calendar) else None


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
