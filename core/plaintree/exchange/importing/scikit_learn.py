"""Reads scikit-learn's fitted trees, forests and gradient boosting. Only the library imports this."""

from typing import Any

import numpy as np
from sklearn import ensemble, tree
from sklearn.dummy import DummyClassifier, DummyRegressor

from plaintree.arrays import Floats
from plaintree.exchange.importing.source import Output, Source, SourceTree, float32_boundary, unsupported

_TREES = (tree.DecisionTreeClassifier, tree.DecisionTreeRegressor)
_FORESTS = (
    ensemble.RandomForestClassifier,
    ensemble.RandomForestRegressor,
    ensemble.ExtraTreesClassifier,
    ensemble.ExtraTreesRegressor,
)
_BOOSTERS = (ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor)


def read_sklearn(estimator: Any) -> Source:
    kind = type(estimator).__name__
    if not isinstance(estimator, (*_TREES, *_FORESTS, *_BOOSTERS)):
        remedy = "Give a decision tree, a random forest, extra trees or GradientBoosting, without anything around it."
        raise unsupported("sklearn", f"it is a {kind}", remedy)
    if not hasattr(estimator, "tree_" if isinstance(estimator, _TREES) else "estimators_"):
        raise unsupported("sklearn", "it is not fitted")
    classes = getattr(estimator, "classes_", None)
    if classes is not None and getattr(estimator, "n_outputs_", 1) > 1:
        raise unsupported("sklearn", "it classifies several targets", "Fit a model for each.")
    output: Output = "number" if classes is None else "class_shares"
    if isinstance(estimator, _BOOSTERS):
        start, scale = _start(estimator), 2.0 if estimator.loss == "exponential" else 1.0
        output = "number" if classes is None else "log_odds" if len(start) == 1 else "class_scores"
        rate, start = scale * estimator.learning_rate, scale * start
        trees = [_tree(member.tree_, rate, k) for members in estimator.estimators_ for k, member in enumerate(members)]
    else:
        members = getattr(estimator, "estimators_", [estimator])
        trees = [_tree(member.tree_, 1 / len(members)) for member in members]
        start = np.zeros(trees[0].values.shape[1])
    names = getattr(estimator, "feature_names_in_", [f"x{index}" for index in range(estimator.n_features_in_)])
    labels = None if classes is None else classes.tolist()
    return Source("sklearn", list(names), trees, output, start, {"estimator": kind}, labels, float32=True)


def _start(booster: Any) -> Floats:
    """The score before the first tree, which scikit-learn does not publish: any row's, less what the trees add."""
    init = booster.init_
    if init != "zero" and not (isinstance(init, DummyClassifier | DummyRegressor) and booster.init is None):
        raise unsupported("sklearn", "it starts from a model of its own, in `init`")
    return np.asarray(booster._raw_predict_init(np.zeros((1, booster.n_features_in_), np.float32))[0], np.float64)


def _tree(nodes: Any, scale: float, output: int = 0) -> SourceTree:
    left, right, weight = nodes.children_left, nodes.children_right, nodes.weighted_n_node_samples
    error = weight * nodes.impurity
    return SourceTree(
        left,
        right,
        nodes.feature,
        float32_boundary(nodes.threshold, strict=False),
        nodes.missing_go_to_left > 0,
        error - error[left] - error[right],
        nodes.n_node_samples.astype(np.float64),
        weight,
        scale * nodes.value.reshape(nodes.node_count, -1),
        output,
    )
