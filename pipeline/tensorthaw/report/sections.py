"""What a step shows of its result: small values, whose size doesn't follow the data's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Table:
    """The row `chosen` is marked. A `folded` table opens on a click. A `shaded` one holds shares of 1.

    With `periods`, one for each row, the rows lead to those stretches of the timeline.
    """

    caption: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    chosen: int | None = None
    folded: bool = False
    shaded: bool = False
    periods: Sequence[Period] = ()
    kind: str = field(default="table", init=False)


@dataclass(frozen=True)
class Bars:
    """`notes` stand beside the bars in place of the values. `full` is the value of a whole bar.

    Labels that are `searchable` lead to the page's look-up.
    """

    caption: str
    labels: Sequence[str]
    values: Sequence[float]
    notes: Sequence[str] = ()
    full: float | None = None
    searchable: bool = False
    kind: str = field(default="bars", init=False)


@dataclass(frozen=True)
class Columns:
    """A few `values` side by side, such as totals by hour of the day."""

    caption: str
    labels: Sequence[str]
    values: Sequence[float]
    kind: str = field(default="columns", init=False)


@dataclass(frozen=True)
class Scale:
    """The horizontal axis of a course: the `edges` of its bins, and a name for each bin.

    `dated` edges are milliseconds since 1970 on the data's own clock. Charts whose scales have the same
    `mode` zoom together.
    """

    mode: str
    edges: Sequence[float]
    names: Sequence[str]
    dated: bool = False


@dataclass(frozen=True)
class Course:
    """`values` along a mode, as columns or else as a `line`, with what the model `expected` over them.

    Without a `scale` they cover equal stretches, and the places of `ticks` and `cuts` run from 0 to 1.
    """

    caption: str
    values: Sequence[float]
    ticks: Sequence[tuple[float, str]] = ()
    cuts: Sequence[float] = ()
    scale: Scale | None = None
    expected: Sequence[float] = ()
    line: bool = False
    kind: str = field(default="course", init=False)


@dataclass(frozen=True)
class Period:
    """A stretch of a `Scale`. `group` is a window's regime or a finding's number, and `text` its tooltip."""

    start: float
    end: float
    group: int
    text: str


@dataclass(frozen=True)
class Timeline:
    """A course with its windows and findings. A `finer` course takes its place when the reader zooms in."""

    course: Course
    finer: Course | None = None
    windows: Sequence[Period] = ()
    findings: Sequence[Period] = ()
    kind: str = field(default="timeline", init=False)


@dataclass(frozen=True)
class Map:
    """Signed `values` on a regular grid, from the bottom row up. None marks a masked cell.

    `box` has the outer edges: left, right, bottom and top. `names` are those of the rows and the columns.
    """

    caption: str
    values: Sequence[Sequence[float]]
    box: tuple[float, float, float, float]
    unit: str
    names: tuple[str, str]
    geographic: bool
    kind: str = field(default="map", init=False)


@dataclass(frozen=True)
class Branch:
    depth: int
    name: str
    note: str
    faint: bool = False


@dataclass(frozen=True)
class Tree:
    """Each branch comes after its parent, and is one deeper."""

    caption: str
    branches: Sequence[Branch]
    folded: bool = False
    kind: str = field(default="tree", init=False)


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    interval: tuple[float, float] | None = None
    label: str = ""
    chosen: bool = False


@dataclass(frozen=True)
class Series:
    name: str
    points: Sequence[Point]
    joined: bool = True


@dataclass(frozen=True)
class Plot:
    """Points over whole numbers, which `across` names and which may be on a `log` scale."""

    caption: str
    across: str
    series: Sequence[Series]
    log: bool = False
    kind: str = field(default="plot", init=False)


@dataclass(frozen=True)
class Heading:
    title: str
    text: str
    kind: str = field(default="heading", init=False)


@dataclass(frozen=True)
class Card:
    """One component. A terminal shows its title."""

    title: str
    note: str
    blocks: Sequence[Chart]
    kind: str = field(default="card", init=False)


@dataclass(frozen=True)
class SearchBox:
    """The place of the page's look-up."""

    kind: str = field(default="search", init=False)


Chart = Bars | Columns | Course | Map | Plot
Figure = Chart | Table | Timeline | Tree | Heading | Card | SearchBox


@dataclass(frozen=True)
class Section:
    """`notices` say what was left out of the data, or changed, before the step's own work.

    `listing` is what a terminal shows in place of the figures.
    """

    title: str
    text: Sequence[str]
    blocks: Sequence[Figure] = ()
    notices: Sequence[str] = ()
    listing: Sequence[str] = ()

    @property
    def lines(self) -> list[str]:
        """The section without its figures, for a terminal."""
        cards = (f"  {it.title}" for it in self.blocks if isinstance(it, Card))
        return [*self.notices, *self.text, *cards, *self.listing]
