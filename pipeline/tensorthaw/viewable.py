"""The ways to look at a result. They are written in `results`, which lies above the results themselves."""

from __future__ import annotations

from types import ModuleType
from typing import Any


def views() -> ModuleType:
    from tensorthaw.results import views  # an upward import, declared in pyproject.toml

    return views


class Viewable:
    __slots__ = ()

    def plot(self) -> Any:
        """A matplotlib figure with the charts that the report has for this result."""
        return views().plot(self)

    def to_dataframe(self) -> Any:
        """The result as a pandas DataFrame."""
        return views().to_dataframe(self)

    def to_xarray(self) -> Any:
        """The result as an xarray Dataset."""
        return views().to_xarray(self)
