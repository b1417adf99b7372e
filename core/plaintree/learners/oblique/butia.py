"""BUTIA (Barros and others): clusters are the leaves, joined from the bottom up with a linear SVM between each pair."""

from functools import partial
from typing import NamedTuple

import numpy as np
from pydantic import Field

from plaintree.arrays import Floats, Ints
from plaintree.compiled import inner, int64, kernel
from plaintree.learners.common import base
from plaintree.learners.common.columns import CATEGORY
from plaintree.learners.oblique.design_matrix import describe, set_response
from plaintree.learners.oblique.grower import (
    ObliqueSettings,
    Price,
    close_node,
    complete,
    fit_oblique,
    oblique_learner,
    open_node,
)
from plaintree.learners.oblique.solvers import HINGE, fit_hyperplane
from plaintree.learners.oblique.splitting import OWN, offer
from plaintree.learners.oblique.state import Growth, Style
from plaintree.model.model import Model
from plaintree.table.dataset import Dataset

LLOYD_STEPS = 100
PRECISION = 0.01


class ButiaSettings(ObliqueSettings):
    max_clusters: int = Field(
        default=16, ge=2, le=200, description="How many clusters of a numeric target become leaves, at most."
    )
    C: Price = 1.0

    def check(self, dataset: Dataset) -> None:
        super().check(dataset)
        if dataset.schema.target.kind == "classes":
            self.refuse_changed(["max_clusters"], "each class is a cluster")


class Plan(NamedTuple):
    """The dendrogram. Its first entries are the clusters, and the last is the root."""

    rows: Ints
    """In an order that keeps each entry's rows together."""
    places: Ints
    """For each row of the table, where its cluster starts among those."""
    starts: Ints
    sizes: Ints
    children: Ints
    """(entries, 2); -1 for a cluster."""
    entries: Ints
    """For each node of the growing tree, its entry."""
    cost: float


def cluster_sorted(y: Floats, weights: Floats, count: int) -> Ints:
    """k-means of rising numbers, from centres at their quantiles."""
    centres = np.unique(np.quantile(np.unique(y), (np.arange(count) + 0.5) / count, method="inverted_cdf"))
    masses, totals = (np.append(0, of.cumsum()) for of in (weights, weights * (y - y[0])))
    edges = np.empty(0, np.int64)
    for _ in range(LLOYD_STEPS):
        moved = np.unique([0, *np.searchsorted(y, centres[:-1] / 2 + centres[1:] / 2, side="right"), len(y)])
        if np.array_equal(moved, edges):
            break
        edges, centres = moved, y[0] + np.diff(totals[moved]) / np.maximum(np.diff(masses[moved]), 1e-300)
    return np.repeat(np.arange(len(edges) - 1), np.diff(edges))


def _centroids(growth: Growth, rows: Ints, clusters: Ints, weights: Floats) -> Floats:
    """(clusters, variables), of standardised numbers and of a 0 or 1 for each label."""
    masses, parts = np.bincount(clusters, weights), []
    for x, kind in zip(growth.features.x[:, rows], growth.features.kinds, strict=True):
        if kind == CATEGORY:
            labels, codes = np.unique(x, return_inverse=True)
            sums = np.bincount(clusters * len(labels) + codes, weights, len(masses) * len(labels))
        else:
            x = x / (np.abs(x).max() or 1)
            sums = np.bincount(clusters, weights * x) / (x.std() or 1)
        parts.append(sums.reshape(len(masses), -1) / masses[:, None])
    return np.hstack(parts)


def join_nearest(centroids: Floats, masses: Floats) -> Ints:
    """For each cluster and then each join, the two entries that it joins."""
    count = len(masses)
    children, entries = np.full((2 * count - 1, 2), -1), np.arange(count)
    distances = np.array([((centroids - centroid) ** 2).sum(axis=1) for centroid in centroids])
    np.fill_diagonal(distances, np.inf)
    for join in range(count, len(children)):
        one, other = divmod(int(np.argmin(distances)), count)
        share = masses[one] / (masses[one] + masses[other])
        # Lance and Williams's update. What is gone lies infinitely far away, and stays there.
        share = min(max(share, 1e-12), 1 - 1e-12)
        joined = share * distances[one] + (1 - share) * distances[other] - share * (1 - share) * distances[one, other]
        distances[one] = distances[:, one] = joined
        distances[other] = distances[:, other] = np.inf
        children[join], entries[one], masses[one] = entries[[one, other]], join, masses[one] + masses[other]
    return children


def _grow(settings: ButiaSettings, growth: Growth) -> Growth:
    rows, by_class = growth.columns[-1], growth.candidates.classes.shape[1] > 0
    y, weights = growth.problem.y[rows, 0], growth.problem.weights[rows]
    clusters = np.unique(y, return_inverse=True)[1] if by_class else cluster_sorted(y, weights, settings.max_clusters)
    children = join_nearest(_centroids(growth, rows, clusters, weights), np.bincount(clusters, weights).astype(float))
    sizes, starts = np.bincount(clusters, minlength=len(children)), np.zeros(len(children), np.int64)
    joins = np.flatnonzero(children[:, 0] >= 0)
    for join in joins:
        sizes[join] = sizes[children[join]].sum()
    for join in joins[::-1]:
        starts[children[join]] = starts[join], starts[join] + sizes[children[join, 0]]
    places = np.zeros(len(growth.sides), np.int64)
    places[rows] = starts[clusters]
    ordered = rows[np.argsort(starts[clusters], kind="stable")]
    entries = np.full(len(growth.nodes) + 2, len(children) - 1)
    return complete(_grow_down, Plan(ordered, places, starts, sizes, children, entries, settings.C), growth)


@kernel
def _grow_down(growth: Growth, plan: Plan) -> None:
    signs = np.empty(len(plan.rows))
    while open_node(growth):
        _offer_join(growth, plan, signs)
        close_node(growth)


@inner
def _offer_join(growth: Growth, plan: Plan, signs: Floats) -> None:
    """A join that does not divide the rows that really arrive gives way to the side where most of them belong."""
    at, combination = growth.cursor[0], growth.combination
    entry = plan.entries[at["node"]]
    while plan.children[entry, 0] >= 0:
        low, high = plan.children[entry, 0], plan.children[entry, 1]
        rows = plan.rows[plan.starts[entry] : plan.starts[entry] + plan.sizes[entry]]
        _separate(growth, rows, plan.sizes[low], plan.cost, signs[: len(rows)])
        if at["combined"]:
            flipped = int64(combination.plane[combination.terms[0]] < 0)
            plan.entries[at["n_nodes"] + flipped], plan.entries[at["n_nodes"] + 1 - flipped] = low, high
            return
        lead = 0
        for row in growth.columns[-1, at["start"] : at["end"]]:
            place = plan.places[row] - plan.starts[entry]
            if 0 <= place < len(rows):
                lead += 1 if place < plan.sizes[low] else -1
        entry = low if lead >= 0 else high


@inner
def _separate(growth: Growth, rows: Ints, n_first: int, cost: float, signs: Floats) -> None:
    candidates, combination, n = growth.candidates, growth.combination, len(rows)
    set_response(growth, rows, int64(0))
    for i in range(n):
        candidates.response[i] = signs[i] = -1.0 if i < n_first else 1.0
    count = describe(candidates, growth.features, growth.cursor[0]["n_drawn"], growth.style.dummies, rows)
    if count:
        chosen, costs = combination.chosen[:count], candidates.weights[:n]
        for j in range(count):
            chosen[j] = j
        for i in range(n):
            costs[i] *= cost
        fit_hyperplane(candidates.values, chosen, signs, costs, int64(HINGE), PRECISION, combination.plane)
        offer(growth, count, n, int64(OWN), 1.0)


def fit_butia(dataset: Dataset, settings: ButiaSettings, run: base.Run) -> Model:
    return fit_oblique(dataset, settings, run, Style(single_features=False), partial(_grow, settings))


BUTIA = oblique_learner(
    "butia",
    "Clusters of the target, joined bottom-up by linear SVMs on all features.",
    ButiaSettings,
    fit_butia,
)
