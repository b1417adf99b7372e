"""Divide a prediction among the features by Saabas's method.

Each split on a row's path is credited with the change that it makes in the expected output, and each term of a formula
with its distance from its training mean. If the training rows average 10, those with `age > 40` average 14, and those
that also have `plan is basic` average 11, then such a row has the baseline 10, +4 from `age` and -3 from `plan`.

A *slot* is a position in `used_subjects`: a feature, or the two that one line of a page joins.
"""

from typing import NamedTuple

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.compiled import inner, int64, kernel, uint32
from plaintree.model.block_traversal import take_exit
from plaintree.model.layout import FRACTIONAL, OBLIQUE, TreeArrays
from plaintree.model.links import EXP, LINKS, NORMALIZE, SOFTMAX
from plaintree.model.model import ROWS_PER_ENSEMBLE_TASK, Model
from plaintree.model.page import subject_of, term_subjects, used_subjects
from plaintree.model.routing import (
    BLOCK,
    Table,
    borrow_member,
    choose_branch,
    fill_table,
    member,
    new_table,
    term_value,
    visit,
)
from plaintree.parallel import in_threads
from plaintree.predict.link_attribution import through_normalizing, through_range, through_softmax

N_TOP = 3
"""How many of a target's contributions its reason names."""
NUMBERS_AT_ONCE = 2**20
_NUMBERS, _CLASSES, _FLAGS = range(3)
_NO_CLASS = -1


class Contributions(NamedTuple):
    """They are to the predicted number, or to the probability of the predicted label."""

    baselines: Floats
    """(rows, targets)"""
    values: Floats
    """(rows, targets, slots)."""
    top: Floats
    """(rows, targets, N_TOP, 3): the largest first, each as its slot, the row's value there and its size, or as 0s.
    For two classes these are to the probability of the positive one."""


class Credits(NamedTuple):
    """What a walk through the trees finds, before the link."""

    starts: Floats
    """(rows, outputs)"""
    by_output: Floats
    """(rows, slots, outputs)"""
    scores: Floats
    """(rows, outputs): the weighted sum of the leaves, if every row follows one plain path."""


def max_visited(model: Model) -> int:
    """The most nodes that a row can visit in one tree, or 0 if every row follows one plain path."""
    trees, bounds = model.joined
    is_simple = not len(trees.terms) and FRACTIONAL not in trees.nodes["missing"]
    return 0 if is_simple else int(np.diff(bounds[:, 0]).max())


class Attributor:
    def __init__(self, model: Model) -> None:
        self._model, (trees, bounds) = model, model.joined
        schema, subjects = model.schema, {subject: slot for slot, subject in enumerate(used_subjects(model))}
        used = np.array([subject.feature for subject in subjects], np.int64)
        # The slot of each feature, and then of each term of a page, which may join two features.
        owners = [subject_of(schema, feature) for feature in range(len(schema.features))]
        owners += term_subjects(schema, trees.terms) if model.is_page else []
        slots = np.array([subjects.get(owner, 0) for owner in owners], np.int64)
        max_nodes = max_visited(model)
        kind = {"numbers": _NUMBERS, "classes": _CLASSES, "flags": _FLAGS}[model.schema.target.kind]
        expected = _expected_outputs(trees, bounds)
        spoken, link = _NO_CLASS if model.positive is None else model.positive, LINKS[model.link]
        self._trees = trees, bounds, expected, slots, len(used), max_nodes
        self._link = used, kind, link, model.bound_array, spoken
        self._is_plain_sum = model.combine == "sum" and not max_nodes
        self._tree_weights = model.weight_array.reshape(-1, 1, 1)
        per_row = (len(used) + (1 if model.combine == "sum" else len(model.trees))) * model.schema.target.n_outputs
        self._step = max(1, min(NUMBERS_AT_ONCE // per_row, ROWS_PER_ENSEMBLE_TASK // 2))

    def finds_scores(self, n_rows: int) -> bool:
        """Whether `credit` takes so many rows, and its scores are the model's."""
        return self._is_plain_sum and n_rows <= self._step

    def credit(self, x: Floats) -> Credits:
        model, weights = self._model, self._tree_weights
        if model.combine != "sum":
            weights = model.member_weights(x, np.stack([tree.outputs(x) for tree in model.trees]))
        return Credits._make(_credit(x, weights, *self._trees))

    def attribute(self, x: Floats, predicted: Floats, credits: Credits | None = None) -> Contributions:
        if len(x) > (step := self._step):
            parts = [slice(at, at + step) for at in range(0, len(x), step)]
            chunks = in_threads(lambda part: self.attribute(x[part], predicted[part]), parts)
            return Contributions(*map(np.concatenate, zip(*chunks, strict=True)))
        starts, by_output, _ = credits or self.credit(x)
        return Contributions._make(_through_link(x, predicted, starts, by_output, *self._link))


@kernel
def _credit(
    x: Floats,
    weights: Floats,
    trees: TreeArrays,
    bounds: Ints,
    expected: Floats,
    slots: Ints,
    n_slots: int,
    max_nodes: int,
) -> tuple[Floats, Floats, Floats]:
    """`weights` is (trees, rows, outputs), or (trees, 1, 1). `max_nodes` is 0 if every row follows one plain path."""
    shape = len(x), expected.shape[1]
    starts, by_output, scores = np.zeros(shape), np.zeros((len(x), n_slots, shape[1])), np.zeros(shape)
    nodes, shares = np.empty(max_nodes, np.int64), np.empty(max_nodes)
    table = new_table(bounds, len(x) if n_slots and not max_nodes and weights.size == len(weights) else 0)
    reached = np.zeros(len(x), np.int64)
    _credit_trees(x, weights, trees, bounds, expected, slots, nodes, shares, table, reached, starts, by_output, scores)
    return starts, by_output, scores


@kernel
def _through_link(
    x: Floats,
    predicted: Floats,
    starts: Floats,
    by_output: Floats,
    used: Ints,
    kind: int,
    link: int,
    limits: Floats,
    spoken: int,
) -> tuple[Floats, Floats, Floats]:
    n_targets, n_outputs = predicted.shape[1], starts.shape[1]
    baselines, values = np.empty((len(x), n_targets)), np.empty((len(x), n_targets, len(used)))
    top, scratch = np.zeros((len(x), n_targets, N_TOP, 3)), np.empty((3, n_outputs))
    for i in range(len(x)):
        for j in range(n_targets):
            k = j if kind != _CLASSES else int64(predicted[i, 0])
            if link == SOFTMAX:
                baselines[i, j] = through_softmax(starts[i], by_output[i], k, scratch, values[i, j])
            elif link == NORMALIZE:
                baselines[i, j] = through_normalizing(starts[i], by_output[i], k, scratch, values[i, j])
            elif link == EXP or len(limits):
                baselines[i, j] = through_range(starts[i, k], by_output[i], k, link == EXP, limits, values[i, j])
            else:
                says_no = kind == _FLAGS and not predicted[i, j]
                baselines[i, j] = 1 - starts[i, k] if says_no else starts[i, k]
                for slot in range(len(used)):
                    values[i, j, slot] = -by_output[i, slot, k] if says_no else by_output[i, slot, k]
            keep_largest(x[i], used, values[i, j], top[i, j])
            for rank in range(N_TOP * (spoken != _NO_CLASS and predicted[i, j] != spoken)):
                top[i, j, rank, 2] *= -1
    return baselines, values, top


@inner
def _credit_trees(
    x: Floats,
    weights: Floats,
    trees: TreeArrays,
    bounds: Ints,
    expected: Floats,
    slots: Ints,
    nodes: Ints,
    shares: Floats,
    table: Table,
    reached: Ints,
    starts: Floats,
    by_output: Floats,
    scores: Floats,
) -> None:
    for index in range(len(weights)):
        tree, means = borrow_member(trees, bounds, index), expected[bounds[index, 0] :]
        if len(table[0]):
            fill_table(tree, table[0][: bounds[index + 1, 0] - bounds[index, 0]], table[1])
            for start in range(0, len(x), BLOCK):
                block, weight_of_all = x[start : start + BLOCK], weights[index, 0, 0]
                _credit_by_table(table, means, weight_of_all, slots, block, reached[start:], by_output[start:])
        for i in range(len(x)):
            weight = weights[index, min(i, weights.shape[1] - 1)]
            for k in range(starts.shape[1]):
                starts[i, k] += weight[min(k, len(weight) - 1)] * means[0, k]
            if len(nodes):
                visited = nodes[: visit(tree, x[i], nodes, shares)]
                _credit_nodes(tree, means, weight, slots, x[i], visited, shares, by_output[i])
            else:
                leaf = _credit_path(tree, means, weight, slots, x[i], reached[i], by_output[i])
                for k in range(scores.shape[1]):
                    scores[i, k] += weight[min(k, len(weight) - 1)] * tree.values[leaf, k]


@inner
def keep_largest(row: Floats, used: Ints, contributions: Floats, top: Floats) -> None:
    """An insertion sort that keeps only `N_TOP` entries."""
    for slot, size in enumerate(contributions):
        for rank in range(N_TOP - 1, -1, -1):
            if abs(size) > abs(top[rank, 2]):
                for field in range(3 * (rank + 1 < N_TOP)):
                    top[rank + 1, field] = top[rank, field]
                top[rank, 0], top[rank, 1], top[rank, 2] = slot, row[used[slot]], size
    for rank in range(1, N_TOP):
        top[rank, 2] *= abs(top[rank, 2]) > 1e-9 * abs(top[0, 2])  # Less is rounding error.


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
def _credit_split(
    tree: TreeArrays, index: int, row: Floats, slots: Ints, k: int, amount: float, credits: Floats
) -> None:
    """An oblique split's features share the credit by how far each is from its mean."""
    split = tree.tests[index]
    if split["kind"] != OBLIQUE:
        credits[slots[split["feature"]], k] += amount
        return
    total = 0.0
    for crediting in range(2):
        for term in range(split["first_term"], split["first_term"] + split["n_terms"]):
            influence = abs(tree.coefficients[term, 0] * (term_value(tree, term, row) - tree.terms[term]["centre"]))
            influence = (
                min(influence, 1e100) + 1e-100 if influence >= 0 else 1e100
            )  # A missing value that left it undecided.
            if crediting:
                credits[slots[tree.terms[term]["feature"]], k] += amount * (influence / total)
            else:
                total += influence


@inner
def _credit_by_table(
    table: Table, expected: Floats, weight: float, slots: Ints, x: Floats, reached: Ints, credits: Floats
) -> None:
    """As `descend_by_table`, crediting each step. `_credit_path` goes on from the nodes that the rows have reached."""
    (junctions, exits, moving), count = table, len(x)
    for row in range(count):
        reached[row], moving[row] = 0, row
    while count:
        n_moving, count = count, 0
        for at in range(n_moving):
            row = uint32(moving[uint32(at)])
            node = uint32(reached[row])
            taken, slot = take_exit(junctions[node], exits, x, row), uint32(slots[junctions[node]["feature"]])
            reached[row] = child = uint32(max(taken, ~taken))
            credits[row, slot, 0] += weight * (expected[child, 0] - expected[node, 0])
            for k in range(1, credits.shape[2]):
                credits[row, slot, k] += weight * (expected[child, k] - expected[node, k])
            moving[uint32(count)] = row
            count += taken >= 0


@inner
def _credit_path(
    tree: TreeArrays, expected: Floats, weight: Floats, slots: Ints, row: Floats, node: int, credits: Floats
) -> int:
    """From `node` down, for a tree without terms in which every row takes one branch. Return the leaf."""
    while tree.steps[node]["threshold"] != np.inf:
        step = tree.steps[node]
        feature, child = step["feature"], step["lower"] + (row[step["feature"]] > step["threshold"])
        if child == node or np.isnan(row[feature]):
            branch, n_undecided = choose_branch(tree, node, row)
            split = tree.nodes[node]
            child = split["first_child"] + branch
            feature = tree.tests[split["first_test"] + n_undecided % split["n_tests"]]["feature"]
        for k in range(credits.shape[1]):
            credits[slots[feature], k] += weight[min(k, len(weight) - 1)] * (expected[child, k] - expected[node, k])
        node = child
    return node


@inner
def _credit_nodes(
    tree: TreeArrays,
    expected: Floats,
    weight: Floats,
    slots: Ints,
    row: Floats,
    nodes: Ints,
    shares: Floats,
    credits: Floats,
) -> None:
    for i in range(len(nodes)):
        node = tree.nodes[nodes[i]]
        branch, n_undecided = choose_branch(tree, nodes[i], row)
        for k in range(credits.shape[1]):
            share = shares[i] * weight[min(k, len(weight) - 1)]
            for term in range(node["first_term"], node["first_term"] + node["n_terms"]):
                distance = term_value(tree, term, row) - tree.terms[term]["centre"]
                owner = (
                    len(slots) - len(tree.terms) + term if tree.terms[term]["operator"] else tree.terms[term]["feature"]
                )
                credits[slots[owner], k] += share * tree.coefficients[term, k] * distance
            if node["n_children"] and branch != FRACTIONAL:
                change = (
                    expected[node["first_child"] + branch, k] - expected[nodes[i], k] + _term_means(tree, nodes[i], k)
                )
                deciding = node["first_test"] + (n_undecided if n_undecided < node["n_tests"] else 0)
                _credit_split(tree, deciding, row, slots, k, share * change, credits)
