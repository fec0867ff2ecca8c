import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tensorthaw as tt
from tensorthaw.blocks import SparseBlock
from tensorthaw.granularity import columns, drawing
from tensorthaw.granularity.heldout import Judge, coarsest_good, gap, predictor_of
from tensorthaw.source import Memory
from tensorthaw.synthetic import no_change, planted_regimes
from tests.oracles.granularity import em_step, ridge_rows, sampled

seeds = st.integers(0, 10**6)


def events(coords, shape, values=None):
    return tt.Tensor.of(SparseBlock.of(coords, np.ones(len(coords[0])) if values is None else values, shape))


def scattered(seed, shape, count):
    rng = np.random.default_rng(seed)
    return np.array([rng.integers(size, size=count) for size in shape])


@given(seeds, st.sampled_from([2, 5, 11]))
def test_an_em_step_matches_the_oracle(seed, rank):
    drawn = sampled(events(scattered(seed, (6, 7, 90), 150), (6, 7, 90)))
    counts, entries = predictor_of(drawn), drawn.entries
    grid = columns.grid(drawn, [tt.Partition([0, 10, 11, 50, 90])])
    start = counts.start(grid, rank, np.random.default_rng(seed))
    fitted = counts.fit(entries, grid, start, 1)
    rows = [column.rows[entries.codes[:, column.source]] for column in grid]
    factors, weights = em_step(
        rows,
        entries.values,
        [factor[:, :rank] for factor in start.factors],
        np.ones(rank),
        [column.lengths for column in grid],
        [counts.priors(source) for source in range(3)],
    )
    assert fitted.weights[0, :rank] == pytest.approx(weights)
    for ours, theirs in zip(fitted.factors, factors, strict=True):
        assert ours[:, :rank] == pytest.approx(theirs)


@given(seeds, st.sampled_from([1, 3, 9]))
def test_least_squares_of_windows_match_the_oracle(seed, rank):
    rng = np.random.default_rng(seed)
    data = np.where(rng.random((4, 5, 30)) < 0.2, np.nan, rng.standard_normal((4, 5, 30)))
    drawn = sampled(tt.Tensor.of(data))
    squares, entries = predictor_of(drawn), drawn.entries
    grid = columns.grid(drawn, [tt.Partition([0, 4, 20, 30])])
    start = squares.start(grid, rank, rng)
    others = (start.factors[1][entries.codes[:, 1]] * start.factors[2][entries.codes[:, 2]])[:, :rank]
    rows, ridge = grid[0].rows[entries.codes[:, 0]], min(squares.noise(entries, start), 1)
    wanted = np.sum(others * ridge_rows(rows, others, entries.values, 3, ridge)[rows], axis=1)
    assert squares.refit(entries, grid, start, 1).at(entries) == pytest.approx(wanted, abs=1e-9)


def test_the_score_is_the_deviance_an_event():
    # Uniform events: each held-out one meets a rate of a fifth of the events over the cells.
    shape = (40, 30, 100_000)
    judge = Judge.of(sampled(events(scattered(0, shape, 5000), shape)), 0)
    loss = judge.losses([(tt.Partition([0, shape[2]]),)]).sum()
    assert loss == pytest.approx(2 * np.log(np.prod(shape) / 1000), rel=0.005)


def test_empty_windows_score_alike_with_rows_without_them_and_merged():
    drawn = sampled(events(scattered(0, (5, 6, 4000), 300), (5, 6, 4000)))
    judge, tens = Judge.of(drawn, 0), tt.Partition.fixed(4000, 10)
    busy = np.unique(drawn.occupied[0] // 10)
    merged = tt.Partition(np.unique([0, *(busy * 10), *(busy * 10 + 10), 4000]))
    with_rows = judge.losses([(tens,)]).sum()
    assert judge.losses([(tens,)], even=True).sum() == pytest.approx(with_rows, rel=1e-3)
    assert judge.losses([(merged,)], even=True).sum() == pytest.approx(with_rows, rel=1e-3)


@pytest.mark.parametrize("rank", [1, 3, 6])
def test_the_rank_is_found(rank):
    x, _ = planted_regimes((40, 30), windows=10, lengths=(50, 150), rank=rank, rate=8, seed=1)
    assert rank <= Judge.of(sampled(x), 0).rank <= rank + 2


def groups_of(x):
    sample = sampled(x)
    entries, places = sample.entries, np.argsort(sample.modes)
    cells = zip(*(sample.occupied[k][entries.codes[:, k]] for k in places), strict=True)
    return dict(zip(cells, zip(entries.groups, entries.values, strict=True), strict=True))


def test_a_burst_is_held_out_whole_and_counts_less():
    starts = scattered(0, (200, 300, 5000), 400)
    steps = [starts + np.array([[0], [0], [step]]) for step in range(4)]
    found = groups_of(events(np.hstack(steps), (200, 300, 5004)))
    bursts = [[found[tuple(step[:, k])] for step in steps] for k in range(400)]
    assert np.mean([len({group for group, _ in burst}) == 1 for burst in bursts]) > 0.99
    assert np.median([sum(weight for _, weight in burst) for burst in bursts]) == pytest.approx(1 + np.log(4))


def test_twin_cells_and_one_message_to_many_are_held_out_together():
    a, b, t = scattered(0, (300, 290, 50_000), 500)
    twins = groups_of(events(np.hstack([[a, b, t], [b, a, t]]), (300, 300, 50_000)))
    assert all(twins[i, j, k][0] == twins[j, i, k][0] for i, j, k in zip(a, b, t, strict=True))
    mails = groups_of(events(np.hstack([[a, b, t], [a, b + 7, t]]), (300, 297, 50_000)))
    assert all(mails[i, j, k][0] == mails[i, j + 7, k][0] for i, j, k in zip(a, b, t, strict=True))


def test_prompt_replies_are_held_out_with_their_messages_whatever_the_modes_lengths():
    a, b, t = scattered(0, (12, 12, 500_000), 2000)
    found = groups_of(events(np.hstack([[a, b, t], [b, a, t + 5]]), (12, 15, 500_005)))
    assert (
        np.mean([found[i, j, k][0] == found[j, i, k + 5][0] for i, j, k in zip(a, b, t, strict=True)]) > 0.9
    )


def test_plain_events_are_mostly_held_out_one_by_one():
    x, _ = no_change((20, 21), slices=1000)
    assert sampled(x).pieces > 0.7 * x.nnz


def test_a_large_tensor_is_sampled_block_by_block(monkeypatch):
    monkeypatch.setattr(drawing, "MAX_EVENTS", 2000)
    monkeypatch.setattr(drawing, "MAX_MEASUREMENTS", 2000)
    x, truth = planted_regimes((30, 31), windows=3, lengths=(300, 400), rate=10, change="factors")
    block = x.block()
    halves = tt.Tensor(Memory(block.where(block.coords[2] < 500), block.where(block.coords[2] >= 500)))
    dense = np.repeat([0.0, 3, -3], truth.lengths) + np.random.default_rng(0).standard_normal(
        (4, 5, truth.size)
    )
    for data in (halves, tt.Tensor.of(dense)):
        assert 1800 < len(sampled(data).entries) < 2200
        best = tt.search_granularity(data, method="changepoints").best
        assert best.partition.edges == pytest.approx(truth.edges, abs=6)


def test_the_choice_is_the_coarsest_within_a_standard_error_of_the_best():
    noise = np.random.default_rng(0).standard_normal(200)
    noise -= noise.mean()
    best = np.full(200, 5.0)
    assert gap(best + noise + 0.5, best) == pytest.approx((100, noise.std(ddof=1) * 200**0.5))
    assert coarsest_good([best + 1, best, best + noise + 0.03, best + noise + 0.5, best + 2]) == 2
    assert coarsest_good([best, best + noise + 0.1]) == 1
    assert coarsest_good([best, best + noise + 0.1], whole=False) == 0
    assert coarsest_good([best, best + noise + 0.03], whole=False) == 1


@given(seeds, st.sampled_from([2, 11]))
def test_em_steps_that_keep_the_labels_match_the_oracle(seed, rank):
    drawn = sampled(events(scattered(seed, (6, 7, 90), 150), (6, 7, 90)))
    counts, entries = predictor_of(drawn), drawn.entries
    coarse, fine = (columns.grid(drawn, [tt.Partition(e)]) for e in ([0, 50, 90], [0, 10, 11, 50, 90]))
    start = counts.start(coarse, rank, np.random.default_rng(seed))
    fitted = counts.fit(entries, fine, start, 2, keep_labels=True)
    rows = [column.rows[entries.codes[:, column.source]] for column in fine]
    course, *labels = (factor[:, :rank] for factor in start.factors)
    course, weights = course[[0, 0, 0, 1]], np.ones(rank)
    lengths, priors = [column.lengths for column in fine], list(map(counts.priors, range(3)))
    for _ in range(2):
        (course, *_), weights = em_step(rows, entries.values, [course, *labels], weights, lengths, priors)
    for ours, theirs in zip(fitted.factors, [course, *labels], strict=True):
        assert ours[:, :rank] == pytest.approx(theirs)
