"""Reads CSV and other delimited text. Every cell is read as text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import TypeAlias

import polars as pl

from plaintree.errors import InputError, Notice
from plaintree.files.layout import MAX_FOOTER_ROWS, Expected, Layout, is_blank
from plaintree.parallel import ahead
from plaintree.table.cells import counted, quoted
from plaintree.table.limits import Limits, check_bytes, check_width
from plaintree.table.options import A_SEPARATOR, ReadOptions
from plaintree.table.table import Table

_SEPARATOR_LINE = re.compile(rf'"?sep=({A_SEPARATOR})"?[,;\t]*[\r\n]+', re.IGNORECASE)
_BATCH_CELLS, _CHUNK_CELLS, _CHUNK_CHARACTERS = 4000, 1_000_000, 2**21
_LEAST_REGULAR, _WIDEST_REGULAR = 20_000, 500
"""With fewer characters or more columns, setting polars up takes longer than it saves."""

_Batch: TypeAlias = pl.DataFrame | list[list[str]]


def read_delimited(
    texts: Iterable[str],
    options: ReadOptions,
    limits: Limits,
    expected: Expected,
    notices: Sequence[Notice] = (),
    piece_bytes: int | None = None,
) -> Iterator[Table]:
    """The whole table, or pieces of about `piece_bytes`. Each of the texts ends with a line."""
    chunks = chain.from_iterable(map(_chunks, texts))
    first, rest = _first_lines(chunks, expected.head_rows(options))
    if hint := first and _SEPARATOR_LINE.fullmatch(first[0]):
        first[0] = "\n"
    separator = options.separator or (hint[1] if hint else _find_separator(first, expected))
    head, ends = _head(first, separator)
    check_width(max((len(row) - (row[-1:] == [""]) for row in head), default=0), limits)
    layout = Layout(head, options, expected, notices)
    body = chain(["".join(first[ends[layout.header] if layout.names else 0 :]) + rest], chunks)
    batch_rows = max(4 * MAX_FOOTER_ROWS, min(_BATCH_CELLS, (piece_bytes or 2**30) // 8) // layout.width)
    piece, n_rows = _Piece(layout, separator), 0
    try:
        for batch in _batches(body, separator, layout.width, batch_rows):
            n_rows += len(batch)
            check_bytes(layout.width * n_rows, limits)  # A blank line takes as much memory as a full one.
            # The last piece takes the remainder too, so that it holds all the totals and notes.
            if piece_bytes and 8 * layout.width * piece.n_rows >= piece_bytes and _could_hold_the_footer(batch):
                yield piece.table(is_last=False)
                piece = _Piece(layout, separator)
            piece.add(batch)
    except csv.Error:
        piece.refuse_next_row()
    yield piece.table(is_last=True)


def _chunks(text: str) -> Iterator[str]:
    """Whole lines, a few at a time, since `StringIO` takes four bytes for a character."""
    start = 0
    while start < len(text):
        end = text.find("\n", start + _CHUNK_CHARACTERS) + 1 or len(text)
        yield text[start:end]
        start = end


def _first_lines(chunks: Iterator[str], count: int) -> tuple[list[str], str]:
    """The lines, and what is left of the chunk that they end in."""
    lines: list[str] = []
    for chunk in chunks:
        lines += islice(source := io.StringIO(chunk, newline=""), count - len(lines))
        if len(lines) == count:
            return lines, source.read()
    return lines, ""


def _batches(chunks: Iterator[str], separator: str, width: int, batch_rows: int) -> Iterator[_Batch]:
    """Polars reads the chunks that are regular. It is lenient, so `csv` reads any other, and finds what is wrong."""
    batch: list[list[str]] = []
    parsed = ahead(lambda chunk: (chunk, _regular_rows(chunk, separator, width)), chunks)
    try:
        for chunk, frame in parsed:
            if frame is not None:
                yield from (batch, frame)
                batch = []
                continue
            for row in _rows_from(chunk, (later for later, _ in parsed), separator):
                batch.append(row)
                if len(batch) == batch_rows:
                    yield batch
                    batch = []
    except csv.Error:
        yield batch
        raise
    yield batch


def _regular_rows(chunk: str, separator: str, width: int) -> pl.DataFrame | None:
    """None unless every row has `width` fields, with quotes only around a whole field, and no space before one."""
    if separator == " " or width > _WIDEST_REGULAR or len(chunk) < _LEAST_REGULAR:
        return None
    if '"' not in chunk and f"{separator} " in chunk[:_LEAST_REGULAR]:
        chunk = chunk.replace(f"{separator} ", separator)
    mark = f"\\x{ord(separator):02x}"
    field = rf'(?:"(?:[^"]|"")*"|(?:[^ "{mark}\r\n][^"{mark}\r\n]*)?)'
    if not pl.Series([chunk]).str.contains(rf"\A(?:(?:{field}{mark}){{{width - 1}}}{field}\r?\n)*\z").item():
        return None
    # Behind a row of names, no text passes for a byte order mark or for the start of a compressed file.
    data = (separator.join(map(str, range(width))) + "\n" + chunk).encode()
    frame = pl.read_csv(data, separator=separator, infer_schema=False, null_values="" if '""' in chunk else None)
    longest = frame.select(pl.max_horizontal(pl.all().str.len_bytes().max())).item() or 0
    return frame if longest < csv.field_size_limit() else None


def _rows_from(chunk: str, later: Iterator[str], separator: str) -> Iterator[list[str]]:
    """The chunk's rows. If it ends within quotes, they go on until a later chunk ends with a row."""
    n_lines = 0

    def lines() -> Iterator[list[str]]:
        nonlocal n_lines
        for text in chain([chunk], later):
            n_lines += len(found := io.StringIO(text, newline="").readlines())
            yield found

    rows = csv.reader(chain.from_iterable(lines()), delimiter=separator, skipinitialspace=True, strict=True)
    for row in rows:
        yield row
        if rows.line_num == n_lines:
            return


def _could_hold_the_footer(batch: _Batch) -> bool:
    """Whether it has enough filled rows for all the totals and notes, and for some data to tell them by."""
    rows = batch.head(4 * MAX_FOOTER_ROWS).rows() if isinstance(batch, pl.DataFrame) else batch
    return sum(map(any, rows)) >= 2 * MAX_FOOTER_ROWS


def _head(lines: Sequence[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """The first rows, and how many lines end with each. Quotes may be misplaced here, as they are in titles."""
    rows, ends, reader = [], [], csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            rows.append(row)
            ends.append(reader.line_num)
    except csv.Error:
        if not rows:
            raise InputError(f"The file starts with a field of over {csv.field_size_limit():,} characters.") from None
    return rows, ends


def _find_separator(lines: Sequence[str], expected: Expected) -> str:
    """Pick the one that gives most lines the same width. A comma loses ties, since it also occurs in values."""
    lines = [line[:500_000] for line in lines if line.strip() and not line.startswith("# ")]
    if len(lines) > 1 and "," not in lines[0] and all(re.fullmatch(r"-?\d+(,\d+)?\s*", line) for line in lines[1:]):
        return ";"  # one column of numbers with decimal commas
    scores = {",": (0, 0.0)}
    for separator in dict.fromkeys(f"{expected.file.separator or ','}\t;|, "):
        try:
            rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        except csv.Error:
            continue
        widths = Counter(map(len, rows))
        count = max((count for width, count in widths.items() if width > 1), default=0)
        if separator == " " != expected.file.separator:  # Spaces occur in titles, labels and dates.
            score = count / 2 * (count >= 0.9 * len(rows) and len(rows) > 1)
        else:
            score = (count + 0.5 * (separator != ",")) * (count > 0 and count >= widths[1] / 4)
        scores[separator] = max(map(expected.names_in, rows), default=0) * (score > 0 or separator == ","), score
    return max(scores, key=scores.__getitem__)


class _Piece:
    """Collects rows of text as columns."""

    def __init__(self, layout: Layout, separator: str) -> None:
        self._layout, self._separator, self.n_rows = layout, separator, 0
        self._needed = max((at for at, name in enumerate(layout.names, 1) if name), default=layout.width)
        self._columns = [pl.Series(dtype=pl.String) for _ in range(layout.width)]
        self._cells = pl.Series(dtype=pl.String)
        self._malformed: dict[int, str] = {}

    def refuse_next_row(self) -> None:
        self.add([["?"] * self._layout.width])
        self._malformed[self.n_rows - 1] = (
            "has a quotation mark that is not closed where its field ends, or a field of more than "
            f"{csv.field_size_limit():,} characters. Within quotes, write a quote twice."
        )
        self.table(is_last=False)

    def add(self, batch: _Batch) -> None:
        if isinstance(batch, pl.DataFrame):
            self._flush()
            for column, cells in zip(self._columns, batch.get_columns(), strict=True):
                column.append(cells)
            self.n_rows += len(batch)
            return
        if set(map(len, batch)) != {width := self._layout.width}:
            batch = [row if len(row) == width else self._padded(row, at) for at, row in enumerate(batch, self.n_rows)]
        self._cells.append(pl.Series(list(chain.from_iterable(batch)), dtype=pl.String))
        self.n_rows += len(batch)
        if len(self._malformed) > MAX_FOOTER_ROWS:
            self.table(is_last=False)
        if len(self._cells) >= _CHUNK_CELLS:
            self._flush()

    def table(self, is_last: bool) -> Table:
        """Raises InputError for a malformed row, unless that is in the last piece's footer."""
        self._flush()
        return self._layout.table([s.rechunk() for s in self._columns], is_last, self._malformed, self._separator)

    def _padded(self, row: list[str], position: int) -> list[str]:
        """Spare separators are harmless, but a row with any other width is no row of data."""
        width = self._layout.width
        if not all(map(is_blank, row)) and (len(row) < self._needed or not all(map(is_blank, row[width:]))):
            self._malformed[position] = (
                f"has {counted(len(row), 'field')}, but there are {counted(width, 'column')}. Give it one field for "
                f"each, with quotes around any that contains {quoted(self._separator)}, or set `read.separator` or "
                "`read.header_row`."
            )
            if len(row) == width + 1 and not position:
                self._malformed[position] += " If each row starts with its own name, give that column a name too."
        return (row + [""] * width)[:width]

    def _flush(self) -> None:
        if not len(self._cells):
            return
        cells, self._cells = self._cells.rechunk(), pl.Series(dtype=pl.String)
        cells = cells.set(cells == "", None)
        for position, column in enumerate(self._columns):
            column.append(cells.gather_every(len(self._columns), position))
