"""HHCART (Wickramarachchi and others 2016): axis splits, also after reflecting the first principal component."""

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
)
from plaintree.learners.oblique.solvers import dot
from plaintree.learners.oblique.splitting import SEARCHED, offer, project, search_cut
from plaintree.learners.oblique.state import Growth, Style
from plaintree.model.model import Model
from plaintree.table.dataset import Dataset

POWER_STEPS = 50


@inner
def _normalise(vector: Floats) -> bool:
    length = np.sqrt(dot(vector, vector))
    for j in range(len(vector)):
        vector[j] /= length
    return bool(length > 1e-9)


@inner
def _first_component(values: Floats, chosen: Ints, weights: Floats, scores: Floats, room: Floats) -> None:
    """By power iteration, into `room[0]`."""
    component, following = room[0, : len(chosen)], room[1, : len(chosen)]
    for j in range(len(chosen)):
        component[j] = 1 + np.sqrt(j)  # Uneven, since a symmetric start can be exactly across the component.
    _normalise(component)
    for _ in range(POWER_STEPS):
        project(values, chosen, component, scores)
        for i in range(len(scores)):
            scores[i] *= weights[i]
        for j in range(len(chosen)):
            following[j] = dot(scores, values[j])
        if not _normalise(following):
            return
        agreement = dot(component, following)
        for j in range(len(chosen)):
            component[j] = following[j]
        if agreement > 1 - 1e-6:
            return


@kernel
def grow_hhcart(growth: Growth, _: None) -> None:
    along, room = np.empty(growth.columns.shape[1]), np.empty((2, len(growth.candidates.features)))
    while open_node(growth):
        _offer_reflected(growth, along, room)
        close_node(growth)


@inner
def _offer_reflected(growth: Growth, along: Floats, room: Floats) -> None:
    """With the mirror's unit normal u, the reflected axis j is `x[j] - 2 × u[j] × (u · x)`."""
    at, candidates, combination = growth.cursor[0], growth.candidates, growth.combination
    rows = growth.columns[-1, at["start"] : at["end"]]
    set_response(growth, rows, int64(0))
    n, count = len(rows), describe(candidates, growth.features, at["n_drawn"], growth.style.dummies, rows)
    if count < 2:
        return
    chosen, normal, sums = combination.chosen[:count], room[0, :count], combination.sums[:n]
    for j in range(count):
        chosen[j] = j
    _first_component(candidates.values, chosen, candidates.weights, along[:n], room)
    normal[0] -= 1.0
    if not _normalise(normal):
        return
    project(candidates.values, chosen, normal, along[:n])
    best, best_gain = -1, at["gain"]
    for j in range(count):
        for i in range(n):
            sums[i] = candidates.values[j, i] - 2 * normal[j] * along[i]
        best_gain, position = search_cut(growth, rows, best_gain)
        best = j if position else best
    if best >= 0:
        for j in range(count + 1):
            combination.plane[j] = (j == best) - 2 * normal[best] * normal[j] if j < count else 0.0
        offer(growth, count, n, int64(SEARCHED), 1.0)


def fit_hhcart(dataset: Dataset, settings: ObliqueSettings, run: base.Run) -> Model:
    return fit_oblique(dataset, settings, run, Style(single_features=True), partial(complete, grow_hhcart, None))


HHCART = oblique_learner(
    "hhcart",
    "Splits on one feature, or on one axis after reflecting the node's first principal component onto the first.",
    ObliqueSettings,
    fit_hhcart,
)
