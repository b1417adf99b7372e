import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import config_context
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.utils.estimator_checks import check_estimator

import plaintree
from plaintree.estimators import PlaintreeClassifier, PlaintreeRegressor
from tests.support import MIXED_COLUMNS, MIXED_FEATURES, answers, fit_mixed, mixed_rows

pytestmark = pytest.mark.filterwarnings("ignore::plaintree.PlaintreeWarning")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("estimator", [PlaintreeClassifier, PlaintreeRegressor])
@pytest.mark.parametrize("algorithm", ["cart", pytest.param("auto", marks=pytest.mark.system)])
def test_scikit_learns_checks_pass(estimator, algorithm):
    results = check_estimator(estimator(algorithm), on_fail=None)
    assert len(results) > 45
    assert {of["check_name"]: of["exception"] for of in results if of["status"] == "failed"} == {}


@pytest.mark.parametrize("library", [pd, pl])
def test_a_frame_gives_the_services_model(library):
    rows = mixed_rows(300, seed=0)
    frame = library.DataFrame(rows)
    estimator = PlaintreeClassifier("cart", columns=MIXED_COLUMNS).fit(frame[MIXED_FEATURES], frame["grade"])
    served = answers(fit_mixed(rows, "grade"), rows, explain=True)
    assert estimator.predict(frame[MIXED_FEATURES]).tolist() == [answer["prediction"] for answer in served]
    assert estimator.explain(frame[MIXED_FEATURES]) == served
    assert " then grade is " in estimator.rules_[0]
    assert estimator.feature_importances_.sum() == pytest.approx(1)


def test_settings_can_be_searched_and_foreign_ones_are_refused():
    x = np.random.default_rng(0).random((200, 3))
    search = GridSearchCV(PlaintreeRegressor("cart"), {"max_depth": [1, 4]}, cv=2).fit(x, x[:, 0] + x[:, 1])
    assert search.best_params_ == {"max_depth": 4}
    with pytest.raises(TypeError, match="max_dept"):
        PlaintreeRegressor(max_dept=3)


def test_costs_move_the_prediction():
    x, y = np.arange(100.0)[:, None] % 2, [0] * 80 + [1] * 20
    assert PlaintreeClassifier("cart", costs={1: {0: 10}}).fit(x, y).predict(x[:1]).tolist() == [1]


def test_the_positive_class_and_calibration_reach_the_model():
    frame = pd.DataFrame(mixed_rows(400, seed=0))
    options = {"positive": "no", "calibrate": True}
    estimator = PlaintreeClassifier("cart", folds=3, **options).fit(frame[MIXED_FEATURES], frame["late"])
    direct = plaintree.fit(frame, "late", algorithm="cart", features=MIXED_FEATURES, validation={"folds": 3}, **options)
    assert (estimator.model_.metrics.positive, estimator.model_.details["calibrated"]) == ("no", True)
    assert str(estimator.fitted_model_) == str(direct)


@pytest.mark.parametrize("given_as", ["array", "list", "series", "name"])
@pytest.mark.parametrize(("argument", "role"), [("groups", "group"), ("time", "time")])
def test_groups_and_time_hold_rows_out_as_a_fit_request_does(argument, role, given_as):
    frame = pd.DataFrame(mixed_rows(300, seed=0))
    frame["key"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(300) // 10, "D")
    features = [*MIXED_FEATURES, *["key"] * (given_as == "name" and role == "time")]
    values = {"array": frame["key"].to_numpy(), "list": list(frame["key"]), "series": frame["key"], "name": "key"}
    X = frame[[*MIXED_FEATURES, *["key"] * (given_as == "name")]]
    estimator = PlaintreeRegressor("cart", folds=3).fit(X, frame["score"], **{argument: values[given_as]})
    direct = plaintree.fit(frame, "score", algorithm="cart", features=features, validation={"folds": 3, role: "key"})
    ignoring = PlaintreeRegressor("cart", folds=3).fit(frame[MIXED_FEATURES], frame["score"])
    assert estimator.model_.metrics.rmse == direct.metrics.rmse != ignoring.model_.metrics.rmse
    assert estimator.predict(X).tolist() == direct.predict(frame)["prediction"].tolist()


def test_each_rule_comes_with_the_lines_that_it_names():
    x = np.random.default_rng(0).random((300, 3))
    rules = PlaintreeRegressor("model_tree").fit(x, 3 * x[:, 0] + 5 * (x[:, 1] > 0.5) * x[:, 2]).rules_
    assert len(rules) > 1
    assert all("add the lines" in rule and re.search(r"\n +x0 +0 or less: -1\.\d+ ", rule) for rule in rules)


def test_groups_that_are_routed_to_a_splitter_reach_the_estimator_too():
    x, groups = np.random.default_rng(0).random((200, 2)), np.arange(200) // 5
    with config_context(enable_metadata_routing=True):
        options = {"cv": GroupKFold(2), "params": {"groups": groups}, "return_estimator": True}
        first, _ = cross_validate(PlaintreeClassifier("cart", folds=2), x, x[:, 0] > 0.5, **options)["estimator"]
    assert "each group together" in first.model_.metrics.scheme


def test_a_target_keeps_its_labels_and_a_duration_is_refused():
    frame = pd.DataFrame({"x": range(40), "plan": ["a", "b"] * 20})
    estimator = PlaintreeClassifier("cart", positive=True).fit(frame, (frame["plan"] == "a").astype("boolean"))
    assert estimator.model_.schema.target.classes == ((False, True),)
    with pytest.warns(plaintree.PlaintreeWarning, match="'c' is not a known label"):
        estimator.predict(frame.assign(plan="c"))
    with pytest.raises(plaintree.InputError, match="as numbers"):
        PlaintreeRegressor("cart").fit(frame, pd.to_timedelta(frame["x"], "h"))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("n_rows", [50, 70_000], ids=["one slice", "several"])
def test_infinity_in_an_array_is_refused(n_rows, dtype):
    x = np.random.default_rng(0).random((n_rows, 2)).astype(dtype)
    y = x.sum(axis=1)
    estimator = PlaintreeRegressor("cart").fit(x[:50], y[:50])
    x[-1, 1] = -np.inf
    for call in (estimator.predict, estimator.explain, lambda x: estimator.fit(x, y)):
        with pytest.raises(ValueError, match="X contains infinity"):
            call(x)
