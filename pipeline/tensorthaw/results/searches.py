"""A whole search for the granularity, saved so that it can be loaded again."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np

from tensorthaw.granularity.levels import Boundary, Component, Cycle, Diagnostics, Level, Search
from tensorthaw.partition import Partition
from tensorthaw.store.models.zarr_groups import Group, Saved

_STORE = "search.zarr"


def save_search(folder: Path, search: Search) -> None:
    """All partitions go into one array, as the windows' lengths, which take next to no room."""
    lengths: list[np.ndarray] = []

    def encoded(value: Any) -> Any:
        if isinstance(value, Partition):
            lengths.append(value.lengths)
            return len(lengths) - 1
        if isinstance(value, Level):
            fields = dict(vars(value))
            known = fields.pop("diagnostics").known
            return fields | ({"fit": value.fit, "corcondia": value.corcondia} if known else {})
        return value.item() if isinstance(value, np.generic) else vars(value)

    text = json.dumps(vars(search) | {"best": search.levels.index(search.best)}, default=encoded)
    variables = {
        "lengths": (["window"], np.concatenate(lengths)),
        "windows": (["partition"], list(map(len, lengths))),
        "json": (["byte"], np.frombuffer(text.encode(), np.uint8)),
    }
    Group(variables).write(folder / _STORE)


def read_search(folder: Path) -> Search:
    lengths, windows, text = map(Saved(folder / _STORE).__getitem__, ("lengths", "windows", "json"))
    partitions = [Partition(np.append(0, it.cumsum())) for it in np.split(lengths, windows.cumsum()[:-1])]
    saved = json.loads(text.tobytes())
    levels = tuple(_level(fields, partitions) for fields in saved["levels"])
    saved["cycles"] = tuple(Cycle(**fields) for fields in saved["cycles"])
    saved["components"] = tuple(Component(_tupled(fields["labels"])) for fields in saved["components"])
    return Search(**saved | {"levels": levels, "best": levels[saved["best"]]})


def _level(fields: dict[str, Any], partitions: list[Partition]) -> Level:
    fields["partition"] = partitions[fields["partition"]]
    fields["others"] = tuple((mode, partitions[at]) for mode, at in fields["others"])
    fields["boundaries"] = tuple(Boundary(**_tupled(it)) for it in fields["boundaries"])
    fields["diagnostics"] = Diagnostics(fields.pop("fit", None), fields.pop("corcondia", None))
    fields["gaps"] = tuple(map(tuple, fields.get("gaps", ())))
    return Level(**_tupled(fields))


def _tupled(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()}
