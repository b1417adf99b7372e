"""What cannot give the original's numbers is refused by name, and a damaged file is never more than an error."""

import json
import pickle
import re
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import ensemble, pipeline, tree

from plaintree import InputError, import_model
from tests.importing.support import (
    as_codes,
    assert_same_numbers,
    classes,
    imported,
    matrix,
    ships,
    train_lightgbm,
    train_xgboost,
)

FRAME, SCORE = ships(200)
CODES, LATE = as_codes(FRAME), classes(SCORE)
TWO = np.column_stack([LATE, 1 - LATE])


def lightgbm(**params):
    return train_lightgbm(FRAME, LATE, 2, **{"objective": "binary"} | params)


def xgboost(y=LATE, frame=FRAME, **params):
    return train_xgboost(matrix(frame, y), 2, **params)


REFUSED = {
    "linear_tree": lambda: lightgbm(linear_tree=True),
    "reg_sqrt": lambda: lightgbm(objective="regression", reg_sqrt=True),
    "multiclassova": lambda: lightgbm(objective="multiclassova", num_class=2),
    "cross_entropy_lambda": lambda: lightgbm(objective="cross_entropy_lambda"),
    "LightGBM's `dump_model`": lambda: json.dumps(lightgbm().dump_model()),
    "inside a JSON string": lambda: json.dumps(lightgbm().model_to_string()).encode(),
    "'v9'": lambda: lightgbm().model_to_string().replace("version=v4", "version=v9"),
    "gblinear": lambda: xgb.train({"booster": "gblinear", "nthread": 1}, matrix(CODES, LATE), 1),
    "binary:hinge": lambda: xgboost(objective="binary:hinge"),
    "several outputs of 'binary:logistic'": lambda: xgboost(TWO, objective="binary:logistic"),
    "multi_output_tree": lambda: xgboost(TWO, CODES, multi_strategy="multi_output_tree"),
    "binary formats": lambda: xgboost().save_raw("ubj"),
    "XGBoost's `dump_model`": lambda: f"[\n{xgboost().get_dump(dump_format='json')[0]}]",
    "XGBRegressor is not fitted": xgb.XGBRegressor,
    "pickle": lambda: pickle.dumps(tree.DecisionTreeClassifier()),
    "it is not fitted": ensemble.RandomForestRegressor,
    "Pipeline": lambda: pipeline.make_pipeline(tree.DecisionTreeClassifier()).fit(CODES, LATE),
    "several targets": lambda: tree.DecisionTreeClassifier().fit(CODES, TWO),
    "`init`": lambda: ensemble.GradientBoostingRegressor(n_estimators=1, init=tree.DecisionTreeRegressor()).fit(
        CODES.fillna(0), SCORE
    ),
}


@pytest.mark.parametrize("words", REFUSED)
def test_it_is_refused_by_name(words):
    with pytest.raises(InputError, match=re.escape(words)):
        import_model(REFUSED[words]())


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"labels": ["a", "b", "c"]}, "has 2 classes"),
        ({"labels": [1, "1"]}, "distinct"),
        ({"labels": [1, True]}, "distinct"),
        ({"labels": [0, 10**30]}, "64 bits"),
        ({"labels": ["a", "\0"]}, "distinct"),
        ({"categories": {"port": ["\0", *"abcdefg"]}}, "No cell of 'port'"),
        ({"positive": "yes"}, "the classes are '0', '1'"),
        ({"target": ["a", "b"]}, "1 distinct name"),
        ({"target": "amount"}, "its own name"),
        ({"features": ["a"]}, "has 1 name"),
        ({"categories": {"harbour": ["a"]}}, "'harbour'"),
        ({"categories": {"port": ["a"]}}, "'port' needs at least"),
        ({"iterations": 1}, "only for XGBoost"),
    ],
)
def test_names_must_suit_the_model(fields, words):
    with pytest.raises(InputError, match=re.escape(words)):
        import_model(lightgbm(), **fields)


def test_an_empty_label_needs_a_name_only_where_it_differs_from_a_gap():
    frame = pd.DataFrame({"plan": pd.Categorical(["", "basic", "plus", None] * 30)})
    booster = train_lightgbm(frame, np.tile([0, 1, 2, 0], 30))
    assert_same_numbers(imported(booster), frame, booster.predict(frame))
    booster = train_lightgbm(frame, np.tile([9, 1, 2, 0], 30))
    with pytest.raises(InputError, match="empty label of 'plan'"):
        import_model(booster)
    model = imported(booster, categories={"plan": ["unsaid", "basic", "plus"]})
    assert_same_numbers(
        model, frame.assign(plan=frame.plan.cat.rename_categories({"": "unsaid"})), booster.predict(frame)
    )


def test_an_ordered_category_is_not_guessed_among_columns_like_it():
    rng = np.random.default_rng(0)
    grade, floor = rng.integers(3, size=(2, 200))
    frame = pd.DataFrame({"floor": floor, "grade": pd.Categorical.from_codes(grade, ["C", "B", "A"], ordered=True)})
    booster = train_lightgbm(frame, 3 * grade + floor)
    with pytest.raises(InputError, match="which of 'floor', 'grade' were pandas categories"):
        import_model(booster)
    assert_same_numbers(imported(booster, categories={"grade": ["C", "B", "A"]}), frame, booster.predict(frame))


def test_labels_beyond_ascii_are_kept_unless_xgboost_cut_them_off():
    labels = ["Gävle", "Oslo", "Åre"]
    frame = pd.DataFrame({"port": pd.Categorical(labels * 30, labels)})
    booster = xgboost(np.arange(90) % 3, frame)
    expected = booster.predict(matrix(frame))
    assert_same_numbers(imported(booster, categories={"port": labels}), frame, expected, 1e-6)
    document = json.loads(booster.save_raw("json"))
    stored = document["learner"]["gradient_booster"]["model"]["cats"]["enc"]
    stored[0] = {"offsets": [0, 6, 10, 14], "utf8_bytes": list("".join(labels).encode())}
    assert_same_numbers(imported(json.dumps(document | {"version": [3, 5, 0]})), frame, expected, 1e-6)
    with pytest.raises(InputError, match="not ASCII"):
        import_model(json.dumps(document | {"version": [3, 2, 0]}))


def test_a_column_of_codes_knows_those_of_training_and_takes_no_text_or_fraction():
    model = imported(train_lightgbm(CODES[["port"]], SCORE, 1, ["port"], num_leaves=2))
    assert model.model.schema.columns[0].levels == (*"01234567", "other")
    for cell, words in [("Oslo", "Expected a number"), (1.5, "whole number")]:
        with pytest.raises(InputError, match=words):
            model.predict([{"port": cell}])


TEXTS = [lightgbm().model_to_string(), xgboost(objective="binary:logistic").save_raw("json").decode()]
ROW = {"amount": 1, "port": None, "change": 0, "code": 1, "size": None, "member": None, "whole": 0.5}


@pytest.mark.filterwarnings("ignore::plaintree.PlaintreeWarning")
@pytest.mark.parametrize("text", TEXTS, ids=["lightgbm", "xgboost"])
@settings(max_examples=100, derandomize=True, database=None, deadline=None)
@given(
    random=st.randoms(use_true_random=True),
    junk=st.sampled_from(["", "0", "1", "-1", "-9", "7", "2147483648", "1e999", "NaN", "0.5", "[]", "null", '"x"']),
)
def test_a_damaged_file_is_refused_or_gives_a_sound_model(text, random, junk):
    tokens = list(
        re.finditer(
            r"-?[\d.]+(?:[eE][-+]?\d+)?|\[[^\[\]]*\]|\w+", re.sub(r"\[\w+: .*", lambda m: " " * len(m[0]), text)
        )
    )
    token = random.choice(tokens)
    model = None
    with suppress(InputError):
        model = import_model(text[: token.start()] + junk + text[token.end() :])
    if model:
        again = imported(model.to_json())
        (answer,) = again.predict([ROW], absent_as_missing=True, explain=True, on_error="skip")
        assert "error" in answer or np.isfinite(answer["baseline"])
