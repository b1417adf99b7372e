"""Sums over the rows by slot and by leaf, on which the rest of the search works."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from plaintree.arrays import Floats, Ints, Places
from plaintree.compiled import inlined, kernel

SLOTS = 32
"""Those of one variable, and a spare one that takes the zero weight beyond the last."""


class RowSets(NamedTuple):
    """Sets of rows, which may overlap."""

    rows: Ints
    sets: Places
    """The set of each of `rows`."""
    n_sets: int

    @classmethod
    def of(cls, members: Sequence[Ints]) -> Self:
        sets = np.arange(len(members), dtype=np.uint8).repeat([len(own) for own in members])
        return cls(np.concatenate(members), sets, len(members))

    def sums(self, weights: Floats, values: Floats) -> Floats:
        """(sets, columns + 1): the weighted sums of `values`, which are (rows, columns), and last the weights' own."""
        sums = np.zeros((self.n_sets, values.shape[1] + 1))
        _add_by_set(self.rows, self.sets, weights, values, sums)
        return sums

    def histograms(self, slots: Places, among: Ints, curvature: Floats, residuals: Floats) -> Floats:
        """(sets, variables, slots, 2 + dimensions): the rows, their curvature and their residuals.

        `slots` is (rows, variables). An odd number of dimensions is filled up with zeros.
        """
        parts = np.zeros((-(-len(residuals) // 2), self.n_sets, len(among), SLOTS, 4))
        _add_histograms(slots, among, self.rows, self.sets, curvature, residuals, parts)
        return parts[0] if len(parts) == 1 else np.concatenate([parts[0], *parts[1:, ..., 2:]], axis=-1)


@inlined
def _add_four(sums: Floats, first: int, second: int, values: tuple[float, float, float, float]) -> None:
    sums[first, second, 0] += values[0]
    sums[first, second, 1] += values[1]
    sums[first, second, 2] += values[2]
    sums[first, second, 3] += values[3]


@kernel
def _add_by_set(rows: Ints, sets: Places, weights: Floats, values: Floats, sums: Floats) -> None:
    for i in range(len(rows)):
        own, row, weight = sums[sets[i]], values[rows[i]], weights[rows[i]]
        for k in range(len(row)):
            own[k] += weight * row[k]
        own[len(row)] += weight


@kernel
def _add_histograms(
    slots: Places, among: Ints, rows: Ints, sets: Places, curvature: Floats, residuals: Floats, parts: Floats
) -> None:
    for part in range(len(parts)):
        for i in range(len(rows)):
            row, sums = rows[i], parts[part, sets[i]]
            second = residuals[2 * part + 1, row] if 2 * part + 1 < len(residuals) else 0.0
            own, values = slots[row], (1.0, curvature[row], residuals[2 * part, row], second)
            for at in range(len(among)):
                _add_four(sums, at, own[among[at]], values)


@kernel
def slot_sums(
    slots: Places, fractions: Floats, among: Ints, sets: Places, n_sets: int, first: Floats, second: Floats
) -> Floats:
    """(2, sets, variables, slots): the sums of two values of the rows, each of which is shared between its two slots.

    They are 0 for a variable that is not `among` these.
    """
    sums, moments = np.zeros((2, n_sets, len(slots), SLOTS)), np.zeros((n_sets, SLOTS, 4))
    for at in among:
        own, shares = slots[at], fractions[at]
        for row in range(len(own)):
            values = first[row], second[row], first[row] * shares[row], second[row] * shares[row]
            _add_four(moments, sets[row], own[row], values)
        for place in range(n_sets):
            for slot in range(SLOTS - 1):
                for k in range(2):
                    sums[k, place, at, slot] += moments[place, slot, k] - moments[place, slot, 2 + k]
                    sums[k, place, at, slot + 1] = moments[place, slot, 2 + k]
                    moments[place, slot, k] = moments[place, slot, 2 + k] = 0.0
    return sums


class SlotProducts:
    """The weighted products of two variables' slots, each summed when it is first needed."""

    def __init__(self, slots: Places, fractions: Floats, sizes: Ints, weights: Floats) -> None:
        """`slots` and `fractions` are (variables, rows), and `sizes` counts each variable's slots."""
        self._placed, self.weights, count = (slots, fractions, sizes, weights), weights, len(slots)
        self._own, self._has_own = np.zeros((count, SLOTS, SLOTS)), np.zeros(count, np.bool_)
        self._blocks: dict[int, Floats] = {}
        self._is_known = np.eye(count, dtype=np.bool_)

    def with_themselves(self, among: Ints) -> Floats:
        """(variables, slots, slots). Those that are not `among` these may be 0."""
        new = among[~self._has_own[among]]
        _cross_products(*self._placed, new, new, self._own)
        self._has_own[new] = True
        return self._own

    def with_variable(self, at: int, among: Ints) -> Floats:
        """(variables, their slots, its slots). Its own are 0, and those that are not `among` these may be."""
        if at not in self._blocks:
            self._blocks[at] = np.zeros(self._own.shape)
        blocks, is_known = self._blocks[at], self._is_known
        if len(new := among[~is_known[at, among]]):
            is_turned = is_known[new, at]
            for other in new[is_turned].tolist():
                blocks[other] = self._blocks[other][at].T
            summed = new[~is_turned]
            _cross_products(*self._placed, summed, np.full(len(summed), at), blocks)
            is_known[at, new] = True
        return blocks


@kernel
def _cross_products(
    slots: Places, fractions: Floats, sizes: Ints, weights: Floats, firsts: Ints, seconds: Ints, products: Floats
) -> None:
    """Each pair's products are added to those in the place of its first variable."""
    moments = np.zeros((SLOTS, SLOTS, 4))
    for pair in range(len(firsts)):
        first, second = firsts[pair], seconds[pair]
        own, shares, others, other_shares = slots[first], fractions[first], slots[second], fractions[second]
        for row in range(len(weights)):
            weight, upper = weights[row], weights[row] * other_shares[row]
            values = weight, upper, weight * shares[row], upper * shares[row]
            _add_four(moments, own[row], others[row], values)
        for slot in range(sizes[first]):
            lower, higher = products[first, slot], products[first, slot + 1]
            for other in range(sizes[second]):
                cell = moments[slot, other]
                if cell[0]:
                    lower[other] += cell[0] - cell[1] - cell[2] + cell[3]
                    lower[other + 1] += cell[1] - cell[3]
                    higher[other] += cell[2] - cell[3]
                    higher[other + 1] += cell[3]
                    cell[0] = cell[1] = cell[2] = cell[3] = 0.0
