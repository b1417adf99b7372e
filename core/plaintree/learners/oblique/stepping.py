"""Depth-first growth, a node at a time.

A method's kernel is `while open_node(growth): offer its directions; close_node(growth)`. Each thereby compiles without
the others.
"""

import numpy as np

from plaintree.arrays import Ints, Records
from plaintree.compiled import inner, int64
from plaintree.learners.common.greedy.criteria import node_impurity
from plaintree.learners.common.greedy.grower import DEPTH, END, START, may_split
from plaintree.learners.common.greedy.search import best_split, next_random
from plaintree.learners.common.greedy.splitting import apply_split, partition
from plaintree.learners.common.greedy.state import TIE
from plaintree.learners.oblique.state import Growth


@inner
def draw(cursor: Records, count: int) -> int:
    """A random number below `count`."""
    cursor[0]["random"] = state = next_random(cursor[0]["random"])
    return int64(state % np.uint64(count))


@inner
def shuffle_front(cursor: Records, items: Ints, count: int) -> None:
    for i in range(count):
        other = i + draw(cursor, len(items) - i)
        items[i], items[other] = items[other], items[i]


@inner
def open_node(growth: Growth) -> bool:
    """Move to the next node that may be split. False if there is none, or the ledger might not hold its split."""
    at, problem, rules, ledger = growth.cursor[0], growth.problem, growth.rules, growth.ledger
    most_terms = len(growth.candidates.features)
    if at["n_terms"] + most_terms > len(growth.terms):
        return False
    if ledger.used[1] + growth.candidates.labels.size > len(ledger.labels):
        return False
    while at["n_pending"]:
        at["n_pending"] -= 1
        at["node"] = node = growth.pending[at["n_pending"]]
        at["start"], at["end"] = start, end = growth.spans[node, START], growth.spans[node, END]
        if not may_split(rules, end - start, growth.spans[node, DEPTH]):
            continue
        at["impurity"] = impurity = node_impurity(problem, growth.scratch, growth.columns[-1, start:end])
        if not impurity > growth.style.min_deviance:
            continue
        at["feature"], at["gain"], at["combined"], at["n_labels"] = -1, 0.0, False, 0
        if growth.style.single_features:
            split = best_split(problem, rules, growth.scratch, growth.columns, start, end, TIE * impurity)
            if split[0] >= 0:
                at["feature"], at["gain"], at["position"], at["missing_side"] = split
        at["noise"], at["n_drawn"] = max(impurity - at["gain"], 0.0) / (end - start), len(problem.kinds)
        at["score"] = at["gain"] - growth.style.search_price * at["noise"] if at["feature"] >= 0 else -np.inf
        if 0 < rules.features_per_split < len(problem.kinds):
            at["n_drawn"] = rules.features_per_split
            shuffle_front(growth.cursor, growth.candidates.drawn, rules.features_per_split)
        return True
    return False


@inner
def close_node(growth: Growth) -> None:
    """Carry out the node's best split, if it has one."""
    at, rules, ledger, columns, sides = growth.cursor[0], growth.rules, growth.ledger, growth.columns, growth.sides
    node, start, end, first_child = growth.nodes[at["node"]], at["start"], at["end"], at["n_nodes"]
    least = growth.style.min_deviance
    if not (at["combined"] or at["feature"] >= 0) or (least and at["impurity"] - at["gain"] < least):
        node["missing"] = node["n_missing"] = 0
        return
    node["first_child"], node["n_children"], node["first_test"], node["n_tests"] = first_child, 2, ledger.used[0], 1
    inherited = growth.inherited[at["node"]]
    if at["combined"]:
        inherited = ledger.used[0] if ledger.tests[ledger.used[0]]["n_terms"] else inherited
        at["n_terms"] += ledger.tests[ledger.used[0]]["n_terms"]
        ledger.used[0] += 1
        ledger.used[1] += at["n_labels"]
    else:
        split = at["feature"], at["gain"], at["position"], at["missing_side"]
        node["missing"], node["n_missing"] = apply_split(
            growth.problem, rules, growth.scratch, ledger, columns, sides, (start, end), split, TIE * at["impurity"]
        )
    middle, depth = start, growth.spans[at["node"], DEPTH] + 1
    for column in range(len(columns)):
        middle = start + partition(columns[column, start:end], sides, growth.scratch.entries)
    for child in range(2):
        span = growth.spans[first_child + child]
        span[START], span[END], span[DEPTH] = middle if child else start, end if child else middle, depth
        growth.pending[at["n_pending"] + 1 - child] = first_child + child
        growth.inherited[first_child + child] = inherited
    at["n_nodes"] += 2
    at["n_pending"] += 2
