"""Where the marks of a chart go, in hundredths of its width and height, so that it fits any screen."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tensorthaw.formatting import number


def outline(values: Sequence[float | None]) -> str:
    """An SVG path of columns that stand on zero, a unit wide each and 100 high in all."""
    heights = [0.0, *(value or 0.0 for value in values)]
    top, bottom = max(heights), min(heights)
    zero, *rest = (round(100 * (top - height) / ((top - bottom) or 1)) for height in heights)
    return f"M0 {zero}{''.join(f'V{y}h1' for y in rest)}V{zero}z" if top != bottom else ""


def widths(values: Sequence[float | None], full: float | None) -> list[float]:
    """Each bar's length, in hundredths of `full` or else of the longest."""
    lengths = [abs(value or 0.0) for value in values]
    return [round(100 * length / (full or max(lengths) or 1), 1) for length in lengths]


@dataclass(frozen=True)
class Scale:
    """Calling it places a value. `low` and `high` are the ends, on a `log` scale as powers of ten."""

    low: float
    high: float
    log: bool = False
    upward: bool = False

    @classmethod
    def around(cls, values: Sequence[float], log: bool = False, upward: bool = False) -> Scale:
        low, high = (math.log10(end) if log else end for end in (min(values), max(values)))
        margin = (
            (0.18 if upward else 0.04) * (high - low) if high - low > 1e-9 * abs(high) else abs(high) / 2 or 1
        )
        return cls(low - margin, high + margin, log, upward)

    def __call__(self, value: float) -> str:
        share = ((math.log10(value) if self.log else value) - self.low) / (self.high - self.low)
        return f"{100 * (1 - share if self.upward else share):.1f}%"

    def anchor(self, value: float) -> str:
        return anchor(float(self(value)[:-1]) / 100)

    def ticks(self) -> list[tuple[str, str]]:
        """Round values, with their places. Across the chart they are whole."""
        low, high = self.low, self.high
        if powers := self.log and high - low > 1.3:
            step = float(math.ceil((high - low) / 5))
        else:
            low, high = (10**low, 10**high) if self.log else (low, high)
            unit = 10.0 ** math.floor(math.log10((high - low) / 6))
            step = next(unit * it for it in (1, 2, 5, 10) if unit * it >= (high - low) / 6)
            step = step if self.upward else max(step, 1)
        values = [k * step for k in range(math.ceil(low / step), math.floor(high / step) + 1)]
        values = [10**value for value in values] if powers else values
        return [(self(it), number(it) if abs(it) >= 1e3 and step >= 1 else f"{it:.7g}") for it in values]


def anchor(place: float) -> str:
    """How a label at that share of the width lies, so that it stays inside the chart."""
    return "start" if place < 0.1 else "end" if place > 0.9 else "middle"


def scales(plot: Mapping[str, Any]) -> tuple[Scale, Scale]:
    points = [point for series in plot["series"] for point in series["points"]]
    heights = [it for point in points for it in (point["y"], *(point["interval"] or ())) if it is not None]
    return Scale.around([it["x"] for it in points] or [1], plot["log"]), Scale.around(
        heights or [0], upward=True
    )
