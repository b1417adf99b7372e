"""ODT (Zhan, Liu and Xia): each random group of features gives a direction by projection pursuit."""

from functools import partial

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.compiled import inner, int64, kernel
from plaintree.learners.oblique.design_matrix import build_design_matrix, set_response
from plaintree.learners.oblique.fitting import ObliqueSettings, fit_oblique, oblique_learner
from plaintree.learners.oblique.grower import close_node, open_node, partial_shuffle, run_kernel
from plaintree.learners.oblique.solvers import add_multiple, least_squares
from plaintree.learners.oblique.splitting import BEST_CUT, project, try_projection
from plaintree.learners.oblique.state import ObliqueParams, ObliqueState

N_POWERS = 4
"""The ridge function is a cubic."""
MAX_Z = 3.0
"""It is constant beyond so many standard deviations, where a few rows would otherwise bend it."""
PURSUIT_STEPS = 6
ODT_PARAMS = ObliqueParams(single_features=False, penalise_small_leaves=True)


@kernel
def projection_pursuit(values: Floats, variables: Ints, weights: Floats, response: Floats, plane: Floats) -> None:
    """Fit `response = cubic(plane · values)` by Gauss-Newton steps from least squares, for as long as they help."""
    n, k = len(response), len(variables)
    width = max(k + 1, N_POWERS)
    jacobian, work, row_work = np.empty((width, n)), np.empty((width + 1, max(n, width))), np.empty((3, n))
    vectors = np.zeros((3, width))
    index, slopes, residuals = row_work[0], row_work[1], row_work[2]
    direction, step, cubic = vectors[0, :k], vectors[1, : k + 1], vectors[2, :N_POWERS]
    for i in range(n):
        slopes[i], residuals[i] = 1.0, response[i]
    best_error = np.inf
    for _ in range(PURSUIT_STEPS if n > 2 * (k + N_POWERS) else 1):
        for j in range(k + 1):
            for i in range(n):
                jacobian[j, i] = slopes[i] * values[variables[j], i] if j < k else 1.0
        least_squares(jacobian, weights, residuals, work, step)
        add_multiple(direction, 1.0, step)
        project(values, variables, direction, index)
        error = _fit_cubic(index, weights, response, jacobian, work, cubic, row_work)
        if not error < 0.999 * best_error:
            break
        best_error = error
        for j in range(k):
            plane[j] = direction[j]


@inner
def _fit_cubic(
    index: Floats, weights: Floats, response: Floats, powers: Floats, work: Floats, cubic: Floats, row_work: Floats
) -> float:
    """Return the squared error, and leave the slopes along the index and the residuals in `row_work`."""
    n, squares, error = len(index), 0.0, 0.0
    for i in range(n):
        squares += weights[i] * index[i] * index[i]
    scale = np.sqrt(n / squares) if squares else 0.0
    for i in range(n):
        z = min(max(index[i] * scale, -MAX_Z), MAX_Z)
        powers[0, i], powers[1, i], powers[2, i], powers[3, i] = 1.0, z, z * z, z * z * z
    least_squares(powers, weights, response, work, cubic)
    for i in range(n):
        z = powers[1, i]
        row_work[1, i] = scale * (cubic[1] + z * (2 * cubic[2] + 3 * z * cubic[3])) * (abs(z) < MAX_Z)
        row_work[2, i] = response[i] - (cubic[0] + z * (cubic[1] + z * (cubic[2] + z * cubic[3])))
        error += weights[i] * row_work[2, i] * row_work[2, i]
    return error


@kernel
def grow_odt(state: ObliqueState, _: None) -> None:
    order = np.empty(len(state.design.features), np.int64)
    while open_node(state):
        _try_groups(state, order)
        close_node(state)


@inner
def _try_groups(state: ObliqueState, order: Ints) -> None:
    """Try a direction for each random group of variables, and then √p random variables on their own."""
    cursor, design = state.cursor[0], state.design
    variables, plane = state.projection.variables, state.projection.plane
    rows = state.columns[-1, cursor["start"] : cursor["end"]]
    set_response(state, rows, int64(0))
    n, count = len(rows), build_design_matrix(state, rows)
    for j in range(count):
        order[j] = j
    for singly in range(2):
        partial_shuffle(state.cursor, order[:count], count)
        size = 1 if singly else max(1, int64(min(np.ceil(n**0.4), np.ceil(2 * count / 3))))
        for start in range(0, int64(np.ceil(np.sqrt(count))) if singly else count, size):
            k = min(size, count - start)
            for j in range(k):
                variables[j], plane[j] = order[start + j], 1.0
            if k > 1:
                projection_pursuit(design.values, variables[:k], design.weights, design.response[:n], plane)
            plane[k] = 0.0
            try_projection(state, k, n, int64(BEST_CUT), 1.0)


ODT = oblique_learner(
    "odt",
    "Splits on sums over random groups of features, found by projection pursuit.",
    ObliqueSettings,
    partial(fit_oblique, oblique=ODT_PARAMS, method=partial(run_kernel, grow_odt, None)),
)
