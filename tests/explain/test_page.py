"""What a person meets of a page: its listing, its text, the reasons that quote it, and the whole sum."""

import gzip
import math
from dataclasses import replace

import numpy as np
import pytest

from plaintree.assess.calibration import Calibrator, calibrated, orient_scores
from plaintree.errors import InputError
from plaintree.explain.dependence import partial_dependence
from plaintree.explain.importance import importance
from plaintree.explain.page import list_page
from plaintree.explain.predictor import Predictor
from plaintree.explain.report import report
from plaintree.explain.rules import list_nodes, list_rules
from plaintree.fitted import FittedModel
from plaintree.model.assessment import Assessment, ScoreTable, Training
from plaintree.model.document import from_json
from plaintree.model.layout import RATIO
from plaintree.model.model import Model
from plaintree.model.node import Node, NumericSplit, Term, build_tree
from plaintree.model.page import POINT, Group, Line, Page, Subject, page_model
from plaintree.predict.policy import Decider, Policy
from plaintree.table.dataset import Dataset
from plaintree.table.encode import Encoder
from plaintree.table.schema import Column, Schema, Target
from tests import reader
from tests.formats.write import FOLDER
from tests.model.test_page import TARGETS, encoded_rows, example, example_rows
from tests.support import MIXED_FEATURES, answers, fit_mixed, fit_rows, mixed_rows, records

ORDINARY = [row for row in example_rows() if row["months"] not in (-9, -8)]
COLUMNS = (
    Column(name="amount", type="number"),
    Column(name="price", type="number"),
    Column(name="member", type="boolean"),
    Column(name="branch", type="category", levels=("1000", "12", "2.5", "3", "40000", "5000000000")),
    Column(name="size", type="ordinal", levels=("S", "M", "L", "XL")),
    Column(name="at", type="datetime", parts=("date",), time_zone="UTC"),
)
LOAN = {"amount": 90, "price": 100, "member": True, "branch": 12, "size": "M", "at": "2024-01-06"}
LOANS = [
    LOAN,
    LOAN | {"amount": 20, "member": False, "branch": 3},
    LOAN | {"amount": 50, "member": False, "size": "XL"},
]


def stored(name):
    return from_json(gzip.decompress((FOLDER / "1" / f"{name}.json.gz").read_bytes()))


def loans(positive="bad"):
    """Two classes, with the points on the second, as a learner gives them."""
    schema = Schema(columns=COLUMNS, target=Target(kind="classes", names=("status",), classes=(("bad", "good"),)))

    def points(*for_bad):
        return np.array([[0, -POINT * amount] for amount in for_bad]).reshape(-1, 2)

    def labels(feature, *groups):
        listed = [Group(codes, points(amount)[0]) for codes, amount in groups]
        return Line(Subject(feature), np.empty(0), points(), listed, points(5)[0], 9 - feature)

    lines = [
        Line(Subject(0, RATIO, 1), np.array([0.3, 1]), points(-38, 16), [], points(-3)[0], 9),
        labels(2, ((0,), 0), ((1,), 48)),
        labels(3, ((1,), -7), ((0, 2, 3, 4, 5), 0)),
        labels(4, ((0, 1, 2), 0), ((3,), 12)),
        Line(Subject(5), np.array([19723.0, 19733]), points(0, 4), [], points(2)[0], 1),
    ]
    tree = build_tree(
        Node(np.zeros(2), 9, 9, [NumericSplit(0, 60)], children=[Node(np.zeros(2), n, n) for n in (5, 4)])
    )
    assessment = Assessment(positive=positive, scores=ScoreTable(in_sample=True, rate=0.3, steps=[]))
    rules = Model(schema, [tree], link="softmax", assessment=assessment)
    return page_model(rules, Page("points", points(0, -22, -36), lines), encoded(rules, LOANS), np.ones(3))


def encoded(model, rows):
    return Encoder(model.schema, range(len(model.schema.features))).encode(rows).x


def served(model, answer):
    names = model.schema.target.names
    if model.schema.target.kind == "flags":
        return {name: list(shares.values())[1] for name, shares in answer["probabilities"].items()}
    return answer.get("probabilities") or (answer["prediction"] if names[1:] else {names[0]: answer["prediction"]})


def assert_page_gives_the_answers(model, rows):
    page = list_page(model).model_dump()
    for row, answer in zip(rows, answers(model, rows), strict=True):
        assert reader.work_out(page, row, answer.get("probabilities")) == pytest.approx(served(model, answer), 1e-8)


@pytest.mark.parametrize("combine", TARGETS)
def test_the_page_and_the_rules_each_give_the_served_answers(combine):
    model, rows = example(combine)[0], example_rows()
    assert_page_gives_the_answers(model, rows)
    listing = list_rules(model).model_dump()
    for row, answer in zip(rows, answers(model, rows), strict=True):
        row = row | {"months": row["months"] and int(row["months"])}
        (rule,) = reader.rules_that_hold(listing, row)
        assert reader.calculate(listing, rule, row) == pytest.approx(served(model, answer))
    terms = list_nodes(model).nodes[0].formula
    assert {(term.operator, term.second) for term in terms} == {(None, None), *((sign, "price") for sign in "/-*")}


@pytest.mark.parametrize("target", ["score", "late", "grade", ["score", "spend"], ["late", "large"]])
def test_plain_rules_are_a_page_without_lines(target):
    rows = mixed_rows(200, seed=0, gaps=0)
    model = fit_mixed(rows, target, params={"max_leaves": 5})
    assert_page_gives_the_answers(model, [{name: row[name] for name in MIXED_FEATURES} for row in rows[:30]])
    assert (list_page(model).lines, list_page(model).steps[1:]) == ([], [])


def test_a_formula_that_was_not_fitted_as_a_page_is_set_out_as_one():
    terms = [Term(0, [0.37], low=10, high=60, missing=31, centre=33), Term(0, [-1.1], low=40, high=80, missing=40)]
    terms.append(Term(1, [2.5], labels=[1], missing=0.25, centre=0.25))
    schema = Schema(columns=(COLUMNS[0], COLUMNS[2]), target=Target(kind="numbers", names=("y",)))
    model = Model(schema, [build_tree(Node(np.array([3.0]), 9, 9, terms=terms))])
    rows = [{"amount": a, "member": m} for a in (None, 0, 25, 50, 70, 99) for m in (None, False, True)]
    assert_page_gives_the_answers(model, rows)


@pytest.mark.parametrize(("name", "cause"), [("forest", "combines 3 trees"), ("default-number", "only for some")])
def test_other_models_say_why_they_have_no_page(name, cause):
    with pytest.raises(InputError, match=cause):
        list_page(stored(name))


def test_a_page_reads_in_the_positive_classs_points():
    details = {"line_recurrence": {"refits": 10, "lines": {"amount / price": 0.7, "member": 1}}}
    model = replace(loans(), details=details)
    assert list_page(model).text.split("\n\n")[:4] == [
        "The chance that status is bad\nFitted on 9 rows.",
        """1. Start from your rule.
                       points   rows
   1   amount <= 60*      -22      5
   2   amount > 60        -36      4""",
        """2. Add one amount from each line. Between two listed values go evenly; beyond the ends, stay at the end.
                                                                         missing   came back
   amount / price   0.3 or less: -38           1 or more: +16                 -3     7 of 10
   member           false: 0                   true: +48                      +5    10 of 10
   branch           12: -7                     any other: 0                   +5
   size             S through L: 0             XL: +12                        +5
   date of at       2024-01-01 or earlier: 0   2024-01-11 or later: +4        +2""",
        """3. Read off the chance: 0 points are 50%, and every 20 points double the odds.
   points   -100   -80   -60   -40   -20     0   +20   +40   +60   +80
   chance     3%    6%   11%   20%   33%   50%   67%   80%   89%   94%""",
    ]
    assert list_page(model).text in str(FittedModel(model))
    assert list_page(orient_scores(model, 0)) == list_page(model)
    assert "amount / price    7 of 10" in str(report(model))
    assert [rule.start for rule in list_page(loans("good")).rules] == [[22], [36]]


def test_rules_that_share_conditions_are_printed_as_a_tree():
    rows = records(a=[0, 1] * 40, b=[0, 0, 1, 1] * 20, c=[0, 0, 0, 0, 1, 1, 1, 1] * 10)
    page = list_page(
        fit_rows([row | {"y": row["a"] * (10 + row["b"] * (4 + row["c"])) + 0.5} for row in rows], params={"cp": 0})
    )
    assert page.text.split("\n\n")[1].splitlines() == [
        "1. Find your rule. At each indent, follow the condition that holds.",
        "                            y   rows",
        "   1   a <= 0.5*          0.5     40",
        "       a > 0.5",
        "   2   |  b <= 0.5*      10.5     20",
        "       |  b > 0.5",
        "   3   |  |  c <= 0.5*   14.5     10",
        "   4   |  |  c > 0.5     15.5     10",
    ]


def test_the_page_shows_how_to_read_between_two_values():
    assert "For example, if amount / price is 0.65, halfway from 0.3 to 1, it gives -11." in list_page(loans()).notes


def test_labels_keep_their_json_type_and_dates_are_dates():
    _, member, branch, _, at = list_page(loans()).model_dump(mode="json")["lines"]
    assert [repr([group["labels"] for group in line["groups"]]) for line in (member, branch)] == [
        "[[False], [True]]",
        "[[12], [1000, 2.5, 3, 40000, 5000000000]]",
    ]
    assert branch["other"] == branch["missing"]  # So it holds for a label that training never saw.
    assert ([knot["at"] for knot in at["knots"]], at["parts"]) == (["2024-01-01", "2024-01-11"], ["date"])


def test_a_reason_quotes_the_page_and_speaks_of_the_positive_class():
    opening = "points); main effects on the chance that status is bad: "
    assert [(answer["prediction"], answer["reason"]) for answer in answers(loans(), LOANS[:2])] == [
        (
            "bad",
            f"amount > 60 (start: -36 {opening}member is true (+48 points), amount / price is 0.9 (+8 points), "
            "branch is 12 (-7 points)",
        ),
        (
            "good",
            f"amount <= 60 (start: -22 {opening}amount / price is 0.2 (-38 points), "
            "date of at is 2024-01-06 (+2 points)",
        ),
    ]


@pytest.mark.parametrize(
    ("combine", "reason"),
    [
        ("sum", "job is free (+39), amount is 70 (+28), amount / price is missing (-3)"),
        ("product", "job is free (× 1.39), amount is 70 (× 1.27), amount / price is missing (× 0.97)"),
        ("points", "job is free (+39 against 0 points), amount is 70 (+28 against 0 points), amount - price is 70"),
    ],
)
def test_reasons_in_units_factors_and_points_against_a_rival(combine, reason):
    (answer,) = answers(example(combine)[0], [{"amount": 70, "price": 0, "job": "free", "months": 23}])
    assert answer["reason"].partition("main effects on ")[2].partition(": ")[2][:45] == reason[:45]


def test_a_reason_says_when_the_range_held_the_answer():
    (answer,) = answers(example("sum")[0], [{"amount": 99, "price": 4, "job": "free", "months": None}], explain=True)
    assert (answer["prediction"], answer["sum"]["held"]) == (110, True)
    assert answer["reason"].endswith("; y is held at its highest in training")


@pytest.mark.parametrize("algorithm", ["forest", "boosting"])
def test_an_ensembles_reason_speaks_of_the_positive_class(algorithm):
    rows = mixed_rows(200, seed=0)
    for answer in answers(fit_mixed(rows, "late", algorithm=algorithm, params={"n_trees": 5}), rows[:20], explain=True):
        name, size = max(answer["contributions"].items(), key=lambda item: abs(item[1]))
        assert answer["reason"].startswith(f"main effects on the chance that late is yes: {name} is ")
        assert (answer["reason"].partition("%")[0].rpartition("(")[2][0] == "+") == (
            (size > 0) == (answer["prediction"] == "yes")
        )


@pytest.mark.parametrize("combine", TARGETS)
def test_the_sum_and_the_contributions_each_add_up_to_the_answer(combine):
    model, page = example(combine)[0], list_page(example(combine)[0]).model_dump()
    results = answers(model, ORDINARY, explain=True)
    for row, answer in zip(ORDINARY, results, strict=True):
        whole, number = answer["sum"], answer.get("probabilities", {}).get(answer["prediction"], answer["prediction"])
        assert answer["baseline"] + sum(answer["contributions"].values()) == pytest.approx(number)
        effects = [reader.line_effect(line, row, combine == "product") for line in page["lines"]]
        np.testing.assert_allclose([line["amount"] for line in whole["lines"]], effects, atol=1e-7)
        totals = map(math.prod if combine == "product" else sum, zip(whole["start"], *effects, strict=True))
        assert whole["total"] == pytest.approx(list(totals))
        assert whole["held"] == (combine != "points" and whole["total"][0] != pytest.approx(number))
    assert combine == "points" or any(answer["sum"]["held"] for answer in results)


def test_a_scored_table_has_the_sum_too():
    columns = (predictor := Predictor(loans())).columns(predictor.predict(LOANS[:2], explain=True), explain=True)
    assert (columns["start"], columns["amount_member"], columns["total"][1]) == ([-36, -22], [48, 0], -58)


def test_a_line_of_two_columns_cites_each_and_shares_its_importance():
    model, policy = loans(), Policy(bands=[{"name": "allow"}, {"name": "review", "min_score": 0.5}])
    model = replace(model, training=Training(typical={"amount": [30], "price": [120]}))
    (answer,) = answers(model, [LOAN | {"amount": 66, "price": 60, "member": False}], decider=Decider(model, policy))
    assert {"amount is 66", "price is 60"} <= {reason["text"] for reason in answer["reason_codes"]}
    shares = {entry.feature: entry.importance for entry in importance(model)}
    assert (shares["amount"], shares["price"]) == pytest.approx((4.5 / 28, 4.5 / 28))
    assert [entry.feature for entry in importance(example("sum")[0])] == ["amount", "job", "months", "price"]


def test_special_codes_go_by_their_numbers_name():
    model, row = example("sum")[0], {"amount": 16, "price": 1, "job": "fixed", "months": -9}
    (answer,) = answers(model, [row], explain=True)
    assert "months is -9 (+30)" in answer["reason"]
    assert {"feature": "months", "value": -9, "amount": [30]} in answer["sum"]["lines"]
    assert "code of" not in str(answer) + list_page(model).text + list_rules(model).model_dump_json()
    model, x = replace(model, bounds=None), encoded_rows()
    dependence = partial_dependence(model, "months", x, np.ones(len(x)))
    first, last, *others = (p.means[0] for p in (*dependence.points[:1], *dependence.points[-2:], *dependence.special))
    assert [mean - last for mean in (first, *others)] == pytest.approx([-22, -10, 18, -17], abs=1)


def test_rules_name_special_codes_plainly():
    rows = [{"months": months, "y": {-9: 80, -8: 5}.get(months, months)} for months in [-9, -8, 20, 40] * 30]
    page = list_page(fit_rows(rows, columns={"months": {"special": [-9, -8]}}, task="regression"))
    assert "months is -9" in page.text
    assert "code of" not in page.text.replace("special codes of", "")


def test_a_calibrated_page_has_whole_points_and_lines_that_are_0_at_the_typical_value():
    model, correction = loans(), Calibrator(np.array([0.5, 0.5]), np.array([0, 0.123]), slope=0.73)
    x = encoded(model, LOANS)
    result = calibrated(model, correction, Dataset(model.schema, x, np.zeros((3, 1)), np.ones(3)))
    page = list_page(result)
    effects = [part.effect for line in page.lines for part in (*line.knots, *line.groups)]
    numbers = [*effects, *(line.missing for line in page.lines), *(rule.start for rule in page.rules)]
    assert all(number.is_integer() for (number,) in numbers)
    (typical,) = answers(result, [LOAN | {"amount": 50, "member": False}], explain=True)
    assert all(abs(line["amount"][0]) < 1 for line in typical["sum"]["lines"])
    assert result.outputs(x) == pytest.approx(correction.apply(model.outputs(x)), abs=0.02)


def test_weekdays_and_months_are_listed_in_the_calendars_order():
    days = np.datetime64("2020-01-01") + np.arange(1461)
    months, weekdays = days.astype("datetime64[M]").astype(int) % 12, (days.astype(int) + 3) % 7
    rows = records(at=days.astype(str), y=9.0 * (months < 3) - 9 * (months > 8) + 5 * (weekdays < 5))
    model = fit_rows(rows, algorithm="auto", task="regression", features=["month of at", "weekday of at"])
    assert {line.feature: [entry.value for entry in line.entries[:-1]] for line in list_page(model).lines} == {
        "month of at": ["January through March", "April through September", "October through December"],
        "weekday of at": ["Monday through Friday", "Saturday, Sunday"],
    }
