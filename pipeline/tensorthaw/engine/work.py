"""Maps and folds, wherever they run."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, nullcontext
from typing import Any, Literal, TypeVar

from tensorthaw.engine import cluster, local
from tensorthaw.engine.checkpoints import Checkpoint, journalling
from tensorthaw.engine.context import in_task, report, serial_blas
from tensorthaw.engine.machine import machine_memory
from tensorthaw.errors import BudgetError

T = TypeVar("T")
Where = Literal["anywhere", "here", "inline"]

MAX_TASKS = 1024  # a fold's leaves are batches of pieces, so its graph doesn't grow with the data
_FAN_IN = 4
_REPORTS = 32  # of a large graph's progress, since each costs the scheduler as much as a task
_PENDING: Any = object()


def map(
    function: Callable[..., T],
    items: Iterable[Any],
    *shared: Any,
    label: str | None = None,
    keep: Iterable[type] | None = None,
    where: Where = "anywhere",
) -> list[T]:
    """`[function(item, *shared) for item in items]`, side by side. `shared` is sent to a worker once.

    With a `label`, progress is reported. With `keep` too, each result is a checkpoint of those types, named
    by the function, its item and what is shared.

    `where` is "anywhere" for the cluster if there is one; "here" for this process's threads, as for reading
    and writing what workers can't reach; or "inline" for one item after another on the calling thread, when
    each is large enough to fill the cluster with work of its own.
    """
    items, name = list(items), None if keep is None else label
    checkpoints = Checkpoint.of_items(name, items, function, shared, types=keep or ())
    results = [checkpoint.load(_PENDING) for checkpoint in checkpoints]
    todo = [k for k, result in enumerate(results) if result is _PENDING]
    ended = _as_ended(function, [items[k] for k in todo], shared, where, label)
    with journalling(None), closing(ended):
        for k, result in _with_progress(ended, label, len(items), len(items) - len(todo)):
            results[todo[k]] = result
            checkpoints[todo[k]].save(result)
    return results


def _as_ended(
    function: Callable[..., Any],
    items: Sequence[Any],
    shared: tuple[Any, ...],
    where: Where,
    label: str | None,
) -> Any:
    """Each result with its item's position."""
    if where == "inline":
        yield from enumerate(function(item, *shared) for item in items)
        return
    if not items or where == "here" or (client := cluster.current_client()) is None:
        # Holding BLAS imports SciPy, which a small write can do without.
        blas = nullcontext() if where == "here" else serial_blas
        with blas, closing(local.results(function, items, shared)) as results:
            yield from enumerate(results)
        return
    graph = cluster.Graph(function, items, shared, _task_name(function, label))
    with graph.submitted(client, graph.leaves) as futures:
        for batch in cluster.as_completed(futures, len(futures) // _REPORTS):
            yield from zip(batch, client.gather([futures[k] for k in batch]), strict=True)
            for k in batch:
                futures[k].release()


def fold(
    function: Callable[..., T],
    combine: Callable[[T, T], T],
    items: Sequence[Any],
    *shared: Any,
    label: str | None = None,
) -> T:
    """Combine `function(item, *shared)` over `items`, left to right, in a tree fixed by their number.

    `combine` must be associative and must leave its arguments as they are: a task may run twice.
    """
    batches = _batches(items)
    leaf = functools.partial(_fold_batch, function, combine)
    merge = functools.partial(_merge, combine)
    if (client := cluster.current_client()) is None:
        with journalling(None), serial_blas, closing(local.results(leaf, batches, shared)) as leaves:
            return _tree(_with_progress(leaves, label, len(batches)), merge)
    graph = cluster.Graph(leaf, batches, shared, _task_name(function, label))
    root = _tree(graph.leaves, graph.merging(merge))
    followed = [key for key in graph.leaves[:: 1 + len(batches) // _REPORTS] if key != root] if label else []
    with graph.submitted(client, [*followed, root]) as futures:
        for k in _with_progress(
            itertools.chain.from_iterable(cluster.as_completed(futures)), label, len(futures)
        ):
            if k < len(followed):
                futures[k].release()  # or it would stay in its worker's memory after it has been merged
        return futures[-1].result()


def collect(function: Callable[..., T], items: Sequence[Any], *shared: Any) -> list[T]:
    """A `map` of any number of items. Each result is sent once, where a fold's would be at every level."""
    return list(itertools.chain.from_iterable(map(_map_batch, _batches(items), function, shared)))


def keep(function: Callable[..., Any], items: Sequence[Any], *shared: Any) -> Sequence[Any]:
    """Like `map`, but the results stay where they were made, as the items of later folds.

    A fold's tasks go to them. Dask makes a result again if its worker is lost.
    """
    if (client := cluster.current_client()) is None:
        return map(function, items, *shared)
    graph = cluster.Graph(functools.partial(cluster.with_size, function), items, shared, "keep")
    with graph.submitted(client, graph.leaves) as futures:
        return cluster.Kept(futures)


def memory() -> int:
    """The bytes that `keep` can spread its results over: none inside a task, which must stream."""
    if in_task.get():
        return 0
    if (client := cluster.current_client()) is None:
        return machine_memory()
    return sum(cluster.memory_limits(client))


def check_memory(nbytes: int, what: str) -> None:
    """Refuse to hold that much in this process, if it is over half of the machine's memory."""
    if nbytes > (limit := machine_memory()) // 2:
        from dask.utils import format_bytes

        raise BudgetError(
            f"{what} needs {format_bytes(nbytes)}, over half of this machine's {format_bytes(limit)}. "
            "Work on a coarser tensor, or on a part of this one."
        )


def _task_name(function: Callable[..., Any], label: str | None) -> str:
    return re.sub(r"\W+", "_", label or getattr(function, "__name__", "work")).strip("_").lower()


def _with_progress(results: Iterable[T], label: str | None, total: int, done: int = 0) -> Iterator[T]:
    report(label, done, total)
    for count, result in enumerate(results, done + 1):
        yield result
        report(label, count, total)


def _batches(items: Sequence[T]) -> list[Sequence[T]]:
    size = -(-len(items) // MAX_TASKS)
    return [items[start : start + size] for start in range(0, len(items), size)]


def _map_batch(batch: Sequence[Any], function: Callable[..., T], shared: tuple[Any, ...]) -> list[T]:
    return [function(item, *shared) for item in batch]


def _fold_batch(function: Callable[..., T], combine: Callable[[T, T], T], batch: Any, *shared: Any) -> T:
    return functools.reduce(combine, (function(item, *shared) for item in batch))


def _merge(combine: Callable[[T, T], T], *parts: T) -> T:
    return functools.reduce(combine, parts)


def _tree(leaves: Iterable[T], merge: Callable[..., T]) -> T:
    """Merge every few neighbours, then every few of those, holding one unfinished group a level."""
    levels: list[list[T]] = [[]]
    for leaf in leaves:
        levels[0].append(leaf)
        for depth, level in enumerate(levels):
            if len(level) < _FAN_IN:
                break
            if depth + 1 == len(levels):
                levels.append([])
            levels[depth + 1].append(merge(*level))
            level.clear()
    rest = [part for level in reversed(levels) for part in level]
    return rest[0] if len(rest) == 1 else merge(*rest)
