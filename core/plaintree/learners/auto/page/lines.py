"""Add, reshape and drop lines, by stepwise selection on the loss's quadratic approximation.

The rows are summed into products of slots once. After that each line is judged with all the other lines and the rules'
starts refitted, at a cost that does not depend on the number of rows.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from plaintree.arrays import Floats
from plaintree.learners.auto.page.loss import inverse
from plaintree.learners.auto.page.penalties import start_penalty
from plaintree.learners.auto.page.shapes import MAX_COLUMNS, MAX_ENTRIES, best_shape
from plaintree.learners.auto.page.state import Shape, State, fit_state, spans
from plaintree.learners.auto.page.sums import SLOTS, slot_sums
from plaintree.learners.auto.page.variables import LABELS, Variable
from plaintree.model.layout import RATIO

MAX_PAIRS = 3
SPARE_LINES = 2
"""Added beyond the budget, so that dropping has a choice."""
LENIENCY = 0.5
"""Lines are added at this share of their penalties and dropped at the whole, so that a better one can oust another."""


class _Fit(NamedTuple):
    covariance: Floats
    coefficients: Floats
    precisions: Floats
    """On the diagonal, the inverse of each line's block of the covariance."""
    gains: dict[int, float]
    """What each line gains beside the others."""


class LineSearch:
    """Its steps take a `share`: that of the penalties by which they judge."""

    def __init__(self, state: State, max_terms: float = math.inf, may_add: bool = True) -> None:
        variables, point, ridge, count = state.problem.variables, state.point, state.penalties.ridge, len(state.starts)
        self._state, self._variables, self._max_terms = state, variables, max_terms - len(state.rules.cuts)
        self._among = np.arange(len(variables)) if may_add else np.array(list(state.lines), np.int64)
        self._slot_products, self._root = variables.products(point.curvature), np.linalg.cholesky(point.metric)
        self._own_products = self._slot_products.with_themselves(self._among) + ridge * variables.roughness
        self._inflation = state.penalties.inflation[variables.features]
        self._choices: dict[int, Floats] = {}
        weights, positions = self._slot_products.weights, state.rules.positions
        working = np.vstack([weights, self._root.T @ point.scores * weights + state.residuals])
        sums = np.concatenate(
            [
                slot_sums(variables.slots, variables.fractions, self._among, positions, count, own[0], own[-1])
                for own in np.split(working, range(2, len(working), 2))
            ]
        )[: len(working)]
        self._slot_targets = np.ascontiguousarray(sums[1:].sum(axis=1).transpose(1, 2, 0))
        by_leaf = np.array([np.bincount(positions, own, count) for own in working])
        # The terms are the leaves, and then the lines' columns. The first `_size` rows of these three are in use.
        room = count + MAX_COLUMNS * (max(len(state.lines), state.problem.budget.lines) + SPARE_LINES)
        self._size, self._products = count, np.empty((room, len(variables), SLOTS))
        self._gram, self._targets = np.empty((room, room)), np.empty((room, len(working) - 1))
        self._products[:count], self._targets[:count] = sums[0], by_leaf[1:].T
        self._gram[:count, :count] = np.diag(by_leaf[0]) + ridge * start_penalty(count)
        self._fit: _Fit | None = None
        self._spans: dict[int, slice] = {}
        self.lines: dict[int, Shape] = {}
        for at, shape in state.lines.items():
            self._put(at, shape)

    def _put(self, at: int, shape: Shape) -> None:
        basis, blocks = shape.basis, self._slot_products.with_variable(at, self._among)
        size = self._size + basis.shape[1]
        span = self._spans[at] = slice(self._size, size)
        np.matmul(basis.T, blocks.reshape(-1, SLOTS).T, out=self._products[span].reshape(basis.shape[1], -1))
        self._products[span, at] = basis.T @ self._own_products[at]
        self._gram[:size, span] = border = self._products[:size, at] @ basis
        self._gram[span, :size], self._targets[span] = border.T, basis.T @ self._slot_targets[at]
        self.lines[at], self._size, self._fit = shape, size, None

    def _remove(self, at: int) -> None:
        span, size = self._spans[at], self._size
        self._size -= self.lines.pop(at).basis.shape[1]
        for own in (self._products, self._targets, self._gram[:, :size], self._gram[:size].T):
            own[span.start : self._size] = own[span.stop : size]
        self._spans, self._fit = spans(self.lines, len(self._state.starts)), None

    def _fitted(self) -> _Fit:
        if self._fit is None:
            covariance = inverse(self._gram[: self._size, : self._size])
            coefficients, blocks = covariance @ self._targets[: self._size], np.eye(self._size)
            for span in self._spans.values():
                blocks[span, span] = covariance[span, span]
            precisions = np.asarray(np.linalg.inv(blocks), np.float64)
            gains = (coefficients * (precisions @ coefficients)).sum(axis=1).tolist()
            self._fit = _Fit(
                covariance, coefficients, precisions, {at: sum(gains[own]) for at, own in self._spans.items()}
            )
        return self._fit

    def _of_choices(self, rank: int) -> Floats:
        if rank not in self._choices:
            is_pair = self._variables.is_pair.astype(np.float64)
            self._choices[rank] = self._state.penalties.of_choice(self._inflation, is_pair, rank)
        return self._choices[rank]

    def _offer(
        self, among: Sequence[int], share: float, without: int | None = None, floor: float = 0.0
    ) -> tuple[int, Shape] | None:
        """The best line for one of these variables, beside all the lines but `without`, if it passes the floor."""
        covariance, coefficients, precisions, _ = self._fitted()
        if without is not None:
            span = self._spans[without]
            pull = covariance[:, span] @ precisions[span, span]
            covariance, coefficients = covariance - pull @ covariance[span], coefficients - pull @ coefficients[span]
        chosen, variables, basis = np.array(among), self._variables, np.empty((SLOTS, MAX_COLUMNS))
        products = self._products[: self._size].take(chosen, axis=1)
        explained = (covariance @ products.reshape(self._size, -1)).reshape(products.shape)
        grams, targets = self._own_products.take(chosen, axis=0), self._slot_targets.take(chosen, axis=0)
        grams -= products.transpose(1, 2, 0) @ explained.transpose(1, 0, 2)
        targets -= (products.reshape(self._size, -1).T @ coefficients).reshape(targets.shape)
        others = [shape.n_terms for at, shape in self.lines.items() if at != without]
        room, choices = int(min(MAX_ENTRIES, self._max_terms - sum(others))), share * self._of_choices(len(others) + 1)
        penalties = self._state.penalties.of_shapes(share), self._inflation, choices
        at, n_columns, n_terms, n_turns, chance, reading = best_shape(
            grams, targets, chosen, variables.layouts, variables.facts, room, *penalties, floor, basis
        )
        return None if at < 0 else (at, Shape(basis[:, :n_columns].copy(), n_terms, n_turns, chance, reading))

    def _value(self, at: int, share: float) -> float:
        """Of a line as it stands."""
        shape = self.lines[at]
        paid = self._state.penalties.of_shape(self._inflation.item(at), shape.chance, shape.reading)
        return self._fitted().gains[at] - share * (paid + self._of_choices(len(self.lines)).item(at))

    def _idle(self, without: int | None = None) -> list[int]:
        """The variables that could have a line.

        A feature is in at most one line of two columns, unless it is an average that others are divided by. Such a line
        stands in for at least one of its columns.
        """
        subjects = [variable.subject for variable in self._variables.list]
        present = [subjects[at] for at in self.lines if at != without]
        alone = {feature for feature, operator, _ in present if not operator}
        pairs = [{first, second} for first, operator, second in present if operator]
        replaced = {feature for pair in pairs for feature in pair if pair - {feature} <= alone}

        def is_allowed(feature: int, operator: int, second: int) -> bool:
            if not operator:
                return feature not in replaced
            own = {feature} if operator == RATIO and second in self._variables.averages else {feature, second}
            return len(pairs) < MAX_PAIRS and all(map(own.isdisjoint, pairs)) and not {feature, second} <= alone

        free = (at for at, variable in enumerate(self._variables.list) if at not in self.lines and not variable.is_code)
        return [at for at in free if is_allowed(*subjects[at])]

    def add(self, share: float, max_lines: int) -> bool:
        count = len(self.lines)
        while len(self.lines) < max_lines and (idle := self._idle()) and (offer := self._offer(idle, share)):
            self._put(*offer)
        return len(self.lines) > count

    def reshape(self, exchange: bool = False) -> None:
        """With `exchange`, a line may also give way to one of another variable."""
        for at in list(self.lines):
            among = [at, *(self._idle(at) if exchange else ())]
            if offer := self._offer(among, 1, at, self._value(at, 1)):
                self._remove(at)
                self._put(*offer)

    def drop(self, share: float, max_lines: int) -> bool:
        count = len(self.lines)
        while self.lines:
            value, weakest = min((self._value(at, share), at) for at in self.lines)
            if value > 0 and len(self.lines) <= max_lines:
                break
            self._remove(weakest)
        return len(self.lines) < count

    def state(self) -> State:
        old, start = self._state, self._fitted().coefficients @ np.linalg.inv(self._root)
        if self.lines.keys() == old.lines.keys() and all(self.lines[at] is own for at, own in old.lines.items()):
            return old
        return fit_state(old.problem, old.penalties, old.rules, dict(self.lines), start)


def improve_lines(state: State, exchange: bool = False, max_terms: float = math.inf) -> State:
    """One round of stepwise selection. It keeps the state if the approximation misled."""
    search, max_lines = LineSearch(state, max_terms), state.problem.budget.lines
    search.reshape()
    if search.add(LENIENCY, max_lines + SPARE_LINES) | search.drop(LENIENCY, max_lines):
        search.reshape()
    if search.drop(1, max_lines) or exchange:
        search.reshape(exchange)
        search.drop(1, max_lines)
    return min(search.state(), state, key=State.cost)


def shorten_lines(state: State) -> State:
    """Add nothing, as suits penalties that have risen."""
    search = LineSearch(state, may_add=False)
    search.reshape()
    search.drop(1, len(state.lines))
    return search.state()


def keep_directions(state: State) -> State:
    """Flatten any slope that the joint fit has turned since its line was chosen, and refit."""
    for at, span in spans(state.lines, len(state.rules.leaves)).items():
        shape, variable = state.lines[at], state.problem.variables.list[at]
        if (wrong := _wrong_slope(variable, shape, state.solution.coefficients[span])) is not None:
            lines = {**state.lines, at: shape._replace(basis=np.delete(shape.basis, wrong, axis=1))}
            lines = {other: own for other, own in lines.items() if own.basis.size}
            start = np.delete(state.solution.coefficients, span.start + wrong, axis=0)
            return keep_directions(fit_state(state.problem, state.penalties, state.rules, lines, start))
    return state


def _wrong_slope(variable: Variable, shape: Shape, coefficients: Floats) -> int | None:
    """One that runs against the variable's direction, or the least of a line with a turn that it did not earn."""
    rises = np.ptp(shape.basis[: len(variable.knots) or variable.missing_slot], axis=0)[:, None] * coefficients
    slopes = np.flatnonzero(rises.any(axis=1))
    if (rises * variable.direction < 0).any():
        return int((rises * variable.direction).min(axis=1).argmin())
    if (
        variable.kind != LABELS
        and rises.shape[1] == 1
        and np.count_nonzero(np.diff(rises[slopes, 0] > 0)) > shape.n_turns
    ):
        return int(slopes[np.abs(rises[slopes, 0]).argmin()])
    return None
