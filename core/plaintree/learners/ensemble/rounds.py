"""Whole rounds of boosting in one kernel, on plain arrays: slopes, a sample of the rows, a tree, and its steps."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from plaintree.arrays import Floats, Ints, for_kernel
from plaintree.compiled import inner, int64, kernel
from plaintree.learners.ensemble.bins import Bins
from plaintree.learners.ensemble.histograms import (
    UNPLACED,
    Growth,
    Limits,
    Rows,
    Search,
    advance,
    below,
    grow,
    make_search,
    uniform,
)
from plaintree.model.layout import LABEL, NODE, TERM, TEST
from plaintree.model.tree import Tree

SQUARED, LOGISTIC, SOFTMAX, POISSON, GIVEN = range(5)
"""The losses. LOGISTIC has one score, the second class's log-odds. With GIVEN the caller writes the slopes."""

NODES_PER_CALL = 2**13


class Task(NamedTuple):
    loss: int
    truth: Floats
    """(outputs, rows)"""
    weights: Floats
    """With a mean of 1."""
    train: Rows
    test: Rows
    n_drawn: int
    l2: float
    unit: float
    """For POISSON, the average count."""


class State(NamedTuple):
    scores: Floats
    """(outputs, rows), for all the table's rows."""
    slopes: Floats
    """The same, times the weights."""
    hessians: Floats
    drawn: Rows
    """The last tree's rows, in the order of its `spans`."""
    leaves: Rows
    """Each row's, in the last tree."""
    routes: NDArray[np.uint64]
    """For each node: its first child, and where its feature's codes and its sides start."""
    values: Floats
    """(nodes, outputs)"""
    curvatures: Floats
    """(nodes, outputs): the sums of the Hessians."""


class Rounds:
    """One sequence of trees on some rows. Several can share the `Bins`, each in its own thread."""

    def __init__(self, bins: Bins, task: Task, limits: Limits, start: Floats, seed: int) -> None:
        shape, n_bins = task.truth.shape, int(bins.missing.max(initial=0)) + 1
        splits = max(min(2**limits.max_depth, task.n_drawn // limits.min_samples_leaf), 1) - 1
        n_labels = min(splits * int(bins.missing[bins.is_category].max(initial=0)), limits.max_depth * task.n_drawn)
        size, self._trees_per_call = 2 * splits + 1, max(1, NODES_PER_CALL // (2 * splits + 1))
        self.growth = Growth(
            np.empty(self._trees_per_call * size, NODE),
            np.empty(self._trees_per_call * splits, TEST),
            np.empty(self._trees_per_call * n_labels, LABEL),
            spans=np.empty((size, 3), np.int64),
            sides=np.zeros((splits + 1, n_bins), np.uint8),
        )
        self.state = State(
            scores=np.repeat(start[:, None], shape[1], axis=1),
            slopes=np.empty(shape),
            hessians=np.tile(task.weights, (shape[0], 1)),
            drawn=np.empty(task.n_drawn + 1, np.uint32),
            leaves=np.empty(shape[1], np.uint32),
            routes=np.empty((size, 3), np.uint64),
            values=np.empty((len(self.growth.nodes), shape[0])),
            curvatures=np.empty((size, shape[0])),
        )
        self._fixed = bins, task, limits, make_search(bins, shape[0], bool(np.ptp(task.weights)), seed)

    def run(self, rates: Floats, trees: list[Tree] | None = None, moves: bool = True) -> Floats:
        """Grow a tree for each rate, and return the test rows' loss before each. Without `moves`, the scores stay."""
        losses = np.empty(len(rates))
        for start in range(0, len(rates), self._trees_per_call):
            own = for_kernel(rates[start : start + self._trees_per_call])
            ends = np.zeros((len(own) + 1, 3), np.int64)
            _run(*self._fixed, self.state, self.growth, own, moves, losses[start:], ends)
            if trees is not None:
                trees += self._copy_trees(ends.tolist())
        return losses

    def _copy_trees(self, ends: list[list[int]]) -> list[Tree]:
        nodes, tests, labels = (
            records[:end].view(np.uint8).copy().view(records.dtype)  # Far quicker than copying field by field.
            for records, end in zip(self.growth, ends[-1], strict=False)
        )
        values = self.state.values[: len(nodes)].copy()
        if self._fixed[1].loss == LOGISTIC:
            values = values * [-0.5, 0.5]
        terms, coefficients = np.empty(0, TERM), np.empty((0, values.shape[1]))
        return [
            Tree.from_placed(nodes[a:x], tests[b:y], terms, labels[c:z], values[a:x], coefficients, {})
            for (a, b, c), (x, y, z) in pairwise(ends)
        ]


@kernel
def _run(
    bins: Bins,
    task: Task,
    limits: Limits,
    search: Search,
    state: State,
    all_trees: Growth,
    rates: Floats,
    moves: bool,
    losses: Floats,
    ends: Ints,
) -> None:
    """`ends` gets the numbers of nodes, tests and labels that have been written after each tree."""
    nodes, tests, labels, spans, sides = all_trees
    for i in range(len(rates)):
        losses[i] = _set_slopes(task, state)
        out = Growth(nodes[ends[i, 0] :], tests[ends[i, 1] :], labels[ends[i, 2] :], spans, sides)
        unit, noise = _draw_rows(task, search, state)
        n_nodes, n_tests, n_labels = grow(bins, limits, search, out, state.drawn[: task.n_drawn], noise)
        for test in range(n_tests):
            out.tests[test]["gain"] *= unit
        values = state.values[ends[i, 0] : ends[i, 0] + n_nodes]
        _set_steps(task, state, out, values, rates[i])
        _set_routes(bins, search, state, out, n_nodes)
        _find_leaves(bins, state, out, n_nodes)
        for k in range(len(state.scores) * moves):
            scores = state.scores[k]
            for row in range(len(scores)):
                scores[row] += values[state.leaves[row], k]
        ends[i + 1, 0], ends[i + 1, 1] = ends[i, 0] + n_nodes, ends[i, 1] + n_tests
        ends[i + 1, 2] = ends[i, 2] + n_labels


@inner
def _set_slopes(task: Task, state: State) -> float:
    """Return the test rows' summed loss: their Poisson deviance, or else their squared error."""
    weights, n_outputs, loss = task.weights, len(task.truth), 0.0
    for row in range(len(weights) if task.loss == SOFTMAX else 0):
        largest, total = -np.inf, 0.0
        for k in range(n_outputs):
            largest = max(largest, state.scores[k, row])
        for k in range(n_outputs):
            state.slopes[k, row] = math.exp(state.scores[k, row] - largest)
            total += state.slopes[k, row]
        for k in range(n_outputs):
            state.slopes[k, row] /= total
    for k in range(n_outputs if task.loss != GIVEN else 0):
        truth, scores, slopes, hessians = task.truth[k], state.scores[k], state.slopes[k], state.hessians[k]
        if task.loss == SQUARED:
            for row in range(len(weights)):
                slopes[row] = weights[row] * (truth[row] - scores[row])
        elif task.loss == POISSON:
            for row in range(len(weights)):
                hessians[row] = weights[row] * math.exp(scores[row]) / task.unit
                slopes[row] = weights[row] * truth[row] / task.unit - hessians[row]
        else:
            for row in range(len(weights)):
                chance = slopes[row] if task.loss == SOFTMAX else 1 / (1 + math.exp(-scores[row]))
                slopes[row], hessians[row] = weights[row] * (truth[row] - chance), weights[row] * chance * (1 - chance)
        for i in range(len(task.test)):
            row = task.test[i]
            if task.loss == POISSON:
                surprise = truth[row] * (math.log(truth[row]) - scores[row]) if truth[row] > 0 else 0.0
                loss += 2 * (weights[row] * surprise - slopes[row] * task.unit)
            else:
                loss += slopes[row] * (slopes[row] / weights[row])
    return 2 * loss if task.loss == LOGISTIC else loss


@inner
def _draw_rows(task: Task, search: Search, state: State) -> tuple[float, float]:
    """Sample without replacement (Knuth's Algorithm S), and put the slopes and weights in fixed point.

    Return the unit of a gain, and in that unit the average gain of a split that means nothing.
    """
    random, count, n_rows, bits = search.random[0], 0, len(task.weights), search.count_bits
    for i in range(len(task.train)):
        random = advance(random)
        state.drawn[np.uint64(count)] = task.train[i]
        count += below(random, len(task.train) - i) < task.n_drawn - count
    search.random[0], size = random, 1e-280
    for k in range(search.n_outputs):
        for i in range(count):
            size += abs(state.slopes[k, state.drawn[i]])
    room, per_weight = 2.0 ** (61 - bits), 2.0**61 / n_rows if len(search.cells) > search.n_outputs else 1.0
    squares = 0.0
    for k in range(search.n_outputs):
        for i in range(count):
            squares += (state.slopes[k, state.drawn[i]] * (room / size)) ** 2
    for k in range(len(search.cells)):
        cells, slopes, scale = search.cells[k], state.slopes[min(k, search.n_outputs - 1)], room / size
        if k < search.n_outputs:
            for row in range(n_rows):
                cells[row] = (int64(min(max(slopes[row] * scale, -room), room)) << bits) + 1
        else:
            for row in range(n_rows):
                cells[row] = int64(task.weights[row] * per_weight) + 1
    return (size / room) ** 2 * per_weight, squares / (count * per_weight)


@inner
def _set_steps(task: Task, state: State, out: Growth, values: Floats, rate: float) -> None:
    """Newton's step for each node. For a count it is the logarithm of the count over the expected count."""
    n_nodes, n_outputs = values.shape
    for index in range(n_nodes - 1, -1, -1):
        node = out.nodes[index]
        first, rows = node["first_child"], state.drawn[out.spans[index, 0] : out.spans[index, 1]]
        for k in range(n_outputs):
            slopes, hessians, slope, hessian, weight = state.slopes[k], state.hessians[k], 0.0, 0.0, 0.0
            for i in range(0 if node["n_children"] else len(rows)):
                slope, hessian = slope + slopes[rows[i]], hessian + hessians[rows[i]]
                weight += task.weights[rows[i]]
            for child in range(first, first + node["n_children"]):
                slope, hessian = slope + values[child, k], hessian + state.curvatures[child, k]
                weight += out.nodes[child]["weight"]
            values[index, k], state.curvatures[index, k], node["weight"] = slope, hessian, weight
    if task.loss == SOFTMAX:
        rate *= 1 - 1 / n_outputs  # Friedman's (K - 1) / K, since only differences of scores count.
    for index in range(n_nodes):
        for k in range(n_outputs):
            step = values[index, k] / (state.curvatures[index, k] + task.l2)
            values[index, k] = rate * (math.log(max(1 + step, 1e-16)) if task.loss == POISSON else step)


@inner
def _set_routes(bins: Bins, search: Search, state: State, out: Growth, n_nodes: int) -> None:
    """Where a split has learned no branch for missing values, draw one, as `scatter_missing` does.

    The draw is by the Hessians, so that an average of steps in log-odds follows the average chance of a rare class too.
    """
    for index in range(n_nodes):
        node, route = out.nodes[index], state.routes[index]
        route[0], route[1], route[2] = index, 0, 0
        if not node["n_children"]:
            continue
        first, feature = node["first_child"], out.tests[node["first_test"]]["feature"]
        sides, left, both = out.sides[node["first_test"] + 1], 0.0, 0.0
        route[0], route[1], route[2] = first, feature * bins.codes.shape[1], (node["first_test"] + 1) * len(sides)
        if sides[bins.missing[feature]] >= UNPLACED:
            for k in range(search.n_outputs):
                left, both = left + state.curvatures[first, k], both + state.curvatures[index, k]
            search.random[0] = advance(search.random[0])
            node["missing"] = uniform(search.random[0]) * both >= left
        for code in range(0 if bins.is_category[feature] else bins.missing[feature], bins.missing[feature] + 1):
            sides[code] = node["missing"] if sides[code] >= UNPLACED else sides[code]


@inner
def _find_leaves(bins: Bins, state: State, out: Growth, n_nodes: int) -> None:
    """All the rows go down a level at a time, so that none waits for its own last step."""
    codes, sides, leaves, routes = bins.codes.reshape(-1), out.sides.reshape(-1), state.leaves, state.routes.reshape(-1)
    for row in range(len(leaves)):
        leaves[row] = 0
    for _ in range(out.spans[n_nodes - 1, 2]):
        for row in range(len(leaves)):
            at = np.uint64(3) * leaves[row]
            code = codes[routes[at + np.uint64(1)] + np.uint64(row)]
            leaves[row] = routes[at] + sides[routes[at + np.uint64(2)] + code]
