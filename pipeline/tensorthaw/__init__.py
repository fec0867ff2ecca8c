"""From event logs and large tensors to the right granularity, the right rank and a readable model."""

from typing import Any

from tensorthaw import api

__all__ = api.names()


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return api.public(name)


def __dir__() -> list[str]:
    return __all__
