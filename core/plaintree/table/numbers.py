"""Parsing of numbers in text, with decimal commas, thousands separators, units and currencies, and elapsed times."""

import math
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from plaintree.table.cells import Cell, CellError, check_text, normalize, normalize_case, quoted, to_builtin
from plaintree.table.options import DecimalMark
from plaintree.table.schema import Clock

MISSING_MARKS = {"", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "nat", "null", "none", "nil", "missing", "\\n"}
MISSING_MARKS |= {"?", "-", "--", "—", "."}

_CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹₩₽₺₪฿]|(?:USD|EUR|GBP|CHF|JPY|CNY|CAD|AUD|INR|SEK|NOK|DKK|PLN|BRL)(?= ))"
UNIT = r"(?:[%‰$€£¥₹₩₽₺₪฿]|°[CF]?|[kmμ]?g|[kcm]?m[23]?|m?[sl]|min|h|lbs?|ft|k?Hz|kWh?|[kMGT]B|km/h|m/s|mph|kn)"
_NUMBER = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+])? ?(?P<before>{_CURRENCY})? ?(?P<inner>[-+(])?"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?)(?P<exponent>[eE][-+]?\d+)?"
    rf"(?P<after> ?{UNIT}| [^\W\d_]{{1,12}})?(?P<close>[-)])?",
    re.ASCII,
)
PLAIN = re.compile(r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?", re.ASCII)
ELAPSED = re.compile(
    r"(?:(?P<days>-?\d{1,6}) days?,? \+?|(?P<minus>-))?(?P<first>\d{1,6}):(?P<next>[0-5]\d)(?::(?P<last>[0-5]\d))?"
    r"(?P<fraction>[.,]\d{1,9})?",
    re.ASCII,
)
"""Such as `45:30`, `100:05:00.5` and `2 days 03:00:00`."""


def _digits(decimal: str, other: str) -> re.Pattern[str]:
    # Thousands come in threes, or as in India in twos before the last three.
    grouped = rf"[1-9]\d{{0,2}}(?:[{other}' ]\d{{3}})+|[1-9]\d?(?:,\d\d)+[{other}]\d{{3}}"
    return re.compile(rf"(?:\d*|{grouped})(?:[{decimal}]\d*)?")


_DIGITS: dict[DecimalMark, re.Pattern[str]] = {".": _digits(".", ","), ",": _digits(",", ".")}


class ParsedNumber(NamedTuple):
    """A number's value under each decimal mark that its spelling allows."""

    values: dict[DecimalMark, float]
    digits: str
    unit: str | None

    @property
    def ambiguous(self) -> bool:
        return len(set(self.values.values())) > 1


def is_missing(text: str) -> bool:
    """Whether text stands for a missing value, unless it is a label."""
    return normalize_case(text) in MISSING_MARKS


def parse_number(text: str) -> ParsedNumber | None:
    if len(text) >= 400:
        return None
    text = normalize(text)
    if not text.isascii():
        # Superscripts and fractions would turn into digits of the number.
        if re.search(r"\d[²³¹¼½¾]", text):
            return None
        text = unicodedata.normalize("NFKC", text).replace("−", "-").replace("–", "-").replace("’", "'")
    match = _NUMBER.fullmatch(text)
    if not match or (match["before"] and match["after"]):
        return None
    signs = "".join(match[part] or "" for part in ("open", "sign", "inner", "close"))
    if signs not in ("", "+", "-", "()"):
        return None
    digits, sign, exponent = match["digits"], "" if signs in ("", "+") else "-", match["exponent"] or ""
    values = {
        mark: float(sign + re.sub(rf"[^\d{mark}]", "", digits).replace(",", ".") + exponent)
        for mark, pattern in _DIGITS.items()
        if pattern.fullmatch(digits) and not (exponent and ("," if mark == "." else ".") in digits)
    }
    return ParsedNumber(values, digits, (match["before"] or match["after"] or "").strip() or None) if values else None


def is_number(cell: Cell) -> bool:
    return parse_number(cell) is not None if isinstance(cell, str) else type(cell) in (int, float)


def infer_decimal_marks(cells: Iterable[Cell]) -> set[DecimalMark]:
    """The decimal marks used by unambiguous cells: `4,5` implies a comma, and `4,500` implies nothing."""
    marks: set[DecimalMark] = set()
    for cell in cells:
        if isinstance(cell, str) and ("," in cell or ("." in cell and ("." not in marks or cell.count(".") > 1))):
            parsed = parse_number(cell)
            if parsed and len(parsed.values) == 1:
                marks.update(parsed.values)
    return marks


def shift_point(number: float, places: int) -> Decimal:
    """Exactly, so that 0.07 is 7% and not 7.000000000000001%."""
    return Decimal(repr(number)).scaleb(places)


@dataclass(frozen=True)
class NumberReader:
    """Reads cells as numbers. The decimal settings matter only for ambiguous text, such as `1.234`."""

    decimal: DecimalMark | None = None
    thousands: bool = False
    unit: str | None = None
    points_ambiguous: bool = False
    """Whether the file might use points to separate thousands."""
    remedy: str = "send it as a plain number"
    stated: bool = False
    """Whether the user stated `decimal`, so that text with the other mark is an error."""
    fractions: bool = False
    clock: Clock | None = None
    booleans: bool = False

    @property
    def plain_points(self) -> bool:
        """Whether `1.234` means what it does in JSON."""
        return self.decimal == "." or not (self.thousands or self.points_ambiguous)

    def read(self, cell: Cell) -> float:
        cell = to_builtin(cell)
        if cell is None:
            return math.nan
        if type(cell) is str:
            check_text(cell)
            if self.plain_points and PLAIN.fullmatch(cell):
                value = float(cell)
            elif is_missing(cell):
                return math.nan
            elif self.booleans and (word := cell.strip().lower()) in ("false", "true"):
                return float(word == "true")
            else:
                value = self._read_text(cell)
        elif type(cell) in (int, float) or (self.booleans and type(cell) is bool):
            try:
                value = float(cell)
            except OverflowError:
                raise CellError("The number is too large") from None
        else:
            raise CellError(f"Expected a number, not {quoted(cell)}")
        if not math.isfinite(value):
            raise CellError(f"Expected a finite number, not {quoted(cell)}; a missing value is null or empty")
        return value

    def _read_text(self, text: str) -> float:
        parsed = parse_number(text)
        if parsed is None:
            return self._read_elapsed(text)
        if parsed.unit in ("day", "days") and self.clock not in (None, "h:mm"):  # As PostgreSQL writes whole days.
            return 86400 * self._resolve_mark(text, parsed)
        if parsed.unit == "%" and self.fractions:
            return float(shift_point(self._resolve_mark(text, parsed), -2))
        if parsed.unit not in (None, self.unit):
            expected = f"a number in {self.unit}" if self.unit else "a number without a unit"
            raise CellError(f"Expected {expected}, not {quoted(text)}")
        return self._resolve_mark(text, parsed)

    def _resolve_mark(self, text: str, parsed: ParsedNumber) -> float:
        if self.stated and self.decimal not in parsed.values:
            raise CellError(f"Expected a number with the decimal mark {quoted(self.decimal)}, not {quoted(text)}")
        if not parsed.ambiguous:
            return next(iter(parsed.values.values()))
        if self.decimal and (self.thousands or self.decimal in parsed.digits):
            return parsed.values[self.decimal]
        if "." in parsed.digits and self.plain_points:
            return parsed.values["."]
        raise CellError(f"{quoted(text)} may have a decimal mark or a thousands mark; {self.remedy}")

    def _read_elapsed(self, text: str) -> float:
        if not self.clock:
            raise CellError(f"Expected a number, not {quoted(text)}")
        if match := ELAPSED.fullmatch(normalize(text)):
            sign, first, second = -1 if match["minus"] else 1, int(match["first"]), int(match["next"])
            fraction = (match["fraction"] or "").replace(",", ".")
            if self.clock == "h:mm":
                if not (match["days"] or fraction) and match["last"] in (None, "00"):
                    return sign * (60 * first + second) / 60
            elif match["last"]:
                seconds = Decimal(f"{3600 * first + 60 * second + int(match['last'])}{fraction}")
                return float(86400 * int(match["days"] or 0) + sign * seconds)
            elif not match["days"] and (fraction or self.clock == "[h:]m:ss"):
                return sign * float(f"{60 * first + second}{fraction}")
        raise CellError(f"Expected a time written as {self.clock}, not {quoted(text)}")
