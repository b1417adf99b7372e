from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics

from plaintree.fitting import FitSpec, check
from plaintree.resampling.folds import describe_scheme, enough_folds, make_folds
from plaintree.table.table import from_records
from tests.support import answers, fit_rows, records

VALIDATED = {"validation": {"folds": 5}}


def dataset_of(rows, **fields):
    return check(from_records(rows), FitSpec.model_validate({"target": "y"} | fields))


def held_out(rows, **fields):
    """Each fold's rows and answers, from models fitted by hand."""
    for fold in make_folds(dataset_of(rows, **fields), 5, seed=0):
        tested = [rows[i] for i in fold.test]
        yield tested, answers(fit_rows([rows[i] for i in fold.train], **fields), tested)


def test_class_metrics_are_scikit_learns_on_held_out_rows():
    rng = np.random.default_rng(0)
    x = rng.random(400)
    rows = records(x=x, w=rng.integers(1, 4, 400), y=np.where(rng.random(400) < x, "yes", "no"))
    folds = [
        (
            [r["y"] for r in tested],
            [r["w"] for r in tested],
            [a["prediction"] for a in got],
            [a["probabilities"]["yes"] for a in got],
        )
        for tested, got in held_out(rows, weight="w")
    ]
    actual, weights, predicted, chances = map(np.concatenate, zip(*folds, strict=True))
    ours = fit_rows(rows, weight="w", **VALIDATED).metrics
    assert ours.accuracy == pytest.approx(metrics.accuracy_score(actual, predicted, sample_weight=weights))
    assert ours.brier == pytest.approx(metrics.brier_score_loss(actual == "yes", chances, sample_weight=weights))
    assert ours.auc == pytest.approx(np.mean([metrics.roc_auc_score(y, p, sample_weight=w) for y, w, _, p in folds]))
    confusion = metrics.confusion_matrix(actual, predicted, sample_weight=weights)
    assert [list(row.values()) for row in ours.confusion.values()] == confusion.tolist()
    assert (ours.scheme, ours.rows, ours.baseline.auc) == ("5 stratified folds", 400, 0.5)


def test_number_metrics_are_scikit_learns_on_held_out_rows():
    rng = np.random.default_rng(1)
    x = rng.random(300)
    rows = records(x=x, y=3 * x + rng.normal(size=300))
    pairs = [(r["y"], a["prediction"]) for tested, got in held_out(rows) for r, a in zip(tested, got, strict=True)]
    ours, (actual, predicted) = fit_rows(rows, **VALIDATED).metrics, np.transpose(pairs)
    peers = (metrics.root_mean_squared_error, metrics.mean_absolute_error, metrics.r2_score)
    assert [ours.rmse, ours.mae, ours.r2] == pytest.approx([peer(actual, predicted) for peer in peers])
    assert ours.baseline.rmse == pytest.approx(actual.std(), rel=0.02)


def test_an_overgrown_tree_on_noise_is_said_to_have_no_skill():
    rng = np.random.default_rng(2)
    model = fit_rows(records(x=rng.random(300), y=rng.random(300)), params={"cp": 0}, **VALIDATED)
    assert model.metrics.skill < 0
    assert [warning.code for warning in model.warnings] == ["thin_rules", "no_skill"]


def test_a_repeating_identifier_keeps_its_rows_out_of_training():
    rng = np.random.default_rng(3)
    cards = np.repeat(np.arange(60), 20)
    rows = records(card=cards, fingerprint=rng.random(60)[cards], y=(rng.random(60) < 0.5)[cards])
    grouped = fit_rows(rows, **VALIDATED)
    assert fit_rows(rows, features=["fingerprint"], validation={"auto_group": False}).metrics.skill > 0.9
    assert "no_skill" in [warning.code for warning in grouped.warnings]
    assert grouped.metrics.scheme == "5 stratified folds, keeping each card together"


def test_grouped_folds_share_out_a_rare_class():
    cards = np.repeat(np.arange(100), np.arange(100) % 7 + 1)
    dataset = dataset_of(records(card=cards, x=cards % 3, y=cards % 20 == 0), validation={"group": "card"})
    for train, test in make_folds(dataset, 5, seed=0):
        assert not set(cards[train]) & set(cards[test])
        assert len(set(cards[test][dataset.y[test, 0] == 1])) == 1


@pytest.mark.parametrize(
    ("column", "gap", "words"), [("sent", 7, "7 days"), ("sent", 1, "1 day"), ("week", 2, "2 in that column's units")]
)
def test_a_gap_is_stated_with_its_unit(column, gap, words):
    days = np.arange(60)
    rows = records(sent=(np.datetime64("2026-01-01") + days).astype(str), week=days // 7, x=days % 5, y=days / 7)
    dataset = dataset_of(rows, validation={"time": column, "gap": gap})
    scheme = describe_scheme(dataset, make_folds(dataset, 3, seed=0))
    assert scheme.startswith(f"3 folds forward in {column} with a gap of {words}, trained on ")


@pytest.mark.parametrize(("wanted", "starts"), [(1, [54]), (12, [48, 54]), (1000, [30, 36, 42, 48, 54])])
def test_when_fewer_folds_are_enough_they_are_the_latest(wanted, starts):
    days = np.arange(60.0)
    dataset = replace(dataset_of(records(x=days % 5, y=days / 7)), times=days)
    assert [days[fold.test].min() for fold in enough_folds(dataset, 5, 0, wanted)] == starts


def test_folds_in_time_train_only_on_what_came_before_the_gap():
    days = np.repeat(np.arange(60.0), 3)
    dataset = replace(dataset_of(records(x=days % 5, y=days / 7)), times=days, gap=4)
    folds = make_folds(dataset, 5, seed=0)
    assert [(days[train].max(), days[test].min()) for train, test in folds] == [(d - 5, d) for d in range(30, 60, 6)]
