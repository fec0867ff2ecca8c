"""The rows of a fit's rare labels, which stay in a chunked Zarr group until they are asked for."""

from __future__ import annotations

import hashlib
import shutil
import tempfile
import warnings
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorthaw.analysis.outcome import Analysis
from tensorthaw.axes import Axis, Labels
from tensorthaw.errors import DataError
from tensorthaw.filesystem.location import read_with_retries, shown
from tensorthaw.model import CPModel
from tensorthaw.store.models.layout import AXES, MODEL, plain_names

if TYPE_CHECKING:
    from tensorthaw.analysis.rare import LongMode

STORE = "labels.zarr"
_ARRAYS = ("labels", "places", "groups", "rows")
_CHUNK, _RUN = 2**16, 2**18
_DIGESTED = 7  # the token is of one row in so many


@dataclass(frozen=True, eq=False)
class RareLabels:
    """Every label of the `modes` of an analysis that were pooled.

    Each mode has four arrays. A label's place on the analysis's axis is -1 if it is rare, and it then has a
    row, at the scale of the model, and a group. Columns are the components with those `numbers`. The arrays
    are `held`, or else in the group `STORE` of the `folder`, which carries the same `token`.
    """

    modes: tuple[int, ...]
    numbers: tuple[int, ...]
    token: str
    held: tuple[tuple[np.ndarray, ...], ...] = ()
    folder: str = ""

    @classmethod
    def write(
        cls, folder: Path, analysis: Analysis, long: Mapping[int, LongMode]
    ) -> tuple[RareLabels, dict[str, Any]]:
        """Save the rows, a run at a time. Also counts the labels of each mode, and of each component."""
        import zarr

        from tensorthaw.analysis.rare import group_of

        digest, rank, facts = hashlib.sha256(), len(analysis.sizes), {}
        group = zarr.create_group(folder / STORE, zarr_format=3)
        for k, mode in long.items():
            size, text = len(mode.axis), mode.axis[:1].dtype.kind in "OU"
            kinds = np.dtypes.StringDType() if text else mode.axis[:1].dtype, np.int32, np.int16, np.float32
            arrays = [
                _create(
                    group,
                    f"{name}_{k}",
                    kind,
                    {f"label_{k}": size} | ({"column": rank} if name == "rows" else {}),
                )
                for name, kind in zip(_ARRAYS, kinds, strict=True)
            ]
            own = analysis.groups[k][mode.places]
            counts = np.bincount(own[own >= 0], minlength=rank)
            for first, rows, places in mode.runs():
                groups = group_of(rows, mode.sizes)
                labels = mode.axis.take(np.arange(first, first + len(rows))).astype(kinds[0])
                for array, values in zip(arrays, (labels, places, groups, rows), strict=True):
                    array[first : first + len(rows)] = values
                counts += np.bincount(groups[groups >= 0], minlength=rank)
                digest.update(rows[::_DIGESTED].tobytes())
            facts[mode.axis.name] = {"labels": size, "pooled": size - len(own), "groups": counts.tolist()}
        group.attrs["token"] = token = digest.hexdigest()
        numbers = analysis.model.numbers if analysis.model else (0,)
        return cls(tuple(long), numbers, token, folder=str(folder)), facts

    def copied(self, folder: Path | None = None) -> RareLabels:
        """With its local store copied to `folder`, or to a temporary one that lasts as long as the result."""
        place = folder or Path(tempfile.mkdtemp(prefix="tensorthaw-"))
        if place != Path(self.folder):
            shutil.copytree(Path(self.folder, STORE), place / STORE)
        copy = replace(self, folder=str(place))
        if folder is None:
            weakref.finalize(copy, shutil.rmtree, place, ignore_errors=True)
        return copy

    def loaded(self) -> RareLabels:
        """With all of its arrays in memory."""
        return replace(self, held=tuple(map(self._read, self.modes)), folder="")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(vars(self.loaded()).values())

    def places(self, k: int, axis: Axis) -> np.ndarray:
        """For every label of mode `k`, its slice of the analysis's `axis`: for a rare one, the pool."""
        places = self.held[self.modes.index(k)][1] if self.held else self._open()[f"places_{k}"][...]
        assert axis.pool is not None
        return np.where(places < 0, axis.pool, places)

    def widened(self, analysis: Analysis, k: int) -> Analysis:
        """The analysis with every label of mode `k` in place of its pool. Rare ones share the pool's row."""
        if k not in self.modes:
            return analysis
        labels, places, groups, rows = self._read(k)
        model, old, heavy = analysis.model, analysis.axes[k], places >= 0
        axis, columns = Labels(old.name, labels), self._columns(model)
        own = np.where(columns >= 0, rows[:, columns], 0.0).astype(float)
        shares = np.where(columns >= 0, own, np.abs(rows).sum(axis=1, keepdims=True))
        sums = shares.sum(axis=0)
        shares *= analysis.factors[k][old.pool] / np.where(sums == 0, 1, sums)
        shares[heavy] = analysis.factors[k][places[heavy]]
        now = np.array(
            [*(list(columns).index(it) if it in columns else -1 for it in range(rows.shape[1])), -1]
        )
        groups = np.where(heavy, analysis.groups[k][places], now[groups])
        tree = []
        for level in analysis.tree:  # a rare label goes where most of its group's heavy ones do
            votes = np.zeros((len(columns) + 1, level.rank + 1))
            np.add.at(votes, (analysis.groups[k], level.groups[k]), 1)
            usual = np.append(votes[:-1, :-1].argmax(axis=1), -1)[groups]
            placed = np.where(heavy, level.groups[k][places], -1)
            tree.append(replace(level, groups=_with(level.groups, k, np.where(placed < 0, usual, placed))))
        if model:
            mode = model.dims.index(old.name)
            own[heavy] = model.rows(mode, places[heavy])
            model = replace(
                model,
                axes=_with(model.axes, mode, axis),
                occupied=_with(model.occupied, mode, np.arange(len(axis))),
                loadings=_with(model.loadings, mode, own),
            )
        return replace(
            analysis,
            model=model,
            axes=_with(analysis.axes, k, axis),
            factors=_with(analysis.factors, k, shares),
            groups=_with(analysis.groups, k, groups),
            tree=tuple(tree),
        )

    def extend_saved(self, folder: Path, analysis: Analysis) -> None:
        """Give the model that is saved in `folder` a row for every label, a few chunks at a time."""
        import zarr

        model = analysis.model
        assert model
        saved, beside = (zarr.open_group(folder / it, use_consolidated=False) for it in (MODEL, AXES))
        dims, shape = plain_names(model.dims), list(model.shape)
        for k in self.modes:
            mode = model.dims.index(analysis.axes[k].name)
            dim, labels = dims[mode], self._open()[f"labels_{k}"]
            shape[mode] = size = labels.shape[0]
            for store, group, name, index in (
                (MODEL, saved, dim, f"{dim}_index"),
                (AXES, beside, f"labels_{mode}", f"occupied_{mode}"),
            ):
                along = {dim if group is saved else f"{name}_axis_0": size}
                _create(group, name, labels.dtype, along)
                shutil.copytree(Path(self.folder, STORE, labels.path, "c"), folder / store / name / "c")
                slices = _create(group, index, np.int64, along)
                for first in range(0, size, _RUN):
                    slices[first : first + _RUN] = np.arange(first, min(first + _RUN, size))
            factor = _create(saved, f"factor_{dim}", np.float32, {dim: size, "component": model.rank})
            self._write_rows(factor, k, model, mode)
        saved.attrs["shape"] = shape
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Consolidated metadata")
            for name in (MODEL, AXES):
                zarr.consolidate_metadata(folder / name)

    def _write_rows(self, factor: Any, k: int, model: CPModel, mode: int) -> None:
        group, columns = self._open(), self._columns(model)
        for first in range(0, factor.shape[0], _RUN):
            rows, places = (group[f"{name}_{k}"][first : first + _RUN] for name in ("rows", "places"))
            rows = np.where(columns >= 0, rows[:, columns], 0)
            rows[places >= 0] = model.rows(mode, places[places >= 0])
            factor[first : first + len(rows)] = rows

    def _columns(self, model: CPModel | None) -> np.ndarray:
        """For each of the model's components, its column here, or -1 if it came later."""
        numbers = model.numbers if model else (0,)
        return np.array([self.numbers.index(it) if it in self.numbers else -1 for it in numbers])

    def _read(self, k: int) -> tuple[np.ndarray, ...]:
        if self.held:
            return self.held[self.modes.index(k)]
        labels, *rest = read_with_retries(
            self.folder, lambda: [self._open()[f"{it}_{k}"][...] for it in _ARRAYS]
        )
        return labels.astype(object) if labels.dtype.kind == "T" else labels, *rest

    def _open(self) -> Any:
        import zarr

        try:
            group = zarr.open_group(f"{self.folder}/{STORE}", mode="r")
        except (FileNotFoundError, ValueError):
            group = None
        if group is None or group.attrs.get("token") != self.token:
            raise DataError(
                f"{shown(self.folder)}/{STORE}, which has this fit's rare labels, is missing or is another "
                "fit's. Load the fit again from its job's output. To move a fit, use its method save."
            )
        return group


def _create(group: Any, name: str, dtype: Any, sizes: dict[str, int]) -> Any:
    """An empty array in chunks of rows. Loadings are not worth compressing."""
    from zarr.codecs import BloscCodec

    shape = tuple(sizes.values())
    return group.create_array(
        name,
        shape=shape,
        dtype=dtype,
        chunks=(min(_CHUNK, shape[0]), *shape[1:]),
        compressors=BloscCodec(cname="lz4", clevel=1, shuffle="shuffle") if len(shape) == 1 else None,
        dimension_names=list(sizes),
        config={"write_empty_chunks": True},
        overwrite=True,
    )


def _with(items: tuple[Any, ...], k: int, item: Any) -> tuple[Any, ...]:
    return (*items[:k], item, *items[k + 1 :])
