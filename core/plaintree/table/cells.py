"""Single cells and column names: storing them in polars, comparing their spellings, and quoting them in messages.

A column whose cells have one type is a series of that type, where NaN counts as missing and a duration as its
seconds. Any other column is a binary series that holds each cell as JSON.
"""

import difflib
import json
import math
import re
import unicodedata
from collections.abc import Container, Iterable, Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from plaintree.arrays import Floats, Ints
from plaintree.errors import InputError
from plaintree.table.limits import MAX_CELL_LENGTH
from plaintree.table.schema import label_text

Cell: TypeAlias = Any
"""None, a boolean, a number, text, a date or time, or a nested JSON value."""

EXACT_WHOLE = 2**53
"""Floats hold every whole number below this."""
UNCALCULATED = "#UNCALCULATED!"
"""Stands for a sheet's formula that has no stored value."""
_SHEET_ERRORS = frozenset({"#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"})
_FEW_ROWS = 2000
"""Up to here plain Python is quicker than starting a polars query."""
_MARKS = re.compile(r"(?:[^\w\0-\x7f]|[\uff9e\uff9f])+")
"""Holds every character that decomposes to a combining mark, and some symbols too."""
_INVISIBLE = str.maketrans({"\ufeff": None, "\u200b": None, "\xa0": " ", "\u202f": " "})


class CellError(ValueError):
    """A cell cannot be read. The message is a sentence without its full stop."""


class CellWarning(CellError):
    """A cell has a `value`, but the answer must say how it was read."""

    def __init__(self, code: str, message: str, value: float) -> None:
        super().__init__(message)
        self.code, self.value = code, value


def check_text(text: str) -> None:
    """Refuse text that is no value of any type."""
    if len(text) > MAX_CELL_LENGTH:
        raise CellError(f"The cell has {len(text):,} characters, and the limit is {MAX_CELL_LENGTH:,}")
    if "\0" in text:
        raise CellError(f"{quoted(text)} contains the character NUL")
    if text == UNCALCULATED:
        raise CellError("The cell is a formula without a stored value; open the workbook in a spreadsheet and save it")
    if text in _SHEET_ERRORS:
        raise CellError(f"The cell holds a formula's error, {text}")


def to_builtin(cell: Cell) -> Cell:
    """The plain Python value of a cell from NumPy, a database driver or a spreadsheet."""
    if cell is None or type(cell) in (str, float, int, bool, list, dict):
        return cell
    if isinstance(cell, np.datetime64 | np.timedelta64):
        cell = cell.astype(f"{cell.dtype.kind}8[us]").item()
    if isinstance(cell, date | time):
        return cell.isoformat()
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    if isinstance(cell, Decimal) and cell.is_finite() and cell == cell.to_integral_value() and cell.adjusted() < 40:
        return int(cell)
    if isinstance(cell, Decimal | np.floating):
        return float(str(cell))  # A 32-bit float is the number that it prints as.
    if isinstance(cell, np.integer | np.bool_):
        return cell.item()
    return cell if cell is None or isinstance(cell, list | dict | tuple) else str(cell)


def int_if_whole(number: float) -> int | float:
    """1.0 becomes 1, since JSON and spreadsheets do not distinguish them."""
    return int(number) if abs(number) < EXACT_WHOLE and number == int(number) else number


def cell_text(cell: Cell) -> str:
    if type(cell) is str:
        return cell
    cell = to_builtin(cell)
    if cell is None:
        return ""
    if isinstance(cell, list | dict | tuple):
        return json.dumps(cell, ensure_ascii=False, default=str)
    return label_text(int_if_whole(cell) if isinstance(cell, float) else cell)


def quoted(cell: Cell) -> str:
    """A cell or a name, short and printable enough for a message."""
    if isinstance(cell, list | dict | tuple):
        return "a nested value"
    text = cell_text(cell)
    text = text if len(text) <= 80 else text[:80] + "…"
    return repr(text) if isinstance(cell, str) else text


def listed(cells: Sequence[Cell], limit: int = 8) -> str:
    return ", ".join(map(quoted, cells[:limit])) + (f" and {len(cells) - limit:,} more" if len(cells) > limit else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def series_of(cells: Sequence[Cell]) -> pl.Series:
    types = set(map(type, cells)) - {type(None)}
    if types == {timedelta}:
        return pl.Series(cells, dtype=pl.Duration("us"))
    if not types <= {str, float, int, bool, list, dict}:
        cells = [to_builtin(cell) for cell in cells]
        types = set(map(type, cells)) - {type(None)}
    try:
        if types <= {str}:
            return pl.Series(cells, dtype=pl.String)
        if types == {bool}:
            return pl.Series(cells, dtype=pl.Boolean)
        if types <= {int, float} and (numbers := _number_series(cells, types)) is not None:
            return numbers
        encode = json.JSONEncoder(ensure_ascii=False, default=str).encode
        return pl.Series([None if cell is None else encode(cell).encode() for cell in cells], dtype=pl.Binary)
    except (ValueError, TypeError, RecursionError):
        raise InputError("A cell holds invalid Unicode, or a value too deep or long to store. Remove it.") from None


def _number_series(cells: Sequence[Cell], types: set[type]) -> pl.Series | None:
    """None if a series of numbers would lose something: a NaN that was sent, or a long number's last digits."""
    try:
        values = np.array(cells, dtype=np.float64)
    except OverflowError:
        return None
    if int in types and (np.abs(values) >= EXACT_WHOLE).any():
        return None
    absent = np.count_nonzero(np.isnan(values))
    if absent and absent != cells.count(None):
        return None
    series = pl.Series(values, nan_to_null=bool(absent))
    return series if float in types else series.cast(pl.Int64)


def widened(series: pl.Series) -> pl.Series:
    """A duration as its seconds, and a narrow float as the number that it prints as: 0.1, not 0.10000000149."""
    if series.dtype == pl.Duration:
        return series.dt.total_microseconds() / 1e6
    return series.cast(pl.String).cast(pl.Float64) if series.dtype in (pl.Float32, pl.Float16) else series


def has_fractions(values: Floats) -> bool:
    """The first rows are tested first, since they usually decide."""
    return any(bool((np.floor(part) < part).any()) for part in (values[:100], values[100:]))


def only_texts(series: pl.Series) -> pl.Series:
    """The cells that are text, perhaps with nulls, and without regard to their rows."""
    if series.dtype == pl.String:
        return series
    cells = cells_of(series.unique(maintain_order=True)) if series.dtype == pl.Binary else []
    return pl.Series([cell for cell in cells if isinstance(cell, str)], dtype=pl.String)


def cells_of(series: pl.Series) -> list[Cell]:
    cells = (series := widened(series)).to_list()
    if series.dtype == pl.Binary:
        return [None if cell is None else json.loads(cell) for cell in cells]
    if series.dtype.is_float():
        return [None if cell is None or math.isnan(cell) else cell for cell in cells]
    return [to_builtin(cell) for cell in cells] if series.dtype in (pl.Date, pl.Datetime, pl.Time) else cells


def distinct_cells(series: pl.Series) -> tuple[list[Cell], Ints]:
    """A column's distinct cells in order of appearance, and each row's position among them."""
    if len(series) <= _FEW_ROWS and series.dtype in (pl.String, pl.Binary):
        seen: dict[Cell, int] = {}
        codes = np.array([seen.setdefault(cell, len(seen)) for cell in series.to_list()], dtype=np.intp)
        return (list(seen) if series.dtype == pl.String else cells_of(pl.Series(list(seen), dtype=pl.Binary))), codes
    if series.dtype == pl.String and len(labels := series.unique(maintain_order=True)) <= _FEW_ROWS:
        # An enum has no place for null, so the labels after it move up.
        cells, known = labels.to_list(), labels.drop_nulls()
        places = np.append(np.flatnonzero(labels.is_not_null().to_numpy()), cells.index(None) if None in cells else 0)
        positions = series.cast(pl.Enum(known)).to_physical().cast(pl.UInt32).fill_null(len(known))
        return cells, places.take(positions.to_numpy())
    frame = series.to_frame("cell")
    values = frame.unique(maintain_order=True)
    joined = frame.join(values.with_row_index(), on="cell", how="left", nulls_equal=True, maintain_order="left")
    return cells_of(values["cell"]), joined["index"].to_numpy().astype(np.intp)


def sample_cells(series: pl.Series, size: int) -> list[Cell]:
    """Up to `size` of the cells that are not null, evenly spaced over the column."""
    series = series.drop_nulls() if series.null_count() else series
    return cells_of(series if len(series) <= size else series[np.linspace(0, len(series) - 1, size, dtype=int)])


def text_series(series: pl.Series) -> pl.Series:
    if series.dtype in (pl.String, pl.Boolean, pl.Enum) or series.dtype.is_integer():
        return series.cast(pl.String)
    if len(series) > _FEW_ROWS and (series.dtype.is_float() or series.dtype == pl.Duration):
        return _float_texts(widened(series).to_numpy())
    if len(series) > _FEW_ROWS and series.dtype == pl.Date:
        return series.dt.to_string("iso")
    if len(series) > _FEW_ROWS and isinstance(dtype := series.dtype, pl.Datetime) and dtype.time_zone in (None, "UTC"):
        texts = series.dt.to_string("%Y-%m-%dT%H:%M:%S%.6f").str.strip_suffix(".000000")
        return texts + "+00:00" if dtype.time_zone else texts
    cells, codes = distinct_cells(series) if len(series) > _FEW_ROWS else (cells_of(series), None)
    texts = pl.Series([None if cell is None else cell_text(cell) for cell in cells], dtype=pl.String)
    return texts if codes is None else texts.gather(codes)


def _float_texts(values: Floats) -> pl.Series:
    """As `cell_text`, which is left with the numbers that have exponents, since polars spells those its own way."""
    texts = pl.Series(values + 0.0, nan_to_null=True).cast(pl.String).str.strip_suffix(".0")
    sizes = np.abs(values)
    if len(rows := np.flatnonzero((sizes >= EXACT_WHOLE) | ((sizes < 1e-4) & (sizes > 0)))):
        texts.scatter(rows, list(map(cell_text, values[rows].tolist())))
    return texts


def _is_slow_to_normalize(text: str) -> bool:
    """Sorting a run of combining marks takes quadratic time, and no language has over 30 in a row (UAX #15)."""
    return len(text) > 30 and (len(text) > MAX_CELL_LENGTH or any(len(run) > 30 for run in _MARKS.findall(text)))


def normalize(text: str) -> str:
    """Strip outer spaces and invisible characters, and convert to Unicode's NFC form."""
    if text.isascii() or _is_slow_to_normalize(text):
        return text.strip()
    return unicodedata.normalize("NFC", text.translate(_INVISIBLE)).strip()


def normalize_case(text: str) -> str:
    """`normalize`, and also fold case, compatibility characters, curly apostrophes and en dashes."""
    text = normalize(text)
    if text.isascii() or _is_slow_to_normalize(text):
        return text.lower()
    return unicodedata.normalize("NFKC", text).casefold().replace("’", "'").replace("–", "-")


class Headers:
    """Finds a column by its name, or by the only header that differs from it in case, spaces or Unicode form."""

    def __init__(self, headers: Iterable[str]) -> None:
        self._headers = list(headers)
        self._by_key: dict[str, list[str]] = {}
        for header in self._headers:
            self._by_key.setdefault(normalize_case(str(header)), []).append(header)

    def find(self, name: str, taken: Container[str] = ()) -> str | None:
        """`taken` are the names of other columns, which cannot stand in for this one."""
        matches = self._by_key.get(normalize_case(name), [])
        if name in matches:
            return name
        matches = [header for header in matches if header not in taken]
        matches = [header for header in matches if normalize(header) == normalize(name)] or matches
        return matches[0] if len(matches) == 1 else None

    def require(self, name: str, setting: str) -> str:
        """Like `find`, but raise InputError about the `setting` that names an absent column."""
        if (header := self.find(name)) is None:
            raise InputError.about(setting, f"`{setting}` cannot be used. {no_such_column(name, self._headers)}")
        return header


def check_names(names: Sequence[str]) -> None:
    if long := [name for name in names if len(name) > MAX_CELL_LENGTH]:
        raise InputError(f"The column name {quoted(long[0])} has over {MAX_CELL_LENGTH:,} characters. Shorten it.")


def no_such_column(name: str, headers: Sequence[str]) -> str:
    folded = {normalize_case(header): header for header in headers}
    closest = difflib.get_close_matches(normalize_case(name)[:200], folded, n=1)
    hint = f"Did you mean {quoted(folded[closest[0]])}?" if closest else f"Its columns are {listed(headers, 20)}."
    if len(headers) == 1 and normalize_case(name) in min(folded):
        hint = f"Its only column is {quoted(headers[0])}. If that is several, set `read.separator`."
    return f"The table has no column {quoted(name)}. {hint}"
