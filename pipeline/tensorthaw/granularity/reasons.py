"""Why a level was chosen, in plain words."""

from __future__ import annotations

from collections.abc import Sequence

from tensorthaw.granularity.levels import Level

_FAMILIAR = {"1h": "hour", "1d": "day", "1w": "week"}


def _format_loss(value: float, beside: Sequence[Level]) -> str:
    """A held-out loss, with enough figures to tell the levels apart."""
    losses = list(map(_loss, beside))
    spread = (max(losses) - min(losses)) / (max(map(abs, losses)) or 1)
    return f"{value:#.{4 if spread > 0.01 else 6}g}".rstrip(".")


def by_heldout(chosen: Level, levels: Sequence[Level], measure: str) -> str:
    text = _of_cycles(chosen.cycles) + _describe(chosen)
    text += f" (held-out {measure}: {_format_loss(_loss(chosen), levels)}"
    if chosen.cells > 1 and levels[-1].cells == 1:
        text += f", against {_format_loss(_loss(levels[-1]), levels)} with one window"
    if len(levels) == 1 or chosen.cells == 1:
        return f"{text})."
    if chosen is min([chosen, *levels], key=_loss):
        return f"{text}). Of {len(levels):,} levels, that predicts hidden stretches of time best."
    return (
        f"{text}). No other of the {len(levels):,} levels predicts hidden stretches of time clearly better."
    )


def _loss(level: Level) -> float:
    return level.heldout or 0.0


def _describe(level: Level) -> str:
    if level.cells == 1:
        return "One window: nothing finer predicts hidden stretches of time clearly better"
    if count := len(level.boundaries):
        regimes = len(set(level.regimes))
        shared = f" in {regimes:,} regimes" * (0 < regimes < len(level.partition) and not level.others)
        return f"The data changes at {count:,} point{'s' * (count > 1)}, giving {level.windows}{shared}"
    if level.method == "fixed":
        width = f"one {_FAMILIAR[level.name]}" if level.name in _FAMILIAR else level.name
        return f"A fixed width of {width} gives {level.windows}"
    return f'IceBreaker\'s "{level.name}" gives {level.windows}'


def by_quality(chosen: Level, levels: Sequence[Level], quality: str) -> str:
    return (
        f'Of {len(levels):,} levels, "{chosen.name}" ({chosen.windows}) has the highest {quality}, '
        f"{chosen.score:.4g}."
    )


def of_doubt(doubt: str, chosen: Level) -> str:
    return f"{doubt}, so the coarsest level stands: {chosen.windows}."


def _of_cycles(cycles: Sequence[str]) -> str:
    names = [{"day": "a daily", "week": "a weekly", "year": "a yearly"}[cycle] for cycle in cycles]
    return f"Time has {_join(names)} cycle. " if names else ""


def _join(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
