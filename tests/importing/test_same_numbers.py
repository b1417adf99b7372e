"""Property tests: whatever LightGBM, XGBoost or scikit-learn learns, the import gives its numbers on hard rows."""

import json

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import ensemble, tree
from threadpoolctl import threadpool_limits

from plaintree.exchange.importing.source import float32_boundary
from tests.importing.support import (
    PORTS,
    SIZES,
    as_codes,
    assert_same_numbers,
    classes,
    hard_rows,
    imported,
    matrix,
    ships,
    train_lightgbm,
    train_xgboost,
)

SEEDS = st.integers(0, 2**16)
FLOAT32 = 5e-6
"""XGBoost adds in 32 bits."""


def examples(count):
    return settings(max_examples=count, derandomize=True, database=None, deadline=None)


def target_for(objective, score):
    if objective.startswith(("multi", "rank", "lambda")):
        return classes(score, 3)
    if objective.startswith(("binary", "cross", "reg:logistic")):
        return classes(score)
    return np.exp(score / 4)


def lightgbm_thresholds(booster):
    found, pending = {}, [info["tree_structure"] for info in booster.dump_model()["tree_info"]]
    for node in pending:
        if "threshold" in node:
            pending += node["left_child"], node["right_child"]
            if node["decision_type"] == "<=":
                found.setdefault(booster.feature_name()[node["split_feature"]], []).append(node["threshold"])
    return found


def xgboost_thresholds(booster):
    found, pending = {}, [json.loads(text) for text in booster.get_dump(dump_format="json")]
    for node in pending:
        pending += node.get("children", ())
        if isinstance(node.get("split_condition"), int | float):
            found.setdefault(node["split"], []).append(node["split_condition"])
    return found


@examples(200)
@given(st.floats(-(2.0**120), 2.0**120), st.booleans())
def test_a_boundary_is_the_last_number_that_passes_in_32_bits(threshold, strict):
    def passes(number):
        return float(np.float32(number)) < threshold if strict else float(np.float32(number)) <= threshold

    (boundary,) = float32_boundary(np.array([threshold]), strict)
    assert passes(boundary)
    assert not passes(np.nextafter(boundary, np.inf))


@pytest.mark.parametrize(
    "params",
    [
        *({"objective": name} for name in ("regression", "regression_l1", "huber", "fair", "quantile", "mape")),
        *({"objective": name} for name in ("poisson", "gamma", "tweedie", "binary", "cross_entropy")),
        {"objective": "binary", "sigmoid": 0.7, "is_unbalance": True},
        {"objective": "multiclass", "num_class": 3},
        {"objective": "lambdarank", "group": [100] * 3},
        {"objective": "rank_xendcg", "group": [100] * 3},
    ],
    ids=lambda params: params["objective"],
)
@examples(5)
@given(
    seed=SEEDS,
    boosting=st.sampled_from([{}, {"boosting": "dart"}, {"boosting": "rf", "bagging_freq": 1, "subsample": 0.6}]),
    gaps=st.sampled_from([{}, {"zero_as_missing": True}, {"use_missing": False}]),
    as_frame=st.booleans(),
)
def test_lightgbm(params, seed, boosting, gaps, as_frame):
    frame, score = ships(seed=seed)
    frame = frame.drop(columns=["size"] * ("zero_as_missing" in gaps)) if as_frame else as_codes(frame)
    y = target_for(params["objective"], score)
    booster = train_lightgbm(frame, y, categorical=["port", "code"], seed=seed, **params, **boosting, **gaps)
    rows = hard_rows(frame, lightgbm_thresholds(booster), seed)
    if as_frame:
        rows["port"] = rows.port.cat.rename_categories({"Cork": "never seen"})
    assert_same_numbers(imported(booster.model_to_string()), rows, booster.predict(rows))


@pytest.mark.parametrize(
    "params",
    [
        *({"objective": f"reg:{name}"} for name in ("squarederror", "squaredlogerror", "absoluteerror", "logistic")),
        *({"objective": name} for name in ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox")),
        *({"objective": name} for name in ("binary:logistic", "binary:logitraw", "rank:pairwise", "rank:ndcg")),
        {"objective": "reg:pseudohubererror", "huber_slope": 20},
        {"objective": "reg:quantileerror", "quantile_alpha": 0.8},
        {"objective": "multi:softprob", "num_class": 3},
    ],
    ids=lambda params: params["objective"],
)
@examples(4)
@given(
    seed=SEEDS,
    options=st.sampled_from(
        [{}, {"booster": "dart", "rate_drop": 0.5}, {"num_parallel_tree": 2, "subsample": 0.7}, {"base_score": 0.3}]
    ),
    one_hot=st.sampled_from([1, 100]),
    as_frame=st.booleans(),
)
def test_xgboost(params, seed, options, one_hot, as_frame):
    frame, score = ships(seed=seed)
    frame = frame if as_frame else as_codes(frame)

    def data(rows, y=None):
        kinds = ["c" if name in ("port", "code") else "q" for name in rows]
        return (
            matrix(rows, y) if as_frame else matrix(rows.to_numpy(float), y, feature_types=kinds, feature_names=[*rows])
        )

    y = target_for(params["objective"], score)
    booster = train_xgboost(data(frame, y), seed=seed, max_cat_to_onehot=one_hot, **params, **options)
    rows = hard_rows(frame, xgboost_thresholds(booster), seed)
    assert_same_numbers(imported(booster.save_raw("json")), rows, booster.predict(data(rows)), FLOAT32)


@pytest.mark.parametrize(
    "estimator",
    [
        tree.DecisionTreeClassifier(class_weight="balanced"),
        tree.DecisionTreeRegressor(max_leaf_nodes=30),
        tree.ExtraTreeRegressor(),
        ensemble.RandomForestClassifier(3),
        ensemble.RandomForestRegressor(3, criterion="poisson"),
        ensemble.ExtraTreesClassifier(3),
        ensemble.GradientBoostingClassifier(n_estimators=3),
        ensemble.GradientBoostingClassifier(n_estimators=3, loss="exponential"),
        ensemble.GradientBoostingRegressor(n_estimators=3, loss="huber"),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
@examples(3)
@given(seed=SEEDS, width=st.sampled_from([2, 3]))
def test_scikit_learn(estimator, seed, width):
    is_boosted, is_classifier = hasattr(estimator, "loss"), hasattr(estimator, "predict_proba")
    frame, score = ships(seed=seed, gaps=0 if is_boosted else 0.15)
    frame = as_codes(frame)
    if is_classifier:
        y = np.array(["b", "a", "c"])[classes(score, 2 if getattr(estimator, "loss", "") == "exponential" else width)]
    else:
        y = np.exp(score / 4) if is_boosted or width == 2 else np.column_stack([np.exp(score / 4), score**2])
    estimator.set_params(random_state=seed).fit(frame, y)
    members = [member.tree_ for member in np.ravel(getattr(estimator, "estimators_", [estimator]))]
    thresholds = {name: [t for own in members for t in own.threshold[own.feature == k]] for k, name in enumerate(frame)}
    rows = hard_rows(frame, thresholds, seed)
    rows = rows.fillna(0) if is_boosted else rows
    model = imported(estimator)
    assert_same_numbers(model, rows, (estimator.predict_proba if is_classifier else estimator.predict)(rows))
    if is_classifier:
        assert model.predict(rows, reasons=False).prediction.tolist() == estimator.predict(rows).tolist()


@pytest.mark.parametrize("loss", ["squared_error", "poisson", "log_loss"])
@examples(3)
@given(seed=SEEDS, width=st.sampled_from([2, 3]), labelled=st.booleans())
def test_scikit_learns_histogram_boosting(loss, seed, width, labelled):
    frame, score = ships(seed=seed)
    frame, is_classifier = frame if labelled else as_codes(frame), loss == "log_loss"
    kind = ensemble.HistGradientBoostingClassifier if is_classifier else ensemble.HistGradientBoostingRegressor
    estimator = kind(
        loss=loss, max_iter=4, min_samples_leaf=3, categorical_features=["port", "code", "size"] if labelled else None
    )
    with threadpool_limits(1):
        estimator.fit(frame, classes(score, width) if is_classifier else np.exp(score / 4))
        thresholds = np.concatenate([member.nodes["num_threshold"] for member in estimator._predictors[0]])
        rows = hard_rows(frame, dict.fromkeys(frame, thresholds), seed)
        expected = (estimator.predict_proba if is_classifier else estimator.predict)(rows)
    assert_same_numbers(imported(estimator), rows, expected)


def test_xgboost_with_pruned_nodes_and_several_targets():
    frame, score = ships()
    frame = as_codes(frame)
    y = np.column_stack([score, -(score**2)])
    booster = train_xgboost(matrix(frame, y), tree_method="exact", gamma=20, max_depth=6)
    assert '"num_deleted":"0"' not in booster.save_raw("json").decode().split('"tree_param"')[1][:30]
    rows = hard_rows(frame, xgboost_thresholds(booster), 0)
    assert_same_numbers(imported(booster, target=["a", "b"]), rows, booster.predict(matrix(rows)), 10 * FLOAT32)


def test_xgboost_survival_times():
    frame, score = ships()
    data = matrix(frame, label_lower_bound=np.exp(score / 4), label_upper_bound=np.exp(score / 4))
    booster = train_xgboost(data, objective="survival:aft")
    assert_same_numbers(imported(booster), frame, booster.predict(data), FLOAT32)


def test_after_early_stopping_it_uses_the_rounds_that_what_saved_it_would(tmp_path):
    frame, score = ships()
    y = classes(score, 3)
    estimator = xgb.XGBClassifier(early_stopping_rounds=3, learning_rate=1, enable_categorical=True, n_jobs=1)
    estimator.fit(frame[:200], y[:200], eval_set=[(frame[200:], y[200:])], verbose=False)
    booster, best = estimator.get_booster(), estimator.predict_proba(frame)
    whole = booster.predict(matrix(frame))
    assert np.abs(best - whole).max() > 0.01
    estimator.save_model(tmp_path / "estimator.json")
    for source, fields, expected in [
        (estimator, {}, best),
        (tmp_path / "estimator.json", {}, best),
        (booster, {}, whole),
        (booster, {"iterations": estimator.best_iteration + 1}, best),
    ]:
        assert_same_numbers(imported(source, **fields), frame, expected, FLOAT32)
    assert [warning.code for warning in imported(booster).warnings] == ["early_stopping"]

    stop = [lgb.early_stopping(3, verbose=False)]
    estimator = lgb.LGBMClassifier(learning_rate=1, verbose=-1, n_jobs=1)
    names = np.array([20, 30, 10])[y]
    estimator.fit(frame[:200], names[:200], eval_X=frame[200:], eval_y=(y[200:] + 1) % 3, callbacks=stop)
    assert imported(estimator).model.schema.target.classes == ((10, 20, 30),)
    assert_same_numbers(imported(estimator), frame, estimator.predict_proba(frame))


def test_an_estimators_number_for_missing_is_kept():
    frame, score = ships()
    frame = as_codes(frame).fillna(-999)
    estimator = xgb.XGBRegressor(n_estimators=5, missing=-999, n_jobs=1).fit(frame, score)
    assert_same_numbers(imported(estimator), frame, estimator.predict(frame), FLOAT32)


def test_codes_and_columns_can_be_named():
    frame, score = ships()
    codes, names = as_codes(frame).to_numpy(float), {"features": [*frame], "categories": {"port": PORTS, "size": SIZES}}
    kinds = ["c" if name == "port" else "q" for name in frame]
    data = matrix(codes, score, feature_types=kinds)
    for model, expected in [
        (booster := train_lightgbm(codes, score, categorical=[1]), booster.predict(codes)),
        (booster := train_xgboost(data), booster.predict(data)),
        (forest := ensemble.RandomForestRegressor(3, random_state=0).fit(codes, score), forest.predict(codes)),
    ]:
        assert_same_numbers(imported(model, **names), frame, expected, FLOAT32)


def test_labels_follow_their_outputs_in_any_order():
    frame, score = ships()
    for count, params in [(2, {"objective": "binary"}), (3, {"objective": "multiclass", "num_class": 3})]:
        booster, labels = train_lightgbm(frame, classes(score, count), **params), ["stay", "leave", "wait"][:count]
        answers = imported(booster, labels=labels).predict(frame, reasons=False)
        expected = booster.predict(frame).reshape(len(frame), -1)
        np.testing.assert_allclose(
            answers[[f"probability_{label}" for label in labels[-expected.shape[1] :]]], expected
        )


def test_labels_that_are_numbers_or_flags_and_a_column_that_lightgbm_dropped():
    frame, score = ships(gaps=0)
    frame.insert(5, "rare", pd.Categorical(["odd"] + ["usual"] * (len(frame) - 1)))
    frame = frame.drop(columns="size").assign(code=(frame.code.astype(int) - 2).astype("category"))
    booster = train_xgboost(matrix(frame, score))
    assert_same_numbers(imported(booster), frame, booster.predict(matrix(frame)), FLOAT32)
    for rows in (frame, frame.assign(member=frame.member.astype("category"))):
        booster = train_lightgbm(rows, score)
        assert " none " in booster.model_to_string()
        assert_same_numbers(imported(booster), rows, booster.predict(rows))


def test_trees_without_a_split():
    frame, score = ships(30)
    booster = train_lightgbm(frame, score, min_data_in_leaf=100)
    assert_same_numbers(imported(booster), frame, booster.predict(frame))
    booster = train_xgboost(matrix(frame, score), gamma=1e9)
    assert_same_numbers(imported(booster), frame, booster.predict(matrix(frame)), FLOAT32)


def test_a_frame_of_32_bit_floats_stays_on_its_side_of_each_threshold():
    frame = pd.DataFrame({"x": np.random.default_rng(0).random(2000).round(3).astype(np.float32)})
    with threadpool_limits(1):
        booster = ensemble.HistGradientBoostingRegressor(max_iter=3).fit(frame, frame.x)
        np.testing.assert_allclose(imported(booster).predict(frame).prediction, booster.predict(frame), rtol=1e-12)
