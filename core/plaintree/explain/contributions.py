"""Dividing a prediction among the features (after Saabas): each split is credited with the change that it makes in
the expected output, and each term with its distance from the term's mean."""

import numpy as np

from plaintree.arrays import Floats, Ints, for_kernel
from plaintree.compiled import inner, int64, kernel
from plaintree.explain.linked_shares import through_normalizing, through_softmax
from plaintree.model.layout import FRACTIONAL, OBLIQUE, TreeArrays
from plaintree.model.links import LINKS, NORMALIZE, SOFTMAX
from plaintree.model.model import Model
from plaintree.model.routing import choose_branch, member, term_value, visit

NUMBERS_AT_ONCE = 2**20


class Contributions:
    def __init__(self, model: Model) -> None:
        self._model, (trees, bounds) = model, model.joined
        slots = np.zeros(len(model.schema.features), np.int64)
        slots[model.used_features] = np.arange(len(model.used_features))
        is_simple = not len(trees.terms) and FRACTIONAL not in trees.nodes["missing"]
        sizes = len(model.used_features), int(np.diff(bounds[:, 0]).max())
        self.layout = trees, bounds, _expected_outputs(trees, bounds), slots, *sizes, is_simple
        """The first arguments of `score_contributions`."""
        self.tree_weights = model.weight_array.reshape(-1, 1, 1)
        self.rows_at_once = max(1, NUMBERS_AT_ONCE // ((sizes[0] + len(model.trees)) * model.schema.target.n_outputs))

    def of(self, x: Floats, classes: Floats | None = None) -> tuple[Floats, Floats]:
        """Baselines (rows, targets) and contributions (rows, targets, used features), which add up to the outputs.

        For a target of classes, `classes` (rows, 1) says whose probability is wanted in each row.
        """
        model, weights, step = self._model, self.tree_weights, self.rows_at_once
        if len(x) > step:
            spans = [slice(start, start + step) for start in range(0, len(x), step)]
            found = [self.of(x[span], None if classes is None else classes[span]) for span in spans]
            return np.concatenate([of[0] for of in found]), np.concatenate([of[1] for of in found])
        if model.combine != "sum":
            weights = model.member_weights(x, np.stack([tree.outputs(x) for tree in model.trees]))
        baselines, parts = score_contributions(*self.layout, weights, for_kernel(x))
        if classes is None:
            return baselines, np.ascontiguousarray(parts.transpose(0, 2, 1))
        return of_one_class(LINKS[model.link], baselines, parts, classes)


@kernel
def of_one_class(link: int, baselines: Floats, parts: Floats, classes: Floats) -> tuple[Floats, Floats]:
    starts, shares = np.empty((len(parts), 1)), np.empty((len(parts), 1, parts.shape[1]))
    room = np.empty((3, baselines.shape[1]))
    for row in range(len(parts)):
        chosen = int64(classes[row, 0])
        if link == SOFTMAX:
            starts[row, 0] = through_softmax(baselines[row], parts[row], chosen, room, shares[row, 0])
        elif link == NORMALIZE:
            starts[row, 0] = through_normalizing(baselines[row], parts[row], chosen, room, shares[row, 0])
        else:
            starts[row, 0] = baselines[row, chosen]
            for feature in range(parts.shape[1]):
                shares[row, 0, feature] = parts[row, feature, chosen]
    return starts, shares


@inner
def _term_means(tree: TreeArrays, node: int, k: int) -> float:
    total, first = 0.0, tree.nodes[node]["first_term"]
    for term in range(first, first + tree.nodes[node]["n_terms"]):
        total += tree.terms[term]["centre"] * tree.coefficients[term, k]
    return total


@kernel
def _expected_outputs(trees: TreeArrays, bounds: Ints) -> Floats:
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
def _credit_test(tree: TreeArrays, index: int, row: Floats, slots: Ints, k: int, amount: float, parts: Floats) -> None:
    """A linear test's features share the credit by how far each is from its mean."""
    test = tree.tests[index]
    if test["kind"] != OBLIQUE:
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
def score_contributions(
    trees: TreeArrays,
    bounds: Ints,
    all_expected: Floats,
    slots: Ints,
    n_used: int,
    most_nodes: int,
    is_simple: bool,
    weights: Floats,
    x: Floats,
) -> tuple[Floats, Floats]:
    """(rows, outputs) and (rows, used features, outputs). `weights` is (trees, rows, outputs), or (trees, 1, 1)."""
    baselines, parts = np.zeros((len(x), all_expected.shape[1])), np.zeros((len(x), n_used, all_expected.shape[1]))
    nodes, shares = np.empty(most_nodes, np.int64), np.empty(most_nodes)
    for index in range(len(weights)):
        tree, expected = member(trees, bounds, index), all_expected[bounds[index, 0] :]
        for i in range(len(x)):
            say = weights[index, min(i, weights.shape[1] - 1)]
            for k in range(baselines.shape[1]):
                baselines[i, k] += say[min(k, len(say) - 1)] * expected[0, k]
            if is_simple:
                _credit_path(tree, expected, say, slots, x[i], parts[i])
            else:
                _credit_nodes(
                    tree, expected, say, slots, x[i], nodes[: visit(tree, x[i], nodes, shares)], shares, parts[i]
                )
    return baselines, parts


@inner
def _credit_path(tree: TreeArrays, expected: Floats, say: Floats, slots: Ints, row: Floats, parts: Floats) -> None:
    """The quick way, for a tree without terms in which every row takes one branch."""
    node = int64(0)
    while tree.steps[node]["threshold"] != np.inf:
        step = tree.steps[node]
        feature, child = step["feature"], step["lower"] + (row[step["feature"]] > step["threshold"])
        if child == node or np.isnan(row[feature]):
            branch, passed_over = choose_branch(tree, node, row)
            split = tree.nodes[node]
            child = split["first_child"] + branch
            feature = tree.tests[split["first_test"] + passed_over % split["n_tests"]]["feature"]
        for k in range(parts.shape[1]):
            parts[slots[feature], k] += say[min(k, len(say) - 1)] * (expected[child, k] - expected[node, k])
        node = child


@inner
def _credit_nodes(
    tree: TreeArrays,
    expected: Floats,
    say: Floats,
    slots: Ints,
    row: Floats,
    nodes: Ints,
    shares: Floats,
    parts: Floats,
) -> None:
    for i in range(len(nodes)):
        node = tree.nodes[nodes[i]]
        branch, passed_over = choose_branch(tree, nodes[i], row)
        for k in range(parts.shape[1]):
            weight = shares[i] * say[min(k, len(say) - 1)]
            for term in range(node["first_term"], node["first_term"] + node["n_terms"]):
                distance = term_value(tree, term, row) - tree.terms[term]["centre"]
                parts[slots[tree.terms[term]["feature"]], k] += weight * tree.coefficients[term, k] * distance
            if node["n_children"] and branch != FRACTIONAL:
                change = (
                    expected[node["first_child"] + branch, k] - expected[nodes[i], k] + _term_means(tree, nodes[i], k)
                )
                deciding = node["first_test"] + (passed_over if passed_over < node["n_tests"] else 0)
                _credit_test(tree, deciding, row, slots, k, weight * change, parts)
