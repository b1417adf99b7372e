from typing import get_args

import numpy as np
import pytest

from plaintree.assess.calibration import Calibrator, calibrated
from plaintree.errors import InputError
from plaintree.explain.report import evaluate
from plaintree.explain.rules import list_rules
from plaintree.fitting import FitSpec, check
from plaintree.model.document import from_json, to_json
from plaintree.resampling.rebalancing import Treatment, rebalanced
from plaintree.table.table import from_records
from tests.assess.support import claims
from tests.support import MIXED_COLUMNS, MIXED_FEATURES, answers, fit_rows, mixed_rows

ROWS, FRESH = claims(3000, 0, peak=0.2), claims(5000, 1, peak=0.2)
RATE = np.mean([row["y"] == "fraud" for row in ROWS])
LEARNERS = {"cart": {}, "forest": {"n_trees": 20}, "boosting": {"n_trees": 20}}


def fresh_metric(model, name):
    return evaluate(model, from_records(FRESH)).metrics[name].value


@pytest.mark.parametrize("treatment", get_args(Treatment))
def test_a_treatment_evens_out_the_classes_with_rows_that_could_be_real(treatment):
    spec = FitSpec(target="grade", features=MIXED_FEATURES, columns=MIXED_COLUMNS)
    dataset = check(from_records(mixed_rows(300, 0)), spec)
    treated = rebalanced(dataset, treatment, seed=0)
    totals = np.bincount(treated.y[:, 0].astype(int), treated.weights)
    assert totals == pytest.approx([totals[0]] * 3)
    assert (np.nan_to_num(treated.x[:, 1:]) % 1 == 0).all()
    assert (np.nanmax(treated.x, axis=0) <= np.nanmax(dataset.x, axis=0)).all()
    made_up = ~np.isin(np.nan_to_num(treated.x[:, 0]), np.nan_to_num(dataset.x[:, 0]))
    assert made_up.any() == (treatment in ("smote", "random_walk"))
    assert treated.n_rows <= 300 or set(treated.groups) == set(range(300))


@pytest.mark.parametrize(
    ("algorithm", "treatment"),
    [*(("cart", name) for name in get_args(Treatment)), ("forest", "undersample"), ("boosting", "class_weights")],
)
def test_treated_scores_stay_true_to_the_real_rate(algorithm, treatment):
    model = from_json(to_json(fit_rows(ROWS, algorithm=algorithm, params=LEARNERS[algorithm], treatment=treatment)))
    assert fresh_metric(model, "mean_score") == pytest.approx(RATE, rel=0.15)
    explained = answers(model, FRESH[:50], explain=True)
    for answer in explained:
        total = answer["baseline"] + sum(answer["contributions"].values())
        assert total == pytest.approx(answer["probabilities"][answer["prediction"]])
    assert np.ptp([answer["baseline"] for answer in explained if answer["prediction"] == "honest"]) < 1e-9


@pytest.mark.parametrize("algorithm", ["cart", "c50"])
def test_beside_a_treatment_costs_choose_the_class_and_leave_the_scores_alone(algorithm):
    plain, costed = (
        answers(fit_rows(ROWS, algorithm=algorithm, treatment="class_weights", costs=costs), FRESH[:50])
        for costs in (None, {"fraud": {"honest": 20}})
    )
    assert [answer["probabilities"] for answer in costed] == [answer["probabilities"] for answer in plain]
    alarms = [answer["prediction"] == "fraud" for answer in costed]
    assert alarms == [answer["probabilities"]["fraud"] > 1 / 21 for answer in costed]
    assert 0 < sum(alarms) < 50


def test_the_rules_of_a_treated_tree_count_real_rows_and_give_the_served_probabilities():
    model = fit_rows(ROWS, treatment="smote", calibrate=True)
    rules = {rule.id: rule for rule in list_rules(model).rules}
    assert sum(rule.support for rule in rules.values()) == len(ROWS)
    assert all(answer["probabilities"] == rules[answer["rule"]].probabilities for answer in answers(model, FRESH[:50]))


@pytest.mark.parametrize(
    ("algorithm", "slope", "blend"), [("cart", 0.7, 0.1), ("forest", 1, 0.1), ("boosting", 0.7, 0)]
)
def test_a_correction_written_into_the_trees_gives_what_its_formula_does(algorithm, slope, blend):
    model, x = fit_rows(ROWS[:1000], algorithm=algorithm, params=LEARNERS[algorithm]), np.linspace([0, 0], [1, 1])
    correction = Calibrator(np.array([0.05, 0.95]), np.array([0, 1.5]), slope, blend)
    assert calibrated(model, correction, None).outputs(x) == pytest.approx(correction.apply(model.outputs(x)))


@pytest.mark.parametrize(
    ("algorithm", "params"), [("cart", {"cp": 0, "min_samples_leaf": 2}), ("forest", {"n_trees": 9})]
)
def test_calibration_tames_an_overconfident_model(algorithm, params):
    bold, tamed = (fit_rows(ROWS, algorithm=algorithm, params=params, calibrate=on) for on in (False, True))
    assert fresh_metric(bold, "skill") < -0.05 < 0 < fresh_metric(tamed, "skill")


def test_copies_of_a_rare_row_never_reach_the_rows_that_validate_it():
    noise = [{"x": row["noise"], "y": row["y"]} for row in ROWS[:1000]]
    model = fit_rows(noise, treatment="oversample", params={"cp": 0}, validation={"folds": 3})
    assert model.metrics.auc == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("names", [{"fraud": "fraud"}, {"fraud": "unlawful"}])
def test_treated_formulas_stay_short_and_speak_of_the_real_rows(names):
    rows = [row | {"y": names.get(row["y"], row["y"])} for row in ROWS]
    model = from_json(to_json(fit_rows(rows, algorithm="model_tree", treatment="undersample")))
    tree, rules = model.only_tree, list_rules(model).rules
    assert np.count_nonzero(tree.values[tree.is_leaf].any(axis=0) | tree.arrays.coefficients.any(axis=0)) == 1
    assert sum(rule.share * rule.probabilities[names["fraud"]] for rule in rules) == pytest.approx(RATE)
    found = answers(model, FRESH, explain=True)
    assert np.mean([answer["probabilities"][names["fraud"]] for answer in found]) == pytest.approx(RATE, rel=0.1)
    assert all(answer["baseline"] > 1 - RATE for answer in found if answer["prediction"] == "honest")


def test_a_treatment_needs_classes():
    with pytest.raises(InputError, match="only to one target of classes"):
        fit_rows(ROWS[:50], target="x", treatment="smote")


def test_a_formula_gives_its_points_to_the_positive_class():
    models = [fit_rows(ROWS[:600], algorithm="model_tree", positive=label) for label in ("fraud", "honest")]
    for model, label in zip(models, ("fraud", "honest"), strict=True):
        assert all(f"points for {label} and add the lines" in rule.text for rule in list_rules(model).rules)
    first, second = (answers(from_json(to_json(model)), FRESH[:50]) for model in models)
    assert [answer["probabilities"] for answer in first] == [answer["probabilities"] for answer in second]
