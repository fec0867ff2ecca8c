"""What the steps that look for structure share: they first deal with the traps in their tensor."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from pydantic import Field

from tensorthaw.errors import ConfigError
from tensorthaw.jobs.step import TENSOR, Context, Outcome, Step

if TYPE_CHECKING:
    from tensorthaw.preprocess.checks import Screened
    from tensorthaw.preprocess.pooling import Heavy
    from tensorthaw.preprocess.screening import Screen
    from tensorthaw.tensor import Tensor

TRAPS = ("trim_dates", "align_modes", "drop_diagonal", "cap_cells")


class Screening(Step):
    of: str
    trim_dates: bool = Field(True, description="Leave out a few dates that lie far from the rest.")
    align_modes: bool = Field(True, description="Give two modes of the same things one list of labels.")
    drop_diagonal: bool = Field(True, description="Leave out self-links if they hold most of the norm.")
    cap_cells: bool = Field(
        True, description="Cap giant cells, and raise a few negative counts or amounts to 0."
    )

    def run(self, context: Context) -> Outcome:
        from tensorthaw.preprocess.checks import screen

        screened = screen(self.pooled(context)[0], **self._wanted(context))
        outcome = self.run_on(context, screened)
        notices = [
            f"{trap} To turn this off, set {trap.setting} to false (--no-{trap.setting.replace('_', '-')})."
            for trap in screened.traps
        ]
        facts = {"traps": list(map(asdict, screened.traps)), "screen": asdict(screened.screen)}
        return Outcome(outcome.facts | facts, replace(outcome.section, notices=notices))

    def run_on(self, context: Context, screened: Screened) -> Outcome:
        raise NotImplementedError

    def screened(self, context: Context, name: str) -> Tensor:
        """The tensor that this step, whose name is `name`, worked on when it ran."""
        return self.screen(context, name).apply(self.pooled(context)[0])

    def pooled(self, context: Context) -> tuple[Tensor, Heavy]:
        """The tensor that it takes, and the heavy labels of the modes whose rare ones it pools."""
        from tensorthaw.preprocess.pooling import pool_rare

        x = context.results.tensor(self.of)
        if self.gives == TENSOR or context.results.job.steps[self.of].gives != TENSOR:
            return x, {}
        x = x if x.sparse else context.results.resident(self.of)  # a night reads only the end of a log
        return pool_rare(x, self._ordered_modes(x))

    def _ordered_modes(self, x: Tensor) -> list[int]:
        """Those that the step is told are ordered."""
        return []

    def screen(self, context: Context, name: str) -> Screen:
        from tensorthaw.preprocess.screening import Screen

        return Screen(**context.results.record(name).facts["screen"])

    def _wanted(self, context: Context) -> dict[str, Any]:
        """After a step that has screened, only a giant cell can be new: windows add cells up."""
        wanted, name = self.given(*TRAPS), self.of
        while isinstance(before := context.results.job.steps[name], Screening):
            for trap in context.results.record(name).facts["traps"]:
                if not getattr(self, trap["setting"]):
                    raise ConfigError(
                        f'{trap["setting"]} is false here, but "{name}" has already dealt with that. '
                        "Set it to false there."
                    )
            wanted = dict.fromkeys(TRAPS, False) | {"cap_cells": wanted["cap_cells"] and before.cap_cells}
            name = before.of
        return wanted
