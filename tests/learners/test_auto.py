"""What `auto` and `model_tree` promise beyond the contract of every learner."""

import math
import re
from pathlib import Path

import numpy as np
import pytest

from plaintree.errors import InputError
from plaintree.explain.page import list_page
from plaintree.explain.rules import list_rules
from plaintree.learners.common.rounding import roundest_threshold
from plaintree.model.document import from_json, to_json
from plaintree.model.node import ObliqueSplit, read_nodes
from tests.reader import line_effect, work_out
from tests.support import MIXED_FEATURES, answers, fit_mixed, fit_rows, mixed_rows, predictions, records

PORTS = np.array(["Bari", "Cork", "Oslo", "Riga", "Vigo"])


def voyages(count, seed=0):
    """A slope that ends, a cost of wind, one of not knowing the draught, and a storm that closes two ports."""
    rng = np.random.default_rng(seed)
    miles, wind = rng.uniform(10, 900, count).round(), rng.uniform(0, 40, count).round(1)
    port = rng.choice(PORTS, count)
    draught = np.where(rng.random(count) < 0.2, np.nan, rng.uniform(4, 14, count).round(1))
    storm = (wind > 30) & np.isin(port, ["Cork", "Vigo"])
    hours = 0.02 * np.minimum(miles, 500) + 0.1 * wind + 3 * np.isnan(draught) + 6 * storm
    noisy = hours + rng.normal(0, 0.5, count)
    late, band = np.where(noisy > 11, "yes", "no"), np.array(["short", "usual", "long"])[np.digitize(noisy, [8, 13])]
    return records(miles=miles, wind=wind, port=port, draught=draught, hours=noisy, late=late, band=band), hours


ROWS, _ = voyages(2000)
FEATURES = ["miles", "wind", "port", "draught"]


def fit_voyages(target, rows=ROWS, **params):
    return fit_rows(rows, target, "auto", features=FEATURES, params=params)


def fit_default(rows, **fields):
    return fit_rows(rows, algorithm="auto", **fields)


def lines_of(model):
    return {line["feature"]: line for line in list_page(model).model_dump(mode="json")["lines"]}


@pytest.fixture(scope="module")
def models():
    return {target: fit_voyages(target) for target in ("hours", "late", "band")}


def test_it_finds_the_true_page(models):
    rows, truth = voyages(500, seed=1)
    assert np.abs(predictions(models["hours"], rows) - truth).mean() < 0.1
    assert list(lines_of(models["hours"])) == ["miles", "draught", "wind"]
    assert models["hours"].size.leaves == 3
    assert "If wind > 30 and port is one of {Cork, Vigo}" in [
        rule.text.split(", then")[0] for rule in list_rules(models["hours"]).rules
    ]


def test_the_manual_shows_a_real_page(models):
    steps = list_page(models["hours"]).text.split("\n\n")[:4]
    assert "\n\n".join(steps) in (Path(__file__).parents[2] / "docs" / "auto.md").read_text()


@pytest.mark.parametrize("target", ["hours", "late", "band"])
def test_the_page_worked_out_by_hand_gives_the_served_answer(models, target):
    far = [{"miles": 1e6, "wind": -50, "port": "Cork", "draught": 99}, dict.fromkeys(FEATURES)]
    rows, page = voyages(60, seed=2)[0] + far, list_page(models[target]).model_dump(mode="json")
    for row, answer in zip(rows, answers(models[target], rows), strict=True):
        served = answer.get("probabilities") or {target: answer["prediction"]}
        assert work_out(page, row, list(answer.get("probabilities", ()))) == pytest.approx(served)


@pytest.mark.parametrize("target", ["hours", "late", "band"])
def test_amounts_and_knots_are_round_and_a_line_is_zero_at_the_median(models, target):
    for name, line in lines_of(models[target]).items():
        effects = np.array([entry["effect"] for entry in [*line["knots"], *line["groups"]]] + [line["missing"]])
        assert (effects == effects.round(2 if target == "hours" else 0)).all()
        assert all(knot["at"] == float(f"{knot['at']:.3g}") for knot in line["knots"])
        if line["knots"]:
            median = np.nanmedian(np.array([row[name] for row in ROWS], float))
            assert np.abs(line_effect(line, {name: median}, False)).max() <= (0.06 if target == "hours" else 2)


def test_a_missing_value_that_training_never_had_takes_the_lines_average(models):
    line = lines_of(models["hours"])["miles"]
    average = np.mean([line_effect(line, row, False) for row in ROWS])
    assert line["missing"] == [pytest.approx(average, abs=0.01)]


@pytest.mark.parametrize("share", [0.1, 0.45, 0.55])
@pytest.mark.parametrize("slope", [0, 0.5])
def test_an_empty_label_leaves_the_mean_score_where_it_was(share, slope):
    rng = np.random.default_rng(0)
    on_web, x, age = rng.random(3000) < share, rng.random(3000).round(2), rng.random(3000).round(2)
    chance = np.where(on_web, np.where(x > 0.5, 0.5, 0.1) + slope * age, 0.005)
    rows = records(channel=np.where(on_web, "web", "shop"), x=x, age=age, y=rng.random(3000) < chance)
    model = fit_default(rows)
    usual, *emptied = (
        np.mean([answer["probabilities"]["true"] for answer in answers(model, [row | change for row in rows])])
        for change in ({}, {"channel": None}, {"channel": "phone"})
    )
    assert emptied == pytest.approx([usual, usual], rel=0.15)


def test_more_codes_than_a_line_can_hold_still_stand_apart():
    rng = np.random.default_rng(0)
    months = np.where(rng.random(4000) < 0.4, -rng.integers(1, 9, 4000), rng.integers(60, size=4000))
    truth = np.where(months < 0, -13 * months, 20 + months)
    rows = records(months=months, y=truth + rng.normal(0, 3, 4000))
    model = fit_default(rows, columns={"months": {"special": list(range(-8, 0))}}, monotone={"months": "increasing"})
    assert np.abs(predictions(model, rows) - truth).max() < 3


def test_the_mean_answer_is_the_mean_of_a_heavy_tail():
    for seed in range(6):
        rng = np.random.default_rng(seed)
        x = rng.random(400).round(2)
        y = rng.lognormal(4 * x, 2)
        rows = records(x=x, y=y)
        assert np.mean(predictions(fit_default(rows, extreme_targets="keep"), rows)) == pytest.approx(y.mean(), rel=0.1)


def test_a_number_stays_within_the_training_range(models):
    rows = [
        {"miles": 900, "wind": 40, "port": "Cork", "draught": None},
        {"miles": 0, "wind": 0, "port": "Bari", "draught": 5},
    ]
    seen = [row["hours"] for row in ROWS]
    assert all(min(seen) <= answer <= max(seen) for answer in predictions(models["hours"], rows))


def test_a_positive_target_that_multiplies_gets_factors():
    rng = np.random.default_rng(0)
    age, speed = rng.uniform(0, 10, (2, 800)).round(1)
    model = fit_default(records(age=age, speed=speed, y=np.exp(0.2 * age + 0.1 * speed) * rng.gamma(30, 1, 800)))
    assert list_page(model).combine == "product"
    assert predictions(model, [{"age": 8, "speed": 2}]) == [pytest.approx(30 * math.exp(1.8), rel=0.04)]


def test_the_steps_of_a_tariff_are_lines_with_exact_knots():
    rng = np.random.default_rng(0)
    a, b, c, d = rng.integers(100, size=(4, 3000))
    y = 10 * (a > 37) + 5 * (b > 12) + 3 * (c > 83) + d / 10 + rng.normal(0, 0.5, 3000)
    lines = lines_of(model := fit_default(records(a=a, b=b, c=c, d=d, y=y)))
    assert model.size.leaves == 1
    assert [[knot["at"] for knot in lines[name]["knots"]] for name in "abc"] == [[37, 38], [12, 13], [83, 84]]


def test_a_difference_of_two_like_columns_is_found_though_neither_says_anything_alone():
    rng = np.random.default_rng(0)
    planned, delay = rng.uniform(0, 1e5, 2000).round(), rng.normal(0, 20, 2000).round()
    model = fit_default(records(planned=planned, actual=planned + delay, y=delay + rng.normal(0, 8, 2000) > 10))
    assert list(lines_of(model)) == ["actual - planned"]


def test_a_ratio_takes_the_place_of_its_columns():
    rng = np.random.default_rng(0)
    price = rng.lognormal(7, 0.7, 3000).round()
    amount = (price * rng.uniform(0.2, 1, 3000)).round()
    model = fit_default(records(amount=amount, price=price, y=amount / price + rng.normal(0, 0.1, 3000) > 0.7))
    assert list(lines_of(model)) == ["amount / price"]


def test_a_column_in_other_units_gets_no_second_line():
    rng = np.random.default_rng(0)
    minutes = rng.uniform(0, 300, 2500).round(1)
    rows = records(minutes=minutes, charge=(0.17 * minutes).round(2), y=np.sin(minutes / 60) + rng.normal(0, 0.1, 2500))
    assert fit_default(rows).used_columns == ["minutes"]


def test_a_date_bends_on_the_first_of_a_month():
    days = np.arange(900)
    model = fit_default(records(sent=(np.datetime64("2023-01-01") + days).astype(str), y=2 + 0.25 * days))
    assert [knot["at"] for knot in lines_of(model)["date of sent"]["knots"]] == ["2023-01-01", "2025-07-01"]
    assert predictions(model, [{"sent": "2024-01-01"}]) == [pytest.approx(2 + 0.25 * 365, abs=0.1)]


def test_one_row_earns_no_group_of_its_own():
    rng = np.random.default_rng(0)
    roof, area = ["tile", *rng.choice(["slate", "metal"], 499)], rng.uniform(50, 200, 500).round()
    y = area / 50 + rng.normal(0, 0.3, 500) - 2 * (np.arange(500) == 0)
    assert fit_default(records(roof=roof, area=area, y=y)).used_columns == ["area"]


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_a_column_too_large_or_small_for_a_slope_still_gives_rules(scale):
    x = np.arange(300.0)
    model = from_json(to_json(fit_default(records(x=x * scale, y=x))))
    assert np.abs(predictions(model, records(x=x * scale)) - x).max() < 30


@pytest.mark.parametrize("count", [60, 3000])
def test_an_exclusive_or_is_found(count):
    a, b, c = np.random.default_rng(0).random((3, count)).round(2)
    rows = records(a=a, b=b, c=c, y=(a > 0.5) ^ (b > 0.5))
    assert np.mean(np.equal(predictions(fit_default(rows), rows), [row["y"] for row in rows])) > 0.93


@pytest.mark.parametrize("n_labels", [2, 3])
def test_labels_that_matter_only_together_are_found(n_labels):
    a, b, c = np.unravel_index(np.arange(1800), (n_labels, n_labels, 1800 // n_labels**2))
    rows = records(a=PORTS[a], b=PORTS[b], c=c, y=(a + b) % n_labels == 0)
    assert predictions(fit_default(rows), rows) == [row["y"] for row in rows]


def test_clean_steps_of_four_classes_are_plain_rules():
    x = np.random.default_rng(4).uniform(0, 100, 300).round(1)
    rows = records(x=x, y=np.array(list("DCBA"))[(x // 25).astype(int)])
    model = fit_default(rows)
    assert (model.size.leaves, model.has_formulas) == (4, False)
    assert predictions(model, rows) == [row["y"] for row in rows]


@pytest.mark.parametrize("formulas", [True, False])
def test_rules_without_errors_have_no_chance_below_zero_and_load_again(formulas):
    for seed in range(6):
        x = np.random.default_rng(seed).uniform(0, 100, 300).round(1)
        model = fit_default(records(x=x, y=(x < 45) | (x > 90)), params={"formulas": formulas})
        assert from_json(to_json(model)).outputs(x[:, None]).min() >= 0


def test_a_sure_rule_for_a_few_rows_is_kept_when_rows_are_grouped():
    rng = np.random.default_rng(0)
    card, amount = rng.integers(300, size=20_000), rng.gamma(2, 30, 20_000).round(2)
    fraud = (amount > 240) | ((card < 6) & (rng.random(20_000) < 0.3))
    model = fit_default(records(card=card, amount=amount, y=fraud), validation={"folds": 0, "group": "card"})
    assert [answer["probabilities"]["true"] > 0.9 for answer in answers(model, records(amount=[200, 400]))] == [
        False,
        True,
    ]


def test_a_few_wild_groups_earn_no_rules():
    rng = np.random.default_rng(0)
    call = np.arange(4000) // 8
    a, b, c = rng.random((3, 500))[:, call].round(2)
    y = rng.standard_t(1.5, 500)[call].clip(-60, 60) + rng.normal(0, 0.3, 4000)
    model = fit_default(records(call=call, a=a, b=b, c=c, y=y), validation={"folds": 0, "group": "call"})
    assert model.size.terms == 0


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


def test_a_short_budget_goes_to_the_strongest_lines():
    a, b, c, noise = np.random.default_rng(0).integers(-5, 5, size=(4, 2000))
    rows = records(a=a, b=b, c=c, y=0.3 * a + b + 0.6 * c + noise / 10)
    assert list(lines_of(fit_default(rows, params={"max_terms": 2}))) == ["b", "c"]
    assert list(lines_of(fit_default(rows, params={"max_lines": 1, "max_leaves": 1}))) == ["b"]
    assert not fit_default(rows, params={"max_lines": 0}).has_formulas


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
    shared, *fired = np.bincount([answer["rule"] or 0 for answer in answers(model, rows)])
    supports = np.array([rule.support for rule in list_rules(model).rules])
    assert np.abs(supports - fired).sum() == shared < 0.05 * count  # Rows that lack a label may have no one rule.
    assert supports.min() >= 5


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


@pytest.mark.parametrize("validation", [{"folds": 3}, {"holdout": 0.3}], ids=str)
@pytest.mark.parametrize("params", [{}, {"formulas": False}], ids=str)
def test_the_size_chart_holds_the_reports_own_skill_between_shorter_models_and_boosting(validation, params):
    model = fit_rows(ROWS[:600], "hours", "auto", features=FEATURES, params=params, validation=validation)
    curve = model.details["skill_by_size"]
    *shorter, own = curve["points"]
    assert (own["terms"], own["skill"]) == (model.size.terms, round(model.metrics.skill, 4))
    assert curve["chosen_terms"] == model.size.terms
    assert shorter[0] == {"terms": 0, "leaves": 1, "skill": 0}
    assert 0.2 < shorter[1]["skill"] < own["skill"]
    assert 0.93 < curve["boosting"] < 0.99  # The noise allows 0.987.
    assert (curve["boosting"] > own["skill"]) == bool(params)


def test_a_line_that_one_fold_holds_up_does_not_always_come_back():
    rng = np.random.default_rng(0)
    area, shop = rng.uniform(0, 10, 2400).round(1), np.arange(2400) % 4
    promoted = (shop == 0) & (rng.random(2400) < 0.5)
    rows = records(shop=shop, area=area, promoted=promoted, y=area + 3 * promoted + rng.normal(size=2400))
    model = fit_default(rows, validation={"folds": 4, "group": "shop"})
    assert model.details["line_recurrence"] == {"refits": 4, "lines": {"area": 1, "promoted": 0.75}}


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
