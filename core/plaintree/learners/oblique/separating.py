"""The TORS procedure at a node: call its rows low or high, and separate them on the most correlated features."""

from typing import NamedTuple

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.compiled import inner, int64, kernel
from plaintree.learners.oblique.candidates import choose, describe
from plaintree.learners.oblique.combining import offer
from plaintree.learners.oblique.response import GROUPINGS, set_response
from plaintree.learners.oblique.reusing import offer_inherited
from plaintree.learners.oblique.solvers import fit_hyperplane
from plaintree.learners.oblique.state import Candidates, Growth
from plaintree.learners.oblique.stepping import close_node, draw, open_node

STEP_GAIN, STEP_ROWS = 0.8, 40
"""A split of so many rows that removes this share of their impurity has met a step. On a slope it removes up to 3/4."""
HARD_MARGIN = 1e4
SHARPENINGS = 4
"""Each keeps more digits than the one before."""


class Recipe(NamedTuple):
    loss: int
    terms: int
    draw_terms: bool
    """Whether each node draws its number of terms, between 2 and `terms`."""
    correlation: int
    quantiles: int
    cost: float
    thresholds: int
    reuse_sums: bool
    sharpen: bool
    """Whether a separator that has nearly found a step is fitted again, to find it exactly."""
    precision: float


@kernel
def grow_separating(growth: Growth, recipe: Recipe) -> None:
    """A node tries a separator for each quantile of a number, or each grouping of classes."""
    room = np.empty((2, growth.columns.shape[1]))
    at, candidates, by_class = growth.cursor[0], growth.candidates, growth.candidates.classes.shape[1] > 0
    while open_node(growth):
        rows = growth.columns[-1, at["start"] : at["end"]]
        if recipe.reuse_sums:
            offer_inherited(growth, rows)
        n, k, previous = len(rows), int64(0), -1
        signs, costs, response = room[0, :n], room[1, :n], candidates.response[:n]
        for turn in range(GROUPINGS if by_class else recipe.quantiles):
            if by_class or not turn:
                if not set_response(growth, rows, turn):
                    continue
                k = _choose_terms(growth, recipe, rows)
            if not k:
                continue
            if by_class:
                for i in range(n):
                    signs[i] = 1.0 if response[i] > 0 else -1.0
            else:
                n_low = _count_low(growth.problem.y, rows, candidates.weights, (turn + 1) / (recipe.quantiles + 1))
                if n_low == previous:
                    continue
                previous = n_low
                for i in range(n):
                    signs[i] = -1.0 if i < n_low else 1.0
            for i in range(n):
                costs[i] = recipe.cost * candidates.weights[i] * abs(response[i])
            chosen, plane = growth.combination.chosen[:k], growth.combination.plane
            for attempt in range(1 + SHARPENINGS * (recipe.sharpen and n >= STEP_ROWS)):
                if attempt == 1:
                    _label_step(candidates, growth.sides, rows, signs, costs)
                if attempt <= 1:
                    fit_hyperplane(candidates.values, chosen, signs, costs, recipe.loss, recipe.precision, plane)
                score = at["score"]
                offer(growth, k, n, recipe.thresholds, 4.0 ** (2 - attempt) if attempt else 1.0)
                share = at["gain"] / at["impurity"]
                if share < STEP_GAIN or share > 1 - 1e-9 or (not attempt and at["score"] == score):
                    break
        close_node(growth)


@inner
def _label_step(candidates: Candidates, sides: Ints, rows: Ints, signs: Floats, costs: Floats) -> None:
    """Call a row high if it lies above the middle between the means of the split's two sides."""
    response, weights, weight, total = candidates.response, candidates.weights, 0.0, 0.0
    for i in range(len(rows)):
        weight += sides[rows[i]] * weights[i]
        total += sides[rows[i]] * weights[i] * response[i]
    middle = (total / weight - total / (len(rows) - weight)) / 2  # The response is centred.
    for i in range(len(rows)):
        signs[i] = 1.0 if response[i] > middle else -1.0
        costs[i] = HARD_MARGIN * weights[i] * abs(response[i] - middle)


@inner
def _choose_terms(growth: Growth, recipe: Recipe, rows: Ints) -> int:
    candidates, n = growth.candidates, len(rows)
    count = describe(candidates, growth.features, growth.cursor[0]["n_drawn"], growth.style.dummies, rows)
    k = min(recipe.terms, count)
    if recipe.draw_terms and k > 2:
        k = 2 + draw(growth.cursor, max(min(k, n - 1) - 1, 1))
    if k < 1 + growth.style.single_features:
        return 0
    response, chosen = candidates.response[:n], growth.combination.chosen[:k]
    return choose(
        candidates.values, response, candidates.weights, candidates.correlations[:count], recipe.correlation, chosen
    )


@inner
def _count_low(y: Floats, rows: Ints, weights: Floats, share: float) -> int:
    """How many of the sorted rows are at most the quantile or, if that is all of them, below it."""
    n, position, below = len(rows), 0, weights[0]
    while position + 1 < n and below < share * n * (1 - 1e-12):
        position += 1
        below += weights[position]
    quantile = y[rows[position], 0]
    step = -1 if quantile == y[rows[n - 1], 0] else 1
    while y[rows[position], 0] == quantile:
        position += step
    return position + (step < 0)
