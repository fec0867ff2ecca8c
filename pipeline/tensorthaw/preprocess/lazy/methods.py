"""What a tensor's methods of preprocessing do: check their arguments, and put off all reading."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from tensorthaw.errors import ConfigError
from tensorthaw.preprocess.chain import Preprocessed
from tensorthaw.preprocess.lazy.scaling import Centre, Scale, Weights
from tensorthaw.preprocess.lazy.selection import Select
from tensorthaw.preprocess.lazy.stacking import Stack
from tensorthaw.preprocess.lazy.tables import mode_positions
from tensorthaw.preprocess.lazy.temporal import Anomalies, Detrend, default_cycles
from tensorthaw.preprocessable import Modes
from tensorthaw.tensor import Tensor


def select(x: Tensor, labels: Mapping[str, Any]) -> Tensor:
    transform = Select.of(x, labels)
    y = Preprocessed(x, transform, transform.new_axes(x.axes), keeps_zeros=True)
    y.metadata = transform.new_metadata(x)
    return y


def anomalies(
    x: Tensor, cycle: str | int | Sequence[str | int] | None, mode: int | str | None, smooth: bool
) -> Tensor:
    axis = x.axes[_time(x, "anomalies") if mode is None else x.mode(mode)]
    cycles = default_cycles(axis) if cycle is None else cycle if isinstance(cycle, list | tuple) else [cycle]
    if not cycles:
        raise ConfigError("cycle is an empty list. To remove only the mean, use centre.")
    for each in cycles:
        x = Preprocessed(x, Anomalies.plan(axis, each, smooth).fitted)  # type: ignore[arg-type]
    return x


def detrend(x: Tensor, mode: int | str | None, degree: int) -> Tensor:
    axis = x.axes[_time(x, "detrend") if mode is None else x.mode(mode)]
    return Preprocessed(x, Detrend.plan(axis, degree).fitted)


def centre(x: Tensor, mode: Modes | None) -> Tensor:
    across = _names(x, _time(x, "centre") if mode is None else mode)
    if not across:
        raise ConfigError("centre needs a mode to take the mean over.")
    return Preprocessed(x, partial(Centre.fit, across=across))


def scale(x: Tensor, mode: Modes | None, keep_constant: bool) -> Tensor:
    within = _names(x, sorted(set(range(x.ndim)) - {_time(x, "scale")}) if mode is None else mode)
    return Preprocessed(x, partial(Scale.fit, within=within, keep_constant=keep_constant), keeps_zeros=True)


def weights(x: Tensor, given: Any, by_mode: Mapping[str, Any]) -> Tensor:
    transforms = []
    if isinstance(given, Mapping):
        by_mode = {**given, **by_mode}
    elif hasattr(given, "dims"):
        transforms.append(Weights.of_array(x, given))
    elif (given is None and not by_mode) or (isinstance(given, str) and given == "area"):
        transforms.append(Weights.by_area(x))
    elif given is not None:
        shown = repr(given) if isinstance(given, str) else f"a {type(given).__name__}"
        raise ConfigError(
            f'weights is {shown}, but must be "area", a DataArray, or numbers under the name of their mode, '
            f"as in weights({x.dims[0]}=[...])."
        )
    transforms += [Weights.of_mode(x.axes[x.mode(mode)], numbers) for mode, numbers in by_mode.items()]
    for transform in transforms:
        x = Preprocessed(x, transform, keeps_zeros=True)
    return x


def stack(x: Tensor, modes: Mapping[str, Modes]) -> Tensor:
    for name, parts in modes.items():
        transform = Stack(name, _names(x, parts), x.dims)
        x = Preprocessed(x, transform, transform.new_axes(x.axes), keeps_zeros=True)
    return x


def _names(x: Tensor, modes: Modes) -> tuple[str, ...]:
    return tuple(x.dims[k] for k in mode_positions(x, modes))


def _time(x: Tensor, method: str) -> int:
    if x.time_mode is None:
        raise ConfigError(f"No mode of {x} is known to be time, so {method} needs its mode.")
    return x.time_mode
