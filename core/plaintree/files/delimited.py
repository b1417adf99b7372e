"""Reads CSV and other delimited text. Every cell is read as text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice

import polars as pl

from plaintree.errors import InputError, Notice
from plaintree.files.layout import HEAD_ROWS, Edges, find_header, is_blank, table_from_grid
from plaintree.files.options import A_SEPARATOR, ReadOptions
from plaintree.table.cells import counted, quoted
from plaintree.table.limits import Limits, check_bytes, check_width
from plaintree.table.table import Table

_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_SEPARATOR_LINE = re.compile(rf'"?sep=({A_SEPARATOR})"?[,;\t]*\r?\n', re.IGNORECASE)
_BATCH_CELLS = 500_000


class _Rows:
    """Iterates over a text's rows. `end` is the offset after the last row read."""

    def __init__(self, text: str, separator: str, start: int, lines_before: int, strict: bool = False) -> None:
        self.end = start
        self._text, self._lines_before = text, lines_before
        self._reader = csv.reader(self._lines(start), delimiter=separator, skipinitialspace=True, strict=strict)

    def _lines(self, start: int) -> Iterator[str]:
        for match in _LINE.finditer(self._text, start):
            self.end = match.end()
            yield match[0]

    def __iter__(self) -> Iterator[list[str]]:
        while True:
            start = self.end
            try:
                yield next(self._reader)
            except StopIteration:
                return
            except csv.Error:
                raise InputError(
                    f"Line {self.line(start + 1)} has a quotation mark that is not closed where its field ends, or a "
                    f"field of more than {csv.field_size_limit():,} characters. Within quotes, write a quote twice."
                ) from None

    def line(self, end: int) -> int:
        return self._lines_before + self._text.count("\n", 0, end - 1) + 1


def read_delimited(
    texts: Iterable[str], options: ReadOptions, limits: Limits, notices: list[Notice]
) -> Iterator[Table]:
    """A table for each piece of the text. A piece must end with a line, though that may be within a quoted field."""
    pieces = map(_with_line_feeds, texts)
    text = next(pieces)
    hint = _SEPARATOR_LINE.match(text)
    start = hint.end() if hint else 0
    separator = options.separator or (hint[1] if hint else _find_separator(text))
    head, ends, rows = [], [], _Rows(text, separator, start, 0)
    for row in islice(rows, max(HEAD_ROWS, options.header_row or 0)):
        check_width(len(row) - (row[-1:] == [""]), limits)
        head.append(row)
        ends.append(rows.end)
    header = find_header(head, options)
    start = ends[header] if header >= 0 else start
    names = head[header] if header >= 0 else ["?"] * max(map(len, head), default=0)
    lines_before = 0
    for next_piece in chain(pieces, [None]):
        # A blank line takes as much memory as a full one.
        check_bytes(len(names) * (lines_before + text.count("\n")), limits)
        edges = Edges(top=not lines_before, bottom=next_piece is None)
        end = (
            len(text)
            if edges.bottom or '"' not in text
            else _last_row_start(_Rows(text, separator, start, lines_before))
        )
        body = _read_regular(text[start:end], separator, len(names))
        if body is None:
            rows = _Rows(text[:end], separator, start, lines_before, strict=True)
            body = _read_irregular(rows, names, separator, notices, edges)
        yield table_from_grid(head, header, body, options, notices, separator, edges)
        lines_before += text.count("\n", 0, end)
        text, start = text[end:] + (next_piece or ""), 0


def _with_line_feeds(text: str) -> str:
    return re.sub(r"\r+\n|\r", "\n", text) if "\r" in text and text.count("\r") > text.count("\r\n") else text


def _last_row_start(rows: _Rows) -> int:
    """The offset of the last row, which may continue in the next piece."""
    start = end = rows.end
    for _ in rows:
        start, end = end, rows.end
    return start


def _find_separator(text: str) -> str:
    """Pick the one that gives most lines the same width. A comma loses ties, since it also occurs in values."""
    lines = [match[0][:500_000] for match in islice(_LINE.finditer(text), HEAD_ROWS)]
    lines = [line for line in lines if line.strip() and not line.startswith("# ")]
    if len(lines) > 1 and "," not in lines[0] and all(re.fullmatch(r"-?\d+(,\d+)?\s*", line) for line in lines[1:]):
        return ";"  # one column of numbers with decimal commas
    best, best_count = ",", 0
    for separator in "\t;|,":
        try:
            widths = Counter(map(len, csv.reader(lines, delimiter=separator, skipinitialspace=True)))
        except csv.Error:
            continue
        count = max((count for width, count in widths.items() if width > 1), default=0)
        if count > best_count and count >= widths[1] / 4:
            best, best_count = separator, count
    return best


def _read_regular(body: str, separator: str, width: int) -> list[pl.Series] | None:
    """Parse with polars. Return None unless every line is blank or has exactly `width` well-formed fields."""
    data = body.encode().rstrip(b"\r\n") + b"\n"
    has_quotes = b'"' in data
    if separator == " " or (has_quotes and (f'{separator} "'.encode() in data or re.search(rb'(?m)^ +"', data))):
        return None
    schema = dict.fromkeys(map(str, range(width)), pl.String)
    try:
        # The line of separators keeps polars from taking the data for a compressed file or another width.
        source = io.BytesIO(separator.join(schema).encode() + b"\n" + data)
        frame = pl.read_csv(source, separator=separator, schema=schema)
    except pl.exceptions.PolarsError:
        return None
    columns = frame.get_columns()
    if columns[-1].null_count():
        # Polars pads short lines silently, so count the separators.
        n_separators = data.count(separator.encode())
        if has_quotes:
            n_separators -= sum(frame.select(pl.all().str.count_matches(separator, literal=True).sum()).row(0))
        if n_separators != (width - 1) * frame.height:
            return None
    return columns


def _read_irregular(
    rows: _Rows, names: list[str], separator: str, notices: list[Notice], edges: Edges
) -> list[pl.Series]:
    """Parse with `csv`, allowing blank lines, comments, final notes and spare separators, but no other ragged line."""
    width = len(names)
    needed = max(position for position, name in enumerate(names, 1) if name.strip())
    columns = [pl.Series(dtype=pl.String) for _ in names]
    batch: list[list[str]] = []
    notes: list[tuple[int, list[str]]] = []
    comments = 0

    def flush() -> None:
        for column, cells in zip(columns, zip(*batch, strict=True), strict=False):
            column.append(pl.Series([cell or None for cell in cells], dtype=pl.String))
        batch.clear()

    def ragged(end: int, row: list[str]) -> InputError:
        return InputError(
            f"Line {rows.line(end)} has {counted(len(row), 'field')}, but there are {counted(width, 'column name')}. "
            f"Give it one field for each, with quotes around any that contains {quoted(separator)}, or set "
            "`read.separator` or `read.header_row`."
        )

    for row in rows:
        if len(row) != width:
            if all(map(is_blank, row)):
                row = []
            elif row[0].startswith("#") and len(row) < needed:
                comments += 1
                continue
            elif len(row) == 1 < needed and len(notes) < 10 and not row[0].strip()[:1].isdigit():
                notes.append((rows.end, row))
                continue
            elif len(row) < needed or not all(map(is_blank, row[width:])):
                raise ragged(*(notes[0] if notes else (rows.end, row)))
            row = (row + [""] * width)[:width]
        if notes and any(row):
            raise ragged(*notes[0])
        batch.append(row)
        if len(batch) * width >= _BATCH_CELLS:
            flush()
    if notes and not edges.bottom:
        raise ragged(*notes[0])
    flush()
    if skipped := comments + len(notes):
        where = f", from line {rows.line(notes[0][0])} on" if notes and not comments else ""
        message = f"Skipped {counted(skipped, 'line')} of comments or notes{where}."
        notices.append(Notice(code="skipped_rows", message=message))
    return columns
