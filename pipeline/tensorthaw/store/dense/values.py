"""From the values that an array stores to the ones that it means, by the NetCDF User's Guide."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorthaw.errors import DataError

LIMITS = ("valid_range", "valid_min", "valid_max")
# Bytes have one too, but the guide has readers take all 256 values as data.
_DEFAULT_FILLS = {
    "i2": -(2**15) + 1,
    "u2": 2**16 - 1,
    "i4": -(2**31) + 1,
    "u4": 2**32 - 1,
    "i8": -(2**63) + 2,
    "u8": 2**64 - 2,
    "f4": 15 * 2.0**119,
    "f8": 15 * 2.0**119,
}


@dataclass(frozen=True)
class Packing:
    """Stored values, read as the type `stored`, mean `value * scale + offset`.

    They are missing if they are among `marks`, or outside `low` to `high`.
    """

    stored: np.dtype
    marks: tuple[Any, ...] = ()
    low: Any = None
    high: Any = None
    scale: Any = None
    offset: Any = None
    zero_error: str | None = None
    """What to say on meeting a zero, if it isn't known what zeros mean."""

    def is_missing(self, values: np.ndarray) -> np.ndarray:
        missing = np.zeros(values.shape, bool)
        for mark in self.marks:
            missing |= values == mark
        if self.low is not None:
            missing |= values < self.low
        if self.high is not None:
            missing |= values > self.high
        return missing

    def unpack(self, values: np.ndarray) -> np.ndarray:
        values = values.astype(self.stored, copy=False)
        if self.zero_error and not values.all():
            raise DataError(self.zero_error)
        factors = [it for it in (self.scale, self.offset) if it is not None]
        if not (factors or self.marks) and self.low is None and self.high is None:
            return values
        missing, dtype = self.is_missing(values), np.result_type(np.float32, self.stored, *factors)
        if not factors and not missing.any():
            return values.astype(dtype, copy=False)
        meant = values.astype(dtype)
        meant[missing] = np.nan
        if self.scale is not None:
            meant *= self.scale
        if self.offset is not None:
            meant += self.offset
        return meant


def packing(attributes: Mapping[Any, Any], dtype: Any, name: str, *, netcdf: bool = False) -> Packing | None:
    """What the `attributes` of an array of `dtype` say of its values, or None if they change none.

    In a `netcdf` file, entries that were never written hold their type's default fill value.
    """
    dtype = np.dtype(dtype).newbyteorder("=")
    if dtype.kind not in "iuf":
        return None
    sign = {"true": "u", "false": "i"}.get(str(attributes.get("_Unsigned")).lower())
    stored = np.dtype(f"{sign}{dtype.itemsize}") if sign and dtype.kind != "f" else dtype

    def numbers(key: str, count: int | None = None) -> list[Any]:
        return _numbers(attributes.get(key), count, f"{name}: the attribute {key}")

    scale, offset = (next(iter(numbers(key, 1)), None) for key in ("scale_factor", "add_offset"))
    marks = numbers("_FillValue")
    if netcdf and not marks and stored == dtype and dtype.str[1:] in _DEFAULT_FILLS:
        marks = [dtype.type(_DEFAULT_FILLS[dtype.str[1:]])]
    held = (_as_stored(mark, dtype, stored) for mark in marks + numbers("missing_value"))
    marks = list(dict.fromkeys(mark for mark in held if mark is not None))
    limits = numbers("valid_range", 2) or [next(iter(numbers(key, 1)), None) for key in LIMITS[1:]]
    low, high = _stored_limits(limits, dtype, stored, scale, offset)
    if stored == dtype and not marks and all(it is None for it in (low, high, scale, offset)):
        return None
    return Packing(stored, tuple(marks), low, high, scale, offset)


def _numbers(value: Any, count: int | None, name: str) -> list[Any]:
    """The numbers of an attribute, which some writers give as text."""
    values = np.ravel(() if value is None else value)
    if values.dtype.kind not in "iuf":
        with contextlib.suppress(ValueError, TypeError):
            values = values.astype(float)
    numeric = values.dtype.kind in "iuf"
    if count and len(values) and (not numeric or len(values) != count):
        wanted = "one number" if count == 1 else "two numbers"
        raise DataError(f"{name} is {value!r}, but must be {wanted}. Correct it, or remove it.")
    return list(values) if numeric else []  # no entry equals a mark such as "N/A"


def _as_stored(number: Any, dtype: np.dtype, stored: np.dtype) -> Any:
    """The entry that holds `number`, or None if none can. 1e20 in float32 is not 1e20 in float64."""
    if np.isnan(number):
        return None
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return dtype.type(number)
    ranges = np.iinfo(dtype), np.iinfo(stored)
    if np.isfinite(number) and number % 1 == 0 and any(it.min <= int(number) <= it.max for it in ranges):
        return np.uint64(int(number) % 2**64).astype(stored)
    return None


def _stored_limits(
    limits: list[Any], dtype: np.dtype, stored: np.dtype, scale: Any, offset: Any
) -> list[Any]:
    """The least and the greatest valid entry, or None for each that isn't given.

    Limits are meant to be packed like the entries. But floats beside packed integers are commonly unpacked
    values, and are taken so if the integers can reach them.
    """
    given = [it for it in limits if it is not None]
    if dtype.kind != "f" and (scale or offset) and given and all(it.dtype.kind == "f" for it in given):
        packed = [
            None if it is None else np.rint((float(it) - (offset or 0)) / (scale or 1)) for it in limits
        ]
        reach = np.iinfo(stored)
        if all(it is None or reach.min - 1 <= it <= reach.max + 1 for it in packed):
            return packed[::-1] if (scale or 1) < 0 else packed
    exact = [None if it is None else _as_stored(it, dtype, stored) for it in limits]
    return [limit if it is None else it for limit, it in zip(limits, exact, strict=True)]


def decoded(array: np.ndarray, packed: Packing | None = None) -> np.ndarray:
    """A plain array of a type that compiled code takes, unpacked, with NaN for what is missing."""
    if np.ma.is_masked(array):
        array = np.ma.filled(array.astype(np.result_type(array.dtype, np.float32)), np.nan)
    if packed:
        array = packed.unpack(np.asarray(array))
    dtype = array.dtype.newbyteorder("=")
    if dtype.kind == "f":
        dtype = np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
    return np.asarray(array, dtype)


def decoded_type(dtype: Any, packed: Packing | None = None) -> np.dtype:
    return decoded(np.zeros(0, dtype), packed).dtype
