from itertools import combinations

import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from plaintree.errors import InputError
from plaintree.explain.rules import list_rules
from plaintree.fitting import FitSpec, check
from plaintree.model.document import to_json
from plaintree.parallel import limit_threads
from plaintree.resampling.folds import make_folds
from plaintree.table.table import from_records
from tests.support import UNPRUNED, answers, fit_mixed, fit_rows, mixed_rows, predictions, records


def numeric_table(rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 4)).astype(np.float32).astype(float)
    y = np.column_stack([x[:, 0] * x[:, 1], 100 * np.sin(x[:, 2])]) + rng.normal(size=(rows, 2))
    return x, y, rng.uniform(0.5, 2, rows), {f"x{i}": column for i, column in enumerate(x.T)}


@pytest.mark.parametrize("limit", [{"max_depth": 5}, {"max_leaves": 11}])
def test_weighted_targets_give_scikit_learns_tree(limit):
    x, y, weights, columns = numeric_table(500, seed=0)
    rows = records(**columns, a=y[:, 0], b=y[:, 1], w=weights)
    params = UNPRUNED | limit | {"min_samples_leaf": 5, "standardize": False}
    ours = predictions(fit_rows(rows, ["a", "b"], weight="w", params=params), rows)
    peer = DecisionTreeRegressor(
        max_depth=limit.get("max_depth"), max_leaf_nodes=limit.get("max_leaves"), min_samples_leaf=5
    )
    np.testing.assert_allclose([list(targets.values()) for targets in ours], peer.fit(x, y, weights).predict(x))


def test_standardized_targets_do_not_depend_on_units():
    _, y, _, columns = numeric_table(300, seed=1)
    leaves = [
        [answer["rule"] for answer in answers(fit_rows(rows, ["a", "b"]), rows)]
        for rows in (records(**columns, a=y[:, 0] * unit, b=y[:, 1]) for unit in (1, 1e6))
    ]
    assert leaves[0] == leaves[1]
    assert len(set(leaves[0])) > 3


def test_the_pruning_path_is_scikit_learns():
    x, y, _, columns = numeric_table(300, seed=2)
    table = fit_rows(records(**columns, y=y[:, 0])).details["pruning"]
    peer = DecisionTreeRegressor(min_samples_split=20, min_samples_leaf=7).cost_complexity_pruning_path(x, y[:, 0])
    assert [row["cp"] for row in table] == pytest.approx(peer.ccp_alphas[::-1] / peer.impurities[-1])
    assert [row["error"] for row in table] == pytest.approx(peer.impurities[::-1] / peer.impurities[-1])


@pytest.mark.parametrize("criterion", ["gini", "entropy"])
def test_the_first_split_of_many_classes_is_scikit_learns(criterion):
    x, y, weights, columns = numeric_table(400, seed=3)
    classes = np.digitize(y[:, 1] + 50 * x[:, 0], [-80, -20, 20, 80])
    params = {"criterion": criterion, "max_depth": 1, "cp": 0}
    model = fit_rows(records(**columns, y=classes, w=weights), task="classification", weight="w", params=params)
    peer = DecisionTreeClassifier(criterion=criterion, max_depth=1, min_samples_leaf=7).fit(x, classes, weights)
    np.testing.assert_allclose(model.outputs(x), peer.predict_proba(x))


def impurity(criterion, y):
    if criterion == "squared_error":
        return ((y - y.mean()) ** 2).sum()
    shares = np.unique(y, return_counts=True)[1] / len(y)
    by_name = {"gini": 1 - shares @ shares, "entropy": -shares @ np.log(shares), "misclassification": 1 - shares.max()}
    return len(y) * by_name[criterion]


def every_split(number, label):
    lacking = np.isnan(number)
    yield lacking
    for cut in np.unique(number[~lacking]):
        yield from (number <= cut, (number <= cut) | lacking)
    for size in range(1, 6):
        yield from (np.isin(label, group) for group in combinations(range(6), size))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("criterion", ["gini", "entropy", "misclassification", "squared_error"])
def test_no_split_beats_the_chosen_one(criterion, seed):
    rng = np.random.default_rng(seed)
    number, label = rng.integers(0, 9, 150).astype(float), rng.integers(0, 6, 150)
    signal = [number > 3, label % 2, label % 3][seed % 3] + rng.normal(0, 0.3, 150)
    number[rng.random(150) < 0.2] = np.nan
    y = signal if criterion == "squared_error" else np.clip(signal.round(), 0, 1 + seed // 4)
    rows = records(number=number, label=[[None, *"abcde"][code] for code in label], y=y)
    task = "regression" if criterion == "squared_error" else "classification"
    params = {"criterion": criterion, "max_depth": 1, "min_samples_leaf": 1, "size_rule": "minimum"}
    chosen = np.array([answer["rule"] == 1 for answer in answers(fit_rows(rows, task=task, params=params), rows)])

    def after(side):
        return sum(impurity(criterion, y[part]) for part in (side, ~side) if part.any())

    assert after(chosen) == pytest.approx(min(map(after, every_split(number, label))))


@pytest.mark.parametrize(
    "pair", [(0, 1e-7), (16777216, 16777217), (1767225600, 1767225630), (1.0, 1.0000000000000002), (-1e308, 1.7e308)]
)
def test_close_and_distant_numbers_are_told_apart(pair):
    rows = records(x=pair * 20, y=["a", "b"] * 20)
    assert predictions(fit_rows(rows), rows[:2]) == ["a", "b"]


@pytest.mark.parametrize(("pair", "text"), [((0.1, 0.7), "0.4"), ((1 / 3, 1), "0.666667"), ((1e6, 1e6 + 1), "1000000")])
def test_thresholds_are_short(pair, text):
    rules = list_rules(fit_rows(records(x=pair * 20, y=["a", "b"] * 20))).rules
    assert rules[0].conditions[0].text == f"x <= {text}"


def test_a_huge_offset_in_the_target_changes_no_split():
    rows = records(x=list(range(4)) * 20, y=[1e12 + step / 64 for step in range(4)] * 20)
    assert predictions(fit_rows(rows, params=UNPRUNED), rows[:4]) == [row["y"] for row in rows[:4]]


def test_a_constant_target_gives_exactly_that_value():
    model = fit_rows(records(x=list(range(30)), y=[0.1] * 30), features=["x"], params=UNPRUNED)
    assert (model.size.leaves, predictions(model, [{"x": 9}])) == (1, [0.1])


def test_a_hundred_labels_are_grouped_by_class():
    rows = [{"x": f"port{i % 100}", "y": "abc"[i % 100 * 7 % 3]} for i in range(2000)]
    model = fit_rows(rows)
    assert (model.size.leaves, predictions(model, rows[:100])) == (3, [row["y"] for row in rows[:100]])


def test_being_missing_can_be_the_split():
    rows = records(x=[1, 2, 3, None] * 20, y=["a", "a", "a", "b"] * 20)
    assert [rule.conditions[0].text for rule in list_rules(fit_rows(rows)).rules] == ["x is known", "x is missing"]


def test_missing_values_take_the_branch_that_suits_them_even_if_it_is_the_lighter():
    rows = records(x=[1, 2, 2, 2, None] * 20, y=list("baaab") * 20)
    model = fit_rows(rows)
    assert predictions(model, [{"x": None}]) == ["b"]
    assert list_rules(model).rules[0].conditions[0].text == "(x <= 1.5 or missing)"


def test_a_surrogate_stands_in_and_the_reason_says_so():
    rows = [{"x": i % 50, "twin": -(i % 50) - (i == 70), "y": "ab"[i % 50 > 20]} for i in range(200)]
    model = fit_rows(rows, params={"surrogates": 1})
    low, high, neither = answers(model, records(x=[None] * 3, twin=[-3, -40, None]))
    assert (low["prediction"], low["reason"]) == ("a", "x is missing and twin > -20.5")
    assert (high["prediction"], high["reason"]) == ("b", "x is missing and twin <= -20.5")
    assert (neither["prediction"], neither["reason"]) == ("b", "x is missing and twin is missing")


@pytest.mark.parametrize("params", [{}, {"cp": 0.002}, {"surrogates": 2}])
def test_training_rows_are_served_from_the_leaves_that_counted_them(params):
    rows = mixed_rows(800, seed=4, gaps=0.25)
    model = fit_mixed(rows, "score", params=params)
    served = np.bincount([answer["rule"] for answer in answers(model, rows)])[1:]
    assert served.tolist() == [rule.support for rule in list_rules(model).rules]


def test_a_weak_signal_in_a_rare_class_is_not_pruned_away():
    rng = np.random.default_rng(5)
    x = rng.integers(0, 100, 5000)
    rows = records(x=x, noise=rng.random(5000), y=rng.random(5000) < np.where(x >= 90, 0.12, 0.015))
    low, high = answers(fit_rows(rows), records(x=[10, 97], noise=[0.5, 0.5]))
    assert low["probabilities"]["true"] < 0.03 < 0.08 < high["probabilities"]["true"]


def test_noise_is_pruned_away():
    rng = np.random.default_rng(6)
    tables = (records(a=rng.random(300), b=rng.random(300), y=rng.random(300)) for _ in range(10))
    assert sum(fit_rows(rows).size.leaves == 1 for rows in tables) >= 9


def test_the_table_marks_the_smallest_tree_within_one_standard_error():
    model = fit_mixed(mixed_rows(600, seed=7), "score")
    table = model.details["pruning"]
    lowest = min(row["held_out_error"] for row in table)
    first = next(row for row in table if row["held_out_error"] <= lowest + row["standard_error"])
    assert (first["chosen"], first["leaves"]) == (True, model.size.leaves)


def held_out_errors(x, y, weights, folds, alphas, max_depth):
    """The held-out rows, and their (alphas, rows) squared errors under scikit-learn's pruned trees."""
    errors, limits = [], {"max_depth": max_depth, "min_samples_split": 20, "min_samples_leaf": 7}
    for train, test in folds:
        peers = [DecisionTreeRegressor(ccp_alpha=a, **limits).fit(x[train], y[train], weights[train]) for a in alphas]
        errors.append([(peer.predict(x[test]) - y[test]) ** 2 for peer in peers])
    return np.concatenate([fold.test for fold in folds]), np.hstack(errors)


@pytest.mark.parametrize("task", ["regression", "classification"])
@pytest.mark.parametrize("validation", [{}, {"group": "g"}, {"group": "g", "time": "t"}], ids=str)
def test_the_standard_error_counts_a_group_as_one_observation(validation, task):
    x, y, weights, columns = numeric_table(400, seed=4)
    groups, rng = np.arange(400) // 12, np.random.default_rng(4)
    y = 2 * x[:, 0] + y[:, 0] + rng.normal(size=34)[groups]
    y = y if task == "regression" else (y > 0).astype(float)
    rows = records(**columns, y=y, w=weights, g=groups, t=np.arange(400))
    request = {"task": task, "features": list(columns), "weight": "w", "validation": {"folds": 0} | validation}
    params = {"pruning_folds": 4, "max_depth": 3 if task == "regression" else 2}
    table = fit_rows(rows, params=params, **request).details["pruning"]

    folds = make_folds(check(from_records(rows), FitSpec(target="y", **request)), 4, seed=0)
    cps = np.array([row["cp"] for row in table]) * np.cov(y, aweights=weights, ddof=0)
    tested, errors = held_out_errors(x, y, weights, folds, [1e9, *np.sqrt(cps[:-1] * cps[1:])], params["max_depth"])
    shares, units = weights[tested] / weights[tested].sum(), groups[tested] if validation else tested
    means = errors @ shares
    influence = (errors - errors[means.argmin()] - (means - means.min())[:, None]) * shares
    totals = np.array([influence[:, units == unit].sum(axis=1) for unit in np.unique(units)])
    expected = np.sqrt(len(totals) * totals.var(axis=0, ddof=1 if validation else 0))
    assert len(table) >= 4
    assert [row["held_out_error"] for row in table] == pytest.approx(means / means[0])
    assert [row["standard_error"] for row in table] == pytest.approx(expected / means[0], abs=1e-7)
    assert [row["chosen"] for row in table].index(True) == np.flatnonzero(means <= means.min() + expected)[0]


def test_min_gain_is_a_share_of_the_roots_impurity():
    rows = records(x=list(range(4)) * 20, y=[0.5, 1.5, 10.5, 13.5] * 20)
    shares = {0.003: 4, 0.01: 3, 0.05: 2, 0.99: 1}  # The three splits gain 96%, 3.6% and 0.4%.
    assert {gain: fit_rows(rows, params={"min_gain": gain}).size.leaves for gain in shares} == shares


def test_a_tree_grown_by_several_threads_is_the_same_tree():
    rows = mixed_rows(2500, seed=8) * 20
    documents = set()
    for threads in (1, 3):
        with limit_threads(threads):
            documents.add(to_json(fit_mixed(rows, "grade", params={"cp": 0, "max_depth": 6})))
    assert len(documents) == 1


@pytest.mark.parametrize(
    ("params", "complaint"),
    [({"criterion": "gini"}, "does not suit this target"), ({"cp": 0.1, "size_rule": "minimum"}, "no effect")],
)
def test_settings_that_make_no_sense_are_refused(params, complaint):
    with pytest.raises(InputError, match=complaint):
        fit_mixed(mixed_rows(50, seed=9), "score", params=params)


@pytest.mark.parametrize("target", ["grade", "score"])
def test_sorting_for_each_tree_as_for_a_huge_table_gives_the_same_model(target, monkeypatch):
    rows = mixed_rows(600, seed=0)
    usual = to_json(fit_mixed(rows, target))
    monkeypatch.setattr("plaintree.learners.cart.CELLS_IN_PARALLEL", 0)
    assert to_json(fit_mixed(rows, target)) == usual
