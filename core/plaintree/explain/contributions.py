"""Dividing a prediction among the features (after Saabas): each split is credited with the change that it makes in
the expected output, and each term with its distance from the term's mean."""

import numpy as np

from plaintree.arrays import Floats, Ints, for_kernel
from plaintree.compiled import inner, kernel
from plaintree.model.layout import LINEAR, SPREAD, Parts
from plaintree.model.model import Model
from plaintree.model.routing import choose_branch, member, term_value, visit

_POINTS, _POINT_WEIGHTS = np.polynomial.legendre.leggauss(48)


class Contributions:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._parts, self._bounds = model.joined
        self._expected = _expected_outputs(self._parts, self._bounds)
        self._slots = np.zeros(len(model.schema.features), np.int64)
        self._slots[model.used_features] = np.arange(len(model.used_features))
        self._most_nodes = int(np.diff(self._bounds[:, 0]).max())
        self._tree_weights = np.asarray(model.tree_weights, np.float64)[:, None, None]

    def of(self, x: Floats) -> tuple[Floats, Floats]:
        """Baselines (rows, outputs) and contributions (rows, used features, outputs), which add up to the outputs."""
        model, x = self._model, for_kernel(x)
        weights = self._tree_weights
        if model.combine != "sum":
            weights = model.member_weights(x, np.stack([tree.outputs(x) for tree in model.trees]))
        baselines = np.zeros((len(x), model.schema.target.n_outputs))
        parts = np.zeros((len(x), len(model.used_features), baselines.shape[1]))
        room = np.empty(self._most_nodes, np.int64), np.empty(self._most_nodes)
        _add_contributions(self._parts, self._bounds, self._expected, weights, self._slots, x, room, baselines, parts)
        if model.link == "softmax":
            return model.linked(baselines), self._through_softmax(baselines, parts)
        if model.link == "normalize":
            totals = (baselines + parts.sum(axis=1)).sum(axis=1, keepdims=True)
            # What a feature adds to the total is taken from every class, in proportion to its baseline.
            parts -= model.linked(baselines)[:, None] * parts.sum(axis=2, keepdims=True)
            parts = np.divide(parts, totals[:, None], out=np.zeros_like(parts), where=totals[:, None] > 1e-300)
            return model.outputs(x) - parts.sum(axis=1), parts
        return baselines, parts

    def _through_softmax(self, baselines: Floats, parts: Floats) -> Floats:
        """Scores become probabilities by integrating along the line from baseline to prediction (Aumann-Shapley)."""
        change = parts.sum(axis=1)
        along = self._model.linked(baselines[:, None] + (_POINTS[:, None] + 1) / 2 * change[:, None])
        weighted = along * (_POINT_WEIGHTS[:, None] / 2)
        shares = parts * weighted.sum(axis=1)[:, None] - parts @ along.transpose(0, 2, 1) @ weighted
        # What the quadrature missed goes to the features in proportion, so that the sum is exact.
        missed = self._model.linked(baselines + change) - self._model.linked(baselines) - shares.sum(axis=1)
        sizes = np.abs(shares) + 1e-300 * (parts != 0).any(axis=2, keepdims=True)
        totals = sizes.sum(axis=1, keepdims=True)
        return np.asarray(
            shares + missed[:, None] * np.divide(sizes, totals, out=np.zeros_like(sizes), where=totals > 0)
        )


@inner
def _term_means(tree: Parts, node: int, k: int) -> float:
    total, first = 0.0, tree.nodes[node]["first_term"]
    for term in range(first, first + tree.nodes[node]["n_terms"]):
        total += tree.terms[term]["centre"] * tree.coefficients[term, k]
    return total


@kernel
def _expected_outputs(trees: Parts, bounds: Ints) -> Floats:
    """For each node, the mean of what it and the nodes below it add to a training row's output."""
    result = np.zeros(trees.values.shape)
    for index in range(len(bounds) - 1):
        tree, expected = member(trees, bounds, index), result[bounds[index, 0] : bounds[index + 1, 0]]
        for node in range(len(expected) - 1, -1, -1):
            first, count = tree.nodes[node]["first_child"], tree.nodes[node]["n_children"]
            for k in range(expected.shape[1]):
                total = weight = 0.0
                for child in range(first, first + count):
                    total += tree.nodes[child]["weight"] * expected[child, k]
                    weight += tree.nodes[child]["weight"]
                expected[node, k] = (total / weight if count else tree.values[node, k]) + _term_means(tree, node, k)
    return result


@inner
def _credit_test(tree: Parts, index: int, row: Floats, slots: Ints, k: int, amount: float, parts: Floats) -> None:
    """A linear test's features share the credit by how far each is from its mean."""
    test = tree.tests[index]
    if test["kind"] != LINEAR:
        parts[slots[test["feature"]], k] += amount
        return
    total = 0.0
    for crediting in range(2):
        for term in range(test["first_term"], test["first_term"] + test["n_terms"]):
            pull = abs(tree.coefficients[term, 0] * (term_value(tree, term, row) - tree.terms[term]["centre"]))
            pull = min(pull, 1e100) + 1e-100 if pull >= 0 else 1e100  # A missing value that left it undecided.
            if crediting:
                parts[slots[tree.terms[term]["feature"]], k] += amount * (pull / total)
            else:
                total += pull


@kernel
def _add_contributions(
    trees: Parts,
    bounds: Ints,
    all_expected: Floats,
    weights: Floats,
    slots: Ints,
    x: Floats,
    room: tuple[Ints, Floats],
    baselines: Floats,
    parts: Floats,
) -> None:
    """`weights` is (trees, rows, outputs), or (trees, 1, 1)."""
    nodes, shares = room
    for index in range(len(weights)):
        tree, expected = member(trees, bounds, index), all_expected[bounds[index, 0] :]
        for i in range(len(x)):
            say = weights[index, min(i, weights.shape[1] - 1)]
            count = visit(tree, x[i], nodes, shares)
            _credit_nodes(tree, expected, say, slots, x[i], nodes[:count], shares, baselines[i], parts[i])


@inner
def _credit_nodes(
    tree: Parts,
    expected: Floats,
    say: Floats,
    slots: Ints,
    row: Floats,
    nodes: Ints,
    shares: Floats,
    baseline: Floats,
    parts: Floats,
) -> None:
    for k in range(len(baseline)):
        baseline[k] += say[min(k, len(say) - 1)] * expected[0, k]
    for i in range(len(nodes)):
        node = tree.nodes[nodes[i]]
        branch, passed_over = choose_branch(tree, nodes[i], row)
        for k in range(len(baseline)):
            weight = shares[i] * say[min(k, len(say) - 1)]
            for term in range(node["first_term"], node["first_term"] + node["n_terms"]):
                distance = term_value(tree, term, row) - tree.terms[term]["centre"]
                parts[slots[tree.terms[term]["feature"]], k] += weight * tree.coefficients[term, k] * distance
            if node["n_children"] and branch != SPREAD:
                change = (
                    expected[node["first_child"] + branch, k] - expected[nodes[i], k] + _term_means(tree, nodes[i], k)
                )
                deciding = node["first_test"] + (passed_over if passed_over < node["n_tests"] else 0)
                _credit_test(tree, deciding, row, slots, k, weight * change, parts)
