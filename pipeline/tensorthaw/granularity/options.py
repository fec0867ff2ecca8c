"""The options of the search for a granularity, for Python, job files and flags alike."""

from __future__ import annotations

from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tensorthaw.errors import ConfigError, one_of
from tensorthaw.options import Amount, Count, Iterations, Names, Options, Rank, Repeats

CYCLES = ("day", "week", "year")
OF_THE_PAPER = ("utilities", "restarts", "max_iter", "tol", "drop", "threshold", "energy", "hidden")
_METHODS_OF = dict.fromkeys(OF_THE_PAPER, ("icebreaker",)) | {
    "widths": ("fixed", "auto"),
    "width": ("fixed", "auto"),
    "min_width": ("auto", "changepoints", "fixed"),
    "max_windows": ("auto", "changepoints", "fixed"),
}


def _duration_as_text(width: Any) -> Any:
    if isinstance(width, timedelta) and width > timedelta(0):
        from tensorthaw.resolution import Resolution

        return str(Resolution.of_nanoseconds(1000 * (width // timedelta(microseconds=1))))
    return width


def _check_width(width: str) -> str:
    from tensorthaw.resolution import Resolution

    if not width.strip().lstrip("-").isdecimal():
        Resolution.parse(width)
    elif int(width) < 1:
        raise ConfigError(f"A width is {width}, but must be at least 1.")
    return width


def _check_cycles(cycles: list[str]) -> list[str]:
    for cycle in cycles:
        one_of("cycle", cycle, (*CYCLES, "auto", "none") if len(cycles) == 1 else CYCLES)
    return cycles


def _as_pairs(gaps: Any) -> Any:
    """Each gap is a pair, or text such as "2024-03-01/2024-03-08". One gap needs no list around it."""
    gaps = [gaps] if isinstance(gaps, str) else gaps
    if not isinstance(gaps, list | tuple):
        return gaps
    pairs = [gap.split("/") if isinstance(gap, str) and gap.count("/") == 1 else gap for gap in gaps]
    pairs = pairs if not pairs or any(isinstance(gap, list | tuple) for gap in pairs) else [pairs]
    if not all(isinstance(gap, list | tuple) and len(gap) == 2 for gap in pairs):
        raise ConfigError('Each of gaps needs a start and an end, such as ["2024-03-01", "2024-03-08"].')
    return ["/".join(map(str, gap)) for gap in pairs]


Width = Annotated[str, BeforeValidator(_duration_as_text), AfterValidator(_check_width)]
Share = Annotated[Amount, Field(gt=0, le=1)]


class GranularityOptions(Options):
    method: Literal["auto", "icebreaker", "changepoints", "fixed"] = Field(
        "auto", description="Where the candidates come from."
    )
    cycle: Annotated[Names, AfterValidator(_check_cycles)] | None = Field(
        None, description="The model's cycles: day, week, year, several of them, or none. Default: auto."
    )
    width: Width | None = Field(None, description="Windows of this one width, such as 1w or 24 (slices).")
    min_width: Width | None = Field(None, description="No window is shorter than this.")
    max_windows: Count | None = Field(None, description="There are at most so many windows.")
    gaps: Annotated[list[str], BeforeValidator(_as_pairs)] | None = Field(
        None, description="Periods when nothing was collected, each as START/END."
    )
    widths: Names | None = Field(None, description="The fixed widths to compare. Default: a ladder.")
    rank: Rank | None = Field(None, description="Of the model behind each level's fit and CORCONDIA.")
    restarts: Repeats | None = None
    max_iter: Iterations | None = None
    tol: Amount | None = None
    drop: Amount | None = None
    threshold: Amount | None = None
    energy: Share | None = None
    hidden: Share | None = None

    @model_validator(mode="after")
    def _check_method(self) -> Self:
        for name in _METHODS_OF:
            if getattr(self, name, None) is not None:
                check_method(name, self.method)
        if self.width and self.widths:
            raise ConfigError("Give width, to set the windows, or widths, to compare several, but not both.")
        for width in self.widths or ():
            _check_width(width)
        return self


def check_method(option: str, method: str) -> None:
    """Refuse an option that `method` has no use for."""
    methods = _METHODS_OF.get(option, ("icebreaker",))
    if method not in methods:
        *others, last = (f'"{each}"' for each in methods)
        listed = f"methods {', '.join(others)} and {last}" if others else f"method {last}"
        raise ConfigError(f'{option} is for the {listed}, not "{method}".')
