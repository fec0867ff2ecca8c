"""A tensor's preprocessing as the settings of a job, and so as flags."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from tensorthaw.options import Amount, Count, Names, Options, as_list

if TYPE_CHECKING:
    from tensorthaw.tensor import Tensor


def _plain(value: Any) -> Any:
    """Python's ways to give a range, a date or an array, as a job file has them."""
    if isinstance(value, slice):
        return {"min": _plain(value.start), "max": _plain(value.stop)}
    if isinstance(value, Mapping):
        return {str(key): _plain(it) for key, it in value.items()}
    if isinstance(value, list | tuple) or getattr(value, "shape", ()) != ():
        return list(map(_plain, value))
    if getattr(getattr(value, "dtype", None), "kind", "O") in "iuf":
        return value.item()
    return value if value is None or isinstance(value, int | float | str) else str(value)


def _weights(value: Any) -> Any:
    """A DataArray over one mode gives each label its weight."""
    if len(getattr(value, "dims", ())) == 1:
        value = {value.dims[0]: dict(value.to_series().items()) if value.indexes else value}
    elif hasattr(value, "dims"):
        raise ValueError("a table over several modes must be given to the tensor, as in x.weights(table)")
    return "area" if _plain(value) in (["area"], True) else _plain(value)


def _listed(value: Any) -> Any:
    return value if value is None or isinstance(value, bool | Mapping) else as_list(value)


Label = str | int | float
Cycles = Annotated[
    list[Literal["day", "week", "year"] | Count], Field(min_length=1), BeforeValidator(as_list)
]
PLAIN, _LISTED = BeforeValidator(_plain), BeforeValidator(_listed)


class Range(Options):
    min: Label | None = None
    max: Label | None = None


class AnomalyOptions(Options):
    cycle: Cycles | None = None
    mode: str | None = None
    smooth: bool = True


class TrendOptions(Options):
    mode: str | None = None
    degree: Count = 1


class ScaleOptions(Options):
    mode: Names | None = None
    keep_constant: bool = False


class Preprocessing(Options):
    """Each is the tensor's method of that name. They apply in the order in which they stand here."""

    sel: Annotated[dict[str, Label | list[Label] | Range] | None, PLAIN] = Field(
        None, description="For a mode: a label, a list, or a range such as lat=-20..20 or time=2010..2015-06."
    )
    anomalies: Annotated[bool | AnomalyOptions | Cycles | None, _LISTED] = Field(
        None, description="Subtract each cell's mean cycle: year, week, day or a number of slices."
    )
    detrend: bool | TrendOptions | None = Field(
        None, description="Subtract each cell's linear trend in time."
    )
    centre: Annotated[bool | Names | None, _LISTED] = Field(
        None, description="Subtract the mean across those modes. Default: time."
    )
    scale: Annotated[bool | ScaleOptions | Names | None, _LISTED] = Field(
        None, description="Divide each slice of those modes by its standard deviation. Default: each cell."
    )
    weights: Annotated[
        Literal["area"] | dict[str, list[Amount] | dict[str, Amount]] | None,
        BeforeValidator(_weights),
    ] = Field(None, description='"area", or for a mode the numbers by which its slices are multiplied.')
    stack: dict[str, Names] | None = Field(None, description="Make modes one, as in space=lat,lon.")

    @property
    def needs_statistics(self) -> bool:
        """Whether it takes a pass over the data."""
        return bool(self.anomalies or self.detrend or self.centre or self.scale)

    def preprocessed(self, x: Tensor, *, shape_only: bool = False) -> Tensor:
        """`x` after these steps, or after just those that decide its shape, which need no statistics."""
        if self.sel:
            x = x.sel({mode: _selection(x, mode, wanted) for mode, wanted in self.sel.items()})
        for name in () if shape_only else ("anomalies", "detrend", "centre", "scale", "weights"):
            method, value = getattr(x, name), getattr(self, name)
            if isinstance(value, Options):
                x = method(**dict(value))
            elif value:
                x = method() if value is True else method(value)
        return x.stack(self.stack) if self.stack else x

    def describe_preprocessing(self) -> list[str]:
        """A line that names the steps, if there are any."""
        names = [name for name in Preprocessing.model_fields if getattr(self, name)]
        return [f"Preprocessing: {', '.join(names)}."] if names else []


def _selection(x: Tensor, mode: str, wanted: Any) -> Any:
    """Among numbers or dates, "A..B" is a range, and so is "A:B" unless it has a time of day."""
    axis = x.axes[x.mode(mode)]
    if isinstance(wanted, Range):
        return slice(wanted.min, wanted.max)
    if isinstance(wanted, str) and (axis.has_dates or axis[:1].dtype.kind in "iufm"):
        ends = wanted.split(".." if ".." in wanted or {"T", " "} & set(wanted) else ":")
        if len(ends) == 2:
            return slice(*(end.strip() or None for end in ends))
    return wanted
