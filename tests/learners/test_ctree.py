"""Conditional inference trees, beyond their agreement with party."""

import numpy as np
import pytest
from scipy import stats

from plaintree.errors import InputError
from plaintree.explain.rules import list_nodes
from plaintree.learners.common.rounding import ObservedThresholds
from tests.support import fit_mixed, fit_rows, mixed_rows, predictions, records


def root(rows, **fields):
    return list_nodes(fit_rows(rows, algorithm="ctree", **fields)).nodes[0]


def noise(seed, count=200):
    rng = np.random.default_rng(seed)
    return records(
        binary=rng.choice(["a", "b"], count),
        many=rng.choice(list("abcdefghijkl"), count),
        number=rng.normal(size=count),
        y=rng.normal(size=count),
    )


def test_on_noise_it_favours_no_kind_of_feature_and_mostly_does_not_split():
    tables = [noise(seed) for seed in range(150)]
    forced = [root(rows, params={"mincriterion": 0, "max_depth": 1}) for rows in tables]
    chosen = [node.features[0] for node in forced]
    assert stats.chisquare([chosen.count(name) for name in ("binary", "many", "number")]).pvalue > 0.05
    assert np.mean([bool(root(rows).children) for rows in tables]) < 0.1
    greedy = [fit_rows(rows, params={"cp": 0, "max_depth": 1}).used_columns for rows in tables[:40]]
    assert greedy.count(["many"]) > 5 * greedy.count(["binary"])


def test_the_statistic_of_two_categories_is_pearsons_chi_squared():
    counts = np.array([[30, 10, 12], [8, 25, 14]])
    rows = [{"x": "ab"[i], "y": "pqr"[k]} for (i, k), count in np.ndenumerate(counts) for _ in range(count)]
    expected = stats.chi2_contingency(counts).statistic * (len(rows) - 1) / len(rows)
    assert root(rows).statistics == pytest.approx({"statistic": expected, "p_value": stats.chi2.sf(expected, 2)})


def test_monte_carlo_p_values_approach_the_exact_test():
    counts = np.array([[11, 4], [4, 11]])
    rows = [{"x": "ab"[i], "y": "pq"[k]} for (i, k), count in np.ndenumerate(counts) for _ in range(count)]
    drawn = root(rows, params={"p_values": "monte_carlo"}).statistics["p_value"]
    assert drawn == pytest.approx(stats.fisher_exact(counts).pvalue, abs=0.005)
    assert root(rows).statistics["p_value"] < drawn / 2


@pytest.mark.parametrize(
    ("params", "weight", "cause"),
    [
        ({"permutations": 99}, 1, "no effect"),
        ({"p_values": "monte_carlo", "permutations": 9}, 1, "Draw more"),
        ({"p_values": "monte_carlo"}, 1.5, "whole weights"),
        ({"p_values": "monte_carlo"}, 10**6, "at most"),
    ],
)
def test_permutations_that_cannot_work_are_refused(params, weight, cause):
    with pytest.raises(InputError, match=cause):
        root([row | {"w": weight} for row in noise(0)], params=params, weight="w")


@pytest.mark.parametrize("learner", ["ctree", "id3", "c45", "c50", "cart"])
def test_weights_that_add_up_to_few_rows_are_pointed_out_where_they_count_as_rows(learner):
    rows = [row | {"w": 0.01, "y": row["y"] > 0} for row in noise(0)]
    for fields in ({"algorithm": learner}, {"algorithm": "forest", "params": {"base_learner": learner, "n_trees": 2}}):
        codes = [warning.code for warning in fit_rows(rows, weight="w", **fields).warnings]
        assert codes.count("light_weights") == (learner not in ("c50", "cart"))


def test_each_of_several_flags_gets_its_own_split():
    rows = records(a=[0, 1] * 40, b=[0, 0, 1, 1] * 20, p=[False, True] * 40, q=[False, False, True, True] * 20)
    model = fit_rows(rows, ["p", "q"], algorithm="ctree")
    assert predictions(model, rows) == [{"p": row["p"], "q": row["q"]} for row in rows]


@pytest.mark.parametrize("member", ["ctree", "id3", "c45", "c50"])
def test_in_a_forest_each_node_draws_its_features(member):
    params = {"base_learner": member, "n_trees": 20, "features_per_split": 1}
    model, new = fit_mixed(mixed_rows(300, 1), "late", algorithm="forest", params=params), mixed_rows(200, 2)
    assert len({int(tree.named_features[0]) for tree in model.trees if len(tree.nodes) > 1}) >= 4
    assert np.mean(np.equal(predictions(model, new), [row["late"] for row in new])) > 0.72


def test_a_threshold_in_a_huge_unit_is_rounded_like_any_other():
    values = np.array([[9.700000000000001e28], [9.8e28]])
    assert ObservedThresholds(values).at_or_below(0, 9.75e28) == 9.70001e28
