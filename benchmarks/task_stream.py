"""What bounds a job's speed-up, from Dask's task stream: its work, its critical path and its bytes.

Every time here is processor time, so the figures hold on a busy machine and with any number of workers.

- A task's work is what its worker, which runs one at a time, used while it ran.
- The critical path is how long the job would take with a worker for every task and a free network. It is the
  longest chain of tasks that need each other, and of the client's own work between the graphs that it
  submits. A graph is taken to need every task that ended before it was submitted. What the client does while
  a graph runs is on the path only if it takes longer than that graph.
- The scheduler is this process's event loop, which also carries the client's messages.
"""

import bisect
import logging
import re
import threading
import time
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from dask.utils import key_split
from distributed import SchedulerPlugin, WorkerPlugin, get_task_stream
from distributed.comm.tcp import TCP

import tensorthaw as tt
from tensorthaw.jobs.cluster.local import Local, LocalSettings


@dataclass
class Stage:
    """A graph, and what the client did before it. One with no name has no tasks. Times are in seconds."""

    step: str
    name: str
    client: float
    scheduler: float
    tasks: list[float] = field(default_factory=list)
    path: float = 0.0
    """What it adds to the critical path."""
    chain: float = 0.0
    """The part of that which is in tasks."""
    moved: int = 0
    """Bytes between the client, the scheduler and the workers, which leaves out those of storage."""

    @property
    def work(self):
        return self.client + self.scheduler + sum(self.tasks)


class Profile(NamedTuple):
    """`between` is what the workers used outside their tasks, to talk and to watch themselves."""

    stages: list[Stage]
    between: float
    summary: dict


class _Mark(NamedTuple):
    """The moment at which a graph arrived or a step ended, with what each task needs, and the clocks."""

    at: float
    step: str
    needs: dict
    client: float
    scheduler: float
    alone: float
    """Of the client's time since the mark before, that since the last task ended."""


_messages = []
"""The time and the size of each that this process has sent."""


def _count_messages():
    write = TCP.write

    async def counted(comm, *arguments, **options):
        size = await write(comm, *arguments, **options)
        _messages.append((time.time(), size))
        return size

    TCP.write = counted


class _TaskClock(WorkerPlugin):
    name = "task-clock"

    def setup(self, worker):
        self.used, self.since = defaultdict(float), time.process_time()
        _count_messages()

    def transition(self, key, start, finish, **_):
        self.used[key] += time.process_time() * ((start == "executing") - (finish == "executing"))


def _drain(dask_worker):
    """A worker's times by task, its messages and its whole time, since it was last asked."""
    clock, now = dask_worker.plugins[_TaskClock.name], time.process_time()
    taken = {key: took for key, took in clock.used.items() if took}, _messages[:], now - clock.since
    clock.used.clear()
    _messages.clear()
    clock.since = now
    return taken


class Profiler(SchedulerPlugin):
    """Runs jobs on the cluster of `client`, whose scheduler is in this process."""

    def __init__(self, client):
        self._client, self._marks, self._step, self._alone_since = client, [], "", 0.0
        self._loop_clock = time.pthread_getcpuclockid(client.run_on_scheduler(threading.get_ident))
        client.register_plugin(_TaskClock())
        client.cluster.scheduler.add_plugin(self, name="profiler")
        _count_messages()

    def run(self, job):
        log = logging.getLogger("tensorthaw.jobs.running.execution")
        log.setLevel(logging.INFO)
        log.addFilter(self._note_step)
        self._client.run(_drain)
        _messages.clear()
        self._marks, self._step = [], ""
        self._mark({})
        with get_task_stream(self._client) as stream:
            summary = tt.run_job(job, force=True)
            self._mark({})
        log.removeFilter(self._note_step)
        used, messages, totals = zip(*self._client.run(_drain).values(), strict=True)
        seconds = {key: took for some in used for key, took in some.items()}
        ends = {task["key"]: task["startstops"][-1]["stop"] for task in stream.data}
        stages = _stages(self._marks, seconds, ends)
        arrivals = [mark.at for mark in self._marks[1:]]
        for at, size in (message for some in (_messages, *messages) for message in some):
            if at < arrivals[-1]:
                stages[max(bisect.bisect(arrivals, at) - 1, 0)].moved += size
        for stage in stages:
            stage.step = stage.step or next(it.step for it in stages if it.step)
        return Profile(stages, sum(totals) - sum(seconds.values()), summary)

    def update_graph(self, scheduler, *, tasks, **_):
        new = [task for key in tasks if (task := scheduler.tasks.get(key)) and task.state == "released"]
        self._mark({task.key: [it.key for it in task.dependencies] for task in new})

    def _note_step(self, record):
        if begun := re.match(r"(\S+): running", record.getMessage()):
            self._mark({})
            self._step = begun[1]

    def transition(self, key, start, finish, *_, **__):
        if finish == "memory":
            self._alone_since = self._clocks()[0]

    def _mark(self, needs):
        client, loop = self._clocks()
        self._marks.append(_Mark(time.time(), self._step, needs, client, loop, client - self._alone_since))
        self._alone_since = client

    def _clocks(self):
        loop = time.clock_gettime(self._loop_clock)
        return time.process_time() - loop, loop


@contextmanager
def profiler(workers=2, memory="2GB"):
    """On a local cluster such as a job starts."""
    place = Local(LocalSettings.check(workers=workers, memory=memory))
    with place.starting():
        place.join()
        yield Profiler(place.client)


def _stages(marks, seconds, ends):
    stages, finish, pending, clock = [], {}, set(), 0.0

    def finished(key, needs):
        if key not in finish:
            ready = max([clock, *(finished(it, needs) for it in needs.get(key, ()))])
            finish[key] = ready + seconds.get(key, 0.0)
        return finish[key]

    for before, mark, after in zip(marks, marks[1:], [*marks[2:], marks[-1]], strict=False):
        names = set(map(key_split, mark.needs)) - {"shared", "merge"}
        client, scheduler = mark.client - before.client, after.scheduler - mark.scheduler
        stage = Stage(mark.step, " ".join(names), client, scheduler)
        stage.tasks = [seconds.get(key, 0.0) for key in mark.needs]
        clock += mark.alone
        for key in mark.needs:
            finished(key, mark.needs)
        pending |= mark.needs.keys()
        ended = {key for key in pending if ends.get(key, 0) <= after.at}
        stage.chain = max([clock, *map(finish.get, ended)]) - clock
        waited = max(stage.chain, after.client - mark.client - after.alone)
        stage.path, clock, pending = mark.alone + waited, clock + waited, pending - ended
        stages.append(stage)
    return stages
