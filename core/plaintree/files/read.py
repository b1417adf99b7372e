"""Reads a file into a table, whole or in pieces. The format is detected from the content."""

import codecs
import gzip
import io
import json
import math
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from plaintree.errors import InputError, Notice
from plaintree.files.delimited import read_delimited
from plaintree.files.layout import Expected
from plaintree.files.workbook import read_workbook
from plaintree.table.limits import Limits, check_bytes
from plaintree.table.options import ReadOptions, TrainingFile
from plaintree.table.schema import Schema
from plaintree.table.table import ColumnFormats, Origin, Table, from_records, joint_decimal

HELD_BYTES = 128 * 2**20
_CELL_BYTES = 16
"""What polars needs for a text, besides the text that it counts."""
_NO_OPTIONS = ReadOptions()
_FORMATS = "Send CSV, xlsx, Parquet or JSON records."
_ARFF = re.compile(r"^@relation\s[^@]*^@attribute\s", re.IGNORECASE | re.MULTILINE)
_JSON_START = re.compile(r'\s*(?://[^\n]*\n\s*)*(?:\[\s*[\[{\]]|\{\s*["}]|\[\s*[-\d"][^\]\n]*(?:,|\]\s*\Z))')
_PARQUET = b"PAR1\x15"
_NOT_DELIMITED = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:[\[{<%@]|//|PK\x03|\x1f\x8b)")


def read_file(
    source: Path | bytes, options: ReadOptions = _NO_OPTIONS, limits: Limits = Limits(), like: Schema | None = None
) -> Table:
    """For a file that a model is to read, `like` is the model's schema, which knows how its training file was read."""
    expected = Expected.by(like)
    check_bytes(len(source) if isinstance(source, bytes) else source.stat().st_size, limits, "The file")
    if not isinstance(source, bytes):
        if _first_bytes(source).startswith(_PARQUET):
            return next(_read_parquet(source, options, limits, expected))
        source = source.read_bytes()
    try:
        return _read_bytes(source, options, limits, expected, unpack=True)
    except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, NotImplementedError):
        raise InputError("The file is damaged or cut short, and cannot be unpacked. Save or send it again.") from None


def read_pieces(
    path: Path, options: ReadOptions, limits: Limits, like: Schema | None = None, piece_bytes: int = 2**22
) -> Iterator[Table]:
    """The same rows as `read_file`, a piece at a time. A workbook, an archive, JSON and UTF-16 are one piece."""
    expected = Expected.by(like)
    check_bytes(size := path.stat().st_size, limits, "The file")
    if (first_bytes := _first_bytes(path)).startswith(_PARQUET):
        return _read_parquet(path, options, limits, expected, piece_bytes)
    if size < 2 * piece_bytes or b"\0" in first_bytes or _NOT_DELIMITED.match(first_bytes):
        return iter([read_file(path, options, limits, like)])
    decoder = _Decoder(options, expected)
    texts = map(decoder.decode, _whole_lines(path, piece_bytes))
    return map(decoder.noted, read_delimited(texts, options, limits, expected, decoder.notices, piece_bytes))


def _read_parquet(
    source: Path | bytes, options: ReadOptions, limits: Limits, expected: Expected, piece_bytes: int | None = None
) -> Iterator[Table]:
    from plaintree.files.parquet import read_parquet  # Here, so that serving starts without pyarrow.

    return (_with_options(piece, expected.stated(options)) for piece in read_parquet(source, limits, piece_bytes))


def _first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4096)


def _whole_lines(path: Path, piece_bytes: int) -> Iterator[bytes]:
    with path.open("rb") as file:
        while data := file.read(piece_bytes):
            yield data + file.readline()


def _read_bytes(data: bytes, options: ReadOptions, limits: Limits, expected: Expected, unpack: bool) -> Table:
    if data.startswith(_PARQUET) or data[:4] == data[-4:] == b"PAR1":
        return next(_read_parquet(data, options, limits, expected))
    if data.startswith(b"PK\x03\x04"):
        archive = _open_archive(data, limits)
        names = [
            name for name in archive.namelist() if not name.endswith(("/", ".DS_Store")) and "__MACOSX" not in name
        ]
        if "xl/workbook.xml" in names:
            return read_workbook(archive, options, limits, expected)
        if not unpack or len(names) != 1:
            raise InputError(f"The file is neither an xlsx workbook nor a zip of one table. {_FORMATS}")
        return _read_bytes(archive.read(names[0]), options, limits, expected, unpack=False)
    if data.startswith(b"\x1f\x8b") and unpack:
        unpacked = io.BytesIO()
        with gzip.open(io.BytesIO(data)) as file:
            while unpacked.write(file.read(2**20)):
                check_bytes(unpacked.tell(), limits)
        return _read_bytes(unpacked.getvalue(), options, limits, expected, unpack=False)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError("The file is an old xls workbook or has a password. Save it as xlsx or CSV, without one.")
    text = (decoder := _Decoder(options, expected)).decode(data)
    if _JSON_START.match(text):
        return _with_options(from_records(_parse_json(text), limits), expected.stated(options), decoder.notices)
    if re.match(r"\s*<(?:[?!]|html|table)", text, re.IGNORECASE):
        raise InputError(f"The file is HTML or XML. {_FORMATS}")
    if _ARFF.search(re.sub(r"(?m)^%.*|^[ \t]+", "", text[:200_000])):
        raise InputError(f"The file is in Weka's format, ARFF. {_FORMATS} Weka can save it as CSV.")
    return decoder.noted(next(read_delimited([text], options, limits, expected, decoder.notices)))


def _with_options(table: Table, stated: TrainingFile, notices: Iterable[Notice] = ()) -> Table:
    return Table(
        table.columns, table.origin.model_copy(update={"stated": stated, "notices": (*notices, *table.notices)})
    )


def _open_archive(data: bytes, limits: Limits) -> zipfile.ZipFile:
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
    except ValueError as error:
        raise zipfile.BadZipFile from error
    # `zipfile` reads no more than the sizes that are declared here.
    check_bytes(sum(member.file_size for member in archive.infolist()), limits)
    for member in archive.infolist():
        if member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InputError("The archive has a password or an unusual compression. Send the table itself.")
        if member.header_offset < 0:
            raise zipfile.BadZipFile
    return archive


class _Decoder:
    """Decodes the pieces of one file. The first that is not ASCII shows its encoding."""

    def __init__(self, options: ReadOptions, expected: Expected) -> None:
        self._options, self._expected, self._encoding = options, expected, "ascii"
        self.notices: list[Notice] = []

    def decode(self, data: bytes) -> str:
        text, used = _decode(data, self._options, self._expected, self.notices)
        if self._encoding == "ascii" and not data.isascii():
            self._encoding = "utf-8-sig" if data.startswith(codecs.BOM_UTF8) else codecs.lookup(used).name
        return text

    def noted(self, table: Table) -> Table:
        return Table(table.columns, table.origin.model_copy(update={"encoding": self._encoding}))


def _decode(data: bytes, options: ReadOptions, expected: Expected, notices: list[Notice]) -> tuple[str, str]:
    from bs4 import UnicodeDammit  # Here, so that serving starts without it.

    stated, trained = [options.encoding] if options.encoding else [], expected.file.encoding
    # Text in an encoding of several bytes to a letter has NULs, which would pass for UTF-8.
    likely = [trained, "utf-8"] if trained and b"\0" in data[:100] else ["utf-8", *filter(None, [trained]), "cp1252"]
    decoded = UnicodeDammit(data, known_definite_encodings=stated, user_encodings=likely)
    text, used = decoded.unicode_markup or "", decoded.original_encoding or "utf-8"
    start = text[:4096]
    if start.startswith("%PDF") or len(re.findall(r"[\0-\x08\x0e-\x1a]", start)) > len(start) / 20:
        raise InputError.about(
            "read.encoding", f"The file is not text. {_FORMATS} If it is UTF-16, set `read.encoding`."
        )
    garbled = text and decoded.contains_replacement_characters
    if stated and (garbled or codecs.lookup(used).name != codecs.lookup(stated[0]).name):
        raise InputError.about("read.encoding", f"The file is not valid {stated[0]}. Correct `read.encoding`.")
    if garbled:
        raise InputError.about(
            "read.encoding", "The file is neither UTF-8 nor Windows-1252, or is damaged. Set `read.encoding`."
        )
    if not (stated or notices or used.startswith("utf") or (trained and codecs.lookup(used) is codecs.lookup(trained))):
        message = f"The file is not UTF-8, and was read as {used}. If letters look wrong, set `read.encoding`."
        notices.append(Notice(code="encoding", message=message))
    return text, used


def _parse_json(text: str) -> list[Any]:
    """An array of records, or one record after another."""
    decoder, blank, values = json.JSONDecoder(), re.compile(r"\s*"), []
    end = 0
    try:
        while (end := blank.match(text, end).end()) < len(text):  # type: ignore[union-attr]
            value, end = decoder.raw_decode(text, end)
            values.append(value)
    except json.JSONDecodeError as error:
        raise InputError(
            f"The file is not valid JSON at line {error.lineno}, column {error.colno}: {error.msg}. Correct it there."
        ) from None
    except (ValueError, RecursionError):
        raise InputError("The file's JSON is nested too deeply or has too long a number. Send flat records.") from None
    if len(values) == 1 and isinstance(values[0], dict):
        # Such as {"rows": [...]}.
        arrays = [value for value in values[0].values() if isinstance(value, list) and value]
        if len(arrays) == 1 and isinstance(arrays[0][0], dict):
            return arrays[0]
    return values[0] if len(values) == 1 and isinstance(values[0], list) else values


class SpooledTable:
    """A table in pieces. Beyond `HELD_BYTES` they lie on disk, so that scoring a file takes bounded memory."""

    def __init__(self, pieces: Iterable[Table], folder: Path) -> None:
        self._pieces: list[tuple[Table | Path, list[str]]] = []
        origins: list[Origin] = []
        self.notices: list[Notice] = []
        size = 0
        for piece in pieces:
            self.notices += [notice for notice in piece.notices if notice not in self.notices]
            if piece.n_rows:
                size += piece.n_bytes + _CELL_BYTES * piece.n_rows * len(piece.names)
                if path := folder / f"piece-{len(self._pieces)}" if size > HELD_BYTES else None:
                    piece.save(path)
                self._pieces.append((path or piece, piece.names))
                origins.append(piece.origin)
        self.names = list(dict.fromkeys(name for _, names in self._pieces for name in names))
        decimal = joint_decimal(origins)
        self.origin = origins[-1].model_copy(update={"decimal": decimal})
        self._formats = ColumnFormats(partial(_column_pieces, self._pieces))

    def slices(self, n_rows: int) -> Iterator[Table]:
        for kept, _ in self._pieces:
            piece = kept if isinstance(kept, Table) else Table.load(kept)
            # A piece drops a column that has neither a name nor, in its rows, a value.
            blank = pl.Series(dtype=pl.String).clear(piece.n_rows)
            columns = {name: piece.columns.get(name, blank) for name in self.names}
            evenly = math.ceil(piece.n_rows / math.ceil(piece.n_rows / n_rows))
            yield from Table(columns, self.origin, self._formats).slices(evenly)


def _column_pieces(pieces: list[tuple[Table | Path, list[str]]], name: str) -> Iterator[pl.Series]:
    for kept, names in pieces:
        if name in names and isinstance(kept, Table):
            yield kept.columns[name]
        elif name in names and isinstance(kept, Path):
            yield pl.read_parquet(kept, columns=[names.index(name)], glob=False).to_series()
