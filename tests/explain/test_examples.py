"""The cases that a model is shown with, the line that counts only if missing, and the verdict on guessing."""

from dataclasses import replace

import numpy as np
import pytest

from plaintree.explain.examples import example_rows
from plaintree.explain.page import list_page
from plaintree.explain.summary import format_verdict
from plaintree.model.page import page_model
from plaintree.table.table import from_records
from tests.explain.test_page import loans
from tests.model.test_page import TARGETS, encoded_rows, example
from tests.support import answers, fit_rows, records


def test_the_worked_example_is_what_the_model_answers_for_such_a_case():
    model = loans()
    worked = list_page(model).example
    ratio, member, branch, size, day = (line.value for line in worked.sum.lines)
    case = {"amount": ratio, "price": 1, "member": member, "branch": branch, "size": size, "at": day}
    (answer,) = answers(model, [case], explain=True)
    assert (worked.rule, worked.sum.model_dump()) == (answer["rule"], answer["sum"])
    assert worked.probabilities == pytest.approx(answer["probabilities"])
    assert [line.amount for line in worked.sum.lines] == [[-11], [48], [-7], [0], [0]]


@pytest.mark.parametrize("combine", TARGETS)
def test_the_worked_example_of_any_page_adds_up(combine):
    worked = list_page(example(combine)[0]).example.sum
    join = np.prod if combine == "product" else np.sum
    assert worked.total == pytest.approx(join([worked.start, *(line.amount for line in worked.lines)], axis=0))
    assert None not in [line.value for line in worked.lines]


def test_no_example_has_half_a_count():
    late = np.arange(300) % 4
    page = list_page(
        fit_rows(records(late=late, y=np.array([0, 50, 60, 70])[late] + np.arange(300) % 3), algorithm="model_tree")
    )
    assert [knot.at for knot in page.lines[0].knots] == [0, 1, 3]
    assert page.example.sum.lines[0].value in (0, 1, 2, 3)
    assert any(note.startswith("For example, if late is 2, halfway from 1 to 3") for note in page.notes)


def test_the_worked_example_takes_a_whole_number_between_whole_knots():
    built = 2014 + np.arange(400) % 8
    (line,) = list_page(fit_rows(records(built=built, y=2.5 * built), algorithm="auto")).example.sum.lines
    assert line.value in range(2015, 2021)


def test_a_bound_with_endless_digits_is_shortened_and_says_so():
    model, _ = example("sum")
    model = replace(model, bounds=np.array([[-236, 1871.2 / 3]] * len(model.schema.target.names)))
    assert "between -236 and about 623.733" in list_page(model).steps[2]


def test_a_line_that_only_a_missing_value_moves_says_so():
    (model, page), x = example("sum"), encoded_rows()
    flat = [line.with_entries(np.vstack([0 * line.entries[:-1], [[3]]])) for line in page.lines[:2]]
    listing = list_page(page_model(model, replace(page, lines=[*flat, page.lines[2]]), x, np.ones(len(x))))
    assert [line.only_missing for line in listing.lines] == [True, True, False]
    assert listing.text.count("counts only if missing") == 2
    assert "any number" not in listing.text


def test_example_rows_hold_a_rare_class_and_their_history():
    day = np.arange(300)
    rows = records(card=day % 3, day=day, fraud=np.where(day % 30 == 29, "yes", "no"))
    history = {"earlier": {"by": "card", "time": "day", "take": "count"}}
    model = fit_rows(rows, "fraud", history=history, features=["earlier", "day"], params={"cp": 0})
    examples = example_rows(model, from_records(rows)).examples
    assert [each.actual for each in examples].count(["yes"]) == 10
    for each in examples:
        assert each.actual == [rows[each.row["day"]]["fraud"]]
        assert each.row["earlier"] == each.row["day"] // 3


@pytest.mark.parametrize(
    ("metrics", "codes", "parts"),
    [
        ({}, [], ["Nothing says"]),
        ({"skill": 0.1234, "auc": 0.838, "positive": 1}, [], ["It beats", "12% less", "83 times in 100"]),
        ({"skill": 0.9999, "mae": 2.5, "baseline": {"mae": 30}}, [], ["99.9% less", "2.5 hours, against 30."]),
        ({"skill": 0.2, "statistic": "90% quantile", "pinball_loss": 3}, [], ["pinball loss was 20%", "90% quantile"]),
        ({"skill": 0.2, "statistic": "median"}, ["no_better_than_announced"], ["not the announced", "typical error"]),
        ({"skill": 0.02}, ["no_skill"], ["does not clearly beat", "2% less", "may be chance"]),
        ({"skill": -0.3}, [], ["does not clearly beat", "30% more"]),
        ({"skill": -1e-9}, ["no_skill"], ["does not clearly beat", "did as well as"]),
    ],
)
def test_the_verdict_says_whether_and_by_how_much(metrics, codes, parts):
    verdict = format_verdict(metrics and metrics | {"rows": 50}, [{"code": code} for code in codes], "hours")
    assert [part for part in parts if part not in verdict] == []
