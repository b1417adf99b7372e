"""What `auto` and `model_tree` promise beyond the contract of every learner."""

import math
import re
from pathlib import Path

import numpy as np
import pytest

from plaintree.errors import InputError
from plaintree.explain.rules import list_rules
from plaintree.learners.common.rounding import roundest_threshold
from plaintree.model.document import from_json, to_json
from plaintree.model.node import ObliqueSplit, read_nodes
from tests.reader import rules_that_hold
from tests.support import MIXED_FEATURES, answers, fit_mixed, fit_rows, mixed_rows, predictions, records

PORTS = np.array(["Bari", "Cork", "Oslo", "Riga", "Vigo"])


def voyages(count, seed=0):
    """A slope that ends, one that holds for two ports only, and a cost of not knowing the draught."""
    rng = np.random.default_rng(seed)
    miles, wind, port = (
        rng.uniform(10, 900, count).round(),
        rng.uniform(0, 40, count).round(1),
        rng.choice(PORTS, count),
    )
    draught = np.where(rng.random(count) < 0.2, np.nan, rng.uniform(4, 14, count).round(1))
    hours = 0.02 * np.minimum(miles, 500) + 0.3 * wind * np.isin(port, ["Cork", "Vigo"]) + 3 * np.isnan(draught)
    noisy = hours + rng.normal(0, 0.5, count)
    late, band = np.where(noisy > 11, "yes", "no"), np.array(["short", "usual", "long"])[np.digitize(noisy, [8, 13])]
    return records(miles=miles, wind=wind, port=port, draught=draught, hours=noisy, late=late, band=band), hours


ROWS, _ = voyages(2000)
FEATURES = ["miles", "wind", "port", "draught"]


def fit_voyages(target, rows=ROWS, **params):
    return fit_rows(rows, target, "auto", features=FEATURES, params={"max_terms": 9} | params)


@pytest.fixture(scope="module")
def models():
    return {target: fit_voyages(target) for target in ("hours", "late", "band")}


def test_it_finds_the_true_formula(models):
    rows, truth = voyages(500, seed=1)
    assert np.abs(predictions(models["hours"], rows) - truth).mean() < 0.1
    assert models["hours"].size.leaves == 2
    assert models["hours"].size.terms <= 6


def test_the_manual_shows_a_real_page(models):
    listing = list_rules(models["hours"])
    page = [*listing.parts[0].lines, "", *(f"{rule.id}. {rule.text}" for rule in listing.rules)]
    assert "\n".join(page) in (Path(__file__).parents[2] / "docs" / "auto.md").read_text()


def printed_value(subject, fine_print, row):
    if statement := re.fullmatch(r"\[(\w+) is (?:one of \{(.*)\}|(\w+))\]", subject):
        cell, labels = row[statement[1]], (statement[2] or statement[3]).split(", ")
        return float(cell is None if labels == ["missing"] else cell in labels)
    name, *shift = subject.strip("()").split()
    numbers = re.fullmatch(r"value held within (\S+) to (\S+); (\S+) if missing", fine_print).groups()
    low, high, stand_in = map(float, numbers)
    return (stand_in if row[name] is None else min(max(row[name], low), high)) + float("".join(shift) or 0)


def with_a_calculator(listing, rule, row):
    """From the printed lines alone: the number, or the points, for each name."""
    names, constants, rest = re.search(
        r"(?:then|row,) (?:points for )?\(?(.*?)\)? = (\(.*?\)|\S+)(.*) \[[\d,]+ rows", rule["text"]
    ).groups()
    totals = np.array(constants.strip("()").split(", "), float)
    for sign, size, subject, fine_print in re.findall(r" ([+-]) (\S+) × (\[.*?\]|\(.*?\)|\w+)(?: \((.*?)\))?", rest):
        totals += float(sign + size) * printed_value(subject, fine_print, row)
    for letter in re.findall(r"\+ part (\w+)", rest):
        (lines,) = (part["lines"] for part in listing["parts"] if part["lines"][0].startswith(f"Part {letter},"))
        for line in filter(None, (re.fullmatch(r"(.*) × (\[.*?\]|\(.*?\)|\w+) *(.*)", line) for line in lines)):
            totals += np.array(line[1].split(), float) * printed_value(line[2], line[3], row)
    return dict(zip(names.split(", "), totals, strict=True))


@pytest.mark.parametrize("target", ["hours", "late", "band"])
def test_the_page_and_a_calculator_give_the_served_answer(models, target):
    far = [{"miles": 1e6, "wind": -50, "port": "Cork", "draught": 99}, dict.fromkeys(FEATURES)]
    rows, listing = voyages(60, seed=2)[0] + far, list_rules(models[target]).model_dump()
    for row, answer in zip(rows, answers(models[target], rows), strict=True):
        (rule,) = rules_that_hold(listing, row)
        worked_out = with_a_calculator(listing, rule, row)
        if target == "hours":
            assert worked_out == pytest.approx({"hours": answer["prediction"]})
        else:
            odds = {label: math.exp(worked_out.get(label, 0)) for label in answer["probabilities"]}
            assert {label: odd / sum(odds.values()) for label, odd in odds.items()} == pytest.approx(
                answer["probabilities"]
            )


def test_a_date_is_counted_from_a_day_that_training_saw_so_the_constant_is_like_an_answer():
    days = np.arange(200)
    rows = records(sent=(np.datetime64("2026-01-01") + days).astype(str), y=2 + 0.25 * days)
    model = fit_rows(rows, "y", "model_tree", params={"max_terms": 1})
    listing = list_rules(model)
    (rule,), (term,) = listing.rules, listing.parts[0].terms
    first, last = re.search(r"value held within (\S+) to (\S+);", term.text).groups()
    assert term.subject == f"(days from {first} to date of sent)"
    assert rule.formula.constant[0] == pytest.approx(2, abs=3)
    elapsed = (np.datetime64(last) - np.datetime64(first)).astype(int)
    expected = [rule.formula.constant[0] + term.coefficients[0] * count for count in (0, elapsed)]
    assert predictions(model, [{"sent": first}, {"sent": last}]) == pytest.approx(expected)


def test_each_term_is_printed_once_with_three_digits_and_a_range_that_training_saw(models):
    for model in models.values():
        listing = list_rules(model)
        terms = [term for owner in [*listing.parts, *(rule.formula for rule in listing.rules)] for term in owner.terms]
        page = [*(line for part in listing.parts for line in part.lines), *(rule.text for rule in listing.rules)]
        assert "".join(page).count("×") == len(terms) == model.size.terms - (model.size.leaves - 1)
        assert any("extrapolated" in note for note in listing.notes)
        for term in terms:
            assert [float(f"{value:.3g}") for value in term.coefficients] == term.coefficients
            if term.low != term.high:
                seen = [row[term.feature] for row in ROWS if row[term.feature] is not None]
                assert min(seen) <= term.low < term.high <= max(seen)


@pytest.mark.parametrize(
    ("below", "above", "expected"),
    [
        (12, 13, 12),
        (0.31, 0.52, 0.5),
        (987, 1204, 1000),
        (-3, 8, 0),
        (19.96, 20, 19.97),
        (-7.3, -6.1, -7),
        (1e-9, 2e-9, 1e-9),
    ],
)
def test_the_roundest_threshold(below, above, expected):
    assert roundest_threshold(below, above) == expected


def test_a_step_gives_one_plain_rule_with_a_round_threshold():
    x = np.concatenate([np.linspace(3.21, 47.13, 40), np.linspace(56.77, 91.3, 40)])
    model = fit_rows(records(x=x, y=np.where(x > 50, "b", "a")), algorithm="auto")
    assert list_rules(model).rules[0].text == "If x <= 50, then y is a (100%) [40 rows]"


def test_no_term_is_repeated_to_fill_a_size():
    a, b, c, noise = np.random.default_rng(0).integers(10, size=(4, 2000))
    model = fit_rows(records(a=a, b=b, c=c, y=a + 0.3 * (b + c) + noise / 10), "y", "auto", params={"max_terms": 4})
    terms = [(term.feature, term.low, term.high) for part in list_rules(model).parts for term in part.terms]
    assert len(terms) == len(set(terms)) >= 3


def test_noise_gives_no_rule():
    x = np.random.default_rng(0).normal(size=(4, 2000))
    assert fit_rows(records(a=x[0], b=x[1], c=x[2], y=x[3]), algorithm="auto").size.terms == 0


@pytest.mark.parametrize("formulas", [True, False])
@pytest.mark.parametrize(("leaves", "terms", "depth"), [(1, 3, 9), (3, 4, 9), (16, 0, 9), (16, 4, 1)])
def test_the_budget_holds(formulas, leaves, terms, depth):
    size = fit_voyages("hours", ROWS[:100], formulas=formulas, max_leaves=leaves, max_terms=terms, max_depth=depth).size
    assert size.leaves <= leaves
    assert size.terms <= terms
    assert size.depth <= depth


def test_without_formulas_a_condition_may_hold_a_short_sum():
    a, b = np.random.default_rng(0).random((2, 2000)).round(3)
    rows = records(a=a, b=b, y=np.where(a + 0.5 * b > 0.8, "high", "low"))
    summed, plain = (
        fit_rows(rows, algorithm="auto", params={"formulas": False, "features_per_condition": count})
        for count in (3, 1)
    )
    assert not summed.has_formulas
    assert re.match(r"If a \+ 0\.\d+ × b <= ", list_rules(summed).rules[0].text)
    assert np.mean(np.equal(predictions(summed, rows), [row["y"] for row in rows])) > 0.97
    assert plain.size.terms == plain.size.leaves - 1
    with pytest.raises(InputError, match="features_per_condition would have no effect"):
        fit_rows(rows, algorithm="auto", params={"features_per_condition": 1})


def sums_in(model):
    return [split for node in read_nodes(model.only_tree) for split in node.tests if isinstance(split, ObliqueSplit)]


@pytest.mark.parametrize("count", [400, 2000], ids=["with synthetic rows", "without"])
@pytest.mark.parametrize("target", ["score", "grade", ["score", "spend"], ["late", "large"]], ids=str)
def test_sums_are_short_and_round_and_their_rules_count_the_real_rows(target, count):
    rows = mixed_rows(count, seed=5)
    model = fit_mixed(rows, target, algorithm="auto", params={"formulas": False, "features_per_condition": 2})
    assert {len(split.terms) for split in sums_in(model)} == {2}
    for term in (term for split in sums_in(model) for term in split.terms):
        assert float(f"{term.coefficients[0]:.3g}") == term.coefficients[0]
        assert MIXED_FEATURES[term.feature] != "size"  # It is an ordinal.
    fired = np.bincount([answer["rule"] for answer in answers(model, rows)])[1:]
    assert fired.tolist() == [rule.support for rule in list_rules(model).rules]
    assert fired.min() >= 5


def test_a_sum_in_a_wide_table_names_the_right_columns():
    x = np.random.default_rng(0).normal(size=(210, 2000)).round(2)
    rows = records(**{f"x{i}": column for i, column in enumerate(x)}, y=x[205] + x[209] > 0)
    model = fit_rows(rows, algorithm="auto", params={"formulas": False, "max_terms": 2})
    assert sorted(model.used_columns) == ["x205", "x209"]


def test_many_labels_that_say_nothing_do_not_displace_a_sum():
    rng = np.random.default_rng(0)
    a, b, noise = rng.normal(size=(3, 2000)).round(2)
    rows = records(a=a, b=b, shop=[f"s{code}" for code in rng.integers(300, size=2000)], y=a + b + 4 * noise)
    model = fit_rows(rows, algorithm="auto", columns={"shop": {"type": "category"}}, params={"formulas": False})
    assert sums_in(model)
    assert sorted(model.used_columns) == ["a", "b"]


def test_the_curve_holds_the_model_and_a_forest(models):
    curve = models["hours"].details["skill_by_size"]
    skills = {point["terms"]: point["skill"] for point in curve["points"]}
    assert curve["chosen_terms"] == models["hours"].size.terms
    assert skills[0] == pytest.approx(0, abs=1e-3)
    assert 0.2 < skills[1] < 0.9 < curve["forest"] < skills[curve["chosen_terms"]] < 1


def test_the_size_is_chosen_on_groups_that_were_not_seen():
    rng = np.random.default_rng(0)
    card = np.arange(2000) % 40
    rows = records(card=[f"c{code}" for code in card], limit=rng.random(40)[card], y=rng.normal(size=40)[card])
    assert fit_rows(rows, algorithm="auto", validation={"folds": 0, "group": "card"}).size.terms == 0


def test_a_rare_class_in_a_sampled_table_keeps_its_true_chance():
    rng = np.random.default_rng(0)
    x = rng.random(60_000).round(2)
    rows = records(x=x, y=rng.random(len(x)) < np.where(x > 0.9, 0.1, 0.002))
    model = fit_rows(rows, algorithm="model_tree", params={"max_terms": 1})
    low, high = (answer["probabilities"]["true"] for answer in answers(model, [{"x": 0.3}, {"x": 0.99}]))
    assert (low, high) == pytest.approx((0.002, 0.1), rel=0.25)
    assert model.only_tree.nodes["rows"][0] == len(rows)


def test_a_wide_table_keeps_the_columns_that_matter():
    x = np.random.default_rng(0).normal(size=(260, 29))
    rows = records(**{f"x{i}": column for i, column in enumerate(x)}, y=3 * x[255] + 0.5)
    model = fit_rows(rows, algorithm="auto", params={"max_terms": 2})
    assert from_json(to_json(model)).used_columns == ["x255"]


def test_very_many_classes_get_plain_rules():
    rows = records(x=np.arange(800) % 40 + 0.5, y=[f"class {i % 40}" for i in range(800)])
    model = fit_rows(rows, algorithm="auto")
    assert (model.size.leaves, model.has_formulas) == (16, False)
    with pytest.raises(InputError, match="at most 30 classes"):
        fit_rows(rows, algorithm="model_tree")
