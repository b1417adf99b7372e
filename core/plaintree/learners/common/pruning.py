"""Cost-complexity pruning of any tree.

A node's complexity is the price per split above which it is better off as a leaf. Pruning at a price keeps the
splits whose complexity exceeds it.
"""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from plaintree.arrays import Flags, Floats, Ints, Records
from plaintree.compiled import inner, int64, kernel
from plaintree.model.tree import Tree

TIE = 1e-11
"""Savings closer than this share of the root's risk are equal."""


@kernel
def _cap_by_ancestors(nodes: Records, complexities: Floats, tie: float) -> Floats:
    for node in range(len(nodes)):
        if complexities[node] <= tie:
            complexities[node] = 0.0
        for child in range(nodes[node]["first_child"], nodes[node]["first_child"] + nodes[node]["n_children"]):
            if complexities[child] > complexities[node] - tie:
                complexities[child] = complexities[node]
    return complexities


@kernel
def weakest_link_complexities(nodes: Records, risks: Floats) -> Floats:
    """Breiman's exact sequence.

    From the leaves up, each split absorbs the block of splits below it that saves most per split, for as long as that
    raises its own saving per split. The blocks that remain below a node wait in a skew heap.
    """
    size = len(nodes)
    savings, splits, complexities = np.zeros(size), np.ones(size), np.zeros(size)
    links, heaps = np.full((size + 1, 2), -1, np.int64), np.full(size, -1, np.int64)
    for node in range(size - 1, -1, -1):
        if nodes[node]["n_children"]:
            heap, savings[node], splits[node] = int64(-1), risks[node], nodes[node]["n_children"] - 1
            for child in range(nodes[node]["first_child"], nodes[node]["first_child"] + nodes[node]["n_children"]):
                savings[node] -= risks[child]
                heap = _merge(links, complexities, heap, heaps[child])
            while heap >= 0 and complexities[heap] >= savings[node] / splits[node]:
                savings[node] += savings[heap]
                splits[node] += splits[heap]
                heap = _merge(links, complexities, links[heap, 0], links[heap, 1])
            complexities[node], links[node, 0], heaps[node] = savings[node] / splits[node], heap, node
    return _cap_by_ancestors(nodes, complexities, TIE * risks[0])


@inner
def _merge(links: Ints, keys: Floats, one: int, other: int) -> int:
    """Join two skew heaps, largest key on top. The last row of `links` holds the result's root meanwhile."""
    tail = len(links) - 1
    while one >= 0 and other >= 0:
        if keys[one] < keys[other]:
            one, other = other, one
        links[tail, 0], tail, rest = one, one, links[one, 1]
        links[one, 1], one = links[one, 0], rest
    links[tail, 0] = max(one, other)
    return int(links[len(links) - 1, 0])


@kernel
def one_pass_complexities(nodes: Records, risks: Floats, price: float) -> Floats:
    """rpart's approximation for binary trees, which looks only at a node's children and sometimes prunes more."""
    tie = TIE * risks[0]
    leaf_risks, splits, complexities = risks.copy(), np.zeros(len(nodes)), np.zeros(len(nodes))
    for node in range(len(nodes) - 1, -1, -1):
        if nodes[node]["n_children"]:
            first = nodes[node]["first_child"]
            weaker = first if complexities[first] < complexities[first + 1] else first + 1
            risk, count = leaf_risks[first] + leaf_risks[first + 1], splits[first] + splits[first + 1] + 1
            for child in (weaker, 2 * first + 1 - weaker):
                if (risks[node] - risk) / count <= complexities[child] + tie:
                    break
                risk, count = risk + risks[child] - leaf_risks[child], count - splits[child]
            if (risks[node] - risk) / count > price + tie:
                complexities[node], leaf_risks[node], splits[node] = (risks[node] - risk) / count, risk, count
    return _cap_by_ancestors(nodes, complexities, tie)


def _savings(tree: Tree, risks: Floats) -> Floats:
    below = np.bincount(tree.parents[1:], risks[1:], len(risks))
    return np.where(tree.is_leaf, 0, risks - below)


def best_first(tree: Tree, risks: Floats, max_leaves: int) -> Flags:
    """The splits that growth would have made had it always taken the largest saving, until `max_leaves`."""
    savings, keep = _savings(tree, risks), np.zeros(len(risks), np.bool_)
    open_nodes, leaves = [(-savings[0], 0)], 1
    while open_nodes:
        _, node = heapq.heappop(open_nodes)
        first, count = int(tree.nodes[node]["first_child"]), int(tree.nodes[node]["n_children"])
        if count and leaves + count - 1 <= max_leaves:
            keep[node], leaves = True, leaves + count - 1
            for child in range(first, first + count):
                heapq.heappush(open_nodes, (-savings[child], child))
    return keep


class Path(NamedTuple):
    """The nested subtrees, smallest first. Each is the best from its price up to the one before."""

    prices: Floats
    leaves: Ints
    risks: Floats

    @property
    def typical_prices(self) -> Floats:
        return np.concatenate([[np.inf], np.sqrt(self.prices[:-1]) * np.sqrt(self.prices[1:])])


def pruning_path(tree: Tree, risks: Floats, complexities: Floats, floor: float = 0.0) -> Path:
    splits = np.flatnonzero(complexities > floor)
    splits = splits[np.argsort(-complexities[splits], kind="stable")]
    ordered = np.append(complexities[splits], floor)
    # A subtree ends where the next split is cheaper by more than rounding.
    kept = np.flatnonzero(np.append(True, ordered[:-1] - ordered[1:] > TIE * risks[0]) | (ordered == floor))
    leaves = np.append(1, 1 + (tree.nodes["n_children"][splits] - 1).cumsum())
    saved = np.append(0, _savings(tree, risks)[splits].cumsum())
    return Path(ordered[kept], leaves[kept], np.maximum(risks[0] - saved[kept], 0))


class Trial(NamedTuple):
    """A tree grown without some rows, and those rows."""

    parents: Ints
    values: Floats
    complexities: Floats
    """Scaled to the whole table's weight."""
    leaves: Ints
    y: Floats
    weights: Floats


class Losses(NamedTuple):
    means: Floats
    standard_errors: Floats
    """Of each mean's difference from the lowest. Pairing removes the noise that all the subtrees share."""


def held_out_losses(trials: Sequence[Trial], prices: Floats, scales: Floats, by_class: bool) -> Losses:
    """The held-out squared error, or Brier score, of pruning at each of the falling `prices`."""
    total = sum(trial.weights.sum() for trial in trials)
    starts = [np.searchsorted(-prices, -trial.complexities, side="right") for trial in trials]

    def moments(reference: int) -> Floats:
        changes = np.zeros((len(prices) + 1, 3))
        for trial, start in zip(trials, starts, strict=True):
            _add_moments(trial, start, scales, by_class, reference, total, changes)
        return changes[:-1].cumsum(axis=0).T

    means = moments(-1)[0]
    excess, crossed, squared = moments(int(np.argmin(means)))
    concentration = sum(((trial.weights / total) ** 2).sum() for trial in trials)
    variances = squared - 2 * excess * crossed + excess**2 * concentration
    return Losses(np.maximum(means, 0), np.sqrt(np.maximum(variances, 0)))


@kernel
def _add_moments(
    trial: Trial, starts: Ints, scales: Floats, by_class: bool, reference: int, total: float, changes: Floats
) -> None:
    """A row stops at a node for the prices from its parent's start up to its own, so only the ends are written."""
    own_squares = np.zeros(len(starts))
    if by_class:
        for node in range(len(starts)):
            for share in trial.values[node]:
                own_squares[node] += share * share
    for row in range(len(trial.leaves)):
        weight, base = trial.weights[row] / total, 0.0
        for writing in range(reference < 0, 2):
            node, end = trial.leaves[row], len(changes) - 1
            while node >= 0:
                parent = trial.parents[node]
                start = starts[parent] if parent >= 0 else 0
                if start < end:
                    loss = 0.0
                    if by_class:
                        loss = own_squares[node] + 1 - 2 * trial.values[node, int64(trial.y[row, 0])]
                    else:
                        for k in range(len(scales)):
                            loss += ((trial.y[row, k] - trial.values[node, k]) * scales[k]) ** 2
                    if writing:
                        part = weight * (loss - base)
                        for k, moment in enumerate((part, weight * part, part * part)):
                            changes[start, k] += moment
                            changes[end, k] -= moment
                    elif start <= reference < end:
                        base = loss
                node, end = parent, start
