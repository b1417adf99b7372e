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
from plaintree.learners.auto.page.penalties import Penalties, start_penalty
from plaintree.learners.auto.page.shapes import MAX_ENTRIES, best_shapes
from plaintree.learners.auto.page.state import Shape, State, fit_state, spans
from plaintree.learners.auto.page.variables import LABELS, SLOTS, Variable, cross_products, own_products, slot_sums
from plaintree.model.layout import RATIO

MAX_PAIRS = 3
LENIENCY = 0.5
"""Lines are added at this share of their penalties and dropped at the whole, so that a better one can oust another."""


class _Offer(NamedTuple):
    variable: int
    shape: Shape
    value: float
    """Its gain less its penalties."""


class _Fit(NamedTuple):
    products: Floats
    """(variables, slots, columns): of every slot with every column of the page."""
    covariance: Floats
    coefficients: Floats
    spans: dict[int, slice]


class LineSearch:
    def __init__(self, state: State, max_terms: float = math.inf) -> None:
        self._state, self._variables, point = state, state.problem.variables, state.point
        self._max_terms, self._placed = (
            max_terms - len(state.rules.cuts),
            (self._variables.slots, self._variables.fractions),
        )
        self._root = np.linalg.cholesky(point.metric)
        working = self._root.T @ point.scores * point.curvature + state.residuals
        positions, count, ridge = state.rules.positions, len(state.rules.leaves), state.penalties.ridge
        self._grams = own_products(*self._placed, point.curvature) + ridge * self._variables.roughness
        self._targets = slot_sums(*self._placed, working)
        self._leaf_gram = np.diag(np.bincount(positions, point.curvature, count)) + ridge * start_penalty(count)
        self._leaf_targets = np.column_stack([np.bincount(positions, own, count) for own in working])
        products = cross_products(*self._placed, positions, np.zeros(len(positions)), point.curvature, count + 1)
        self._leaf_products = products[:, :, :count]
        self._slot_products: dict[int, Floats] = {}
        self._line_products: dict[int, Floats] = {}
        self._fit: _Fit | None = None
        self.lines: dict[int, Shape] = {}
        for at, shape in state.lines.items():
            self._put(at, shape)

    def _put(self, at: int, shape: Shape) -> None:
        if at not in self._slot_products:
            own = self._variables.slots[at], self._variables.fractions[at]
            self._slot_products[at] = cross_products(*self._placed, *own, self._state.point.curvature, SLOTS)
            self._slot_products[at][at] = self._grams[at]
        products = self._slot_products[at].reshape(-1, SLOTS) @ shape.basis
        self.lines[at], self._line_products[at], self._fit = shape, products.reshape(len(self._grams), SLOTS, -1), None

    def _remove(self, at: int) -> None:
        del self.lines[at], self._line_products[at]
        self._fit = None

    def _fitted(self) -> _Fit:
        if self._fit is None:
            products = np.concatenate([self._leaf_products, *self._line_products.values()], axis=2)
            count, gram, targets = len(self._leaf_gram), np.empty((products.shape[2],) * 2), [self._leaf_targets]
            for at, span in (places := spans(self.lines, count)).items():
                gram[span] = self.lines[at].basis.T @ products[at]
                targets.append(self.lines[at].basis.T @ self._targets[at])
            gram[:count, :count], gram[:count, count:] = self._leaf_gram, gram[count:, :count].T
            covariance = inverse(gram)
            self._fit = _Fit(products, covariance, covariance @ np.concatenate(targets), places)
        return self._fit

    def _offer(
        self, among: Sequence[int], penalties: Penalties, without: int | None = None, floor: float = 0.0
    ) -> _Offer | None:
        """The best line for one of these variables, beside all the lines but `without`, if it passes the floor."""
        products, covariance, coefficients, places = self._fitted()
        if without is not None:
            span = places[without]
            pull = covariance[:, span] @ np.linalg.inv(covariance[span, span])
            covariance, coefficients = covariance - pull @ covariance[span], coefficients - pull @ coefficients[span]
        products, variables = products[among], self._variables
        explained = (products.reshape(-1, len(covariance)) @ covariance).reshape(products.shape)
        grams, targets = (
            self._grams[among] - explained @ products.transpose(0, 2, 1),
            self._targets[among] - products @ coefficients,
        )
        others = [shape.n_terms for at, shape in self.lines.items() if at != without]
        choices, inflation = (
            penalties.of_choices(variables, len(others) + 1)[among],
            penalties.inflation[variables.features[among]],
        )
        room = int(min(MAX_ENTRIES, self._max_terms - sum(others)))
        bases, found = best_shapes(
            grams,
            targets,
            variables.layouts[among],
            variables.facts[among],
            room,
            penalties.of_shapes,
            inflation,
            floor + choices,
        )
        values = found[:, 2] - found[:, 3] * penalties.noise * inflation - found[:, 4] * penalties.entry - choices
        best = int(np.where(found[:, 0] > 0, values, -np.inf).argmax())
        n_columns, n_terms, _, chance, reading, n_turns = found[best].tolist()
        if not n_columns or values[best] <= floor + 1e-6 * penalties.noise:
            return None
        return _Offer(
            among[best],
            Shape(bases[best, :, : int(n_columns)].copy(), int(n_terms), int(n_turns), chance, reading),
            values[best],
        )

    def _value(self, at: int, penalties: Penalties) -> float:
        """Of a line as it stands."""
        (_, covariance, coefficients, places), (*_, chance, reading) = self._fitted(), self.lines[at]
        own, variances = coefficients[places[at]], covariance[places[at], places[at]]
        gain = (own * (own / variances if len(own) == 1 else np.linalg.solve(variances, own))).sum()
        choice = penalties.of_choices(self._variables, len(self.lines))[at]
        return float(gain - choice - penalties.of_shape(self._variables.features[at], chance, reading))

    def _idle(self, without: int | None = None) -> list[int]:
        """The variables that could have a line.

        A feature is in at most one line of two columns, unless it is an average that others are divided by. Such a line
        stands in for at least one of its columns.
        """
        subjects = [variable.subject for variable in self._variables.list]
        present = [subjects[at] for at in self.lines if at != without]
        alone = {feature for feature, operator, _ in present if not operator}
        pairs = [{first, second} for first, operator, second in present if operator]

        def is_allowed(feature: int, operator: int, second: int) -> bool:
            if not operator:
                return not any(feature in pair and pair - {feature} <= alone for pair in pairs)
            own = {feature} if operator == RATIO and second in self._variables.averages else {feature, second}
            return len(pairs) < MAX_PAIRS and all(map(own.isdisjoint, pairs)) and not {feature, second} <= alone

        free = (at for at, variable in enumerate(self._variables.list) if at not in self.lines and not variable.is_code)
        return [at for at in free if is_allowed(*subjects[at])]

    def add(self, penalties: Penalties, max_lines: int) -> bool:
        count = len(self.lines)
        while len(self.lines) < max_lines and (idle := self._idle()) and (offer := self._offer(idle, penalties)):
            self._put(offer.variable, offer.shape)
        return len(self.lines) > count

    def reshape(self, penalties: Penalties, exchange: bool = False) -> None:
        """With `exchange`, a line may also give way to one of another variable."""
        for at in list(self.lines):
            among = [at, *(self._idle(at) if exchange else ())]
            if offer := self._offer(among, penalties, at, self._value(at, penalties)):
                self._remove(at)
                self._put(offer.variable, offer.shape)

    def drop(self, penalties: Penalties, max_lines: int) -> bool:
        count = len(self.lines)
        while self.lines:
            value, weakest = min((self._value(at, penalties), at) for at in self.lines)
            if value > 0 and len(self.lines) <= max_lines:
                break
            self._remove(weakest)
        return len(self.lines) < count

    def state(self) -> State:
        old, start = self._state, self._fitted().coefficients @ np.linalg.inv(self._root)
        return fit_state(old.problem, old.penalties, old.rules, dict(self.lines), start)


def improve_lines(state: State, exchange: bool = False, max_terms: float = math.inf) -> State:
    """One round of stepwise selection. It keeps the state if the approximation misled."""
    search, penalties, max_lines = LineSearch(state, max_terms), state.penalties, state.problem.budget.lines
    search.reshape(penalties)
    if search.add(penalties.scaled(LENIENCY, LENIENCY), max_lines + 2) | search.drop(
        penalties.scaled(LENIENCY, LENIENCY), max_lines
    ):
        search.reshape(penalties)
    if search.drop(penalties, max_lines) or exchange:
        search.reshape(penalties, exchange)
        search.drop(penalties, max_lines)
    return min(search.state(), state, key=State.cost)


def shorten_lines(state: State) -> State:
    """Add nothing, as suits penalties that have risen."""
    search = LineSearch(state)
    search.reshape(state.penalties)
    search.drop(state.penalties, len(state.lines))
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
