"""A saved model's two stores, and reading them.

`model.zarr` has the labelled factors, for anyone with xarray. `axes.zarr` has what else rebuilds the model.
"""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorthaw.axes import Axis
from tensorthaw.axes.records import axis_from_record, axis_to_record
from tensorthaw.errors import DataError, TensorthawError
from tensorthaw.filesystem.location import Location, read_with_retries, shown
from tensorthaw.model import CPModel, TuckerModel
from tensorthaw.store.models.records import flatten, rebuild
from tensorthaw.store.models.zarr_groups import Group, Saved

MODEL, AXES = "model.zarr", "axes.zarr"

_OF_CP = ("weights", "stability", "loss", "rates", "fit", "objective", "n_iter", "converged")
CP_FIELDS = {name: name for name in (*_OF_CP, "value_unit", "dispersion")} | {"transform": "value_transform"}
"""A model's fields, by the name of their array or attribute in `model.zarr`."""
TUCKER_FIELDS = {name: name for name in ("core", "residual", "fit", "n_iter")}

_EXTRAS = ("preprocessing", "metadata", "masks")
_EXTRAS_OF_CP = (*_EXTRAS, "diagnostics", "constraint", "nonnegative")
_EXTRAS_OF_TUCKER = (*_EXTRAS, "converged", "passes", "data_bytes", "target_error")


def axes_group(model: CPModel | TuckerModel) -> Group:
    """The axes, of which `model.zarr` lacks the empty slices of a long mode, and the remaining fields."""
    names = _EXTRAS_OF_CP if isinstance(model, CPModel) else _EXTRAS_OF_TUCKER
    extras, arrays = flatten([(name, getattr(model, name)) for name in names])
    records = []
    for k, axis in enumerate(model.axes):
        fields, own = axis_to_record(axis)
        records.append(fields | {"arrays": list(own)})
        arrays |= {f"{name}_{k}": it for name, it in ({"occupied": model.occupied[k]} | own).items()}
    variables = {name: ([f"{name}_axis_{k}" for k in range(it.ndim)], it) for name, it in arrays.items()}
    return Group(variables, attrs={"axes": records, "fields": extras, "checksum": _checksum(model)})


def read_model(folder: Location) -> CPModel | TuckerModel:
    """The model that was saved in that folder, on a disk or at a URL."""
    try:
        return read_with_retries(folder, lambda: _read(Saved(f"{folder}/{MODEL}"), Saved(f"{folder}/{AXES}")))
    except TensorthawError:
        raise
    except (ValueError, LookupError, TypeError, RuntimeError, FileNotFoundError) as error:
        raise DataError(f"{shown(folder)} holds a damaged model ({error}). Save it again.") from None


def _read(saved: Saved, beside: Saved) -> CPModel | TuckerModel:
    axes = tuple(_axis(beside, k, dict(it)) for k, it in enumerate(beside.attrs["axes"]))
    occupied = tuple(beside[f"occupied_{k}"] for k in range(len(axes)))
    loadings = tuple(
        saved[f"factor_{dim}"][np.searchsorted(saved[f"{dim}_index"], slices)]
        for dim, slices in zip(plain_names(saved.attrs["modes"]), occupied, strict=True)
    )
    kind, names = (TuckerModel, TUCKER_FIELDS) if "core" in saved else (CPModel, CP_FIELDS)
    fields: dict[str, Any] = {
        own: saved[it] if it in saved else saved.attrs.get(it) for it, own in names.items()
    }
    fields.update(rebuild(json.loads(beside.attrs.get("fields", "[]")), beside))
    if kind is CPModel:
        fields["identities"] = tuple(saved["component"].tolist())
    model = kind(axes, occupied, loadings, **fields)
    if beside.attrs.get("checksum") not in (None, _checksum(model)):
        raise ValueError("its values are not those that were written")
    return model


def _checksum(model: CPModel | TuckerModel) -> int:
    """Of a Tucker model, which may be all that is left of the data. Zarr reads a lost chunk as zeros."""
    checksum = 0
    for values in (model.core, *model.loadings) if isinstance(model, TuckerModel) else ():
        checksum = zlib.crc32(np.ascontiguousarray(values + 0.0).data, checksum)  # adding 0 makes -0 plain 0
    return checksum


def _axis(saved: Saved, k: int, fields: dict[str, Any]) -> Axis:
    names = fields.pop("arrays", None)
    if names is None:  # format 1
        names = [name for name in ("labels", "edges") if f"{name}_{k}" in saved]
    return axis_from_record(fields, {name: saved[f"{name}_{k}"] for name in names})


def plain_names(dims: Sequence[str]) -> list[str]:
    """The modes' names, changed where they couldn't name a file or would clash with another array's."""
    taken, names = {"component", *CP_FIELDS, *TUCKER_FIELDS}, []
    for dim in dims:
        name = re.sub(r"[^\w-]", "_", dim)[:48].strip("_") or "mode"
        while taken & (wanted := _claimed(name.casefold())):
            name += "_"
        taken |= wanted
        names.append(name)
    return names


def _claimed(name: str) -> set[str]:
    return {
        name,
        f"factor_{name}",
        *(f"{name}_{it}" for it in ("index", "end", "last", "slices", "component")),
    }
