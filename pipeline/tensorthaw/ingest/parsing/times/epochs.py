"""Times that are numbers: epochs, spreadsheet serials, run-together dates and plain offsets from zero."""

from collections import Counter
from datetime import datetime
from typing import Any

import numpy as np

from tensorthaw.ingest.parsing.numbers import PossibleReadings

NAT = np.iinfo(np.int64).min
_DAY = 86_400 * 10**9
_NANOSECONDS = {
    "epoch_s": 10**9,
    "epoch_ms": 10**6,
    "epoch_us": 10**3,
    "epoch_ns": 1,
    "offset": 10**9,
    "excel": _DAY,
}
KINDS = (*_NANOSECONDS, "compact")
_EXCEL_EPOCH = 25_569
# From 1973 to 2286 an epoch's size gives away its unit. Sizes in between could be anything.
_SIZES = ("offset", "epoch_s", None, "epoch_ms", None, "epoch_us", None, "epoch_ns")
_BOUNDS = np.array([10**power for power in (8, 10, 11, 13, 14, 16, 17)])
_MEANINGS = {
    "offset": "a count from zero",
    "excel": "a spreadsheet's days",
    "compact": "such as 202001 or 20200131",
}
# Dates run together with a short year, or with the year last, by their number of digits.
_PATTERNS = {
    6: ("%y%m%d", "%d%m%y", "%m%d%y"),
    8: ("%d%m%Y", "%m%d%Y"),
    10: ("%y%m%d%H%M",),
    12: ("%y%m%d%H%M%S",),
}
_EPOCH_OF_2030 = 19 * 10**8
_SAMPLED = 32


def count(numbers: np.ndarray) -> Counter[str]:
    """What some finite numbers say about their kind."""
    if not len(numbers):
        return Counter()
    all_numbers = len(numbers)
    if _of_one_size(numbers):
        votes = Counter({f"size {_sizes(numbers[0])}": len(numbers)})
    else:
        # 0 and small negative numbers often stand for "unknown", so they have no vote.
        numbers = numbers[(numbers > 0) | (numbers <= -_BOUNDS[0])]
        votes = Counter({f"size {size}": n for size, n in enumerate(np.bincount(_sizes(numbers)).tolist())})
    votes["numbers"], votes["voting"] = all_numbers, len(numbers)
    if small := votes["size 0"]:
        few = 2 * small < len(numbers)
        votes["varied"] = len(np.unique(numbers[np.abs(numbers) < _BOUNDS[0]])) - 1 if few else small
        votes["excel"] = int(np.count_nonzero((numbers >= _EXCEL_EPOCH) & (numbers < 60_000)))
    sample = numbers[:: len(numbers) // _SAMPLED + 1]
    if np.any(_compact(sample) != NAT):
        votes["compact"] = int(np.sum(_compact(numbers) != NAT))
    for pattern, found in Counter(each for number in sample.tolist() for each in _patterns(number)).items():
        votes[pattern] = found * len(numbers) // len(sample)
    if len(np.unique(sample // 10**4)) < 3 and sample.max(initial=0) < _EPOCH_OF_2030:
        del votes[_PATTERNS[10][0]]  # a few epochs in seconds may fit it by chance
    return votes


def _patterns(number: float) -> list[str]:
    """Those under which the number is a date. It may have lost a leading zero."""
    digits = str(int(number)) if number == int(number) else ""
    digits = digits.zfill(len(digits) + len(digits) % 2)
    return [pattern for pattern in _PATTERNS.get(len(digits), ()) if _is_date(digits, pattern)]


def _is_date(digits: str, pattern: str) -> bool:
    try:
        return 1900 <= datetime.strptime(digits, pattern).year <= 2100
    except ValueError:
        return False


def kind_of(votes: Counter[str]) -> PossibleReadings:
    """The kinds of time that numbers with those votes can be."""
    sizes = np.array([votes[f"size {size}"] for size in range(len(_SIZES))])
    # Offsets may grow as large as epochs, but first take many small values. A stand-in takes one.
    kind = "offset" if 100 * votes["varied"] >= sizes.sum() else _SIZES[sizes.argmax()]
    usual = [name for name, count in votes.items() if count > 0.9 * votes["voting"]]
    dates = next((name for name in ("compact", "excel") if name in usual), None)
    if patterns := [pattern for some in _PATTERNS.values() for pattern in some if pattern in usual]:
        return _ambiguity(tuple(filter(None, (dates, kind))) or KINDS, patterns)
    if dates == "compact" and kind != "epoch_s":
        return PossibleReadings((dates, "offset"))
    if kind and not dates:
        return PossibleReadings((kind,))
    return _ambiguity((kind, dates) if kind and dates else KINDS, [])


def _ambiguity(possible: tuple[str, ...], patterns: list[str]) -> PossibleReadings:
    meant = [f'"{name}" ({_MEANINGS.get(name, "since 1970")})' for name in possible]
    choices = " or ".join([*(f'"{pattern}"' for pattern in patterns), *meant])
    return PossibleReadings(
        possible, f"the numbers could be times of several kinds. Set time_format to {choices}."
    )


def instants(numbers: np.ndarray, kind: str, unit: int, guessed: bool) -> np.ndarray:
    """The numbers as counts of `unit` nanoseconds since 1970, or since zero, with NAT where they are none."""
    if kind == "compact":
        return instants_of(_compact(numbers), 10**9, unit)
    if kind == "excel":  # a serial's last digits are noise
        return instants_of(np.rint((numbers - _EXCEL_EPOCH) * 86_400_000), 10**6, unit)
    times = instants_of(numbers, _NANOSECONDS[kind], unit)
    if guessed and kind != "offset" and not (_of_one_size(numbers) and _SIZES[_sizes(numbers[0])] == kind):
        # -999, or seconds among milliseconds, would land near 1970, and the reverse in the year 50,000.
        times = np.where(_sizes(numbers) == _SIZES.index(kind), times, NAT)
    return times


def instants_of(numbers: np.ndarray, nanoseconds: int, unit: int) -> np.ndarray:
    """Counts of `nanoseconds` as counts of `unit`, with NAT for NaN, NAT and what int64 can't hold."""
    if nanoseconds == unit and numbers.dtype.kind == "i":
        return numbers
    limit = min(2**63 - 1, (2**63 - 1) * unit // nanoseconds - 1)
    if not -limit <= numbers.min(initial=0) <= numbers.max(initial=0) < limit:
        valid = (numbers >= -limit) & (numbers < limit)
        return np.where(valid, instants_of(np.where(valid, numbers, 0), nanoseconds, unit), NAT)
    whole = numbers if numbers.dtype.kind == "i" else np.floor(numbers).astype(np.int64)
    times = whole * (nanoseconds // unit) if nanoseconds >= unit else whole // (unit // nanoseconds)
    if numbers.dtype.kind == "f" and nanoseconds > 1000:
        # Past the microsecond, an epoch in a float holds only rounding.
        times += np.rint((numbers - whole) * (nanoseconds // 1000)).astype(np.int64) * (1000 // unit)
    return times


def _of_one_size(numbers: np.ndarray) -> bool:
    return bool((least := numbers.min()) > 0 and _sizes(least) == _sizes(numbers.max()))


def _sizes(numbers: Any) -> Any:
    return np.searchsorted(_BOUNDS, np.abs(numbers), side="right")


def _compact(numbers: np.ndarray) -> np.ndarray:
    """The seconds since 1970 of 2020, 202001, 20200131 and so on up to 20200131235959, or NAT."""
    digits = np.where((numbers > 0) & (numbers < 10**14) & (numbers == np.floor(numbers)), numbers, 0)
    digits = digits.astype(np.int64)
    earliest = np.where(digits < 10**4, 1500, 1900)
    for below, padding in ((10**4, 1), (10**6, 1), (10**8, 0), (10**10, 0), (10**12, 0)):
        digits = np.where(digits < below, 100 * digits + padding, digits)
    year = digits // 10**10
    month, day, hour, minute, second = (digits // 100**place % 100 for place in range(4, -1, -1))
    first = (12 * (year - 1970) + month - 1).astype("M8[M]")
    days = first.astype("M8[D]") + (day - 1).astype("m8[D]")
    valid = (
        (year >= earliest) & (year <= 2100) & (month >= 1) & (month <= 12) & (days.astype("M8[M]") == first)
    )
    valid &= (hour < 24) & (minute < 60) & (second < 60)
    return np.where(valid, 86_400 * days.view(np.int64) + 3600 * hour + 60 * minute + second, NAT)
