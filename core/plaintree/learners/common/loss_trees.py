"""Trees for a quantile or for Poisson's deviance.

The greedy grower chooses each split by the squared error of the loss's slopes at the node's best constant, which is the
score test (Athey, Tibshirani and Wager 2019). Unlike the pinball loss itself, the slopes also find a split that leaves
both sides' quantiles on one common value, and only prepares the next. Values and risks are then those of the loss.
"""

from dataclasses import replace

import numpy as np

from plaintree.arrays import Floats, Ints, for_kernel
from plaintree.compiled import kernel
from plaintree.learners.common.greedy.grower import END, START, Grower, GrownTree, NodeSummary
from plaintree.learners.common.greedy.state import GrowthParams
from plaintree.learners.common.objective import Objective
from plaintree.learners.common.pruning import savings, weakest_link_complexities
from plaintree.model.tree import Tree
from plaintree.resampling.losses import LEVEL_SLACK, pinball_slopes, poisson_deviances, weighted_quantile


def grow_for_loss(grower: Grower, objective: Objective, params: GrowthParams, min_gain: float) -> GrownTree:
    """`min_gain` is a share of the impurity of the root's slopes. No branch remains that saves nothing."""
    y, weights, level = objective.y[:, 0], objective.weights, objective.level
    slopes = replace(objective, y=objective.y.copy())  # Poisson's are the counts less a constant.

    def relabel(rows: Ints) -> None:
        assert level
        rows[:] = rows[y[rows].argsort(kind="stable")]  # A split keeps this order, which makes the next sort quick.
        own, own_weights = y[rows], weights[rows]
        slopes.y[rows, 0] = pinball_slopes(own - weighted_quantile(own, own_weights, level), own_weights, level)

    if min_gain:
        if level:
            relabel(np.flatnonzero(weights))
        params = params._replace(min_gain=min_gain * grower.impurity(slopes))
    grown = grower.grow(slopes, params, relabel if level else None)
    tree, totals = grown.tree, grown.summary.weights
    if level:
        ((values, risks),) = grown_quantiles(grown, y, weights, np.full(len(totals), level))
    else:
        means = tree.values[:, 0]
        risks = grown.node_sums((weights * poisson_deviances(y, means[0]))[:, None])[:, 0]
        risks = np.maximum(risks - totals * poisson_deviances(means, means[0]), 0)
        values = positive_rates(tree, y, weights).values[:, 0]
    tree = _with_gains(tree.with_values(values[:, None]), savings(tree, risks))
    grown = grown._replace(tree=tree, summary=NodeSummary(tree.values, totals, risks))
    return grown.pruned(weakest_link_complexities(tree.nodes, risks) > 0)


def _with_gains(tree: Tree, gains: Floats) -> Tree:
    """A surrogate keeps its share of its split's gain."""
    tests, nodes = tree.arrays.tests.copy(), tree.nodes
    owners = np.arange(len(nodes)).repeat(nodes["n_tests"])
    tests["gain"] *= np.maximum(gains, 0)[owners] / (tests["gain"][nodes["first_test"][owners]] + 1e-300)
    return replace(tree, arrays=tree.arrays._replace(tests=tests))


def positive_rates(tree: Tree, y: Floats, weights: Floats) -> Tree:
    """A rate of 0 would call an event impossible. So a node without any gets half of one, at its parent's rate."""
    values, events = tree.values[:, 0].copy(), (y * weights)[y * weights > 0]
    if len(events):
        half = np.median(events) / 2
        for node in np.flatnonzero(values == 0):
            values[node] = half / (tree.nodes["weight"][node] + half / values[tree.parents[node]])
    return tree.with_values(values[:, None])


def grown_quantiles(grown: GrownTree, y: Floats, weights: Floats, *levels: Floats) -> list[tuple[Floats, Floats]]:
    """For each set of levels: each node's quantile of `y` at its own level, and its rows' pinball loss.

    `y` and `weights` are the table's.
    """
    ids = np.flatnonzero(grown.tree.is_leaf)
    ids = ids[grown.spans[ids, START].argsort()]
    leaves, order = ids.repeat(grown.spans[ids, END] - grown.spans[ids, START]), y[grown.rows].argsort()
    rows, totals = grown.rows[order], grown.summary.weights
    ordered = grown.tree.parents, leaves[order], y[rows], weights[rows], for_kernel(totals)
    return [_quantiles(*ordered, own) for own in levels]


@kernel
def _quantiles(
    parents: Ints, leaves: Ints, y: Floats, weights: Floats, totals: Floats, levels: Floats
) -> tuple[Floats, Floats]:
    """The rows come in the order of `y`."""
    values, risks, below = np.zeros(len(parents)), np.zeros(len(parents)), np.zeros(len(parents))
    for row in range(len(y)):
        node = leaves[row]
        while node >= 0:
            if not below[node]:
                values[node] = y[row]
            elif below[node] < levels[node] * totals[node] * (1 - LEVEL_SLACK):  # The value moves up to this row's.
                risks[node] += (1 - levels[node]) * below[node] * (y[row] - values[node])
                values[node] = y[row]
            else:
                risks[node] += levels[node] * weights[row] * (y[row] - values[node])
            below[node] += weights[row]
            node = parents[node]
    return values, risks
