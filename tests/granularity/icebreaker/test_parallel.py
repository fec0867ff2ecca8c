import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
from distributed import Client

import tensorthaw as tt
from tensorthaw.blocks import SparseBlock
from tensorthaw.granularity.icebreaker import parallel as module
from tensorthaw.granularity.icebreaker.parallel import passes
from tensorthaw.granularity.icebreaker.utilities import PAPER, Rules
from tensorthaw.source import Source
from tensorthaw.tensor import Tensor
from tests.oracles import icebreaker as oracle
from tests.oracles.cp import stored
from tests.oracles.icebreaker import chunked

ALL = (*PAPER, "degree", "components", np.linalg.norm, np.trace)


def random(seed, shape, density):
    rng = np.random.default_rng(seed)
    values = [rng.integers(1, 4, shape), rng.choice([-1, 1], shape), rng.normal(size=shape)][seed % 3]
    return values * (rng.random(shape) < density) * (rng.random(shape[-1]) < 0.8).astype(float)


def outcomes(x, utilities=ALL, mode=-1, **rules):
    """Each utility's windows with the work left, or the words of its refusal."""
    found = passes(x, x.mode(mode), utilities, Rules(**rules))
    return [str(each) if isinstance(each, tt.BudgetError) else each for each in found]


@pytest.fixture
def resumed(monkeypatch):
    """The scans that had to resume from a true cut."""
    starts, run = [], module._run

    def watched(start, *rest):
        if start.sure and start.goal > 1:
            starts.append(start)
        return run(start, *rest)

    monkeypatch.setattr(module, "_run", watched)
    return starts


@pytest.mark.parametrize("seed", range(8))
def test_any_chunking_gives_the_serial_edges_and_work(seed):
    shape, density = [((3, 2, 200), 0.3), ((12, 9, 200), 0.02), ((25, 30, 50), 0.02), ((7, 200), 0.2)][
        seed % 4
    ]
    array, rng = random(seed, shape, density), np.random.default_rng(seed)
    serial = outcomes(Tensor.of(array))
    assert serial[0].partition.edges.tolist() == oracle.edges(oracle.matrices(array, -1), "frobenius")
    for blocks in (2, 7, 50):
        assert outcomes(chunked(array, rng.integers(shape[-1], size=blocks - 1))) == serial


@pytest.mark.parametrize("seed", range(3))
def test_the_limit_gives_one_answer_for_any_chunking(seed):
    array, rng = random(seed, (12, 9, 200), 0.03), np.random.default_rng(seed)
    refused = []
    for utility in ("spectral", "rank", "prediction"):
        spent = 10**12 - outcomes(Tensor.of(array), [utility], limit=1e12)[0].left
        for limit in spent * np.array([0.5, 0.9, 1, 1.2, 1.5, 2, 4, 30]):
            serial = outcomes(Tensor.of(array), [utility], limit=limit)
            assert outcomes(chunked(array, rng.integers(200, size=3)), [utility], limit=limit) == serial
            refused.append(isinstance(serial[0], str))
    assert 5 < sum(refused) < len(refused) - 2


def test_scans_that_meet_are_not_run_again(resumed):
    array = random(0, (12, 9, 2000), 0.03)
    assert tt.icebreaker(chunked(array, [500, 1000, 1500])) == tt.icebreaker(array)
    assert not resumed


def test_scans_that_never_meet(resumed):
    array = np.eye(400)[None]
    assert tt.icebreaker(chunked(array, [101, 202, 303])) == tt.Partition.fixed(400, 4)
    assert len(resumed) == 3


def test_a_window_over_many_blocks_and_empty_ones():
    array = random(0, (30, 30, 300), 0.002)
    array[..., 100:160] = 0
    array[0], array[:, 0] = 0, 0
    array[0, 0, 3], array[0, 0, 280] = 1e5, 1e3
    serial = outcomes(Tensor.of(array))
    assert serial[1].partition.lengths.max() > 250
    assert outcomes(chunked(array, range(0, 300, 10))) == serial


@pytest.mark.parametrize("form", ["dense", "dense blocks", "sparse blocks", "sparse slabs"])
@pytest.mark.parametrize("mode", range(3))
def test_blocks_that_are_not_ranges_of_the_mode(form, mode):
    array = np.moveaxis(random(mode, (6, 5, 120), 0.1), 2, mode)
    if form.startswith("dense"):
        array[array == 1] = np.nan
    serial = outcomes(Tensor.of(array), mode=mode)
    tt.config(scan_entries=150)
    assert len(module.Slabs.of(stored(array, form), mode)) > 1
    assert outcomes(stored(array, form), mode=mode) == serial


@pytest.mark.parametrize("form", ["dense", "dense blocks"])
@pytest.mark.parametrize("seed", range(6))
def test_full_slices_are_scanned_as_matrices_with_the_oracles_edges(form, seed):
    sides = [(16, 20), (40, 35), (3, 10, 9), (300,), (36, 50), (50, 6)][seed]
    array, mode = random(seed, (*sides, 60), 0.9), seed % (len(sides) + 1)
    array[..., 0], array[..., 31] = 0, -array[..., 30]
    array[..., 40] = 1000  # of rank 1, so the rank falls
    array = np.where(array == 2, np.nan, array).astype(["f8", "f4"][seed % 2])
    array = np.moveaxis(np.nan_to_num(array).astype(int) if seed == 3 else array, -1, mode)
    tt.config(scan_entries=array.size // 3)
    x, utilities = stored(array, form), (*PAPER[:4], "degree", np.linalg.norm)
    assert module.Slabs.of(x, mode).full
    for utility, found in zip(utilities, outcomes(x, utilities, mode), strict=True):
        wanted = oracle.edges(oracle.matrices(array.astype(float), mode), utility)
        assert found.partition.edges.tolist() == wanted
    assert all("too large" in it for it in outcomes(x, ["spectral", "rank"], mode, limit=1000))


def test_a_users_utility_may_fail_on_a_window_that_is_only_guessed():
    array = np.ones((1, 1, 100))
    array[..., 0] = 1e9

    def utility(matrix):
        return matrix.sum() if matrix.sum() > 1e8 else np.nan

    assert len(tt.icebreaker(chunked(array, [50]), utility)) == 1
    array[..., 70] = 1e6
    with pytest.raises(tt.ConfigError, match="one finite number"):
        tt.icebreaker(chunked(array, [50]), utility)


class Generated(Source):
    """Blocks that exist only while they are read. One huge entry keeps the first window open."""

    sparse = True

    def __init__(self, blocks):
        self.shape, self.spans = (20, 20, 100 * blocks), np.arange(blocks + 1) * 100
        self.nbytes = 2**30

    def __len__(self):
        return len(self.spans) - 1

    def read(self, index):
        coords = np.random.default_rng(index).integers([[20], [20], [100]], size=(3, 5000))
        coords[2] += 100 * index
        coords[:, 0], values = (0, 0, 100 * index), np.append(1 if index else 1e12, np.ones(4999))
        return SparseBlock.of(coords, values, self.shape)


def test_memory_follows_a_block_even_if_one_window_spans_all():
    peaks = []
    for blocks in (3, 6, 60):
        tracemalloc.start()
        with tt.threads(1):
            assert len(tt.icebreaker(Tensor(Generated(blocks)))) == 1
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    # The 54 further blocks take 8.6 MB. The threads of an idle cluster are traced too, and add a few 100 kB.
    assert peaks[2] < peaks[1] + 10**6


def test_an_event_store_on_a_cluster(two_workers, tmp_path, monkeypatch):
    rng, store = np.random.default_rng(0), tmp_path / "store.zarr"
    for k, (start, stop) in enumerate(pairwise([0, 300, 500, 900, 1200])):
        rows = rng.integers([0, 0, start], [8, 6, stop], size=(2 * (stop - start), 3))
        times = np.datetime64("2020-01-01T00:00") + 60 * rows[:, 2]
        lines = [f"a{a},b{b},{time}" for (a, b, _), time in zip(rows, times, strict=True)]
        (tmp_path / f"{k}.csv").write_text("\n".join(["a,b,time", *lines]))
        options = {"modes": ["a", "b"], "time": "time", "resolution": "1h", "append": k > 0}
        tt.ingest_events(tmp_path / f"{k}.csv", store, **options)
    tt.config(block_entries=500)
    x = tt.open_tensor(store)
    assert len(x.source) > 2
    serial = outcomes(x.resident(), ALL[:-1])
    monkeypatch.setattr(type(x.source), "_block", None)  # so that the client can't read an entry
    with Client(two_workers):
        assert outcomes(x, ALL[:-1]) == serial
