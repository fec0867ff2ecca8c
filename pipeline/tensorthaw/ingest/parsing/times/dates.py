"""Days as people write them, and the order of day, month and year that a column has."""

import functools
import re
from collections import Counter
from collections.abc import Sequence
from datetime import date

import numpy as np

from tensorthaw.ingest.parsing.numbers import PossibleReadings
from tensorthaw.ingest.parsing.times.epochs import NAT
from tensorthaw.ingest.parsing.times.years import LEAP_YEAR
from tensorthaw.ingest.readers.opening import quoted

ORDERS = ("dmy", "mdy", "ymd")
_EPOCH = date(1970, 1, 1).toordinal()
_MONTHS = "january february march april may june july august september october november december"
_MONTH_OF = {name[:size]: k for k, name in enumerate(_MONTHS.split(), 1) for size in (3, 4, None)}
_FILLER = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b|\b(of|at)\b")


def day_numbers(days: Sequence[str], order: str | None) -> np.ndarray:
    """Each text's day since 1970, or NAT if it is no date in that order."""
    numbers = [readings(day).get(order) if order else _unambiguous_day(day) for day in days]
    return np.array([NAT if number is None else number for number in numbers], np.int64)


def leap_day_numbers(days: Sequence[str], order: str | None) -> np.ndarray:
    """For each text that is a month and a day with no year, that day of the leap year. NAT for the others."""
    return day_numbers([_with_leap_year(day, order) for day in days], order)


@functools.lru_cache(2**16)
def _with_leap_year(text: str, order: str | None) -> str:
    words = re.findall(r"[a-z]+|\d+", _FILLER.sub(" ", text.lower()))
    if len(words) != 2 or any(word.isdigit() and len(word) > 2 for word in words):
        return ""
    return f"{LEAP_YEAR} {text}" if order == "ymd" and words[0].isdigit() else f"{text} {LEAP_YEAR}"


def _unambiguous_day(text: str) -> int | None:
    """The day, if `text` means it in any order."""
    found = readings(text)
    return found["dmy"] if len(found) == len(ORDERS) and len(set(found.values())) == 1 else None


@functools.lru_cache(2**16)
def readings(text: str) -> dict[str, int]:
    """The day since 1970 that `text` means under each order of day, month and year that makes it a date."""
    text = _FILLER.sub(" ", text.lower()).strip(" ,.")
    if len(text) > 40 or not re.fullmatch(r"[a-z0-9 ,./\-]+", text):
        return {}
    words = re.findall(r"[a-z]+|\d+", text)
    if (plain := _day_of_evident_order(words)) is not None:
        return dict.fromkeys(ORDERS, plain)
    if len(words) != 3 or not all(word.isdigit() for word in words):
        return {}
    days = {order: _day(*(words[order.index(unit)] for unit in "ymd")) for order in ORDERS}
    return {order: day for order, day in days.items() if day is not None}


def _day_of_evident_order(words: list[str]) -> int | None:
    """The day, if a leading year or a month's name gives the order away."""
    shape = "".join(
        "m" if w in _MONTH_OF else w if w.isalpha() else "y" if len(w) == 4 else "n" for w in words
    )
    numbers = [str(_MONTH_OF.get(word, word)) for word in words]
    match shape, numbers:
        case "n", [digits] if len(digits) == 8:
            return _day(digits[:4], digits[4:6], digits[6:])
        case ("ynn" | "ymn", [year, month, day]) | ("nmy" | "nmn", [day, month, year]):
            return _day(year, month, day)
        case "mny" | "mnn", [month, day, year]:
            return _day(year, month, day)
        case ("yn" | "ym", [year, month]) | ("ny" | "my", [month, year]):
            return _day(year, month, "1")
        case ("yqn", [year, _, quarter]) | ("qny", [_, quarter, year]):
            return _day(year, str(3 * int(quarter) - 2), "1")
    return None


def _day(year: str, month: str, day: str) -> int | None:
    if len(year) not in (2, 4) or len(month) > 2 or len(day) > 2:
        return None
    century = 0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000  # as in POSIX
    try:
        return date(century + int(year), int(month), int(day)).toordinal() - _EPOCH
    except ValueError:
        return None


def order_of(days: Counter[str]) -> PossibleReadings:
    """The orders of day, month and year that dates with those counts allow."""
    telling = {day: readings(day) for day in days if readings(day) and _unambiguous_day(day) is None}
    if not telling:
        return PossibleReadings()
    support: Counter[tuple[str, ...]] = Counter()
    for day, found in telling.items():
        support[tuple(found)] += days[day]

    def lead(order: str, other: str) -> int:
        return sum(count for fitting, count in support.items() if order in fitting and other not in fitting)

    # A few slips don't outvote the rest, but a column that mixes two orders has no winner.
    orders = [one for one in ORDERS if not any(lead(other, one) > 10 * lead(one, other) for other in ORDERS)]
    if {"dmy", "ymd"} <= set(orders):
        # The field that takes every value from 1 to 31 is the day, if the other one doesn't.
        first, last = (
            {int(re.findall(r"\d+", day)[at]) for day in telling} >= set(range(1, 32)) for at in (0, -1)
        )
        if first != last:
            orders = [order for order in orders if order != ("ymd" if first else "dmy")]
    differing = [day for day, found in telling.items() if len({found.get(order) for order in orders}) > 1]
    if not differing:
        return PossibleReadings(tuple(orders))
    example = min(differing).strip()
    patterns = " or ".join(f'"{order}" ({_describe_order(order)})' for order in orders)
    mixed = any(lead(one, other) for one in orders for other in orders)
    cause = "the dates are not all in one order" if mixed else "the dates are ambiguous"
    return PossibleReadings(
        tuple(orders),
        f"{cause}: nothing settles which number in {quoted(example)} is the day and which the month or year. "
        f'Set time_format to {patterns}, or to a pattern such as "%d/%m/%Y %H:%M".',
    )


def _describe_order(order: str) -> str:
    return ", ".join({"d": "day", "m": "month", "y": "year"}[unit] for unit in order)
