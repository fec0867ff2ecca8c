import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tensorthaw as tt
from tensorthaw.synthetic import block_regimes, boundary_f1, checkerboard, no_change, planted_regimes
from tests.oracles.granularity import most_matches

pytestmark = pytest.mark.quick

cuts = st.sets(st.integers(1, 59), min_size=1, max_size=6).map(sorted)


def rates(x, truth):
    """Labels by windows, in events a slice."""
    return x.coarsen(truth).load().todense().sum(axis=1) / truth.lengths


@given(cuts, cuts, st.integers(0, 6), st.sampled_from([0, 0.1, 0.9]))
def test_f1_matches_as_many_boundaries_as_can_be(guesses, truths, slices, share):
    truth = tt.Partition([0, *truths, 60])
    reaches = [max(slices, share * min(pair)) for pair in zip(truth.lengths, truth.lengths[1:], strict=False)]
    wanted = 2 * most_matches(guesses, truths, reaches) / (len(guesses) + len(truths))
    assert boundary_f1(tt.Partition([0, *guesses, 60]), truth, slices=slices, share=share) == wanted


def test_f1_without_boundaries():
    none, one = tt.Partition([0, 9]), tt.Partition([0, 4, 9])
    assert [boundary_f1(none, none), boundary_f1(none, one), boundary_f1(one, none)] == [1, 0, 0]


def test_a_change_of_mixture_keeps_the_rate_and_a_change_of_rate_the_mixture():
    mixed, scaled = (
        rates(*planted_regimes((10, 10), windows=4, lengths=(400, 500), rate=50, change=change))
        for change in ("mixture", "rate")
    )
    assert mixed.sum(axis=0) == pytest.approx(50, rel=0.03)
    assert np.ptp(mixed / mixed.sum(axis=0), axis=1).max() > 0.1
    assert np.ptp(scaled.sum(axis=0)) > 30
    assert np.ptp(scaled / scaled.sum(axis=0), axis=1).max() < 0.03


def test_bursts_multiply_the_events():
    assert no_change(slices=2000, burst=3)[0].sum() == pytest.approx(30_000, rel=0.05)


def test_block_regimes_have_heavy_tails_and_repeat_by_seed():
    (x, truth), (again, _) = block_regimes(seed=2), block_regimes(seed=2)
    assert x.shape == (100, 100, truth.size)
    assert x.summary.maximum > 50
    assert np.array_equal(x.block().coords, again.block().coords)


def test_a_checkerboards_marginals_are_flat():
    x, truths = checkerboard(events=400_000)
    for mode, truth in enumerate(truths):
        x = x.coarsen(truth, mode)
    counts = x.load().todense()
    for mode, truth in enumerate(truths):
        marginal = np.moveaxis(counts, mode, 0).sum(axis=(1, 2)) / truth.lengths
        assert marginal == pytest.approx(marginal.mean(), rel=0.02)
    density = counts / np.einsum("i,j,k->ijk", *(truth.lengths for truth in truths))
    assert density[0, 0, 0] / density[0, 0, 1] == pytest.approx(4, rel=0.1)


@pytest.mark.parametrize("options", [{"rate": 0}, {"burst": 0.5}, {"change": "all"}, {"lengths": (9, 3)}])
def test_bad_options_are_refused(options):
    with pytest.raises(tt.ConfigError):
        planted_regimes(**options)
