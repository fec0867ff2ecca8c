"""The input that a job gives its store night after night."""

from collections.abc import Sequence
from dataclasses import dataclass

from tensorthaw.filesystem.location import shown
from tensorthaw.store.events.manifest import Origin, digest


@dataclass(frozen=True)
class Feed:
    """A job's standing input: its paths and patterns, which start at `folder`."""

    patterns: Sequence[str]
    folder: str
    forced: bool = False
    """Whether to read every file again."""

    @property
    def origin(self) -> Origin:
        return Origin(folder=self.folder, input=digest(sorted(map(shown, self.patterns))))
