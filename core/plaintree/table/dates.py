"""Parsing of dates and times in text. A value is held as seconds since 1970-01-01 in one zone's local time."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta, timezone
from typing import Any, NamedTuple

from plaintree.table.cells import Cell, CellError, CellWarning, check_text, normalize_case, quoted, to_builtin
from plaintree.table.numbers import NumberReader, is_missing
from plaintree.table.options import DateOrder
from plaintree.table.schema import MONTHS, FeaturePart, zone_of

DAY = 86400
LAST_SERIAL_DAY = 2958465
"""9999-12-31 in a spreadsheet."""
POSIX_LAST_YEAR = 2068
"""The last year that two digits mean, unless a schema has its own."""
_EPOCH = datetime(1970, 1, 1)
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)
_MONTH_NUMBERS = {name.lower()[:end]: n for n, name in enumerate(MONTHS, 1) for end in (3, None)} | {"sept": 9}

_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[-+]\d\d:\d\d)?)?", re.ASCII)
_CLOCK = (
    r"(?P<hour>\d\d?)(?=:| ?[ap]\.?m)(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?P<fraction>[.,]\d+)?)?)?"
    r"(?: ?(?P<half>[ap])\.?m\.?)? ?(?P<utc>z|utc|gmt)?(?:(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?"
)
_TIME_OF_DAY = re.compile(_CLOCK, re.ASCII)
_DATES = [
    re.compile(rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?{day}(?:(?:t|,? +| at ){_CLOCK})?", re.ASCII)
    for day in (
        r"(?P<year>\d{4})(?P<mark>[-/.])(?P<month>\d\d?|[a-z]{3,9})(?P=mark)(?P<day>\d\d?)",
        r"(?P<year>\d{4})年(?P<month>\d\d?)月(?P<day>\d\d?)日",
        r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)(?=t)",
        r"(?P<first>\d\d?)(?P<mark>[-/.]) ?(?P<next>\d\d?)(?P=mark) ?(?P<year>\d{4})",
        r"(?P<first>\d\d?)(?P<mark>/)(?P<next>\d\d?)/(?P<year>\d\d)",
        r"(?P<first>\d\d)(?P<mark>\.)(?P<next>\d\d)\.(?P<year>\d\d)",
        r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[-/ ]?(?P<month>[a-z]{3,9})[.,]?[-/ ]?(?P<year>\d{4}|\d\d)",
        r"(?P<month>[a-z]{3,9})\.?[- ](?P<day>\d\d?)(?:st|nd|rd|th)?,?[- ](?P<year>\d{4})",
        r"(?P<year>(?:19|20)\d\d)-(?P<month>\d\d)",
        r"(?P<month>[a-z]{3,9})[- ](?P<year>\d{4})",
    )
]
DATE_LIKE = re.compile(
    r"(?:[^\W\d]+[.,]? )?(?:\d\d?[-/]\d\d?[-/]\d{2,4}|\d\d?\.\d\d?\.\d{4}"
    r"|(?:19|20)\d\d[-/. ]+\d\d?[-/. ]+\d\d?)(?![-\d]).*"
    r"|\d\d?\.?[- ](?:de )?[^\W\d]{3,10}\.?[- ](?:de )?(?:19|20)\d\d\b.*|\d\d?-[^\W\d]{3}-\d\d"
    r"|(?:[^\W\d]+[.,]? )*(?:\d\d? )?\d+:\d\d\b.{0,20}|\d\d?[-/](?:19|20)\d\d|(?:19|20)\d{6}[T ]\d{4,6}Z?"
)
"""Text that a person would take for a date or a time, whether or not it can be read."""


class ParsedDate(NamedTuple):
    """A text's datetime under each date order that it allows. The key is None if the order does not matter."""

    by_order: dict[DateOrder | None, datetime]
    dotted: bool = False
    has_day: bool = True
    short_year: bool = False


def _make_datetime(year: int, month: int, day: int, parts: dict[str, Any]) -> datetime | None:
    hour, zone = int(parts["hour"] or 0), UTC if parts["utc"] else None
    if parts["half"]:
        if not 1 <= hour <= 12:
            return None
        hour = hour % 12 + 12 * (parts["half"] == "p")
    micro = int((parts["fraction"] or ".")[1:7].ljust(6, "0"))
    try:
        if parts["sign"]:
            offset = timedelta(hours=int(parts["hours"]), minutes=int(parts["minutes"] or 0))
            zone = timezone(offset if parts["sign"] == "+" else -offset)
        return datetime(year, month, day, hour, int(parts["minute"] or 0), int(parts["second"] or 0), micro, zone)
    except ValueError:
        return None


def parse_date(text: str, last_year: int = POSIX_LAST_YEAR) -> ParsedDate | None:
    if _ISO.fullmatch(text):
        try:
            return ParsedDate({None: datetime.fromisoformat(text)})
        except ValueError:
            return None
    text = normalize_case(text)
    if not 3 < len(text) < 70:
        return None
    if match := _TIME_OF_DAY.fullmatch(text):
        # Without a day, an offset cannot be carried over to another zone.
        moment = _make_datetime(1970, 1, 1, match.groupdict())
        return ParsedDate({None: moment}, has_day=False) if moment and not moment.tzinfo else None
    match = next(filter(None, (pattern.fullmatch(text) for pattern in _DATES)), None)
    if not match:
        return None
    parts = match.groupdict()
    year = int(parts["year"])
    if short_year := len(parts["year"]) == 2:
        year = last_year - (last_year - year) % 100
    options: dict[DateOrder | None, tuple[int, int]]
    if "first" in parts:
        first, second = int(parts["first"]), int(parts["next"])
        options = {"dmy": (second, first), "mdy": (first, second)}
    else:
        month = int(parts["month"]) if parts["month"].isdigit() else _MONTH_NUMBERS.get(parts["month"], 0)
        options = {None: (month, int(parts.get("day", 1)))}
    by_order = {order: moment for order, day in options.items() if (moment := _make_datetime(year, *day, parts))}
    dotted = "first" in parts and parts["mark"] == "."
    return ParsedDate(by_order, dotted, short_year=short_year) if by_order else None


def infer_date_orders(cells: Iterable[Cell]) -> set[DateOrder]:
    """The date orders used by unambiguous cells: `31/01/2024` implies day first, and `01/02/2024` nothing."""
    orders: set[DateOrder] = set()
    dotted = False
    for cell in cells:
        if isinstance(cell, str) and not _ISO.fullmatch(cell) and (parsed := parse_date(cell)):
            dotted |= parsed.dotted
            if len(parsed.by_order) == 1:
                orders.update(filter(None, parsed.by_order))
    # Locales that write dates with dots put the day first.
    return {"dmy"} if dotted and not orders else orders


def date_part(part: FeaturePart, seconds: Any) -> Any:
    """One part of a time in seconds, or of an array of them. NaN stays NaN."""
    if part == "hour":
        return seconds // 3600 % 24
    if part == "time":
        return seconds % DAY / 3600
    days = seconds // DAY
    if part == "date":
        return days
    if part == "weekday":
        return (days + 3) % 7
    # Hinnant's civil_from_days: a 400-year cycle that starts on 1 March, so that leap days end their years.
    day = (days + 719468) % 146097
    year = (day - day // 1460 + day // 36524 - day // 146096) // 365
    day_of_year = day - (365 * year + year // 4 - year // 100)
    return ((5 * day_of_year + 2) // 153 + 2) % 12


def _from_number(number: float) -> datetime | None:
    """A spreadsheet serial, yyyymmdd, or Unix seconds or milliseconds. Their ranges are disjoint from 1973 to 2173."""
    if 10_000 <= number < 100_000 or number // 1 == LAST_SERIAL_DAY:
        return _SPREADSHEET_EPOCH + timedelta(seconds=min(round(number * DAY), (LAST_SERIAL_DAY + 1) * DAY - 1))
    if 1e7 <= number < 1e8 and number.is_integer():
        parsed = parse_date(f"{number // 10000:.0f}-{number // 100 % 100:.0f}-{number % 100:.0f}")
        return parsed.by_order[None] if parsed else None
    if 1e8 <= number < 1e14:
        return _EPOCH.replace(tzinfo=UTC) + timedelta(seconds=number if number < 1e11 else number / 1000)
    return None


@dataclass(frozen=True)
class DateReader:
    time_zone: str
    date_order: DateOrder | None = None
    from_numbers: bool = False
    needs_day: bool = True
    remedy: str = "write it as year-month-day"
    in_utc: bool = False
    """Count the seconds in UTC, so that differences are not distorted by daylight saving time."""
    missing_days: tuple[float, ...] = ()
    """With `in_utc`: days in `time_zone` that are no dates."""
    microseconds: bool = False
    """With `in_utc`: keep the fraction of a second."""
    last_year: int = POSIX_LAST_YEAR
    doubts_offsets: bool = False
    """Whether `time_zone` is only assumed, so that a time which is moved to it gets a warning."""

    def read(self, cell: Cell) -> float:
        cell = to_builtin(cell)
        parsed = None
        if isinstance(cell, str):
            check_text(cell)
            parsed = parse_date(cell, self.last_year)
        if parsed:
            moment = self._resolve_order(cell, parsed)
        elif cell is None or (isinstance(cell, str) and is_missing(cell)):
            return math.nan
        else:
            moment = self._read_number(cell)
        if self.in_utc:
            if self.missing_days and replace(self, in_utc=False).read(cell) // DAY in self.missing_days:
                return math.nan
            moment = moment if self.microseconds else moment.replace(microsecond=0)
            if moment.tzinfo:
                return moment.timestamp()
            if self.time_zone == "UTC":
                return (moment - _EPOCH).total_seconds()
            # An ambiguous local time is the later instant, as in PostgreSQL.
            return max(moment.replace(tzinfo=zone_of(self.time_zone), fold=fold).timestamp() for fold in (0, 1))
        if (offset := moment.utcoffset()) is not None:
            try:
                moment = moment.astimezone(zone_of(self.time_zone)).replace(tzinfo=None)
            except OverflowError:
                raise CellError(f"{quoted(cell)} is outside the years 1 to 9999") from None
        elapsed = moment - _EPOCH
        seconds = float(elapsed.days * DAY + elapsed.seconds)
        if offset and self.doubts_offsets:
            message = "has an offset, which training's times lacked, so its hour and day are counted in UTC"
            raise CellWarning("assumed_utc", message, seconds)
        return seconds

    def _resolve_order(self, text: str, parsed: ParsedDate) -> datetime:
        by_order = parsed.by_order
        if self.needs_day and not parsed.has_day:
            raise CellError(f"Expected a date, not only the time {quoted(text)}")
        if None in by_order:
            return by_order[None]
        if self.date_order:
            if self.date_order not in by_order:
                first = "day" if self.date_order == "dmy" else "month"
                raise CellError(f"Expected a date with the {first} first, not {quoted(text)}; {self.remedy}")
            return by_order[self.date_order]
        if len(set(by_order.values())) > 1 and not parsed.dotted:
            raise CellError(f"{quoted(text)} may have the day or the month first; {self.remedy}")
        return next(iter(by_order.values()))

    def _read_number(self, cell: Cell) -> datetime:
        try:
            moment = _from_number(NumberReader().read(cell)) if self.from_numbers else None
        except CellError:
            moment = None
        if moment is None:
            raise CellError(f"Expected a date such as 2024-01-31 or 2024-01-31T09:30:00Z, not {quoted(cell)}")
        return moment
