"""`plot`, `to_dataframe` and `to_xarray` of every result, from the code that saves and reports it."""

from __future__ import annotations

from dataclasses import asdict
from functools import singledispatch
from typing import Any

import numpy as np
import pandas as pd

from tensorthaw.axes import Steps
from tensorthaw.estimate.tucker.ranks import RankSearch
from tensorthaw.granularity.levels import Search
from tensorthaw.model import CPModel, Estimate, TuckerModel
from tensorthaw.partition import Partition
from tensorthaw.report import estimates, fits, levels
from tensorthaw.report.charts.series import along
from tensorthaw.report.model.cards import model_cards, tucker_cards
from tensorthaw.report.spans import spans
from tensorthaw.results import models
from tensorthaw.results.placement import place as place
from tensorthaw.results.thaw import Thaw
from tensorthaw.selection.cp_rank import RankChoice
from tensorthaw.tensor import Tensor


def plot(result: Any) -> Any:
    from tensorthaw.report.charts.figures import draw

    return draw(_charts(result))


def _charts(result: Any) -> list[Any]:
    match result:
        case Tensor():
            return levels.overview(result)
        case Partition():
            axis = Steps("slice", result.size).coarsen(result)
            caption = "The length of the window that holds each slice"
            return [along(axis, np.arange(len(result)), result.lengths.astype(float), caption)]
        case Search():
            return list(levels.plots(result))
        case CPModel():
            return model_cards(result)
        case Thaw():
            return result.charts()
        case TuckerModel():
            return tucker_cards(result)
        case RankChoice():
            return [fits.by_rank(list(map(asdict, result.scores)), result.rank)] if result.scores else []
        case RankSearch():
            return [estimates.by_size(result)]
    return [estimates.with_interval(result)]


@singledispatch
def to_dataframe(result: Any) -> pd.DataFrame:
    raise NotImplementedError


@to_dataframe.register
def _(x: Tensor) -> pd.DataFrame:
    """A row for each non-zero of a sparse tensor, or for each entry of a dense one."""
    if x.sparse:
        coords, values = (block := x.block().to_sparse()).coords, block.values
    else:
        values = x.load().ravel()
        coords = np.indices(x.shape).reshape(x.ndim, -1)
    columns = [
        pd.Series(axis.take(slices), name=axis.name) for axis, slices in zip(x.axes, coords, strict=True)
    ]
    return pd.concat([*columns, pd.Series(values, name="value")], axis=1)


@to_dataframe.register
def _(partition: Partition) -> pd.DataFrame:
    axis = Steps("slice", partition.size).coarsen(partition)
    return pd.DataFrame(spans(axis, np.arange(len(axis)))).rename_axis("window")


@to_dataframe.register
def _(search: Search) -> pd.DataFrame:
    return pd.DataFrame(levels.rows(search)).rename_axis("level")


@to_dataframe.register
def _(model: CPModel | TuckerModel) -> pd.DataFrame:
    """The factors' tables one below the other, by mode and label. A window's label is its start."""
    tables = [pd.DataFrame(models.factor_table(model, mode)) for mode in range(len(model.axes))]
    loadings = [it.set_index(it.iloc[:, 0].astype(object)).filter(like="component_") for it in tables]
    return pd.concat(loadings, keys=model.dims, names=["mode", "label"])


@to_dataframe.register
def _(fit: Thaw) -> pd.DataFrame:
    return fit.components


@to_dataframe.register
def _(choice: RankChoice) -> pd.DataFrame:
    return pd.DataFrame(list(map(asdict, choice.scores)), columns=["rank", "score", "error"]).set_index(
        "rank"
    )


@to_dataframe.register
def _(search: RankSearch) -> pd.DataFrame:
    return models.rank_grid(search.table)


@to_dataframe.register
def _(estimate: Estimate) -> pd.DataFrame:
    fields = {name: value for name, value in asdict(estimate).items() if not isinstance(value, tuple)}
    row = {"value": estimate.value, "low": estimate.interval[0], "high": estimate.interval[1]} | fields
    return pd.DataFrame([row]).rename_axis("estimate")


def to_xarray(result: Any) -> Any:
    if isinstance(result, Thaw) and result.model:
        result = result.model
    if isinstance(result, CPModel | TuckerModel):
        return models.model_group(result).to_xarray()
    return to_dataframe(result).to_xarray()
