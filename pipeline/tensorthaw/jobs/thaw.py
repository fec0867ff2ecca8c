"""`thaw` in Python: the command's job, on files or on data in memory."""

from __future__ import annotations

import dataclasses
import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any, Literal, Unpack

from tensorthaw.errors import ConfigError
from tensorthaw.filesystem.location import Location
from tensorthaw.ingest.arrays import open_tensor
from tensorthaw.ingest.keywords import EventKeywords
from tensorthaw.ingest.readers.dispatch import is_frame
from tensorthaw.jobs.cluster import Cluster
from tensorthaw.jobs.outputs.output import Output
from tensorthaw.jobs.running import runner
from tensorthaw.jobs.spec import usual
from tensorthaw.jobs.spec.job import Job
from tensorthaw.jobs.steps.sources.in_memory import FrameInput, ObjectInput
from tensorthaw.jobs.steps.sources.tensor import TENSOR_OPTIONS
from tensorthaw.preprocess.options import Preprocessing
from tensorthaw.results.thaw import Thaw


class ThawKeywords(EventKeywords, total=False):
    """The options of `thaw`, for editors and type checkers."""

    variable: str | None
    zeros: Literal["data", "missing"] | None
    allow_gaps: bool | None
    dims: str | Sequence[str] | None
    coords: Mapping[str, Any] | None
    sel: Mapping[str, Any] | None
    anomalies: bool | str | int | Sequence[str | int] | Mapping[str, Any] | None
    detrend: bool | Mapping[str, Any] | None
    centre: bool | str | Sequence[str] | None
    scale: bool | str | Sequence[str] | Mapping[str, Any] | None
    weights: Literal["area"] | Mapping[str, Any] | None
    stack: Mapping[str, Sequence[str]] | None
    trim_dates: bool
    align_modes: bool
    drop_diagonal: bool
    cap_cells: bool
    method: Literal["auto", "icebreaker", "changepoints", "fixed"]
    mode: str | Sequence[str] | None
    cycle: str | Sequence[str] | None
    width: int | str | None
    min_width: int | str | None
    max_windows: int | None
    gaps: Sequence[Any] | None
    rank: int | Literal["auto"]
    max_rank: int | None
    loss: Literal["auto", "gaussian", "poisson", "negative_binomial"]
    transform: Literal["auto", "none", "log1p", "binary"]
    nonnegative: bool | str | Sequence[bool] | Sequence[str] | None
    false_alarms: str | float
    every: str | None


def thaw(
    data: Any,
    *,
    modes: str | Sequence[str] | None = None,
    time: str | Sequence[str] | None = None,
    seed: int = 0,
    out: Location | None = None,
    force: bool = False,
    **options: Unpack[ThawKeywords],
) -> Thaw:
    """Find the cycles, the windows of time and the components of a log or a tensor.

    This is the job of the command `tensorthaw thaw`, with the same options and the same result. It runs on
    the current Dask client, or else on threads.

    Parameters
    ----------
    data : path, list of paths, data frame or array
        Event files, folders, globs or URLs; a data frame of events; or whatever `open_tensor` takes.
    modes : str or sequence of str, optional
        For events, the columns that label one. Without any, the log is a single series.
    time : str or sequence of str, optional
        For events, the time column, or up to three that spell the time in turn. For a tensor in memory,
        the mode that is time, if its labels and its name don't tell.
    seed : int
        The same seed gives the same result.
    out : path or URL, optional
        A folder for the store, the tables and the report. A later call on the same files with the same
        folder reuses them, or if the files have grown scores the new events, saves a digest of them in
        "model/digest.json", and takes them in. So does one on a data frame that has gained rows at its end,
        or with `append` on one of just the new rows.
    force : bool
        Whether to start afresh, though `out` holds results.
    **options
        The command's other options. Of the windows: `cycle`, `width`, `min_width`, `max_windows`, `gaps`,
        `method` and `mode`. Of the model: `rank`, `max_rank`, `loss`, `transform` and `nonnegative`. Of a
        tensor: `sel`, `anomalies`, `detrend`, `centre`, `scale`, `weights` and `stack`. Also those of
        `ingest_events`, such as `resolution`, `timezone` and `value`; of `open_tensor`; and of `screen`.
        Of the digest: `false_alarms` and `every`.

    Returns
    -------
    Thaw

    Examples
    --------
    >>> import pandas as pd
    >>> rng = np.random.default_rng(0)
    >>> team = rng.integers(2, size=4000)
    >>> log = pd.DataFrame(4 * team[:, None] + rng.integers(4, size=(4000, 2)), columns=["from", "to"])
    >>> log["sent"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(24 * 28, size=4000), "h")
    >>> fit = tt.thaw(log, modes=["from", "to"], time="sent")
    >>> fit.rank, fit.groups("from").value_counts().tolist()
    (2, [4, 4])
    """
    given: dict[str, Any] = {**options, "modes": modes, "time": time, "seed": seed}
    if not given.get("cycle", "auto"):
        given["cycle"] = "none"  # as for `search_granularity`
    given = {name: value for name, value in given.items() if value is not None}
    with tempfile.TemporaryDirectory() if out is None else nullcontext(os.fspath(out)) as folder:
        job = _job(data, folder, given)
        if out is None:
            job = dataclasses.replace(job, steps={name: job.steps[name] for name in job.upto("model")})
        runner.run(job, Cluster(), force=force, once=out is None)
        output = Output(job.output)
        record = output.published("model")
        fit = record and Thaw.read(output.fetch(record))
        if fit and fit.rare:  # so that it outlasts the output
            fit = dataclasses.replace(fit, rare=fit.rare.copied())
    assert fit
    return fit


def _job(data: Any, output: str, options: dict[str, Any]) -> Job:
    paths = data if isinstance(data, list | tuple) else [data]
    if paths and all(isinstance(path, str | os.PathLike) for path in paths):
        return usual.thaw_job(list(map(os.fspath, paths)), output, options)
    usual.check_names(options)
    events, tensor = usual.pick(options, usual.EVENT_OPTIONS), usual.pick(options, usual.TENSOR_OPTIONS)
    if is_frame(data):
        for name in tensor:
            raise ConfigError(f"{name} is for tensors, but the data is a data frame of events.")
        if not events.keys() & {"modes", "time"}:
            raise ConfigError("A data frame needs modes and time, which name its columns.")
        job = usual.steps_job({"events": ["data frame"], **events}, "A data frame", True, output, options)
        source: Any = FrameInput.holding(data, job.steps[usual.DATA])
    else:
        # A pandas Series has its times in its index.
        x = open_tensor(
            data.to_xarray() if hasattr(data, "iloc") else data, **usual.pick(tensor, TENSOR_OPTIONS)
        )
        if (time := events.pop("time", None)) in x.dims:
            options = options | {"mode": time}
        elif time is not None:
            raise ConfigError(f"time is {time!r}, but the data is a tensor of the modes {', '.join(x.dims)}.")
        for name in events:
            raise ConfigError(f"{name} is for event files and data frames, but the data is a tensor.")
        ordered = any(axis.ordered for axis in x.axes)
        settings = {"tensor": "tensor in memory", **usual.pick(tensor, Preprocessing.model_fields)}
        job = usual.steps_job(settings, "A tensor", ordered, output, options)
        source = ObjectInput.holding(x, job.steps[usual.DATA])
    return dataclasses.replace(job, steps=job.steps | {usual.DATA: source})
