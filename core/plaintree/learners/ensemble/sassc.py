"""Nested dichotomies for many classes, after SASSC (Mola and Conversano 2008).

The paper gives the idea. The procedure is ours: join the classes pairwise into a dendrogram, fit a tree at each join,
and multiply the probabilities down it.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.errors import InputError
from plaintree.learners.cart import CART, CartSettings
from plaintree.learners.common import base
from plaintree.learners.common.pruning_cv import SizeRule
from plaintree.model.model import Join, Model
from plaintree.model.node import Node, build_tree
from plaintree.model.tree import Tree
from plaintree.parallel import parallel_map
from plaintree.progress import tracked
from plaintree.table.dataset import Dataset
from plaintree.table.schema import Target, label_text

UNSEEN_CLASS_SHARE = 1e-9


class SasscSettings(CartSettings):
    """Those of the CART tree at each join."""

    min_samples_split: base.MinSamplesSplit = 6
    min_samples_leaf: base.MinSamplesLeaf = 2
    size_rule: SizeRule = "minimum"  # A row passes several trees, so the errors of extra pruning add up.

    def check(self, dataset: Dataset) -> None:
        super().check(dataset)
        if dataset.schema.target.n_outputs < 2:
            raise InputError.about("target", "sassc chooses among classes, and this target has only one. Use cart.")


def fit_sassc(dataset: Dataset, settings: SasscSettings, run: base.Run) -> Model:
    joins = _dendrogram(dataset)
    fitted = parallel_map(partial(_fit_join, dataset, settings, run.seed), joins)
    trees = list(tracked(fitted, len(joins), run.progress, "growing a tree for each join"))
    labels = [label_text(label) for label in dataset.schema.target.classes[0]]
    details = {"dendrogram": [[[labels[k] for k in side] for side in join] for join in joins]}
    return Model(
        dataset.schema, trees, [1.0] * len(trees), link="softmax", joins=joins, costs=dataset.costs, details=details
    )


def _dendrogram(dataset: Dataset) -> list[Join]:
    """The joins, from the top down. Similar classes are joined first, so the top choices are the easy ones."""
    from scipy.cluster.hierarchy import linkage  # Here, so that serving starts without it.

    sets, joins = [(k,) for k in range(dataset.schema.target.n_outputs)], []
    for pair in linkage(_class_profiles(dataset), method="average")[:, :2].astype(int).tolist():
        first, second = sorted(sets[index] for index in pair)
        joins.append((first, second))
        sets.append(tuple(sorted(first + second)))
    return joins[::-1]


def _class_profiles(dataset: Dataset) -> Floats:
    """For each class, the square root of its share in each label or quantile range of each feature.

    Distances between these are Hellinger distances, which treat numbers, labels and missing values alike.
    """
    classes, n_classes = dataset.y[:, 0].astype(np.int64), dataset.schema.target.n_outputs
    totals, profiles = np.bincount(classes, dataset.weights, n_classes), []
    for values, feature in zip(dataset.x.T, dataset.schema.features, strict=True):
        bins = _bins(values, len(feature.levels))
        count = int(bins.max()) + 1
        weights = np.bincount(classes * count + bins, dataset.weights, n_classes * count).reshape(n_classes, count)
        profiles.append(np.sqrt(weights / np.where(totals > 0, totals, 1)[:, None]))
    return np.hstack(profiles)


def _bins(values: Floats, n_levels: int) -> Ints:
    """Number each value's label or octile from 1, with 0 for a missing value."""
    known = ~np.isnan(values)
    if not n_levels and known.any():
        values = np.searchsorted(np.quantile(values[known], np.arange(1, 8) / 8, method="lower"), values).astype(float)
    return np.where(known, values + 1, 0).astype(np.int64)


def _fit_join(dataset: Dataset, settings: SasscSettings, seed: int, join: Join) -> Tree:
    """Fit one dichotomy. Its values are log probabilities, so the softmax of the trees' sum is their product."""
    binary = dataset.subset(np.flatnonzero(np.isin(dataset.y[:, 0], join[0] + join[1])))
    two_sides = binary.schema.model_copy(update={"target": Target(kind="classes", names=("side",), classes=((0, 1),))})
    binary = replace(binary, schema=two_sides, y=np.isin(binary.y, join[1]).astype(np.float64), costs=None)
    if binary.n_rows:
        tree = CART.train(binary, settings, base.Run(seed, reporting=False)).only_tree
    else:  # A fold may lack both classes.
        tree = build_tree(Node(np.full(2, 0.5), 0, 0))
    # Smooth with one pseudo-row of the root's shares, so that a pure leaf gives no class probability 0.
    rows = tree.nodes["rows"][:, None]
    shares = np.maximum((rows * tree.values + tree.values[0]) / (rows + 1), UNSEEN_CLASS_SHARE)
    values = np.zeros((len(shares), dataset.schema.target.n_outputs))
    for side, classes in enumerate(join):
        values[:, classes] = np.log(shares[:, [side]] / shares.sum(axis=1, keepdims=True))
    return Tree(tree.arrays._replace(values=values, coefficients=values[:0]))


SASSC = base.Learner(
    name="sassc",
    summary="For many classes: a dendrogram of the classes, with a small tree at each fork to narrow them down.",
    settings=SasscSettings,
    fit=fit_sassc,
    targets=("classes",),
    provenance="ours",
)
