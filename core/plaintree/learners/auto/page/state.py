"""A page during the search: its rules, its lines, their joint fit, and what they cost."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from plaintree.arrays import Flags, Floats, Ints, Places
from plaintree.learners.auto.page.loss import Design, Gram, Loss, Point, Solution, minimise
from plaintree.learners.auto.page.penalties import Penalties, penalties_at, start_penalty
from plaintree.learners.auto.page.variables import Variables
from plaintree.learners.auto.training_rows import Budget

ROOT = 1
"""Node n has the children 2n and 2n + 1."""
TOLERANCE = 8.0
"""In units of noise. Newton's method converges so fast that a step which promised this much leaves next to nothing."""
QUANTILE_TOLERANCE = 0.5
"""A quantile's curvature is only an estimate, so it converges more slowly."""


@dataclass(frozen=True, eq=False)
class Problem:
    x: Floats
    variables: Variables
    loss: Loss
    budget: Budget
    null_deviance: float
    groups: Ints | None
    """Rows of one group may be alike by chance."""
    orders: dict[int, Ints] = field(default_factory=dict)
    """What `in_order` has worked out for these rows."""

    def in_order(self, feature: int) -> Ints:
        """The rows that have a value, by that value."""
        if feature not in self.orders:
            values = self.x[:, feature]
            self.orders[feature] = values.argsort()[: len(values) - np.count_nonzero(np.isnan(values))]
        return self.orders[feature]


class Cut(NamedTuple):
    """Sends a row to the second child if its value is above the threshold or, given `labels`, is one of them."""

    feature: int
    threshold: float
    labels: tuple[int, ...]
    missing: int
    ways: float = 0.0
    """The logarithm of the number of such groupings of labels."""
    inflation: float = 1.0
    """See `cut_inflation`."""

    def sides(self, values: Floats) -> Flags:
        if not self.labels:
            return np.asarray(~(values <= self.threshold) if self.missing else values > self.threshold)
        sides = np.zeros(self.labels[-1] + 3, np.bool_)
        sides[[*self.labels]], sides[-1] = True, self.missing
        return np.asarray(sides[np.fmin(np.minimum(values, len(sides) - 2), len(sides) - 1).astype(np.int64)])


@dataclass(frozen=True, eq=False)
class Rules:
    cuts: Mapping[int, Cut]
    leaves: tuple[int, ...]
    positions: Places
    """Each row's leaf, as a position in `leaves`."""

    @classmethod
    def single(cls, n_rows: int) -> Self:
        return cls({}, (ROOT,), np.zeros(n_rows, np.uint8))

    def route(self, x: Floats, rows: Ints, node: int = ROOT) -> Places:
        """The positions of the leaves that these rows reach from this node."""
        if node not in self.cuts:
            return np.full(len(rows), self.leaves.index(node), np.uint8)
        positions, sides = np.empty(len(rows), np.uint8), self.cuts[node].sides(x[:, self.cuts[node].feature][rows])
        for side, (chosen,) in enumerate(((~sides).nonzero(), sides.nonzero())):
            positions[chosen] = self.route(x, rows[chosen], 2 * node + side)
        return positions

    def features_above(self, node: int) -> set[int]:
        return {self.cuts[node >> up].feature for up in range(1, node.bit_length())}

    @cached_property
    def members(self) -> list[Ints]:
        """Each leaf's rows."""
        rows = self.positions.argsort(kind="stable")
        ends = self.positions[rows].searchsorted(np.arange(len(self.leaves) + 1, dtype=np.uint8)).tolist()
        return [rows[start:end] for start, end in pairwise(ends)]

    def penalty(self, penalties: Penalties, node: int) -> float:
        """Of this node's cut."""
        cut = self.cuts[node]
        inflation = max(penalties.inflation.item(cut.feature), cut.inflation)
        return penalties.of_cut(inflation, cut.ways, len(self.features_above(node)))

    def below(self, node: int) -> Flags:
        """For each leaf."""
        return np.array([is_below(leaf, node) for leaf in self.leaves])


def is_below(node: int, ancestor: int) -> bool:
    return node >> max(node.bit_length() - ancestor.bit_length(), 0) == ancestor


class Shape(NamedTuple):
    """The form of one line."""

    basis: Floats
    """(slots, columns)"""
    n_terms: int
    n_turns: int
    chance: float
    """Its penalty in units of noise."""
    reading: float
    """Its penalty in entries."""


@dataclass(frozen=True, eq=False)
class State:
    problem: Problem
    penalties: Penalties
    rules: Rules
    lines: Mapping[int, Shape]
    """By variable."""
    columns: Floats
    """(rows, columns) of the lines. In the solution they follow the leaves."""
    roughness: Floats
    """(columns, columns)"""
    solution: Solution

    @property
    def point(self) -> Point:
        return self.solution.point

    @property
    def design(self) -> Design:
        return Design(self.rules.positions, len(self.rules.leaves), self.columns)

    @cached_property
    def residuals(self) -> Floats:
        return self.problem.loss.whitened(self.point)

    @property
    def n_terms(self) -> int:
        return len(self.rules.cuts) + sum(shape.n_terms for shape in self.lines.values())

    @property
    def starts(self) -> Floats:
        return self.solution.coefficients[: len(self.rules.leaves)]

    @property
    def slopes(self) -> Floats:
        return self.solution.coefficients[len(self.rules.leaves) :]

    @property
    def amounts(self) -> dict[int, Floats]:
        """For each line, (slots, dimensions)."""
        return {at: self.lines[at].basis @ self.slopes[span] for at, span in spans(self.lines, 0).items()}

    def penalty(self, penalties: Penalties) -> float:
        total, variables = sum(self.rules.penalty(penalties, node) for node in self.rules.cuts), self.problem.variables
        for rank, (at, shape) in enumerate(self.lines.items(), 1):
            feature, operator, _ = variables.list[at].subject
            inflation = penalties.inflation.item(feature)
            total += penalties.of_choice(inflation, bool(operator), rank)
            total += penalties.of_shape(inflation, shape.chance, shape.reading)
        return total

    def cost(self, penalties: Penalties | None = None) -> float:
        penalties = penalties or self.penalties
        ridge = (self.solution.objective - self.point.deviance) * penalties.ridge / self.penalties.ridge
        return self.point.deviance + ridge + self.penalty(penalties)

    def predict(self, x: Floats) -> Floats:
        """(rows, outputs)"""
        scores, loss = self.starts[self.rules.route(x, np.arange(len(x)))], self.problem.loss
        for at, amounts in self.amounts.items():
            slots, fractions = self.problem.variables.list[at].place(x)
            scores = scores + amounts[slots] + fractions[:, None] * (amounts[slots + 1] - amounts[slots])
        return loss.unscaled(loss.outputs_and_losses(scores.T, np.zeros((len(loss.truth), 1)))[0])

    def with_rules(self, rules: Rules, starts: Floats, point: Point | None = None) -> "State":
        """Refitted. The caller may know the `point` at these starts."""
        lines, start = (self.lines, self.columns, self.roughness), np.concatenate([starts, self.slopes])
        return _fitted(self.problem, self.penalties, rules, *lines, start, self.solution.gram, point)

    def repenalised(self) -> "State":
        """With the penalties that suit how well it fits."""
        problem, start = self.problem, self.solution.coefficients
        penalties = penalties_at(
            problem.loss,
            self.point,
            problem.null_deviance,
            len(start),
            problem.variables,
            problem.x.shape[1],
            problem.groups,
        )
        state = replace(self, penalties=penalties)
        return (
            state if penalties.ridge == self.penalties.ridge else state.with_rules(self.rules, self.starts, self.point)
        )


def spans(lines: Mapping[int, Shape], start: int) -> dict[int, slice]:
    """Each line's place among the coefficients."""
    places = {}
    for at, shape in lines.items():
        places[at] = slice(start, start := start + shape.basis.shape[1])
    return places


def fit_state(problem: Problem, penalties: Penalties, rules: Rules, lines: Mapping[int, Shape], start: Floats) -> State:
    columns = problem.variables.columns({at: shape.basis for at, shape in lines.items()})
    roughness = np.zeros((columns.shape[1],) * 2)
    for at, span in spans(lines, 0).items():
        roughness[span, span] = lines[at].basis.T @ problem.variables.roughness[at] @ lines[at].basis
    return _fitted(problem, penalties, rules, lines, columns, roughness, start)


def _fitted(
    problem: Problem,
    penalties: Penalties,
    rules: Rules,
    lines: Mapping[int, Shape],
    columns: Floats,
    roughness: Floats,
    start: Floats,
    gram: Gram | None = None,
    point: Point | None = None,
) -> State:
    count, penalty = len(rules.leaves), np.zeros((len(start), len(start)))
    penalty[:count, :count], penalty[count:, count:] = start_penalty(count), roughness
    tolerance = (QUANTILE_TOLERANCE if problem.loss.level else TOLERANCE) * penalties.noise
    design = Design(rules.positions, count, columns)
    solution = minimise(problem.loss, design, penalties.ridge * penalty, start, tolerance, gram, point)
    return State(problem, penalties, rules, lines, columns, roughness, solution)


def null_state(problem: Problem) -> State:
    """The constant. Its problem has the null deviance filled in."""
    penalties = Penalties(1e-6, 0, 1e-3, 1, 1, np.empty(0))
    state = fit_state(problem, penalties, Rules.single(len(problem.x)), {}, np.zeros((1, problem.loss.n_dimensions)))
    return replace(state, problem=replace(problem, null_deviance=state.point.deviance + 1e-100)).repenalised()
