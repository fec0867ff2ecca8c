"""Models and windows, saved as labelled Zarr and as tables."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tensorthaw.axes import Axis
from tensorthaw.axes.records import axis_from_record, axis_to_record
from tensorthaw.model import CPModel, Factored, TuckerModel
from tensorthaw.preprocess.records import transform_from_record, transform_to_record
from tensorthaw.report.spans import spans, zone_of
from tensorthaw.report.tables import write_table
from tensorthaw.results.zarr_groups import Group, Saved

MODEL, AXES = "model.zarr", "axes.zarr"
CP_FIELDS = (
    "weights",
    "stability",
    "loss",
    "transform",
    "rates",
    "fit",
    "objective",
    "n_iter",
    "converged",
    "value_unit",
    "dispersion",
)
_OF_TUCKER = ("core", "residual", "fit", "n_iter")
_EVERY_SLICE = 2**17
"""A longer mode gets rows for its occupied slices only."""


def save_windows(
    stem: Path, axis: Axis, totals: np.ndarray, edges: np.ndarray, regimes: Sequence[int] = ()
) -> None:
    """Save the windows of `axis`, with their sums, edges and regimes, as `stem`.csv and .zarr."""
    windows, zone = np.arange(len(axis)), zone_of(axis)
    columns = spans(axis, windows) | {"total": totals, "regime": np.array(regimes or windows)}
    write_table(stem.with_suffix(".csv"), {"window": windows} | columns, zone)
    variables = {name: (["window"], it) for name, it in columns.items()} | {"edges": (["edge"], edges)}
    group = Group(variables, {"window": (["window"], windows)}, {"mode": axis.name, "timezone": zone})
    group.write(stem.with_suffix(".zarr"))


def read_windows(stem: Path, variable: str) -> np.ndarray:
    return Saved(stem.with_suffix(".zarr"))[variable]


def save_model(folder: Path, model: CPModel | TuckerModel) -> None:
    for mode, dim in enumerate(_plain_names(model.dims)):
        write_table(folder / f"factor_{dim}.csv", factor_table(model, mode), zone_of(model.axes[mode]))
    model_group(model).write(folder / MODEL)
    _axes_group(model).write(folder / AXES)


def factor_table(model: Factored, mode: int) -> dict[str, np.ndarray]:
    """Columns that say what each slice covers, and then one a component."""
    slices = _listed(model, mode)
    columns = zip(_numbers(model, mode), model.rows(mode, slices).T, strict=True)
    loadings = {f"component_{number}": column + 0.0 for number, column in columns}
    return spans(model.axes[mode], slices) | loadings


def model_group(model: CPModel | TuckerModel) -> Group:
    dims = _plain_names(model.dims)
    columns = ["component" if isinstance(model, CPModel) else f"{dim}_component" for dim in dims]
    variables: dict[str, Any] = {}
    coords: dict[str, Any] = {}
    for mode, (axis, dim, column) in enumerate(zip(model.axes, dims, columns, strict=True)):
        slices = _listed(model, mode)
        factor, ((_, labels), *extent) = model.rows(mode, slices) + 0.0, spans(axis, slices).items()
        variables[f"factor_{dim}"] = ((dim, column), factor)
        along = {dim: labels, f"{dim}_index": slices} | {f"{dim}_{name}": it for name, it in extent}
        coords |= {name: ([dim], it) for name, it in along.items()}
        coords[column] = [column], _numbers(model, mode)
    attrs: dict[str, Any] = {"modes": list(model.dims), "shape": list(model.shape)}
    for name in CP_FIELDS if isinstance(model, CPModel) else _OF_TUCKER:
        if isinstance(value := getattr(model, name), np.ndarray):
            variables[name] = (list(dict.fromkeys(columns)), value)
        else:
            attrs[name] = value.item() if isinstance(value, np.generic) else value
    if isinstance(model, CPModel):
        attrs["preprocessing"] = json.dumps(list(map(transform_to_record, model.preprocessing)))
    return Group(variables, coords, attrs | {"timezone": next(filter(None, map(zone_of, model.axes)), None)})


def read_model(folder: Path) -> CPModel | TuckerModel:
    saved, labelled = Saved(folder / MODEL), Saved(folder / AXES)
    axes = tuple(_axis(labelled, k, dict(it)) for k, it in enumerate(labelled.attrs["axes"]))
    occupied = tuple(labelled[f"occupied_{k}"] for k in range(len(axes)))
    loadings = tuple(
        saved[f"factor_{dim}"][np.searchsorted(saved[f"{dim}_index"], slices)]
        for dim, slices in zip(_plain_names(saved.attrs["modes"]), occupied, strict=True)
    )
    kind, names = (TuckerModel, _OF_TUCKER) if "core" in saved else (CPModel, CP_FIELDS)
    fields: dict[str, Any] = {name: saved[name] if name in saved else saved.attrs.get(name) for name in names}
    if kind is CPModel:
        fields["identities"] = tuple(saved["component"].tolist())
        fields["preprocessing"] = tuple(
            map(transform_from_record, json.loads(saved.attrs.get("preprocessing", "[]")))
        )
    return kind(axes, occupied, loadings, **fields)


def _numbers(model: Factored, mode: int) -> np.ndarray:
    return np.array(
        model.numbers if isinstance(model, CPModel) else range(1, model.loadings[mode].shape[1] + 1)
    )


def _listed(model: Factored, mode: int) -> np.ndarray:
    return model.listed(mode) if model.shape[mode] <= _EVERY_SLICE else model.occupied[mode]


def _axes_group(model: Factored) -> Group:
    """What rebuilds the axes: the model's own store has no labels for the empty slices of a long mode."""
    arrays: dict[str, np.ndarray] = {}
    records = []
    for k, axis in enumerate(model.axes):
        fields, own = axis_to_record(axis)
        records.append(fields)
        arrays |= {f"{name}_{k}": it for name, it in ({"occupied": model.occupied[k]} | own).items()}
    return Group({name: ([f"{name}_row"], it) for name, it in arrays.items()}, attrs={"axes": records})


def _axis(saved: Saved, k: int, fields: dict[str, Any]) -> Axis:
    names = [name for name in ("labels", "edges") if f"{name}_{k}" in saved]
    return axis_from_record(fields, {name: saved[f"{name}_{k}"] for name in names})


def rank_grid(table: Any) -> Any:
    """A rank search's table, whose index has a level a mode, with those levels named MODE_rank."""
    return table.rename_axis([f"{dim}_rank" for dim in _plain_names(table.index.names)])


def save_rank_grid(folder: Path, table: Any) -> None:
    """The table has a row for each combination of ranks, in their order."""
    grid = rank_grid(table)
    write_table(folder / "ranks.csv", {name: it.to_numpy() for name, it in grid.reset_index().items()})
    index = grid.index
    variables = {name: (index.names, it.to_numpy().reshape(index.levshape)) for name, it in grid.items()}
    coords = {ranks.name: ([ranks.name], ranks) for ranks in index.levels}
    Group(variables, coords, {"modes": list(table.index.names)}).write(folder / "ranks.zarr")


def read_rank_grid(folder: Path) -> Any:
    import xarray as xr

    grid = xr.load_dataset(folder / "ranks.zarr", engine="zarr")
    table = grid.to_dataframe([f"{dim}_rank" for dim in _plain_names(grid.attrs["modes"])])
    return table.rename_axis(grid.attrs["modes"])[["residual", "relative_error", "parameters"]]


def _plain_names(dims: Sequence[str]) -> list[str]:
    """The modes' names, changed where they couldn't name a file or would clash with another array's."""
    taken, names = {"component", *CP_FIELDS, *_OF_TUCKER}, []
    for dim in dims:
        name = re.sub(r"[^\w-]", "_", dim)[:48].strip("_") or "mode"
        while taken & (wanted := _claimed(name.casefold())):
            name += "_"
        taken |= wanted
        names.append(name)
    return names


def _claimed(name: str) -> set[str]:
    return {
        name,
        f"factor_{name}",
        *(f"{name}_{it}" for it in ("index", "end", "last", "slices", "component")),
    }
