import csv
import io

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
