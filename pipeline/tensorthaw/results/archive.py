"""A fit as one NumPy archive of plain arrays and JSON, so that loading it runs no code."""

from __future__ import annotations

import io
import json
import zipfile
from typing import Any

import numpy as np

from tensorthaw.analysis.course import TimeCourse
from tensorthaw.analysis.fields.field import Field
from tensorthaw.analysis.forecasting.encoding import Encoding
from tensorthaw.analysis.forecasting.grid import Grid
from tensorthaw.analysis.forecasting.history import History
from tensorthaw.analysis.forecasting.state import LogState
from tensorthaw.analysis.outcome import Analysis, TreeRank
from tensorthaw.analysis.updating.news import News
from tensorthaw.analysis.updating.sample import EventSample
from tensorthaw.blocks import SparseBlock
from tensorthaw.errors import DataError
from tensorthaw.model import CPModel
from tensorthaw.monitor.detection.baseline import SAVED_KINDS
from tensorthaw.results.intake import Intake
from tensorthaw.results.rare import RareLabels
from tensorthaw.store.models.records import flatten, rebuild

FILE, FORMAT = "fit.npz", 1
_KINDS: dict[str, Any] = {"analysis": Analysis, "course": TimeCourse, "tree rank": TreeRank, "cp": CPModel}
_KINDS["intake"] = Intake
_KINDS |= {"log": LogState, "history": History, "grid": Grid, "encoding": Encoding, "entries": SparseBlock}
_KINDS |= {"news": News, "event sample": EventSample, "rare labels": RareLabels}
_KINDS |= SAVED_KINDS
_KINDS["field"] = Field


def encode(values: dict[str, Any]) -> bytes:
    text, arrays = flatten([FORMAT, list(values.items())], _KINDS)
    stored = {f"{name} {it.dtype.str}": _narrowed(it) for name, it in arrays.items()}
    stored["json"] = np.frombuffer(text.encode(), np.uint8)
    np.savez(content := io.BytesIO(), **stored)  # type: ignore[arg-type]
    return content.getvalue()


def _narrowed(array: np.ndarray) -> np.ndarray:
    """Counts and indices in the smallest type that holds them. Its name in the file has its own type."""
    if array.dtype.kind not in "if" or not array.size or not 0 <= array.min() <= array.max() < 2**32:
        return array
    narrow = array.astype(np.min_scalar_type(int(array.max())))
    return narrow if array.dtype.kind == "i" or np.array_equal(narrow, array) else array


def decode(content: bytes, name: str) -> dict[str, Any]:
    """The inverse of `encode`, with tuples for lists. `name` is the file's, for errors."""
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as stored:
            version, values = json.loads(stored["json"].tobytes())
            if version == FORMAT:
                typed = (it.split() for it in stored if it != "json")
                arrays = {key: stored[f"{key} {own}"].astype(own, copy=False) for key, own in typed}
                return dict(rebuild(values, arrays, _KINDS))
    except (zipfile.BadZipFile, ValueError, LookupError, TypeError, EOFError, OSError, RuntimeError):
        raise DataError(f"{name} is damaged, or is not a saved fit. Save it again.") from None
    raise DataError(f"{name} has format {version}, and this version reads {FORMAT}. Upgrade tensorthaw.")
