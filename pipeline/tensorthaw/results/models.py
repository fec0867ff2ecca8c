"""Models and windows, saved as labelled Zarr and as tables."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tensorthaw.axes import Axis
from tensorthaw.errors import ConfigError
from tensorthaw.filesystem.folder import Content, Folder
from tensorthaw.filesystem.location import Location, shown
from tensorthaw.model import CPModel, Factored, TuckerModel
from tensorthaw.report.spans import spans, zone_of
from tensorthaw.report.tables import write_table
from tensorthaw.store.models.layout import AXES, CP_FIELDS, MODEL, TUCKER_FIELDS, axes_group, plain_names
from tensorthaw.store.models.layout import read_model as read_model
from tensorthaw.store.models.zarr_groups import Group, Saved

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


def save_model(folder: Path, model: CPModel | TuckerModel, tables: bool = True) -> None:
    """With `tables`, each factor also goes into a CSV file."""
    for mode, dim in enumerate(plain_names(model.dims)) if tables else ():
        write_table(folder / f"factor_{dim}.csv", factor_table(model, mode), zone_of(model.axes[mode]))
    model_group(model).write(folder / MODEL)
    axes_group(model).write(folder / AXES)


def export_model(path: Location, model: CPModel | TuckerModel) -> None:
    """`save_model` to any folder, in place of the model that is there."""
    folder = Folder(path)
    if Path(path).is_file():
        raise ConfigError(f"{shown(path)} is a file, and a model is saved as a folder. Choose another path.")
    with tempfile.TemporaryDirectory() as scratch:
        save_model(draft := Path(scratch), model, tables=False)
        contents: list[tuple[str, Content]] = [(name, draft / name) for name in (MODEL, AXES)]
        if not folder.local:
            files = {it.relative_to(draft).as_posix(): it for it in draft.rglob("*") if it.is_file()}
            old = (f"{name}/{it}" for name in (MODEL, AXES) for it in folder.sizes_in(name))
            contents = [*((key, None) for key in old if key not in files), *files.items()]
        folder.change(contents, drafts=".")


def factor_table(model: Factored, mode: int) -> dict[str, np.ndarray]:
    """Columns that say what each slice covers, and then one a component."""
    slices = _listed(model, mode)
    columns = zip(_numbers(model, mode), model.rows(mode, slices).T, strict=True)
    loadings = {f"component_{number}": column + 0.0 for number, column in columns}
    return spans(model.axes[mode], slices) | loadings


def model_group(model: CPModel | TuckerModel) -> Group:
    dims = plain_names(model.dims)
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
    for name, own in (CP_FIELDS if isinstance(model, CPModel) else TUCKER_FIELDS).items():
        if isinstance(value := getattr(model, own), np.ndarray):
            variables[name] = (list(dict.fromkeys(columns)), value)
        else:
            attrs[name] = value.item() if isinstance(value, np.generic) else value
    return Group(variables, coords, attrs | {"timezone": next(filter(None, map(zone_of, model.axes)), None)})


def _numbers(model: Factored, mode: int) -> np.ndarray:
    return np.array(
        model.numbers if isinstance(model, CPModel) else range(1, model.loadings[mode].shape[1] + 1)
    )


def _listed(model: Factored, mode: int) -> np.ndarray:
    return model.listed(mode) if model.shape[mode] <= _EVERY_SLICE else model.occupied[mode]


def rank_grid(table: Any) -> Any:
    """A rank search's table, whose index has a level a mode, with those levels named MODE_rank."""
    return table.rename_axis([f"{dim}_rank" for dim in plain_names(table.index.names)])


def save_rank_grid(folder: Path, table: Any) -> None:
    """A table of all combinations of ranks, in their order, is saved as a grid, and any other as a list."""
    grid = rank_grid(table)
    write_table(folder / "ranks.csv", {name: it.to_numpy() for name, it in grid.reset_index().items()})
    index = grid.index
    if len(index) == math.prod(index.levshape):
        dims, shape = index.names, index.levshape
        coords = {ranks.name: ([ranks.name], ranks) for ranks in index.levels}
    else:
        dims, shape = ["model"], (len(index),)
        coords = {name: (dims, index.get_level_values(name)) for name in index.names}
    variables = {name: (dims, it.to_numpy().reshape(shape)) for name, it in grid.items()}
    Group(variables, coords, {"modes": list(table.index.names)}).write(folder / "ranks.zarr")


def read_rank_grid(folder: Path) -> Any:
    import xarray as xr

    grid = xr.load_dataset(folder / "ranks.zarr", engine="zarr")
    names = [f"{dim}_rank" for dim in plain_names(grid.attrs["modes"])]
    table = grid.to_dataframe().set_index(names) if "model" in grid.dims else grid.to_dataframe(names)
    return table.rename_axis(grid.attrs["modes"])[["residual", "relative_error", "parameters"]]
