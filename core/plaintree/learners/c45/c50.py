"""C5.0: C4.5 with grouped labels, costs, a second pruning, winnowing and boosting.

Quinlan published no account of it. These are our own versions of the parts that its manual names, held to the
accuracy and size of the original and not to its trees.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from pydantic import Field

from plaintree.arrays import Floats, Ints, for_kernel
from plaintree.learners.c45.c45 import C45Settings, Inducer
from plaintree.learners.common import base, pruning
from plaintree.learners.common.node_values import node_totals
from plaintree.learners.common.objective import cost_weights
from plaintree.model.model import Model
from plaintree.model.tree import Tree
from plaintree.resampling.folds import make_folds
from plaintree.resampling.losses import select_size
from plaintree.table.dataset import Dataset

FEATURE_PENALTY = 0.5
"""A split must save this multiple of log2(features) bits. A half gives trees of C5.0's size."""
PENALISED_ROWS = 500, 1000
"""The penalty grows from nothing to its full size between these. In a small table few true splits could pay it."""
BOOSTED_LEAF_RATIO = 1.3
"""Limits a boosted tree's leaves relative to the first tree's. Otherwise it would grow a leaf for every hard row."""
MIN_COST_SHARE = 1e-3


class C50Settings(C45Settings):
    trials: int = Field(default=1, ge=1, le=100, description="The most trees to boost. One gives rules to read.")
    winnow: bool = Field(default=False, description="First leave out the features that do not help on held-out rows.")
    group_labels: bool = Field(default=True, description="Let labels with like outcomes share a branch.")
    global_pruning: bool = Field(
        default=True, description="Also drop the weakest splits, up to one standard error of the training errors."
    )

    def check(self, dataset: Dataset) -> None:
        super().check(dataset)
        if not self.prune:
            self.refuse_changed(["global_pruning"], "the tree is not pruned")


def fit_c50(dataset: Dataset, settings: C50Settings, run: base.Run) -> Model:
    if not settings.winnow:
        return _boost(dataset, settings, run)
    run.progress(0, "winnowing the features")
    useless = _useless_features(dataset, settings.model_copy(update={"trials": 1}), base.Run(run.seed))
    model = _boost(_mask_features(dataset, useless), settings, run)
    return replace(model, details={"winnowed": [dataset.schema.features[feature].name for feature in useless]})


def _boost(dataset: Dataset, settings: C50Settings, run: base.Run) -> Model:
    n_features = np.count_nonzero(~np.isnan(dataset.x).all(axis=0))  # Without those that were winnowed.
    share = float(np.interp(dataset.n_rows, PENALISED_ROWS, (0, FEATURE_PENALTY)))
    penalty = share * math.log2(n_features or 1) if settings.prune else 0.0
    params = settings.induction_params()
    params = params._replace(group_labels=settings.group_labels, feature_penalty=penalty, relative_weights=True)
    inducer, x, classes = Inducer(dataset, params, run), for_kernel(dataset.x), dataset.y[:, 0].astype(np.int64)
    weights = cost_weights(dataset, MIN_COST_SHARE)  # after Ting (2002)
    weights = first_weights = weights / weights.mean()
    trees: list[Tree] = []
    for trial in range(settings.trials):
        run.progress(trial / settings.trials, "growing the trees" if settings.trials > 1 else "growing the tree")
        # Uneven weights hold less evidence. Scale their sum to the geometric mean of it and Kish's effective size.
        tree = inducer.tree(weights * math.sqrt(weights.sum() / (weights @ weights)))
        if settings.prune and settings.global_pruning:
            tree = _prune_globally(tree, BOOSTED_LEAF_RATIO * trees[0].n_leaves + 2 if trees else math.inf)
        wrong = tree.outputs(x).argmax(axis=1) != classes
        error = weights[wrong].sum() / weights.sum()
        if not trees or error < 0.5:
            trees.append(_refit_values(tree, x, classes, dataset.weights))
        if not 0 < error < 0.5:
            break
        # The wrong rows gain half of what would bring them to half the weight, whatever they gained before.
        # Multiplying their weights, as AdaBoost does, lets a few mislabelled rows take over.
        moved = (0.5 - error) / 2
        gained = first_weights * (moved * weights.sum() / first_weights[wrong].sum())
        weights = np.where(wrong, weights + gained, weights * (1 - moved / (1 - error)))
    return Model(dataset.schema, trees, [1 / len(trees)] * len(trees), costs=dataset.costs)


def _prune_globally(tree: Tree, max_leaves: float) -> Tree:
    """The smallest subtree whose training errors are within one binomial standard error of the full tree's."""
    weights = tree.nodes["weight"]
    errors = weights * (1 - tree.values.max(axis=1))
    complexities = pruning.weakest_link_complexities(tree.nodes, errors)
    path, lowest = pruning.pruning_path(tree, errors, complexities), errors[tree.is_leaf].sum()
    tolerance = np.sqrt(lowest * (1 - lowest / weights[0])) + pruning.TIE * weights[0]
    chosen = min(select_size(path.risks, tolerance), int(np.count_nonzero(path.leaves <= max_leaves)) - 1)
    keep = complexities > path.ccp_alphas[chosen]
    statistics = {name: np.where(keep, values, np.nan) for name, values in tree.statistics.items()}
    return replace(tree, statistics=statistics).pruned(keep)


def _refit_values(tree: Tree, x: Floats, classes: Ints, weights: Floats) -> Tree:
    """Recompute node values with the table's weights, since those of costs and boosting distort probabilities."""
    totals, nodes = node_totals(tree.arrays, x, classes, for_kernel(weights))[1], tree.nodes.copy()
    nodes["weight"] = totals.sum(axis=1)
    sources = np.where(nodes["weight"] > 0, np.arange(len(nodes)), tree.parents)
    values = totals[sources] / nodes["weight"][sources, None]
    return replace(tree, arrays=tree.arrays._replace(nodes=nodes, values=values))


def _mask_features(dataset: Dataset, features: Sequence[int]) -> Dataset:
    """Make these features missing. Growth then ignores them, and a fitted tree takes all branches of their splits."""
    x = dataset.x.copy(order="F")
    x[:, features] = np.nan
    return replace(dataset, x=x)


def _useless_features(dataset: Dataset, settings: C50Settings, run: base.Run) -> list[int]:
    """Winnowing: the features that a tree of half the rows does not use, or does better without on the other half.

    Use counts before pruning, since twice the rows will support splits that half of them cannot. Both halves are used
    in turn. If trees without these features then do worse, all are kept.
    """
    fit, unpruned = partial(_boost, settings=settings, run=run), settings.model_copy(update={"prune": False})
    halves = [(dataset.subset(fold.train), dataset.subset(fold.test)) for fold in make_folds(dataset, 2, run.seed)]
    count = len(dataset.schema.features)
    loss, increases, used = 0.0, np.zeros(count), np.zeros(count, np.bool_)
    for train, test in halves:
        model = fit(train)
        fold_loss = _loss(model, test)
        loss, used[_boost(train, unpruned, run).used_features] = loss + fold_loss, True
        for feature in model.used_features:
            increases[feature] += _loss(model, _mask_features(test, [feature])) - fold_loss
    useless: list[int] = np.flatnonzero(~used | (increases < 0)).tolist()
    if len(useless) == count or sum(_loss(fit(_mask_features(train, useless)), test) for train, test in halves) > loss:
        return []
    return useless


def _loss(model: Model, test: Dataset) -> float:
    actual, predicted = (y[:, 0].astype(np.int64) for y in (test.y, model.decide(model.outputs(test.x))))
    return float(test.weights @ (actual != predicted if test.costs is None else test.costs[actual, predicted]))


C50 = base.Learner(
    name="c50",
    summary="C4.5 with grouped labels, costs and harder pruning; it can winnow features and boost. After C5.0.",
    settings=C50Settings,
    fit=fit_c50,
    targets=("classes",),
    provenance="checked",
    forest_defaults={"prune": False, "min_samples_leaf": 1},
)
