import dataclasses

import numpy as np
import pytest

import tensorthaw as tt
from tensorthaw.axes import Labels
from tensorthaw.blocks import SparseBlock
from tensorthaw.decompose.matching import congruences, match
from tensorthaw.selection.components.fit import fit_components
from tensorthaw.selection.components.groups import assign_groups
from tensorthaw.source import Memory
from tests.oracles import components as oracle


@pytest.fixture(scope="module")
def planted():
    x, level, factors = oracle.cycling(4, 0, (30, 40), windows=4, days=(7, 14), burst=2)
    return x, level, factors, fit_components(x, level)


def least_congruence(found, factors):
    return match(found.model.factors[:2], factors)[2].min()


def test_planted_components_are_found_and_replicate(planted):
    x, _, factors, found = planted
    assert found.choice.rank == 4
    assert least_congruence(found, factors) > 0.98
    assert found.replication.min() > 0.9
    assert found.model.dims == (*x.dims[:2], "hour_of_week", "time")
    assert found.shares.sum() == pytest.approx(1)
    assert np.all(np.diff(found.shares) <= 0)


def test_a_high_rank_has_no_cap():
    assert fit_components(*oracle.dense_blocks(30, 0, 4)).choice.rank == 30


@pytest.mark.parametrize("rank", [1, 3, 6])
def test_overlapping_components_that_change_in_every_slice(rank):
    assert fit_components(*oracle.overlapping(rank, 0)).choice.rank == rank


@pytest.mark.parametrize("mean", [0.05, 20])
def test_noise_has_no_structure(mean):
    found = fit_components(*oracle.noise(mean, 0))
    assert (found.choice.rank, found.model.rank) == (None, 1)
    assert found.choice.reason.startswith("No structure")


@pytest.mark.parametrize("rank", [1, 3])
def test_scans_and_repeated_rows_make_no_component_and_count_in_the_totals(rank):
    x, level, factors = oracle.cycling(rank, 1, (30, 60), windows=3, rate=8)
    x = oracle.with_scans(x, 0)
    found = fit_components(x, level)
    assert found.choice.rank == rank
    assert least_congruence(found, factors) > 0.95
    expected = oracle.expected_values(found.rates, level.timeline(x), level.partition)
    for ours, theirs in zip(oracle.margins(expected)[:2], oracle.margins(x.block().to_dense()), strict=False):
        assert np.allclose(ours, theirs, rtol=0.01, atol=0.5)


def test_the_deviance_is_that_of_the_unfolded_model(planted):
    x, level, _, found = planted
    line = level.timeline(x)
    expected = oracle.expected_values(found.rates, line, level.partition)
    counts, means = (line.fold(y, level.partition)[0].block().to_dense() for y in (x, tt.Tensor.of(expected)))
    seen = counts > 0
    deviance = 2 * (counts[seen] @ np.log(counts[seen] / means[seen]) - counts.sum() + means.sum())
    assert found.rates.objective == pytest.approx(deviance, rel=1e-6)


def test_a_rank_too_high_replicates_less(planted):
    x, level, _, right = planted
    found = fit_components(x, level, rank=7)
    assert found.model.rank == 7
    assert found.replication.min() < right.replication.min() - 0.05


def test_max_rank_is_obeyed_and_named(planted):
    choice = fit_components(*planted[:2], max_rank=2).choice
    assert choice.rank == 2
    assert "max_rank" in choice.reason


def test_the_tree_nests_subgroups_in_groups():
    rng = np.random.default_rng(0)
    means = np.kron(np.eye(4), np.ones((5, 5)))
    means[:10, :2], means[10:, 10:12] = 1, 1  # each group has two columns in common
    x = tt.Tensor.of(rng.poisson(means[..., None], (20, 20, 100)).astype(float))
    found = fit_components(x, oracle.level_of(tt.Partition([0, 100])))
    assert [level.rank for level in found.tree] == [1, 2, 3, 4, 5, 6]
    assert found.tree[0].parents.tolist() == [-1]
    assert np.diag(congruences(found.tree[3].factors, found.model.factors[:2])).min() > 0.99
    ancestors = found.tree[2].parents[found.tree[3].parents][found.groups(0)]
    assert oracle.normalized_mutual_information(ancestors, np.arange(20) // 10) == pytest.approx(1)
    assert oracle.normalized_mutual_information(found.groups("mode_0"), np.arange(20) // 5) == pytest.approx(
        1
    )


def test_modes_share_groups_only_if_labels_play_one_role_in_both():
    names = np.array(list("abcde"))
    axes = [Labels("from", names), Labels("to", names[::-1])]
    sent = np.array([[9, 0], [9, 0], [0, 9], [1, 0], [0, 0.0]])
    received = np.array([[9, 0], [9, 0], [0, 9], [0, 9], [0, 9.0]])
    assert assign_groups([sent, received[::-1]], axes)[0].tolist() == [0, 0, 1, 1, 1]
    assert assign_groups([sent, received[::-1, ::-1]], axes)[0].tolist() == [0, 0, 1, 0, -1]


def test_the_answer_ignores_the_unit_the_container_and_the_order(planted):
    x, level, _, wanted = planted
    rng = np.random.default_rng(0)
    rows, columns = rng.permutation(30), rng.permutation(40)
    array = x.block().to_dense()[np.ix_(rows, columns)].transpose(2, 1, 0) * 0.37
    found = fit_components(tt.Tensor.of(array, x.axes[::-1]), dataclasses.replace(level, mode=0))
    assert np.allclose(found.model.factors[1], wanted.model.factors[0][rows], atol=1e-3)
    assert np.allclose(found.rates.weights, 0.37 * wanted.rates.weights, rtol=1e-3)
    assert np.array_equal(found.groups(0), wanted.groups(1)[columns])


def test_another_seed_finds_the_same_components(planted):
    x, level, _, wanted = planted
    assert least_congruence(fit_components(x, level, seed=5), wanted.model.factors[:2]) > 0.999


def test_a_warm_start_keeps_its_components_in_order(planted):
    x, level, _, wanted = planted
    init = [factor[:, ::-1] for factor in wanted.model.factors[:2]]
    found = fit_components(x, level, init=init)
    assert np.diag(congruences(found.model.factors[:2], init)).min() > 0.999
    assert (found.replication, found.tree) == (None, ())
    with pytest.raises(tt.ConfigError, match="init has loadings of shapes"):
        fit_components(x, level, init=init[::-1])


def test_a_gap_is_not_read():
    x, level = oracle.dense_blocks(3, 0)
    assert fit_components(x, dataclasses.replace(level, gaps=((20, 30),))).choice.rank == 2


@pytest.mark.parametrize("events", [1, 2, 3, 12])
@pytest.mark.parametrize("rank", [None, 2])
def test_a_handful_of_events(events, rank):
    coords = np.random.default_rng(0).integers(0, [[4], [5], [50]], (3, events))
    x = tt.Tensor.of(SparseBlock.of(coords, np.ones(events), (4, 5, 50)))
    found = fit_components(x, oracle.level_of(tt.Partition([0, 50])), rank)
    assert found.choice.rank == rank
    assert all(np.isfinite(factor).all() for factor in found.rates.factors)


@pytest.mark.parametrize("shape", [(), (1,), (40,), (8, 9, 10)])
def test_any_number_of_label_modes(shape):
    x, level, _ = oracle.cycling(3, 0, shape or (1,), windows=4, days=(7, 14))
    if not shape:
        x, level = tt.Tensor.of(x.block().to_dense()[0], x.axes[1:]), dataclasses.replace(level, mode=0)
    assert fit_components(x, level).choice.rank == (3 if np.prod(shape) > 1 else 1)


@pytest.mark.parametrize("shape", [(8,), (3, 4)])
def test_noise_over_a_few_labels_has_no_structure(shape):
    for seed in range(3):
        x = tt.Tensor.of(np.random.default_rng(seed).poisson(10, (*shape, 30)).astype(float))
        assert fit_components(x, oracle.level_of(tt.Partition([0, 30]), len(shape))).choice.rank is None


def test_a_few_slices_are_split_by_events():
    assert fit_components(*oracle.dense_blocks(3, 0, 1)).choice.rank == 3


def test_negative_values_are_refused():
    with pytest.raises(tt.DataError, match="counts or amounts"):
        fit_components(tt.Tensor.of(-np.ones((2, 2, 9))), oracle.level_of(tt.Partition([0, 9])))


def test_a_thinned_log_in_many_blocks_gives_the_same_bits_on_any_scheduler(everywhere):
    x, level, factors = oracle.cycling(3, 2, (60, 60), windows=3, days=(7, 14), rate=250)
    edges = np.linspace(0, x.shape[-1], 5).astype(int)
    x = tt.Tensor(Memory(*map(x.block().between, edges[:-1], edges[1:])), x.axes)
    with tt.config(task_bytes=2**20):
        assert x.nnz > 2**16
        assert not x.small
        found, *others = everywhere(lambda: fit_components(x, level))
    assert found.choice.rank == 3
    assert least_congruence(found, factors) > 0.99
    assert all(all(map(np.array_equal, found.rates.factors, it.rates.factors)) for it in others)
    exposure = level.timeline(x).fold(x, level.partition)[1]
    labels, partners, phases, windows = found.rates.factors
    totals = found.rates.weights * labels.sum(0) * partners.sum(0) * (phases * (exposure @ windows)).sum(0)
    assert totals.sum() == pytest.approx(x.sum(), rel=1e-3)


def test_the_search_ends_on_a_log_of_three_events():
    import pandas as pd

    log = pd.DataFrame({"from": [1, 2, 3], "to": [2, 3, 1], "time": [5, 9, 100]})
    assert tt.thaw(log, modes=["from", "to"], time="time").rank == 0
