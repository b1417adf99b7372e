"""Oblique trees as their users meet them."""

import re
from pathlib import Path

import numpy as np
import pytest
from sklearn.svm import SVC

from plaintree.errors import InputError
from plaintree.explain.importance import importance
from plaintree.explain.rules import list_rules
from plaintree.learners.common.pruning import best_first
from plaintree.learners.oblique.tors import PUBLISHED, TorsSettings
from plaintree.model.node import read_nodes
from tests.support import MIXED_FEATURES, answers, fit_mixed, fit_rows, mixed_rows, predictions, records

TREES = ["tors", "woltreg", "odt", "hhcart", "butia", "co2"]


def mixes(n, seed=0):
    rng = np.random.default_rng(seed)
    return {name: rng.uniform(0, top, n).round(1) for name, top in (("cement", 500), ("slag", 200), ("water", 90))}


def slanted_step(n, seed=0):
    x = mixes(n, seed)
    return records(**x, y=np.where(x["cement"] + 1.8 * x["slag"] <= 412, 20.5, 45.5))


@pytest.mark.parametrize("algorithm", ["tors", "woltreg"])
@pytest.mark.parametrize("at", [60, 250])
def test_a_clean_step_gives_two_leaves_on_its_one_feature(algorithm, at):
    x = mixes(300)
    model = fit_rows(records(**x, y=(x["cement"] > at) + 0.5), algorithm=algorithm)
    assert (model.size.leaves, model.used_columns) == (2, ["cement"])


@pytest.mark.parametrize("algorithm", ["tors", "woltreg"])
def test_a_clean_slanted_step_gives_two_leaves_and_reads_as_it_was_made(algorithm):
    first, _ = list_rules(fit_rows(slanted_step(1000), algorithm=algorithm)).rules
    assert re.fullmatch(r"cement \+ 1\.8 × slag <= 41[12](\.\d\d?)?", first.conditions[0].text)


@pytest.mark.parametrize("algorithm", TREES)
def test_a_slanted_step_takes_fewer_errors_than_cart_with_as_many_leaves(algorithm):
    rows, new = slanted_step(600), slanted_step(600, seed=1)
    if algorithm == "hhcart":  # It sees the features' shape only, so they have to lie along the step.
        rows, new = ([row for row in part if abs(row["cement"] + 1.8 * row["slag"] - 412) < 90] for part in (rows, new))

    def error(name):
        model = fit_rows(rows, algorithm=name, features=["cement", "slag"], params={"max_leaves": 2})
        return np.mean(np.subtract(predictions(model, new), [row["y"] for row in new]) ** 2)

    assert error(algorithm) < 0.7 * error("cart")


@pytest.mark.parametrize("target", ["score", "grade"])
@pytest.mark.parametrize(
    ("algorithm", "params"), [*((name, {}) for name in TREES), ("tors", {"as_published": True, "terms_per_split": 3})]
)
def test_the_stored_splits_send_training_rows_where_growth_did(algorithm, params, target, monkeypatch):
    # Growth counts a rare gap in one branch, which serving may share between both.
    monkeypatch.setattr("plaintree.assess.pipeline.share_missing_labels", lambda tree, _: tree)
    rows = mixed_rows(500, seed=4, gaps=0.2)
    model = fit_mixed(rows, target, algorithm=algorithm, params={"prune": False} | params)
    fired = np.bincount([answer["rule"] for answer in answers(model, rows)])
    assert fired[1:].tolist() == [rule.support for rule in list_rules(model).rules]


def published_tree(x, y, rows, root_deviance):
    """The authors' procedure, written plainly over libsvm: each leaf's rows."""
    targets = y[rows]
    if len(rows) < 5:
        return [rows]
    best = np.argsort([-abs(np.corrcoef(column, targets)[0, 1]) for column in x[rows].T])[:2]
    features = x[np.ix_(rows, best)]
    features = (features - features.mean(axis=0)) / features.std(axis=0, ddof=1)
    svm = SVC(kernel="linear", tol=1e-9).fit(
        features, targets > np.median(targets), abs(targets - targets.mean()) / targets.std(ddof=1)
    )
    sides = [rows[svm.predict(features) == side] for side in (False, True)]
    if min(map(len, sides)) < 2 or sum(len(side) * y[side].var() for side in sides) < 0.01 * root_deviance:
        return [rows]
    return [leaf for side in sides for leaf in published_tree(x, y, side, root_deviance)]


@pytest.mark.parametrize("seed", range(3))
def test_as_published_is_the_authors_procedure(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(300, 4))
    y = x[:, 0] + 2 * x[:, 1] + x[:, 2] ** 2 + rng.normal(0, 0.5, 300)
    expected = np.empty(300)
    for leaf in published_tree(x, y, np.arange(300), 300 * y.var()):
        expected[leaf] = y[leaf].mean()
    rows = records(**dict(zip("abcd", x.T, strict=True)), y=y)
    assert predictions(fit_rows(rows, algorithm="tors", params={"as_published": True}), rows) == pytest.approx(expected)


def test_as_published_refuses_a_perfect_split_as_the_authors_program_does():
    rows = records(x=np.arange(40.0), y=np.repeat([0.5, 1.5], 20))
    assert fit_rows(rows, algorithm="tors", params={"as_published": True}).size.leaves == 1
    assert fit_rows(rows, algorithm="tors", params={"as_published": True, "min_deviance": 0}).size.leaves == 2


def test_a_whole_weight_gives_the_direction_of_repeated_rows():
    rng, x = np.random.default_rng(0), mixes(200)
    counts = np.where(x["water"] > 45, 4, 1)
    rows = records(**x, y=x["cement"] + np.where(counts > 1, 3, -3) * x["slag"] + rng.normal(size=200), w=counts)
    request = {"algorithm": "tors", "features": ["cement", "slag"], "params": {"max_depth": 1, "prune": False}}
    repeated = [row for row in rows for _ in range(row["w"])]
    weighted, plain = (
        {term.feature: term.coefficients[0] for term in read_nodes(model.only_tree)[0].tests[0].terms}
        for model in (fit_rows(rows, weight="w", **request), fit_rows(repeated, **request))
    )
    assert weighted == pytest.approx(plain, rel=0.15)


def test_cuts_of_one_sum_merge_into_a_range():
    x = mixes(600)
    total = x["cement"] + 2 * x["slag"]
    rules = list_rules(fit_rows(records(**x, y=10.5 * (total > 450) + (total > 600)), algorithm="tors")).rules
    assert [len(rule.conditions) for rule in rules] == [1] * 3
    assert re.fullmatch(r"[\d.]+ < cement \+ 2 × slag <= [\d.]+", rules[1].conditions[0].text)


def test_a_sum_with_a_label_also_reads_as_one_range():
    x, fine = mixes(2000), np.arange(2000) % 2
    total = x["cement"] + 200 * fine
    rows = records(cement=x["cement"], sand=np.where(fine, "fine", "coarse"), y=10.5 * (total > 300) + (total > 450))
    rules = list_rules(fit_rows(rows, algorithm="tors")).rules
    assert [len(rule.conditions) for rule in rules] == [1] * 3


@pytest.mark.parametrize("algorithm", ["tors", "woltreg"])
def test_the_default_is_the_best_twenty_rules_of_the_larger_tree(algorithm):
    x = mixes(3000)
    rows = records(**x, y=x["cement"] * x["slag"] / 100 + 5 * x["water"])
    assert fit_rows(rows, algorithm=algorithm).size.leaves == 20
    short, long = (fit_rows(rows, algorithm=algorithm, params={"prune": False, "max_leaves": n}) for n in (20, 1000))
    tree = long.only_tree
    assert tree.n_leaves > 200
    # A node's squared error is a constant less this, and only the differences count.
    best = tree.pruned(best_first(tree, -tree.nodes["weight"] * tree.values[:, 0] ** 2, 20))
    assert short.only_tree.values == pytest.approx(best.values)


def test_the_listing_says_what_a_missing_value_counts_as_in_a_sum():
    rows = slanted_step(301)
    model, median = fit_rows(rows, algorithm="tors"), np.median([row["slag"] for row in rows])
    assert f"slag as {median:g}" in list_rules(model).rules[0].missing
    lacking, filled = (answers(model, [row | {"slag": slag} for row in rows]) for slag in (None, median))
    assert [answer["rule"] for answer in lacking] == [answer["rule"] for answer in filled]
    assert "slag is missing" in lacking[0]["reason"]


@pytest.mark.parametrize(
    ("algorithm", "params"),
    [("tors", {"quantiles": 3}), ("butia", {"max_clusters": 4}), ("odt", {"prune": False, "pruning_folds": 3})],
)
def test_a_setting_without_effect_is_refused(algorithm, params):
    with pytest.raises(InputError, match="would have no effect"):
        fit_mixed(mixed_rows(50, seed=0), "late", algorithm=algorithm, params=params)


def test_the_forest_reports_its_error_out_of_bag_and_names_what_matters():
    rows, new = (
        [row | {"noise": (i * 7919) % 101} for i, row in enumerate(mixed_rows(600, seed, gaps=0))] for seed in (0, 1)
    )
    model = fit_mixed(rows, "score", features=[*MIXED_FEATURES, "noise"], algorithm="tors_forest")
    held_out = np.sqrt(np.mean(np.subtract(predictions(model, new), [row["score"] for row in new]) ** 2))
    assert model.details["out_of_bag"]["rmse"] == pytest.approx(held_out, rel=0.15)
    assert importance(model)[-1].feature == list(model.details["permutation_importance"])[-1] == "noise"


def test_the_manual_gives_every_default_beside_the_published_one():
    manual = (Path(__file__).parents[2] / "docs" / "oblique.md").read_text().lower()
    for name, published in PUBLISHED.items():
        assert f"| `{name}` | {TorsSettings.model_fields[name].default} | {published} |".lower() in manual
