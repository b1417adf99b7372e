import csv
import io
from datetime import datetime

import openpyxl
import pytest

from plaintree.errors import InputError
from plaintree.files.read import read_file
from plaintree.table.table import from_records
from tests.support import answers, fit_mixed, fit_rows, mixed_rows, records, scored_file


def scored(model, table, **options):
    text = scored_file(model, table, **options).decode()
    return list(csv.DictReader(io.StringIO(text, newline="")))


@pytest.fixture(scope="module")
def model():
    return fit_rows(records(x=[-3, 2] * 20, y=["=low", "high"] * 20))


def test_a_file_gets_the_answers_of_its_records(monkeypatch):
    monkeypatch.setattr("plaintree.explain.scored_file.CELLS_AT_ONCE", 500)
    rows = mixed_rows(200, seed=0)
    model = fit_mixed(rows, "late")
    lines = scored(model, from_records(rows))
    assert list(lines[0]) == [*rows[0], "prediction", "probability_no", "probability_yes", "rule", "reason", "warnings"]
    assert [(line["prediction"], float(line["probability_yes"]), line["reason"]) for line in lines] == [
        (answer["prediction"], answer["probabilities"]["yes"], answer["reason"]) for answer in answers(model, rows)
    ]


def test_text_never_becomes_a_formula_and_no_column_is_lost(model):
    (line,) = scored(model, read_file(b"x,@note,rule\n-3,=1+1,mine\n"))
    assert [line[name] for name in ("x", "'@note", "rule (input)", "prediction")] == ["-3", "'=1+1", "mine", "'=low"]


@pytest.mark.parametrize("first", ["-,-", "?,?", "#7,", "Total,2", "NA,NA"])
@pytest.mark.parametrize("last", ["\nc17,", "Total,2", "Total Energies,4", "-,-"])
def test_every_row_that_holds_anything_comes_back_in_order_with_its_warnings(model, first, last):
    lines = scored(model, read_file(f"id,x\n{first}\na,2\n,\nb,900\nc,-3\n{last}\n".encode()))
    assert [line["id"].lstrip("'") for line in lines] == [first.split(",")[0], *"abc", last.strip().split(",")[0]]
    assert ["far outside" in line["warnings"] for line in lines] == [False, False, True, False, False]


def test_a_bad_row_fails_the_file_or_gets_its_own_error(model):
    table = read_file(b"x,note\n2,a\nabc,b\n")
    with pytest.raises(InputError) as refusal:
        scored(model, table)
    assert [(fault.row, fault.field) for fault in refusal.value.faults] == [(1, "x")]
    good, bad = scored(model, table, skip_errors=True)
    assert (good["prediction"], good["error"], bad["prediction"]) == ("high", "", "")
    assert "abc" in bad["error"]


@pytest.fixture(scope="module")
def halves():
    return fit_rows(records(x=[-3, 2] * 20, y=[0.5, -1.25] * 20), task="regression")


@pytest.mark.parametrize(
    ("file", "start"),
    [
        ("id,x\na,2.5\n", "a,2.5,-1.25,"),
        ('id,x\n"1,5",2\n', '"1,5",2,-1.25,'),
        ('id,x\na,"2,5"\n', 'a,"2,5","-1,25",'),
        ("id;x\n1.5.2;2,5\n", "1.5.2;2,5;-1,25;"),
        ("x\n2\n", "2,-1.25,"),
        ("x\n2,5\n", "2,5;-1,25;"),
        ("id;x\na;2\n", "a;2;-1,25;"),
        ("id;x\na;2.5\n", "a;2.5;-1.25;"),
        ("id\tx\na\t2,5\n", "a\t2,5\t-1,25\t"),
        ("id;x\n-1 234,50 €;2,5\n", "-1 234,50 €;2,5;-1,25;"),
        ("id;x\n-2+3;2,5\n", "'-2+3;2,5;-1,25;"),
    ],
)
def test_a_file_comes_back_with_its_own_separator_and_decimal_mark(halves, file, start):
    table = read_file(file.encode(), like=halves.schema)
    assert scored_file(halves, table).decode().splitlines()[1].startswith(start)
    (plain,) = scored(halves, table, file_format="plain_csv")
    assert plain["prediction"] == "-1.25"


@pytest.mark.parametrize(
    ("sent", "written"),
    [("utf-8", "utf-8"), ("utf-8-sig", "utf-8-sig"), ("cp1252", "utf-8-sig"), ("utf-16", "utf-16")],
)
def test_accents_come_back_in_an_encoding_that_the_same_spreadsheet_recognises(halves, sent, written):
    table = read_file("né\tx\nZoë\t2\n".encode(sent))
    assert scored_file(halves, table).startswith("né\tx\tprediction".encode(written))
    assert scored_file(halves, table, file_format="plain_csv").startswith("né,x,prediction".encode())


def test_an_ascii_file_gets_a_byte_order_mark_only_if_its_answers_need_one(model):
    accented, table = fit_rows(records(x=[-3, 2] * 20, y=["payé", "dû"] * 20)), read_file(b"x\n2\n")
    assert scored_file(model, table).startswith(b"x,")
    assert scored_file(accented, table).startswith("x,".encode("utf-8-sig"))
    assert scored_file(accented, from_records([{"x": 2}])).startswith(b"x,")


def sheet_of(model, file):
    scored = scored_file(model, read_file(file), file_format="xlsx")
    return openpyxl.load_workbook(io.BytesIO(scored)).active


def test_a_workbook_keeps_each_cells_value_and_type(model):
    texts = ["=1+1", "007", "12", "<r><t>a</t></r>", "https://example.com", "Zoë"]
    cells = [-3.5, datetime(2024, 2, 1, 6, 30), True, None, 0.95, *texts]
    book = openpyxl.Workbook()
    book.active.append(["x", *(f"column {letter}" for letter in "bcdefghijk")])
    book.active.append(cells)
    book.active["E2"].number_format, book.active["F2"].data_type = "0%", "s"
    book.save(file := io.BytesIO())
    row = sheet_of(model, file.getvalue())[2]
    assert [cell.value for cell in row[:14]] == [*cells, "=low", 1, 0]
    assert [cell.data_type for cell in row[5:12]] == ["s"] * 7
    assert (row[4].number_format, row[9].hyperlink) == ("0%", None)


def test_a_text_files_numbers_become_a_workbooks_and_its_codes_stay_text(model):
    row = sheet_of(model, b"x;zip;card\n2,5;01234;4111111111111111\n")[2]
    assert [cell.value for cell in row[:3]] == [2.5, "01234", "4111111111111111"]


def test_a_workbook_is_refused_rather_than_cut_short(model):
    with pytest.raises(InputError, match="32,767 characters"):
        sheet_of(model, b"x,note\n2," + b"a" * 40_000)
