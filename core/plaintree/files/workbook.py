"""Reads xlsx workbooks as a spreadsheet shows them, checking their unpacked size first."""

import io
import re
import zipfile
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import timedelta
from functools import lru_cache, partial
from pathlib import PurePosixPath
from xml.etree import ElementTree
from xml.parsers import expat

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from plaintree.errors import InputError
from plaintree.files.layout import Expected, Layout
from plaintree.table.cells import UNCALCULATED, Cell, Headers, int_if_whole, listed, quoted, series_of, to_builtin
from plaintree.table.limits import Limits, check_bytes, check_width
from plaintree.table.numbers import shift_point
from plaintree.table.options import ReadOptions
from plaintree.table.table import Mark, Table

_CELL_BYTES = 16
_PERCENT = "%"
_BUILT_IN_FORMATS = {"9": "0%", "10": "0.00%"}


@dataclass
class _Hidden:
    """What calamine does not tell of a sheet's cells. Each is by column and then by row, both from 0."""

    formats: dict[int, dict[int, str]] = field(default_factory=lambda: defaultdict(dict))
    """`_PERCENT`, or the zeros that pad a number."""
    formulas: dict[int, dict[int, bool]] = field(default_factory=lambda: defaultdict(dict))
    """Whether each has a stored value."""


def read_workbook(archive: zipfile.ZipFile, options: ReadOptions, limits: Limits, expected: Expected) -> Table:
    try:
        parts = {name: archive.read(name) for name in archive.namelist()}
        copy, hidden = _checked_copy(parts, limits)
        sheet = _choose_sheet(CalamineWorkbook.from_filelike(copy), options.sheet, expected.file.sheet)
        grid = sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
        awaits_calculation = re.search(rb"fullCalcOnLoad=.(?:1|true)", parts["xl/workbook.xml"]) is not None
        marks = _as_shown(grid, hidden[_part_of(sheet.name, parts)], awaits_calculation)
    except InputError:
        raise
    except (CalamineError, expat.ExpatError, ElementTree.ParseError, ValueError, LookupError, OverflowError):
        raise InputError("The workbook is damaged. Open it and save it again, as xlsx or CSV.") from None
    layout = Layout([list(map(_cell, row)) for row in grid[: expected.head_rows(options)]], options, expected)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        # A value merged down several rows belongs to each of them.
        if layout.header < top < len(grid) and left < len(grid[top]):
            for row in grid[top + 1 : bottom + 1]:
                row[left] = grid[top][left]
    body = [series_of([_cell(row[c]) for row in grid[layout.header + 1 :]]) for c in range(layout.width)]
    return layout.table(body or [series_of([])], marks=marks)


def _as_shown(grid: list[list[Cell]], hidden: _Hidden, awaits_calculation: bool) -> dict[int, Mark]:
    """Write percentages, padded codes and formulas without a value as text. Returns the columns of percentages."""
    height = max((max(rows) + 1 for rows in hidden.formulas.values()), default=0)
    width = max(len(grid[0]) if grid else 0, max(hidden.formulas, default=-1) + 1)
    grid += [[] for _ in range(height - len(grid))]
    for cells in grid:
        cells += [None] * (width - len(cells))
    # Libraries that cannot calculate store nothing or 0, and ask the spreadsheet to do it on opening.
    for column, stored in hidden.formulas.items():
        for row, has_value in stored.items():
            if not has_value or (awaits_calculation and grid[row][column] == 0):
                grid[row][column] = UNCALCULATED
    marks: dict[int, Mark] = {}
    for column, formats in hidden.formats.items():
        if _PERCENT in formats.values():
            marks[column] = "percent"
        for row in range(min(formats), len(grid)) if column < width else ():
            if type(number := grid[row][column]) not in (int, float):
                continue
            # A fraction that lacks its column's format is of the same kind: 0.5 among percentages is 50%.
            if formats.get(row) == _PERCENT or (column in marks and row not in formats and abs(number) < 1):
                grid[row][column] = f"{shift_point(number, 2):f}%"
            elif row in formats:
                grid[row][column] = _padded(number, formats[row])
    return marks


def _padded(number: float, zeros: str) -> Cell:
    """As a format such as `00000-0000` or `000.0` shows it, unless that would lose a digit."""
    places = len(zeros.partition(".")[2])
    digits = f"{number:0{len(zeros.replace('-', ''))}.{places}f}"
    if number < 0 or float(digits) != number or ("-" in zeros and len(digits) > zeros.count("0")):
        return number
    rest = iter(digits)
    return "".join(sign if sign == "-" else next(rest) for sign in zeros) if "-" in zeros else digits


def _cell(cell: Cell) -> Cell:
    if type(cell) is float:
        return int_if_whole(cell)
    if isinstance(cell, CellError):
        return cell.value
    if isinstance(cell, timedelta):
        return cell
    return None if isinstance(cell, str) and not cell.strip() else to_builtin(cell)


def _choose_sheet(book: CalamineWorkbook, name: str | None, trained: str | None) -> CalamineSheet:
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    load = partial(book.get_sheet_by_name, load_merged_cells=True)
    names = [sheet.name for sheet in sheets]
    if name := name or (trained and Headers(names).find(trained)):
        if (sheet_name := Headers(names).find(name)) is None:
            raise InputError.about(
                "read.sheet", f"There is no sheet {quoted(name)}. Set `read.sheet` to one of {listed(names)}."
            )
        return load(sheet_name)
    visible = [load(sheet.name) for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    filled = [sheet for sheet in visible if sheet.height]
    if not filled:
        raise InputError("The workbook is empty. It needs a row of column names, and rows of data below it.")
    # A single column of text beside a real table is notes.
    tables = [sheet for sheet in filled if sheet.height > 1 and sheet.width > 1] or filled
    if len(tables) > 1:
        names = [sheet.name for sheet in tables]
        raise InputError.about(
            "read.sheet", f"Several sheets hold a table. Set `read.sheet` to one of {listed(names)}."
        )
    return tables[0]


def _part_of(sheet: str, parts: dict[str, bytes]) -> str:
    """The name of a sheet's XML file, without its folder."""
    sheets = ElementTree.fromstring(parts["xl/workbook.xml"]).iterfind(".//{*}sheet")
    ids = {element.get("name"): value for element in sheets for key, value in element.items() if key.endswith("}id")}
    targets = {
        link.get("Id"): link.attrib["Target"] for link in ElementTree.fromstring(parts["xl/_rels/workbook.xml.rels"])
    }
    return PurePosixPath(targets[ids[sheet]]).name.lower()


def _number_formats(styles: bytes | None) -> dict[str, str]:
    """By a style's position: `_PERCENT`, or the zeros that pad a number."""
    root = ElementTree.fromstring(styles or b"<styleSheet/>")
    own = {element.get("numFmtId"): element.get("formatCode", "") for element in root.iterfind("{*}numFmts/{*}numFmt")}
    formats, codes = {}, _BUILT_IN_FORMATS | own
    for position, style in enumerate(root.iterfind("{*}cellXfs/{*}xf")):
        code = codes.get(style.get("numFmtId"), "")[:255]
        if "%" in re.sub(r'"[^"]*"|[\\_*].', "", code):  # A quoted or escaped sign is only printed.
            formats[str(position)] = _PERCENT
        elif re.fullmatch(r"00+(?:\.0+|(?:-0+)*)", zeros := code.partition(";")[0].replace("\\", "")):
            formats[str(position)] = zeros
    return formats


def _checked_copy(parts: dict[str, bytes], limits: Limits) -> tuple[io.BytesIO, dict[str, _Hidden]]:
    """Calamine fills in a sheet's whole rectangle and copies each shared string, so measure both before it does."""
    strings = b"".join(data for name, data in parts.items() if name.lower().endswith("sharedstrings.xml"))
    sizes = [len(item) for item in re.split(rb"<(?:\w+:)?si[\s/>]", strings)[1:]]
    scanner, copy, hidden = _Scanner(sizes, _number_formats(parts.get("xl/styles.xml")), limits), io.BytesIO(), {}
    with zipfile.ZipFile(copy, "w") as target:
        for name, data in parts.items():
            if re.search(rb"<(?:[\w.-]+:)?sheetData", data):
                hidden[PurePosixPath(name).name.lower()] = scanner.scan(data)
            target.writestr(name, data)
    copy.seek(0)
    return copy, hidden


@lru_cache(maxsize=2**14)
def _column_number(letters: str) -> int:
    return sum((ord(letter) - 64) * 26**power for power, letter in enumerate(reversed(letters.upper())))


class _Scanner:
    """Adds up what the sheets unpack to, stopping as soon as that is too much, and notes what calamine hides."""

    def __init__(self, string_sizes: list[int], formats: dict[str, str], limits: Limits) -> None:
        self._string_sizes, self._formats, self._limits, self._bytes = string_sizes, formats, limits, 0

    def scan(self, xml: bytes) -> _Hidden:
        row = column = height = width = 0
        kind, style, element, is_formula, hidden = "n", "0", "", False, _Hidden()

        def start(tag: str, attributes: dict[str, str]) -> None:
            nonlocal row, column, height, width, kind, style, element, is_formula
            before, element = element, tag.rpartition(":")[2]
            if element == "c":
                kind, style, is_formula = attributes.get("t", "n"), attributes.get("s", "0"), False
                if reference := attributes.get("r"):
                    letters = reference.rstrip("0123456789")
                    row, column = int(reference[len(letters) :]), _column_number(letters[:4])
                else:
                    column += 1
            elif element == "row":
                row, column = int(attributes.get("r", row + 1)), 0
            elif element == "f" and before == "c":
                is_formula, hidden.formulas[column - 1][row - 1] = True, False
            elif element == "v":
                if style in self._formats:
                    hidden.formats[column - 1][row - 1] = self._formats[style]
                if is_formula and kind == "str":  # Its value may be empty text.
                    hidden.formulas[column - 1][row - 1] = True
            if (element in ("v", "is") or is_formula) and (row > height or column > width):
                height, width = max(row, height), max(column, width)
                what = f"A sheet has a value in row {height:,} and one in column {width:,}, so it"
                check_bytes(self._bytes + _CELL_BYTES * height * width, self._limits, what)
                check_width(width, self._limits)

        def string(text: str) -> None:
            if kind == "s" and text.isdigit():
                self._bytes += self._string_sizes[int(text)]
            elif is_formula and element in ("v", "t") and not text.isspace():
                hidden.formulas[column - 1][row - 1] = True

        parser = expat.ParserCreate()
        parser.buffer_text, parser.StartElementHandler, parser.CharacterDataHandler = True, start, string
        parser.Parse(xml, True)
        self._bytes += _CELL_BYTES * height * width
        check_bytes(self._bytes, self._limits)
        return hidden
