from dataclasses import replace

import polars as pl
import pytest

from plaintree.errors import PlaintreeWarning
from plaintree.fitted import FittedModel
from plaintree.model.assessment import Training
from plaintree.model.document import from_json, to_json
from tests.support import UNPRUNED, answers, fit_rows
from tests.table.test_codes import day

ROWS = [
    {"amount": 3 + i % 97, "age": None if i % 9 == 0 else 18 + i % 53, "port": "ab"[i % 2], "unused": 1}
    | {"months": [-9, 5, 20][i % 3], "at": day(i), "y": i % 97 + i % 53 + 40 * (i % 2) + 40 * (i % 3) + i}
    for i in range(200)
]


@pytest.fixture(scope="module", params=["cart", "forest"])
def model(request):
    params = UNPRUNED if request.param == "cart" else {"n_trees": 5}
    return from_json(
        to_json(fit_rows(ROWS, algorithm=request.param, params=params, columns={"months": {"special": [-9]}}))
    )


@pytest.mark.parametrize(
    ("change", "codes"),
    [
        ({"amount": 120, "age": None, "unused": None, "months": -9, "at": "2031-05-05"}, []),
        ({"amount": 5000}, ["out_of_range"]),
        ({"age": -999}, ["out_of_range"]),
        ({"months": -80}, ["out_of_range"]),
        ({"at": "9999-12-31"}, ["out_of_range"]),
        ({"amount": None}, ["unseen_missing"]),
        ({"at": None}, ["unseen_missing"]),
        ({"port": "c"}, ["unseen_label"]),
        ({"port": None, "months": None}, ["unseen_missing"] * 2),
    ],
)
def test_a_row_is_warned_of_what_training_never_saw(model, change, codes):
    usual, odd = (answer["warnings"] for answer in answers(model, [ROWS[1], ROWS[1] | change]))
    assert (usual, [warning["code"] for warning in odd]) == ([], codes)
    assert all(repr(name) in warning["message"] for name, warning in zip(change, odd, strict=False))


def test_an_absent_field_is_warned_of_and_a_fault_is_not(model):
    assert len(answers(model, [{}], absent_as_missing=True)[0]["warnings"]) == 4
    assert answers(model, [ROWS[1] | {"amount": "much"}], skip_errors=True)[0]["warnings"] == []


def test_a_frame_has_each_rows_warnings_and_one_summary_of_each(model):
    frame = pl.DataFrame([ROWS[1] | change for change in ({}, {"amount": None}, {"amount": None, "age": 900})])
    with pytest.warns(PlaintreeWarning) as caught:
        texts = FittedModel(model).predict(frame)["warnings"].to_list()
    assert [text and (text.count("is missing"), text.count("far outside")) for text in texts] == [None, (1, 0), (1, 1)]
    assert [str(warning.message).split("concern ")[1] for warning in caught] == ["2 rows.", "1 row."]


def test_the_limits_are_round_and_a_model_without_them_does_not_guess(model):
    assert model.training.limits["amount"] == (-10, 200)
    assert answers(replace(model, training=Training()), [ROWS[1] | {"amount": None, "age": 900}])[0]["warnings"] == []


def test_a_typing_error_in_training_does_not_widen_the_range():
    model = fit_rows([{"a": 1e7 if i == 3 else i % 100, "y": i % 100} for i in range(600)])
    found = answers(model, [{"a": value} for value in (-1000, 50_000, 120)])
    assert [len(answer["warnings"]) for answer in found] == [1, 1, 0]


def test_a_heavy_tail_keeps_its_range():
    rows = [{"a": (600 / i) ** 1.5, "y": i} for i in range(1, 601)]
    assert not any(answer["warnings"] for answer in answers(fit_rows(rows), rows))
