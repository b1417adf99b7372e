"""Minimal cost-complexity pruning (Breiman et al. 1984) of any tree.

A node's risk is its training error as a leaf, and `ccp_alpha` is the penalty for each leaf. A node's complexity is the
alpha from which it is better as a leaf: with risk 10 and two leaves of risks 3 and 4, that is 3. Pruning at an alpha
keeps the splits whose complexity exceeds it.
"""

import heapq
from typing import NamedTuple

import numpy as np

from plaintree.arrays import Flags, Floats, Ints, Records
from plaintree.compiled import allocating, inner, int64, kernel
from plaintree.model.tree import Tree

TIE = 1e-11
"""Savings closer than this share of the root's risk are equal."""


@allocating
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
    """Each node's complexity in the exact weakest-link sequence.

    From the leaves up, each split merges with the block of splits below it that saves most risk per split, for as long
    as that raises its own saving per split. The unmerged blocks below a node are kept in a skew heap.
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
def one_pass_complexities(nodes: Records, risks: Floats, ccp_alpha: float) -> Floats:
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
            if (risks[node] - risk) / count > ccp_alpha + tie:
                complexities[node], leaf_risks[node], splits[node] = (risks[node] - risk) / count, risk, count
    return _cap_by_ancestors(nodes, complexities, tie)


def savings(tree: Tree, risks: Floats) -> Floats:
    """How much less risk each node's children have than it has."""
    below = np.bincount(tree.parents[1:], risks[1:], len(risks))
    return np.where(tree.is_leaf, 0, risks - below)


def best_first(tree: Tree, risks: Floats, max_leaves: int) -> Flags:
    """The splits that growth would have made had it always taken the largest saving, until `max_leaves`."""
    saved, keep = savings(tree, risks), np.zeros(len(risks), np.bool_)
    open_nodes, leaves = [(-saved[0], 0)], 1
    while open_nodes:
        _, node = heapq.heappop(open_nodes)
        first, count = int(tree.nodes[node]["first_child"]), int(tree.nodes[node]["n_children"])
        if count and leaves + count - 1 <= max_leaves:
            keep[node], leaves = True, leaves + count - 1
            for child in range(first, first + count):
                heapq.heappush(open_nodes, (-saved[child], child))
    return keep


class PruningPath(NamedTuple):
    """The nested subtrees, smallest first. Each is optimal from its alpha up to that of the one before."""

    ccp_alphas: Floats
    leaves: Ints
    risks: Floats

    @property
    def midpoint_alphas(self) -> Floats:
        """The geometric middle of each subtree's range, at which cross-validation prunes the folds' trees."""
        return np.concatenate([[np.inf], np.sqrt(self.ccp_alphas[:-1]) * np.sqrt(self.ccp_alphas[1:])])


def pruning_path(tree: Tree, risks: Floats, complexities: Floats, min_alpha: float = 0.0) -> PruningPath:
    splits = np.flatnonzero(complexities > min_alpha)
    splits = splits[np.argsort(-complexities[splits], kind="stable")]
    ordered = np.append(complexities[splits], min_alpha)
    # A subtree ends where the next split's complexity is lower by more than rounding.
    kept = np.flatnonzero(np.append(True, ordered[:-1] - ordered[1:] > TIE * risks[0]) | (ordered == min_alpha))
    leaves = np.append(1, 1 + (tree.nodes["n_children"][splits] - 1).cumsum())
    saved = np.append(0, savings(tree, risks)[splits].cumsum())
    return PruningPath(ordered[kept], leaves[kept], np.maximum(risks[0] - saved[kept], 0))
