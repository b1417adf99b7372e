"""Propose cuts for the rules, from histograms of the residuals."""

import math
from collections.abc import Sequence, Set
from typing import NamedTuple

import numpy as np

from plaintree.arrays import Floats, Ints, Records
from plaintree.compiled import inner, kernel
from plaintree.learners.auto.page.penalties import START_ROUGHNESS
from plaintree.learners.auto.page.state import Cut, Problem, State
from plaintree.learners.auto.page.sums import SLOTS, RowSets
from plaintree.learners.auto.page.variables import LABELS, MIN_MISSING, NUMBER, Variable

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


class _Scan(NamedTuple):
    """The best cut of each variable in each of some sets of rows, if the lines stayed as they are."""

    values: Floats
    """(sets, variables): as `Proposal.value`."""
    ways: Floats
    sides: Ints
    """(sets, variables, slots)"""


def _histograms(state: State, among: Ints, members: Sequence[Ints]) -> Floats:
    slots = state.problem.variables.slots_by_row
    return RowSets.of(members).histograms(slots, among, state.point.curvature, state.residuals)


def _scan(state: State, among: Ints, histograms: Floats, smallest: int = 0) -> _Scan:
    variables, penalties = state.problem.variables, state.penalties
    smallest, ridge = max(smallest, min_leaf_rows(state.problem)), penalties.ridge * START_ROUGHNESS / 2
    inflation = penalties.inflation[variables.features[among]]
    found, sides = np.zeros((2, *histograms.shape[:2])), np.zeros(histograms.shape[:3], np.int8)
    noises = penalties.noise * inflation
    _best_cuts(histograms, among, variables.layouts, variables.facts, smallest, ridge, noises, found, sides)
    gains, ways = found
    return _Scan(gains - (penalties.of_cut(inflation, ways) - penalties.of_split), ways, sides)


def _limit(values: Floats, features: Ints, named: set[int], depth_left: int) -> None:
    """Rule out the cuts of these features that would make a rule too long, given those that it names already."""
    if depth_left < 1 or len(named) > MAX_CONDITIONS:
        values[...] = -np.inf
    elif len(named) == MAX_CONDITIONS:
        values[..., [feature not in named for feature in features.tolist()]] = -np.inf


def _best_places(scan: _Scan, count: int) -> list[tuple[int, int]]:
    """The set and the variable of the best cuts."""
    order = (-scan.values).argsort(axis=None, kind="stable")[:count].tolist()
    return [divmod(index, scan.values.shape[1]) for index in order if scan.values.item(index) > -math.inf]


def _proposal(state: State, among: Ints, scan: _Scan, place: tuple[int, int]) -> Proposal:
    variable = state.problem.variables.list[among[place[1]]]
    return Proposal(scan.values.item(place), place[0], _cut(variable, scan.sides[place], scan.ways.item(place)))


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


def greedy_proposals(null: State, count: int, smallest: int = 0) -> list[Proposal]:
    """The best cuts of the whole table."""
    among = np.flatnonzero(null.problem.variables.may_cut & (null.problem.budget.depth > 0))
    scan = _scan(null, among, _histograms(null, among, null.rules.members), smallest)
    return [_proposal(null, among, scan, place) for place in _best_places(scan, count)]


class CutSearch:
    """For one tree as it grows."""

    def __init__(self, state: State, openings: Sequence[Cut]) -> None:
        variables = state.problem.variables
        self._among, self._scans = np.flatnonzero(variables.may_cut), dict[int, tuple[Floats, Floats, Ints]]()
        self._openings = [(cut, cut.sides(state.problem.x[:, cut.feature])) for cut in openings]
        opened = {cut.feature for cut in openings}
        seconds = [at for at in self._among.tolist() if at in state.lines or variables.features[at] in opened]
        self._seconds, self._labels = (
            np.array(seconds, np.int64),
            self._among[variables.layouts[self._among, 0] == LABELS],
        )

    def best(self, state: State, closed: Set[int]) -> Proposal | None:
        """By its gain once the lines and the starts are refitted. The `closed` leaves are left alone."""
        scan = self._scan_leaves(state, closed)
        if not (places := _best_places(scan, N_EXACT if state.lines else 1)):
            return None
        if not state.lines:
            return _proposal(state, self._among, scan, places[0])
        values = self._refitted_values(state, scan, places)
        return _proposal(state, self._among, scan, places[values.argmax()])._replace(value=float(values.max()))

    def _scan_leaves(self, state: State, closed: Set[int]) -> _Scan:
        """Without lines, a split leaves the other leaves' residuals as they were, and so their scans stand."""
        rules, features = state.rules, state.problem.variables.features[self._among]
        if new := [at for at, leaf in enumerate(rules.leaves) if state.lines or leaf not in self._scans]:
            scan = _scan(state, self._among, _histograms(state, self._among, [rules.members[at] for at in new]))
            for at, values in zip(new, scan.values, strict=True):
                leaf = rules.leaves[at]
                _limit(values, features, rules.features_above(leaf), state.problem.budget.depth + 1 - leaf.bit_length())
        if not state.lines:
            self._scans |= {rules.leaves[at]: (scan.values[i], scan.ways[i], scan.sides[i]) for i, at in enumerate(new)}
            scan = _Scan(*map(np.array, zip(*(self._scans[leaf] for leaf in rules.leaves), strict=True)))
        for leaf in closed:
            scan.values[rules.leaves.index(leaf)] = -np.inf
        return scan

    def _refitted_values(self, state: State, scan: _Scan, places: list[tuple[int, int]]) -> Floats:
        variables, rules, penalties, solution = state.problem.variables, state.rules, state.penalties, state.solution
        leaves, chosen = np.array(places).T
        goes_second, members = scan.sides[leaves, chosen].view(np.bool_), []
        for position, at, sides in zip(leaves.tolist(), self._among[chosen].tolist(), goes_second, strict=True):
            rows = rules.members[position]
            members.append(rows.compress(sides.take(variables.slots[at].take(rows))))
        seconds, products = RowSets.of(members), np.zeros((len(places), len(solution.covariance)))
        sums = seconds.sums(solution.gram.weights, state.columns)
        products[np.arange(len(places)), leaves], products[:, len(rules.leaves) :] = sums[:, -1], sums[:, :-1]
        explained = products @ solution.covariance
        variances = np.maximum(sums[:, -1] - (explained * products).sum(axis=1), 0)
        residuals = np.array([np.bincount(seconds.sets, own[seconds.rows], len(places)) for own in state.residuals]).T
        residuals = residuals - explained @ state.design.sums(state.residuals)
        gains = (residuals**2).sum(axis=1) / (variances + penalties.ridge * START_ROUGHNESS / 2)
        paid = penalties.of_cut(penalties.inflation[variables.features[self._among[chosen]]], scan.ways[leaves, chosen])
        return np.asarray(gains - paid + penalties.of_split)

    def best_opening(self, state: State, position: int) -> Proposal | None:
        """Which opening of a leaf allows the best second cut, with the value of that one.

        The lines take up what a first cut would gain, so an interaction shows only after two.
        """
        problem, leaf, rows = state.problem, state.rules.leaves[position], state.rules.members[position]
        above, features, least = state.rules.features_above(leaf), problem.variables.features, min_leaf_rows(problem)
        depth_left, tried = problem.budget.depth - leaf.bit_length(), [(cut, own[rows]) for cut, own in self._openings]
        # Labels that the rule has grouped may need parting again, which no opening of the whole table does.
        if len(grouped := self._labels[[feature in above for feature in features[self._labels].tolist()]]):
            scan = _scan(state, grouped, _histograms(state, grouped, [rows]))
            again = (_proposal(state, grouped, scan, place).cut for place in _best_places(scan, len(grouped)))
            tried += [(cut, cut.sides(problem.x[:, cut.feature][rows])) for cut in again]
        cuts, smaller_sides = [], []
        for cut, sides in tried:
            count = np.count_nonzero(sides)
            if least <= count <= len(rows) - least and len(above | {cut.feature}) <= MAX_CONDITIONS:
                cuts.append(cut)
                smaller_sides.append(rows.compress(sides if 2 * count < len(rows) else ~sides))
        if not cuts or not len(self._seconds):
            return None
        sums = _histograms(state, self._seconds, [rows, *smaller_sides])
        values = _scan(state, self._seconds, np.concatenate([sums[1:], sums[0] - sums[1:]])).values
        values = np.maximum(values[: len(cuts)], values[len(cuts) :])
        for cut, own in zip(cuts, values, strict=True):
            _limit(own, features[self._seconds], above | {cut.feature}, depth_left)
        best = int(values.max(axis=1).argmax())
        return Proposal(value, position, cuts[best]) if (value := float(values[best].max())) > 0 else None


@kernel
def _best_cuts(
    sums: Floats,
    among: Ints,
    layouts: Ints,
    facts: Records,
    smallest: int,
    ridge: float,
    noises: Floats,
    found: Floats,
    sides: Ints,
) -> None:
    """For each set and variable, fill in the best cut's gain and `Cut.ways`, and the side of each slot."""
    totals, keys, order = np.zeros((3, sums.shape[3])), np.zeros((1, SLOTS))[0], np.zeros((1, SLOTS), np.int64)[0]
    for leaf in range(sums.shape[0]):
        for i in range(sums.shape[1]):
            at, own = among[i], sums[leaf, i]
            kind, n_slots = layouts[at, 0], layouts[at, 2] + 1
            n_plain = layouts[at, 1] if kind == NUMBER else n_slots - 1
            count = _order_slots(own, kind, n_plain, ridge, keys, order)
            best, gaps_side, larger_side, found[0, leaf, i], found[1, leaf, i] = _best_place(
                own, kind, n_plain, n_slots, order, count, facts[at], smallest, ridge, noises[i], totals
            )
            for slot in range(n_slots if best >= 0 else 0):
                sides[leaf, i, slot] = (
                    gaps_side if slot >= n_plain else larger_side if kind == LABELS else slot > order[best]
                )
            for place in range(count):
                sides[leaf, i, order[place]] = place > best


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
    n_slots: int,
    order: Ints,
    count: int,
    facts: Records,
    smallest: int,
    ridge: float,
    noise: float,
    totals: Floats,
) -> tuple[int, int, int, float, float]:
    """The last place on the first side (or -1), the side of missing values, the side with more known values, the gain
    (or minus infinity) and the ways."""
    total, gaps, left, n_labels = totals[0], totals[1], totals[2], 0.0
    for k in range(len(total)):
        known = unknown = 0.0
        for place in range(count):
            known += sums[order[place], k]
        for slot in range(n_plain, n_slots):
            unknown += sums[slot, k]
        total[k], gaps[k], left[k] = known + unknown, unknown, 0.0
    for place in range(count if kind == LABELS else 0):
        n_labels += facts[order[place]]["labels"]
    best, best_value, on_left, ways, orders = (-1, 0, 0, -np.inf, 0.0), -np.inf, 0.0, 0.0, math.lgamma(n_labels + 1)
    rows_left = curvature_left = 0.0
    for place in range(count):
        slot = order[place]
        rows_left, curvature_left = rows_left + sums[slot, 0], curvature_left + sums[slot, 1]
        on_left += facts[slot]["labels"]
        larger = int(2 * rows_left < total[0] - gaps[0])
        for side in range(2):
            rows, curvature = rows_left + gaps[0] * (1 - side), curvature_left + gaps[1] * (1 - side)
            share, squares = curvature / total[1], 0.0
            for k in range(2, len(total)):
                left[k] += sums[slot, k] * (1 - side)
                squares += (left[k] + gaps[k] * (1 - side) - total[k] * share) ** 2
            if min(rows, total[0] - rows) < smallest or (gaps[0] < MIN_MISSING and side != larger):
                continue
            gain = squares / (max(curvature * (1 - share), 0) + ridge)
            if kind == LABELS and gain > best_value:
                ways = orders - math.lgamma(on_left + 1) - math.lgamma(n_labels - on_left + 1)
            if gain - noise * ways > best_value:
                best, best_value = (place, side, larger, gain, ways), gain - noise * ways
    return best
