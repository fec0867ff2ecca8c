"""The errors that users can act on, each with the command line's exit code."""

import difflib
import numbers
from collections.abc import Collection

MAX_REPEATS = 10_000
"""The limit on restarts, replicates and every other count of repeated work."""
MAX_ITERATIONS = 10**9
"""The limit on `max_iter`, which is only a ceiling for work that stops by itself."""


class TensorthawError(Exception):
    """The base of every error that tensorthaw raises on purpose.

    Attributes
    ----------
    exit_code : int
        What the command line exits with.

    Examples
    --------
    >>> try:
    ...     tt.Partition([3, 1])
    ... except tt.TensorthawError as error:
    ...     type(error).__name__, error.exit_code
    ('ConfigError', 2)
    """

    exit_code = 1


class ConfigError(TensorthawError, ValueError):
    """An argument, option or job file is wrong."""

    exit_code = 2


class DataError(TensorthawError, ValueError):
    """The data can't be read, or can't support what was asked of it."""

    exit_code = 3


class BudgetError(TensorthawError):
    """The work would need more memory or more bytes read than it may use."""

    exit_code = 3


class RetryableError(TensorthawError):
    """The same call may succeed later."""

    exit_code = 75


def suggestion(word: object, choices: Collection[str]) -> str:
    """A sentence with the choice nearest to a mistyped word, or nothing if none is near."""
    nearest = difflib.get_close_matches(str(word), choices, n=1)
    return f' Did you mean "{nearest[0]}"?' if nearest else ""


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    """`value`, if it is among `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ConfigError(
            f"{name} is {value!r}, but must be one of: {', '.join(choices)}.{suggestion(value, choices)}"
        )
    return value


def whole_number(name: str, value: object, least: int = 1, most: int | None = None) -> int:
    """`value`, if it is an integer from `least` to `most`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ConfigError(f"{name} is {value!r}, but must be a whole number of at least {least}.")
    if most is not None and int(value) > most:
        raise ConfigError(f"{name} is {int(value):,}, but the limit is {most:,}.")
    return int(value)
