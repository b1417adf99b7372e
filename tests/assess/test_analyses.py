import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from plaintree.analysis import AnalysisSpec, analyse
from plaintree.assess.reliability import beta_regression, reliability_point
from plaintree.assess.stability import deciding_features
from plaintree.errors import InputError
from plaintree.fitting import FitSpec, check, fit_table
from plaintree.model.layout import RATIO
from plaintree.model.node import Node, Term, build_tree
from plaintree.resampling.folds import make_folds
from plaintree.table.table import from_records
from tests.assess.support import claims
from tests.support import MIXED_COLUMNS, MIXED_FEATURES, UNPRUNED, fit_rows, mixed_rows, records

REFERENCE = Path(__file__).parents[1] / "reference"


def run(rows, request, **fields):
    table, spec = from_records(rows), FitSpec.model_validate({"target": "y", "algorithm": "cart"} | fields)
    model = fit_table(table, spec)
    return model, analyse(model, table, spec, AnalysisSpec.model_validate(request))


def noisy_step(count=600):
    rng = np.random.default_rng(0)
    x = rng.random(count)
    return records(x=x, a=rng.random(count), b=rng.random(count), y=(x > 0.5) ^ (rng.random(count) < 0.2))


def test_beta_regression_agrees_with_betareg():
    case = json.loads((REFERENCE / "betareg-proportions.json").read_text())
    x1, x2, group, share = (column.to_numpy() for column in pl.read_csv(REFERENCE / "data" / case["data"]))
    design = np.column_stack([np.ones(len(x1)), x1, x2, group == "gb", group == "gc"])
    found = beta_regression(share, design, design[:, :2])
    assert found.coefficients == pytest.approx(list(case["coefficients"].values()), abs=1e-6)
    assert found.precisions == pytest.approx(case["phi"], rel=1e-5)
    assert found.log_likelihood == pytest.approx(case["log_likelihood"])


def test_a_classifier_is_placed_by_its_costs_and_its_class_shares():
    point = reliability_point(np.array([[80.0, 10], [4, 6]]), np.array([[0.0, 1], [5, 0]]))
    assert (point.index, point.likeness) == pytest.approx((1 - 30 / 140, 0.94))


def test_a_stable_learner_is_told_from_an_unstable_one():
    request = {"kind": "reliability", "resamples": 20}
    (_, pruned), (_, overgrown) = (run(noisy_step(), request, params=params) for params in ({}, UNPRUNED))
    assert (pruned.stability.verdict, overgrown.stability.verdict) == ("stable", "unstable")
    assert pruned.stability.changed_share < 0.05 < 0.15 < overgrown.stability.changed_share
    assert [(split.features, split.share) for split in pruned.stability.splits] == [(["x"], 1)]
    assert pruned.reliability.verdict == "reliable"
    assert pruned.reliability.index.low < 0.8 < pruned.reliability.index.high
    assert overgrown.reliability.index.high < pruned.reliability.index.value


def test_a_model_that_never_finds_the_rare_class_is_not_reliable():
    rows = claims(1000, 0, peak=0.12)
    found = run(rows, {"kind": "reliability", "resamples": 10})[1].reliability
    honest = np.mean([row["y"] == "honest" for row in rows])
    assert (found.constant.index, found.constant.likeness) == pytest.approx((honest, honest))
    assert found.verdict == "no_better_than_constant"


@pytest.mark.parametrize("validation", [{"folds": 0}, {"time": "t"}, {"group": "g"}, {"holdout": 0.3}])
def test_stability_of_numbers_under_every_scheme(validation):
    rows = [row | {"t": i, "g": i // 4, "y": 3 * (row["x"] > 0.5) + row["a"]} for i, row in enumerate(noisy_step(300))]
    found = run(rows, {"kind": "stability", "resamples": 10}, validation=validation, features=["x", "b"])[1].stability
    assert (found.verdict, found.features[0].feature, found.features[0].first_share) == ("stable", "x", 1)


def test_a_comparison_scores_every_contender_on_the_models_own_folds():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 2))
    rows = records(a=x[:, 0], b=x[:, 1], y=(y := x.sum(axis=1) + rng.normal(0, 0.3, 300)))
    stump = {"algorithm": "cart", "params": {"max_depth": 1}}
    model, found = run(rows, {"kind": "comparison", "candidates": [stump], "yardsticks": ["linear"]})
    own, small, linear = found.comparison.contenders
    assert [of.verdict for of in (own, small, linear)] == ["reference", "worse", "better"]
    assert (own.metrics, small.size.leaves, small.name) == (model.assessment.metrics, 2, "cart (max_depth=1)")
    folds, ridge = (
        make_folds(check(from_records(rows), FitSpec(target="y")), 5, 0),
        make_pipeline(StandardScaler(), Ridge()),
    )
    errors = np.concatenate([ridge.fit(x[train], y[train]).predict(x[test]) - y[test] for train, test in folds])
    assert linear.differences["mae"].value == pytest.approx(np.abs(errors).mean() - model.metrics.mae)


@pytest.mark.parametrize("target", ["late", "grade", ["score", "spend"], ["late", "large"]])
def test_yardsticks_take_labels_gaps_and_every_kind_of_target(target):
    fields = {"target": target, "features": MIXED_FEATURES, "columns": MIXED_COLUMNS, "validation": {"folds": 2}}
    _, *yardsticks = run(mixed_rows(400, 0), {"kind": "comparison", "candidates": []}, **fields)[
        1
    ].comparison.contenders
    assert len(yardsticks) == (3 if target == ["score", "spend"] else 4)
    assert all(of.metrics.get("auc", of.metrics["skill"]).value > 0.3 for of in yardsticks)


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ({"kind": "reliability"}, "Ask for `stability`"),
        ({"kind": "comparison", "yardsticks": ["naive_bayes"]}, "cannot predict numbers"),
        ({"kind": "comparison", "candidates": [{"treatment": "smote"}]}, "only to one target of classes"),
    ],
)
def test_an_analysis_that_does_not_suit_the_model_is_refused(request_, cause):
    with pytest.raises(InputError, match=cause):
        run(noisy_step(40), request_, target="x")


def test_both_columns_of_a_ratio_count_as_used():
    model = fit_rows(noisy_step(), features=["x", "a", "b"])
    ratio = Term(1, [0.0, 1.0], low=0, high=9, missing=0, operator=RATIO, second=2)
    page = replace(model, trees=[build_tree(Node(np.zeros(2), 600, 600, terms=[ratio]))])
    assert deciding_features(page) == {1, 2}
