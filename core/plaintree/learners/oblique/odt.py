"""ODT (Zhan, Liu and Xia): each random group of features gives a direction by projection pursuit."""

from functools import partial

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.compiled import inner, int64, kernel
from plaintree.learners.common import base
from plaintree.learners.oblique.design_matrix import describe, set_response
from plaintree.learners.oblique.grower import (
    ObliqueSettings,
    close_node,
    complete,
    fit_oblique,
    oblique_learner,
    open_node,
    shuffle_front,
)
from plaintree.learners.oblique.solvers import add_multiple, least_squares
from plaintree.learners.oblique.splitting import SEARCHED, offer, project
from plaintree.learners.oblique.state import Growth, Style
from plaintree.model.model import Model
from plaintree.table.dataset import Dataset

POWERS = 4
"""The ridge function is a cubic."""
REACH = 3.0
"""It is level beyond so many standard deviations, where a few rows would otherwise bend it."""
PURSUIT_STEPS = 6


@kernel
def pursue(values: Floats, chosen: Ints, weights: Floats, response: Floats, plane: Floats) -> None:
    """Fit `response = cubic(plane · values)` by Gauss-Newton steps from least squares, for as long as they help."""
    n, k = len(response), len(chosen)
    width = max(k + 1, POWERS)
    variables, room, by_row = np.empty((width, n)), np.empty((width + 1, max(n, width))), np.empty((3, n))
    small = np.zeros((3, width))
    index, slopes, residuals = by_row[0], by_row[1], by_row[2]
    direction, step, cubic = small[0, :k], small[1, : k + 1], small[2, :POWERS]
    for i in range(n):
        slopes[i], residuals[i] = 1.0, response[i]
    least_error = np.inf
    for _ in range(PURSUIT_STEPS if n > 2 * (k + POWERS) else 1):
        for j in range(k + 1):
            for i in range(n):
                variables[j, i] = slopes[i] * values[chosen[j], i] if j < k else 1.0
        least_squares(variables, weights, residuals, room, step)
        add_multiple(direction, 1.0, step)
        project(values, chosen, direction, index)
        error = _fit_cubic(index, weights, response, variables, room, cubic, by_row)
        if not error < 0.999 * least_error:
            break
        least_error = error
        for j in range(k):
            plane[j] = direction[j]


@inner
def _fit_cubic(
    index: Floats, weights: Floats, response: Floats, powers: Floats, room: Floats, cubic: Floats, by_row: Floats
) -> float:
    """Return the squared error, and leave the slopes along the index and the residuals in `by_row`."""
    n, squares, error = len(index), 0.0, 0.0
    for i in range(n):
        squares += weights[i] * index[i] * index[i]
    scale = np.sqrt(n / squares) if squares else 0.0
    for i in range(n):
        z = min(max(index[i] * scale, -REACH), REACH)
        powers[0, i], powers[1, i], powers[2, i], powers[3, i] = 1.0, z, z * z, z * z * z
    least_squares(powers, weights, response, room, cubic)
    for i in range(n):
        z = powers[1, i]
        by_row[1, i] = scale * (cubic[1] + z * (2 * cubic[2] + 3 * z * cubic[3])) * (abs(z) < REACH)
        by_row[2, i] = response[i] - (cubic[0] + z * (cubic[1] + z * (cubic[2] + z * cubic[3])))
        error += weights[i] * by_row[2, i] * by_row[2, i]
    return error


@kernel
def grow_odt(growth: Growth, _: None) -> None:
    order = np.empty(len(growth.candidates.features), np.int64)
    while open_node(growth):
        _offer_groups(growth, order)
        close_node(growth)


@inner
def _offer_groups(growth: Growth, order: Ints) -> None:
    at, candidates = growth.cursor[0], growth.candidates
    chosen, plane = growth.combination.chosen, growth.combination.plane
    rows = growth.columns[-1, at["start"] : at["end"]]
    set_response(growth, rows, int64(0))
    n, count = len(rows), describe(candidates, growth.features, at["n_drawn"], growth.style.dummies, rows)
    for j in range(count):
        order[j] = j
    for singly in range(2):
        shuffle_front(growth.cursor, order[:count], count)
        size = 1 if singly else max(1, int64(min(np.ceil(n**0.4), np.ceil(2 * count / 3))))
        for start in range(0, int64(np.ceil(np.sqrt(count))) if singly else count, size):
            k = min(size, count - start)
            for j in range(k):
                chosen[j], plane[j] = order[start + j], 1.0
            if k > 1:
                pursue(candidates.values, chosen[:k], candidates.weights, candidates.response[:n], plane)
            plane[k] = 0.0
            offer(growth, k, n, int64(SEARCHED), 1.0)


def fit_odt(dataset: Dataset, settings: ObliqueSettings, run: base.Run) -> Model:
    style = Style(single_features=False, wary_of_small_leaves=True)
    return fit_oblique(dataset, settings, run, style, partial(complete, grow_odt, None))


ODT = oblique_learner(
    "odt", "Splits on sums over random groups of features, found by projection pursuit.", ObliqueSettings, fit_odt
)
