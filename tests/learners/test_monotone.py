"""A stated direction holds for every row, and what cannot hold is refused."""

from datetime import datetime, timedelta

import numpy as np
import pytest

from plaintree.errors import InputError
from plaintree.estimators import PlaintreeRegressor
from plaintree.learners.registry import LEARNERS
from plaintree.model.document import from_json, to_json
from tests.support import UNPRUNED, fit_mixed, fit_rows, mixed_rows, predictions, records

SWEPT = {"amount": np.geomspace(0.1, 900, 40), "age": np.arange(15, 85), "size": np.arange(4), "member": np.arange(2)}
DEEP = {"min_samples_split": 2, "min_samples_leaf": 1, "size_rule": "minimum", "pruning_folds": 2}
RECIPES = [
    {"algorithm": "auto"},
    {"algorithm": "auto", "params": {"formulas": False}},
    {"algorithm": "cart", "params": DEEP},
    {"algorithm": "cart", "params": UNPRUNED | {"shrinkage": 20}},
    {"algorithm": "cart", "params": UNPRUNED | {"max_leaves": 30}},
    {"algorithm": "forest", "params": {"n_trees": 3}},
    {"algorithm": "forest", "params": {"n_trees": 4, "combine": "median", "shrinkage": 5}},
    {"algorithm": "boosting", "params": {"n_trees": 8, "learning_rate": 0.5, "early_stopping": False}},
]
FOR_CLASSES = [
    {"algorithm": "cart", "params": UNPRUNED | {"criterion": "entropy"}, "calibrate": True},
    {"algorithm": "cart", "params": UNPRUNED, "treatment": "oversample"},
    {"algorithm": "cart", "params": UNPRUNED, "costs": {"yes": {"no": 5}}},
    {"algorithm": "forest", "params": {"n_trees": 3, "combine": "weighted_vote"}, "treatment": "class_weights"},
    {"algorithm": "forest", "params": {"n_trees": 1}, "treatment": "undersample"},
    {"algorithm": "boosting", "params": {"n_trees": 5, "early_stopping": False}, "treatment": "undersample"},
]


def steps(model, name, rng):
    """How the last output moves as one feature rises, in rows that mix values and gaps freely."""
    columns = [rng.choice(SWEPT.get(feature.name, np.arange(6)), 150) for feature in model.schema.features]
    x = np.where(rng.random((150, len(columns))) < 0.15, np.nan, np.column_stack(columns)).repeat(len(SWEPT[name]), 0)
    x[:, [feature.name for feature in model.schema.features].index(name)] = np.tile(SWEPT[name], 150)
    return np.diff(model.outputs(x)[:, -1].reshape(150, -1))


@pytest.mark.parametrize(
    ("target", "recipe"), [*(("score", each) for each in RECIPES), *(("late", each) for each in RECIPES + FOR_CLASSES)]
)
def test_directions_hold_for_every_row_whatever_the_table_says(target, recipe):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        signs = {"amount": 1} | {name: rng.choice([-1, 1]) for name in rng.choice(list(SWEPT)[1:], seed, False)}
        monotone = {name: "increasing" if sign > 0 else "decreasing" for name, sign in signs.items()}
        model = fit_mixed(mixed_rows(300, seed, gaps=0.15 * (seed % 2)), target, monotone=monotone, **recipe)
        model = from_json(to_json(model))
        assert model.monotone == monotone
        assert steps(model, "amount", rng).max() > 0
        for name, sign in signs.items():
            assert (sign * steps(model, name, rng)).min() > -1e-14, (seed, name)


def test_the_direction_is_that_of_the_positive_class():
    model = fit_mixed(mixed_rows(400, 0), "late", positive="no", monotone={"amount": "decreasing"})
    moves = steps(model, "amount", np.random.default_rng(0))
    assert moves.min() == 0 < moves.max()  # The chance of yes rises.


def test_leaves_between_which_no_row_passes_keep_their_values():
    rows = records(late=[0, 0, 1, 1], port=["Oslo", "Riga"] * 2, y=[13, 0, 28, 12]) * 20
    fields = {"task": "regression", "params": {"cp": 0}, "monotone": {"late": "increasing"}}
    assert predictions(fit_rows(rows, **fields), rows[:4]) == [13, 0, 28, 12]


def test_a_datetime_or_a_duration_has_no_other_way_to_move_the_answer():
    rng, start = np.random.default_rng(0), datetime(2024, 1, 1)
    hours = rng.integers(0, 24 * 60, 600)
    ends = [(start + timedelta(hours=int(hour))).isoformat() for hour in hours]
    rows = records(start=[start.isoformat()] * 600, end=ends, y=hours / 100 + 5 * (hours % 24 < 12))
    swept = sorted(rows, key=lambda row: row["end"])
    for name in ("end", "wait"):
        model = fit_rows(rows, durations={"wait": {"start": "start", "end": "end"}}, monotone={name: "increasing"})
        assert np.diff(got := predictions(model, swept)).min() >= 0
        assert got[-1] - got[0] > 5
        assert "'hour of end'" in next(each.message for each in model.warnings if each.code == "monotone_left_out")


@pytest.mark.parametrize(
    ("target", "fields", "cause"),
    [
        ("score", {"monotone": {"amont": "increasing"}}, "'amont', which is not a feature"),
        ("score", {"monotone": {"port": "increasing"}}, "no order"),
        ("score", {"monotone": {"age": "increasing", "AGE": "decreasing"}}, "more than once"),
        ("grade", {}, "two classes"),
        (["score", "spend"], {}, "one number"),
        ("score", {"params": {"surrogates": 2}}, "surrogate"),
        ("score", {"algorithm": "forest", "params": {"combine": "selection"}}, "selection"),
        ("score", {"algorithm": "forest", "params": {"base_learner": "ctree"}}, "ctree trees"),
        *(("late", {"algorithm": name}, "cannot keep") for name, each in LEARNERS.items() if not each.monotone),
    ],
)
def test_a_direction_that_cannot_hold_is_refused(target, fields, cause):
    with pytest.raises(InputError, match=cause):
        fit_mixed(mixed_rows(60, 0), target, **{"monotone": {"age": "increasing"}} | fields)


def test_a_direction_needs_to_know_its_class():
    with pytest.raises(InputError, match="Name it in `positive`"):
        fit_rows(records(x=np.arange(40), y=["red", "blue"] * 20), monotone={"x": "increasing"})


@pytest.mark.filterwarnings("ignore::plaintree.PlaintreeWarning")
def test_an_estimator_keeps_a_direction():
    x = np.linspace(0, 9, 200)[:, None]
    estimator = PlaintreeRegressor("cart", monotone={"x0": "increasing"}).fit(x, x[:, 0] + 3 * np.sin(x[:, 0]))
    moves = np.diff(estimator.predict(x))
    assert moves.min() == 0 < moves.max()
