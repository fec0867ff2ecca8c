"""Running the tasks that write to a store."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Final, TypeVar

from tensorthaw import engine
from tensorthaw.errors import RetryableError, TensorthawError
from tensorthaw.filesystem.location import with_retries

T = TypeVar("T")


def outcomes(
    function: Callable[..., T], items: Sequence[Any], *shared: Any, label: str, here: bool
) -> list[T | TensorthawError]:
    """An `engine.map` whose tasks retry a transient error, and return a refusal in place of raising it.

    So no task is still writing when its caller cleans up, and the first refusal is the same on any scheduler.
    """
    where: Final = "here" if here else "anywhere"
    return engine.map(_outcome, items, function, shared, label=label, where=where) if items else []


def run(function: Callable[..., T], items: Sequence[Any], *shared: Any, label: str, here: bool) -> list[T]:
    return succeeded(outcomes(function, items, *shared, label=label, here=here))


def succeeded(results: Sequence[T | TensorthawError]) -> list[T]:
    """The results, or the first refusal among them."""
    found = []
    for result in results:
        if isinstance(result, TensorthawError):
            raise result
        found.append(result)
    return found


def _outcome(item: Any, function: Callable[..., T], shared: tuple[Any, ...]) -> T | TensorthawError:
    try:
        return with_retries(partial(function, item, *shared))
    except RetryableError:
        raise  # each of the other tasks would wait out its retries too
    except TensorthawError as error:
        return type(error)(*error.args)  # without the traceback, which holds on to the task's arrays
