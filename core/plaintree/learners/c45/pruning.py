"""Error-based pruning (Quinlan 1993): a subtree is replaced by a leaf, or by its largest branch (subtree raising).

A leaf's errors are estimated by the upper confidence bound of its training errors. At a confidence of 0.25, six rows
without an error count as `6 × (1 - 0.25 ** (1 / 6))` = 1.24 errors.
"""

import numpy as np

from plaintree.compiled import allocating, inner, int64, kernel
from plaintree.learners.c45.cases import (
    NO_NODE,
    TOLERANCE,
    CaseData,
    GrowingNode,
    GrowingTree,
    InductionParams,
    Partition,
    branch_cases,
    largest_branch,
    make_leaf,
    no_split,
    partition_cases,
    weight_and_errors,
    with_new_labels,
    with_split,
)

MARGIN = 0.1 + TOLERANCE
"""The simpler tree wins unless it is expected to make this many errors more."""
MIN_ERROR_REDUCTION = 1e-3


@inner
def _upper_bound(errors: float, weight: float, params: InductionParams) -> float:
    """Wilson's bound with half an error added, as a number of errors."""
    if errors + 0.5 >= weight:
        return max(weight, errors)
    seen, square = errors + 0.5, params.z**2
    spread: float = params.z * np.sqrt(seen * (1 - seen / weight) + square / 4)
    return (seen + square / 2 + spread) / (1 + square / weight)


@inner
def _estimated_errors(leaf: GrowingNode, params: InductionParams) -> float:
    weight, errors = weight_and_errors(leaf.totals)
    if weight < TOLERANCE:
        return 0.0
    unit = weight / leaf.rows if params.relative_weights else 1.0
    return unit * _pessimistic(errors / unit, weight / unit, params)


@inner
def _pessimistic(errors: float, weight: float, params: InductionParams) -> float:
    if errors >= 1:
        return _upper_bound(errors, weight, params)
    # The binomial bound is exact for no errors, and is interpolated from there to one.
    no_errors: float = weight * (1 - params.confidence ** (1 / weight))
    return no_errors + errors * (_upper_bound(1.0, weight, params) - no_errors)


@allocating
def _errors_if_raised(
    data: CaseData, tree: GrowingTree, top: int, rows: Partition, which: int, params: InductionParams
) -> float:
    """The estimated errors of the subtree at `top` if it were raised, and so received branch `which` of `rows`."""
    pending, errors = [(top, rows, which)], 0.0
    while pending:
        node, source, branch = pending.pop()
        cases = branch_cases(source, branch)
        if node == NO_NODE or not len(tree[node].split.children):
            errors += _estimated_errors(make_leaf(data, cases), params)
        else:
            split = with_new_labels(data, tree[node].split, cases)
            partition = partition_cases(data, split, cases)
            largest = largest_branch(partition.shares, 1.0)
            for step in range(len(split.children)):
                branch = (largest + step) % len(split.children)
                pending.append((split.children[branch], partition, branch))
    return errors


@kernel
def prune(data: CaseData, tree: GrowingTree, root: Partition, params: InductionParams) -> None:
    """Visit each node twice: on the way down to recompute its cases, and on the way up to decide on pruning."""
    # Not a comprehension: with one in the function, Numba drops the store into `split.children` as dead code.
    estimates = [0.0] * len(tree)
    pending = [(int64(0), root, int64(0), int64(NO_NODE))]
    while pending:
        node, source, branch, largest = pending.pop()
        current = tree[node]
        if largest == NO_NODE:
            cases = branch_cases(source, branch)
            leaf = tree[node] = make_leaf(data, cases)
            estimates[node] = _estimated_errors(leaf, params)
            if len(current.split.children):
                split = with_new_labels(data, current.split, cases)
                partition = partition_cases(data, split, cases)
                tree[node] = with_split(leaf, split, partition)
                for child_branch in range(len(current.split.children), len(split.children)):
                    split.children[child_branch] = len(tree)
                    tree.append(leaf)
                    estimates.append(0.0)
                largest = split.children[largest_branch(partition.shares, weight_and_errors(leaf.totals)[0])]
                pending.append((node, source, branch, largest))
                for child_branch in range(len(split.children)):
                    pending.append((split.children[child_branch], partition, child_branch, int64(NO_NODE)))
            continue
        as_tree, as_raised = 0.0, np.inf
        for child in current.split.children:
            as_tree += estimates[child]
        if params.subtree_raising and len(tree[largest].split.children):
            as_raised = _errors_if_raised(data, tree, largest, source, branch, params)
        if estimates[node] <= min(as_tree, as_raised) + MARGIN:
            tree[node] = GrowingNode(current.totals, current.rows, int64(0), no_split())
        elif as_raised <= as_tree + MARGIN:
            tree[node] = tree[largest]
            pending.append((node, source, branch, int64(NO_NODE)))
        else:
            estimates[node] = as_tree


@allocating
def collapse(tree: GrowingTree) -> None:
    """Make a leaf of each subtree that gets no more training rows right. Weka does so even when it does not prune."""
    errors = np.zeros(len(tree))
    for node in range(len(tree) - 1, -1, -1):
        current = tree[node]
        as_leaf = weight_and_errors(current.totals)[1]
        for child in current.split.children:
            errors[node] += errors[child]
        if not len(current.split.children):
            errors[node] = as_leaf
        elif errors[node] >= as_leaf - MIN_ERROR_REDUCTION:
            tree[node] = GrowingNode(current.totals, current.rows, int64(0), no_split())
