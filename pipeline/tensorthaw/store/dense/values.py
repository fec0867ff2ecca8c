"""From the values that an array stores to the ones that it means."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

_FILLS = ("_FillValue", "missing_value")
_PACKING = ("scale_factor", "add_offset", "_Unsigned")


def packing(attributes: Mapping[Any, Any]) -> dict[str, Any]:
    """Those attributes of the CF conventions that change values. A fill value of NaN changes none."""
    given = {name: attributes[name] for name in _FILLS + _PACKING if attributes.get(name) is not None}
    for name in ("scale_factor", "add_offset"):
        if name in given and np.asarray(given[name]).dtype.kind != "f":
            given[name] = float(given[name])  # xarray unpacks into their type, which must hold NaN
    return {name: value for name, value in given.items() if np.any(value == value)}


def decoded(array: np.ndarray, packed: Mapping[str, Any] | None = None) -> np.ndarray:
    """A plain array of a type that compiled code takes, unpacked, with NaN for what is missing."""
    if np.ma.is_masked(array):
        array = np.ma.filled(array.astype(np.result_type(array.dtype, np.float32)), np.nan)
    if packed:
        import xarray as xr

        stored = xr.Dataset({"values": ([f"mode_{k}" for k in range(array.ndim)], array, packed)})
        array = xr.decode_cf(stored)["values"].to_numpy()
    dtype = array.dtype.newbyteorder("=")
    if dtype.kind == "f":
        dtype = np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
    return np.asarray(array, dtype)


def decoded_type(dtype: Any, packed: Mapping[str, Any] | None = None) -> np.dtype:
    return decoded(np.zeros(1, dtype), packed).dtype
