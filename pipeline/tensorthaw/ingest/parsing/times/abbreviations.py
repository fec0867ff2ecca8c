"""What the abbreviation of a time zone, such as EDT, stands for. The time zone database says."""

import functools
from datetime import UTC, datetime, timedelta
from zoneinfo import available_timezones

from tensorthaw.resolution import zone

# Manila and Havana have these too, but RFC 5322 gives them to North America.
_STANDARD = {"PST": "America/Los_Angeles", "CDT": "America/Chicago"}
_FAMILIAR = ("America/Chicago", "Asia/Shanghai", "Asia/Kolkata", "Europe/Dublin")  # named first in a message


def meanings(abbreviation: str, year: int, timezone: str | None) -> dict[int, str]:
    """Its offsets from UTC in that year, in seconds, each with a zone. What `timezone` means comes first."""
    for preferred in filter(None, (timezone, _STANDARD.get(abbreviation))):
        if found := _in_use(year, preferred).get(abbreviation):
            return found
    return _in_use(year, None).get(abbreviation, {})


@functools.lru_cache(2**10)
def _in_use(year: int, timezone: str | None) -> dict[str, dict[int, str]]:
    found: dict[str, dict[int, str]] = {}
    for name in [timezone] if timezone else _zones():
        clock = zone(name)
        for month in range(1, 13):
            moment = datetime(year, month, 15, tzinfo=UTC).astimezone(clock)
            offset = int((moment.utcoffset() or timedelta()).total_seconds())
            found.setdefault((moment.tzname() or "").upper(), {}).setdefault(offset, name)
    return found


@functools.cache
def _zones() -> list[str]:
    return [*_FAMILIAR, *sorted(name for name in available_timezones() if "/" in name)]
