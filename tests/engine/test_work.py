import operator
import os
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import dask
import numpy as np
import pytest
from distributed import Client, wait
from threadpoolctl import threadpool_info, threadpool_limits

import tensorthaw as tt
from tensorthaw import engine
from tests.conftest import local_cluster


def test_map_keeps_order_and_shares_arguments(everywhere):
    results = everywhere(
        lambda: engine.map(lambda item, a, b: (item, a, b), ["x", (sum, [1]), 3], "x", {1: 2})
    )
    assert results == [[(item, "x", {1: 2}) for item in ["x", (sum, [1]), 3]]] * 4
    assert everywhere(lambda: engine.map(abs, [])) == [[]] * 4


@pytest.mark.parametrize("count", [1, 4, 23])
def test_a_fold_has_one_tree_everywhere(everywhere, count):
    trees = everywhere(lambda: engine.fold(lambda k: str(k), lambda a, b: f"({a} {b})", range(count)))
    assert len(set(trees)) == 1
    assert trees[0].replace("(", "").replace(")", "").split() == [str(k) for k in range(count)]


def test_kept_results_feed_later_folds(everywhere):
    def twice():
        kept = engine.keep(lambda k, step: k * step, range(7), 10)
        return [engine.fold(lambda value, n: [value + n], operator.add, kept, n) for n in (0, 1)]

    assert everywhere(twice) == [[list(range(0, 70, 10)), list(range(1, 71, 10))]] * 4
    assert all(size > 2**20 for size in everywhere(engine.memory))


def test_a_long_fold_is_batched():
    seen = []
    with engine.watching(lambda *event: seen.append(event)):
        assert engine.fold(abs, operator.add, range(100_000), label="sum") == sum(range(100_000))
    assert seen[-1][1] == seen[-1][2] <= 1024


def test_work_runs_on_the_client_s_workers_and_nested_work_stays_there(two_workers):
    def task(_):
        return {os.getpid(), *engine.map(lambda _: os.getpid(), range(3))}

    with Client(two_workers) as client:
        places = [*engine.map(task, range(4)), client.submit(task, 0).result()]
    assert all(len(place) == 1 and os.getpid() not in place for place in places)


def test_an_error_in_a_task_arrives_as_itself(everywhere):
    def failing(item):
        raise tt.DataError(f"piece {item}")

    def attempt():
        with pytest.raises(tt.DataError, match="piece") as caught:
            engine.fold(failing, operator.add, range(9))
        return caught.value.exit_code

    assert everywhere(attempt) == [3] * 4


def test_work_survives_the_death_of_every_worker_and_explains_what_it_cannot(tmp_path):
    def dying_once(k, flag):
        if k == 5 and not flag.exists():
            flag.touch()
            os._exit(1)
        return [k]

    patience = {"distributed.scheduler.allowed-failures": 1}
    with dask.config.set(patience), local_cluster(1) as cluster, Client(cluster):
        assert engine.fold(dying_once, operator.add, range(9), tmp_path / "died") == list(range(9))
        with pytest.raises(tt.RetryableError, match="lack of memory"):
            engine.map(os._exit, [1])


def test_a_lost_scheduler_is_an_error_to_retry():
    with local_cluster(1) as cluster, Client(cluster.scheduler_address, timeout=1):

        def close(label, done, total):
            if done == 1:
                cluster.close()

        with engine.watching(close), pytest.raises(tt.RetryableError, match="scheduler was lost"):
            engine.fold(lambda _: time.sleep(0.1), lambda a, b: None, range(99), label="naps")


def test_map_threads_uses_threads_and_keeps_order():
    both = threading.Barrier(2, timeout=30)
    with tt.threads(2):
        assert engine.map_threads(lambda piece: (both.wait(), piece)[1], range(6)) == list(range(6))
        with pytest.raises(ZeroDivisionError):
            engine.map_threads(lambda piece: (both.wait(), 1 / piece), [1, 0])


def test_map_threads_starts_no_piece_after_a_failure():
    both, started = threading.Barrier(2, timeout=30), []

    def work(piece):
        started.append(piece)
        both.wait()
        time.sleep(0.3 * (1 / piece))

    with tt.threads(2), pytest.raises(ZeroDivisionError):
        engine.map_threads(work, range(9))
    assert sorted(started) == [0, 1]


def test_blas_is_serial_inside_and_restored_after():
    def counts(_=None):
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    engine.map(counts, [0])
    with threadpool_limits(2):
        assert engine.map(counts, range(3)) == [{1}] * 3
        assert counts() == {2}


def test_blas_is_serial_whichever_thread_comes_first_or_leaves_last():
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with engine.serial_blas:
        pass
    before = counts()
    with ThreadPoolExecutor(1) as other:
        other.submit(engine.serial_blas.__enter__).result()
        engine.serial_blas.__exit__()
        assert counts() == before
        with engine.serial_blas:
            assert counts() == {1}


def test_streams_follow_the_seed_and_the_identity():
    draws = [
        engine.generator(*key).random()
        for key in [(0, "a", 1), (0, "a", 1), (0, "a", 2), (1, "a", 1), (0, "b", 1)]
    ]
    assert draws[0] == draws[1]
    assert len(set(draws)) == 4


def test_dask_spreads_tasks_marked_as_data_producers_and_leaves_sized_results_in_place(two_workers):
    def block(_):
        time.sleep(0.2)
        return SimpleNamespace(maker=os.getpid(), values=np.zeros(2**24))

    with Client(two_workers) as client:
        kept = engine.keep(block, range(2))
        wait(list(kept))
        assert all(size > 2**27 for size in client.nbytes([it.key for it in kept], summary=False).values())
        for _ in range(3):
            visits = engine.fold(lambda it: [(it.maker, os.getpid())], operator.add, kept)
            assert [maker for maker, _ in visits] == [visitor for _, visitor in visits]
        assert len(set(visits)) == 2


def test_where_keeps_work_from_the_cluster_and_only_inline_work_can_use_it(two_workers):
    def processes(_):
        return os.getpid(), engine.map(lambda _: os.getpid(), [0])[0]

    with Client(two_workers), tt.threads(2):
        assert engine.map(processes, range(2), where="here") == [(os.getpid(), os.getpid())] * 2
        for own, nested in engine.map(processes, range(2), where="inline"):
            assert own == os.getpid() != nested


def test_dask_pickles_closures_and_passes_arrays_beside_the_pickle():
    from distributed.protocol.pickle import dumps

    array, buffers = np.arange(10_000.0), []
    pickled = dumps(lambda: array, buffer_callback=buffers.append)
    assert len(pickled) < array.nbytes
    assert np.array_equal(pickle.loads(pickled, buffers=buffers)(), array)


def test_collect_keeps_the_order_of_more_items_than_tasks(everywhere, monkeypatch):
    monkeypatch.setattr(engine.work, "MAX_TASKS", 70)  # enough for their results to be fetched in batches
    assert everywhere(lambda: engine.collect(operator.mul, range(200), 3)) == [list(range(0, 600, 3))] * 4


@pytest.mark.parametrize(
    ("count", "least", "parts"), [(0, 0, 1), (100_001, 0, 4), (10**8, 0, 8), (10**6, 400_000, 2)]
)
def test_even_parts_cover_the_entries_whatever_the_threads(count, least, parts):
    found = engine.even_parts(count, least)
    assert [0, *(it.stop for it in found)] == [*(it.start for it in found), count]
    assert len(found) == parts


def test_concurrent_stages_overlap_and_keep_the_caller_s_settings():
    def stage():
        meeting.wait()
        return engine.thread_count(), engine.map(abs, [-1, -2])

    meeting = threading.Barrier(2, timeout=60)
    with tt.threads(3):
        assert engine.concurrently(stage, stage) == ((3, [1, 2]), (3, [1, 2]))
        with pytest.raises(ZeroDivisionError):
            engine.concurrently(int, lambda: 1 / 0)
