"""Many rows' texts, built as columns, are those that each row gets on its own."""

import math

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from plaintree.explain import wording
from plaintree.explain.predictor import Predictor
from plaintree.explain.text_columns import distinct_rows, rounded_texts
from plaintree.table.cells import cell_text, cells_of, distinct_cells, text_series
from tests.model.handmade import handmade_model
from tests.support import fit_rows


def rows(count, seed):
    rng = np.random.default_rng(seed)
    size, load = rng.lognormal(size=(2, count))
    port, ship, days = rng.integers(4, size=count), rng.integers(30, size=count), rng.integers(300, size=count)
    owed = np.where(rng.random(count) < 0.3, -999, rng.integers(100, size=count))
    score = size / load + port + ship % 2 * 2 + (owed < 0) * 2 + owed.clip(0) / 40 + days / 150 + (size > 1) * port
    frame = pl.DataFrame({"size": size, "load": load.round(2) + 0.01, "owed": owed}).with_columns(
        port=pl.Series([f"port {code}" for code in port]),
        ship=pl.Series([f"ship, {code}" for code in ship]),
        day=pl.Series(days + 20_000).cast(pl.Date).cast(pl.String),
    )
    frame = frame.select(column.set(pl.Series(rng.random(count) < 0.1), None) for column in frame)
    targets = {"number": score.clip(0, 12), "other": load, "flag": score > 6, "late": days > 200}
    return frame.hstack(pl.DataFrame(targets | {"kind": np.digitize(score, [4, 6, 8])})).to_dicts()


TRAINING = rows(700, 0)
NEW = [row | {"port": "new"} if at % 9 == 0 else row for at, row in enumerate(rows(600, 1))]
NEW[5:8] = [NEW[5] | {"size": "big"}, NEW[6] | {"size": 1e22, "load": 0}, NEW[7] | {"size": 3e-7}]
FIELDS = {"features": ["size", "load", "owed", "port", "ship", "day"], "columns": {"owed": {"special": [-999]}}}
FEW_TREES = {"n_trees": 5}


def assert_same_columns(model, new):
    predictor = Predictor(model)
    predictions, options = predictor.predict(new, skip_errors=True, explain=True), {"explain": True, "errors": True}
    series = predictor.columns(predictions, as_series=True, **options)
    assert {name: cells.to_list() for name, cells in series.items()} == predictor.columns(predictions, **options)
    assert series["reason"].to_list() == [answer.get("reason") for answer in predictor.answer(new, skip_errors=True)]


@pytest.mark.parametrize(
    ("algorithm", "target", "fields"),
    [
        ("auto", "number", {}),
        ("auto", "flag", {}),
        ("auto", "kind", {"task": "classification"}),
        ("auto", ["number", "other"], {}),
        ("cart", "number", {"params": {"cp": 0.001}}),
        ("c45", "flag", {}),
        ("forest", "kind", {"params": FEW_TREES, "task": "classification"}),
        ("forest", ["flag", "late"], {"params": FEW_TREES}),
        ("boosting", "number", {"params": FEW_TREES}),
    ],
)
def test_series_hold_what_lists_and_answers_do(algorithm, target, fields):
    assert_same_columns(fit_rows(TRAINING, target, algorithm, **FIELDS, **fields), NEW)


def test_every_kind_of_split():
    cells = [None, 0, 1, 4, 9]
    new = [{"a": a, "b": b, "port": port} for a in cells for b in cells for port in (None, "x", "y", "z", "new")]
    assert_same_columns(handmade_model(), new)


@pytest.mark.parametrize("word", [wording.signed_amounts, wording.signed_percents])
@pytest.mark.parametrize("count", [0, 1, 2, 65, 5000])
def test_rounded_numbers(word, count):
    values = np.random.default_rng(count).normal(size=count) ** 3 / 50
    assert rounded_texts(values, word).series().to_list() == word(values.tolist())


def test_distinct_rows_come_in_order_of_appearance():
    keys = np.random.default_rng(0).integers(9, size=(3, 2000))
    firsts, codes = distinct_rows(*keys)
    assert firsts.tolist() == sorted(np.unique(keys, axis=1, return_index=True)[1])
    assert (keys[:, firsts[codes]] == keys).all()


@given(st.lists(st.floats() | st.integers(-(2**60), 2**60).map(float)))
def test_floats_are_spelt_as_in_python(numbers):
    expected = [None if math.isnan(number) else cell_text(number) for number in numbers]
    assert text_series(pl.Series([*numbers, *[0.5] * 2001], dtype=pl.Float64)).to_list()[:-2001] == expected


@pytest.mark.parametrize(
    "dtype", [pl.Date, pl.Float32, pl.Time, pl.Duration("ms"), pl.Datetime("ns"), pl.Datetime("ms", "UTC"), pl.String]
)
def test_a_long_column_has_the_cells_of_a_short_one(dtype):
    short = pl.Series([1000, None, 0, 1, 1000, 86_000]).cast(dtype)
    long = pl.concat([short] * 400)
    assert text_series(long).to_list() == text_series(short).to_list() * 400
    cells, codes = distinct_cells(long)
    assert [cells[code] for code in codes] == cells_of(long)
