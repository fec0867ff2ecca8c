"""Steps that reshape time: the search for a granularity, and the split of time into a cycle."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from tensorthaw.errors import MAX_ITERATIONS, MAX_REPEATS, ConfigError, one_of
from tensorthaw.formatting import short
from tensorthaw.jobs.settings import Amount, Count, Names, Rank, as_list
from tensorthaw.jobs.step import LEVELS, TENSOR, Context, Outcome
from tensorthaw.jobs.steps.custom import Function, Quality, Utility
from tensorthaw.jobs.steps.screening import TRAPS, Screening
from tensorthaw.report.sections import Figure, Section
from tensorthaw.sizes import Cost, Size

if TYPE_CHECKING:
    from tensorthaw.preprocess.checks import Screened
    from tensorthaw.tensor import Tensor

Share = Annotated[Amount, Field(gt=0, le=1)]
_LEVEL = ("name", "method", "mode", "rank", "fit", "corcondia", "utility", "score", "score_error", "heldout")
_OF_THE_PAPER = ("utilities", "restarts", "max_iter", "tol", "drop", "threshold", "energy", "hidden")


class Granularity(Screening):
    use = "granularity"
    takes: ClassVar = {"of": (TENSOR,)}
    gives = LEVELS
    version = 2

    of: str = Field(description="An input.")
    method: Literal["auto", "icebreaker", "changepoints", "fixed"] = Field(
        "auto", description="Where the candidates come from."
    )
    mode: Names | None = Field(None, description="The mode to cut into windows, or several. Default: time.")
    quality: Quality | None = Field(None, description="heldout, fit, corcondia, or module:function.")
    rank: Rank | None = None
    widths: Names | None = None
    utilities: Annotated[list[Utility], Field(min_length=1), BeforeValidator(as_list)] | None = Field(
        None, description="IceBreaker's utilities, by name or as module:function."
    )
    restarts: Count | None = Field(None, le=MAX_REPEATS)
    max_iter: Count | None = Field(None, le=MAX_ITERATIONS)
    tol: Amount | None = None
    drop: Amount | None = None
    threshold: Amount | None = None
    energy: Share | None = None
    hidden: Share | None = None

    @model_validator(mode="after")
    def _check_method(self) -> Self:
        for name in self.given(*_OF_THE_PAPER) if self.method != "icebreaker" else ():
            raise ConfigError(f'{name} is for the method "icebreaker", not "{self.method}".')
        if self.widths and self.method not in ("auto", "fixed"):
            raise ConfigError(f'widths is for the methods "fixed" and "auto", not "{self.method}".')
        for width in self.widths or ():
            from tensorthaw.resolution import Resolution

            if not (width.isdecimal() and int(width)):
                Resolution.parse(width)
        for utility in self.utilities or ():
            from tensorthaw.granularity.icebreaker.utilities import name_of

            name_of(utility)
        return self

    def permit(self, code: bool) -> None:
        for function in () if code else self._functions():
            raise ConfigError(f'"{function}" is Python code. If you trust this job file, pass --allow-code.')

    def locate(self, base: Path) -> list[str]:
        return sorted({file for function in self._functions() if (file := function.file())})

    def _functions(self) -> list[Function]:
        given: list[Any] = [self.quality, *(self.utilities or ())]
        return [it for it in given if isinstance(it, Function)]

    def sized(self, size: Size) -> Size:
        for mode in self.mode or () if size.dims else ():
            _position(mode, size.dims)
        return size

    def run_on(self, context: Context, screened: Screened) -> Outcome:
        from tensorthaw.axes import time_mode
        from tensorthaw.granularity.search import search_granularity
        from tensorthaw.monitor import nights
        from tensorthaw.report import levels
        from tensorthaw.report.tables import write_rows
        from tensorthaw.results.models import save_windows
        from tensorthaw.results.searches import save_search

        x = screened.x
        modes = [_position(mode, x.dims) for mode in self.mode] if self.mode else time_mode(x.axes)
        if modes is None:
            return self._skip(x)
        carried = nights.continued_search(x, context.previous, context.seed)
        search = carried or search_granularity(
            x, mode=modes, seed=context.seed, **self.passed("mode", *TRAPS)
        )
        best, rows = search.best, levels.rows(search)
        write_rows(context.folder / "levels.csv", rows)
        if changes := levels.changes(x, search):
            write_rows(context.folder / "boundaries.csv", changes)
        save_search(context.folder, search)
        blocks: list[Figure] = []
        for mode, partition in best.partitions.items():
            axis, totals = x.axes[mode].coarsen(partition), levels.totals(x, mode, partition)
            save_windows(context.folder / _stem(mode, best.mode), axis, totals[0], partition.edges)
            blocks += levels.activity(x.axes[mode], partition, *totals)
        facts = {
            "windows": {x.dims[mode]: len(partition) for mode, partition in best.partitions.items()},
            "rates": best.rates,
            **{name: getattr(search, name) for name in ("reason", "method", "quality", "measure", "cycles")},
            "best": {name: getattr(best, name) for name in _LEVEL} | {"others": list(dict(best.others))},
            "levels": rows,
            "timeline": nights.timeline(x, search, context.previous, fresh=carried is None),
        }
        along = " x ".join(short(x.dims[mode]) for mode in best.partitions)
        told = [f"Granularity: {best.windows} of {along} ({best.name}).", search.reason]
        blocks += [*levels.plots(search), *levels.tables(search), *levels.largest(changes)]
        return Outcome(facts, Section("The granularity", told, blocks))

    def _skip(self, x: Tensor) -> Outcome:
        """The outcome for a tensor without time, whose neighbouring slices may have nothing in common."""
        reason = "No mode is known to be time"
        if ordered := [short(axis.name) for axis in x.axes if axis.ordered and len(axis) > 1]:
            reason += (
                f". If the order of a mode means something, name it with mode (--mode): {', '.join(ordered)}"
            )
        if self.method != "auto" or self.widths:
            raise ConfigError(f"There is no mode to cut into windows. {reason}.")
        facts = {
            "windows": {},
            "rates": False,
            "reason": f"{reason}.",
            "best": None,
            "levels": [],
            "cycles": [],
        }
        return Outcome(
            facts, Section("The granularity", ["No granularity: no slices were merged.", f"{reason}."])
        )

    def load(self, context: Context) -> Tensor:
        from tensorthaw.granularity.levels import Level
        from tensorthaw.partition import Partition
        from tensorthaw.results.models import read_windows
        from tensorthaw.results.searches import AtLevel

        x = self.screened(context, context.folder.name)
        if (best := context.results.record(context.folder.name).facts["best"]) is None:
            return x
        modes = *best.pop("others"), best["mode"]
        del best["fit"], best["corcondia"]
        *others, (_, last) = (
            (k, Partition(read_windows(context.folder / _stem(k, modes[-1]), "edges"))) for k in modes
        )
        return AtLevel(Level(partition=last, others=tuple(others), **best).apply(x), context.folder)

    def cost(self, size: Size, files: list[str]) -> Cost:
        """Beside the tensor, it holds a sample with its folds, and the candidates' sums of a stand-in."""
        from tensorthaw.granularity.drawing import MAX_EVENTS, MAX_MEASUREMENTS, STAND_IN_BYTES

        if size.sparse:
            return size.a_pass(3 * size.held + 8 * size.of_entries(MAX_EVENTS))
        sample = size.of_entries(MAX_MEASUREMENTS) / size.itemsize
        return size.a_pass(1.5 * size.held + 160 * sample + 8 * min(size.nbytes, STAND_IN_BYTES))


class Cycle(Screening):
    use = "cycle"
    takes: ClassVar = {"of": (TENSOR,)}
    gives = TENSOR
    version = 2

    of: str = Field(description="An input with a mode of times.")
    period: Literal["day", "week", "year"] = "day"

    def sized(self, size: Size) -> Size:
        return dataclasses.replace(size, dims=(), shape=None)

    def cost(self, size: Size, files: list[str]) -> Cost:
        """A block is summed over the phases, given one more mode, and sorted anew."""
        return size.a_pass(7 * size.held)

    def run_on(self, context: Context, screened: Screened) -> Outcome:
        from tensorthaw.jobs.steps.inputs import about

        facts, lines, table = about(self._split(screened.x))
        return Outcome(facts, Section(f"Time by the {self.period}", lines, [table]))

    def load(self, context: Context) -> Tensor:
        return self._split(self.screened(context, context.folder.name))

    def _split(self, x: Tensor) -> Tensor:
        from tensorthaw.granularity.cycles import split_cycle

        return split_cycle(x, self.period)


def _position(mode: str, dims: tuple[str, ...]) -> int:
    """A name comes before a position, since a log without a header has modes called "0" and "1"."""
    positions = {str(k): k % len(dims) for k in range(-len(dims), len(dims))}
    return positions[mode] if mode in positions.keys() - dims else dims.index(one_of("mode", mode, dims))


def _stem(mode: int, last: int) -> str:
    return "windows" if mode == last else f"windows_{mode}"
