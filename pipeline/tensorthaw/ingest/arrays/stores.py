"""Zarr arrays and groups, whoever wrote them."""

from __future__ import annotations

import os
from typing import Any

import zarr
from zarr.storage import LocalStore, StorePath

from tensorthaw.axes import Axis
from tensorthaw.errors import ConfigError, DataError
from tensorthaw.ingest.arrays.labels import axes_of
from tensorthaw.ingest.arrays.sources import check
from tensorthaw.ingest.arrays.variables import Variable, choose, refuse_choice
from tensorthaw.store.dense.converted import Converted
from tensorthaw.store.dense.fetch import store_at
from tensorthaw.store.dense.manifest import KIND
from tensorthaw.store.dense.reader import packing_of, zarr_source
from tensorthaw.store.location import read_retried
from tensorthaw.tensor import Tensor


def open_zarr(source: Any, variable: str | None, name: str) -> Tensor:
    """From a path, a URL, a store, or an open array or group."""
    return read_retried(name, lambda: _opened(source, variable, name))


def _opened(source: Any, variable: str | None, name: str) -> Tensor:
    node = source if isinstance(source, zarr.Array | zarr.Group) else _node(source, name)
    if _kind(node) == "events":
        from tensorthaw.store.read import open_events

        refuse_choice(variable, name)
        return open_events(source if isinstance(source, str) else _location(node, name))
    if _kind(node) == KIND:
        converted = Converted(node, name)
        if variable != converted.variable:
            refuse_choice(variable, name)
        return Tensor(converted, _axes(node[converted.variable], node))
    if isinstance(node, zarr.Array):
        refuse_choice(variable, name)
        array, group = node, None
    else:
        array, group = _member(node, variable, name), node
    check(array.shape, array.dtype, name)
    return Tensor(zarr_source(array, name), _axes(array, group))


def _node(source: Any, name: str) -> Any:
    try:
        # A bare store would have to implement `with_read_only`, which few of users' own do.
        return zarr.open(store_at(source) if isinstance(source, str) else StorePath(source), mode="r")
    except FileNotFoundError:
        raise DataError(
            f"{name} is not a Zarr store: it has no zarr.json, .zarray or .zgroup. Check the path."
        ) from None
    except (ValueError, TypeError, KeyError) as error:
        raise DataError(f"{name} has Zarr metadata that can't be read: {error}") from None


def _kind(node: Any) -> str | None:
    """Which of our own kinds of store this is, if any."""
    marker = node.attrs.get("tensorthaw")
    return marker.get("kind") if isinstance(marker, dict) else None


def _location(node: Any, name: str) -> str:
    if not isinstance(node.store, LocalStore):
        raise ConfigError(f"{name} is an event store. Open it by its path or URL.")
    return str(node.store.root / node.path)


def _member(group: Any, variable: str | None, name: str) -> Any:
    # Asking by name also works in a store that can't be listed, and reaches into nested groups.
    if variable is not None and isinstance(member := group.get(variable), zarr.Array):
        return member
    arrays = dict(group.arrays())
    if not arrays:
        raise DataError(
            f"{name} is a Zarr group that lists no array. If one lies in an inner group, or on a server "
            'that lists no files, name it: variable="group/name".'
        )
    variables = {key: Variable(_dims(each), each.dtype, each.attrs) for key, each in arrays.items()}
    return arrays[choose(variables, variable, name, str(group.attrs.get("coordinates", "")))]


def _dims(array: Any) -> tuple[Any, ...]:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    return tuple(names) if names and len(names) == array.ndim else (None,) * array.ndim


def _axes(array: Any, group: Any) -> list[Axis]:
    """The labels of a mode are the array of its name beside this one."""
    coords = {}
    folder = os.path.dirname(array.path.removeprefix(group.path).lstrip("/")) if group is not None else ""
    for dim, size in zip(_dims(array), array.shape, strict=True):
        labels = group.get(f"{folder}/{dim}".lstrip("/")) if group is not None and dim else None
        if isinstance(labels, zarr.Array) and labels.shape == (size,):
            import xarray as xr

            attributes = {
                key: labels.attrs[key] for key in ("units", "calendar", "dtype") if key in labels.attrs
            }
            packed = packing_of(labels) if labels.dtype.kind in "iuf" else {}
            coords[dim] = xr.Variable(dim, labels[:], attributes | packed)
    return axes_of(_dims(array), array.shape, coords, array.attrs)
