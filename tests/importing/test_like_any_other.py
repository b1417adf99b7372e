"""An import has reasons, rules, policies, exports, evaluation and drift, as a fitted model does."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble, tree
from threadpoolctl import threadpool_limits

from plaintree import InputError
from plaintree.predict.typical import typical_of
from tests.exchange.conftest import postgresql, runner  # noqa: F401
from tests.exchange.runners import Database, assert_same
from tests.importing.support import (
    as_codes,
    as_records,
    assert_same_numbers,
    classes,
    hard_rows,
    imported,
    matrix,
    ships,
    train_lightgbm,
    train_xgboost,
)

FRAME, SCORE = ships(1200)
CODES, LATE = as_codes(FRAME).astype(float), classes(SCORE)
OLD, NEW = FRAME[:600], FRAME[600:].assign(late=LATE[600:])


@pytest.fixture(scope="module")
def booster():
    return train_lightgbm(OLD, LATE[:600], objective="binary")


def test_exports_give_the_served_answers(runner):  # noqa: F811
    kinds = ["c" if name == "code" else "q" for name in CODES]
    rows = as_records(hard_rows(CODES, {}, 0, 60))
    runner = runner.with_types(category="float8") if isinstance(runner, Database) else runner
    for original in (
        train_lightgbm(CODES, np.exp(SCORE / 4), 3, ["code"], objective="poisson", zero_as_missing=True),
        train_xgboost(matrix(CODES, classes(SCORE, 3), feature_types=kinds), 2, objective="multi:softmax", num_class=3),
        tree.DecisionTreeClassifier(max_depth=5, random_state=0).fit(CODES, LATE),
    ):
        assert_same(runner, imported(original).model, rows)


def test_importance_is_the_originals(booster):
    gains = booster.feature_importance("gain")
    shares = {entry.feature: entry.importance for entry in imported(booster).importance()}
    assert shares == pytest.approx(dict(zip(FRAME, gains / gains.sum(), strict=True)), abs=1e-5)
    fitted = tree.DecisionTreeRegressor(max_depth=8, random_state=0).fit(CODES, SCORE)
    shares = {entry.feature: entry.importance for entry in imported(fitted).importance()}
    assert shares == pytest.approx(dict(zip(FRAME, fitted.feature_importances_, strict=True)))


def test_contributions_are_xgboosts_own_by_the_same_method():
    booster = train_xgboost(matrix(CODES, SCORE))
    expected = booster.predict(matrix(CODES[:20]), pred_contribs=True, approx_contribs=True)
    answers = imported(booster).predict(CODES[:20], explain=True)
    np.testing.assert_allclose(answers[[*(f"contribution_{name}" for name in CODES), "baseline"]], expected, atol=1e-5)


def test_a_single_trees_rules_are_as_scikit_learn_would_print_them():
    ages = np.array([[20.0], [30], [31], [40], [np.nan], [np.nan]])
    model = imported(tree.DecisionTreeClassifier().fit(ages, list("aabbcc")), features=["age"], target="plan")
    assert [rule.text for rule in model.rules().rules] == [
        "If age <= 30.5, then plan is a (100%) [2 rows]",
        "If age > 30.5, then plan is b (100%) [2 rows]",
        "If age is missing, then plan is c (100%) [2 rows]",
    ]
    assert model.predict([{"age": 25}])[0]["reason"] == "age <= 30.5"
    assert "30.5" in model.picture().svg


def test_a_policy_by_scores_needs_only_the_positive_class(booster):
    policy = {"bands": [{"name": "pass"}, {"name": "review", "min_score": 0.7}]}
    for fields in ({}, {"labels": ["calm", "late"], "positive": "late"}):
        answers = imported(booster, **fields).predict(as_records(NEW), policy=policy)
        assert [a["decision"] == "review" for a in answers] == (booster.predict(FRAME[600:]) >= 0.7).tolist()
        assert all(answer["reason_codes"] for answer in answers if answer["score"] > 0.95)
    with pytest.raises(InputError, match="which class is to be found"):
        imported(booster, labels=["calm", "late"]).predict(NEW, policy=policy)
    with pytest.raises(InputError, match="how the scores are distributed"):
        imported(booster).predict(NEW, policy={"bands": [{"name": "pass"}, {"name": "review", "capacity": 0.1}]})


@pytest.mark.parametrize("commonest", ["a", "b", "d"])
def test_the_commonest_label_is_told_from_splits_that_may_never_list_it(commonest):
    plans = pd.DataFrame({"plan": pd.Categorical([*"abcd", *commonest * 4] * 40)})
    model = imported(train_lightgbm(plans, plans.plan.cat.codes**2, rounds=3, num_leaves=4)).model
    assert typical_of(model) == {0: ["abcd".index(commonest)]}


def test_it_has_drift_once_it_has_a_table(booster):
    later = ships(600, seed=0)[0]
    assert imported(booster).drift(NEW).status == "not_checked"
    model = imported(booster, target="late", data=NEW[:300])
    assert model.drift(NEW[300:]).status == "stable"
    assert "whole" in str(model.drift(later.assign(whole=later.whole + 1)))
    assert imported(booster).drift(NEW.assign(whole=0), reference=OLD).status == "drifted"


def test_its_training_rows_give_it_no_metrics(booster):
    with pytest.raises(InputError, match="training rows"):
        imported(booster, target="late", data=FRAME.assign(late=LATE))


@pytest.mark.parametrize("kind", ["lightgbm", "ordered", "histogram", "histogram of bool"])
def test_a_category_of_yes_and_no_is_read_as_words_and_as_digits(kind):
    member = FRAME.member if kind == "histogram of bool" else pd.Categorical(FRAME.member, ordered=kind == "ordered")
    frame, y = pd.DataFrame({"member": member, "whole": FRAME.whole}), SCORE + 3 * FRAME.member
    with threadpool_limits(1):
        if kind.startswith("histogram"):
            original = ensemble.HistGradientBoostingRegressor(max_iter=2, categorical_features=["member"]).fit(frame, y)
        else:
            original = train_lightgbm(frame, y, 2)
        model, expected = imported(original), original.predict(frame)
    for rows in (frame, frame.astype({"member": int})):
        assert_same_numbers(model, rows, expected)
    with closing(sqlite3.connect(":memory:")) as database:
        frame.astype({"member": bool}).to_sql("data", database)
        np.testing.assert_allclose(pd.read_sql(model.to_sql(), database).prediction, expected)


def test_a_table_restores_the_spaces_in_lightgbms_names():
    names = {"amount": "amount in euros", "whole": "whole_part"}
    booster, table = (
        train_lightgbm(OLD.rename(columns=names), LATE[:600], objective="binary"),
        NEW.rename(columns=names),
    )
    model = imported(booster, target="late", data=table)
    assert set(names.values()) <= set(model.columns)
    assert_same_numbers(model, table, booster.predict(table.drop(columns="late")))
