"""Learn a predictive distribution: divide the rows into regions, and give each the quantiles of held-out rows."""

import math
from dataclasses import replace

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.assess.metrics import MIN_SUMMARY_ROWS
from plaintree.learners.cart import CART, CartSettings
from plaintree.learners.common.base import Run
from plaintree.learners.common.greedy.grower import Grower
from plaintree.learners.common.greedy.state import GrowthParams
from plaintree.learners.common.objective import Objective
from plaintree.learners.ensemble.boosting import BoostingSettings, fit_boosting
from plaintree.model.model import Model
from plaintree.model.tree import Tree
from plaintree.model.uncertainty import LOGITS, Uncertainty, with_outputs, with_tails
from plaintree.parallel import in_threads, limit_threads
from plaintree.resampling.folds import interleaved_folds
from plaintree.table.dataset import Dataset
from plaintree.table.schema import Schema

MIN_RESIDUALS = 10
MIN_REGION_ROWS, MAX_REGIONS = 80, 48
MAX_SAMPLE_ROWS = 30_000
CHUNK_ROWS = 50_000

RANK_STRETCHES = (0.01, 0.35, 0.7, 0.98)
"""A row has a score for each stretch of the target's ranks between these: how far into it the row should come."""
SCORER_FOLDS, MIN_SCORED_ROWS, MIN_LABEL_ROWS = 6, 200, 100
SCORER = BoostingSettings(
    n_trees=20, learning_rate=0.25, max_depth=5, min_samples_leaf=60, subsample=0.8, l2=5, early_stopping=False
)
SCORE_REGIONS, NEIGHBOUR_POWER = 64, 0.68
"""Of n rows or groups, a region takes the n ** NEIGHBOUR_POWER whose scores are nearest: 660 of 14,000."""
RECENT_WEIGHT, RECENT_SHARE, RECENT_ROWS = 3, 0.1, 8000
"""Delays persist, so the latest rows count more. Fewer rows than this cannot afford the added noise."""

KNOTS, MAX_SPIKES, SPIKE_SHARE = 56, 16, 0.03
"""An even count puts no knot at the median, which would be one row's target."""


def residual_regions(dataset: Dataset, rows: Ints, predictions: Floats) -> Uncertainty | None:
    """Regions by the size of the errors of out-of-sample `predictions`, as in Mondrian conformal prediction.

    The tree is grown on the ranks of the absolute residuals, so outliers cannot dominate it.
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
    subset.x[:, calendar_features(dataset)] = 0
    settings = CartSettings(
        min_samples_leaf=max(MIN_REGION_ROWS, len(sample) // (3 * MAX_REGIONS)),
        max_leaves=MAX_REGIONS,
        size_rule="minimum",
        pruning_folds=4,
    )
    with limit_threads(1):  # The trees are too small to repay starting threads.
        tree = CART.train(subset, settings, Run(reporting=False)).only_tree
    leaves = np.empty(len(rows), np.int64)
    for chunk in chunks(len(rows)):
        leaves[chunk] = tree.leaves(np.column_stack([dataset.x[rows[chunk]], predictions[chunk]]))
    members = [np.flatnonzero(leaves == leaf) for leaf in np.flatnonzero(tree.is_leaf)]
    return Uncertainty(*_with_quantiles(tree, members, residuals, weights), bool(dataset.y.min() >= 0))


def score_regions(dataset: Dataset, unused: list[int]) -> Uncertainty:
    """Regions of rows whose targets are expected to be alike, with the quantiles of the targets themselves.

    Each fold is scored by trees that did not see it. A new row gets the mean of the folds' trees.
    """
    never_negative, dataset = bool(dataset.y.min() >= 0), dataset.sample(MAX_SAMPLE_ROWS)
    units = dataset.n_rows if dataset.groups is None else len(np.unique(dataset.groups))
    if dataset.times is not None:
        most = RECENT_WEIGHT * min(1, dataset.n_rows / RECENT_ROWS) ** 2
        extra = most * np.exp((_ranks(dataset.times) - 1) / RECENT_SHARE)
        dataset = replace(dataset, weights=dataset.weights * (1 + extra))
    progress = _ranks(dataset.y[:, 0])[:, None].clip(RANK_STRETCHES[:-1], RANK_STRETCHES[1:])
    scorers, scores = _cross_fitted_scores(dataset, progress, unused)
    schema = Schema.numeric([*map(str, range(scores.shape[1]))], with_outputs(dataset.schema, scores.shape[1]).target)
    grower = Grower(Dataset(schema, np.asfortranarray(scores), scores, dataset.weights))
    grown = grower.grow(Objective(scores, dataset.weights), GrowthParams(12, 2, 25)).limit_leaves(SCORE_REGIONS).tree
    count = max(MIN_REGION_ROWS, round(dataset.n_rows * units ** (NEIGHBOUR_POWER - 1))) if scorers else dataset.n_rows
    distances = (((scores - centre) ** 2).sum(axis=1) for centre in grown.values[grown.is_leaf])
    # Rows that differ by less than two standard errors of a mean of so many can only help.
    noise = 4 * (progress.var(axis=0) - scores.var(axis=0)).sum() / (count * units / dataset.n_rows)
    members = [np.flatnonzero(own <= max(noise, np.partition(own, count - 1)[count - 1])) for own in distances]
    nodes, tests, terms, labels, values, coefficients, _ = grown.arrays
    tests["feature"] += len(dataset.schema.features) + 1
    tree = Tree.from_records(nodes, tests, terms, labels, values, coefficients, {})
    tree, logits = _with_quantiles(tree, members, dataset.y[:, 0], dataset.weights)
    return Uncertainty(tree, logits, never_negative, False, scorers)


def calendar_features(dataset: Dataset) -> list[int]:
    """The dates, and the months that the user has not vouched for."""
    dates = [index for index, feature in enumerate(dataset.schema.features) if feature.kind == "date"]
    return sorted({*dates, *dataset.unproven})


def chunks(count: int) -> list[slice]:
    return [slice(start, start + CHUNK_ROWS) for start in range(0, count, CHUNK_ROWS)]


def _ranks(values: Floats) -> Floats:
    """Between 0 and 1. Equal values get the middle of theirs."""
    _, positions, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((np.cumsum(counts) - counts / 2)[positions] / len(values))


def _cross_fitted_scores(dataset: Dataset, targets: Floats, unused: list[int]) -> tuple[list[Tree], Floats]:
    x, scores = dataset.x.copy(order="F"), np.zeros(targets.shape)
    x[:, unused] = 0
    for feature, values in zip(dataset.schema.features, x.T, strict=True):
        if feature.kind == "category":  # Trees would learn a rare label's noise. It goes where missing values go.
            codes = np.nan_to_num(values + 1).astype(np.int64)
            values[np.bincount(codes)[codes] < MIN_LABEL_ROWS] = np.nan
    schema = with_outputs(dataset.schema, targets.shape[1])
    ranked = Dataset(schema, x, targets, dataset.weights)
    settings = SCORER.model_copy(update={"features_per_split": math.ceil(x.shape[1] / 2)})

    def boosted(number: int) -> Model:
        # Centred, since a fold's own mean is high where that of the others is low.
        own = ranked.subset(folds[number].train)
        own = replace(own, y=own.y - np.average(own.y, axis=0, weights=own.weights))
        return replace(fit_boosting(own, settings, Run(number, reporting=False)), bounds=None)

    folds = interleaved_folds(dataset, SCORER_FOLDS) if dataset.n_rows >= MIN_SCORED_ROWS else []
    models = in_threads(boosted, range(len(folds)))
    for fold, model in zip(folds, models, strict=True):
        scores[fold.test] = model.outputs(dataset.x[fold.test])
    return [tree.with_values(tree.values / len(folds)) for model in models for tree in model.trees], scores


def _with_quantiles(tree: Tree, members: list[Ints], values: Floats, weights: Floats) -> tuple[Tree, Floats]:
    """The tree with the quantiles and the count of each leaf's members, and the levels of those quantiles."""
    nodes, quantiles = tree.nodes.copy(), np.zeros((len(tree.nodes), KNOTS))
    logits = np.tile(np.arange(KNOTS) - KNOTS / 2, (len(nodes), 1))
    for leaf, rows in zip(np.flatnonzero(tree.is_leaf), members, strict=True):
        own, own_weights = values[rows], weights[rows]
        if np.count_nonzero(own == own.max()) > 1 and len(beyond := values[values > own.max()]):
            # A spike at the top would leave no tail: a ship that is overdue could never come.
            own, own_weights = np.append(own, beyond.mean()), np.append(own_weights, own_weights.mean())
        nodes["rows"][leaf], (logits[leaf], quantiles[leaf]) = len(rows), quantile_knots(own, own_weights)
    arrays = tree.arrays._replace(nodes=nodes, values=quantiles, coefficients=np.empty((0, KNOTS)))
    return Tree(arrays), logits


def quantile_knots(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Levels as log-odds, and their quantiles. Two knots mark the ends of each large spike.

    The i-th of n values has level i / (n + 1), the chance that a new one is below it.
    """
    order = np.argsort(values, kind="stable")
    values, weights = values[order], weights[order] / weights.mean()
    levels = (weights.cumsum() - weights / 2 + 0.5) / (len(weights) + 1)
    logits = np.log(levels / (1 - levels))
    _, firsts, counts = np.unique(values, return_index=True, return_counts=True)
    lasts = firsts + counts - 1
    shares = (levels[lasts] - levels[firsts]) * (counts >= MIN_SUMMARY_ROWS)
    spikes = np.argsort(-shares, kind="stable")[: min(MAX_SPIKES, np.count_nonzero(shares >= SPIKE_SHARE))]
    even = np.linspace(LOGITS[0], LOGITS[-1], KNOTS - 2 * len(spikes))
    knots = np.sort(np.concatenate([even, logits[firsts[spikes]], logits[lasts[spikes]]]))
    quantiles = np.maximum.accumulate(np.interp(knots, *with_tails(logits, values)))
    steps = np.arange(KNOTS)  # Four decimals keep the document small, and no two levels may be equal.
    return (np.maximum.accumulate(np.round(knots * 1e4) - steps) + steps) / 1e4, quantiles
