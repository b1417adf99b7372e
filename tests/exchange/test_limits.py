"""Trees and names at the edge of what a database can take."""

import random
from dataclasses import replace

import numpy as np
import pytest

from plaintree.errors import InputError
from plaintree.exchange.python import to_python
from plaintree.exchange.sql import to_sql
from plaintree.model.layout import FRACTIONAL
from plaintree.model.model import Model
from plaintree.model.node import CategoricalSplit, Node, NumericSplit, build_tree
from plaintree.table.schema import Column, Schema, Target
from tests.exchange.runners import SQLite, assert_same, edge_rows
from tests.support import UNPRUNED, fit_rows, records

NUMBER = Target(kind="numbers", names=("y",))


def leaf(value):
    return Node(np.array([float(value)]), 1, 1)


def ladder(thresholds, missing=0):
    """A tree with one level for each threshold."""
    node = leaf(-1)
    for index, threshold in enumerate(sorted(thresholds, reverse=True)):
        node = replace(leaf(0), tests=[NumericSplit(0, threshold)], missing=missing, children=[leaf(index), node])
    return Model(Schema.numeric(["x"], NUMBER), [build_tree(node)])


@pytest.mark.parametrize(("depth", "missing"), [(300, 1), (60, FRACTIONAL)])
def test_a_deep_tree(runner, depth, missing):
    assert_same(runner, model := ladder(range(depth), missing), edge_rows(model, 40))


def test_thresholds_of_every_size_are_read_to_the_last_bit(runner):
    rng = random.Random(0)
    model = ladder([rng.uniform(-1, 1) * 10.0 ** rng.choice([0, rng.randrange(-300, 300)]) for _ in range(200)])
    assert_same(runner, model, edge_rows(model, 600))


@pytest.mark.parametrize("missing", [0, FRACTIONAL])
def test_a_split_with_a_thousand_branches(runner, missing):
    column = Column(name="port", type="category", levels=tuple(f"p{code:04}" for code in range(1000)))
    test, leaves = CategoricalSplit(0, {code: code for code in range(1000)}), list(map(leaf, range(1000)))
    tree = build_tree(replace(leaf(0), tests=[test], missing=missing, children=leaves))
    assert_same(runner, model := Model(Schema(columns=(column,), target=NUMBER), [tree]), edge_rows(model, 20))


def test_a_tree_with_two_thousand_leaves(runner):
    a, b, y = np.random.default_rng(0).normal(size=(3, 2000))
    model = fit_rows(records(a=a, b=b, y=y), params=UNPRUNED)
    assert model.size.leaves > 1500
    assert_same(runner, model, edge_rows(model))


def test_a_tree_without_a_split_answers_each_row(runner):
    assert_same(runner, ladder([]), [{"x": 1}, {"x": None}])


def by_hour(zone):
    column = Column(name="at", type="datetime", parts=("hour",), time_zone=zone)
    return replace(ladder(range(24)), schema=Schema(columns=(column,), target=NUMBER))


@pytest.mark.parametrize("zone", ["UTC", "CET", "America/St_Johns", "Asia/Kolkata", "Etc/GMT+5"])
def test_a_moment_with_an_offset_is_read_in_the_models_zone(runner, zone):
    moments = ["2024-07-01T23:59:59.9999Z", "2024-01-01 05:30+05:30", "2024-03-31T00:59:59Z", "2024-03-31T01:00:00Z"]
    moments += ["1943-06-01T12:00:00-08:00", "2099-07-01T12:00:00Z", "2024-10-27T02:30:00", "2024-10-27", None]
    if hasattr(runner, "types"):
        runner = runner.with_types(datetime="text")
    assert_same(runner, by_hour(zone), [{"at": moment} for moment in moments])


def test_sqlite_does_not_guess_at_summer_time_past_its_list():
    with pytest.raises(SQLite.error, match="no clock changes are known from 2100"):
        SQLite().run(by_hour("CET"), [{"at": "2100-07-01T12:00:00Z"}])


def test_kept_columns_come_first_and_give_way_to_the_answers(database):
    database.load({"x": "real", "it's": "text", "prediction": "text"}, [[0, "a", "old"], [2, "b", "older"]])
    names, rows = database.select(to_sql(ladder([1]), database.dialect, "m@1", keep=["it's", "prediction"]))
    assert names == ["it's", "prediction_2", "prediction", "rule"]
    assert rows == [["a", "old", 0, 1], ["b", "older", -1, 2]]


def test_a_table_that_lacks_a_column_is_an_error(database):
    database.load({"z": "real"}, [[0]])
    with pytest.raises(database.error, match="column"):
        database.select(to_sql(ladder([1]), database.dialect, "m@1"))


@pytest.mark.parametrize("dialect", ["sqlite", "postgresql"])
def test_what_sql_cannot_hold_is_refused(dialect):
    with pytest.raises(InputError, match=r"subqueries.*format=python"):
        to_sql(ladder(range(2500)), dialect, "m@1")
    target = Target(kind="classes", names=("y",), classes=(("a\0b",),))
    with pytest.raises(InputError, match="NUL"):
        to_sql(Model(Schema.numeric(["x"], target), [build_tree(leaf(1))]), dialect, "m@1")


def test_a_name_in_the_first_comment_is_not_taken_for_the_python_files_encoding():
    exec(to_python(ladder([1]), "medical coding: claims").encode(), module := {})
    assert module["predict"]({"x": 2})["rule"] == 2
