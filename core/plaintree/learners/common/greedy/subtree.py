"""Growing the tree below one node, depth first."""

import numpy as np

from plaintree.arrays import Ints, Records
from plaintree.compiled import inner, kernel
from plaintree.learners.common.greedy.criteria import measure_node
from plaintree.learners.common.greedy.search import best_split
from plaintree.learners.common.greedy.splitting import Ledger, apply_split, partition
from plaintree.learners.common.greedy.state import TIE, Problem, Rules, Scratch
from plaintree.model.layout import LABEL

START, END, DEPTH = range(3)


@kernel
def grow_subtree(
    problem: Problem,
    rules: Rules,
    scratch: Scratch,
    columns: Ints,
    sides: Ints,
    nodes: Records,
    spans: Ints,
    tests: Records,
) -> tuple[int, int, Records]:
    """Grow from the span in `spans[0]` until nothing is left to split or `nodes` is full.

    A node owns the same span of every sorted column, and the last column is the rows themselves. Return the number of
    nodes and tests written, and the labels.
    """
    ledger = Ledger(tests, np.empty(64, LABEL), np.zeros(2, np.int64))
    pending, n_pending, n_nodes = np.empty(rules.max_depth + 2, np.int64), 1, 1
    pending[0] = 0
    while n_pending and n_nodes + 2 <= len(nodes):
        n_pending -= 1
        index = pending[n_pending]
        start, end, depth = spans[index, START], spans[index, END], spans[index, DEPTH]
        if not may_split(rules, end - start, depth):
            continue
        impurity = measure_node(problem, scratch, columns[-1, start:end])
        if not impurity > rules.min_impurity:
            continue
        split = best_split(problem, rules, scratch, columns, start, end, TIE * impurity)
        if split[0] < 0:
            continue
        room = ledger.used[1] + problem.most_labels * (1 + max(rules.surrogates, 0))
        if room > len(ledger.labels):
            ledger = Ledger(tests, _enlarged(ledger.labels, 2 * room), ledger.used)
        node = nodes[index]
        node["first_child"], node["n_children"], node["first_test"] = n_nodes, 2, ledger.used[0]
        node["missing"], node["n_missing"] = apply_split(
            problem, rules, scratch, ledger, columns, sides, (start, end), split, TIE * impurity
        )
        node["n_tests"] = ledger.used[0] - node["first_test"]
        middle = start + partition(columns[-1, start:end], sides, scratch.entries)
        if may_split(rules, max(middle - start, end - middle), depth + 1):
            for feature in range(len(columns) - 1):
                partition(columns[feature, start:end], sides, scratch.entries)
        for child in range(2):
            span = spans[n_nodes + child]
            span[START], span[END], span[DEPTH] = middle if child else start, end if child else middle, depth + 1
            pending[n_pending + 1 - child] = n_nodes + child
        n_nodes, n_pending = n_nodes + 2, n_pending + 2
    return n_nodes, ledger.used[0], ledger.labels[: ledger.used[1]]


@inner
def may_split(rules: Rules, rows: int, depth: int) -> bool:
    return depth < rules.max_depth and rows >= max(rules.min_samples_split, 2 * rules.min_samples_leaf)


@kernel
def _enlarged(labels: Records, size: int) -> Records:
    larger = np.empty(size, LABEL)
    for i in range(len(labels)):
        larger[i] = labels[i]
    return larger
