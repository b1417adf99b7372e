"""scikit-learn's standard models, as baselines for a comparison. They are never stored or served."""

from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.compose import make_column_transformer
from sklearn.cross_decomposition import PLSRegression
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, OneHotEncoder, StandardScaler

from plaintree.arrays import Floats
from plaintree.resampling.losses import average_outputs
from plaintree.table.dataset import Dataset

MAX_LABELS = 50
NEIGHBOURS, MAX_NEIGHBOUR_ROWS = 15, 20_000
COMPONENTS = 5


def baseline_outputs(name: str, train: Dataset, x: Floats) -> Floats:
    """Fit the named model to `train`, and return its predictions for `x` in the form of `Model.outputs`."""
    encoder, kind = _encoder(train), train.schema.target.kind
    x_train, x_test, truth = encoder.fit_transform(train.x), encoder.transform(x).clip(-1e6, 1e6), train.outputs()
    varying, average = np.ptp(x_train, axis=0) > 0, np.tile(average_outputs(train), (len(x), 1))
    if not varying.any() or not np.ptp(truth, axis=0).any():
        return average
    x_train, x_test, weights = x_train[:, varying], x_test[:, varying], train.weights / train.weights.mean()
    if kind != "numbers" and name in ("linear", "naive_bayes"):
        count = truth.shape[1] if kind == "classes" else 2
        per_target = [_probabilities(name, x_train, labels.astype(int), weights, x_test, count) for labels in train.y.T]
        return per_target[0] if kind == "classes" else np.column_stack([shares[:, 1] for shares in per_target])
    if name == "linear":
        fitted = Ridge().fit(x_train, truth, weights)
    elif name == "nearest_neighbours":
        rows = np.random.default_rng(0).permutation(len(x_train))[:MAX_NEIGHBOUR_ROWS]
        fitted = KNeighborsRegressor(min(NEIGHBOURS, len(rows))).fit(x_train[rows], truth[rows])
    elif not (fitted := _partial_least_squares(x_train, truth)):
        return average
    outputs: Floats = fitted.predict(x_test).reshape(len(x), -1)
    if kind == "numbers":
        return outputs
    outputs = outputs.clip(0, 1)
    return outputs / outputs.sum(axis=1, keepdims=True) if kind == "classes" else outputs


def _encoder(train: Dataset) -> Any:
    is_label = np.array([feature.kind == "category" for feature in train.schema.features])
    labels = OneHotEncoder(handle_unknown="ignore", max_categories=MAX_LABELS, sparse_output=False)
    filled = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
    numbers = make_pipeline(MaxAbsScaler(), filled, StandardScaler())  # The first keeps squares from overflowing.
    return make_column_transformer((labels, is_label), (numbers, ~is_label))


def _partial_least_squares(x_train: Floats, truth: Floats) -> Any:
    """Fit with as many components as the data supports, or return None if it supports none."""
    for count in range(min(COMPONENTS, np.linalg.matrix_rank(np.atleast_2d(np.cov(x_train.T)))), 0, -1):
        with suppress(FloatingPointError), np.errstate(invalid="raise", divide="raise"):
            return PLSRegression(count, scale=False).fit(x_train, truth)
    return None


def _probabilities(name: str, x_train: Floats, labels: Any, weights: Floats, x_test: Floats, count: int) -> Floats:
    probabilities, present = np.zeros((len(x_test), count)), np.unique(labels)
    # Without the smoothing, a label that one class never had would rule that class out.
    model = LogisticRegression(max_iter=1000) if name == "linear" else GaussianNB(var_smoothing=0.01)
    probabilities[:, present] = model.fit(x_train, labels, weights).predict_proba(x_test) if len(present) > 1 else 1
    return probabilities
