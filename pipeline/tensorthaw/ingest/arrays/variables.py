"""Which of a file's variables is the tensor."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tensorthaw.errors import ConfigError, DataError, suggestion

# The attributes by which the CF conventions name the variables that only describe another.
_REFERENCES = ("bounds", "climatology", "coordinates", "grid_mapping")


@dataclass(frozen=True)
class Variable:
    dims: tuple[Any, ...]
    dtype: Any
    attributes: Mapping[Any, Any]


def choose(variables: Mapping[Any, Variable], wanted: str | None, name: str, coordinates: str = "") -> Any:
    """The `wanted` variable, or else the only one that holds data. `coordinates` names some that don't."""
    described = set(coordinates.split())
    for variable in variables.values():
        described.update(
            variable.dims, *(str(variable.attributes.get(key, "")).split() for key in _REFERENCES)
        )
    choices = [
        key
        for key, variable in variables.items()
        if key not in described and variable.dims and variable.dtype.kind in "biufc" and not _bounds(key)
    ]
    listed = ", ".join(sorted(map(repr, choices or variables))) or "none"
    if wanted is not None:
        if wanted not in variables:
            hint = suggestion(wanted, list(map(str, variables)))
            raise ConfigError(f"{name} has no variable {wanted!r}. It has: {listed}.{hint}")
        return wanted
    if not choices:
        raise DataError(f"{name} holds no array of numbers other than labels. Its variables: {listed}.")
    if len(choices) > 1:
        raise ConfigError(f'{name} holds several variables: {listed}. Choose one with variable="name".')
    return choices[0]


def refuse_choice(wanted: str | None, name: str) -> None:
    """For an input that is one tensor, where a choice would silently have no effect."""
    if wanted is not None:
        raise ConfigError(f"{name} is a single tensor, so it has no variable {wanted!r}. Leave variable out.")


def _bounds(key: Any) -> bool:
    """Tools that cut a file down often drop the attribute that marks these."""
    return not {"bnds", "bounds"}.isdisjoint(str(key).split("_")) and "_" in str(key)
