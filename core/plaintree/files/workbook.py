"""Reads xlsx workbooks, checking their unpacked size first."""

import io
import re
import zipfile
from datetime import timedelta
from functools import lru_cache, partial
from xml.parsers import expat

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from plaintree.errors import InputError
from plaintree.files.layout import HEAD_ROWS, find_header, table_from_grid
from plaintree.files.options import ReadOptions
from plaintree.table.cells import Cell, Headers, int_if_whole, listed, quoted, series_of, to_builtin
from plaintree.table.limits import Limits, check_bytes, check_width
from plaintree.table.table import Table

_CELL_BYTES = 16


def read_workbook(archive: zipfile.ZipFile, options: ReadOptions, limits: Limits) -> Table:
    try:
        book = CalamineWorkbook.from_filelike(_checked_copy(archive, limits))
        sheet = _choose_sheet(book, options.sheet)
        grid = sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
    except InputError:
        raise
    except (CalamineError, expat.ExpatError, ValueError, LookupError, OverflowError):
        raise InputError("The workbook is damaged. Open it and save it again, as xlsx or CSV.") from None
    head = [[_cell(cell) for cell in row] for row in grid[: max(HEAD_ROWS, options.header_row or 0)]]
    header = find_header(head, options)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        # A value merged down several rows belongs to each of them.
        if header < top < len(grid) and left < len(grid[top]):
            for row in grid[top + 1 : bottom + 1]:
                row[left] = grid[top][left]
    body = [series_of([_cell(row[c]) for row in grid[header + 1 :]]) for c in range(len(grid[0]) if grid else 0)]
    return table_from_grid(head, header, body, options, [])


def _cell(cell: Cell) -> Cell:
    if type(cell) is float:
        return int_if_whole(cell)
    if isinstance(cell, CellError):
        return cell.value
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    return None if isinstance(cell, str) and not cell.strip() else to_builtin(cell)


def _choose_sheet(book: CalamineWorkbook, name: str | None) -> CalamineSheet:
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    load = partial(book.get_sheet_by_name, load_merged_cells=True)
    if name is not None:
        names = [sheet.name for sheet in sheets]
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


def _checked_copy(archive: zipfile.ZipFile, limits: Limits) -> io.BytesIO:
    """Calamine fills in a sheet's whole rectangle and copies each shared string, so measure both before it does."""
    parts = {name: archive.read(name) for name in archive.namelist()}
    strings = b"".join(data for name, data in parts.items() if name.lower().endswith("sharedstrings.xml"))
    size_check = _SizeCheck([len(item) for item in re.split(rb"<(?:\w+:)?si[\s/>]", strings)[1:]], limits)
    copy = io.BytesIO()
    with zipfile.ZipFile(copy, "w") as target:
        for name, data in parts.items():
            if re.search(rb"<(?:[\w.-]+:)?sheetData", data):
                size_check.measure(data)
            target.writestr(name, data)
    copy.seek(0)
    return copy


@lru_cache(maxsize=2**14)
def _column_number(letters: str) -> int:
    return sum((ord(letter) - 64) * 26**power for power, letter in enumerate(reversed(letters.upper())))


class _SizeCheck:
    """Adds up what the sheets unpack to, and stops as soon as that is too much."""

    def __init__(self, string_sizes: list[int], limits: Limits) -> None:
        self._string_sizes, self._limits, self._bytes = string_sizes, limits, 0

    def measure(self, xml: bytes) -> None:
        row = column = height = width = 0
        shared = False

        def start(tag: str, attributes: dict[str, str]) -> None:
            nonlocal row, column, height, width, shared
            tag = tag.rpartition(":")[2]
            if tag == "c":
                shared = attributes.get("t") == "s"
                if reference := attributes.get("r"):
                    letters = reference.rstrip("0123456789")
                    row, column = int(reference[len(letters) :]), _column_number(letters[:4])
                else:
                    column += 1
            elif tag == "row":
                row, column = int(attributes.get("r", row + 1)), 0
            elif tag in ("v", "is") and (row > height or column > width):
                height, width = max(row, height), max(column, width)
                what = f"A sheet has a value in row {height:,} and one in column {width:,}, so it"
                check_bytes(self._bytes + _CELL_BYTES * height * width, self._limits, what)
                check_width(width, self._limits)

        def string(index: str) -> None:
            if shared and index.isdigit():
                self._bytes += self._string_sizes[int(index)]

        parser = expat.ParserCreate()
        parser.buffer_text, parser.StartElementHandler, parser.CharacterDataHandler = True, start, string
        parser.Parse(xml, True)
        self._bytes += _CELL_BYTES * height * width
        check_bytes(self._bytes, self._limits)
