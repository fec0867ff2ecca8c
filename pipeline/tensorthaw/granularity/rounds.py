"""IceBreaker++: rounds of passes, each on the tensor that the last round made."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypedDict, TypeVar

import numpy as np

from tensorthaw import engine
from tensorthaw.decompose.corcondia import corcondia
from tensorthaw.decompose.cp.fit import checked_rank, cp
from tensorthaw.errors import MAX_ITERATIONS, MAX_REPEATS, BudgetError, ConfigError, DataError, whole_number
from tensorthaw.granularity.icebreaker.parallel import passes
from tensorthaw.granularity.icebreaker.utilities import PAPER, Rules, Utility, check_range, name_of
from tensorthaw.granularity.levels import Diagnostics, Level, Search
from tensorthaw.granularity.modes import ordered_mode
from tensorthaw.partition import Partition
from tensorthaw.preprocess.values import value_scale
from tensorthaw.selection import autoten
from tensorthaw.tensor import Tensor

T = TypeVar("T")

_SAME_FIT = 1e-9
_AUTOTEN_ITERATIONS = 200  # on data without structure, Poisson fits creep on for thousands


class IceBreakerKeywords(TypedDict, total=False):
    """The options that `search_granularity` passes on."""

    utilities: Utility | Sequence[Utility]
    threshold: float
    energy: float
    hidden: float
    limit: float | None
    drop: float
    restarts: int
    max_iter: int
    tol: float


def icebreaker_search(
    x: Tensor,
    scored: bool = True,
    *,
    mode: int | str | None = None,
    rank: int = 5,
    utilities: Utility | Sequence[Utility] = PAPER,
    restarts: int = 10,
    max_iter: int = 1000,
    tol: float = 1e-7,
    drop: float = 20.0,
    threshold: float = Rules.threshold,
    energy: float = Rules.energy,
    hidden: float = Rules.hidden,
    seed: int = 0,
    limit: float | None = None,
) -> Search:
    """The paper's search. Each round keeps the utility whose windows a CP model of `rank` fits best.

    A level's `score` is the CORCONDIA at which AutoTen settles, among ranks up to `rank`. The level chosen
    is the one before the score's largest fall, if that is over `drop` points, and else the highest.
    A caller with a measure of its own can have the levels not `scored`.
    """
    chosen, rules = _check_utilities(utilities), Rules(threshold, energy, hidden, seed, limit)
    check_range("drop", drop, 0)
    whole_number("restarts", restarts, most=MAX_REPEATS)
    whole_number("max_iter", max_iter, most=MAX_ITERATIONS)
    rank, mode, x = checked_rank("rank", rank), ordered_mode(x, mode), x.resident()
    if not x.nnz:
        raise DataError("The tensor holds only zeros, so no granularity is better than another.")
    if not any(map(callable, chosen)):
        x = value_scale(x).apply(x).resident()
    fitting = {"rank": rank, "restarts": restarts, "max_iter": max_iter, "tol": tol, "seed": seed}
    fitted: dict[Partition, tuple[float, float]] = {}
    levels: list[Level] = []
    skipped: dict[str, list[int]] = {}
    while not levels or len(levels[-1].partition) > 1:
        number, last = len(levels) + 1, levels[-1].partition if levels else None
        label = f"IceBreaker++ round {number}"
        [(candidates, refused)] = engine.map(
            _run_round, [last], x, mode, chosen, rules, label, label=label, keep=[BudgetError], where="inline"
        )
        for name in refused:
            skipped.setdefault(name, []).append(number)
        if not candidates and not levels:
            raise next(iter(refused.values()))
        new = [partition for partition in candidates if partition not in fitted]
        fitted.update(zip(new, _map_fits(f"{label}: fits", _fit, new, x, mode, fitting), strict=True))
        best = max((fitted[partition][0] for partition in candidates), default=0.0)
        winner = next((each for each in candidates if fitted[each][0] >= best - _SAME_FIT), last)
        if winner is None or winner == last:
            break
        name = f"level {number}"
        levels.append(
            Level(name, "icebreaker", winner, mode, rank, Diagnostics(*fitted[winner]), candidates[winner])
        )
        if len(winner) == x.shape[mode]:
            break
    scores = _map_fits("IceBreaker++: AutoTen", _score, levels, x, seed) if scored else [0.0] * len(levels)
    levels = [replace(level, score=score) for level, score in zip(levels, scores, strict=True)]
    at, reason = pick(scores, drop)
    for name, numbers in skipped.items():
        rounds = f"round{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}"
        reason += (
            f' The "{name}" utility was left out of {rounds}, where its windows grew too large to measure.'
        )
    return Search(tuple(levels), levels[at], reason, "icebreaker", "corcondia")


def pick(scores: Sequence[float], drop: float) -> tuple[int, str]:
    """The position of the level that the paper's rule takes, and why."""
    if len(scores) == 1:
        return 0, "IceBreaker++ stopped after one round, so there is one level."
    falls = -np.diff(scores)
    if falls.max() > drop:
        at = int(falls.argmax())
        return at, (
            f"Level {at + 1} is the last before CORCONDIA's largest fall, "
            f"from {scores[at]:.0f} to {scores[at + 1]:.0f}."
        )
    at = int(np.argmax(scores))
    return at, (
        f"CORCONDIA never falls by more than {drop:g} points, and is highest, at {scores[at]:.0f}, "
        f"on level {at + 1}."
    )


def fit_and_consistency(x: Tensor, **fitting: Any) -> tuple[float, float]:
    """Of a least-squares model."""
    model = cp(x, **fitting)
    return model.fit, corcondia(x, model)


def _check_utilities(utilities: Utility | Sequence[Utility]) -> list[Utility]:
    chosen = [utilities] if isinstance(utilities, str) or callable(utilities) else list(utilities)
    if not [name_of(utility) for utility in chosen]:
        raise ConfigError(f"utilities is empty. Give at least one, such as {', '.join(PAPER)}.")
    return chosen


def _map_fits(
    label: str, function: Callable[..., T], items: Sequence[Any], x: Tensor, *shared: Any
) -> list[T]:
    """As tasks side by side; or for a large tensor one by one, each free to spread over the cluster."""
    return engine.map(
        function, items, x, *shared, label=label, keep=(), where="anywhere" if x.small else "inline"
    )


def _run_round(
    last: Partition | None, x: Tensor, mode: int, utilities: list[Utility], rules: Rules, label: str
) -> tuple[dict[Partition, str], dict[str, BudgetError]]:
    """The partitions of x's slices after one more pass, each with its first utility, and the refusals."""
    current = x if last is None else x.coarsen(last, mode)
    results = passes(current, mode, utilities, rules, label)
    candidates: dict[Partition, str] = {}
    refused = {}
    for name, result in zip(map(name_of, utilities), results, strict=True):
        if isinstance(result, BudgetError):
            refused[name] = result
        else:
            candidates.setdefault(result.partition if last is None else last.then(result.partition), name)
    return candidates, refused


def _fit(partition: Partition, x: Tensor, mode: int, fitting: dict[str, Any]) -> tuple[float, float]:
    return fit_and_consistency(x.coarsen(partition, mode), **fitting)


def _score(level: Level, x: Tensor, seed: int) -> float:
    tried = autoten.autoten(level.apply(x), level.rank, seed=seed, repeats=1, max_iter=_AUTOTEN_ITERATIONS)
    found = autoten.pick(tried.scores)  # by CORCONDIA alone, as in the paper
    # AutoTen falls back on rank 1, whose CORCONDIA is always 100, where no other rank is consistent.
    return float(found.corcondia) if found.rank > 1 else 0.0
