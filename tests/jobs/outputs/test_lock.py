import json
import subprocess
import sys
import threading
import time
from contextlib import suppress

import pytest

import tensorthaw as tt
from tensorthaw.errors import RetryableError
from tensorthaw.filesystem.folder import Folder
from tensorthaw.jobs.outputs.lock import LOCKS, Lock


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path):
    return Folder(str(tmp_path) if request.param == "disk" else f"{request.getfixturevalue('s3').url}/out")


def claim(folder):
    (name,) = (name for name in folder.names(LOCKS) if name.endswith(".json"))
    return f"{LOCKS}/{name}", json.loads(folder.get(f"{LOCKS}/{name}"))


def left_behind(folder, **changes):
    with Lock(folder).held():
        key, found = claim(folder)
    folder.put({key: json.dumps(found | changes).encode()})


def test_a_dead_process_loses_its_lock_at_once_even_if_its_number_is_in_use_again(folder):
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as dead:
        pass
    for changes in ({"pid": dead.pid}, {"started": 0}):
        left_behind(folder, **changes)
        with Lock(folder).held():
            assert claim(folder)[1]["started"] > 0


def test_a_lock_from_another_host_holds_until_its_lease_ends(folder):
    left_behind(folder, host="elsewhere")
    with pytest.raises(RetryableError, match=r"on elsewhere.*lapses within 1[12]\d s"), Lock(folder).held():
        pass
    key, found = claim(folder)
    folder.put({key: json.dumps(found | {"expires": time.time() - 1}).encode()})
    with Lock(folder).held():
        assert claim(folder)[1]["host"] != "elsewhere"


@pytest.mark.parametrize("machine", ["another", None])
def test_a_host_of_the_same_name_is_not_taken_for_this_one(folder, machine):
    left_behind(folder, machine=machine, pid=2**22 + 1)
    with pytest.raises(RetryableError, match="Another run"), Lock(folder).held():
        pass


def test_the_lease_is_renewed_and_a_run_that_has_lost_it_stops(folder):
    tt.config(lease_seconds=0.3)
    mine = Lock(folder)
    with mine.held():
        first, deadline = claim(folder), time.monotonic() + 30
        while claim(folder) == first:
            assert time.monotonic() < deadline
    with pytest.raises(RetryableError, match="taken over"):
        mine.check()


def test_of_runs_that_start_together_no_two_are_inside(tmp_path):
    start, inside, crowds = threading.Barrier(4), [], []

    def run():
        start.wait()
        with suppress(RetryableError), Lock(Folder(str(tmp_path))).held():
            inside.append(1)
            time.sleep(0.05)
            crowds.append(len(inside))
            inside.pop()

    threads = [threading.Thread(target=run) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert set(crowds) == {1}


@pytest.mark.parametrize("refused", ["POST .*delete", "POST .*delete|PUT "])
def test_a_claim_that_could_not_be_deleted_keeps_no_later_run_out(s3, refused):
    folder = Folder(f"{s3.url}/out")
    with Lock(folder).held():
        s3.inject(refused, status=403)
    s3.faults.clear()
    _, left = claim(folder)
    assert bool(left) == ("PUT" in refused)
    with Lock(folder).held():
        assert claim(folder)[1] != left
