"""What a step shows of its result: small values, whose size doesn't follow the data's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Table:
    """The row `chosen` is marked. A `folded` table opens on a click. A `shaded` one holds shares of 1."""

    caption: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    chosen: int | None = None
    folded: bool = False
    shaded: bool = False
    kind: str = field(default="table", init=False)


@dataclass(frozen=True)
class Bars:
    """`notes` stand beside the bars in place of the values. `full` is the value of a whole bar."""

    caption: str
    labels: Sequence[str]
    values: Sequence[float]
    notes: Sequence[str] = ()
    full: float | None = None
    kind: str = field(default="bars", init=False)


@dataclass(frozen=True)
class Course:
    """`values` over equal stretches of a mode. The places of `ticks` and `cuts` run from 0 to 1."""

    caption: str
    values: Sequence[float]
    ticks: Sequence[tuple[float, str]]
    cuts: Sequence[float] = ()
    kind: str = field(default="course", init=False)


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
    """One component. A terminal shows its title and the `brief` of its note."""

    title: str
    note: str
    blocks: Sequence[Bars | Course]
    brief: str = ""
    kind: str = field(default="card", init=False)


Figure = Table | Bars | Course | Plot | Heading | Card


@dataclass(frozen=True)
class Section:
    """`notices` say what was left out of the data, or changed, before the step's own work.

    `listing` is what a terminal shows in place of the tables.
    """

    title: str
    text: Sequence[str]
    blocks: Sequence[Figure] = ()
    notices: Sequence[str] = ()
    listing: Sequence[str] = ()

    @property
    def lines(self) -> list[str]:
        """The section without its figures, for a terminal."""
        cards = (f"  {it.title}{it.brief and f' ({it.brief})'}" for it in self.blocks if isinstance(it, Card))
        return [*self.notices, *self.text, *cards, *self.listing]
