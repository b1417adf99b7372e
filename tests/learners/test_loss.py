"""Medians, other quantiles and counts: against known truths, scikit-learn and LightGBM."""

from functools import cache

import lightgbm
import numpy as np
import polars as pl
import pytest
from scipy.stats import norm
from sklearn.datasets import load_diabetes
from sklearn.linear_model import PoissonRegressor, QuantileRegressor
from sklearn.metrics import d2_pinball_score, d2_tweedie_score, mean_pinball_loss, mean_poisson_deviance
from sklearn.tree import DecisionTreeRegressor

import plaintree
from plaintree.errors import InputError
from plaintree.estimators import PlaintreeRegressor
from plaintree.model.document import from_json, to_json
from plaintree.parallel import limit_threads
from tests.exchange.runners import Python, SQLite, assert_same
from tests.reader import work_out
from tests.support import UNPRUNED, answers, fit_mixed, fit_rows, mixed_rows, predictions, records

pytestmark = pytest.mark.filterwarnings("ignore::plaintree.PlaintreeWarning")

LEARNERS = {
    "auto": {"algorithm": "auto"},
    "rules": {"algorithm": "auto", "params": {"formulas": False}},
    "cart": {"algorithm": "cart"},
    "boosting": {"algorithm": "boosting", "params": {"learning_rate": 0.2, "n_trees": 80, "max_depth": 3}},
}
LOSSES = {"absolute": {"loss": "absolute"}, "quantile": {"quantile": 0.9}, "poisson": {"loss": "poisson"}}
each_learner, each_loss = pytest.mark.parametrize("learner", LEARNERS), pytest.mark.parametrize("loss", LOSSES)


def simulated(count, seed):
    """`y` has a mean that follows `x` and a spread that follows `z`. `claims` is a product of the two."""
    rng = np.random.default_rng(seed)
    x, z, idle = rng.uniform(0, 4, count).round(2), rng.integers(0, 2, count), rng.normal(size=count).round(2)
    rate, y = 0.2 * np.exp(0.6 * x) * (1 + 2 * z), 2 * x + (1 + 3 * z) * rng.normal(size=count)
    return pl.DataFrame({"x": x, "z": z, "idle": idle, "y": y, "claims": rng.poisson(rate), "rate": rate})


TRAIN, NEW = simulated(2500, 0), simulated(6000, 1)
FEATURES = ["x", "z", "idle"]


def fit(table, target, **fields):
    return plaintree.fit(table, target, progress=False, **{"validation": {"folds": 0}} | fields)


@cache
def fitted(learner, loss, folds=0):
    fields = LEARNERS[learner] | LOSSES[loss] | {"features": FEATURES, "validation": {"folds": folds}}
    return fit(TRAIN, "claims" if loss == "poisson" else "y", **fields)


def predicted(model, table):
    return model.predict(table)["prediction"].to_numpy()


@each_learner
@pytest.mark.parametrize(("loss", "level"), [("absolute", 0.5), ("quantile", 0.9)])
def test_a_quantile_leaves_its_share_of_new_rows_below_it_in_every_part(learner, loss, level):
    found, (x, z, y) = predicted(fitted(learner, loss), NEW), NEW["x", "z", "y"].to_numpy().T
    for part in (z == 0, z == 1, x < 2, x >= 2):
        assert np.mean(y[part] <= found[part]) == pytest.approx(level, abs=0.04)
    best = mean_pinball_loss(y, 2 * x + (1 + 3 * z) * norm.ppf(level), alpha=level)
    assert mean_pinball_loss(y, found, alpha=level) < (1.02 if learner == "auto" else 1.12) * best


@each_learner
def test_counts_get_positive_means(learner):
    model = fitted(learner, "poisson")
    found = predicted(model, NEW)
    assert found.min() > 0
    assert found.mean() == pytest.approx(NEW["rate"].mean(), rel=0.04)
    assert mean_poisson_deviance(NEW["claims"], found) < 1.08 * mean_poisson_deviance(NEW["claims"], NEW["rate"])
    assert learner != "auto" or model.page().combine == "product"


@each_learner
def test_a_group_without_events_is_not_called_impossible(learner):
    kinds = np.arange(600) % 3
    rows = records(kind=np.array(list("abc"))[kinds], y=np.random.default_rng(0).poisson(3.0 * kinds))
    none, some, many = predictions(fit_rows(rows, loss="poisson", **LEARNERS[learner]), rows[:3])
    assert 0 < none < 0.1
    assert (some, many) == pytest.approx((3, 6), rel=0.1)


@each_learner
def test_a_median_that_most_rows_hit_is_given_exactly(learner):
    rng = np.random.default_rng(0)
    port, wind = rng.integers(0, 4, 3000), rng.uniform(0, 10, 3000).round(1)
    is_late = rng.random(3000) < np.array([0.1, 0.25, 0.35, 0.95])[port]
    rows = records(port=np.array(list("abcd"))[port], wind=wind, y=is_late * (10 + rng.exponential(20, 3000)))
    found = np.array(predictions(fit_rows(rows, loss="absolute", **LEARNERS[learner]), rows))
    assert np.mean(found[port < 3] == 0) > (0.9 if learner == "boosting" else 0.999)
    assert np.median(found[port == 3]) == pytest.approx(10 + 20 * np.log(0.95 / 0.5), abs=2.5)


@each_learner
def test_wild_values_do_not_move_a_median(learner):
    wild = TRAIN.with_columns(y=pl.when(pl.int_range(pl.len()) % 50 == 0).then(1e4).otherwise("y"))
    model = fit(wild, "y", features=FEATURES, loss="absolute", extreme_targets="keep", **LEARNERS[learner])
    assert np.abs(predicted(model, NEW) - 2 * NEW["x"].to_numpy()).mean() < 0.6


@pytest.mark.parametrize("level", [0.1, 0.5, 0.75])
def test_every_node_has_the_weighted_quantile_and_the_loss_of_its_rows(level):
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(400, 3)), rng.uniform(0.2, 3, 400)
    y = (3 * x[:, 0] + rng.normal(size=400)).round()
    model = PlaintreeRegressor("cart", quantile=level, cp=0.002).fit(x, y, weights)
    leaves, found = model.model_.only_tree.leaves(x), model.predict(x)
    assert len(set(leaves)) > 5
    for rows in (leaves == leaf for leaf in set(leaves)):
        assert found[rows][0] == np.quantile(y[rows], level, weights=weights[rows], method="inverted_cdf")
    left = 1 - d2_pinball_score(y, found, alpha=level, sample_weight=weights)
    assert model.model_.details["pruning"][-1]["error"] == pytest.approx(left)


def test_a_tree_of_counts_is_pruned_by_its_deviance():
    model = fit(TRAIN, "claims", features=FEATURES, loss="poisson", algorithm="cart", params={"max_leaves": 5})
    (chosen,) = (step for step in model.report().pruning if step.chosen)
    assert 1 - chosen.error == pytest.approx(d2_tweedie_score(TRAIN["claims"], predicted(model, TRAIN), power=1))
    assert 1 - chosen.held_out_error == pytest.approx(
        d2_tweedie_score(NEW["claims"], predicted(model, NEW), power=1), abs=0.03
    )


@each_learner
def test_weights_move_a_quantile(learner):
    group, value = np.arange(600) % 2, np.arange(600) // 2 % 3
    rows = records(g=np.array(["a", "b"])[group], y=10.0 * group + value, w=np.where(value == 2, 1.3, 0.35))
    model = fit_rows(rows, loss="absolute", weight="w", **LEARNERS[learner])
    assert predictions(model, rows[:2]) == pytest.approx([2, 12], abs=0.01)


def peer_of(learner, loss):
    level = {"absolute": 0.5, "quantile": 0.9}.get(loss)
    if learner == "boosting":
        objective = {"objective": "quantile", "alpha": level} if level else {"objective": "poisson"}
        return lightgbm.LGBMRegressor(verbose=-1, n_jobs=1, **objective)
    if learner == "auto":
        return QuantileRegressor(quantile=level, alpha=0) if level else PoissonRegressor(alpha=0.001)
    return DecisionTreeRegressor(criterion="absolute_error" if level else "poisson", max_leaf_nodes=6, random_state=0)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize(
    ("learner", "loss"),
    [
        (learner, loss)
        for learner in ("auto", "cart", "boosting")
        for loss in LOSSES
        if (learner, loss) != ("cart", "quantile")
    ],
)
def test_on_a_real_table_it_does_as_well_as_its_peer(learner, loss):
    x, y = load_diabetes(return_X_y=True)
    params = LEARNERS[learner].get("params", {"size_rule": "minimum"} if learner == "cart" else {})
    found, folds = np.empty((2, len(y))), np.arange(len(y)) % 3
    for own, model in zip(
        found, (PlaintreeRegressor(learner, **LOSSES[loss], **params), peer_of(learner, loss)), strict=True
    ):
        for test in (folds == fold for fold in range(3)):
            own[test] = model.fit(x[~test], y[~test]).predict(x[test])
    level = LOSSES[loss].get("quantile", 0.5)
    ours, theirs = (
        mean_poisson_deviance(y, own) if loss == "poisson" else mean_pinball_loss(y, own, alpha=level) for own in found
    )
    assert ours < 1.08 * theirs


@each_learner
@each_loss
def test_directions_gaps_documents_reasons_and_exports_hold(learner, loss):
    rows, fields = mixed_rows(400, seed=1), LEARNERS[learner] | LOSSES[loss] | {"monotone": {"age": "increasing"}}
    model = fit_mixed(rows, "score", **fields)
    with limit_threads(1):
        assert to_json(fit_mixed(rows, "score", **fields)) == to_json(model)
    model, new = from_json(to_json(model)), mixed_rows(30, seed=2)
    assert model.used_features
    assert model.schema.target.loss == loss
    by_age = [predictions(model, [row | {"age": age} for row in new]) for age in range(18, 80, 6)]
    assert (np.diff(by_age, axis=0) >= 0).all()
    for answer in answers(model, new, explain=True):
        assert answer["baseline"] + sum(answer["contributions"].values()) == pytest.approx(answer["prediction"])
    for runner in (Python(), SQLite()):
        assert_same(runner, model, new)


@each_learner
@each_loss
def test_tiny_constant_and_exact_tables_are_fitted(learner, loss):
    for y in ([3.0] * 40, [0.0] * 39 + [1.0], [1.0, 2.0, 4.0], list(np.arange(60.0) // 20 * 1e9)):
        rows = records(x=np.arange(len(y)), y=y)
        found = predictions(fit_rows(rows, **LEARNERS[learner] | LOSSES[loss], extreme_targets="keep"), rows)
        assert min(y) <= min(found) <= max(found) <= max(y)


def test_an_unpruned_median_tree_repeats_its_rows():
    rows = records(x=np.arange(64), y=np.random.default_rng(0).normal(size=64))
    assert predictions(fit_rows(rows, loss="absolute", params=UNPRUNED), rows) == [row["y"] for row in rows]


def test_a_quantile_is_judged_by_its_own_loss_and_says_what_it_is():
    model = fitted("auto", "quantile", folds=3)
    found, report = predicted(model, NEW), model.evaluate(NEW)
    assert not {"no_skill", "worse_than_folds"} & {notice.code for notice in [*model.warnings, *report.warnings]}
    assert "r2" not in report.metrics
    assert report.metrics["pinball_loss"].value == pytest.approx(mean_pinball_loss(NEW["y"], found, alpha=0.9))
    assert report.metrics["skill"].value == pytest.approx(d2_pinball_score(NEW["y"], found, alpha=0.9))
    assert report.metrics["share_above"].value == pytest.approx(np.mean(NEW["y"].to_numpy() > found))
    assert model.metrics.skill == pytest.approx(report.metrics["skill"].value, abs=0.04)
    assert model.report().skill_by_size.boosting == pytest.approx(model.metrics.skill, abs=0.05)
    for coverage in report.coverage:
        assert coverage.covered.value == pytest.approx(coverage.level, abs=0.04)
    for phrase in ("The 90% quantile of y", "y is at or below it for 9 in 10 such rows", "always the 90% quantile"):
        assert phrase in str(model)
    assert "Always the 90% quantile" in model.card()
    page, row = model.page().model_dump(), NEW.row(0, named=True)
    assert work_out(page, row) == pytest.approx({"y": found[0]})


def test_segments_and_rules_are_measured_by_their_quantiles():
    model = fitted("cart", "quantile")
    report, y = model.evaluate(NEW, by=["z"]), NEW["y"].to_numpy()
    assert not any("too high" in finding for finding in report.breakdowns[0].findings)
    rules = model.predict(NEW)["rule"].to_numpy()
    for rule in report.rules:
        observed = rule.outcomes[0].observed
        assert observed.value == np.quantile(y[rules == rule.id], 0.9, method="inverted_cdf")
        assert observed.low < observed.value <= observed.high
    shifted = model.evaluate(NEW.with_columns(y=pl.col("y") + 3 * pl.col("z")), by=["z"])
    assert any("z is 1, the predictions are too low" in finding for finding in shifted.breakdowns[0].findings)


def test_counts_are_judged_by_their_deviance():
    model = fitted("auto", "poisson")
    found, metrics = predicted(model, NEW), model.evaluate(NEW).metrics
    assert metrics["poisson_deviance"].value == pytest.approx(mean_poisson_deviance(NEW["claims"], found))
    assert metrics["skill"].value == pytest.approx(d2_tweedie_score(NEW["claims"], found, power=1))
    with pytest.raises(InputError, match="'claims' is negative"):
        model.evaluate(NEW.with_columns(claims=pl.col("claims") - 1))


def test_a_mean_has_no_skill_as_a_high_quantile():
    mean, quantile = fit(TRAIN, "y", features=FEATURES), fitted("auto", "quantile")
    assert quantile.compare(mean, NEW).verdict == mean.compare(quantile, NEW).verdict == "better"
    unrelated = NEW.with_columns(pl.col("y").shuffle(0))
    (notice,) = (notice for notice in quantile.evaluate(unrelated).warnings if notice.code == "no_skill")
    assert "always predicting the 90% quantile" in notice.message


@pytest.mark.parametrize(("learner", "edit"), [("auto", {"line": "x"}), ("rules", {"rule": 1})])
def test_a_refit_after_an_edit_keeps_the_level(learner, edit):
    edited = fitted(learner, "quantile").edit([{"action": "drop", **edit}], refit=True)
    assert edited.model.schema.target.quantile == 0.9
    assert np.mean(NEW["y"].to_numpy() <= predicted(edited, NEW)) == pytest.approx(0.9, abs=0.02)


def test_the_loss_may_stand_among_the_params_and_makes_0_and_1_numbers():
    rows = records(x=np.arange(40), y=np.arange(40) // 20)
    model = fit_rows(rows, params={"loss": "poisson", "max_depth": 1})
    assert (model.schema.target.kind, model.schema.target.loss, model.params["max_depth"]) == ("numbers", "poisson", 1)
    assert to_json(fit_rows(rows, loss="squared")) == to_json(fit_rows(rows))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"loss": "poisson"}, "'y' is negative in"),
        ({"loss": "poisson", "target": "none"}, "'none' is 0 in every row"),
        ({"loss": "quantile"}, "needs its level"),
        ({"loss": "absolute", "quantile": 0.9}, "`quantile` has no effect"),
        ({"quantile": 1}, "less than 1"),
        ({"loss": "absolute", "params": {"loss": "poisson"}}, "Give it once"),
        ({"loss": "absolute", "target": "label"}, "only to one target that is a number"),
        ({"loss": "absolute", "target": ["y", "claims"]}, "Fit a model for each target"),
        ({"loss": "absolute", "algorithm": "forest"}, "These can: auto, model_tree, cart, boosting"),
        ({"loss": "absolute", "algorithm": "cart", "params": {"criterion": "squared_error"}}, "the loss is absolute"),
    ],
)
def test_what_cannot_be_kept_is_refused(fields, message):
    table = TRAIN.head(60).with_columns(none=0, label=pl.Series(["a", "b"] * 30))
    with pytest.raises(InputError, match=message):
        fit(table, **{"target": "y", "features": FEATURES} | fields)
