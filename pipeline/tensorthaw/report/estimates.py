"""Estimates, rank searches and Tucker models, in words and tables."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorthaw.formatting import counted, describe, size
from tensorthaw.model import Estimate, TuckerModel
from tensorthaw.report.sections import Bars, Figure, Plot, Point, Section, Series, Table

if TYPE_CHECKING:
    from tensorthaw.estimate.tucker.compression import CompressionEstimate
    from tensorthaw.estimate.tucker.ranks import RankSearch
    from tensorthaw.estimate.tucker.residual import ResidualEstimate

_ROWS, _POINTS = 12, 60


def of_estimate(what: str, estimate: Estimate) -> Section:
    return Section(what, [f"{what} is {_figure(estimate.value, estimate.interval)}.", *_cost(estimate)])


def of_residual(estimate: ResidualEstimate, nbytes: int) -> Section:
    told = (
        f"The estimated residual at ranks {describe(estimate.ranks)} is "
        f"{_figure(estimate.value, estimate.interval)}: a relative error of {estimate.relative_error:.2%}."
    )
    return Section("The estimated residual", [told, *_cost(estimate, nbytes)], [reading(estimate, nbytes)])


def of_compression(estimate: CompressionEstimate, nbytes: int) -> Section:
    lines = [estimate.describe(), *_cost(estimate, nbytes)]
    return Section("The expected compression", lines, [reading(estimate, nbytes)])


def of_ranks(search: RankSearch, nbytes: int) -> Section:
    best, answer = describe(search.best) if search.best else "none", search.best
    text = [f"Recommended ranks: {best}.", search.reason]
    if search.target_error:
        answer = search.for_target
        within = describe(answer) if answer else "none of those searched"
        asked = f"The smallest model within a relative error of {search.target_error:g}: {within}."
        text = [asked, f"Without that target, the recommended ranks would be: {best}.", search.reason]
    table, frontier = search.table.sort_values(["parameters", "residual"]), search.frontier.index
    spread = frontier[np.linspace(0, len(frontier) - 1, _ROWS).round().astype(int)]
    shown = table[table.index.isin([*spread, *filter(None, [search.best, search.for_target])])]
    rows = [
        [describe(it.Index), int(it.parameters), it.residual, it.relative_error] for it in shown.itertuples()
    ]
    chosen = list(shown.index).index(answer) if answer else None
    columns = ["ranks", "parameters", "residual", "relative error"]
    models = Table("The best models for their size", columns, rows, chosen)
    blocks: list[Figure] = [by_size(search), models, reading(search, nbytes)]
    return Section("The Tucker ranks", [*text, *_cost(search, nbytes)], blocks)


def by_size(search: RankSearch) -> Plot:
    table, frontier = search.table.sort_values(["parameters", "residual"]), search.frontier.index
    answer = search.for_target if search.target_error else search.best
    kept = [*frontier[:: -(-len(frontier) // _POINTS)], *filter(None, [answer])]
    points = [
        Point(int(it.parameters), it.residual, label=describe(it.Index) * best, chosen=best)
        for it in table[table.index.isin(kept)].itertuples()
        for best in [it.Index == answer]
    ]
    return Plot("The least residual for a model's size", "parameters", [Series("", points)], log=True)


def by_rank(estimates: Sequence[ResidualEstimate]) -> list[Figure]:
    """Estimates at rising ranks, as a chart and a table."""
    points = [Point(max(it.ranks), it.value, it.interval) for it in estimates]
    rows = [[describe(it.ranks), it.value, *it.interval, it.relative_error] for it in estimates]
    return [
        Plot("The residual, with 95% intervals", "largest rank", [Series("", points)]),
        Table("The same in figures", ["ranks", "residual", "from", "to", "relative error"], rows),
    ]


def with_interval(estimate: Estimate) -> Bars:
    values = [estimate.interval[0], estimate.value, estimate.interval[1]]
    labels = ["at least", "estimate", "at most"]
    return Bars("The estimate and its 95% interval", labels, values, list(map(_figure, values)))


def reading(result: Estimate | RankSearch, nbytes: int) -> Bars:
    share = f"{size(result.bytes_read)} ({100 * result.bytes_read / (nbytes or 1):.3g}%)"
    labels, values = ["read", "whole tensor"], [result.bytes_read, nbytes]
    return Bars("Bytes read against the tensor's size", labels, values, [share, size(nbytes)])


def of_tucker(model: TuckerModel, estimate: dict[str, Any] | None) -> Section:
    error, ranks = f"{100 * model.relative_error:.4g}%", describe(model.ranks)
    if model.target_error is None:
        text = [
            f"The exact residual at ranks {ranks} is {_figure(model.residual)}: a relative error of {error}."
        ]
    else:
        scale, target = " of the preprocessed data" * bool(model.preprocessing), 100 * model.target_error
        text = [f"The exact error{scale} is {error}, within the target of {target:g}%, at ranks {ranks}."]
    passes = "1 pass" if model.passes == 1 else f"{model.passes} passes"
    text.append(
        f"The model has {size(model.nbytes)} for the data's {size(model.data_bytes or 0)}: a compression "
        f"ratio of {model.compression:,.1f}. It took {passes} over the data."
    )
    if not model.converged:
        text.append(f"The fit had not converged after {counted(model.n_iter, 'sweep')}. Raise max_iter.")
    if estimate:
        text.append(f"The estimate was {_figure(estimate['value'], estimate['interval'])}.")
    return Section("The Tucker model", text)


def _figure(value: float, interval: Any = None) -> str:
    wide = interval and interval[0] != interval[1]
    return f"{value:,.5g}" + (f" (95% interval {interval[0]:,.5g} to {interval[1]:,.5g})" if wide else "")


def _cost(result: Estimate | RankSearch, nbytes: int | None = None) -> list[str]:
    whole = f"; the whole tensor is {size(nbytes)}" if nbytes else ""
    return [
        f"That took {result.entries_read:,} entries, and read {size(result.bytes_read)}{whole}.",
        *result.notes,
    ]
