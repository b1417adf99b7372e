"""Two finished models on the same rows."""

import re
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from sklearn import ensemble, metrics

import plaintree
from plaintree import InputError
from plaintree.assess.overlap import mirrors_training
from tests.importing.support import as_codes, classes, imported, ships, train_lightgbm

pytestmark = pytest.mark.filterwarnings("ignore::plaintree.PlaintreeWarning")

FRAME, SCORE = ships(2000)
LATE = classes(SCORE)
TABLE = FRAME.assign(late=np.array(["no", "yes"])[LATE])
OLD, NEW = TABLE[:1000], TABLE[1000:]


def fit(table, target="late", **fields):
    return plaintree.fit(table, target, name="tree", algorithm="cart", validation={"folds": 0}, **fields)


@pytest.fixture(scope="module")
def booster():
    return train_lightgbm(FRAME[:1000], LATE[:1000], 20, objective="binary")


@pytest.fixture(scope="module")
def small():
    return fit(OLD, params={"max_leaves": 4})


def test_it_says_what_a_small_tree_would_cost(small, booster):
    result = small.compare(imported(booster), NEW, top_k=400)
    own, other = small.predict(NEW).probability_yes, booster.predict(FRAME[1000:])
    areas = [metrics.roc_auc_score(LATE[1000:], scores) for scores in (own, other)]
    assert result.differences["auc"].value == pytest.approx(areas[0] - areas[1])
    paired = stats.ttest_rel((own - LATE[1000:]) ** 2, (other - LATE[1000:]) ** 2).confidence_interval()
    assert (result.differences["brier"].low, result.differences["brier"].high) == pytest.approx(paired, abs=1e-4)
    assert (result.verdict, result.rows, result.positive, result.top_k) == ("worse", 1000, "yes", 400)
    found = LATE[1000:][np.argsort(-other)[:400]].sum()
    assert result.conclusion.startswith("On 1,000 rows, tree (4 rules) ranks the rows worse than model (20 trees).")
    assert f"of the {LATE[1000:].sum()} rows where late is yes, against {found}: " in result.conclusion
    assert (result.model.training_rows, result.against.training_rows) == ("none_found", "unknown")
    mirrored = imported(booster).compare(small, NEW, top_k=400)
    assert (mirrored.verdict, mirrored.differences["auc"].low) == ("better", -result.differences["auc"].high)


def test_a_model_that_only_states_other_chances_ranks_alike(booster):
    bolder = imported(
        booster.model_to_string().replace("sigmoid:1", "sigmoid:0.1"), target="late", labels=["no", "yes"]
    )
    result = bolder.compare(imported(booster), NEW)
    assert result.verdict == "no_clear_difference"
    assert result.conclusion.endswith("The chances that it states are further from the truth.")


def test_numbers_are_compared_in_their_unit():
    table, booster = FRAME.assign(hours=SCORE), train_lightgbm(FRAME[:1000], SCORE[:1000], 20)
    result = fit(table[:1000], "hours", params={"max_leaves": 4}).compare(imported(booster), table[1000:])
    error = np.abs(booster.predict(FRAME[1000:]) - SCORE[1000:]).mean()
    assert (result.verdict, result.against.metrics["mae"].value) == ("worse", pytest.approx(error))
    assert f"against {error:.2f}".rstrip("0") in result.conclusion


def test_a_fits_own_rows_are_left_out(small, booster):
    whole, clean = (small.compare(imported(booster), table) for table in (TABLE, NEW))
    assert (whole.rows, whole.differences, whole.model.training_rows) == (1000, clean.differences, "left_out")
    assert "Left out 1,000 rows that tree was fitted on." in [warning.message for warning in whole.warnings]
    with pytest.raises(InputError, match="tree was fitted on 1,000"):
        small.compare(imported(booster), OLD)


def test_rows_that_are_alike_by_chance_stay():
    few = TABLE[["port", "member", "late"]]
    first, second = fit(few[:1000], params={"cp": 0}), fit(few[:1000], params={"max_leaves": 2})
    result = first.compare(second, few[1000:])
    assert (result.rows, result.model.training_rows) == (1000, "none_found")
    assert first.compare(second, few[:1000]).verdict == "unfair"


def test_an_imports_own_rows_give_no_conclusion(booster):
    result = fit(ships(300, seed=1)[0].assign(late=OLD.late[:300])).compare(imported(booster, name="theirs"), TABLE)
    assert (result.verdict, result.against.training_rows) == ("unfair", "suspected")
    assert result.conclusion.startswith("No conclusion")


def test_the_leaves_counts_show_training_rows_and_no_others():
    x = as_codes(FRAME).to_numpy(float)
    for original in (
        train_lightgbm(x[:1000], SCORE[:1000], 30, subsample=0.7, bagging_freq=1),
        ensemble.RandomForestRegressor(10, random_state=0).fit(x[:1000], SCORE[:1000]),
    ):
        model, rng = imported(original).model, np.random.default_rng(0)
        assert mirrors_training(model, x[:1000])
        assert mirrors_training(model, x[:1300])
        assert not any(mirrors_training(model, rng.permutation(x[1000:])[:count]) for count in (1, 30, 300, 1000))


@pytest.mark.parametrize(
    ("fields", "words"), [({"target": "fraud"}, "needs one target"), ({"labels": ["a", "b"]}, "needs the same")]
)
def test_they_must_predict_the_same(small, booster, fields, words):
    with pytest.raises(InputError, match=words):
        small.compare(imported(booster, **fields), NEW)


def test_labels_in_the_wrong_order_are_refused(small, booster):
    fields = {"target": "late", "labels": ["yes", "no"]}
    with pytest.raises(InputError, match="model ranks the rows of 'no', 'yes' backwards"):
        small.compare(imported(booster, **fields), NEW)
    three = train_lightgbm(FRAME[:1000], classes(SCORE, 3)[:1000], objective="multiclass", num_class=3)
    table = FRAME.assign(target=np.array(["low", "mid", "high"])[classes(SCORE, 3)])[1000:]
    with pytest.raises(InputError, match="wrong order"):
        imported(three, labels=["high", "low", "mid"], data=table)
    assert imported(three, labels=["low", "mid", "high"], data=table).metrics.auc > 0.8


def test_the_counts_in_a_conclusion_add_up_despite_ties(small):
    other = fit(OLD, params={"max_leaves": 2})
    for top_k in range(300, 400, 17):
        conclusion = small.compare(other, NEW, top_k=top_k).conclusion
        own, against, difference = map(int, re.search(r"finds (\d+) .* against (\d+): (\d+)", conclusion).groups())
        assert abs(own - against) == difference


def test_rounding_error_is_no_difference(small):
    tree = small.model.only_tree
    twin = plaintree.FittedModel(replace(small.model, trees=[tree.with_values(tree.values * (1 - 3e-16))]))
    result = small.compare(twin, NEW)
    assert {end for gap in result.differences.values() for end in (gap.value, gap.low, gap.high)} == {0}
    assert not re.search(r"\de-\d", str(result))
