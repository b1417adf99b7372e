"""Special values of numbers, stand-in dates, and the parts of a date."""

from datetime import date, timedelta

import numpy as np
import pytest
from pydantic import ValidationError

from plaintree.errors import InputError
from plaintree.explain.rules import list_rules
from plaintree.model.document import from_json, to_json
from plaintree.table.encode import Encoder
from plaintree.table.table import from_records
from tests.support import fit_rows, predictions
from tests.table.test_prepare import NAN, fit, table

CODES = {"months": {"special": [-9, -8]}}


def day(offset):
    return str(date(2023, 1, 1) + timedelta(offset))


def coded_rows():
    months = [-9, -8, None, *range(0, 60, 5)] * 20
    return [{"months": m, "y": {-9: 80.5, -8: 5.5, None: 45.5}.get(m) or 20.5 + m} for m in months]


def open_ended_rows(stand_in="9999-12-31"):
    return [{"ends": day(7 * i), "y": 0.7 * i} if i % 8 else {"ends": stand_in, "y": 35.0} for i in range(100)] * 2


def test_a_code_is_a_label_and_no_number():
    cells = [-9, "-8", -8.0, 3, None]
    data = fit(table(months=cells), columns=CODES)
    np.testing.assert_array_equal(data.x.T, [[NAN, NAN, NAN, 3, NAN], [0, 1, 1, 2, NAN]])
    assert data.missing_counts() == {"months": 1, "code of months": 1}
    rows, encoder = [{"months": cell} for cell in cells], Encoder(data.schema, [0])
    for sent in (rows, from_records(rows), [{"Months": cell} for cell in cells]):
        np.testing.assert_array_equal(encoder.encode(sent).x, data.x)


@pytest.mark.parametrize("algorithm", ["auto", "cart", "ctree", "boosting"])
def test_each_code_gets_its_own_answer(algorithm):
    model = from_json(to_json(fit_rows(coded_rows(), algorithm=algorithm, columns=CODES)))
    assert predictions(model, [{"months": m} for m in (-9, -8, 0, 50)]) == pytest.approx([80, 5, 21, 70], abs=5)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"special": list(range(11))}, "up to 10 codes"),
        ({"special": [1], "type": "category"}, "applies only to"),
        ({"special": [1], "type": "datetime"}, "days such as"),
        ({"parts": ["hour"], "type": "number"}, "applies only to"),
    ],
)
def test_unsuited_settings(settings, cause):
    with pytest.raises(ValidationError, match=cause):
        fit(table(x=[1, 2]), columns={"x": settings})


@pytest.mark.parametrize(
    "stand_in", ["9999-12-31 23:59:59", "1900-01-01", "0001-01-01", "1970-01-01", "2049-12-31", "2999-06-06"]
)
def test_a_stand_in_date_is_a_code(stand_in):
    rows = open_ended_rows(stand_in)
    data = fit(from_records(rows))
    assert [feature.name.split()[0] for feature in data.schema.features] == ["weekday", "month", "date", "code"]
    np.testing.assert_array_equal(data.x[0], [NAN, NAN, NAN, 0])
    assert f"26 rows with {stand_in[:10]}" in data.notices[0].message
    np.testing.assert_array_equal(Encoder(data.schema, range(4)).encode(rows).x, data.x)
    assert not fit(from_records(rows), columns={"ends": {"special": []}}).schema.columns[0].special


def test_a_spreadsheets_last_day_is_a_stand_in_too():
    source = table(end_date=[45000, 45100, 2958465])
    with pytest.raises(InputError, match="spreadsheet"):
        fit(source)
    assert fit(source, columns={"end_date": {"type": "datetime"}}).schema.columns[0].codes == ("9999-12-31",)


def test_real_dates_are_no_stand_ins():
    rng = np.random.default_rng(0)
    births = [day(-int(age)) for age in rng.normal(16000, 4000, 300)]
    founded = [day(-int(age)) for age in rng.exponential(8000, 300)]
    for cells in (births, founded, [f"{year}-01-01" for year in range(1900, 2020, 10)], ["1970-01-01", "1971-01-01"]):
        assert not fit(table(x=cells)).schema.columns[0].special
    assert fit(table(x=births + ["1970-01-01"] * 30)).schema.columns[0].codes == ("1970-01-01",)


@pytest.mark.parametrize("algorithm", ["auto", "cart", "boosting"])
def test_a_stand_in_date_does_not_bend_the_model(algorithm):
    model = fit_rows(open_ended_rows(), algorithm=algorithm)
    rows = [{"ends": cell} for cell in (day(35), day(630), "9999-12-31")]
    assert predictions(model, rows) == pytest.approx([3.5, 63, 35], abs=6)


def test_a_page_has_lines_for_the_parts_of_a_date_with_stand_ins():
    rows = [{"ends": day(i), "y": i / 10 + 15 * (i % 7 == 0)} for i in range(300)]
    model = fit_rows([*rows, *[{"ends": "9999-12-31", "y": 40}] * 40], algorithm="auto")
    assert "copied_rows" not in [warning.code for warning in model.warnings]
    assert "For weekday of ends, 9999-12-31 counts as missing." in list_rules(model).notes
    probes = [{"ends": cell} for cell in (day(70), day(71), "9999-12-31")]
    assert predictions(model, probes) == pytest.approx([22, 7.1, 40], abs=1.5)


def test_a_duration_to_a_stand_in_is_missing():
    rows = [row | {"starts": day(0)} for row in open_ended_rows()]
    term = {"term": {"start": "starts", "end": "ends", "unit": "days"}}
    data = fit(from_records(rows), durations=term, features=["term"], columns={"ends": {"parts": ["month"]}})
    np.testing.assert_array_equal(data.x[:2, 0], [NAN, 7])
    np.testing.assert_array_equal(Encoder(data.schema, [0]).encode(rows).x, data.x)


@pytest.mark.parametrize(
    "settings",
    [
        {"ignore": ["month of created", "date of Created", "n"]},
        {"features": ["weekday of created", "hour of created"]},
        {"features": ["created"], "columns": {"created": {"parts": ["weekday", "hour"]}}},
    ],
)
def test_date_parts_are_left_out_one_by_one(settings):
    data = fit(table(created=["2024-01-31 15:30", "2024-02-02 09:00"], n=[1, 2]), **settings)
    assert [feature.name for feature in data.schema.features] == ["hour of created", "weekday of created"]
    assert data.x.tolist() == [[15, 2], [9, 4]]
    assert "not only the time" in Encoder(data.schema, [1]).encode([{"created": "15:30"}]).faults[0].message


def test_a_date_without_any_part_is_left_out():
    source = table(created=["2024-01-31", "2024-02-02"], n=[1, 2])
    data = fit(source, ignore=[f"{part} of created" for part in ("weekday", "month", "date")])
    assert [feature.name for feature in data.schema.features] == ["n"]
    with pytest.raises(InputError, match="None of the parts"):
        fit(source, features=["hour of created"])
    with pytest.raises(InputError, match="no column 'month of n'"):
        fit(source, ignore=["month of n"])
