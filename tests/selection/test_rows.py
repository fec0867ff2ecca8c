import numpy as np
import pandas as pd
import pytest

import tensorthaw as tt
from tensorthaw.selection.components.rows import USUAL_ROWS, RowBudget

GROUPS = 4


def even_log(labels, events):
    """Every label is as rare as any other. Label i is in group i mod 4, and time tells nothing."""
    rng = np.random.default_rng(0)
    ids = rng.integers(labels // GROUPS, size=(events, 2)) * GROUPS + rng.integers(GROUPS, size=(events, 1))
    hours = pd.to_timedelta(rng.integers(28 * 24, size=events), "h")
    return pd.DataFrame(ids, columns=["user", "item"]).assign(time=pd.Timestamp("2024-01-01") + hours)


def budget_of(ids, pools=(None, None), share=1.0):
    return RowBudget.of(list(ids), np.ones(ids.shape[1]), pools, share)


def test_groups_of_equally_rare_labels_are_found():
    fit = tt.thaw(even_log(24_000, 240_000), modes=["user", "item"], time="time")
    groups = fit.groups("user")
    assert fit.rank == GROUPS
    assert pd.crosstab(groups.to_numpy(), groups.index % GROUPS).max(axis=1).sum() > 0.99 * len(groups)
    assert "too few" not in fit.analysis.reason


def test_the_reason_says_when_the_labels_in_the_model_seldom_meet():
    with tt.config(model_labels=9000):
        fit = tt.thaw(even_log(60_000, 240_000), modes=["user", "item"], time="time")
    assert "busiest labels of a mode have only 2.0 events each" in fit.analysis.reason


@pytest.mark.parametrize("events", [50_000, 500_000])
def test_a_power_law_gets_no_more_rows(events):
    ids = (10**6) ** np.random.default_rng(0).random((2, events))
    assert budget_of(ids.astype(int)).rows == USUAL_ROWS


def test_the_rows_double_only_until_they_are_well_placed():
    ids = np.random.default_rng(0).integers(60_000, size=(2, 600_000))
    assert budget_of(ids).rows == max(len(set(it.tolist())) for it in ids)
    assert [budget_of(ids, share=share).rows / USUAL_ROWS for share in (0.2, 0.01)] == [4, 1]


def test_the_density_is_of_the_events_outside_the_pools():
    ids = np.random.default_rng(0).integers(40_000, size=(2, 400_000)).clip(max=10_000)
    budget = budget_of(ids, pools=(10_000, 10_000))
    assert budget.density == pytest.approx(np.sum((ids < 10_000).all(axis=0)) / 10_000, rel=1e-3)
    assert budget.caveat
