"""Turn the search's result into a model, with amounts as round as a person would write them."""

import math
from dataclasses import replace

import numpy as np

from plaintree.arrays import Floats, for_kernel
from plaintree.learners.auto.counting import counted_tree, shrunk_rules, unexplained_share
from plaintree.learners.auto.page.missing import with_ordinary_missing
from plaintree.learners.auto.page.state import ROOT, Rules, State
from plaintree.learners.auto.page.sums import RowSets
from plaintree.learners.auto.page.variables import NUMBER, ORDERED, Variable
from plaintree.learners.common.base import squared_error_reduction
from plaintree.learners.common.bounds import target_bounds
from plaintree.learners.common.rounding import round_within
from plaintree.model.model import AVERAGE, Model
from plaintree.model.node import CategoricalSplit, MissingSplit, Node, NumericSplit, Split, build_tree, read_nodes
from plaintree.model.page import COMBINES, POINT, Group, Line, Page, page_model
from plaintree.model.tree import Tree
from plaintree.resampling.losses import COMMON_SHARE, average_outputs, common_value, weighted_quantile
from plaintree.table.dataset import Dataset
from plaintree.table.schema import Schema

ROUNDING = 0.04
"""The most by which an amount is rounded, as a share of the typical error or, if less, of the answers' spread."""
FINEST = 2e-5
"""Nor is one written more exactly than this share of the target's spread."""
COARSER = 2
"""A quantile is rounded so much more if many rows share a value, so that it says that value and not one beside it."""


def finished_model(state: State, dataset: Dataset) -> Model:
    """`dataset` is the whole table, of which the search may have seen a sample."""
    scale, sample = _Scale(state, dataset), dataset.sample()
    lines = [
        line
        for at, amounts in state.amounts.items()
        if (line := _rounded_line(state, at, amounts, scale, dataset, sample))
    ]
    tree = counted_tree(_rule_tree(state, dataset.schema), dataset, new_values=True)
    if not lines:
        tree = shrunk_rules(tree, unexplained_share(tree.outputs, sample), dataset.schema.target.level)
        return Model(dataset.schema, [_with_gains(tree, scale.unit_gain(False))], costs=dataset.costs)
    link, averages = state.problem.loss.link, {AVERAGE.format(k): own.copy() for k, own in enumerate(tree.values.T)}
    starts = (_quantile_starts if state.problem.loss.level else _fitted_starts)(state, lines, scale, dataset.schema)
    tree = _with_gains(
        replace(tree, statistics=averages).with_values(_node_starts(tree, state.rules, starts)), scale.unit_gain(True)
    )
    bounds = None if link == "softmax" else target_bounds(dataset)
    rules = Model(dataset.schema, [tree], link=link, bounds=bounds, costs=dataset.costs)
    page, few, budget = Page(COMBINES[link], tree.values, lines), slice(1), state.problem.budget
    room = max(min(budget.lines - len(lines), budget.terms - state.n_terms), 0)
    draft = page_model(rules, page, dataset.x[few], dataset.weights[few])  # Only its answers are needed.
    page = replace(page, lines=with_ordinary_missing(draft, lines, dataset, scale.rounded, room))
    return page_model(rules, page, dataset.x, dataset.weights)


class _Scale:
    """Converts between the search's scores and the model's, and rounds the model's."""

    def __init__(self, state: State, dataset: Dataset) -> None:
        self._loss = loss = state.problem.loss
        self.to_model, self.offset = loss.contrasts.T, np.zeros(len(loss.truth))
        if loss.link == "softmax":  # One class gets no points: the first of two, or else the commonest.
            reference = int(average_outputs(dataset).argmax()) if len(loss.truth) > 2 else 0
            self.to_model = self.to_model - self.to_model[:, [reference]]
        elif loss.link == "exp":
            self.offset = np.log(loss.scale)
        else:
            self.to_model, self.offset = np.diag(loss.scale), loss.centre
        errors = np.sqrt(np.average((loss.truth - state.point.outputs) ** 2, axis=1, weights=loss.weights))
        if loss.level:  # A long tail says nothing of how exactly a quantile is known.
            errors = np.average(np.abs(loss.truth - state.point.outputs), axis=1, weights=loss.weights)
        spreads = state.point.outputs.std(axis=1)
        self._tolerances = np.maximum(ROUNDING * np.minimum(errors, spreads), FINEST)
        self._has_common = bool(loss.level) and common_value(loss.truth[0]) is not None
        self._tolerances *= COARSER if self._has_common else 1

    def rounded(self, scores: Floats) -> Floats:
        """`scores` is (any, outputs). Rounding keeps their order, and so a line's direction."""
        if self._loss.link == "softmax":
            return np.asarray(np.round(scores / POINT) * POINT + 0.0)
        if self._loss.link == "identity" and self._has_common:
            tolerance = float((self._tolerances * self._loss.scale)[0])
            if 0.05 <= tolerance < 0.5:  # Tenths would add up to nearly the common value, and not to it.
                unit = 0.5 if tolerance >= 0.2 else 0.25
                return np.asarray(np.round(scores / unit) * unit + 0.0)
        if self._loss.link == "identity":
            return np.asarray(np.vectorize(round_within)(scores, self._tolerances * self._loss.scale))
        factors = np.exp(scores.clip(-300, 300))
        decades = 10.0 ** np.floor(np.log10(factors) + 0.5)
        return np.asarray(np.log(np.vectorize(round_within)(factors, np.minimum(self._tolerances, 0.006) * decades)))

    def unit_gain(self, of_scores: bool) -> Floats:
        """Factors that put the outputs' changes on one scale, for importance."""
        is_amount = self._loss.link == "identity" or (self._loss.link == "exp" and not of_scores)
        return 1 / self._loss.scale if is_amount and len(self._loss.truth) > 1 else np.ones(len(self._loss.truth))


def _rounded_line(
    state: State, at: int, amounts: Floats, scale: _Scale, dataset: Dataset, sample: Dataset
) -> Line | None:
    variables = state.problem.variables
    variable, basis, shares = variables.list[at], state.lines[at].basis, variables.shares[at]
    amounts, n_plain = amounts @ scale.to_model, variable.n_plain
    average = shares[:n_plain] @ amounts[:n_plain] / (shares[:n_plain].sum() or 1)
    ends = _used_knots(basis[: len(variable.knots)])
    by_label = _label_amounts(variable, amounts, average)
    groups = [Group((code,), own) for code, own in enumerate(by_label)]
    knots = variable.knots[ends] if len(ends) else np.zeros(int(variable.kind == NUMBER))
    at_knots = amounts[ends] if len(ends) else np.tile(average, (len(knots), 1))
    exact = Line(variable.subject, knots, at_knots, groups, amounts[variable.missing_slot])
    typical = exact.typical_scores(dataset.schema, dataset.x, dataset.weights)
    by_amount: dict[tuple[float, ...], list[int]] = {}
    for code, own in enumerate(scale.rounded(by_label - typical).tolist() if len(by_label) else ()):
        by_amount.setdefault(tuple(own), []).append(code)
    line = replace(
        exact,
        amounts=scale.rounded(at_knots - typical) if len(knots) else at_knots,
        groups=[Group(tuple(codes), np.array(own)) for own, codes in by_amount.items()],
        missing=scale.rounded(exact.missing[None] - typical)[0],
    )
    scores = line.scores(dataset.schema, sample.x) * scale.unit_gain(True)
    spread = np.average(
        (scores - np.average(scores, axis=0, weights=sample.weights)) ** 2, axis=0, weights=sample.weights
    )
    return replace(line, gain=float(spread.sum() * dataset.weights.sum())) if np.ptp(scores, axis=0).any() else None


def _used_knots(basis: Floats) -> list[int]:
    """Where some column begins or ends its slope."""
    slopes = [np.flatnonzero(np.diff(column)) for column in basis.T]
    return sorted({int(end) for own in slopes if len(own) for end in (own[0], own[-1] + 1)})


def _label_amounts(variable: Variable, amounts: Floats, average: Floats) -> Floats:
    """(labels, outputs). One that no row had joins its neighbour in order, or else what is nearest to the average."""
    slots, seen = variable.label_slots.copy(), np.flatnonzero(variable.label_slots >= 0)
    if not len(seen):
        return np.tile(average, (len(slots), 1))
    if variable.kind == ORDERED:
        slots = slots[seen[np.searchsorted(seen, np.arange(len(slots))).clip(max=len(seen) - 1)]]
    if variable.kind == NUMBER:
        return np.where(slots[:, None] >= 0, amounts[slots], average)
    slots[slots < 0] = variable.label_slots[seen[np.abs(amounts[slots[seen]] - average).sum(axis=1).argmin()]]
    return np.asarray(amounts[slots])


def _fitted_starts(state: State, lines: list[Line], scale: _Scale, schema: Schema) -> Floats:
    """Each rule's start, moved to make up for the lines' centring and rounding."""
    rules, weights = state.rules, state.point.curvature
    rounded = sum(line.scores(schema, state.problem.x) for line in lines)
    missed = state.point.scores.T @ scale.to_model + scale.offset - rounded
    sums = RowSets.of(rules.members).sums(weights + 1e-300, for_kernel(missed))
    return scale.rounded(sums[:, :-1] / (sums[:, -1:] + 1e-300))


def _quantile_starts(state: State, lines: list[Line], scale: _Scale, schema: Schema) -> Floats:
    """Each rule's quantile of what the rounded lines leave. One that many of its rows hit exactly is not rounded."""
    loss, starts = state.problem.loss, []
    assert loss.level
    truth, added = loss.unscaled(loss.truth)[:, 0], sum(line.scores(schema, state.problem.x)[:, 0] for line in lines)
    left, weights = truth - added, loss.weights
    if loss.link == "exp":
        left, weights = np.log(truth) - added, weights * np.exp(added)
    for rows in state.rules.members:
        start = weighted_quantile(left[rows], weights[rows], loss.level) if len(rows) else float(np.median(left))
        hits = np.count_nonzero(np.abs(left[rows] - start) <= 1e-9 * loss.scale)
        if loss.link == "identity" and hits >= max(3, COMMON_SHARE * len(rows)):
            starts.append(round_within(start, 1e-6 * loss.scale[0]))
        else:
            starts.append(scale.rounded(np.array([[start]])).item())
    return np.array(starts)[:, None]


def _rule_tree(state: State, schema: Schema) -> Tree:
    def node(number: int) -> Node:
        own = Node(np.zeros(schema.target.n_outputs), 1, 1)
        if cut := state.rules.cuts.get(number):
            split: Split = NumericSplit(cut.feature, cut.threshold)
            if cut.labels:
                codes = range(len(schema.features[cut.feature].levels))
                split = CategoricalSplit(cut.feature, {code: int(code in cut.labels) for code in codes})
            elif math.isinf(cut.threshold):
                split = MissingSplit(cut.feature)
            own.tests, own.missing, own.children = [split], cut.missing, [node(2 * number), node(2 * number + 1)]
        return own

    return build_tree(node(ROOT))


def _node_starts(tree: Tree, rules: Rules, starts: Floats) -> Floats:
    """(nodes, outputs). A split's own is the mean of its children's. Breadth-first order is that of the numbers."""
    numbers, values, weights = sorted([*rules.cuts, *rules.leaves]), np.zeros(tree.values.shape), tree.nodes["weight"]
    for node in reversed(range(len(numbers))):
        if tree.is_leaf[node]:
            values[node] = starts[rules.leaves.index(numbers[node])]
        else:
            children = tree.nodes["first_child"][node] + np.arange(2)
            values[node] = np.average(values[children], axis=0, weights=weights[children] + 1e-300)
    return values


def _with_gains(tree: Tree, scales: Floats) -> Tree:
    tests = tree.arrays.tests.copy()
    tests["gain"] = [squared_error_reduction(node, scales) for node in read_nodes(tree) if node.children]
    return replace(tree, arrays=tree.arrays._replace(tests=tests))
