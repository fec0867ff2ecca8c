"""The arrays in a file, and which of them is the tensor."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorthaw.errors import ConfigError, DataError, suggestion

# The attributes by which the CF conventions name the variables that only describe another.
_REFERENCES = ("bounds", "climatology", "coordinates", "grid_mapping", "cell_measures", "formula_terms")


@dataclass(frozen=True)
class Variable:
    """`read` gives all of it as it is stored. If it is in a `netcdf` file, default fill values apply."""

    dims: tuple[Any, ...]
    shape: tuple[int, ...]
    dtype: Any
    attributes: Mapping[Any, Any]
    read: Callable[[], np.ndarray]
    netcdf: bool = False


def choose(variables: Mapping[Any, Variable], wanted: str | None, name: str, coordinates: str = "") -> Any:
    """The `wanted` variable, or else the only one that holds data. `coordinates` names some that don't.

    A key is a path such as "group/name". Inner groups count if the root has no data.
    """
    described = set(coordinates.split())
    for variable in variables.values():
        described.update(
            variable.dims, *(str(variable.attributes.get(key, "")).split() for key in _REFERENCES)
        )
    choices = [
        key
        for key, variable in variables.items()
        if base_name(key) not in described
        and variable.dims
        and variable.dtype.kind in "biufc"
        and not _bounds(key)
    ]
    if wanted is None:
        return select([key for key in choices if "/" not in str(key)] or choices, list(variables), None, name)
    return select(choices, list(variables), wanted, name)


def select(choices: list[Any], keys: list[Any], wanted: str | None, name: str) -> Any:
    """The `wanted` one of `keys`, by its path or its own name; or else the only one of `choices`."""
    listed = ", ".join(sorted(map(repr, choices or keys))) or "none"
    if wanted is not None:
        named = [key for key in keys if str(key) == str(wanted).lstrip("/")]
        choices = named or [key for key in keys if base_name(key) == wanted]
        if not choices:
            hint = suggestion(wanted, list(map(str, keys)))
            raise ConfigError(f"{name} has no variable {wanted!r}. It has: {listed}.{hint}")
        listed = ", ".join(sorted(map(repr, choices)))
    if not choices:
        raise DataError(f"{name} holds no array of numbers other than labels. Its variables: {listed}.")
    if len(choices) > 1:
        raise ConfigError(f'{name} holds several variables: {listed}. Choose one with variable="name".')
    return choices[0]


def refuse_choice(wanted: str | None, name: str) -> None:
    """For an input that is one tensor, where a choice would silently have no effect."""
    if wanted is not None:
        raise ConfigError(f"{name} is a single tensor, so it has no variable {wanted!r}. Leave variable out.")


def base_name(key: Any) -> str:
    return posixpath.basename(str(key))


def in_scope(key: str, other: str) -> Iterator[str]:
    """The paths that the variable `key` may mean by `other`: in its own group, then in those above."""
    while key:
        key = posixpath.dirname(key)
        yield posixpath.join(key, other)


def _bounds(key: Any) -> bool:
    """Tools that cut a file down often drop the attribute that marks these."""
    return not {"bnds", "bounds"}.isdisjoint(base_name(key).split("_")) and "_" in base_name(key)
