"""Steps that reshape time: the search for a granularity, and the split of time into a cycle."""

from __future__ import annotations

import dataclasses
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from tensorthaw.errors import ConfigError, one_of
from tensorthaw.formatting import short
from tensorthaw.granularity.options import GranularityOptions
from tensorthaw.jobs.record import Record
from tensorthaw.jobs.settings import Names, as_list
from tensorthaw.jobs.step import LEVELS, TENSOR, Context, Outcome
from tensorthaw.jobs.steps.custom import Function, Quality, Utility
from tensorthaw.jobs.steps.screening import TRAPS, Screening
from tensorthaw.report.sections import Section
from tensorthaw.sizes import Cost, Size

if TYPE_CHECKING:
    from tensorthaw.granularity.levels import Search
    from tensorthaw.monitor.nights import LastWindows
    from tensorthaw.preprocess.checks import Screened
    from tensorthaw.tensor import Tensor

_LABEL_BYTES = 300  # its text, and the tables that match it with another mode's
_LEVEL = ("name", "method", "mode", "rank", "utility", "score", "score_error", "heldout", "cycles", "width")


class Granularity(Screening, GranularityOptions):
    use = "granularity"
    takes: ClassVar = {"of": (TENSOR,)}
    gives = LEVELS
    version = 3

    of: str = Field(description="An input.")
    mode: Names | None = Field(None, description="The mode to cut into windows, or several. Default: time.")
    quality: Quality | None = Field(None, description="heldout, fit, corcondia, or module:function.")
    utilities: Annotated[list[Utility], Field(min_length=1), BeforeValidator(as_list)] | None = Field(
        None, description="IceBreaker's utilities, by name or as module:function."
    )

    @model_validator(mode="after")
    def _check_utilities(self) -> Self:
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
        return dataclasses.replace(size, windowed=True)

    def run(self, context: Context) -> Outcome:
        from tensorthaw.jobs.steps.nights.logs import is_unchanged, mark_of
        from tensorthaw.monitor.nights import has_outgrown

        if carried := self._carry(context):
            return carried
        outcome = super().run(context)
        if state := outcome.facts.get("timeline"):
            state["mark"] = mark = mark_of(context, self.of) if is_unchanged(context, self.of) else None
            if mark and has_outgrown(mark["events"], state["chosen"].get("events", 0)):
                state["chosen"]["events"] = mark["events"]
        return outcome

    def _carry(self, context: Context) -> Outcome | None:
        """The last result up to the log's new end, if a model's update will look for the changes in that."""
        from tensorthaw.jobs.steps.nights.logs import growth_since
        from tensorthaw.monitor.nights import first_tick, has_outgrown
        from tensorthaw.results.models import save_windows
        from tensorthaw.results.searches import save_search

        steps, name = context.results.job.steps, context.folder.name
        modelled = steps[self.of].is_input and any(
            it.use == "cp" and name in it.needs() for it in steps.values()
        )
        if not (modelled and context.previous and (last := _last(context.previous))):
            return None
        end = last.state["first"] + last.search.best.partition.size
        grown = growth_since(context, self.of, last.state.get("mark"), end)
        if not (grown and grown.complete) or has_outgrown(
            grown.mark.events, last.state["chosen"].get("events", 0)
        ):
            return None
        if not (carried := last.carry(grown.x, **self.passed("mode", *TRAPS))):
            return None
        record, best, time = Record.read(context.previous), carried.search.best, grown.x.axes[-1]
        assert record
        start = carried.state["first"] - first_tick(grown.x)
        span = start, start + best.partition.size
        screen = record.facts["screen"] | {"span": None if span == (0, len(time)) else span}
        axis = dataclasses.replace(time, first=carried.state["first"], size=best.partition.size)  # type: ignore[call-arg]
        for table in {"levels.csv", "boundaries.csv"} & record.files.keys():
            shutil.copyfile(context.previous / table, context.folder / table)
        save_search(context.folder, carried.search)
        windows = context.folder / "windows"
        save_windows(
            windows, axis.coarsen(best.partition), carried.totals, best.partition.edges, best.regimes
        )
        state: dict[str, Any] = carried.state | {"mark": dataclasses.asdict(grown.mark), "carried": True}
        facts = record.facts | {
            "windows": {time.name: len(best.partition)},
            "timeline": state,
            "screen": screen,
        }
        text = ["Granularity: the windows go on from the last run's.", state["chosen"]["reason"]]
        return Outcome(facts, Section("The granularity", text, notices=record.section["notices"]))

    def run_on(self, context: Context, screened: Screened) -> Outcome:
        from tensorthaw.granularity.search import search_granularity
        from tensorthaw.monitor.nights import windows_state
        from tensorthaw.report import levels
        from tensorthaw.results.searches import save_search

        x, options = screened.x, self.passed("mode", *TRAPS)
        modes = self._ordered_modes(x) or x.time_mode
        if modes is None:
            return self._skip(x)
        last = _last(context.previous)
        extended = last and last.extend(x, context.seed, **options)
        search = extended or search_granularity(x, mode=modes, seed=context.seed, **options)
        best, rows = search.best, levels.rows(search)
        save_search(context.folder, search)
        blocks = [] if context.fit_only else _save_tables(context.folder, x, search)
        chosen = {name: getattr(best, name) for name in _LEVEL} | levels.diagnostics(best)
        facts = {
            "windows": {x.dims[mode]: len(partition) for mode, partition in best.partitions.items()},
            "rates": best.rates,
            **{name: getattr(search, name) for name in ("reason", "method", "quality", "measure", "cycles")},
            "best": chosen | {"others": list(dict(best.others))},
            "levels": rows,
            "timeline": windows_state(x, search, last if extended else None),
        }
        along = " x ".join(short(x.dims[mode]) for mode in best.partitions)
        paper = self.method == "icebreaker"
        text = [
            f"Granularity: {best.windows} of {along} ({best.name}{' of IceBreaker++' * paper}).",
            search.reason,
        ]
        title = "IceBreaker++" if paper else "The granularity"
        return Outcome(facts, Section(title, text, blocks))

    def _ordered_modes(self, x: Tensor) -> list[int]:
        return [_position(mode, x.dims) for mode in self.mode or ()]

    def _skip(self, x: Tensor) -> Outcome:
        """The outcome for a tensor without time, whose neighbouring slices may have nothing in common."""
        reason = "No mode is known to be time"
        if ordered := [short(axis.name) for axis in x.axes if axis.ordered and len(axis) > 1]:
            reason += (
                f". If the order of a mode means something, name it with mode (--mode): {', '.join(ordered)}"
            )
        if self.method != "auto" or self.given("widths", "width", "min_width", "gaps"):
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
        from tensorthaw.analysis.modelling import AtLevel
        from tensorthaw.results.searches import read_search

        x = self.screened(context, context.folder.name)
        if context.results.record(context.folder.name).facts["best"] is None:
            return x
        search = read_search(context.folder)
        by_hand = self.method != "auto" or self.given("quality", "width", "widths")
        asked = bool(by_hand) or search.best.mode != x.time_mode
        screen = self.screen(context, context.folder.name)
        return AtLevel(x, search, asked, (screen,), auto_cycle=self.cycle in (None, ["auto"]))

    def cost(self, size: Size, files: list[str]) -> Cost:
        """Beside the tensor, it holds a sample of the events, or the measurements' means in some windows."""
        from tensorthaw.configuration import limits

        sample = size.of_entries(limits().search_entries)
        task = (3 if size.small or not size.sparse else 4) * size.held
        client = (
            8 * sample if size.sparse else 200 * sample / size.itemsize
        ) + _LABEL_BYTES * size.label_rows
        return size.a_pass(task, client)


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
        from tensorthaw.jobs.steps.sources.events import about

        facts, lines, table = about(self._split(screened.x))
        return Outcome(facts, Section(f"Time by the {self.period}", lines, [table]))

    def load(self, context: Context) -> Tensor:
        return self._split(self.screened(context, context.folder.name))

    def _split(self, x: Tensor) -> Tensor:
        from tensorthaw.granularity.cycles import split_cycle

        return split_cycle(x, self.period)


def _save_tables(folder: Path, x: Tensor, search: Search) -> list[Any]:
    """Write the levels, the boundaries and the windows, and give the report's figures of them."""
    from tensorthaw.preprocess.totals import window_totals
    from tensorthaw.report import levels
    from tensorthaw.report.charts.series import columns
    from tensorthaw.report.tables import write_rows
    from tensorthaw.results.models import save_windows

    write_rows(folder / "levels.csv", levels.rows(search))
    if changes := levels.changes(x, search):
        write_rows(folder / "boundaries.csv", changes)
    best, activity = search.best, []
    for mode, partition in best.partitions.items():
        axis, own = x.axes[mode], mode == best.mode
        totals = window_totals(x, mode, partition, columns(axis))
        stem = folder / ("windows" if own else f"windows_{mode}")
        save_windows(stem, axis.coarsen(partition), totals[0], partition.edges, best.regimes * own)
        activity.append(levels.activity(axis, partition, totals[1]))
    return [*activity, *levels.plots(search), *levels.tables(search), *levels.largest(changes)]


def _position(mode: str, dims: tuple[str, ...]) -> int:
    """A name comes before a position, since a log without a header has modes called "0" and "1"."""
    positions = {str(k): k % len(dims) for k in range(-len(dims), len(dims))}
    return positions[mode] if mode in positions.keys() - dims else dims.index(one_of("mode", mode, dims))


def _last(previous: Path | None) -> LastWindows | None:
    """The step's last result, if its windows can go on."""
    from tensorthaw.monitor.nights import LastWindows
    from tensorthaw.results.models import read_windows
    from tensorthaw.results.searches import read_search

    record = previous and Record.read(previous)
    if not (previous and record and (state := record.facts.get("timeline"))):
        return None
    return LastWindows(read_search(previous), read_windows(previous / "windows", "total"), state)
