"""A fit that scores a log's new events in place of a model that can't, such as one without windows."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from tensorthaw.analysis.findings import fit_baseline
from tensorthaw.analysis.forecasting.state import LogState
from tensorthaw.analysis.modelling import AtLevel, analyse
from tensorthaw.analysis.options import ModelOptions
from tensorthaw.granularity.search import search_granularity
from tensorthaw.ingest.options import EventOptions
from tensorthaw.monitor.nights import first_tick
from tensorthaw.preprocess.checks import screen
from tensorthaw.preprocess.pooling import pool_rare
from tensorthaw.preprocess.screening import Screen
from tensorthaw.results.intake import Intake
from tensorthaw.results.labels import origin_of
from tensorthaw.results.thaw import Thaw

if TYPE_CHECKING:
    from tensorthaw.jobs.step import Context

SCORER = "scorer.npz"


def fit_scorer(context: Context, name: str, end: int | None = None) -> Thaw | None:
    """The default fit of the log `name` before the tick `end`, or None if it has no event there."""
    shared, key = context.results.shared, ("scorer", name, end)
    if key not in shared:  # the models of a sweep need only one
        shared[key] = _fit(context, name, end)
    return shared[key]


def _fit(context: Context, name: str, end: int | None) -> Thaw | None:
    results = context.results
    log, source = results.tensor(name), results.job.steps[name]
    size = log.shape[-1] if end is None else min(end - first_tick(log), log.shape[-1])
    if size <= 0 or not (past := Screen(span=(0, size)).apply(log)).nnz:
        return None
    pooled = pool_rare(past)[0]
    screened = screen(pooled)
    search = search_granularity(screened.x, seed=context.seed)
    windowed = AtLevel(screened.x, search, preprocessing=(screened.screen,))
    modelled = analyse(windowed, ModelOptions.model_validate({}), windowed=windowed, seed=context.seed)
    raw = replace(screened.screen, diagonal=None, ceiling=None).apply(pooled)
    masks = results.job.masks.get(name, {})
    options = source.for_new_events(masks) if isinstance(source, EventOptions) else None
    return Thaw(
        modelled.analysis,
        **origin_of(log, results.record(name).facts.get("label_types")),
        intake=Intake.of(log, options, pooled, screened.screen, trim_dates=True),
        log=LogState.of(modelled, windowed, raw),
        baseline=fit_baseline(modelled, raw),
    )
