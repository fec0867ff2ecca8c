import numpy as np
import pandas as pd
import sparse

import tensorthaw as tt
from tensorthaw.granularity import heaps
from tests.oracles.granularity import sampled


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


def test_a_round_slice_is_as_long_as_it_is_busy(tmp_path):
    x = rounded_log(tmp_path)
    lengths = heaps.lengths(sampled(x), 0, np.arange(x.shape[2] + 1))
    np.testing.assert_allclose(lengths.sum(), 1)
    np.testing.assert_allclose(lengths[[0, 15]] / lengths[1], [76, 16], rtol=0.2)


def test_rare_labels_call_for_no_more_windows():
    random, count = np.random.default_rng(0), 12_000
    group = random.integers(5, size=count)
    a, b = 5 * random.integers(360, size=(2, count)) + group
    fifth = np.where(random.random(count) < 0.8, group, random.integers(5, size=count))
    x = sparse.COO([a, b, 240 * fifth + random.integers(240, size=count)], 1.0, (1800, 1800, 1200))
    assert len(tt.search_granularity(x, method="fixed", widths=[6, 24, 240, 1200]).best.partition) == 5
