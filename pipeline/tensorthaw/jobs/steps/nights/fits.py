"""The fits of a run. Each is read once, and a step that has updated one hands it on in memory."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from tensorthaw.errors import DataError
from tensorthaw.results.thaw import Thaw

if TYPE_CHECKING:
    from tensorthaw.jobs.step import Context
    from tensorthaw.monitor.new_events import NewEvents


def saved_fit(context: Context, folder: Path) -> Thaw:
    """That of a `cp` step's result, which is in `folder`."""
    shared = context.results.shared
    if ("fit", folder) not in shared:
        try:
            shared["fit", folder] = Thaw.read(folder)
        except DataError as error:
            way_out = "Restore it, or run the job with --force to fit the stored events again."
            raise DataError(str(error).replace("Save it again.", way_out)) from None
    return shared["fit", folder]


def hand_on(context: Context, fit: Thaw, added: NewEvents) -> None:
    """Keep for later steps the `fit` that this one has saved, which is its last one with those `added`."""
    context.results.shared.update({("fit", context.folder): fit, ("added", context.folder): added})


def added_events(context: Context, name: str) -> NewEvents | None:
    """What the step `name` has taken in, if it has updated its last fit in this run."""
    return context.results.shared.get(("added", context.results.folder(name)))
