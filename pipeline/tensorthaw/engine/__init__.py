"""Where work runs: as Dask tasks if there is a client, on local threads if not, inline inside a task.

- `map` gives a result for each item, and `fold` their combination. Functions and items must pickle.
- `collect` is a `map` of items so many that they share tasks, as a fold's do.
- `keep` is a `map` whose results stay on the workers, for later folds.
- `map_threads` runs the pieces of one computation on this process's threads, so they can share arrays.
- `concurrently` runs two independent stages at once, each of which may use all of the above.

No result depends on the choice. Pieces are fixed by the data, a fold combines them in one fixed tree,
random streams derive from a piece's identity, and BLAS runs on one thread.
"""

from tensorthaw.engine.checkpoints import Checkpoint, Journal, journalling
from tensorthaw.engine.context import generator, report, serial_blas, thread_count, threads, watching
from tensorthaw.engine.local import concurrently, even_parts, map_threads
from tensorthaw.engine.work import check_memory, collect, fold, keep, map, memory

__all__ = [
    "Checkpoint",
    "Journal",
    "check_memory",
    "collect",
    "concurrently",
    "even_parts",
    "fold",
    "generator",
    "journalling",
    "keep",
    "map",
    "map_threads",
    "memory",
    "report",
    "serial_blas",
    "thread_count",
    "threads",
    "watching",
]
