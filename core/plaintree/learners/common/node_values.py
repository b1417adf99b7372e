"""Changing the values of a grown tree's nodes: shrinking them, or counting them again on other rows or weights."""

from dataclasses import replace

import numpy as np

from plaintree.arrays import Floats, Ints, for_kernel
from plaintree.compiled import kernel
from plaintree.model.layout import TreeArrays
from plaintree.model.model import AVERAGE, Model
from plaintree.model.routing import term_value, visit
from plaintree.model.tree import Tree
from plaintree.table.dataset import Dataset


def shrunk_tree(tree: Tree, strength: float) -> Tree:
    """Hierarchical shrinkage (Agarwal, Tan, Ronen, Singh and Yu 2022).

    Each step in value from parent to child is multiplied by `rows / (rows + strength)`, counting the parent's rows.
    """
    rows, values = tree.nodes["rows"], tree.values
    damped = _damp_steps(tree.parents, rows / (rows + strength), values)
    # Rounding can carry a share of 0 just below it, which a model document may not hold.
    return tree.with_values(damped.clip(values.min(axis=0), values.max(axis=0)))


@kernel
def _damp_steps(parents: Ints, factors: Floats, values: Floats) -> Floats:
    """Each result is a weighted mean of the values on its path, so class probabilities stay probabilities."""
    damped = values.copy()
    for node in range(1, len(values)):
        parent = parents[node]
        for k in range(values.shape[1]):
            damped[node, k] = damped[parent, k] + (values[node, k] - values[parent, k]) * factors[parent]
    return damped


def recount_nodes(model: Model, dataset: Dataset) -> Model:
    """Recompute the nodes' counts, class shares and term centres from `dataset`, after growth on rebalanced rows."""
    x, classes, weights = for_kernel(dataset.x), dataset.y[:, 0].astype(np.int64), for_kernel(dataset.weights)
    has_shares = len(model.trees) == 1 and model.link != "softmax"
    return replace(model, trees=[_recount_tree(tree, x, classes, weights, has_shares) for tree in model.trees])


def _recount_tree(tree: Tree, x: Floats, classes: Ints, weights: Floats, has_shares: bool) -> Tree:
    nodes, terms = tree.nodes.copy(), tree.arrays.terms.copy()
    rows, totals, sums = node_totals(tree.arrays, x, classes, weights)
    reached = totals.sum(axis=1)
    # A split needs weight below it, even where only synthetic rows went.
    nodes["rows"], nodes["weight"] = rows, np.where(reached > 0, reached, 1e-12 * (nodes["weight"] > 0))
    owners = reached.repeat(nodes["n_terms"])
    np.divide(sums[: len(owners)], owners, out=terms["centre"][: len(owners)], where=owners > 0)
    for empty in np.flatnonzero(reached == 0):
        totals[empty] = totals[tree.parents[empty]]
    shares = totals / totals.sum(axis=1, keepdims=True)
    averages = {name: mean for k, mean in enumerate(shares.T.copy()) if (name := AVERAGE.format(k)) in tree.statistics}
    arrays = tree.arrays._replace(nodes=nodes, terms=terms, values=shares if has_shares else tree.values)
    return Tree(arrays, {**tree.statistics, **averages})


@kernel
def node_totals(tree: TreeArrays, x: Floats, classes: Ints, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """Route the rows. Return each node's count of rows, its weight of each class, and each term's weighted sum."""
    rows, totals, term_sums = np.zeros(len(tree.nodes)), np.zeros(tree.values.shape), np.zeros(len(tree.terms))
    nodes, shares = np.empty(len(rows), np.int64), np.empty(len(rows))
    for row in range(len(x)):
        for i in range(visit(tree, x[row], nodes, shares)):
            node, weight = tree.nodes[nodes[i]], shares[i] * weights[row]
            rows[nodes[i]] += shares[i]
            totals[nodes[i], classes[row]] += weight
            for term in range(node["first_term"], node["first_term"] + node["n_terms"]):
                term_sums[term] += weight * term_value(tree, term, x[row])
    return rows, totals, term_sums
