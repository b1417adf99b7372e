"""Pruning by estimated errors: from the leaves up, a subtree gives way to a leaf or to its own largest branch."""

from typing import NamedTuple

import numpy as np

from plaintree.compiled import inner, int64, kernel
from plaintree.learners.c45.cases import (
    NO_NODE,
    TOLERANCE,
    Bud,
    Draft,
    Parted,
    Table,
    branch_cases,
    largest_branch,
    leaf_of,
    no_split,
    part,
    weight_and_errors,
    widened,
    with_split,
)

MARGIN = 0.1 + TOLERANCE
"""The simpler tree wins unless it is expected to make this many errors more."""


class Pruning(NamedTuple):
    confidence: float
    deviate: float
    """The standard normal value that is exceeded with that probability."""
    raising: bool
    relative_weights: bool
    """Whether a heavy row is still only one piece of evidence, and not that many rows."""


@inner
def _upper_bound(errors: float, weight: float, pruning: Pruning) -> float:
    """Wilson's bound with half an error added, as a number of errors."""
    if errors + 0.5 >= weight:
        return max(weight, errors)
    seen, square = errors + 0.5, pruning.deviate**2
    spread: float = pruning.deviate * np.sqrt(seen * (1 - seen / weight) + square / 4)
    return (seen + square / 2 + spread) / (1 + square / weight)


@inner
def _estimated_errors(leaf: Bud, pruning: Pruning) -> float:
    weight, errors = weight_and_errors(leaf.totals)
    if weight < TOLERANCE:
        return 0.0
    unit = weight / leaf.rows if pruning.relative_weights else 1.0
    return unit * _pessimistic(errors / unit, weight / unit, pruning)


@inner
def _pessimistic(errors: float, weight: float, pruning: Pruning) -> float:
    if errors >= 1:
        return _upper_bound(errors, weight, pruning)
    # The binomial bound is exact for no errors, and is interpolated from there to one.
    without: float = weight * (1 - pruning.confidence ** (1 / weight))
    return without + errors * (_upper_bound(1.0, weight, pruning) - without)


@kernel
def _errors_if_raised(table: Table, draft: Draft, top: int, rows: Parted, which: int, pruning: Pruning) -> float:
    """The estimate for the subtree at `top`, were it given these rows in place of its own."""
    pending, errors = [(top, rows, which)], 0.0
    while pending:
        node, source, branch = pending.pop()
        cases = branch_cases(source, branch)
        if node == NO_NODE or not len(draft[node].split.children):
            errors += _estimated_errors(leaf_of(table, cases), pruning)
        else:
            split = widened(table, draft[node].split, cases)
            parted = part(table, split, cases)
            largest = largest_branch(parted.shares, 1.0)
            for step in range(len(split.children)):
                branch = (largest + step) % len(split.children)
                pending.append((split.children[branch], parted, branch))
    return errors


@kernel
def prune(table: Table, draft: Draft, everyone: Parted, pruning: Pruning) -> None:
    """A node is met twice: on the way down it is filled with its rows, and on the way up it is judged."""
    # Not a comprehension: with one in the function, Numba drops the store into `split.children` as dead code.
    estimates = [0.0] * len(draft)
    pending = [(int64(0), everyone, int64(0), int64(NO_NODE))]
    while pending:
        node, source, branch, largest = pending.pop()
        bud = draft[node]
        if largest == NO_NODE:
            cases = branch_cases(source, branch)
            leaf = draft[node] = leaf_of(table, cases)
            estimates[node] = _estimated_errors(leaf, pruning)
            if len(bud.split.children):
                split = widened(table, bud.split, cases)
                parted = part(table, split, cases)
                draft[node] = with_split(leaf, split, parted)
                for to in range(len(bud.split.children), len(split.children)):
                    split.children[to] = len(draft)
                    draft.append(leaf)
                    estimates.append(0.0)
                largest = split.children[largest_branch(parted.shares, weight_and_errors(leaf.totals)[0])]
                pending.append((node, source, branch, largest))
                for to in range(len(split.children)):
                    pending.append((split.children[to], parted, to, int64(NO_NODE)))
            continue
        as_tree, as_raised = 0.0, np.inf
        for child in bud.split.children:
            as_tree += estimates[child]
        if pruning.raising and len(draft[largest].split.children):
            as_raised = _errors_if_raised(table, draft, largest, source, branch, pruning)
        if estimates[node] <= min(as_tree, as_raised) + MARGIN:
            draft[node] = Bud(bud.totals, bud.rows, int64(0), no_split())
        elif as_raised <= as_tree + MARGIN:
            draft[node] = draft[largest]
            pending.append((node, source, branch, int64(NO_NODE)))
        else:
            estimates[node] = as_tree
