"""A whole job on 16 workers in network namespaces, while workers and the network fail. Needs root."""

import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import header, row
from tests.deploy.network import hosts
from tests.deploy.network.testbed import DASK_TIMEOUT, Testbed, found_on_threads

CORES = ("all",)
WORKERS, DELAY = 16, 0.005
SIZE = {"events": 2_000_000, "labels": (200, 200), "hours": 2000, "regimes": 6, "files": 32}
# So small an input is cut into as many tasks as one of 64 million events, and its labels are sharded.
LIMITS = {"local_input_bytes": 0, "model_labels": 160, "task_bytes": 2**23, "search_entries": 2**17}
LIMITS |= dict.fromkeys(["segment_entries", "block_entries"], 2**16)


def disturb(bed):
    """Each fault, once it is over, as the task at which it began and what happened."""

    def cut(seconds, *names):
        with bed.cut(*names):
            time.sleep(seconds)
        bed.skip_tasks()

    killed = set()
    while len(killed) < 4:
        killed.add(worker := bed.next_task("read"))
        bed.workers[worker].kill()
    yield "reading the logs", "4 workers are killed"
    bed.add_workers(4)
    yield "reading the logs", "4 workers are added"
    bed.next_task("deal")
    cut(5, *bed.addresses)
    yield "sorting", "every host is cut off for 5 s"
    busy = set()
    while len(busy) < 6:
        busy.add(bed.next_task("write"))
    cut(DASK_TIMEOUT + 9, *busy)
    yield "writing the store", f"6 workers are cut off for {DASK_TIMEOUT + 9} s, and Dask gives them up"
    bed.await_log("levels: running")
    bed.next_task("")
    cut(60, "storage")
    yield "finding the windows", "the storage is cut off for 60 s"
    bed.await_log("model: running")
    bed.next_task("")
    cut(DASK_TIMEOUT + 19, "client")
    yield "fitting the model", f"the client is cut off for {DASK_TIMEOUT + 19} s, and loses its scheduler"


def main():
    if not hosts.is_possible():
        sys.exit("This needs root, iproute2 and /dev/net/tun.")
    with tempfile.TemporaryDirectory() as scratch, Testbed(Path(scratch), DELAY, patience=600) as bed:
        expected = found_on_threads(Path(scratch, "threads"), SIZE, LIMITS)
        bed.start_servers()
        bed.add_workers(WORKERS)
        for _ in range(WORKERS):
            bed.next_task("joined")
        bed.start_job(SIZE, LIMITS)
        header("while", "fault")
        for fault in disturb(bed):
            row(*fault)
        found, traffic = bed.found(), bed.traffic()
        resumed = bed.log("client").count("is resumed")

    header("events", "tasks", "workers used", "steps resumed", "windows (6)", "rank (4)", "as on threads")
    ours, theirs = (it["model"] | {"levels": it["levels"]} for it in (found, expected))
    different = sorted(key for key in ours | theirs if ours.get(key) != theirs.get(key))
    same = f"**different**: {', '.join(different)}" if found != expected else "the same bytes"
    counts = bed.tasks.total(), len(+bed.tasks), resumed, found["windows"], found["rank"]
    row(f"{found['events']:,}", *counts, same)
    header("host", "sent, MB", "received, MB")
    traffic["all workers"] = [sum(way) for way in zip(*map(traffic.pop, bed.workers), strict=True)]
    for host, sizes in traffic.items():
        row(host, *(size / 1e6 for size in sizes))
    sys.exit(found != expected)
