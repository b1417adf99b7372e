import gzip
import io
import json
import re
import zipfile
from datetime import datetime

import openpyxl
import polars as pl
import pytest

from plaintree.errors import InputError, TooLargeError
from plaintree.files.read import read_file
from plaintree.table.cells import text_series
from plaintree.table.limits import Limits
from plaintree.table.options import ReadOptions
from plaintree.table.prepare import prepare
from plaintree.table.spec import DataSpec
from plaintree.table.table import Table, from_records

CLEAN = "port,load,y\nMalmö,1234.5,a\nHull,-2.25,b\nHull,7,a\n"
HEADER, *LINES = CLEAN.splitlines(keepends=True)
BODY = "".join(LINES)
ROWS = [["port", "load", "y"], ["Malmö", 1234.5, "a"], ["Hull", -2.25, "b"], ["Hull", 7, "a"]]
RECORDS = [dict(zip(ROWS[0], row, strict=True)) for row in ROWS[1:]]


def written(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def texts_of(table):
    return pl.DataFrame({name: text_series(series) for name, series in table.columns.items()})


def workbook(far_cell=None, merged=None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    if merged:
        sheet.merge_cells(merged)
    if far_cell:
        sheet[far_cell] = 1
    return written(book.save)


def zipped(text):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("table.csv", text)
    return file.getvalue()


def with_shared_strings(content):
    """As Excel saves text: once, with each cell pointing to it."""
    strings, file = {}, io.BytesIO()

    def share(match):
        return b't="s"><v>%d</v>' % strings.setdefault(match[1], len(strings))

    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(file, "w") as target:
        for name in set(source.namelist()) - {"xl/sharedStrings.xml"}:
            target.writestr(name, re.sub(rb't="inlineStr"><is>(.*?)</is>', share, source.read(name)))
        assert strings
        target.writestr("xl/sharedStrings.xml", b"<sst>%s</sst>" % b"".join(b"<si>%s</si>" % s for s in strings))
    return file.getvalue()


SAVED = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "german": "port;load;y\nMalmö;1.234,5;a\nHull;-2,25;b\nHull;7;a\n",
    "accountant": 'port, load, y\nMalmö, "$1,234.50", a\nHull, ($2.25), b\nHull, $7, a\n',
    "sep line": "sep=|\n" + CLEAN.replace(",", "|"),
    "title": "Report,,\n,,\n" + CLEAN,
    "details": "# From the port\nExported,2024-01-31\nRows,3\n" + CLEAN,
    "group names": "Where,What,\n" + CLEAN,
    "totals": CLEAN + "Total,1239.25,\n",
    "notes": CLEAN + "\nSource: the port\n",
    "blank rows": HEADER + "\n  \n" + BODY + ",,\n\n",
    "spare separators": HEADER + BODY.replace("\n", ",\n"),
    "spaces": "port  load y\nMalmö 1234.5 a\nHull  -2.25 b\nHull  7 a\n",
    "totals and means": CLEAN + "Total,1239.25,\nAverage,413.083,\nSource: the port\n",
    "gzip": gzip.compress(CLEAN.encode()),
    "zip": zipped(CLEAN),
    "json": json.dumps(RECORDS),
    "json lines": "\n".join(map(json.dumps, RECORDS)),
    "parquet": written(pl.DataFrame(RECORDS).write_parquet),
    "shared strings": with_shared_strings(workbook(data=ROWS)),
    "merged cells": workbook(merged="A3:A4", data=ROWS),
    "xlsx": workbook(notes=[["Read me"], ["first"]], data=[["Report"], [], *ROWS, ["Total", 1239.25]]),
}


def as_bytes(content):
    return content.encode() if isinstance(content, str) else content


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_same_numbers(way, tmp_path):
    path = tmp_path / "table [1]"
    path.write_bytes(as_bytes(SAVED[way]))
    data = prepare(read_file(path), DataSpec(target="y"))
    assert [(f.name, f.levels) for f in data.schema.features] == [("port", ("Hull", "Malmö")), ("load", ())]
    assert data.x.tolist() == [[1, 1234.5], [0, -2.25], [0, 7]]
    assert data.y.tolist() == [[0], [1], [0]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        (HEADER, "no rows"),
        (CLEAN + "Hull,3\nHull,3,a\n", r"Row 3 \(line 5 of the file\) has 2 fields"),
        (CLEAN + "Hull,3,5,a\n", "line 5 of the file. has 4 fields"),
        (CLEAN + '"Hull,3,a\nHull,3,a\n', "line 5 of the file. has a quotation mark"),
        (CLEAN + "Hull City,3,5,a\n", "has 4 fields"),
        (CLEAN + "Hul", "has 1 field"),
        (CLEAN + CLEAN, "line 5 of the file. repeats the column names"),
        (BODY * 3, "looks like data.*header_row"),
        ("1.5,40,no\n2.5,41,no\n0.5,42,yes\n", "looks like data"),
        ("% From Weka\n@RELATION loans\n\n@ATTRIBUTE months numeric\n@DATA\n1\n", "ARFF"),
        ("x" * 1001 + ",y\n1,2\n", "over 1,000 characters"),
        ("a,a,y\n1,2,3\n", "Several columns are called 'a'"),
        ('[{"a": 1},]', "not valid JSON at line 1"),
        (bytes(range(256)), "not text"),
        (SAVED["xlsx"][:-200], "damaged"),
        (SAVED["parquet"][:-20], "damaged"),
        (SAVED["gzip"][:-10], "damaged"),
        (workbook(a=ROWS, b=ROWS), "read.sheet"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(content, cause):
    with pytest.raises(InputError, match=cause):
        read_file(as_bytes(content))


def test_options_settle_what_the_content_does_not():
    assert read_file(workbook(a=ROWS, b=[["x"], [1]]), ReadOptions(sheet="B")).head(5) == [{"x": 1}]
    assert read_file(b"1,2\n", ReadOptions(header_row=0)).head(5) == [{"column 1": "1", "column 2": "2"}]
    assert read_file("порт\n1\n".encode("cp1251"), ReadOptions(encoding="cp1251")).names == ["порт"]


@pytest.mark.parametrize("name", ["PARENT", "PAR1"])
def test_a_name_that_starts_like_parquet_is_a_name(name):
    assert read_file(f"{name},y\n1,a\n".encode()).names == [name, "y"]


def test_bytes_that_are_no_letters_are_refused_and_never_replaced():
    with pytest.raises(InputError, match=r"read\.encoding"):
        read_file(b"x,y\n" + bytes(range(128, 256)) + b",1\n")


def test_quotes_and_empty_last_fields_are_kept():
    assert texts_of(read_file(b'a,b\n"x,\ny",\n5" pipe,1\n')).rows() == [("x,\ny", None), ('5" pipe', "1")]


@pytest.mark.parametrize(
    "content",
    [
        b"a\n" * 600_000,
        gzip.compress(b"a\n" * 600_000),
        zipped("a\n" * 600_000),
        workbook("XFD1048576", data=ROWS),
        with_shared_strings(workbook(data=[["x" * 30_000]] * 100)),
        written(pl.DataFrame({"a": [0.0] * 200_000}).write_parquet),
        written(pl.DataFrame({"a": ["x" * 10_000] * 200}).write_parquet),
        json.dumps([{f"key{i}": 1} for i in range(1000)]).encode(),
    ],
    ids=["plain", "gzip", "zip", "far cell", "shared strings", "parquet", "parquet text", "sparse records"],
)
def test_the_limit_holds_for_the_unpacked_size(content):
    with pytest.raises(TooLargeError):
        read_file(content, limits=Limits(file_bytes=1_000_000))


@pytest.mark.parametrize("way", ["clean", "json", "parquet", "xlsx"])
def test_too_many_columns_are_refused(way):
    with pytest.raises(InputError, match="3 columns, and the limit is 2"):
        read_file(as_bytes(SAVED[way]), limits=Limits(columns=2))


def test_saving_loses_nothing(tmp_path):
    mixed = from_records([{"*": "01", "n": 2**70, "t": datetime(2024, 1, 31)}, {"*": 1, "n": float("nan")}])
    assert mixed.head(2) == [{"*": "01", "n": str(2**70), "t": "2024-01-31T00:00:00"}, {"*": 1, "n": "nan", "t": None}]
    for table in (mixed, read_file(("Report\n" + SAVED["german"]).encode())):
        table.save(tmp_path / "saved")
        loaded = Table.load(tmp_path / "saved")
        assert (loaded.head(9), loaded.origin) == (table.head(9), table.origin)
    assert (loaded.origin.decimal, loaded.notices[0].code) == (",", "skipped_rows")


@pytest.mark.parametrize(
    ("last", "is_data"),
    [
        ("Mean Machine Ltd,30,", True),
        ("Total Energies,30,", True),
        ("Total,30,", True),
        ("Total:,1300,", False),
        ("Mean load,413.08,", False),
    ],
)
def test_a_last_row_is_not_taken_for_totals_by_its_first_word_alone(last, is_data):
    table = read_file((CLEAN + last).encode())
    assert (table.n_rows, len(table.notices)) == ((4, 0) if is_data else (3, 1))
