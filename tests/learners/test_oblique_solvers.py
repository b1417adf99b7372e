"""The node solvers against scikit-learn and SciPy on the same problems."""

import numpy as np
import pytest
from scipy.cluster.hierarchy import linkage
from scipy.stats import spearmanr
from sklearn.cluster import KMeans
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.svm import SVC

from plaintree.learners.oblique.butia import centroid_linkage, kmeans_1d
from plaintree.learners.oblique.co2 import optimise_plane
from plaintree.learners.oblique.design_matrix import PARTIAL, PEARSON, SPEARMAN, select_variables
from plaintree.learners.oblique.odt import projection_pursuit
from plaintree.learners.oblique.solvers import HINGE, LOGISTIC, fit_hyperplane, sort_entries


def standardised(values):
    return (values - values.mean(axis=-1, keepdims=True)) / values.std(axis=-1, ddof=1, keepdims=True)


def problem(n, k, noise, seed=0):
    """Correlated variables in rows, and a response."""
    rng = np.random.default_rng(seed)
    x = standardised(rng.normal(size=(k, n)) + rng.normal(size=n))
    return x, standardised(rng.normal(size=k) @ x + rng.normal(0, noise, n))


def separate(x, y, cost, loss):
    signs, plane = np.where(y > np.median(y), 1.0, -1.0), np.zeros(len(x) + 1)
    fit_hyperplane(x, np.arange(len(x)), signs, cost * np.abs(y), loss, 1e-7, plane)
    return signs, plane


PROBLEMS = [(8, 2, 1.0, 1.0), (60, 1, 0.5, 1.0), (300, 2, 1.0, 1.0), (300, 2, 0.0, 10.0), (400, 8, 2.0, 0.1)]


@pytest.mark.parametrize(("n", "k", "noise", "cost"), PROBLEMS)
def test_the_svm_is_libsvms(n, k, noise, cost):
    x, y = problem(n, k, noise)
    signs, plane = separate(x, y, cost, HINGE)
    peer = SVC(kernel="linear", C=cost, tol=1e-9).fit(x.T, signs, sample_weight=np.abs(y))
    assert plane == pytest.approx([*peer.coef_[0], *peer.intercept_], abs=1e-3)


@pytest.mark.parametrize(("n", "k", "noise", "cost"), PROBLEMS)
def test_the_logistic_regression_is_scikit_learns(n, k, noise, cost):
    x, y = problem(n, k, noise)
    signs, plane = separate(x, y, cost, LOGISTIC)
    peer = LogisticRegression(C=cost, solver="newton-cholesky", tol=1e-12).fit(x.T, signs, sample_weight=np.abs(y))
    assert plane == pytest.approx([*peer.coef_[0], *peer.intercept_], abs=1e-5)


def chosen(x, y, measure):
    variables = np.empty(3, np.int64)
    assert select_variables(x, y, np.ones(len(y)), x @ y / (len(y) - 1), measure, variables, 0) == 3
    return variables.tolist()


@pytest.mark.parametrize("seed", range(4))
def test_features_are_chosen_by_the_named_correlation(seed):
    x, y = problem(80, 9, 1.0, seed)
    x = standardised(np.exp(x).round(1))
    assert chosen(x, y, PEARSON) == np.argsort(-np.abs(np.corrcoef(x, y)[-1, :-1]))[:3].tolist()
    assert chosen(x, y, SPEARMAN) == np.argsort([-abs(spearmanr(values, y).statistic) for values in x])[:3].tolist()
    forward = []
    for _ in range(3):
        fits = [LinearRegression().fit(x[[*forward, j]].T, y).score(x[[*forward, j]].T, y) for j in range(9)]
        forward.append(int(np.argmax(fits)))
    assert chosen(x, y, PARTIAL) == forward


@pytest.mark.parametrize("n", [1, 40, 3000])
def test_sorting_is_stable_and_ties_share_a_key(n):
    values, entries = np.random.default_rng(n).normal(size=n).round(2), np.empty(n, np.int64)
    sort_entries(values, entries, np.empty(n, np.int64))
    assert (entries & 0xFFFFFFFF).tolist() == np.argsort(values, kind="stable").tolist()
    assert len(set(entries >> 32)) == len(set(values))


def cosine(one, other):
    return abs(one @ other) / np.linalg.norm(one) / np.linalg.norm(other)


def test_projection_pursuit_finds_a_curved_ridge_that_least_squares_misses():
    x, truth, plane = np.random.default_rng(0).normal(size=(4, 300)), np.array([0.6, -0.8, 0, 0]), np.zeros(5)
    y = (truth @ x) ** 2 + 0.3 * truth @ x
    projection_pursuit(x, np.arange(4), np.ones(300), standardised(y), plane)
    assert cosine(plane[:4], truth) > 0.999 > 0.98 > cosine(LinearRegression().fit(x.T, y).coef_, truth)


def test_co2_turns_an_axis_towards_the_step_within_its_bound():
    x, plane = np.random.default_rng(0).normal(size=(3, 1000)), np.array([1.0, 0, 0, 0])
    optimise_plane(x, np.arange(3), np.ones(1000), np.sign(x[0] + x[1]), 4.0, 10, plane)
    assert cosine(plane[:3], np.array([1, 1, 0])) > 0.99
    assert plane @ plane <= 4 + 1e-9


def test_butias_clusters_are_a_fixed_point_of_k_means():
    rng = np.random.default_rng(0)
    y, weights = np.sort(rng.lognormal(size=300)), rng.uniform(1, 3, 300)
    clusters = kmeans_1d(y, weights, 6)
    centres = np.bincount(clusters, weights * y) / np.bincount(clusters, weights)
    assert (KMeans(6, init=centres[:, None]).fit_predict(y[:, None], sample_weight=weights) == clusters).all()


def test_butia_joins_as_centroid_linkage_does():
    points = np.random.default_rng(0).normal(size=(12, 3))
    joins = centroid_linkage(points, np.ones(12))[12:]
    assert np.sort(joins).tolist() == linkage(points, "centroid")[:, :2].tolist()
