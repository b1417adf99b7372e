"""HHCART (Wickramarachchi and others 2016): axis splits, also after reflecting the first principal component."""

from functools import partial

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.compiled import inner, int64, kernel
from plaintree.learners.oblique.design_matrix import build_design_matrix, set_response
from plaintree.learners.oblique.fitting import ObliqueSettings, fit_oblique, oblique_learner
from plaintree.learners.oblique.grower import close_node, open_node, run_kernel
from plaintree.learners.oblique.solvers import dot
from plaintree.learners.oblique.splitting import BEST_CUT, project, search_cut, try_projection
from plaintree.learners.oblique.state import ObliqueParams, ObliqueState

POWER_STEPS = 50


@inner
def _normalise(vector: Floats) -> bool:
    length = np.sqrt(dot(vector, vector))
    for j in range(len(vector)):
        vector[j] /= length
    return bool(length > 1e-9)


@inner
def _first_component(values: Floats, variables: Ints, weights: Floats, scores: Floats, work: Floats) -> None:
    """By power iteration, into `work[0]`."""
    component, updated = work[0, : len(variables)], work[1, : len(variables)]
    for j in range(len(variables)):
        component[j] = 1 + np.sqrt(j)  # Uneven, since a symmetric start can be orthogonal to the component.
    _normalise(component)
    for _ in range(POWER_STEPS):
        project(values, variables, component, scores)
        for i in range(len(scores)):
            scores[i] *= weights[i]
        for j in range(len(variables)):
            updated[j] = dot(scores, values[j])
        if not _normalise(updated):
            return
        agreement = dot(component, updated)
        for j in range(len(variables)):
            component[j] = updated[j]
        if agreement > 1 - 1e-6:
            return


@kernel
def grow_hhcart(state: ObliqueState, _: None) -> None:
    normal_sums, work = np.empty(state.columns.shape[1]), np.empty((2, len(state.design.features)))
    while open_node(state):
        _try_reflected_axes(state, normal_sums, work)
        close_node(state)


@inner
def _try_reflected_axes(state: ObliqueState, normal_sums: Floats, work: Floats) -> None:
    """The Householder reflection with the unit normal u turns axis j into `x[j] - 2 × u[j] × (u · x)`."""
    cursor, design, projection = state.cursor[0], state.design, state.projection
    rows = state.columns[-1, cursor["start"] : cursor["end"]]
    set_response(state, rows, int64(0))
    n, count = len(rows), build_design_matrix(state, rows)
    if count < 2:
        return
    variables, normal, sums = projection.variables[:count], work[0, :count], projection.sums[:n]
    _first_component(design.values, variables, design.weights, normal_sums[:n], work)
    normal[0] -= 1.0
    if not _normalise(normal):
        return
    project(design.values, variables, normal, normal_sums[:n])
    best, best_gain = -1, cursor["gain"]
    for j in range(count):
        for i in range(n):
            sums[i] = design.values[j, i] - 2 * normal[j] * normal_sums[i]
        best_gain, position = search_cut(state, rows, best_gain)
        best = j if position else best
    if best >= 0:
        for j in range(count + 1):
            projection.plane[j] = (j == best) - 2 * normal[best] * normal[j] if j < count else 0.0
        try_projection(state, count, n, int64(BEST_CUT), 1.0)


HHCART = oblique_learner(
    "hhcart",
    "Splits on one feature, or on one axis after reflecting the node's first principal component onto the first.",
    ObliqueSettings,
    partial(fit_oblique, oblique=ObliqueParams(single_features=True), method=partial(run_kernel, grow_hhcart, None)),
)
