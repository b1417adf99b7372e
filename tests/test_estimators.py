import re
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import check_estimator

from plaintree.estimators import PlaintreeClassifier, PlaintreeRegressor
from tests.support import MIXED_COLUMNS, MIXED_FEATURES, answers, fit_mixed, mixed_rows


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


def test_the_manuals_examples_print_what_it_says(capsys):
    page = (Path(__file__).parents[1] / "docs" / "library.md").read_text()
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    assert capsys.readouterr().out == "".join(re.findall(r"```text\n(.*?)```", page, re.DOTALL))
