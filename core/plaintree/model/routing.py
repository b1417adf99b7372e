"""Kernels that route rows to their leaves and add up the leaves' outputs.

A node's tests are its primary split, then its surrogates. The first that can decide picks the branch. If none can, the
row takes the node's `missing` branch or, if that is FRACTIONAL, every branch in proportion to its weight, as in C4.5.
"""

from typing import TypeAlias

import numpy as np

from plaintree.arrays import Flags, Floats, Ints, Records
from plaintree.compiled import allocating, inlined, inner, int64, kernel, uint32
from plaintree.model.block_traversal import JUNCTION, descend_by_table, descend_numeric, flag_nan_rows, step_down
from plaintree.model.layout import CATEGORICAL, DIFFERENCE, FRACTIONAL, IS_MISSING, NUMERIC, OBLIQUE, RATIO, TreeArrays

UNDECIDED = -1
BLOCK = 128
"""Rows that are routed together, few enough to stay in the processor's cache."""
_LEAST_TABLE_ROWS, _TABLE_ENTRIES_PER_ROW = 16, 32
"""For fewer rows, making a tree's table takes longer than it saves."""

Table: TypeAlias = tuple[Records, Ints, Ints]
"""A tree's junctions and exits, and scratch space for a block's rows."""


@inlined
def label_branch(labels: Records, first: int, count: int, value: float) -> int:
    """Binary search for a category's code among `labels[first : first + count]`."""
    low, high = first + 0, first + count
    while low < high:
        middle = (low + high) >> 1
        if labels[middle]["code"] < value:
            low = middle + 1
        else:
            high = middle
    return labels[low]["branch"] if low < first + count and labels[low]["code"] == value else UNDECIDED


@inlined
def term_value(tree: TreeArrays, index: int, row: Floats) -> float:
    term = tree.terms[index]
    value: float = row[term["feature"]]
    if term["operator"] == RATIO:
        value = value / row[term["second"]] if row[term["second"]] else np.nan
    elif term["operator"]:
        value = value - row[term["second"]] if term["operator"] == DIFFERENCE else value * row[term["second"]]
    if np.isnan(value):
        value = term["missing"]
    elif term["n_labels"]:
        value = 0.0 if label_branch(tree.labels, term["first_label"], term["n_labels"], value) == UNDECIDED else 1.0
    else:
        value = min(max(value, term["low"]), term["high"])
    return float(value - term["origin"])


@inlined
def test_branch(tree: TreeArrays, index: int, row: Floats) -> int:
    test = tree.tests[index]
    if test["kind"] == OBLIQUE:
        value = 0.0
        for term in range(test["first_term"], test["first_term"] + test["n_terms"]):
            value += tree.coefficients[term, 0] * term_value(tree, term, row)
    else:
        value = row[test["feature"]]
    if test["kind"] == IS_MISSING:
        return 1 if np.isnan(value) else 0
    if np.isnan(value):
        return UNDECIDED
    if test["kind"] == CATEGORICAL:
        return label_branch(tree.labels, test["first_label"], test["n_labels"], value)
    return 1 if (value > test["threshold"]) != (test["flipped"] != 0) else 0


@inner
def choose_branch(tree: TreeArrays, index: int, row: Floats) -> tuple[int, int]:
    """Return the branch (or FRACTIONAL), and how many of the node's tests could not decide."""
    node = tree.nodes[index]
    for n_undecided in range(node["n_tests"]):
        branch = test_branch(tree, node["first_test"] + n_undecided, row)
        if branch != UNDECIDED:
            return branch, n_undecided
    return node["missing"], node["n_tests"]


def _member(trees: TreeArrays, bounds: Ints, index: int) -> TreeArrays:
    """One tree out of the concatenated arrays of an ensemble. `bounds[index]` is where each of its arrays starts."""
    starts = bounds[index]
    return TreeArrays(
        trees.nodes[starts[0] :],
        trees.tests[starts[1] :],
        trees.terms[starts[2] :],
        trees.labels[starts[3] :],
        trees.values[starts[4] :],
        trees.coefficients[starts[5] :],
        trees.steps[starts[6] :],
    )


member = kernel(_member)
borrow_member = inlined(_member)
"""The same for `inner` functions only. Counting references to a tree's arrays takes longer than walking it."""


@inner
def _descend_row(tree: TreeArrays, x: Floats, row: int, node: int) -> tuple[int, bool]:
    by_primary = True
    while node != FRACTIONAL and tree.steps[node]["threshold"] != np.inf:
        if tree.steps[node]["lower"] != node and not np.isnan(x[row, tree.steps[node]["feature"]]):
            node = int64(step_down(tree.steps, x, row, uint32(node)))
        else:
            branch, n_undecided = choose_branch(tree, node, x[row])
            by_primary &= n_undecided == 0
            node = FRACTIONAL if branch == FRACTIONAL else tree.nodes[node]["first_child"] + branch
    return node, by_primary


@inner
def _descend_block(tree: TreeArrays, x: Floats, has_nan: Flags, leaves: Ints, by_primary: Flags) -> bool:
    """Fill `leaves`, clear `by_primary` where a primary split could not decide, and return whether no row is split."""
    descend_numeric(tree.steps, x, leaves)
    any_unfinished, none_fractional = False, True
    for i in range(len(x)):
        any_unfinished |= has_nan[i] | (tree.steps[uint32(leaves[i])]["threshold"] != np.inf)
    for i in range(len(x) * any_unfinished):
        leaves[i], by_primary[i] = _descend_row(tree, x, i, 0 if has_nan[i] else leaves[i])
        none_fractional &= leaves[i] != FRACTIONAL
    return none_fractional


@allocating
def new_table(bounds: Ints, n_rows: int) -> Table:
    """Room for any one of the trees, or none if a table would not repay so few rows."""
    size, n_labels = 0, 0
    for index in range(len(bounds) - 1):
        size = max(size, bounds[index + 1, 0] - bounds[index, 0])
        n_labels = max(n_labels, bounds[index + 1, 3] - bounds[index, 3])
    if n_rows < max(_LEAST_TABLE_ROWS, (size + n_labels // 4) // _TABLE_ENTRIES_PER_ROW):
        size = n_labels = n_rows = 0
    return np.empty(size, JUNCTION), np.empty(4 * (size + n_labels + n_rows), np.int32), np.empty(BLOCK, np.int32)


@inlined
def _exit(tree: TreeArrays, index: int, branch: int) -> int:
    """The descent ends at a leaf, and before a surrogate or the sharing of a row."""
    node = tree.nodes[index]
    branch = node["missing"] if branch == UNDECIDED and node["n_tests"] == 1 else branch
    if branch < 0:
        return ~index
    child = int64(node["first_child"] + branch)
    return child if tree.nodes[child]["n_children"] else ~child


@inner
def fill_table(tree: TreeArrays, junctions: Records, exits: Ints) -> None:
    """It also ends at a sum, and at labels for whose codes there is no room."""
    free = 3 * len(junctions)
    for index in range(len(junctions)):
        junction, first = junctions[index], 3 * index
        junction["threshold"], junction["last_code"], junction["feature"] = np.inf, 0, 0
        exits[first] = exits[first + 1] = exits[first + 2] = ~index
        if tree.nodes[index]["n_children"]:
            test, undecided = tree.tests[tree.nodes[index]["first_test"]], _exit(tree, index, int64(UNDECIDED))
            junction["feature"] = test["feature"] * (test["kind"] != OBLIQUE)
            if test["kind"] == NUMERIC:
                lower, junction["threshold"], exits[first] = int64(test["flipped"] != 0), test["threshold"], undecided
                exits[first + 1], exits[first + 2] = _exit(tree, index, lower), _exit(tree, index, 1 - lower)
            elif test["kind"] == IS_MISSING:
                exits[first], exits[first + 1] = _exit(tree, index, int64(1)), _exit(tree, index, int64(0))
            elif test["kind"] == CATEGORICAL and test["n_labels"]:
                end = test["first_label"] + test["n_labels"]
                beyond = tree.labels[end - 1]["code"] + 1
                if free + beyond + 2 <= len(exits):
                    first, free, junction["last_code"] = free, free + beyond + 2, beyond
                    for at in range(first, free):
                        exits[at] = undecided
                    for at in range(test["first_label"], end):
                        label = tree.labels[at]
                        exits[first + 1 + label["code"]] = _exit(tree, index, int64(label["branch"]))
        junction["first_exit"] = first


@kernel
def find_leaves(tree: TreeArrays, x: Floats) -> tuple[Ints, Flags]:
    """Return each row's leaf (or FRACTIONAL), and whether primary splits decided every step of its path."""
    leaves, by_primary, has_nan = np.empty(len(x), np.int64), np.ones(len(x), np.bool_), np.empty(BLOCK, np.bool_)
    for start in range(0, len(x), BLOCK):
        flag_nan_rows(x[start : start + BLOCK], has_nan)
        _descend_block(tree, x[start : start + BLOCK], has_nan, leaves[start:], by_primary[start:])
    return leaves, by_primary


@inner
def visit(tree: TreeArrays, row: Floats, nodes: Ints, shares: Floats) -> int:
    """List every node that the row reaches, parents first, with the share of the row that does. Return the count."""
    nodes[0], shares[0] = 0, 1.0
    done, count = 0, 1
    while done < count:
        node = tree.nodes[nodes[done]]
        if node["n_children"]:
            branch, _ = choose_branch(tree, nodes[done], row)
            if branch == FRACTIONAL:
                children = range(node["first_child"], node["first_child"] + node["n_children"])
                total = 0.0
                for child in children:
                    total += tree.nodes[child]["weight"]
                for child in children:
                    if tree.nodes[child]["weight"] > 0:
                        nodes[count], shares[count] = child, shares[done] * tree.nodes[child]["weight"] / total
                        count += 1
            else:
                nodes[count], shares[count] = node["first_child"] + branch, shares[done]
                count += 1
        done += 1
    return count


@inner
def add_row_output(tree: TreeArrays, row: Floats, weight: float, nodes: Ints, shares: Floats, total: Floats) -> None:
    """The general path, for formulas and fractional rows. `nodes` and `shares` are scratch space for `visit`."""
    for i in range(visit(tree, row, nodes, shares)):
        node = tree.nodes[nodes[i]]
        for term in range(node["first_term"], node["first_term"] + node["n_terms"]):
            value = weight * shares[i] * term_value(tree, term, row)
            for k in range(len(total)):
                total[k] += value * tree.coefficients[term, k]
        if not node["n_children"]:
            for k in range(len(total)):
                total[k] += weight * shares[i] * tree.values[nodes[i], k]


@inner
def _add_leaves(values: Floats, leaves: Ints, weight: float, totals: Floats) -> None:
    for k in range(totals.shape[1]):
        for i in range(len(totals)):
            totals[i, k] += weight * values[uint32(leaves[i]), k]


@kernel
def add_outputs(trees: TreeArrays, bounds: Ints, weights: Floats, formulas: bool, x: Floats, totals: Floats) -> None:
    """Add each tree's output for each row, times the tree's weight, to `totals`."""
    leaves, by_primary = np.full(BLOCK, FRACTIONAL, np.int64), np.empty(BLOCK, np.bool_)
    size = 0
    for index in range(len(weights)):
        size = max(size, bounds[index + 1, 0] - bounds[index, 0])
    scratch = leaves, by_primary, np.empty(len(x), np.bool_), np.empty(size, np.int64), np.empty(size)
    table = new_table(bounds, 0 if formulas or not x.size else len(x))
    _add_trees(trees, bounds, weights, formulas, x, totals, scratch, table)


@inner
def _add_trees(
    trees: TreeArrays,
    bounds: Ints,
    weights: Floats,
    formulas: bool,
    x: Floats,
    totals: Floats,
    scratch: tuple[Ints, Flags, Flags, Ints, Floats],
    table: Table,
) -> None:
    leaves, by_primary, has_nan, nodes, shares = scratch
    (junctions, exits, moving), any_nan = table, False
    for index in range(len(weights)):
        tree, has_table = borrow_member(trees, bounds, index), False
        for start in range(0, len(x), BLOCK):
            block = x[start : start + BLOCK]
            if index == 0:
                any_nan |= flag_nan_rows(block, has_nan[start:])
            if len(junctions) and (any_nan or bounds[index + 1, 3] > bounds[index, 3]):
                if not has_table:
                    fill_table(tree, junctions[: bounds[index + 1, 0] - bounds[index, 0]], exits)
                descend_by_table(junctions, exits, block, leaves, moving)
                has_table = all_whole = True
                for i in range(len(block)):
                    if tree.steps[uint32(leaves[i])]["threshold"] != np.inf:
                        leaves[i], _ = _descend_row(tree, block, i, leaves[i])
                        all_whole &= leaves[i] != FRACTIONAL
            else:
                all_whole = not formulas and _descend_block(tree, block, has_nan[start:], leaves, by_primary)
            if all_whole:
                _add_leaves(tree.values, leaves, weights[index], totals[start : start + BLOCK])
                continue
            for i in range(len(block)):
                if leaves[i] != FRACTIONAL:
                    for k in range(totals.shape[1]):
                        totals[start + i, k] += weights[index] * tree.values[leaves[i], k]
                else:
                    add_row_output(tree, block[i], weights[index], nodes, shares, totals[start + i])


@kernel
def trace(tree: TreeArrays, row: Floats) -> Ints:
    """For each split that the row reaches: the node, the branch (or FRACTIONAL), and how many tests were undecided."""
    nodes, shares = np.empty(len(tree.nodes), np.int64), np.empty(len(tree.nodes))
    count = visit(tree, row, nodes, shares)
    path, length = np.empty((count, 3), np.int64), 0
    for node in nodes[:count]:
        if tree.nodes[node]["n_children"]:
            path[length, 0] = node
            path[length, 1], path[length, 2] = choose_branch(tree, node, row)
            length += 1
    return path[:length]
