"""Numbers as people write them."""

import math
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from plaintree.table.cells import Cell, CellError, native, quoted
from plaintree.table.names import fold, tidy
from plaintree.table.spec import DecimalMark

_MISSING = {"", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "nat", "null", "none", "nil", "missing", "\\n"}
_MISSING |= {"?", "-", "--", "—", "."}

_CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹₩₽₺₪฿]|(?:USD|EUR|GBP|CHF|JPY|CNY|CAD|AUD|INR|SEK|NOK|DKK|PLN|BRL)(?= ))"
UNIT = r"(?:[%‰$€£¥₹₩₽₺₪฿]|°[CF]?|[kmμ]?g|[kcm]?m[23]?|m?[sl]|min|h|lbs?|ft|k?Hz|kWh?|[kMGT]B|km/h|m/s|mph|kn)"
_WRITTEN = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+])? ?(?P<before>{_CURRENCY})? ?(?P<inner>[-+(])?"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?)(?P<exponent>[eE][-+]?\d+)?"
    rf"(?P<after> ?{UNIT}| [^\W\d_]{{1,12}})?(?P<close>[-)])?",
    re.ASCII,
)
_PLAIN = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?", re.ASCII)


def _digits(decimal: str, other: str) -> re.Pattern[str]:
    # Thousands come in threes, or as in India in twos before the last three.
    grouped = rf"[1-9]\d{{0,2}}(?:[{other}' ]\d{{3}})+|[1-9]\d?(?:,\d\d)+[{other}]\d{{3}}"
    return re.compile(rf"(?:\d*|{grouped})(?:[{decimal}]\d*)?")


_DIGITS: dict[DecimalMark, re.Pattern[str]] = {".": _digits(".", ","), ",": _digits(",", ".")}


class Written(NamedTuple):
    """A number's value under each decimal mark that its spelling allows."""

    values: dict[DecimalMark, float]
    digits: str
    unit: str | None

    @property
    def ambiguous(self) -> bool:
        return len(set(self.values.values())) > 1


def is_missing(text: str) -> bool:
    """Whether text stands for a missing value in a column that holds no labels."""
    return fold(text) in _MISSING


def parse_number(text: str) -> Written | None:
    text = tidy(text)
    if not text.isascii():
        # Superscripts and fractions would turn into digits of the number.
        if re.search(r"\d[²³¹¼½¾]", text):
            return None
        text = unicodedata.normalize("NFKC", text).replace("−", "-").replace("–", "-").replace("’", "'")
    match = _WRITTEN.fullmatch(text) if len(text) < 400 else None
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
    return Written(values, digits, (match["before"] or match["after"] or "").strip() or None) if values else None


def is_number(cell: Cell) -> bool:
    return parse_number(cell) is not None if isinstance(cell, str) else type(cell) in (int, float)


def marks_shown(cells: Iterable[Cell]) -> set[DecimalMark]:
    """The decimal marks that these cells prove: `4,5` proves a comma, and `4,500` nothing."""
    marks: set[DecimalMark] = set()
    for cell in cells:
        if isinstance(cell, str) and ("," in cell or ("." in cell and ("." not in marks or cell.count(".") > 1))):
            written = parse_number(cell)
            if written and len(written.values) == 1:
                marks.update(written.values)
    return marks


@dataclass(frozen=True)
class NumberReader:
    """A spelling with one meaning is read as it stands. The settings decide only between 1.234 and 1234."""

    decimal: DecimalMark | None = None
    thousands: bool = False
    unit: str | None = None
    doubt_points: bool = False
    """The file may well separate thousands by points."""
    remedy: str = "send it as a plain number"

    @property
    def plain_points(self) -> bool:
        """Whether `1.234` means what it does in JSON."""
        return self.decimal == "." or not (self.thousands or self.doubt_points)

    def read(self, cell: Cell) -> float:
        cell = native(cell)
        if cell is None:
            return math.nan
        if type(cell) is str:
            if self.plain_points and _PLAIN.fullmatch(cell):
                value = float(cell)
            elif is_missing(cell):
                return math.nan
            else:
                value = self._read_text(cell)
        elif type(cell) in (int, float):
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
        written = parse_number(text)
        if written is None:
            raise CellError(f"Expected a number, not {quoted(text)}")
        if written.unit not in (None, self.unit):
            expected = f"a number in {self.unit}" if self.unit else "a number without a unit"
            raise CellError(f"Expected {expected}, not {quoted(text)}")
        if not written.ambiguous:
            return next(iter(written.values.values()))
        if self.decimal and (self.thousands or self.decimal in written.digits):
            return written.values[self.decimal]
        if "." in written.digits and self.plain_points:
            return written.values["."]
        raise CellError(f"{quoted(text)} may have a decimal mark or a thousands mark; {self.remedy}")
