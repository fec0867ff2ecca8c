"""The public names. Each is imported when first used, so that `import tensorthaw` costs nothing."""

import functools
import inspect
import numbers
from collections.abc import Callable
from importlib import import_module
from typing import Any

from tensorthaw.viewable import Viewable

# Functions whose first argument is a Tensor. In public they take whatever `open_tensor` takes.
_OF_A_TENSOR = {
    "autoten": "selection.autoten",
    "convert": "store.dense.write",
    "corcondia": "decompose.corcondia",
    "cp": "decompose.cp.fit",
    "estimate_residual": "estimate.tucker.residual",
    "icebreaker": "granularity.icebreaker",
    "screen": "preprocess.checks",
    "search_granularity": "granularity.search",
    "search_ranks": "estimate.tucker.ranks",
    "select_rank": "selection.cp_rank",
    "split_cycle": "granularity.cycles",
    "tucker": "decompose.tucker.fit",
    "write_coarse": "store.write",
}
# Functions of several tensors, with the names of those arguments. Numbers and functions pass as they are.
_OF_TENSORS = {
    "estimate_quadratic_min": ("estimate.quadratic.minimum", "A", "d", "b"),
    "mutual_information": ("estimate.divergence.estimators", "a", "b"),
    "pearson_divergence": ("estimate.divergence.estimators", "p", "q"),
}
_AS_THEY_ARE = {
    "BudgetError": "errors",
    "CPModel": "model",
    "ConfigError": "errors",
    "DataError": "errors",
    "Estimate": "model",
    "Partition": "partition",
    "RetryableError": "errors",
    "Tensor": "tensor",
    "TensorthawError": "errors",
    "TuckerModel": "model",
    "config": "configuration",
    "coverage_entropy": "decompose.corcondia",
    "ingest_events": "ingest.events",
    "load": "jobs.outputs.loading",
    "open_tensor": "ingest.arrays",
    "run_job": "jobs.running.runner",
    "threads": "engine",
}
_MODULES = ("errors", "synthetic")
NAMES = (*_OF_A_TENSOR, *_OF_TENSORS, *_AS_THEY_ARE, *_MODULES)

Viewable.views = lambda: import_module("tensorthaw.results.views")


@functools.cache
def public(name: str) -> Any:
    """The object that users know as `tensorthaw.<name>`."""
    if name in _MODULES:
        return import_module(f"tensorthaw.{name}")
    if name in _OF_TENSORS:
        module, *names = _OF_TENSORS[name]
        return _opening_each(getattr(import_module(f"tensorthaw.{module}"), name), names)
    found = getattr(import_module(f"tensorthaw.{(_OF_A_TENSOR | _AS_THEY_ARE)[name]}"), name)
    return _opening(found) if name in _OF_A_TENSOR else found


def _opening(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def opened(x: Any, *args: Any, **options: Any) -> Any:
        return function(public("open_tensor")(x), *args, **options)

    return _published(opened, function)


def _opening_each(function: Callable[..., Any], names: list[str]) -> Callable[..., Any]:
    @functools.wraps(function)
    def opened(*args: Any, **options: Any) -> Any:
        call = inspect.signature(function).bind(*args, **options)
        for name in names:
            if not callable(given := call.arguments[name]) and not isinstance(given, numbers.Real):
                call.arguments[name] = public("open_tensor")(given)
        return function(*call.args, **call.kwargs)

    return _published(opened, function)


def _published(opened: Callable[..., Any], function: Callable[..., Any]) -> Callable[..., Any]:
    # Pickle finds a function by these two names, and must find this one, not the one it wraps.
    opened.__module__, opened.__qualname__ = "tensorthaw", function.__name__
    return opened
