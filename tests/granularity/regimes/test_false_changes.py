import numpy as np
import pandas as pd
import pytest
import sparse

import tensorthaw as tt
from tensorthaw.blocks import SparseBlock
from tensorthaw.synthetic import no_change, planted_cycles

pytestmark = pytest.mark.quick


def rounded_log(store):
    """Eight days of times, most of them rounded to quarters or hours. The labels change after three."""
    random, count = np.random.default_rng(0), 4000
    minutes, unit = random.integers(8 * 1440, size=count), random.choice([1, 15, 60], count)
    minutes = np.append(0, (minutes // unit * unit)[1:])
    a, b = random.integers(10, size=(2, count)) + 5 * (minutes >= 3 * 1440)
    log = pd.DataFrame({"a": a, "b": b, "t": np.datetime64("2024-01-01T00:00") + minutes})
    return tt.ingest_events(log, store, modes=["a", "b"], time="t")


def test_round_times_are_no_changes(tmp_path):
    edges = tt.search_granularity(rounded_log(tmp_path)).best.partition.edges
    assert len(edges) == 3
    assert abs(edges[1] - 3 * 1440) <= 30


def with_events(x, *coords):
    block = x.block()
    added = np.stack(np.broadcast_arrays(*coords))
    values = np.append(block.values, np.ones(added.shape[1]))
    return tt.Tensor.of(SparseBlock.of(np.hstack([block.coords, added]), values, x.shape), x.axes)


@pytest.mark.parametrize("cyclic", [False, True])
@pytest.mark.parametrize("burst", ["repeated row", "one to all", "conversation"])
def test_a_burst_makes_no_window(burst, cyclic):
    steady = {"windows": 1, "days": (40, 40)}
    x = (planted_cycles((60, 60), **steady) if cyclic else no_change((60, 60), slices=1000, rate=15))[0]
    many = np.arange(3000)
    added = {
        "repeated row": (7, 9, 0 * many + 500),
        "one to all": (7, many % 60, 500 + many % 2),
        "conversation": (7, 9, 500 + many[:30] // 10),
    }
    assert tt.search_granularity(with_events(x, *added[burst])).best.cells == 1


def test_rare_labels_call_for_no_more_windows():
    random, count = np.random.default_rng(0), 12_000
    group = random.integers(5, size=count)
    a, b = 5 * random.integers(360, size=(2, count)) + group
    fifth = np.where(random.random(count) < 0.8, group, random.integers(5, size=count))
    x = sparse.COO([a, b, 240 * fifth + random.integers(240, size=count)], 1.0, (1800, 1800, 1200))
    assert len(tt.search_granularity(x, method="fixed", widths=[6, 24, 240, 1200]).best.partition) == 5
