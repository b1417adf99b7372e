"""What a column's values mean: missing marks, codes, elapsed times, centuries and zones."""

import random
import time
import unicodedata
from datetime import date, datetime, timedelta

import numpy as np
import pytest

from plaintree.errors import InputError
from plaintree.files.read import read_file
from plaintree.table.cells import CellError, Headers, normalize_case
from plaintree.table.dates import DateReader
from plaintree.table.encode import Encoder
from plaintree.table.labels import LabelReader, read_flag
from plaintree.table.numbers import NumberReader
from plaintree.table.preview import describe
from plaintree.table.table import from_records
from tests.support import answers, fit_rows, records
from tests.table.test_prepare import fit, table

NAN = np.nan


def encoded(data, cells, name="x"):
    own = [index for index, feature in enumerate(data.schema.features) if feature.column == name]
    return Encoder(data.schema, own[-1:]).encode([{name: cell} for cell in cells]), own[-1]


def read(data, cells, name="x"):
    result, index = encoded(data, cells, name)
    assert (result.faults, result.notices) == ([], {})
    return result.x[:, index].tolist()


@pytest.mark.parametrize("mark", ["NA", "?", "-", "n/a", "None"])
def test_a_mark_that_stands_among_numbers_is_missing_among_labels_and_classes(mark):
    data = fit(table(x=["cook", mark, "clerk", "cook"], n=[1.5, mark, 2, 3], y=["a", "b", "b", mark]))
    assert (data.schema.columns[0].levels, data.schema.target.classes) == (("clerk", "cook"), (("a", "b"),))
    np.testing.assert_array_equal([*data.x[:, 0], *read(data, [mark, None])], [1, NAN, 0, NAN, NAN])


@pytest.mark.parametrize(
    ("cells", "other", "is_label"),
    [
        (["NA", "NO", "DE"], ["NA", "EU", "EU"], True),
        (["none", "some", "many"], ["none", "red", "blue"], True),
        (["NA", "cook", "clerk"], [1, None, 3], True),
        (["NA", "cook", "clerk"], ["red", "NA", "blue"], False),
        (["NA", "yes", "no"], [1, 2, 3], False),
        (["?", "cook", "clerk"], [1, 2, 3], False),
    ],
)
def test_otherwise_a_mark_that_may_be_a_word_is_a_label(cells, other, is_label):
    assert (cells[0] in fit(table(x=cells, z=other)).schema.columns[0].levels) == is_label


def test_na_is_a_class_only_among_codes():
    assert fit(table(x=[1, 2, 3], y=["fraud", "legit", "NA"])).schema.target.classes == (("fraud", "legit"),)
    assert fit(table(x=[1, 2], y=["EU", "NA"])).schema.target.classes == (("EU", "NA"),)


def test_stated_levels_keep_a_mark():
    data = fit(table(x=["NA", "NO"], n=["NA", 1]), columns={"x": {"type": "category", "levels": ["NA", "NO"]}})
    assert data.x[:, 0].tolist() == [0, 1]


@pytest.mark.parametrize("separator", [",", ";", "\t", "|"])
def test_points_that_may_group_thousands_are_refused(separator):
    def file(*cells):
        return read_file("".join(f"{a}{separator}{b}\n" for a, b in zip(["n", *cells], "yabab", strict=False)).encode())

    for cells in (["950", "5.000"], ["950", "5.000", "1200"], ["950", "5.125"]):
        with pytest.raises(InputError, match=r"'5.\d+' may have.*`columns.n.decimal`"):
            fit(file(*cells))
    assert fit(file("950", "5.000"), columns={"n": {"decimal": ","}}).x[:, 0].tolist() == [950, 5000]
    assert fit(file("950", "5.125", "0.5")).x[:, 0].tolist() == [950, 5.125, 0.5]


def test_eighths_in_a_comma_separated_file_are_decimals():
    assert fit(read_file(b"rate,y\n3,a\n3.125,b\n")).x[:, 0].tolist() == [3, 3.125]


def test_infinity_among_whole_numbers_is_named():
    with pytest.raises(InputError, match="Row 108: Expected a number, not 'inf'"):
        fit(table(x=[*map(str, range(12))] * 9 + ["inf"]))


def test_a_unit_that_may_be_a_factor_is_refused_beside_bare_numbers():
    for word in (" million", " k", "m"):
        with pytest.raises(InputError, match="Write them in one way"):
            fit(table(x=[cell for n in range(20) for cell in (f"{n}.5{word}", f"78{n}000")]))
    with pytest.raises(InputError, match=r"with '%', and others such as 0\.5"):
        fit(table(x=["95%", "0.5", "10%"]))
    assert fit(table(x=["95%", "0", "10"])).x[:, 0].tolist() == [95, 0, 10]


@pytest.mark.parametrize(
    "codes",
    [
        ["038.9", "008.45", "250.0", "250.00"],
        ["345.1", "345.10", "714.3"],
        ["250.0", "250.00", "401.9"],
        ["345.1", "345.10", *(f"{n}.{n % 7 + 1}" for n in range(400, 900, 11))],
        [f"{year} Q{quarter}" for year in range(1990, 1999) for quarter in (1, 2)],
        ["238471920384756101", "238471920384756102"],
        ["01", "1", "10"],
        [*map(str, range(12)), "12+"],
        ["< 1 year", "1 year", *(f"{n} years" for n in range(2, 10)), "10+ years"],
    ],
)
def test_labels_that_look_like_numbers_stay_apart(codes):
    data = fit(table(x=codes * 30))
    assert data.schema.columns[0].levels == tuple(sorted(codes))
    assert read(data, codes) == data.x[: len(codes), 0].tolist()


def test_a_code_that_lost_its_zeros_is_still_known():
    assert read(fit(table(x=["02134", "90210"] * 3)), [2134, "2134", 90210.0]) == [0, 0, 1]
    assert read(fit(table(zip=[2134, 10001, 90210] * 3)), ["02134"], "zip") == [1]


def test_long_classes_keep_their_digits_or_are_refused():
    long = [238471920384756101, 238471920384756102]
    text = "x,y\n" + "".join(f"{x},{y}\n" for x, y in enumerate(long))
    for source in (table(x=[1, 2], y=long), read_file(text.encode())):
        assert fit(source).schema.target.classes == (tuple(long),)
    assert fit(table(x=[1, 2], y=[10**20 + 1, 10**20])).schema.target.classes == ((str(10**20), str(10**20 + 1)),)
    with pytest.raises(InputError, match="too long to keep its digits"):
        fit(table(x=[1, 2], y=[1e20, 2e20]))


def drawn(values, effect, seed=0, n_rows=1200):
    rng = np.random.default_rng(seed)
    values = np.sort(values)
    risk = {"gradual": np.linspace(0.05, 0.8, len(values)), "erratic": rng.choice([0.05, 0.8], len(values))}
    at = rng.integers(0, len(values), n_rows)
    return values[at].tolist(), (rng.random(n_rows) < risk.get(effect, np.full(len(values), 0.3))[at]).tolist()


def type_of(name, cells, y):
    data = fit(table(**{name: cells}, other=np.linspace(0, 1, len(y)).tolist(), y=y))
    return {column.name: column.type for column in data.schema.columns}.get(name)


def spread(low, high, count, seed=0):
    return random.Random(seed).sample(range(low, high), count)


@pytest.mark.parametrize(
    ("name", "values", "effect", "kind"),
    [
        ("x", spread(4000, 8000, 60), "erratic", "category"),
        ("x", spread(10000, 99999, 200), "erratic", "category"),
        ("mcc", spread(4000, 8000, 60), "gradual", "category"),
        ("x", spread(4000, 8000, 60), "gradual", "number"),
        ("tonnage", spread(4000, 8000, 60), "erratic", "number"),
        ("x", range(1000, 9000, 250), "erratic", "number"),
        ("built", range(1980, 2020), "erratic", "number"),
        ("x", spread(10**9, 2 * 10**9, 40), "erratic", None),
        ("x", spread(10**9, 2 * 10**9, 40), "gradual", None),
        ("x", spread(10**6, 9 * 10**6, 40), None, None),
        ("x", [f"PRV{n}" for n in spread(51000, 58000, 40)], "erratic", None),
        ("x", spread(10**6, 9 * 10**6, 40), "gradual", "number"),
        ("Weber number", spread(100, 90_000, 5000), None, "number"),
        ("Weber number", spread(10_000, 90_000, 5000), "gradual", "number"),
        ("passenger number", range(1, 93), "gradual", "number"),
        ("MCC_CD", spread(4000, 8000, 60), None, "category"),
        ("lines of code", spread(10, 30_000, 5000), None, "number"),
        ("lifetime_value", spread(33_000, 54_000, 5000), "gradual", "number"),
        ("wagon number", spread(10_000, 90_000, 5000), None, None),
        ("age", [f"{n:02}" for n in range(1, 90)], "gradual", "number"),
        ("region", [f"{n:02}" for n in range(1, 90)], "erratic", "category"),
        ("cents", [f"{n:07}" for n in spread(1, 500_000, 5000)], "gradual", "number"),
    ],
    ids=lambda value: value if isinstance(value, str | None) else "",
)
def test_values_decide_and_a_name_only_breaks_ties(name, values, effect, kind):
    assert {type_of(name, *drawn(list(values), effect, seed)) for seed in range(5)} == {kind}


def test_a_direction_says_that_numbers_are_a_quantity():
    cells, y = drawn(spread(4000, 8000, 60), "erratic")
    assert fit_rows(records(x=cells, y=y), monotone={"x": "increasing"}).schema.columns[0].type == "number"


def test_a_target_of_codes_is_never_a_number():
    codes = spread(4800, 4880, 12)
    for cells in (codes * 20, list(map(str, codes)) * 20, [5, 12, 14, 41, 43, 51, 54, 55, 57, 61, 62, 91] * 20):
        with pytest.raises(InputError, match="Set `task`"):
            fit(table(x=list(range(240)), y=cells))
    assert fit(table(x=list(range(240)), mcc=codes * 20), "mcc").schema.target.classes == (tuple(sorted(codes)),)
    assert fit(table(x=list(range(240)), y=list(range(1000, 2200, 100)) * 20)).schema.target.kind == "numbers"


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["00:45:00", "0:00:07.5", "01:02:03"], [2700, 7.5, 3723]),
        (["12:00:00", "100:00:01", "-13:00:00"], [43200, 360001, -46800]),
        (["1 days 12:00:00", "-1 days +23:00:00", "2 days, 9:00:00"], [129600, -3600, 205200]),
        (["2 days", "2 days 01:00:00", "03:00:00"], [172800, 176400, 10800]),
        (["59:30", "1:02:03", "0:45"], [3570, 3723, 45]),
        (["45:30", "3:15", "12:00"], [45.5, 3.25, 12]),
        (["08:30", "9:15 AM", "17:45:00"], [8.5, 9.25, 17.75]),
    ],
)
def test_times_keep_their_minutes(cells, values):
    data = fit(table(x=cells))
    assert data.x[:, 0].tolist() == read(data, cells) == values


def test_a_duration_counts_hours_where_training_had_two_parts():
    data = fit(table(x=["45:30", "3:15"]))
    assert Encoder(data.schema, [0]).encode(table(x=[timedelta(minutes=150)])).x.tolist() == [[2.5]]


def test_dates_that_start_with_two_digits_of_the_year_are_refused():
    with pytest.raises(InputError, match="start with the year"):
        fit(table(x=[(date(2024, 1, 1) + timedelta(days)).strftime("%y/%m/%d") for days in range(365)]))


NOW = date.today().year


@pytest.mark.parametrize(
    ("name", "first", "last"),
    [
        ("x", 1940, 2004),
        ("x", NOW - 5, NOW + 3),
        ("date_of_birth", NOW - 97, NOW),
        ("employment_end", NOW - 62, NOW - 52),
        ("dob", NOW - 95, NOW - 70),
        ("maturity", NOW - 2, NOW + 30),
    ],
)
def test_two_digit_years_get_the_century_of_their_column(name, first, last):
    days = [date(year, 6, 15) for year in range(first, last + 1)]
    short, numbers = [day.strftime("%d/%m/%y") for day in days], [(day - date(1970, 1, 1)).days for day in days]
    data = fit(table(**{name: short}))
    assert data.x[:, -1].tolist() == read(data, short, name) == numbers
    assert read(fit(table(**{name: [day.isoformat() for day in days]})), short, name) == numbers


def test_a_century_that_is_open_is_refused():
    source = table(x=[f"15/06/{year % 100:02}" for year in range(NOW + 2, NOW + 30)])
    with pytest.raises(InputError, match=r"`columns\.x\.last_year`"):
        fit(source)
    assert fit(source, columns={"x": {"last_year": NOW}}).x[:, -1].max() < 0


def at_night(*offsets):
    moments = [datetime(2025, 1, 1) + timedelta(minutes=37 * i) for i in range(400)]
    cells = [moment.isoformat() + offsets[i % len(offsets)] for i, moment in enumerate(moments)]
    return fit_rows(records(x=cells, y=[moment.hour < 6 for moment in moments]))


@pytest.mark.parametrize("offset", ["-08:00", "+0530", "+01"])
def test_one_offset_keeps_its_local_hours(offset):
    model = at_night(offset)
    for answer in answers(model, [{"x": f"2025-01-05T03:00{offset}"}, {"x": "2025-01-05 03:00"}]):
        assert (answer["prediction"], answer["reason"], answer["warnings"]) == (True, "hour of x <= 5", [])


def test_an_answer_says_when_its_hour_is_utc():
    row = {"x": "2025-01-05T03:00+01:00"}
    for offsets in (["Z"], ["+01:00", "+02:00"]):
        assert "hour of x (UTC)" in answers(at_night(*offsets), [row])[0]["reason"]
    for rows in ([row], from_records([row])):
        (answer,) = answers(at_night(""), rows)
        assert (answer["prediction"], [warning["code"] for warning in answer["warnings"]]) == (True, ["assumed_utc"])


@pytest.mark.parametrize(
    ("cell", "cause"), [("a\0b", "NUL"), ("#REF!", "formula's error"), ("é" * 1001, "1,001 characters")]
)
def test_text_that_is_no_label_is_refused(cell, cause):
    with pytest.raises(InputError, match=cause):
        fit(table(x=["a", "b", cell] * 3))
    assert cause in encoded(fit(table(x=["a", "b"] * 2)), [cell])[0].faults[0].message
    assert fit(table(x=[1, 2], note=["a", cell]), ignore=["note"]).n_rows == 2
    assert fit(table(x=[1, 2], key=["a", cell]), validation={"group": "key"}).groups.tolist() == [0, 1]
    with pytest.raises(InputError, match=cause):
        fit(table(x=["a", "b"]), columns={"x": {"levels": ["a", "b", cell]}})


def test_a_long_class_is_refused():
    with pytest.raises(InputError, match="over 200 characters"):
        fit(table(x=[1, 2], y=["a", "b" * 201]))


def test_a_long_run_of_any_combining_marks_is_left_as_it_is():
    marks = [c for c in map(chr, range(0x20000)) if unicodedata.combining(unicodedata.normalize("NFKD", c)[0])]
    for mark in marks:
        assert normalize_case(text := "é" + (mark + "\u0316") * 16) == text.lower()
    assert normalize_case("E\u0301" * 40) == "é" * 40


PARTS = [
    *"019.,' -+eE:/$%(T\t\r\n",
    "\u0301\u0316",
    "\u0344\u0316",
    "\u0f73",
    "\ufdfa",
    "\uff11",
    "a ",
    "jan",
    "1,000",
    "mon, ",
    "12:",
]


@pytest.mark.parametrize("length", [390, 1000, 120_000])
def test_no_text_makes_a_reader_work_long(length):
    """A pattern that backtracks takes seconds to minutes, and each of these about a millisecond of the processor."""
    rng = random.Random(length)
    numbers = NumberReader(",", True, "%", clock="h:mm:ss")
    readers = [NumberReader().read, numbers.read, DateReader("UTC", from_numbers=True).read, read_flag]
    readers += [LabelReader(["007", "é"]).read, Headers(["é"]).find]
    runs = [*PARTS, *("".join(rng.choices(PARTS, k=rng.randint(2, 4))) for _ in range(120))]
    for run in runs:
        text = rng.choice(["", *PARTS]) + (run * length)[: length - 10] + rng.choice(["x", *PARTS])
        start = time.thread_time()
        for reader in readers:
            try:
                reader(text)
            except CellError as error:
                assert len(str(error)) < 1000  # noqa: PT017
        describe(from_records([{text[:1000]: cell} for cell in (text, "1", "2")]))
        assert time.thread_time() - start < 0.5, ascii(text[:20])
