"""Grow, adjust and prune the tree of rules, with the lines refitted after every change."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from plaintree.learners.auto.page.cuts import CutSearch, Proposal, min_leaf_rows
from plaintree.learners.auto.page.penalties import cut_inflation
from plaintree.learners.auto.page.state import ROOT, Cut, Rules, State, is_below
from plaintree.learners.common.rounding import roundest_threshold

PATIENCE = 2
"""So many splits in a row may be made that do not pay, since a split may only prepare the next."""
HOPELESS = 0.3
"""The share of its penalty that even such a split must gain."""
EXTRA_LEAVES = 3
"""Grown beyond the budget, so that pruning has a choice."""


def grow(state: State, openings: Sequence[Cut] = (), max_terms: float = math.inf) -> State:
    """Best first, then prune. `openings` are cuts that are also judged by the cuts that could follow them."""
    budget, penalty, n_idle = state.problem.budget, state.penalties.of_split, 0
    by_leaf: dict[int, Proposal | None] = {}
    closed, search = set[int](), CutSearch(state, openings)
    room = min(budget.leaves + EXTRA_LEAVES, budget.terms + 1) if budget.leaves > 1 else 1
    while len(state.rules.leaves) < room and state.n_terms < max_terms and (proposal := search.best(state, closed)):
        if openings and (state.lines or proposal.value < penalty) and len(state.rules.leaves) + 1 < room:
            proposal = _opening_above(state, max(proposal.value, penalty), search, by_leaf) or proposal
        n_idle = n_idle + 1 if proposal.value < penalty else 0
        if n_idle > PATIENCE or proposal.value < HOPELESS * penalty:
            break
        leaf, larger = state.rules.leaves[proposal.position], _split(state, proposal.position, proposal.cut)
        if proposal.value < HOPELESS * larger.rules.penalty(state.penalties, leaf):
            closed.add(leaf)
            by_leaf[leaf] = None
        else:
            state = larger
    return prune(move_thresholds(state, sorted(state.rules.cuts)))


def _opening_above(
    state: State, floor: float, search: CutSearch, by_leaf: dict[int, Proposal | None]
) -> Proposal | None:
    """Lazily: a leaf's earlier result stands until it would win, and is then worked out again."""
    for position, leaf in enumerate(state.rules.leaves):
        if leaf not in by_leaf or ((known := by_leaf[leaf]) and known.value > floor):
            by_leaf[leaf] = search.best_opening(state, position)
    found = [proposal for leaf in state.rules.leaves if (proposal := by_leaf.get(leaf)) and proposal.value > floor]
    return max(found, key=lambda proposal: proposal.value, default=None)


def _split(state: State, position: int, cut: Cut) -> State:
    rules = state.rules
    node, positions = rules.leaves[position], rules.positions.copy()
    rows = rules.members[position]
    positions[rows.compress(cut.sides(state.problem.x[:, cut.feature][rows]))] = len(rules.leaves)
    leaves = (*rules.leaves[:position], 2 * node, *rules.leaves[position + 1 :], 2 * node + 1)
    starts = np.concatenate([state.starts, state.starts[position : position + 1]])
    larger = state.with_rules(Rules({**rules.cuts, node: cut}, leaves, positions), starts, state.point)
    state = move_thresholds(larger, [node])
    rules, groups = state.rules, state.problem.groups
    own = state.residuals.take(rows, axis=1), state.point.curvature[rows], rules.positions[rows] != position
    inflation = cut_inflation(*own, None if groups is None else groups[rows], state.penalties.noise)
    return replace(
        state, rules=replace(rules, cuts={**rules.cuts, node: rules.cuts[node]._replace(inflation=inflation)})
    )


def prune(state: State) -> State:
    """Weakest link first, by Wald's approximation of what each subtree saves."""
    while state.rules.cuts:
        smaller = _collapse(state, _weakest_link(state))
        if smaller.cost() > state.cost() and len(state.rules.leaves) <= state.problem.budget.leaves:
            break
        state = smaller
    return state


def _weakest_link(state: State) -> int:
    """The node whose subtree saves least for its penalty."""
    rules, count = state.rules, len(state.rules.leaves)
    penalties, below = dict.fromkeys(rules.cuts, 0.0), {leaf: [at] for at, leaf in enumerate(rules.leaves)}
    for node in sorted(rules.cuts, reverse=True):
        below[node] = below[2 * node] + below[2 * node + 1]
        children = penalties.get(2 * node, 0.0) + penalties.get(2 * node + 1, 0.0)
        penalties[node] = rules.penalty(state.penalties, node) + children
    # In reading order a subtree's leaves are neighbours, so its differences are a block of the whole tree's.
    order, covariance = below[ROOT], state.solution.covariance[:count, :count]
    differences = np.diff(state.starts[order], axis=0)
    covariance, weighted = np.diff(np.diff(covariance[order][:, order], axis=0)), differences @ state.point.metric

    def saving(node: int) -> float:
        own = slice(first := order.index(below[node][0]), first + len(below[node]) - 1)
        if len(below[node]) == 2:
            return float(weighted[first] @ differences[first] / covariance[first, first])
        return float(np.vdot(weighted[own], np.linalg.solve(covariance[own, own], differences[own])))

    return min(rules.cuts, key=lambda node: saving(node) / penalties[node])


def _collapse(state: State, node: int) -> State:
    rules = state.rules
    merged = [node if is_below(leaf, node) else leaf for leaf in rules.leaves]
    leaves = tuple(dict.fromkeys(merged))
    places = np.array([leaves.index(leaf) for leaf in merged], np.uint8)
    cuts = {other: cut for other, cut in rules.cuts.items() if not is_below(other, node)}
    shares = (places == np.arange(len(leaves))[:, None]) * (np.bincount(rules.positions, minlength=len(places)) + 1e-9)
    starts = shares @ state.starts / shares.sum(axis=1)[:, None]
    return state.with_rules(Rules(cuts, leaves, places.take(rules.positions)), starts)


def move_thresholds(state: State, nodes: Iterable[int]) -> State:
    """Move each threshold to the roundest number among those at which the rows, given all else, lose about least.

    This is one step of tree alternating optimisation (Carreira-Perpiñán and Tavallali 2018).
    """
    problem, rules, loss, smallest = state.problem, state.rules, state.problem.loss, min_leaf_rows(state.problem)
    offsets = state.point.scores - state.starts.T.take(rules.positions, axis=1)
    for node in nodes:
        cut = rules.cuts[node]
        if math.isinf(cut.threshold):
            continue
        rows = problem.in_order(cut.feature)
        rows = rows.compress(rules.below(node).take(rules.positions.take(rows)))
        values, own, truth = problem.x[:, cut.feature][rows], offsets.take(rows, axis=1), loss.truth.take(rows, axis=1)
        reached = [rules.route(problem.x, rows, 2 * node + side) for side in (0, 1)]
        left, right = (loss.outputs_and_losses(own + state.starts.T.take(at, axis=1), truth)[1] for at in reached)
        ends = np.flatnonzero(values[1:] > values[:-1])
        ends = ends[(ends + 1 >= smallest) & (ends + 1 <= len(rows) - smallest)]
        if not len(ends):
            continue
        totals = ((left - right) * loss.weights[rows]).cumsum()[ends]
        best, worse = int(totals.argmin()), np.flatnonzero(totals > totals.min() + state.penalties.noise)
        first, last = worse[worse < best].max(initial=-1) + 1, worse[worse > best].min(initial=len(ends)) - 1
        threshold, positions = roundest_threshold(values[ends[first]], values[ends[last] + 1]), rules.positions.copy()
        count = values.searchsorted(threshold, "right")
        positions[rows[:count]], positions[rows[count:]] = reached[0][:count], reached[1][count:]
        if np.bincount(positions, minlength=len(rules.leaves)).min() >= smallest:
            rules = Rules({**rules.cuts, node: cut._replace(threshold=threshold)}, rules.leaves, positions)
    if np.array_equal(rules.positions, state.rules.positions):
        return replace(state, rules=rules)
    return state.with_rules(rules, state.starts)
