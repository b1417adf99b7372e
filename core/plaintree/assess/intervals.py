"""Prediction intervals from held-out residuals, by region as in Mondrian conformal prediction, and their coverage."""

from dataclasses import replace

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.assess.estimates import weighted_share
from plaintree.learners.cart import CART, CartSettings
from plaintree.learners.common.base import Run
from plaintree.model.assessment import Coverage
from plaintree.model.uncertainty import LOGITS, Uncertainty, with_outputs, with_tails
from plaintree.parallel import limit_threads
from plaintree.table.dataset import Dataset

LEVELS = (0.5, 0.8, 0.9, 0.95)
MIN_RESIDUALS = 10
MIN_REGION_ROWS, MAX_REGIONS = 80, 48
MAX_SAMPLE_ROWS = 30_000
CHUNK_ROWS = 50_000


def learn_uncertainty(dataset: Dataset, rows: Ints, predictions: Floats) -> Uncertainty | None:
    """Fit the residual tree, from out-of-sample `predictions` for these rows.

    Its leaves are the regions. It is grown on the ranks of the absolute residuals, so outliers cannot dominate it.
    """
    if len(rows) < MIN_RESIDUALS:
        return None
    residuals, weights = dataset.y[rows, 0] - predictions, dataset.weights[rows]
    sample = np.sort(np.random.default_rng(0).permutation(len(rows))[:MAX_SAMPLE_ROWS])
    sizes, subset = np.abs(residuals[sample] - np.median(residuals)), dataset.subset(rows[sample])
    subset = replace(
        subset,
        schema=with_outputs(dataset.schema, 1, 1),
        x=np.asfortranarray(np.column_stack([subset.x, predictions[sample]])),
        y=(np.searchsorted(np.sort(sizes), sizes) / len(sizes))[:, None],
        monotone=None,
    )
    # No splits on dates: every future row would fall into the region of the last few training days.
    # A month's residuals would bring back what `calendar_trends` keeps out of the prediction.
    dates = [index for index, feature in enumerate(dataset.schema.features) if feature.kind == "date"]
    subset.x[:, [*dates, *dataset.unproven]] = 0
    settings = CartSettings(
        min_samples_leaf=max(MIN_REGION_ROWS, len(sample) // (3 * MAX_REGIONS)),
        max_leaves=MAX_REGIONS,
        size_rule="minimum",
        pruning_folds=4,
    )
    with limit_threads(1):  # The trees are too small to repay starting threads.
        tree = CART.train(subset, settings, Run(reporting=False)).only_tree
    leaves, values = np.empty(len(rows), np.int64), np.zeros((len(tree.nodes), len(LOGITS)))
    for chunk in _chunks(len(rows)):
        leaves[chunk] = tree.leaves(np.column_stack([dataset.x[rows[chunk]], predictions[chunk]]))
    for leaf in np.flatnonzero(tree.is_leaf):
        values[leaf] = _quantiles(residuals[leaves == leaf], weights[leaves == leaf])
    arrays = tree.arrays._replace(values=values, coefficients=np.empty((0, len(LOGITS))))
    logits = np.tile(LOGITS, (len(values), 1))
    return Uncertainty(replace(tree, arrays=arrays, statistics={}), logits, bool(dataset.y.min() >= 0))


def coverage(uncertainty: Uncertainty, dataset: Dataset, predictions: Floats) -> list[Coverage]:
    """Coverage on rows that neither the model nor its uncertainty has seen."""
    return _coverage(dataset, _bounds(uncertainty, dataset.x, predictions))


def coverage_across_folds(dataset: Dataset, rows: Ints, fold_ids: Ints, predictions: Floats) -> list[Coverage]:
    """Each fold's intervals come from the residuals of the other folds or, in time, of the earlier ones."""
    tested, bounds = [], []
    for fold in range(fold_ids.max() + 1):
        in_fold, usable = fold_ids == fold, fold_ids != fold
        if dataset.times is not None:
            usable = dataset.times[rows] < dataset.times[rows[in_fold]].min() - dataset.gap
        if uncertainty := learn_uncertainty(dataset, rows[usable], predictions[usable]):
            tested.append(rows[in_fold])
            bounds.append(_bounds(uncertainty, dataset.x[rows[in_fold]], predictions[in_fold]))
    if not tested:
        return []
    return _coverage(dataset.subset(np.concatenate(tested), features=False), np.concatenate(bounds, axis=2))


def _quantiles(residuals: Floats, weights: Floats) -> Floats:
    """Quantiles at LOGITS. The i-th of n residuals has level i / (n + 1), the chance that a new one is below it."""
    order = np.argsort(residuals)
    weights = weights[order] / weights.mean()
    levels = (weights.cumsum() - weights / 2 + 0.5) / (len(weights) + 1)
    return np.maximum.accumulate(np.interp(LOGITS, *with_tails(np.log(levels / (1 - levels)), residuals[order])))


def _chunks(count: int) -> list[slice]:
    return [slice(start, start + CHUNK_ROWS) for start in range(0, count, CHUNK_ROWS)]


def _bounds(uncertainty: Uncertainty, x: Floats, predictions: Floats) -> Floats:
    """(levels, low and high, rows)"""
    chunks = (uncertainty.distributions(x[chunk], predictions[chunk]) for chunk in _chunks(len(x)))
    ends = [(1 + side * level) / 2 for level in LEVELS for side in (-1, 1)]
    return np.concatenate([chunk.quantiles(ends) for chunk in chunks]).T.reshape(len(LEVELS), 2, -1)


def _coverage(truth: Dataset, bounds: Floats) -> list[Coverage]:
    actual = truth.y[:, 0]
    return [
        Coverage(
            level=level,
            covered=weighted_share((low <= actual) & (actual <= high), truth.weights).estimate(truth.groups),
            mean_width=np.average(high - low, weights=truth.weights),
        )
        for level, (low, high) in zip(LEVELS, bounds, strict=True)
    ]
