"""Results from an output folder, as the objects that the library's functions return."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tensorthaw.errors import DataError
from tensorthaw.estimate.tucker.compression import CompressionEstimate
from tensorthaw.estimate.tucker.ranks import RankSearch
from tensorthaw.estimate.tucker.residual import ResidualEstimate
from tensorthaw.filesystem.location import Location, absolute, shown
from tensorthaw.ingest.arrays import open_tensor
from tensorthaw.ingest.arrays.locations import find_models
from tensorthaw.jobs.outputs.output import SUMMARY
from tensorthaw.jobs.record import Record
from tensorthaw.model import Estimate
from tensorthaw.results.models import read_model, read_rank_grid
from tensorthaw.results.searches import read_search
from tensorthaw.results.thaw import Thaw
from tensorthaw.selection.cp_rank import RankChoice, RankScore


def load(folder: Location) -> Any:
    """Load a saved fit, or the results of a job.

    Parameters
    ----------
    folder : path or URL
        Where a fit or a model was saved, or the `fit.npz` of a `cp` step; or a local output folder, or a
        step's in it.

    Returns
    -------
    object
        The `Thaw` or the model; the step's result; or for an output folder, a dict of its results by name.
        In that dict, a `cp` step that chose its rank on held-out data also has the choice, as "NAME.rank".

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> fit = tt.thaw(np.einsum("ir,jr,kr->ijk", *rng.random((3, 8, 2))), rank=2, out="out")
    >>> sorted(tt.load("out"))
    ['model']
    >>> fit.save("fit")
    >>> tt.load("fit").rank
    2
    """
    path = Path(shown(folder)).expanduser().absolute()
    if record := Record.read(path):
        if (result := _result(path, record)) is None:
            raise DataError(f'{path} holds no result: its step, "{record.basis.get("use")}", saved none.')
        return result
    if not (path / SUMMARY).exists() and (fit := Thaw.read(folder)):
        return fit
    if not (path / SUMMARY).exists() and len(models := find_models(absolute(folder))) == 1:
        return read_model(*models.values())
    found: dict[str, Any] = {}
    for part in sorted(path.iterdir()) if path.is_dir() else ():
        if record := Record.read(part):
            found[part.name] = _result(part, record)
            if record.basis.get("use") == "cp" and record.basis["settings"]["rank"] == "auto":
                found[f"{part.name}.rank"] = _choice(record.facts)
    if not found:
        raise DataError(f"{shown(folder)} is neither a job's output folder, nor a step's, nor a saved fit.")
    return {name: result for name, result in found.items() if result is not None}


def _result(folder: Path, record: Record) -> Any:
    if damage := record.damage(folder):
        raise DataError(f"{folder / damage} is missing or altered. Run the job again.")
    if record.store:
        return open_tensor(folder / record.store)
    reader = _READERS.get(record.basis.get("use", ""))
    return reader and reader(folder, record.facts)


def _choice(facts: dict[str, Any]) -> RankChoice:
    return RankChoice(facts["rank"], facts["reason"], tuple(RankScore(**row) for row in facts["scores"]))


def _built(kind: Any, facts: dict[str, Any]) -> Any:
    fields = {field.name: facts[field.name] for field in dataclasses.fields(kind)}
    return kind(**{name: tuple(it) if isinstance(it, list) else it for name, it in fields.items()})


def _estimate(folder: Path, facts: dict[str, Any]) -> Estimate | None:
    return _built(ResidualEstimate if "ranks" in facts else Estimate, facts) if "value" in facts else None


_READERS: dict[str, Callable[[Path, dict[str, Any]], Any]] = {
    "granularity": lambda folder, facts: read_search(folder) if facts["windows"] else None,
    "cp": lambda folder, facts: read_model(folder) if facts["rank"] else _choice(facts),
    "tucker": lambda folder, facts: read_model(folder) if facts["ranks"] else None,
    "compression": lambda folder, facts: _built(CompressionEstimate, facts),
    "ranks": lambda folder, facts: _built(RankSearch, facts | {"table": read_rank_grid(folder)}),
    **dict.fromkeys(["estimate", "quadratic", "divergence", "mutual_information"], _estimate),
}
