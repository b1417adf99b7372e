"""BUTIA (Barros and others): clusters are the leaves, merged bottom-up with a linear SVM between each pair."""

from functools import partial
from typing import NamedTuple

import numpy as np
from pydantic import Field

from plaintree.arrays import Floats, Ints
from plaintree.compiled import inner, int64, kernel
from plaintree.learners.common import base
from plaintree.learners.common.columns import CATEGORY
from plaintree.learners.oblique.design_matrix import build_design_matrix, set_response
from plaintree.learners.oblique.fitting import ObliqueSettings, SvmCost, fit_oblique, oblique_learner
from plaintree.learners.oblique.grower import close_node, open_node, run_kernel
from plaintree.learners.oblique.solvers import HINGE, fit_hyperplane
from plaintree.learners.oblique.splitting import INTERCEPT_CUT, try_projection
from plaintree.learners.oblique.state import ObliqueParams, ObliqueState
from plaintree.model.model import Model
from plaintree.table.dataset import Dataset

LLOYD_STEPS = 100
TOLERANCE = 0.01


class ButiaSettings(ObliqueSettings):
    max_clusters: int = Field(
        default=16, ge=2, le=200, description="How many clusters of a numeric target become leaves, at most."
    )
    C: SvmCost = 1.0

    def check(self, dataset: Dataset) -> None:
        super().check(dataset)
        if dataset.schema.target.kind == "classes":
            self.refuse_changed(["max_clusters"], "each class is a cluster")


class Dendrogram(NamedTuple):
    """Its first clusters are the leaves, each later one merges two, and the last is the root."""

    rows: Ints
    """In an order that keeps each cluster's rows together."""
    leaf_starts: Ints
    """For each row of the table, where its leaf cluster starts in `rows`."""
    starts: Ints
    sizes: Ints
    children: Ints
    """(clusters, 2); -1 for a leaf."""
    node_clusters: Ints
    """For each node of the growing tree, its cluster."""
    cost: float


def kmeans_1d(y: Floats, weights: Floats, count: int) -> Ints:
    """Lloyd's algorithm on sorted numbers, from centres at their quantiles. Return each one's cluster."""
    centres = np.unique(np.quantile(np.unique(y), (np.arange(count) + 0.5) / count, method="inverted_cdf"))
    totals, sums = (np.append(0, column.cumsum()) for column in (weights, weights * (y - y[0])))
    edges = np.empty(0, np.int64)
    for _ in range(LLOYD_STEPS):
        moved = np.unique([0, *np.searchsorted(y, centres[:-1] / 2 + centres[1:] / 2, side="right"), len(y)])
        if np.array_equal(moved, edges):
            break
        edges, centres = moved, y[0] + np.diff(sums[moved]) / np.maximum(np.diff(totals[moved]), 1e-300)
    return np.repeat(np.arange(len(edges) - 1), np.diff(edges))


def _centroids(state: ObliqueState, rows: Ints, clusters: Ints, weights: Floats) -> Floats:
    """(clusters, variables), of standardised numbers and of a 0 or 1 for each label."""
    totals, parts = np.bincount(clusters, weights), []
    for x, kind in zip(state.features.x[:, rows], state.features.kinds, strict=True):
        if kind == CATEGORY:
            labels, codes = np.unique(x, return_inverse=True)
            sums = np.bincount(clusters * len(labels) + codes, weights, len(totals) * len(labels))
        else:
            x = x / (np.abs(x).max() or 1)
            sums = np.bincount(clusters, weights * x) / (x.std() or 1)
        parts.append(sums.reshape(len(totals), -1) / totals[:, None])
    return np.hstack(parts)


def centroid_linkage(centroids: Floats, totals: Floats) -> Ints:
    """Agglomerative clustering. Return `Dendrogram.children`."""
    count = len(totals)
    children, ids = np.full((2 * count - 1, 2), -1), np.arange(count)
    distances = np.array([((centroids - centroid) ** 2).sum(axis=1) for centroid in centroids])
    np.fill_diagonal(distances, np.inf)
    for merge in range(count, len(children)):
        one, other = divmod(int(np.argmin(distances)), count)
        share = totals[one] / (totals[one] + totals[other])
        # Lance and Williams's update. A share above 0 keeps the distance to a removed cluster infinite.
        share = min(max(share, 1e-12), 1 - 1e-12)
        merged = share * distances[one] + (1 - share) * distances[other] - share * (1 - share) * distances[one, other]
        distances[one] = distances[:, one] = merged
        distances[other] = distances[:, other] = np.inf
        children[merge], ids[one], totals[one] = ids[[one, other]], merge, totals[one] + totals[other]
    return children


def _grow(settings: ButiaSettings, state: ObliqueState) -> ObliqueState:
    rows, by_class = state.columns[-1], state.design.class_stats.shape[1] > 0
    y, weights = state.data.y[rows, 0], state.data.weights[rows]
    clusters = np.unique(y, return_inverse=True)[1] if by_class else kmeans_1d(y, weights, settings.max_clusters)
    centroids = _centroids(state, rows, clusters, weights)
    children = centroid_linkage(centroids, np.bincount(clusters, weights).astype(float))
    sizes, starts = np.bincount(clusters, minlength=len(children)), np.zeros(len(children), np.int64)
    merges = np.flatnonzero(children[:, 0] >= 0)
    for merge in merges:
        sizes[merge] = sizes[children[merge]].sum()
    for merge in merges[::-1]:
        starts[children[merge]] = starts[merge], starts[merge] + sizes[children[merge, 0]]
    leaf_starts = np.zeros(len(state.sides), np.int64)
    leaf_starts[rows] = starts[clusters]
    ordered = rows[np.argsort(starts[clusters], kind="stable")]
    node_clusters = np.full(len(state.nodes) + 2, len(children) - 1)
    dendrogram = Dendrogram(ordered, leaf_starts, starts, sizes, children, node_clusters, settings.C)
    return run_kernel(_grow_from_dendrogram, dendrogram, state)


@kernel
def _grow_from_dendrogram(state: ObliqueState, dendrogram: Dendrogram) -> None:
    signs = np.empty(len(dendrogram.rows))
    while open_node(state):
        _try_merge(state, dendrogram, signs)
        close_node(state)


@inner
def _try_merge(state: ObliqueState, dendrogram: Dendrogram, signs: Floats) -> None:
    """If a merge's SVM does not split the node's rows, try that of the child cluster to which most of them belong."""
    cursor, projection = state.cursor[0], state.projection
    cluster = dendrogram.node_clusters[cursor["node"]]
    while dendrogram.children[cluster, 0] >= 0:
        low, high = dendrogram.children[cluster, 0], dendrogram.children[cluster, 1]
        rows = dendrogram.rows[dendrogram.starts[cluster] : dendrogram.starts[cluster] + dendrogram.sizes[cluster]]
        _try_svm(state, rows, dendrogram.sizes[low], dendrogram.cost, signs[: len(rows)])
        if cursor["is_projection"]:
            flipped = int64(projection.plane[projection.terms[0]] < 0)
            dendrogram.node_clusters[cursor["n_nodes"] + flipped] = low
            dendrogram.node_clusters[cursor["n_nodes"] + 1 - flipped] = high
            return
        majority = 0
        for row in state.columns[-1, cursor["start"] : cursor["end"]]:
            offset = dendrogram.leaf_starts[row] - dendrogram.starts[cluster]
            if 0 <= offset < len(rows):
                majority += 1 if offset < dendrogram.sizes[low] else -1
        cluster = low if majority >= 0 else high


@inner
def _try_svm(state: ObliqueState, rows: Ints, n_first: int, cost: float, signs: Floats) -> None:
    design, projection, n = state.design, state.projection, len(rows)
    set_response(state, rows, int64(0))
    for i in range(n):
        design.response[i] = signs[i] = -1.0 if i < n_first else 1.0
    count = build_design_matrix(state, rows)
    if count:
        variables, costs = projection.variables[:count], design.weights[:n]
        for i in range(n):
            costs[i] *= cost
        fit_hyperplane(design.values, variables, signs, costs, int64(HINGE), TOLERANCE, projection.plane)
        try_projection(state, count, n, int64(INTERCEPT_CUT), 1.0)


def fit_butia(dataset: Dataset, settings: ButiaSettings, run: base.Run) -> Model:
    return fit_oblique(dataset, settings, run, ObliqueParams(single_features=False), partial(_grow, settings))


BUTIA = oblique_learner(
    "butia",
    "Clusters of the target, joined bottom-up by linear SVMs on all features.",
    ButiaSettings,
    fit_butia,
)
