"""CO2 (Norouzi and others 2015): from the best axis-parallel split, descend an upper bound on the squared error."""

from functools import partial

import numpy as np
from pydantic import Field

from plaintree.arrays import Floats, Ints
from plaintree.compiled import inner, int64, kernel
from plaintree.learners.common import base
from plaintree.learners.oblique.design_matrix import build_design_matrix, set_response
from plaintree.learners.oblique.fitting import ObliqueSettings, fit_oblique, oblique_learner
from plaintree.learners.oblique.grower import close_node, open_node, run_kernel
from plaintree.learners.oblique.solvers import add_multiple, dot
from plaintree.learners.oblique.splitting import INTERCEPT_CUT, project, search_cut, threshold_at, try_projection
from plaintree.learners.oblique.state import ObliqueParams, ObliqueState
from plaintree.model.model import Model
from plaintree.table.dataset import Dataset

STEPS_PER_ROUND = 5
FIRST_STEP = 0.2
"""As a share of the plane's greatest length. Later steps shrink with the root of their number."""


class Co2Settings(ObliqueSettings):
    nu: float = Field(default=25.0, ge=1e-6, le=1e6, description="The bound on the squared length of a split's plane.")
    rounds: int = Field(default=10, ge=1, le=1000, description="How often the rows' sides are fixed anew.")


@kernel
def optimise_plane(
    values: Floats, variables: Ints, weights: Floats, response: Floats, nu: float, rounds: int, plane: Floats
) -> None:
    """Minimise `Σ max(-w·x + (left - y)², w·x + (right - y)²) - |w·x|` from `plane`, within `|w|² <= nu`.

    This is the convex-concave procedure: a round holds the sign of w·x fixed, which makes the sum convex in w, and
    takes projected subgradient steps.
    """
    n, k = len(response), len(variables)
    row_work, gradient, sides = np.empty((3, n)), np.empty(k + 1), np.zeros((2, 2))
    margins, signs, slopes = row_work[0], row_work[1], row_work[2]
    _rescale(plane, nu, np.inf)
    for step in range(rounds * STEPS_PER_ROUND):
        project(values, variables, plane, margins)
        sides[0, 0] = sides[0, 1] = sides[1, 0] = sides[1, 1] = 0.0
        for i in range(n):
            margins[i] += plane[k]
            if step % STEPS_PER_ROUND == 0:
                signs[i] = 1.0 if margins[i] > 0 else -1.0
            side = int64(margins[i] > 0)
            sides[side, 0] += weights[i]
            sides[side, 1] += weights[i] * response[i]
        if not (sides[0, 0] and sides[1, 0]):
            return
        left, right, gradient[k] = sides[0, 1] / sides[0, 0], sides[1, 1] / sides[1, 0], 0.0
        for i in range(n):
            worse_right = 2 * margins[i] + (right - response[i]) ** 2 > (left - response[i]) ** 2
            slopes[i] = weights[i] * ((1.0 if worse_right else -1.0) - signs[i])
            gradient[k] += slopes[i]
        for j in range(k):
            gradient[j] = dot(slopes, values[variables[j]])
        length = np.sqrt(dot(gradient, gradient))
        if not length:
            return
        add_multiple(plane, -FIRST_STEP * np.sqrt(nu / (1 + step)) / length, gradient)
        _rescale(plane, nu, 1.0)


@inner
def _rescale(plane: Floats, nu: float, largest_factor: float) -> None:
    factor = min(np.sqrt(nu / dot(plane, plane)), largest_factor)
    for j in range(len(plane)):
        plane[j] *= factor


@kernel
def grow_co2(state: ObliqueState, settings: tuple[float, int]) -> None:
    while open_node(state):
        _try_optimised_plane(state, settings[0], settings[1])
        close_node(state)


@inner
def _try_optimised_plane(state: ObliqueState, nu: float, rounds: int) -> None:
    cursor, design, projection = state.cursor[0], state.design, state.projection
    rows = state.columns[-1, cursor["start"] : cursor["end"]]
    set_response(state, rows, int64(0))
    n, count = len(rows), build_design_matrix(state, rows)
    variables, plane = projection.variables[:count], projection.plane[: count + 1]
    for j in range(count):
        plane[j] = design.features[j] == cursor["feature"]
    project(design.values, variables, plane, projection.sums[:n])
    position = search_cut(state, rows, 0.0)[1]
    if position and count > 1:
        plane[count] = -threshold_at(projection, n, position)
        optimise_plane(design.values, variables, design.weights, design.response[:n], nu, rounds, plane)
        try_projection(state, count, n, int64(INTERCEPT_CUT), 1.0)


def fit_co2(dataset: Dataset, settings: Co2Settings, run: base.Run) -> Model:
    method = partial(run_kernel, grow_co2, (settings.nu, settings.rounds))
    return fit_oblique(dataset, settings, run, ObliqueParams(single_features=True), method)


CO2 = oblique_learner(
    "co2", "Splits on sums of all features, reached by gradient steps from the best single one.", Co2Settings, fit_co2
)
