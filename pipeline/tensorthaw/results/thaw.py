"""What `thaw` returns: a model to read in the data's own labels, times and units."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Any

from tensorthaw.filesystem.folder import Folder
from tensorthaw.filesystem.location import Location, absolute, shown
from tensorthaw.formatting import counted, short
from tensorthaw.results import archive
from tensorthaw.results.fit.forecasts import Forecasts
from tensorthaw.results.fit.scoring import Scoring
from tensorthaw.results.fit.tables import Tables
from tensorthaw.results.fit.updates import Updates
from tensorthaw.viewable import Viewable


class Thaw(Tables, Forecasts, Scoring, Updates, Viewable):
    """Components, each with its labels, its rate in each window of time, and its profile over the cycles.

    Components go by numbers from 1, which are those of the report and stay the same from night to night.
    Labels have the type that they came in, and times are on the clock that they came in.

    Attributes
    ----------
    analysis : Analysis
        The arrays behind the tables.
    label_types : mapping of str to str
        By mode, the type of labels that are held as text. Those of other modes are integers if they can be.
    zoned : bool
        Whether the times came with an offset from UTC.
    dense : bool
        Whether the data was a dense tensor.

    Examples
    --------
    >>> x, truth = tt.synthetic.planted_cycles((12, 12), windows=2, rank=2, seed=0)
    >>> fit = tt.thaw(x)
    >>> fit.rank, len(fit.windows)
    (2, 2)
    """

    def summary(self) -> str:
        """The groups, the rhythm, the changes and the odd events, in a few sentences."""
        from tensorthaw.report.model.story import story
        from tensorthaw.report.model.subject import Subject, findings_of

        subject = Subject.of(self.analysis, findings_of(self.baseline, self.analysis))
        return "\n".join([repr(self), *map(str, story(subject))])

    def charts(self) -> list[Any]:
        """The report's figures that `plot` draws."""
        from tensorthaw.report.model.cards import cards, profiles
        from tensorthaw.report.model.subject import Subject

        subject = Subject.of(self.analysis)
        return cards(subject) if self.model else list(profiles(subject)) if self.analysis.course else []

    def save(self, path: Location) -> None:
        """Write all of it, for `tensorthaw.load`.

        Parameters
        ----------
        path : path or URL
            A file that ends in ".npz", or else a folder, which gets the file "fit.npz".
        """
        folder, name = _split(path)
        whole = dataclasses.replace(self, rare=self.rare and self.rare.loaded())
        Folder(folder).change([(name, whole.encode())], drafts=".")

    def encode(self) -> bytes:
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        values["rare"] = self.rare and dataclasses.replace(self.rare, folder="")  # it lies beside the file
        return archive.encode(values | {"label_types": list(self.label_types.items())})

    @classmethod
    def read(cls, path: Location) -> Thaw | None:
        """The fit that is saved in that folder or file, if one is."""
        folder, name = _split(path)
        if Path(folder).is_file() or (content := Folder(folder).get(name)) is None:
            return None
        saved = archive.decode(content, f"{shown(folder)}/{name}")
        saved["rare"] = saved.get("rare") and dataclasses.replace(saved["rare"], folder=folder)
        return cls(label_types=dict(saved.pop("label_types")), **saved)

    def __repr__(self) -> str:
        modes = " x ".join(f"{len(axis):,} {short(axis.name)}" for axis in self.analysis.axes)
        parts = [
            f"{counted(self.rank, 'component') if self.rank else 'no structure'}{modes and f' in {modes}'}"
        ]
        if course := self.analysis.course:
            kinds = counted(len(set(course.regimes.tolist())), "regime")
            parts += [f"{counted(len(course.windows), 'window')} in {kinds}"]
            parts += [f"cycles: {', '.join(self.cycles) or 'none'}"]
        return f"Thaw({'; '.join(parts)})"


def _split(path: Location) -> tuple[str, str]:
    """The folder and the name of a fit's file."""
    folder, _, name = (location := absolute(path)).rpartition("/")
    return (folder or "/", name) if name.endswith(".npz") else (location, archive.FILE)
