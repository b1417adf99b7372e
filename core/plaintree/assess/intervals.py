"""Learning where a model errs by how much, and measuring how often its intervals hold."""

from dataclasses import replace

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.assess.estimates import share_of
from plaintree.learners.cart import CART, CartSettings
from plaintree.learners.common.base import Run
from plaintree.model.assessment import Coverage
from plaintree.model.uncertainty import LOGITS, Uncertainty, region_schema, with_tails
from plaintree.parallel import limit_threads
from plaintree.table.dataset import Dataset

LEVELS = (0.5, 0.8, 0.9, 0.95)
FEWEST_RESIDUALS = 10
FEWEST_IN_REGION, MOST_REGIONS = 80, 48
ROWS_TO_FIND_REGIONS = 30_000
ROWS_AT_ONCE = 50_000


def learn_uncertainty(dataset: Dataset, rows: Ints, predictions: Floats) -> Uncertainty | None:
    """From out-of-sample `predictions` for these rows.

    Regions are grown on the rank of the error's size, so that a few huge errors cannot claim them.
    """
    if len(rows) < FEWEST_RESIDUALS:
        return None
    residuals, weights = dataset.y[rows, 0] - predictions, dataset.weights[rows]
    sample = np.sort(np.random.default_rng(0).permutation(len(rows))[:ROWS_TO_FIND_REGIONS])
    sizes, part = np.abs(residuals[sample] - np.median(residuals)), dataset.subset(rows[sample])
    part = replace(
        part,
        schema=region_schema(dataset.schema, 1),
        x=np.asfortranarray(np.column_stack([part.x, predictions[sample]])),
        y=(np.searchsorted(np.sort(sizes), sizes) / len(sizes))[:, None],
    )
    # Every later row has a date beyond the last, and would take the errors of the last few days for its own.
    part.x[:, [index for index, feature in enumerate(dataset.schema.features) if feature.kind == "date"]] = 0
    settings = CartSettings(
        min_samples_leaf=max(FEWEST_IN_REGION, len(sample) // (3 * MOST_REGIONS)),
        max_leaves=MOST_REGIONS,
        size_rule="minimum",
        pruning_folds=4,
    )
    with limit_threads(1):  # The trees are too small to repay starting threads.
        tree = CART.train(part, settings, Run(reporting=False)).only_tree
    leaves, values = np.empty(len(rows), np.int64), np.zeros((len(tree.nodes), len(LOGITS)))
    for chunk in _chunks(len(rows)):
        leaves[chunk] = tree.leaves(np.column_stack([dataset.x[rows[chunk]], predictions[chunk]]))
    for leaf in np.flatnonzero(tree.is_leaf):
        values[leaf] = _quantiles(residuals[leaves == leaf], weights[leaves == leaf])
    parts = tree.arrays._replace(values=values, coefficients=np.empty((0, len(LOGITS))))
    return Uncertainty(replace(tree, arrays=parts, statistics={}), bool(dataset.y.min() >= 0))


def coverage(uncertainty: Uncertainty, dataset: Dataset, predictions: Floats) -> list[Coverage]:
    """On rows that neither the model nor its uncertainty has seen."""
    return _coverage(dataset, _bounds(uncertainty, dataset.x, predictions))


def coverage_across_folds(dataset: Dataset, rows: Ints, fold_of: Ints, predictions: Floats) -> list[Coverage]:
    """Each fold's intervals come from the residuals of the other folds or, in time, of the earlier ones."""
    tested, bounds = [], []
    for fold in range(fold_of.max() + 1):
        own, known = fold_of == fold, fold_of != fold
        if dataset.times is not None:
            known = dataset.times[rows] < dataset.times[rows[own]].min() - dataset.gap
        if uncertainty := learn_uncertainty(dataset, rows[known], predictions[known]):
            tested.append(rows[own])
            bounds.append(_bounds(uncertainty, dataset.x[rows[own]], predictions[own]))
    if not tested:
        return []
    return _coverage(dataset.subset(np.concatenate(tested), features=False), np.concatenate(bounds, axis=2))


def _quantiles(residuals: Floats, weights: Floats) -> Floats:
    """The i-th of n residuals stands at level i / (n + 1), where a new one falls below it just that often."""
    order = np.argsort(residuals)
    weights = weights[order] / weights.mean()
    levels = (weights.cumsum() - weights / 2 + 0.5) / (len(weights) + 1)
    return np.maximum.accumulate(np.interp(LOGITS, *with_tails(np.log(levels / (1 - levels)), residuals[order])))


def _chunks(count: int) -> list[slice]:
    return [slice(start, start + ROWS_AT_ONCE) for start in range(0, count, ROWS_AT_ONCE)]


def _bounds(uncertainty: Uncertainty, x: Floats, predictions: Floats) -> Floats:
    """(levels, low and high, rows)"""
    each = (uncertainty.distributions(x[chunk], predictions[chunk]) for chunk in _chunks(len(x)))
    return np.concatenate([[of.interval(level) for level in LEVELS] for of in each], axis=2)


def _coverage(truth: Dataset, bounds: Floats) -> list[Coverage]:
    actual = truth.y[:, 0]
    return [
        Coverage(
            level=level,
            covered=share_of((low <= actual) & (actual <= high), truth.weights).estimate(truth.groups),
            mean_width=np.average(high - low, weights=truth.weights),
        )
        for level, (low, high) in zip(LEVELS, bounds, strict=True)
    ]
