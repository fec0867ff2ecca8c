"""The public names, as `__init__.pyi` lists them. Each is imported when first used."""

from __future__ import annotations

import ast
import functools
import numbers
import os
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, TypeAlias, TypeVar

if TYPE_CHECKING:
    import xarray
    import zarr.abc.store

    from tensorthaw.tensor import Tensor

P = ParamSpec("P")
R = TypeVar("R")


class Shaped(Protocol):
    """An array of any library."""

    @property
    def shape(self) -> Any: ...


TensorLike: TypeAlias = (
    "Tensor | Shaped | str | os.PathLike[str] | Sequence[Any] | xarray.Dataset | zarr.Group"
    " | zarr.abc.store.Store"
)
"""Whatever `open_tensor` takes."""


def opening_one(function: Callable[Concatenate[Tensor, P], R]) -> Callable[Concatenate[TensorLike, P], R]:
    """`function`, with its first argument passed through `open_tensor`."""
    return _opening(function, ["TensorLike"], public("open_tensor"))


def opening_two(
    function: Callable[Concatenate[Tensor, Tensor, P], R],
) -> Callable[Concatenate[TensorLike, TensorLike, P], R]:
    """`function`, with its first two arguments passed through `open_tensor`."""
    return _opening(function, ["TensorLike"] * 2, public("open_tensor"))


def opening_terms(function: Callable[P, R]) -> Callable[P, R]:
    """`function`, with those of its first three arguments opened that are neither numbers nor functions."""

    def open_term(term: Any) -> Any:
        return term if callable(term) or isinstance(term, numbers.Real) else public("open_tensor")(term)

    return _opening(function, ["TensorLike | float | Callable"] * 3, open_term)


def _opening(function: Callable[..., R], annotations: list[str], opener: Callable[[Any], Any]) -> Any:
    import inspect

    signature = inspect.signature(function)
    parameters = list(signature.parameters.values())
    opened = [it.replace(annotation=text) for it, text in zip(parameters, annotations, strict=False)]

    @functools.wraps(function)
    def wrapper(*args: Any, **options: Any) -> R:
        options |= {it.name: opener(options[it.name]) for it in opened if it.name in options}
        return function(*map(opener, args[: len(opened)]), *args[len(opened) :], **options)

    shown = signature.replace(parameters=[*opened, *parameters[len(opened) :]])
    wrapper.__signature__ = shown  # type: ignore[attr-defined]
    # Pickle finds a function by these two names, and must find this one, not the one that it wraps.
    wrapper.__module__, wrapper.__qualname__ = "tensorthaw", function.__name__
    return wrapper


@functools.cache
def _declarations() -> dict[str, tuple[str, str, str | None]]:
    """For each public name: its module, its name there, and the function of this module that wraps it."""
    with open(os.path.join(os.path.dirname(__file__), "__init__.pyi"), "rb") as stub:
        statements = ast.parse(stub.read()).body
    found: dict[str, tuple[str, str, str | None]] = {}
    for statement in statements:
        match statement:
            case ast.ImportFrom(str(module), aliases):
                found |= {it.asname: (module, it.name, None) for it in aliases if it.asname}
            case ast.Assign([ast.Name(name)], ast.Call(ast.Name(wrapper), [ast.Name(private)])):
                found[name] = *found.pop(private)[:2], wrapper
    return found


def names() -> list[str]:
    return sorted(_declarations())


@functools.cache
def public(name: str) -> Any:
    """The object that users know as `tensorthaw.<name>`."""
    module, own_name, wrapper = _declarations()[name]
    if module == "tensorthaw":
        return import_module(f"{module}.{own_name}")
    found = getattr(import_module(module), own_name)
    return globals()[wrapper](found) if wrapper else found
