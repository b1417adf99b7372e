"""Reads scikit-learn's fitted trees, forests and gradient boosting. Only the library imports this."""

from functools import partial
from typing import Any

import numpy as np
from sklearn import ensemble, tree

from plaintree.arrays import Ints
from plaintree.exchange.importing.source import Output, Source, SourceTree, float32_boundary, set_bits, unsupported
from plaintree.table.schema import Label

_TREES = (tree.DecisionTreeClassifier, tree.DecisionTreeRegressor)
_FORESTS = (
    ensemble.RandomForestClassifier,
    ensemble.RandomForestRegressor,
    ensemble.ExtraTreesClassifier,
    ensemble.ExtraTreesRegressor,
)
_BOOSTERS = (ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor)
_HISTOGRAM_BOOSTERS = (ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor)


def read_sklearn(estimator: Any) -> Source:
    kind = type(estimator).__name__
    if not isinstance(estimator, (*_TREES, *_FORESTS, *_BOOSTERS, *_HISTOGRAM_BOOSTERS)):
        remedy = "Give a decision tree, a random forest, extra trees or gradient boosting, without anything around it."
        raise unsupported("sklearn", f"it is a {kind}", remedy)
    if not hasattr(estimator, "n_features_in_"):
        raise unsupported("sklearn", "it is not fitted")
    if hasattr(estimator, "classes_") and getattr(estimator, "n_outputs_", 1) > 1:
        raise unsupported("sklearn", "it classifies several targets", "Fit a model for each.")
    names = list(getattr(estimator, "feature_names_in_", (f"x{index}" for index in range(estimator.n_features_in_))))
    classes = estimator.classes_.tolist() if hasattr(estimator, "classes_") else None
    source = partial(Source, "sklearn", names, params={"estimator": kind}, classes=classes)
    if isinstance(estimator, (*_TREES, *_FORESTS)):
        members = getattr(estimator, "estimators_", [estimator])
        trees = [_tree(member.tree_, 1 / len(members)) for member in members]
        start = np.zeros(trees[0].values.shape[1])
        return source(trees, "class_shares" if classes else "number", start, float32=True)
    if not isinstance(estimator.loss, str):
        raise unsupported("sklearn", "it has a loss of its own")
    output: Output = "logarithm" if estimator.loss in ("poisson", "gamma") else "number"
    output = output if classes is None else "log_odds" if len(classes) == 2 else "class_scores"
    # scikit-learn publishes neither a booster's score before its first tree, nor the trees of the histogram kind.
    if isinstance(estimator, _HISTOGRAM_BOOSTERS):
        columns, categories = _encoding(estimator)
        trees = [_histogram_tree(member, columns, k) for own in estimator._predictors for k, member in enumerate(own)]
        return source(trees, output, estimator._baseline_prediction.ravel(), categories=categories)
    if estimator.init not in (None, "zero"):
        raise unsupported("sklearn", "it starts from a model of its own, in `init`")
    scale, start = 2 if estimator.loss == "exponential" else 1, estimator._raw_predict_init(np.zeros((1, len(names))))
    rate = scale * estimator.learning_rate
    trees = [_tree(member.tree_, rate, k) for own in estimator.estimators_ for k, member in enumerate(own)]
    return source(trees, output, scale * start.ravel(), float32=True)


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


def _encoding(booster: Any) -> tuple[Ints, dict[int, list[Label]]]:
    """The column behind each of the trees' features, which have the categorical ones first, and the labels of those."""
    if booster.is_categorical_ is None:
        return np.arange(booster.n_features_in_), {}
    columns = np.argsort(~booster.is_categorical_, kind="stable")
    encoded = zip(columns.tolist(), booster._preprocessor.named_transformers_["encoder"].categories_, strict=False)
    return columns, {column: [label for label in own.tolist() if label == label] for column, own in encoded}


def _histogram_tree(predictor: Any, columns: Ints, output: int) -> SourceTree:
    nodes, rows = predictor.nodes, predictor.nodes["count"].astype(np.float64)
    bitsets = predictor.raw_left_cat_bitsets
    return SourceTree(
        np.where(nodes["is_leaf"], -1, nodes["left"].astype(np.int64)),
        nodes["right"].astype(np.int64),
        columns[nodes["feature_idx"]],
        nodes["num_threshold"],
        nodes["missing_go_to_left"] > 0,
        nodes["gain"],
        rows,
        rows,
        nodes["value"][:, None],
        output,
        {at: set_bits(bitsets[nodes["bitset_idx"][at]]) for at in np.flatnonzero(nodes["is_categorical"]).tolist()},
    )
