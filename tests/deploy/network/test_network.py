"""A whole job on a real network that fails. `python -m benchmarks scale.network` is this with 16 workers."""

import time
from concurrent.futures import ThreadPoolExecutor

from tests.conftest import lacking
from tests.deploy.network import hosts
from tests.deploy.network.testbed import DASK_TIMEOUT, Testbed, found_on_threads

SIZE = {"events": 60_000, "labels": (40, 40), "hours": 400, "regimes": 3, "files": 4}
LIMITS = {"local_input_bytes": 0, "model_labels": 32, "task_bytes": 2**20, "search_entries": 2**15}
LIMITS |= dict.fromkeys(["segment_entries", "block_entries"], 2**14)


def test_the_result_is_the_same_when_workers_come_and_go_and_the_network_is_cut(tmp_path):
    if not hosts.is_possible():
        lacking("root, Debian's iproute2 and /dev/net/tun")
    with Testbed(tmp_path, delay=0.002, patience=300) as bed, ThreadPoolExecutor(1) as background:
        bed.start_servers()
        bed.add_workers(2)
        bed.start_job(SIZE, LIMITS)
        bed.workers[bed.next_task("read")].kill()
        bed.next_task("write")
        with bed.cut("client", "storage"):  # for longer than the client's connection lasts
            bed.add_workers(1)
            expected = background.submit(found_on_threads, tmp_path / "threads", SIZE, LIMITS)
            time.sleep(DASK_TIMEOUT + 1)
        assert bed.found() == expected.result()
        assert "log lost its workers or its scheduler, and is resumed" in bed.log("client")
        assert bed.tasks["worker2"]
        assert all(sent and received for sent, received in bed.traffic().values())
    assert [expected.result()[key] for key in ("events", "windows")] == [60_000, 3]
