"""Propose cuts for the rules, from histograms of the residuals."""

import math
from collections.abc import Sequence, Set
from typing import NamedTuple

import numpy as np

from plaintree.arrays import Floats, Ints, Places
from plaintree.compiled import inner, kernel
from plaintree.learners.auto.page.penalties import START_ROUGHNESS
from plaintree.learners.auto.page.state import Cut, Problem, State
from plaintree.learners.auto.page.variables import LABELS, MIN_MISSING, NUMBER, SLOTS, Variable

MAX_CONDITIONS = 4
MIN_LEAF_ROWS = 10
N_EXACT = 12
"""So many of the best cuts are judged again with the lines refitted."""


class Proposal(NamedTuple):
    value: float
    """The gain, less what the cut pays beyond a plain one."""
    position: int
    cut: Cut


def min_leaf_rows(problem: Problem) -> int:
    return min(max(len(problem.x) // 25, 1), MIN_LEAF_ROWS)


class _Scan:
    """The best cut of each variable in each of some sets of rows, if the lines stayed as they are."""

    def __init__(self, state: State, among: Ints, rows: Ints, positions: Places, count: int, smallest: int = 0) -> None:
        variables, penalties = state.problem.variables, state.penalties
        # A rule could undo a line's direction, and reads badly with two columns.
        self._among = among = among[(variables.layouts[among, 3] == 0) & ~variables.is_pair[among]]
        self._variables, self.features = variables, variables.features[among]
        sums = _histograms(variables.slots, among, rows, positions, count, state.point.curvature, state.residuals)
        smallest, ridge = max(smallest, min_leaf_rows(state.problem)), penalties.ridge * START_ROUGHNESS / 2
        noises = penalties.noise * penalties.inflation[self.features]
        found, self._sides = _best_cuts(
            sums, variables.layouts[among], variables.facts["labels"][among], smallest, ridge, noises
        )
        gains, self._ways = found[:, :, 0], found[:, :, 1]
        self.values = np.where(
            gains > 0, gains - penalties.of_cut(self.features, self._ways) + penalties.of_split, -np.inf
        )

    def limit(self, position: int, features: set[int], depth_left: int) -> None:
        """Rule out the cuts that would make a rule too long, given the features that it names already."""
        if depth_left < 1 or len(features) > MAX_CONDITIONS:
            self.values[position] = -np.inf
        elif len(features) == MAX_CONDITIONS:
            self.values[position, [feature not in features for feature in self.features.tolist()]] = -np.inf

    def best(self, count: int) -> list[Proposal]:
        order = np.argsort(-self.values, axis=None, kind="stable")[:count].tolist()
        return [
            Proposal(
                value,
                position,
                _cut(self._variables.list[self._among[at]], self._sides[position, at], self._ways[position, at]),
            )
            for position, at in (divmod(index, len(self._among)) for index in order)
            if (value := float(self.values[position, at])) > -np.inf
        ]


def _cut(variable: Variable, sides: Ints, ways: float) -> Cut:
    feature, missing = variable.subject.feature, int(sides[variable.missing_slot])
    if variable.kind == NUMBER:
        above = variable.knots[sides[: len(variable.knots)] > 0]
        return Cut(feature, math.nextafter(above[0], -math.inf) if len(above) else math.inf, (), missing)
    codes = np.flatnonzero(sides[variable.label_slots] * (variable.label_slots >= 0))
    if variable.kind == LABELS and len(codes):
        unseen = np.flatnonzero((variable.label_slots < 0) * missing)
        return Cut(feature, math.inf, tuple(np.union1d(codes, unseen).tolist()), missing, ways)
    return Cut(feature, codes[0] - 1.0 if len(codes) else math.inf, (), missing)


def greedy_proposals(state: State, count: int, smallest: int = 0, closed: Set[int] = frozenset()) -> list[Proposal]:
    problem, rules = state.problem, state.rules
    among, rows = np.arange(len(problem.variables)), np.arange(len(problem.x))
    scan = _Scan(state, among, rows, rules.positions, len(rules.leaves), smallest)
    for position, leaf in enumerate(rules.leaves):
        scan.limit(
            position, rules.features_above(leaf), (problem.budget.depth + 1 - leaf.bit_length()) * (leaf not in closed)
        )
    return scan.best(count)


def best_proposal(state: State, closed: Set[int]) -> Proposal | None:
    """By its gain once the lines and the starts are refitted. The `closed` leaves are left alone."""
    proposals = greedy_proposals(state, N_EXACT if state.lines else 1, closed=closed)
    if not state.lines or not proposals:
        return proposals[0] if proposals else None
    x, rules, penalties, solution = state.problem.x, state.rules, state.penalties, state.solution
    columns = np.array([(rules.positions == at) & cut.sides(x[:, cut.feature]) for _, at, cut in proposals], np.float64)
    weighted, products = columns * solution.curvature, np.zeros((len(proposals), len(solution.covariance)))
    products[np.arange(len(proposals)), [at for _, at, _ in proposals]] = totals = weighted.sum(axis=1)
    products[:, len(rules.leaves) :] = weighted @ state.columns.T
    explained = products @ solution.covariance
    variances = np.maximum(totals - (explained * products).sum(axis=1), 0) + penalties.ridge * START_ROUGHNESS / 2
    by_leaf = np.column_stack([np.bincount(rules.positions, own, len(rules.leaves)) for own in state.residuals])
    sums = columns @ state.residuals.T - explained @ np.concatenate([by_leaf, state.columns @ state.residuals.T])
    paid = np.array([penalties.of_cut(cut.feature, cut.ways) for _, _, cut in proposals])
    values = (sums**2).sum(axis=1) / variances - paid + penalties.of_split
    return proposals[int(values.argmax())]._replace(value=float(values.max()))


def best_opening(state: State, position: int, openings: Sequence[Cut]) -> Proposal | None:
    """Which of these cuts of a leaf allows the best second cut, with the value of that one.

    The lines take up what a first cut would gain, so an interaction shows only after two.
    """
    problem, leaf = state.problem, state.rules.leaves[position]
    rows, above, best = np.flatnonzero(state.rules.positions == position), state.rules.features_above(leaf), None
    is_opening = np.isin(problem.variables.features, [cut.feature for cut in openings])
    among = np.union1d(np.array(list(state.lines), np.int64), np.flatnonzero(is_opening))
    # Labels that the rule has grouped may need parting again, which no opening of the whole table does.
    grouped = np.flatnonzero(
        np.isin(problem.variables.features, [*above]) & (problem.variables.layouts[:, 0] == LABELS)
    )
    again = _Scan(state, grouped, rows, np.zeros(len(rows), np.uint8), 1).best(len(grouped)) if len(grouped) else []
    for cut in [*openings, *(proposal.cut for proposal in again)]:
        sides = cut.sides(problem.x[:, cut.feature][rows])
        if min_leaf_rows(problem) <= np.count_nonzero(sides) <= len(rows) - min_leaf_rows(problem):
            scan = _Scan(state, among, rows, sides.view(np.uint8), 2)
            for side in (0, 1):
                scan.limit(side, above | {cut.feature}, problem.budget.depth - leaf.bit_length())
            if (value := float(scan.values.max(initial=0))) > (best.value if best else 0):
                best = Proposal(value, position, cut)
    return best


@kernel
def _histograms(
    slots: Places, among: Ints, rows: Ints, positions: Places, n_leaves: int, curvature: Floats, residuals: Floats
) -> Floats:
    """(leaves, variables, slots, 2 + dimensions): the rows, their curvature and their residuals."""
    sums = np.zeros((n_leaves, len(among), SLOTS, 2 + len(residuals)))
    for at, variable in enumerate(among):
        for i, row in enumerate(rows):
            leaf, slot = positions[i], slots[variable, row]
            sums[leaf, at, slot, 0] += 1
            sums[leaf, at, slot, 1] += curvature[row]
            sums[leaf, at, slot, 2] += residuals[0, row]
            for k in range(1, len(residuals)):
                sums[leaf, at, slot, 2 + k] += residuals[k, row]
    return sums


@kernel
def _best_cuts(
    sums: Floats, layouts: Ints, sizes: Floats, smallest: int, ridge: float, noises: Floats
) -> tuple[Floats, Ints]:
    """For each leaf and variable: the best cut's gain and `Cut.ways`, and the side of each slot."""
    found, sides = np.zeros((sums.shape[0], sums.shape[1], 2)), np.zeros(sums.shape[:3], np.int8)
    totals, keys, order = np.empty((3, sums.shape[3])), np.empty(SLOTS), np.empty(SLOTS, np.int64)
    for leaf in range(sums.shape[0]):
        for at in range(sums.shape[1]):
            own, kind, n_slots = sums[leaf, at], layouts[at, 0], layouts[at, 2] + 1
            n_plain = layouts[at, 1] if kind == NUMBER else n_slots - 1
            count = _order_slots(own, kind, n_plain, ridge, keys, order)
            best, gaps_side, larger_side = _best_place(
                own, kind, n_plain, order[:count], sizes[at], smallest, ridge, noises[at], totals, found[leaf, at]
            )
            for slot in range(n_slots if best >= 0 else 0):
                sides[leaf, at, slot] = (
                    gaps_side if slot >= n_plain else larger_side if kind == LABELS else slot > order[best]
                )
            for place in range(count):
                sides[leaf, at, order[place]] = place > best
    return found, sides


@inner
def _order_slots(sums: Floats, kind: int, n_plain: int, ridge: float, keys: Floats, order: Ints) -> int:
    """List the slots that have rows, and count them. Labels go by their residuals, along those of the strongest."""
    count, strongest, most = 0, 0, 0.0
    for slot in range(n_plain if kind == LABELS else 0):
        gain = 0.0
        for k in range(2, sums.shape[1]):
            gain += sums[slot, k] ** 2 / (sums[slot, 1] + ridge)
        if gain > most:
            strongest, most = slot, gain
    for slot in range(n_plain):
        if sums[slot, 0]:
            key, place = 0.0, count
            for k in range(2, sums.shape[1] if kind == LABELS else 0):
                key += sums[slot, k] * sums[strongest, k] / (sums[slot, 1] + ridge)
            while place and keys[place - 1] > key:
                keys[place], order[place], place = keys[place - 1], order[place - 1], place - 1
            keys[place], order[place], count = key, slot, count + 1
    return count


@inner
def _best_place(
    sums: Floats,
    kind: int,
    n_plain: int,
    order: Ints,
    sizes: Floats,
    smallest: int,
    ridge: float,
    noise: float,
    totals: Floats,
    found: Floats,
) -> tuple[int, int, int]:
    """The last place on the first side (or -1), the side of missing values, and the side with more known values."""
    total, gaps, left, n_labels = totals[0], totals[1], totals[2], 0.0
    for k in range(len(total)):
        total[k] = gaps[k] = left[k] = 0.0
        for slot in range(SLOTS):
            total[k] += sums[slot, k]
            gaps[k] += sums[slot, k] * (slot >= n_plain)
    for slot in order:
        n_labels += sizes[slot]
    best, best_value, gaps_side, larger_side, on_left, ways = -1, -np.inf, 0, 0, 0.0, 0.0
    for place, slot in enumerate(order):
        on_left += sizes[slot]
        if kind == LABELS:
            ways = math.lgamma(n_labels + 1) - math.lgamma(on_left + 1) - math.lgamma(n_labels - on_left + 1)
        for k in range(len(total)):
            left[k] += sums[slot, k]
        larger = int(2 * left[0] < total[0] - gaps[0])
        for side in range(2):
            rows, curvature = left[0] + gaps[0] * (1 - side), left[1] + gaps[1] * (1 - side)
            if min(rows, total[0] - rows) < smallest or (gaps[0] < MIN_MISSING and side != larger):
                continue
            gain = 1e-300  # A cut that gains nothing may still open an interaction.
            for k in range(2, len(total)):
                residual = left[k] + gaps[k] * (1 - side) - total[k] * curvature / total[1]
                gain += residual**2 / (curvature * (total[1] - curvature) / total[1] + ridge)
            if gain - noise * ways > best_value:
                best, best_value, gaps_side, larger_side = place, gain - noise * ways, side, larger
                found[0], found[1] = gain, ways
    return best, gaps_side, larger_side
