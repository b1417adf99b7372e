"""Gaps, unusual rows and rare outcomes get sensible answers under default settings."""

import numpy as np
import pytest

from plaintree.learners.common.bounds import target_bounds
from plaintree.model.document import from_json, to_json
from plaintree.table.dataset import Dataset
from tests.support import answers, fit_rows, predictions, records

PARAMS = {"cart": {}, "hhcart": {}, "forest": {"n_trees": 100}, "boosting": {"n_trees": 100}}


def chances(model, rows):
    return np.array([answer["probabilities"]["true"] for answer in answers(model, rows)])


@pytest.mark.parametrize("algorithm", ["cart", "forest", "boosting"])
@pytest.mark.parametrize("risky_share", [0.3, 0.6])
def test_a_missing_or_unseen_label_scores_near_the_average(algorithm, risky_share):
    rng = np.random.default_rng(0)
    risky = rng.random(2000) < risky_share
    y = rng.random(2000) < np.where(risky, 0.3, 0.01)
    rows = records(fault=np.where(risky, "holder", "other"), age=rng.integers(4, size=2000), y=y)
    model = from_json(to_json(fit_rows(rows, algorithm=algorithm, params=PARAMS[algorithm])))
    for label in (None, "nobody"):
        assert chances(model, [row | {"fault": label} for row in rows[:50]]).mean() == pytest.approx(y.mean(), rel=0.35)


@pytest.mark.parametrize("algorithm", ["tors", "hhcart"])
def test_a_sum_without_its_leading_label_scores_near_the_average(algorithm):
    rng = np.random.default_rng(0)
    risky, young = rng.random((2, 2000)) < 0.6
    y = rng.random(2000) < np.where(risky & young, 0.4, 0.01)
    rows = records(fault=np.where(risky, "holder", "other"), age=np.where(young, "young", "old"), y=y)
    model = from_json(to_json(fit_rows(rows, algorithm=algorithm, validation={"folds": 0, "auto_group": False})))
    assert chances(model, [row | {"fault": None} for row in rows[:200]]).mean() == pytest.approx(y.mean(), rel=0.25)


def test_a_complete_row_keeps_one_rule_where_gaps_are_shared():
    ports = ["Oslo"] * 60 + ["Riga"] * 40 + ["Cork"] * 100
    rows = records(port=ports, size=[1] * 100 + [2] * 100, y=[0.5] * 60 + [150.5] * 40 + [500.5] * 100)
    model = fit_rows(rows, features=["size", "port"])
    complete, gap = answers(model, [{"port": "Cork", "size": 1}, {"port": None, "size": 1}])
    assert (gap["rule"], gap["prediction"]) == (None, pytest.approx(60.5))
    assert complete["rule"] is not None
    assert complete["prediction"] == 0.5


@pytest.mark.parametrize("algorithm", PARAMS)
def test_two_gaps_in_training_do_not_decide_for_all_later_ones(algorithm):
    amount = np.arange(1000.0)
    y = amount > 900
    amount[-2:] = np.nan
    model = fit_rows(records(amount=amount, y=y), algorithm=algorithm, params=PARAMS[algorithm])
    assert chances(model, [{"amount": None}])[0] < 0.3


def test_enough_gaps_are_learned():
    amount = np.where(np.arange(1000) < 15, np.nan, np.arange(1000))
    assert chances(fit_rows(records(amount=amount, y=~(amount < 900))), [{"amount": None}])[0] == 1


@pytest.mark.parametrize("algorithm", ["forest", "boosting"])
def test_a_row_unlike_any_in_training_stays_within_the_targets(algorithm):
    x = np.repeat(np.vstack([np.eye(3), np.zeros(3)]), 30, axis=0)
    rows = records(a=x[:, 0], b=x[:, 1], c=x[:, 2], y=np.where(x.any(axis=1), 0.7, 10.1))
    model = fit_rows(rows, algorithm=algorithm, params=PARAMS[algorithm], validation={"folds": 0, "auto_group": False})
    got = predictions(model, [dict.fromkeys("abc", value) for value in (0, 1)])
    assert 0.7 <= min(got) < max(got) <= 10.1


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([9, 20, 30, 46.6], [9, 46.6]),
        ([2.3318, 20, 30, 82.5992], [2.4, 82.5]),
        ([0.1234] * 5 + [99.9876], [0.1234, 99.8]),
        ([1.2345, 1.3, 1.31, 1.4, 1.45, 2, 1e6], [1.3, 1e6]),
        ([7.77], [7.77, 7.77]),
    ],
)
def test_bounds_are_round_and_just_inside_the_targets(values, expected):
    y = np.array(values)[:, None]
    assert target_bounds(Dataset(None, y, y, np.ones(len(y)))).tolist() == [expected]


def test_boosting_keeps_a_sure_rule_that_few_groups_show():
    for seed in (3, 5):
        rng = np.random.default_rng(seed)
        amount, card = rng.uniform(0, 100, 8000).round(), rng.integers(0, 150, 8000)
        amount[rng.choice(np.flatnonzero(card < 4), 20, replace=False)] = 300
        rows = records(amount=amount, card=card, y=(amount > 200) | (rng.random(8000) < 0.01))
        model = fit_rows(rows, algorithm="boosting", params={"n_trees": 60}, validation={"folds": 0, "group": "card"})
        assert chances(model, [{"amount": 400}])[0] > 0.5


def test_cart_keeps_a_broad_difference_in_a_rare_outcome():
    for seed in range(4):
        rng = np.random.default_rng(seed)
        amount, noise = rng.uniform(0, 100, (2, 8000))
        model = fit_rows(records(amount=amount, noise=noise, y=rng.random(8000) < np.where(amount > 90, 0.03, 0.002)))
        high, low = chances(model, [{"amount": amount, "noise": 50} for amount in (96, 50)])
        assert high > 4 * low
