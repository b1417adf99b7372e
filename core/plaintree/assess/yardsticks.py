"""scikit-learn's standard models, as something to measure a tree against. They are never stored or served."""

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

MOST_LABELS = 50
NEIGHBOURS, MOST_ROWS_FOR_NEIGHBOURS = 15, 20_000
COMPONENTS = 5


def yardstick_outputs(name: str, train: Dataset, x: Floats) -> Floats:
    """What the named model, fitted to `train`, gives for `x`, in the form of a model's outputs."""
    encoder, kind = _encoder(train), train.schema.target.kind
    known, new, truth = encoder.fit_transform(train.x), encoder.transform(x).clip(-1e6, 1e6), train.outputs()
    varying, average = np.ptp(known, axis=0) > 0, np.tile(average_outputs(train), (len(x), 1))
    if not varying.any() or not np.ptp(truth, axis=0).any():
        return average
    known, new, weights = known[:, varying], new[:, varying], train.weights / train.weights.mean()
    if kind != "numbers" and name in ("linear", "naive_bayes"):
        count = truth.shape[1] if kind == "classes" else 2
        each = [_probabilities(name, known, labels.astype(int), weights, new, count) for labels in train.y.T]
        return each[0] if kind == "classes" else np.column_stack([of[:, 1] for of in each])
    if name == "linear":
        fitted = Ridge().fit(known, truth, weights)
    elif name == "nearest_neighbours":
        rows = np.random.default_rng(0).permutation(len(known))[:MOST_ROWS_FOR_NEIGHBOURS]
        fitted = KNeighborsRegressor(min(NEIGHBOURS, len(rows))).fit(known[rows], truth[rows])
    elif not (fitted := _partial_least_squares(known, truth)):
        return average
    outputs: Floats = fitted.predict(new).reshape(len(x), -1)
    if kind == "numbers":
        return outputs
    outputs = outputs.clip(0, 1)
    return outputs / outputs.sum(axis=1, keepdims=True) if kind == "classes" else outputs


def _encoder(train: Dataset) -> Any:
    is_label = np.array([feature.kind == "category" for feature in train.schema.features])
    labels = OneHotEncoder(handle_unknown="ignore", max_categories=MOST_LABELS, sparse_output=False)
    filled = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
    numbers = make_pipeline(MaxAbsScaler(), filled, StandardScaler())  # The first keeps squares from overflowing.
    return make_column_transformer((labels, is_label), (numbers, ~is_label))


def _partial_least_squares(known: Floats, truth: Floats) -> Any:
    """With as many components as find anything left to explain, which may be none."""
    for count in range(min(COMPONENTS, np.linalg.matrix_rank(np.atleast_2d(np.cov(known.T)))), 0, -1):
        with suppress(FloatingPointError), np.errstate(invalid="raise", divide="raise"):
            return PLSRegression(count, scale=False).fit(known, truth)
    return None


def _probabilities(name: str, known: Floats, labels: Any, weights: Floats, new: Floats, count: int) -> Floats:
    probabilities, present = np.zeros((len(new), count)), np.unique(labels)
    # Without the smoothing, a label that one class never had would rule that class out.
    model = LogisticRegression(max_iter=1000) if name == "linear" else GaussianNB(var_smoothing=0.01)
    probabilities[:, present] = model.fit(known, labels, weights).predict_proba(new) if len(present) > 1 else 1
    return probabilities
