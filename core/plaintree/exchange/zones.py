"""A time zone as a list of clock changes, for a database that knows no zones."""

from bisect import bisect_left
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from plaintree.table.dates import DAY

FIRST_YEAR, END_YEAR = 1840, 2100
"""No zone changed its clocks before the first. Summer time has no last year, so the list must stop somewhere."""
START, END = (int(datetime(year, 1, 1, tzinfo=UTC).timestamp()) for year in (FIRST_YEAR, END_YEAR))
YEAR = 366 * DAY


class Change(NamedTuple):
    at: int
    """Seconds from 1970 in UTC."""
    before: int
    after: int
    """Seconds by which the clocks are ahead of UTC."""


def offset_at(zone: str, moment: int) -> int:
    return int(datetime.fromtimestamp(moment, ZoneInfo(zone)).replace(tzinfo=UTC).timestamp()) - moment


@lru_cache(maxsize=16)
def changes(zone: str) -> list[Change]:
    """`zoneinfo` does not list them, so they are sought day by day."""
    found, before = [], offset_at(zone, START)
    for day in range(START, END, DAY):
        if (after := offset_at(zone, day + DAY)) != before:
            found.append(Change(_first_second_with(after, zone, day), before, after))
            before = after
    return found


def _first_second_with(offset: int, zone: str, day: int) -> int:
    return day + bisect_left(range(day, day + DAY), True, key=lambda moment: offset_at(zone, moment) == offset)
