"""What a step declares, and what it is given to run."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from tensorthaw.filesystem.commit import GROUP, read_marker
from tensorthaw.filesystem.folder import Folder
from tensorthaw.jobs.settings import as_list
from tensorthaw.options import Options
from tensorthaw.sizes import Cost, Size

if TYPE_CHECKING:
    from tensorthaw.jobs.alerts import Alerts
    from tensorthaw.jobs.record import Record
    from tensorthaw.report.sections import Section
    from tensorthaw.tensor import Tensor

_COPIES = 5  # of a block: as it is read, as it is changed, and in the layouts of its products
_OF_AN_ARRAY = re.compile(r"zarr\.json|manifest\.json|c(/\d+)*")

# What a step may give to another.
TENSOR, LEVELS, MODEL, RANKS, ESTIMATE = "a tensor", "a granularity", "a model", "ranks", "an estimate"
FINDINGS, FORECAST = "findings", "a forecast"


@dataclass(frozen=True)
class Changes:
    """How many events one run has added to a store, replaced in it and dropped from it."""

    added: int = 0
    replaced: int = 0
    dropped: int = 0

    def __str__(self) -> str:
        events = "event" if self.added == 1 else "events"
        return f"{self.added:,} {events} added, {self.replaced:,} replaced, {self.dropped:,} dropped"


@dataclass(frozen=True)
class Outcome:
    """`facts` go to summary.json, and `section` to the terminal and the report.

    Those two are cached with the result. `changes` are of this run alone. After an input that
    `starts_afresh`, no step goes on from its last result.
    """

    facts: dict[str, Any]
    section: Section
    changes: Changes | None = None
    starts_afresh: bool = False


class JobView(Protocol):
    """What a step may know of its job."""

    @property
    def steps(self) -> Mapping[str, Step]: ...

    @property
    def base(self) -> Path:
        """The folder at which its paths start."""

    @property
    def alerts(self) -> Alerts: ...

    @property
    def checks(self) -> Any:
        """The limits that its results must meet."""

    @property
    def masks(self) -> Mapping[str, Mapping[str, Any]]:
        """For each step, what is shown of the settings that come from the environment."""

    def upto(self, *last: str) -> list[str]:
        """Those steps and all that they need, in order."""

    def written(self, names: Iterable[str]) -> dict[str, Any]:
        """A job file's content for those steps alone."""


class Results(Protocol):
    """What the steps before this one left, by name."""

    @property
    def job(self) -> JobView: ...

    @property
    def changes(self) -> Mapping[str, Changes]:
        """Those of the inputs that this run has ingested."""

    @property
    def shared(self) -> dict[Any, Any]:
        """What steps keep in memory for the later ones of this run, to spare them reading it again."""

    def tensor(self, name: str) -> Tensor: ...

    def resident(self, name: str) -> Tensor:
        """`tensor(name).resident()`, which is read once for all steps."""

    def record(self, name: str) -> Record: ...

    def last(self, name: str) -> Record | None:
        """The result that was last published or held back, under any settings, unless the run is forced."""

    def folder(self, name: str) -> Path:
        """A local folder with its files."""


@dataclass(frozen=True)
class Store:
    """Where a step keeps a tensor."""

    path: str
    forced: bool = False
    """Whether the run is forced, so that the step should take no file for unchanged by its stamps."""

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


@dataclass(frozen=True)
class Context:
    """`folder` is the step's own, and `files` are what its `locate` found."""

    folder: Path
    files: list[str]
    seed: int
    results: Results
    previous: Path | None = None
    """The step's last result, if only its data or the steps that it needs have changed since."""
    store: Store | None = None
    fit_only: bool = False
    """Whether the output is a scratch folder, of which nothing but a fit will be read."""


class Step(Options):
    """One kind of work. Its fields are its settings, and one left at None has the library's default.

    A step imports its algorithm only when it runs, so that checking a job costs next to nothing.
    """

    use: ClassVar[str]
    takes: ClassVar[dict[str, tuple[str, ...]]] = {}
    """The settings that name other steps, each with what those may give."""
    gives: ClassVar[str]
    version: ClassVar[int] = 1
    """Raise it when the same settings and data would give another result, so that old ones are redone."""
    leaner: ClassVar[str] = "lower the step's rank or samples"
    """How to make it need less memory, if there is a way."""
    publishes: ClassVar[str | None] = None
    """A file of its folder that also goes to the top of the output."""
    stores: ClassVar[tuple[str, ...]] = ()
    """The names for its store, if it writes one: one name if it `keeps_history`, and else two to take turns.

    A step without a store has no effect but its result, and so resumes from checkpoints.
    """
    keeps_history: ClassVar[bool] = False
    """Whether its store outlives the files that it is made from. No run deletes such a store."""
    in_memory: ClassVar[bool] = False
    """Whether its data is a Python object, which leaves no trace by which to tell that it is the same."""

    @property
    def is_input(self) -> bool:
        return not self.takes

    def named(self, setting: str) -> list[str]:
        """The steps that one of the settings in `takes` names."""
        return [value for value in as_list(getattr(self, setting)) if isinstance(value, str)]

    def needs(self) -> list[str]:
        return [name for setting in self.takes for name in self.named(setting)]

    def given(self, *settings: str) -> dict[str, Any]:
        """Those of the settings that aren't None, as arguments for the library."""
        return {name: value for name in settings if (value := getattr(self, name)) is not None}

    def passed(self, *kept: str) -> dict[str, Any]:
        """All that are `given`, but for those that name steps and those `kept` for the step itself."""
        return self.given(*(name for name in type(self).model_fields if name not in (*self.takes, *kept)))

    def permit(self, code: bool) -> None:
        """Refuse settings that would run the user's code, unless that is allowed."""

    def stamp(self, store: str) -> str | None:
        """For a step with a store: something quick to read that changes when the store does.

        A store that is absent or damaged has a stamp too. No setting bears on it.
        """
        raise NotImplementedError

    @classmethod
    def damage(cls, store: str, verify: bool = False) -> str | None:
        """For a step with a store: a file of it that is missing or empty, or with `verify` altered."""
        return None

    @classmethod
    def written(cls, store: str) -> list[str]:
        """For a step with a store: the files of it that we wrote, in an order that is safe to delete in.

        By default they are those of the Zarr arrays that its root group lists.
        """
        folder, arrays = Folder(store), read_marker(store).get("arrays") or ()
        files = [
            f"{name}/{it}" for name in arrays for it in folder.sizes_in(name) if _OF_AN_ARRAY.fullmatch(it)
        ]
        return [*files, GROUP]

    @classmethod
    def irreplaceable(cls, store: str, files: list[str]) -> int:
        """For a step that keeps history: how many of the store's events are in no file any more.

        `files` are those that the job names now, if it still has the step.
        """
        return 0

    def locate(self, base: Path) -> list[str]:
        """The files and stores outside the job that the step reads."""
        return []

    def locate_new(self, base: Path, store: str) -> list[str]:
        """`locate`, for a step that keeps history in `store`, and can do without the files in it."""
        return self.locate(base)

    def run(self, context: Context) -> Outcome:
        """Do the work, and save what should last in `context.folder`."""
        raise NotImplementedError

    def load(self, context: Context) -> Tensor:
        """For a step that gives a tensor: that tensor, from what `run` saved."""
        raise NotImplementedError

    def size(self, files: list[str]) -> Size:
        """For an input: the size of its tensor before it has been read."""
        raise NotImplementedError

    def sized(self, size: Size) -> Size:
        """The size of what it gives for a tensor of `size`. Settings that can't suit that are an error."""
        return size

    def cost(self, size: Size, files: list[str]) -> Cost:
        """The price for a tensor of `size`, or for an input of those new `files`. By default it is a pass."""
        return size.a_pass(_COPIES * size.held)
