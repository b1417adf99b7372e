"""Making a grown tree keep the directions in `Dataset.monotone`, for every row.

Growth refuses a split that goes the wrong way, but the leaves below its two branches can still cross. Two leaves are
ordered if some row passes from one to the other as a directed feature rises. Those that break their order are pooled,
by the generalised pool-adjacent-violators algorithm (Burdakov, Grimvall and Hussian 2004). Unlike bounds that are
handed down from a split, this leaves alone the leaves between which no row can pass.
"""

from typing import NamedTuple

import numpy as np

from plaintree.arrays import Flags, Floats, Ints
from plaintree.compiled import allocating, inner, int64, kernel
from plaintree.learners.common.columns import label_counts
from plaintree.model.layout import CATEGORICAL, IS_MISSING, NUMERIC, TreeArrays
from plaintree.model.routing import choose_branch
from plaintree.model.tree import Tree
from plaintree.table.dataset import Dataset

NONE = -1


class Region(NamedTuple):
    """For each feature, the values that a row in one leaf can have."""

    above: Floats
    at_most: Floats
    missing: Flags
    labels: Flags
    """(features, labels)"""
    n_labels: Ints
    row: Floats
    """Scratch space for asking a split about one value."""


def monotone_tree(tree: Tree, dataset: Dataset, weights: Floats | None = None) -> Tree:
    """Pool leaves by their `weights` until the last output keeps the directions, and drop the splits that this empties.

    The tree must have binary splits on one feature, without surrogates or shared rows. Call this last: pruning,
    shrinking and recounting can each undo it.
    """
    if dataset.monotone is None:
        return tree
    n_labels = label_counts(dataset.schema)
    count = len(n_labels)
    labels = np.ones((count, n_labels.max()), np.bool_)
    region = Region(np.empty(count), np.empty(count), np.empty(count, np.bool_), labels, n_labels, np.empty(count))
    weights = np.maximum(tree.nodes["weight"] if weights is None else weights, 1e-300)
    values, keep_split = _pool(tree.arrays, tree.parents, dataset.monotone, region, weights)
    return tree.with_values(values).pruned(keep_split)


@kernel
def _pool(tree: TreeArrays, parents: Ints, signs: Ints, region: Region, weights: Floats) -> tuple[Floats, Flags]:
    """Visit the leaves so that each comes after all that must not exceed it, and pool it with those that do."""
    size, values, masses = len(parents), tree.values.copy(), weights.copy()
    lesser, edges = _orient(tree, signs, region.row)
    pools, seen, found = np.arange(size), np.full(size, NONE), np.empty(size, np.int64)
    below = [found[:0].copy() for _ in range(size)]  # For each pool, the pools that must not exceed it.
    pending, stack, n_checks = [int64(0)], np.empty(size, np.int64), 0
    while pending:
        node = pending.pop()
        if tree.nodes[node]["n_children"]:
            first, branch = tree.nodes[node]["first_child"], max(lesser[node], 0)
            pending.append(first + 1 - branch)
            pending.append(first + branch)
            continue
        members = found[: _lesser_neighbours(tree, parents, lesser, edges, region, node, stack, found)].copy()
        while True:
            n_checks, count, worst = n_checks + 1, 0, node
            seen[node] = n_checks
            for member in members:
                pool = _pool_of(pools, member)
                if seen[pool] != n_checks:
                    seen[pool], members[count], count = n_checks, pool, count + 1
                    worst = pool if values[pool, -1] > values[worst, -1] else worst
            if worst == node:
                below[node] = members[:count].copy()
                break
            _average(values, masses, node, node, worst)
            pools[worst], members = node, np.concatenate((members[:count], below[worst]))
            below[worst] = found[:0].copy()
    return values, _summarise(tree, pools, weights, values)


@allocating
def _orient(tree: TreeArrays, signs: Ints, row: Floats) -> tuple[Ints, Floats]:
    """For each split of a directed feature, the branch that must be lower, and the values at the two edges."""
    lesser, edges = np.full(len(tree.nodes), NONE), np.zeros((len(tree.nodes), 2))
    for node in range(len(tree.nodes)):
        if tree.nodes[node]["n_children"]:
            test = tree.tests[tree.nodes[node]["first_test"]]
            low, high = 0.0, 1.0  # The only directed labels are false and true.
            if test["kind"] == NUMERIC:
                low, high = test["threshold"], np.nextafter(test["threshold"], np.inf)
            edges[node, 0], edges[node, 1] = (low, high) if signs[test["feature"]] > 0 else (high, low)
            branch = _branch(tree, node, edges[node, 0], row)
            if signs[test["feature"]] and branch != _branch(tree, node, edges[node, 1], row):
                lesser[node] = branch
    return lesser, edges


@inner
def _lesser_neighbours(
    tree: TreeArrays, parents: Ints, lesser: Ints, edges: Floats, region: Region, leaf: int, stack: Ints, found: Ints
) -> int:
    """List the leaves just across each directed split that this leaf touches from above. Return their count."""
    _set_region(tree, parents, region, leaf)
    count, child = 0, leaf
    while child:
        split = parents[child]
        first, directed = tree.nodes[split]["first_child"], _feature(tree, split)
        depth = int64(lesser[split] == 1 - (child - first) and _holds(region, directed, edges[split, 1]))
        stack[0], child = first + lesser[split], split
        while depth:
            depth -= 1
            node = stack[depth]
            if not tree.nodes[node]["n_children"]:
                found[count], count = node, count + 1
                continue
            for branch in range(2):
                if _feature(tree, node) == directed:
                    is_reached = _branch(tree, node, edges[split, 0], region.row) == branch
                else:
                    is_reached = _overlaps(tree, node, branch, region)
                if is_reached:
                    stack[depth], depth = tree.nodes[node]["first_child"] + branch, depth + 1
    return count


@inner
def _set_region(tree: TreeArrays, parents: Ints, region: Region, leaf: int) -> None:
    for feature in range(len(region.above)):
        region.above[feature], region.at_most[feature], region.missing[feature] = -np.inf, np.inf, True
        for code in range(region.n_labels[feature]):
            region.labels[feature, code] = True
    child = leaf
    while child:
        node = parents[child]
        test, branch = tree.tests[tree.nodes[node]["first_test"]], child - tree.nodes[node]["first_child"]
        feature, child = test["feature"], node
        region.missing[feature] &= _branch(tree, node, np.nan, region.row) == branch
        for code in range(region.n_labels[feature]):
            region.labels[feature, code] &= _branch(tree, node, np.float64(code), region.row) == branch
        threshold = np.inf if test["kind"] == IS_MISSING else test["threshold"]
        if branch:
            region.above[feature] = max(region.above[feature], threshold)
        else:
            region.at_most[feature] = min(region.at_most[feature], threshold)


@inner
def _holds(region: Region, feature: int, value: float) -> bool:
    if region.n_labels[feature]:
        return bool(region.labels[feature, int64(value)])
    return bool(region.above[feature] < value <= region.at_most[feature])


@inner
def _overlaps(tree: TreeArrays, node: int, branch: int, region: Region) -> bool:
    """Whether a row of the region can take this branch."""
    test = tree.tests[tree.nodes[node]["first_test"]]
    feature, is_presence = test["feature"], test["kind"] == IS_MISSING
    if region.missing[feature] and branch == (1 if is_presence else tree.nodes[node]["missing"]):
        return True
    if test["kind"] == CATEGORICAL:
        for code in range(region.n_labels[feature]):
            if region.labels[feature, code] and _branch(tree, node, np.float64(code), region.row) == branch:
                return True
        return False
    above, at_most, threshold = region.above[feature], region.at_most[feature], test["threshold"]
    if is_presence:
        threshold = np.inf
    return bool(max(above, threshold) < at_most if branch else above < min(at_most, threshold))


@inner
def _feature(tree: TreeArrays, node: int) -> int:
    return int64(tree.tests[tree.nodes[node]["first_test"]]["feature"])


@inner
def _branch(tree: TreeArrays, node: int, value: float, row: Floats) -> int:
    row[_feature(tree, node)] = value
    return choose_branch(tree, node, row)[0]


@inner
def _pool_of(pools: Ints, node: int) -> int:
    while pools[node] != node:
        pools[node] = pools[pools[node]]
        node = pools[node]
    return node


@inner
def _average(values: Floats, masses: Floats, into: int, one: int, other: int) -> None:
    """The mean stays between the two values despite rounding, since the order must hold exactly."""
    masses[into], share = masses[one] + masses[other], masses[other] / (masses[one] + masses[other])
    for k in range(values.shape[1]):
        a, b = values[one, k], values[other, k]
        values[into, k] = min(max(a + share * (b - a), min(a, b)), max(a, b))


@kernel
def _summarise(tree: TreeArrays, pools: Ints, weights: Floats, values: Floats) -> Flags:
    """Give each leaf its pool's value, and a split above a changed leaf the mean below it. Flag useful splits."""
    size, masses = len(pools), weights.copy()
    keep_split, changed = np.zeros(size, np.bool_), np.zeros(size, np.bool_)
    for node in range(size - 1, -1, -1):
        if not tree.nodes[node]["n_children"]:
            for k in range(values.shape[1]):
                values[node, k] = values[_pool_of(pools, node), k]
            changed[node] = values[node, -1] != tree.values[node, -1]
            continue
        first = tree.nodes[node]["first_child"]
        keep_split[node] = keep_split[first] or keep_split[first + 1] or values[first, -1] != values[first + 1, -1]
        changed[node] = changed[first] or changed[first + 1] or not keep_split[node]
        if changed[node]:
            _average(values, masses, node, int64(first), int64(first + 1))
    return keep_split
