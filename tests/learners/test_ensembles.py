"""Forests, boosting, sassc and shrinkage, against answers worked out apart from them."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingRegressor

from plaintree.errors import InputError
from plaintree.explain.rules import list_rules
from plaintree.fitting import FitSpec, read_dataset
from plaintree.learners.common.base import Run
from plaintree.learners.ensemble.bins import bin_features
from plaintree.learners.ensemble.boosting import Booster, BoostingSettings, held_out_losses
from plaintree.learners.ensemble.forest import MEMBERS
from plaintree.model.model import SELECTION_LOSS, Model
from plaintree.resampling.folds import Fold
from plaintree.resampling.losses import row_losses
from plaintree.table.table import from_records
from tests.support import UNPRUNED, answers, fit_mixed, fit_rows, mixed_rows, predictions, records


def simulated(count, seed):
    rng = np.random.default_rng(seed)
    x = rng.random((count, 3)).round(3)
    y = 3 * x[:, 0] + (x[:, 1] > 0.5) + rng.normal(0, 0.3, count)
    return x, y, records(strong=x[:, 0], weak=x[:, 1], noise=x[:, 2], y=y)


X, Y, ROWS = simulated(600, seed=0)
NEW_X, NEW_Y, NEW_ROWS = simulated(2000, seed=1)


def forest(rows=ROWS, **params):
    return fit_rows(rows, algorithm="forest", params={"n_trees": 9} | params)


def member_outputs(model):
    return np.stack([tree.outputs(NEW_X) for tree in model.trees])


def test_out_of_bag_error_foretells_the_error_on_new_rows():
    model = forest(n_trees=80)
    actual = np.sqrt(np.mean((predictions(model, NEW_ROWS) - NEW_Y) ** 2))
    assert model.details["out_of_bag"]["rmse"] == pytest.approx(actual, rel=0.1)


def test_permutation_importance_is_twice_the_share_of_variance_explained():
    importances = forest(n_trees=80, features_per_split=3).details["permutation_importance"]
    assert importances == pytest.approx(
        {"strong": 2 * 0.75 / Y.var(), "weak": 2 * 0.25 / Y.var(), "noise": 0}, abs=0.12
    )


@pytest.mark.parametrize(
    ("rule", "reduce"), [("mean", np.mean), ("median", np.median), ("minimum", np.min), ("maximum", np.max)]
)
def test_members_are_combined_by_the_rule(rule, reduce):
    model = forest(combine=rule)
    assert predictions(model, NEW_ROWS) == pytest.approx(reduce(member_outputs(model), axis=0)[:, 0])


def test_a_weighted_mean_favours_the_members_that_are_better_on_new_rows():
    model = forest(combine="weighted_mean", n_trees=40, max_depth=1, features_per_split=1)
    errors = ((member_outputs(model)[:, :, 0] - NEW_Y) ** 2).mean(axis=1)
    assert np.corrcoef(model.tree_weights, errors)[0, 1] < -0.9


def test_a_vote_counts_the_members_choices():
    rows = [row | {"y": row["y"] > 2} for row in ROWS]
    choices = member_outputs(forest(rows, min_samples_leaf=20)).argmax(axis=2)
    served = answers(forest(rows, min_samples_leaf=20, combine="vote"), NEW_ROWS)
    assert [answer["probabilities"]["true"] for answer in served] == pytest.approx(choices.mean(axis=0))
    with pytest.raises(InputError, match="cannot vote on a number"):
        forest(combine="vote")


def test_selection_asks_the_member_that_did_best_in_the_rows_region():
    model = forest(combine="selection")
    best = np.argmin([tree.statistics[SELECTION_LOSS][tree.leaves(NEW_X)] for tree in model.trees], axis=0)
    assert predictions(model, NEW_ROWS) == member_outputs(model)[best, np.arange(len(best)), 0].tolist()


@pytest.mark.parametrize("learner", MEMBERS)
def test_a_forest_grows_from_any_single_tree_learner(learner):
    features = {"features": ["port", "size", "member"]} if learner == "id3" else {}
    params = {"n_trees": 15, "base_learner": learner}
    model = fit_mixed(mixed_rows(400, seed=0, gaps=0), "late", algorithm="forest", params=params, **features)
    assert model.details["out_of_bag"]["skill"] > 0.2


@pytest.mark.parametrize("weights", [np.ones(600), np.tile([0.25, 1.75], 300)], ids=["plain", "weighted"])
def test_boosting_without_its_randomness_is_scikit_learns(weights):
    shared = {"max_depth": 2, "learning_rate": 0.2, "min_samples_leaf": 20, "subsample": 1.0}
    params = shared | {"n_trees": 15, "features_per_split": 3, "l2": 1e-12, "early_stopping": False}
    x = X.round(2)  # Few enough values for each to have its own bin.
    rows = records(a=x[:, 0], b=x[:, 1], c=x[:, 2], y=Y, w=weights)
    theirs = GradientBoostingRegressor(n_estimators=15, **shared).fit(x, Y, weights).predict(x)
    assert predictions(fit_rows(rows, algorithm="boosting", params=params, weight="w"), rows) == pytest.approx(theirs)


@pytest.mark.parametrize("target", ["number", "count", "two", "three"])
def test_the_loss_that_stops_boosting_is_that_of_its_trees_on_the_held_out_rows(target):
    """Growth routes rows by their bins, and the model by their values."""
    rng = np.random.default_rng(0)
    size, port = rng.lognormal(size=900), rng.integers(30, size=900)
    signal = np.log(size) + port % 3 + rng.normal(size=900)
    y = {"number": signal, "count": rng.poisson(np.exp(signal / 2))}.get(target)
    y = np.array(list("abc"))[np.digitize(signal, [1] if target == "two" else [0, 2])] if y is None else y
    rows = records(
        size=np.where(rng.random(900) < 0.1 * (signal > 1), np.nan, size),
        age=np.where(rng.random(900) < 0.01, np.nan, rng.integers(40, size=900)),
        port=np.where(rng.random(900) < 0.05, None, np.char.add("p", port.astype(str))),
        y=y,
        w=rng.uniform(0.5, 2, 900),
    )
    spec = FitSpec(target="y", weight="w", **{"loss": "poisson"} if target == "count" else {})
    dataset = spec.with_loss(read_dataset(from_records(rows), spec))
    settings, fold = BoostingSettings(n_trees=12), Fold(np.arange(600), np.arange(600, 900))
    booster = Booster(dataset, bin_features(dataset), settings, Fold(fold.train, np.arange(0)), seed=0)
    booster.grow_to(12)
    model = Model(dataset.schema, booster.trees, [1.0] * 12)
    test = dataset.subset(fold.test)
    outputs = replace(model, link=booster.link).linked(model.outputs(test.x) + booster.start)
    expected = row_losses(test, outputs)[:, 0] @ test.weights / dataset.weights.mean()
    assert held_out_losses(dataset, [fold], settings, Run())[-1] == pytest.approx(expected)


def test_boosting_finds_a_threshold_far_in_a_tail():
    amount = np.random.default_rng(0).lognormal(size=8000)
    limit = np.sort(amount)[-25]
    model = fit_rows(records(amount=amount, y=amount > limit), algorithm="boosting", params={"n_trees": 100})
    assert predictions(model, records(amount=np.sort(amount)[[-29, -20]])) == [False, True]


def test_many_labels_without_meaning_do_not_crowd_out_a_weak_number():
    rng, params, used = np.random.default_rng(0), {"n_trees": 1, "max_depth": 1, "early_stopping": False}, []
    for _ in range(10):
        x, port = rng.random(3000), np.char.add("p", rng.integers(100, size=3000).astype(str))
        rows = records(x=x, port=port, y=0.3 * (x > 0.5) + rng.normal(size=3000))
        used += fit_rows(rows, algorithm="boosting", params=params).used_columns
    assert used.count("x") >= 9


def test_boosting_stops_early_on_noise():
    rows = [row | {"y": other["noise"]} for row, other in zip(ROWS, NEW_ROWS, strict=False)]
    assert fit_rows(rows, algorithm="boosting").size.trees < 10


def test_sassc_joins_the_classes_that_look_alike_and_explains_each_step():
    rng = np.random.default_rng(0)
    kinds = {"tug": (20, 0), "pilot": (24, 0), "tanker": (300, 12), "bulker": (300, 14)}
    rows = [
        {"length": rng.normal(length, 1), "draught": rng.normal(draught, 0.3), "y": kind}
        for kind, (length, draught) in list(kinds.items()) * 50
    ]
    model = fit_rows(rows, algorithm="sassc")
    assert model.details["dendrogram"][0] == [["bulker", "tanker"], ["pilot", "tug"]]
    (answer,) = answers(model, [{"length": 300, "draught": 12}], explain=True)
    steps = [step["text"].split(" (")[0] for step in answer["path"]]
    assert steps == ["bulker | tanker rather than pilot | tug", "tanker rather than bulker"]


def test_shrinkage_damps_each_step_and_keeps_the_rules():
    rows = records(x=[1.5] * 30 + [2.5] * 10, y=[0.5] * 30 + [8.5] * 10)
    plain, shrunk = (fit_rows(rows, params=UNPRUNED | {"shrinkage": strength}) for strength in (0, 40))
    assert predictions(shrunk, [rows[0], rows[-1]]) == [2.5 - 2 / 2, 2.5 + 6 / 2]
    assert [rule.conditions for rule in list_rules(shrunk).rules] == [
        rule.conditions for rule in list_rules(plain).rules
    ]
