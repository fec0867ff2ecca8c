"""Zarr arrays and groups, whoever wrote them."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import zarr
from zarr.storage import LocalStore, StorePath

from tensorthaw.errors import ConfigError, DataError
from tensorthaw.filesystem.location import read_with_retries
from tensorthaw.ingest.arrays.file_tensor import FileTensor, label_variable
from tensorthaw.ingest.arrays.sources import check
from tensorthaw.ingest.arrays.variables import Variable, choose, refuse_choice
from tensorthaw.store.dense.converted import Converted, is_rewritten
from tensorthaw.store.dense.fetch import has_nested_keys, store_at
from tensorthaw.store.dense.manifest import KIND
from tensorthaw.store.dense.reader import attributes_of, zarr_source
from tensorthaw.store.dense.values import Packing, packing


def open_zarr(source: Any, variable: str | None, name: str, zeros: str | None = None) -> FileTensor:
    """From a path, a URL, a store, or an open array or group."""
    return read_with_retries(name, lambda: _open_node(source, variable, name, zeros))


def _open_node(source: Any, variable: str | None, name: str, zeros: str | None) -> FileTensor:
    node = _node(source, name)
    if isinstance(node, zarr.Array):
        refuse_choice(variable, name)
        part = label_variable(name, "", _as_variable(node), _source(node, name, zeros), lambda key: None)
        return dataclasses.replace(part, variable=None)
    marker = node.attrs.get("tensorthaw")
    kind = marker.get("kind") if isinstance(marker, dict) else None
    if kind == "events":
        from tensorthaw.store.events.read import open_events

        refuse_choice(variable, name)
        return FileTensor(name, open_events(source if isinstance(source, str) else _location(node, name)))

    def find(key: str) -> Variable | None:
        return None if (array := _array(node, key)) is None else _as_variable(array)

    if (
        kind == KIND
        and variable in (None, node.attrs["tensorthaw"]["arrays"][0])
        and not is_rewritten(node, name)
    ):
        converted = Converted(node, name)
        return label_variable(
            name, converted.variable, _as_variable(node[converted.variable]), converted, find
        )
    key, array = _member(node, variable, name)
    return label_variable(name, key, _as_variable(array), _source(array, name, zeros), find)


def _node(source: Any, name: str) -> Any:
    """Consolidated metadata is a copy that an append leaves behind, so each array's own is read."""
    if isinstance(source, zarr.Array):
        return source
    if isinstance(source, zarr.Group):
        place = source.store_path
    else:  # A bare store would have to implement `with_read_only`, which few of users' own do.
        place = store_at(source) if isinstance(source, str) else StorePath(source)
    try:
        node = zarr.open(place, mode="r")
        if isinstance(node, zarr.Group) and node.metadata.consolidated_metadata:
            return zarr.open_group(
                node.store_path, mode="r", zarr_format=node.metadata.zarr_format, use_consolidated=False
            )
    except FileNotFoundError:
        raise DataError(
            f"{name} is not a Zarr store: it has no zarr.json, .zarray or .zgroup. Nor is it a folder of "
            "stores or NetCDF files. Check the path."
        ) from None
    except (ValueError, TypeError, KeyError) as error:
        raise DataError(f"{name} has Zarr metadata that can't be read: {error}") from None
    return node


def _location(node: Any, name: str) -> str:
    if not isinstance(node.store, LocalStore):
        raise ConfigError(f"{name} is an event store. Open it by its path or URL.")
    return str(node.store.root / node.path)


def _array(group: Any, key: str) -> Any:
    with suppress(FileNotFoundError, ValueError):
        return zarr.open_array(group.store_path / key, mode="r", zarr_format=group.metadata.zarr_format)
    return None


def _member(group: Any, variable: str | None, name: str) -> tuple[str, Any]:
    # Asking by name also works in a store that can't be listed.
    if variable and (member := _array(group, variable.lstrip("/"))) is not None:
        return variable.lstrip("/"), member
    arrays = {key: array for key in _array_keys(group) if (array := _array(group, key)) is not None}
    if not arrays:
        raise DataError(
            f"{name} is a Zarr group that lists no array. If it is on a server that lists no files, name "
            'the array: variable="group/name".'
        )
    variables = {key: _as_variable(each) for key, each in arrays.items()}
    key = choose(variables, variable, name, str(group.attrs.get("coordinates", "")))
    return key, arrays[key]


def _array_keys(group: Any) -> Iterator[str]:
    """By listing; or where that finds nothing, as on a web server, by the consolidated metadata."""
    members: Any = ()
    with suppress(FileNotFoundError, NotImplementedError):
        members = group.members(max_depth=None, use_consolidated_for_children=False)
    members = members or zarr.open_group(group.store_path, mode="r").members(max_depth=None)
    return (key for key, node in members if isinstance(node, zarr.Array))


def _as_variable(array: Any) -> Variable:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    dims = tuple(names) if names and len(names) == array.ndim else (None,) * array.ndim
    return Variable(dims, array.shape, array.dtype, attributes_of(array), partial(array.__getitem__, ...))


def _source(array: Any, name: str, zeros: str | None) -> Any:
    check(array.shape, array.dtype, name)
    packed = _packing(array, name, zeros)
    if has_nested_keys(array):
        array = zarr.Array.from_dict(
            array.store_path, array.metadata.to_dict() | {"dimension_separator": "/"}
        )
    return zarr_source(array, name, packed)


def _packing(array: Any, name: str, zeros: str | None) -> Packing | None:
    """In Zarr 2 a fill value of 0 is both zarr's default and how xarray would mark zeros as missing."""
    attributes = attributes_of(array)
    doubtful = array.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in attributes and array.fill_value == 0
    if not doubtful or array.dtype.kind == "b" or "_FillValue" in attributes or zeros == "data":
        return packing(attributes, array.dtype, name)
    if zeros == "missing":
        return packing(attributes | {"_FillValue": 0}, array.dtype, name)
    packed = packing(attributes, array.dtype, name) or Packing(array.dtype.newbyteorder("="))
    question = (
        f"{name} holds zeros, and its fill value is 0. In Zarr 2 that can mean that they are data, as counts "
        'are, or that they are missing, as xarray reads them. Set zeros to "data" or to "missing".'
    )
    return packed if 0 in packed.marks else dataclasses.replace(packed, zero_error=question)
