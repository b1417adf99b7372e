"""The SQL that differs between SQLite and PostgreSQL: constants, limits, dates and time zones."""

import math
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable
from datetime import UTC, datetime
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from plaintree.errors import InputError
from plaintree.table.dates import DAY
from plaintree.table.numbers import MISSING_MARKS
from plaintree.table.schema import OFFSET, FeaturePart, zone_of

_FIRST_YEAR, _END_YEAR = 1840, 2100
"""The years whose time zone transitions are listed. None is earlier, but daylight saving time has no last year."""
_START, _END = (int(datetime(year, 1, 1, tzinfo=UTC).timestamp()) for year in (_FIRST_YEAR, _END_YEAR))
_YEAR = 366 * DAY


class Transition(NamedTuple):
    at: int
    """Seconds from 1970 in UTC."""
    before: int
    after: int
    """`before` and `after` are offsets from UTC, in seconds."""


def utc_offset(zone: str, moment: int) -> int:
    return int(datetime.fromtimestamp(moment, zone_of(zone)).replace(tzinfo=UTC).timestamp()) - moment


@lru_cache(maxsize=16)
def transitions(zone: str) -> list[Transition]:
    """The zone's changes of offset. `zoneinfo` does not list them, so they are searched for day by day."""
    result, before = [], utc_offset(zone, _START)
    for day in range(_START, _END, DAY):
        if (after := utc_offset(zone, day + DAY)) != before:
            result.append(Transition(_first_second_with(after, zone, day), before, after))
            before = after
    return result


def _first_second_with(offset: int, zone: str, day: int) -> int:
    return day + bisect_left(range(day, day + DAY), True, key=lambda moment: utc_offset(zone, moment) == offset)


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class Dialect(ABC):
    title: str
    notes: tuple[str, ...]
    true: str
    false: str
    least: str
    greatest: str
    exact_collation: str
    barrier: str
    """Ends a subquery that must not be merged into the outer one, which would copy its expressions to every use."""
    max_columns: int
    max_name_bytes: int | None = None
    names_have_case: bool

    def refusal(self, cause: str) -> InputError:
        return InputError(f"This model cannot be exported for {self.title}: {cause}. Export it with format=python.")

    def text(self, text: str) -> str:
        if "\0" in text:
            raise self.refusal("a label contains the character NUL")
        return "'" + text.replace("'", "''") + "'"

    @abstractmethod
    def number(self, value: float) -> str:
        """A constant that the database reads as exactly this 64-bit float."""

    @abstractmethod
    def error(self, message: str, column: str) -> str:
        """An integer expression that fails. It reads `column`, so that it is not worked out before the rows are."""

    @abstractmethod
    def read_number(self, column: str) -> str: ...

    def read_label(self, column: str) -> str:
        return f"CAST({column} AS TEXT)"

    @abstractmethod
    def read_date_part(self, column: str, part: FeaturePart, zone: str) -> str:
        """The number that `plaintree.table.dates.date_part` gives."""

    @abstractmethod
    def read_moment(self, column: str, zone: str) -> str:
        """Whole seconds from 1970 in UTC, for a datetime that is in `zone` unless it has an offset."""


class SQLite(Dialect):
    title = "SQLite"
    notes = ("Yes/no values are 1 and 0. Datetimes are ISO 8601 text.",)
    true, false, least, greatest = "1", "0", "min", "max"
    exact_collation, barrier = "BINARY", "LIMIT -1 OFFSET 0"
    max_columns, names_have_case = 2000, False

    def number(self, value: float) -> str:
        # SQLite's parser may be one bit off for a decimal that lies almost midway between two floats, or is tiny.
        value = float(value)
        if 0 < abs(value) < 1e-80:
            return f"({self.number(value * 2.0**250)} / {self.number(2.0**250)})"
        gap = abs(value - math.nextafter(value, 0))
        return repr(value) if abs(Fraction(repr(value)) - Fraction(value)) <= 0.49 * gap else f"{value:.17e}"

    def error(self, message: str, column: str) -> str:
        return self._error(f"' ' || {self.text(message)} || substr({column}, 1, 0)")

    def read_number(self, column: str) -> str:
        # A cast alone makes 0 of any text. The comparison converts only text that is a number.
        return (
            f"CASE WHEN CAST({column} AS NUMERIC) = {column} THEN CAST({column} AS REAL) {self._else(column, 'number')}"
        )

    def read_label(self, column: str) -> str:
        is_whole = f"typeof({column}) = 'real' AND {column} = CAST({column} AS INTEGER)"
        return f"CAST(CASE WHEN {is_whole} THEN CAST({column} AS INTEGER) ELSE {column} END AS TEXT)"

    def read_date_part(self, column: str, part: FeaturePart, zone: str) -> str:
        seconds = self._seconds(column)
        if zone != "UTC":
            converted = self._shifted(column, zone, lambda change: change.at, "+")
            seconds = f"CASE WHEN {self._has_offset(column)} THEN {converted} ELSE {seconds} END"
        moment = f"{seconds}, 'unixepoch'"
        return {
            "hour": f"CAST(strftime('%H', {moment}) AS REAL)",
            "time": f"strftime('%s', '1970-01-01 ' || time({moment})) / 3600.0",
            "weekday": f"(strftime('%w', {moment}) + 6) % 7",
            "month": f"strftime('%m', {moment}) - 1",
            "date": f"julianday(date({moment})) - 2440587.5",
        }[part]

    def read_moment(self, column: str, zone: str) -> str:
        if zone == "UTC":
            return self._seconds(column)
        # An ambiguous or skipped local time is read as the later of the two instants that it could mean.
        converted = self._shifted(column, zone, lambda change: change.at + change.after, "-")
        return f"CASE WHEN {self._has_offset(column)} THEN {self._seconds(column)} ELSE {converted} END"

    def _shifted(self, column: str, zone: str, begins: Callable[[Transition], int], sign: str) -> str:
        """The column's seconds plus or minus the zone's offset. SQLite knows no zones, so its changes are listed."""
        changes = transitions(zone)
        last = str(utc_offset(zone, _END))
        if not changes:
            return f"{self._seconds(column)} {sign} ({last})"
        cases = " ".join(f"WHEN at < {begins(change)} THEN {change.before}" for change in changes)
        if changes[-1].at > _END - _YEAR:
            cases += f" WHEN at >= {_END} THEN {self._error(self.text(f'no clock changes are known from {_END_YEAR}'))}"
        source = f"(SELECT {self._seconds(column)} AS at {self.barrier})"
        return f"(SELECT at {sign} CASE {cases} ELSE {last} END FROM {source})"

    def _seconds(self, column: str) -> str:
        """SQLite might round a fraction of a second up to the next day, and takes an offset only as `+02:00`."""
        ending = f"replace(upper(ltrim(substr({column}, 17), ':.,0123456789 ')), 'UTC', 'Z')"
        clock_end = f"length({column}) - length(ltrim(substr({column}, 17), ':0123456789'))"
        start = f"substr({column}, 1, min(19, {clock_end}))"
        offset = "CASE length(e) WHEN 3 THEN e || ':00' WHEN 5 THEN substr(e, 1, 3) || ':' || substr(e, 4) ELSE e END"
        seconds = f"(SELECT strftime('%s', s || {offset}) FROM (SELECT {start} AS s, {ending} AS e))"
        unread = f"CASE WHEN {column} IS NULL THEN NULL {self._else(column, 'datetime')}"
        return f"COALESCE(CASE WHEN {column} GLOB '*[0-9][-:][0-9]*' THEN CAST({seconds} AS REAL) END, {unread})"

    def _else(self, column: str, kind: str) -> str:
        """Ends a CASE: a mark such as `NA` is a missing value, and any other text an error."""
        marks = ", ".join(map(self.text, sorted(MISSING_MARKS)))
        error = self._error(f"'not a {kind}: ' || {column}")
        return f"WHEN lower(trim({column})) NOT IN ({marks}) THEN {error} END"

    @staticmethod
    def _error(message: str) -> str:
        return f"json_extract('0', {message})"  # Only a bad JSON path lets a query raise its own message.

    @staticmethod
    def _has_offset(column: str) -> str:
        return f"{column} GLOB '*:*[-+ZzU]*'"


class PostgreSQL(Dialect):
    title = "PostgreSQL"
    notes = ("For a large model, first SET jit = off: compiling the query takes far longer than running it.",)
    true, false, least, greatest = "TRUE", "FALSE", "LEAST", "GREATEST"
    exact_collation, barrier = '"C"', "OFFSET 0"
    max_columns, max_name_bytes, names_have_case = 1600, 63, True

    def text(self, text: str) -> str:
        # Only the E form reads a backslash in the same way whatever `standard_conforming_strings` says.
        return "E" + super().text(text.replace("\\", "\\\\")) if "\\" in text else super().text(text)

    def number(self, value: float) -> str:
        return f"{float(value)!r}::float8"  # A bare constant is a decimal, with other arithmetic.

    def error(self, message: str, column: str) -> str:
        return f"CAST({self.text(message)} || left({column}::text, 0) AS integer)"

    def read_number(self, column: str) -> str:
        # A `real` is the number that it prints as: 0.1, not 0.10000000149.
        is_real = f"pg_typeof({column}) = 'real'::regtype"
        return f"NULLIF(CASE WHEN {is_real} THEN {column}::text::float8 ELSE {column}::float8 END, 'NaN')"

    def _zone(self, zone: str) -> str:
        # As text an offset would have the other sign, and a name such as CET would be an abbreviation.
        return f"INTERVAL {self.text(zone)}" if OFFSET.fullmatch(zone) else self.text(":" + zone)

    def read_date_part(self, column: str, part: FeaturePart, zone: str) -> str:
        # JSON spells every type of date as ISO 8601, whatever the connection's settings.
        text = f"(to_json({column}) #>> '{{}}')"
        moment = (
            f"CASE WHEN {text} ~ ':[0-9.]+(Z|[-+])' THEN {text}::timestamptz AT TIME ZONE {self._zone(zone)}"
            f" WHEN {text} ~ '^[0-9]+:' THEN DATE '1970-01-01' + {text}::time ELSE {text}::timestamp END"
        )
        return {
            "hour": f"date_part('hour', {moment})",
            "time": f"floor(date_part('epoch', ({moment})::time)) / 3600",
            "weekday": f"date_part('isodow', {moment}) - 1",
            "month": f"date_part('month', {moment}) - 1",
            "date": f"floor(date_part('epoch', date_trunc('day', {moment})) / 86400)",
        }[part]

    def read_moment(self, column: str, zone: str) -> str:
        text = f"(to_json({column}) #>> '{{}}')"
        moment = (
            f"CASE WHEN {text} ~ ':[0-9.]+(Z|[-+])' THEN {text}::timestamptz"
            f" ELSE {text}::timestamp AT TIME ZONE {self._zone(zone)} END"
        )
        return f"floor(date_part('epoch', {moment}))"


DIALECTS: dict[str, Dialect] = {"sqlite": SQLite(), "postgresql": PostgreSQL()}
