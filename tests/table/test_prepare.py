import json
from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

from plaintree.errors import InputError
from plaintree.files.read import read_file
from plaintree.table.frames import from_frame
from plaintree.table.prepare import prepare
from plaintree.table.preview import describe
from plaintree.table.schema import Schema
from plaintree.table.spec import DataSpec
from plaintree.table.table import from_records
from plaintree.table.targets import encode_target

NAN = np.nan


def table(**columns):
    columns.setdefault("y", ["ab"[i % 2] for i in range(len(next(iter(columns.values()))))])
    return from_records([dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)])


def fit(source, target="y", **spec):
    return prepare(source, DataSpec(target=target, **spec))


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.5", "NA", "?", 2, None], [1.5, NAN, NAN, 2, NAN]),
        (["1,234.5", "1,234", "12,34,567"], [1234.5, 1234, 1234567]),
        (["1.234,5", "1.234", "1\xa0234,5"], [1234.5, 1234, 1234.5]),
        (["−5", "5-", "(5)", "1E+02"], [-5, -5, -5, 100]),
        (["12%", "7.5 %"], [12, 7.5]),
    ],
)
def test_numbers(cells, values):
    np.testing.assert_array_equal(fit(table(x=cells)).x[:, 0], values)


@pytest.mark.parametrize(
    "text",
    ["2024-01-31T15:30:00", "2024-01-31 15:30+02:00", "31/01/2024 15:30", "1/31/24 3:30 PM", "Jan 31, 2024 3pm"],
)
def test_datetimes(text):
    data = fit(table(x=[text] * 2))
    assert [f.name for f in data.schema.features] == ["hour of x", "weekday of x", "month of x", "date of x"]
    assert data.x[0].tolist() == [15, 2, 0, 19753]


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        (["007", "7"], ("007", "7")),
        (["NA", "NO", "None"], ("NA", "NO", "None")),
        (["Hull", "Hull", "HULL", " Hull "], ("Hull",)),
        (["AA", "Aa", "aa", "mW", "MW"] * 2, ("AA", "Aa", "MW", "aa", "mW")),
        (["1", "2", "3+"] * 5, ("1", "2", "3+")),
        (
            [*(f"{n} years" for n in range(2, 8)), "new", "over 7"] * 3,
            (*(f"{n} years" for n in range(2, 8)), "new", "over 7"),
        ),
        (["TRUE", "false"], ("false", "true")),
    ],
)
def test_labels(cells, levels):
    assert fit(table(x=cells)).schema.features[0].levels == levels


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ([*range(30), "about 5"], "Row 30: Expected a number, not 'about 5'"),
        ([1.5, NAN], "finite"),
        (["1,234", "5"], "columns.x.decimal"),
        (["01/02/2024", "03/04/2024"], "columns.x.date_order"),
        (["31/01/2024", "01/31/2024"], "day first and others"),
        ([f"{day} janvier 2024" for day in range(1, 30)], "as a date"),
        ([f"{n}.5k" for n in range(40)], "as a number"),
        ([f"K{n}" for n in range(40)], "no column to predict from. 'x' is left out"),
    ],
)
def test_doubtful_columns_are_refused(cells, cause):
    with pytest.raises(InputError, match=cause):
        fit(table(x=cells))
    (summary, _) = describe(table(x=cells))
    assert summary.unreadable or summary.left_out


def test_settings_settle_doubts():
    source = table(n=["1,234"] * 2, d=["01/02/2024"] * 2, date=[45322] * 2, size=["L", "s"])
    columns = {"n": {"decimal": ","}, "D": {"date_order": "dmy"}, "size": {"levels": ["S", "M", "L"]}}
    with pytest.raises(InputError, match="spreadsheet"):
        fit(source, columns=columns)
    data = fit(source, columns=columns | {"date": {"type": "datetime"}})
    assert data.x[0].tolist() == [1.234, 3, 1, 19754, 2, 0, 19753, 2]
    assert Schema.model_validate_json(data.schema.model_dump_json()) == data.schema


def test_identifiers_are_left_out_and_one_that_repeats_is_the_group():
    rows = range(2000)
    source = table(
        id=list(rows),
        amount=list(rows),
        port=[f"port{i % 100}" for i in rows],
        cardId=[f"c{i // 10}" for i in rows],
        remark=[f"this is remark number {i}" for i in rows],
    )
    data = fit(source)
    assert [column.name for column in data.schema.columns] == ["amount", "port"]
    assert [notice.code for notice in data.notices] == ["identifier", "identifier", "free_text", "default_group"]
    assert data.groups.tolist() == [i // 10 for i in rows]
    assert fit(source, features=["port", "id"]).group_column == "cardId"
    assert fit(source, validation={"auto_group": False}).groups is None


@pytest.mark.parametrize("labels", [[2, 10], [False, True], ["01", "1"], ["1", "2"], [1, "a"]])
def test_classes_keep_their_json_type(labels):
    source = table(x=[1.5, 2.5], y=labels[::-1])
    data = fit(source)
    assert json.dumps(data.schema.target.classes[0]) == json.dumps(labels)
    assert data.y.tolist() == encode_target(data.schema, source)[0].tolist() == [[1], [0]]


def test_tasks():
    assert fit(read_file(b"x,y\n1,0\n2,1.0\n")).schema.target.classes == ((0, 1),)
    assert fit(table(x=[1, 2], y=[-2.5, -2.5])).schema.target.kind == "numbers"
    flags = fit(table(x=[1, 2], y=["yes", "yes"], z=[0.0, 1.0]), ["y", "z"])
    assert (flags.schema.target.classes, flags.y.tolist()) == ((("no", "yes"), (0, 1)), [[1, 0], [1, 1]])
    with pytest.raises(InputError, match="Set `task`"):
        fit(table(x=[1, 2, 3], y=[1.0, 2.0, 3.0]))


def test_weights_costs_and_times():
    source = table(t=[f"2024-01-0{day}" for day in (1, 2, 3, 4)], w=[2, None, 0, 1], y=["a", None, "a", "b"])
    data = fit(source, weight="w", costs={"b": {"a": 5}}, validation={"time": "t"})
    assert (data.weights.tolist(), data.times.tolist()) == ([2, 1], [19723, 19726])
    assert data.costs.tolist() == [[0, 1], [5, 0]]
    assert [notice.code for notice in data.notices] == ["zero_weight", "missing_target"]


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"features": ["amont"]}, "Did you mean 'amount'"),
        ({"features": ["y"]}, "is the target"),
        ({"weight": "amount"}, "weight of 0 or more"),
        ({"costs": {"c": {"a": 1}}}, "names 'c'"),
        ({"task": "regression"}, "as a number"),
    ],
)
def test_misuse(spec, cause):
    with pytest.raises(InputError, match=cause):
        fit(table(amount=[1, -1]), **spec)


def test_pandas_types():
    frame = pd.DataFrame(
        {
            "size": pd.Categorical(["L", None], ["S", "L"], ordered=True),
            "port": pd.Categorical([None, "Hull"]),
            "n": pd.array([None, 3], dtype="Int64"),
            "ok": pd.array([True, None], dtype="boolean"),
            "t": pd.DatetimeIndex([datetime(2024, 1, 31, 3), None], tz="Asia/Tokyo"),
            "y": [0.5, 1.5],
        }
    )
    data = fit(from_frame(frame))
    assert [column.type for column in data.schema.columns] == ["ordinal", "category", "number", "boolean", "datetime"]
    np.testing.assert_array_equal(data.x, [[1, NAN, NAN, 1, 3, 2, 0, 19753], [NAN, 0, 3, *[NAN] * 5]])


@pytest.mark.parametrize(
    "column",
    [{"type": "category", "levels": ["b", "a"]}, {"type": "number", "levels": ["a"]}, {"type": "datetime"}],
)
def test_an_inconsistent_schema_is_refused(column):
    with pytest.raises(ValidationError):
        Schema(columns=[{"name": "x", **column}], target={"kind": "numbers", "names": ["y"]})


@pytest.mark.parametrize(("size", "remedy"), [(1e-170, "smaller unit"), (1e170, "larger unit")])
@pytest.mark.parametrize("column", ["y", "w"])
def test_amounts_whose_squares_would_vanish_or_overflow_are_refused(column, size, remedy):
    rows = [{"x": x, "y": x / 7, "w": 1} | {column: x * size} for x in range(30)]
    with pytest.raises(InputError, match=f"'{column}' has .* {remedy}"):
        prepare(from_records(rows), DataSpec(target="y", weight="w", task="regression"))


def test_a_label_with_a_stray_full_stop_is_kept_apart_with_a_warning():
    rows = [{"plan": plan, "y": i / 7} for i, plan in enumerate(["basic", "plus"] * 20 + ["basic."])]
    dataset = prepare(from_records(rows), DataSpec(target="y"))
    assert dataset.schema.features[0].levels == ("basic", "basic.", "plus")
    assert "similar_labels" in [notice.code for notice in dataset.notices]
