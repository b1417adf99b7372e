"""CO2 (Norouzi and others 2015): the best axis split, turned by descending a bound on its squared error."""

from functools import partial

import numpy as np
from pydantic import Field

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
from plaintree.learners.oblique.solvers import add_multiple, dot
from plaintree.learners.oblique.splitting import OWN, offer, project, search_cut, threshold_at
from plaintree.learners.oblique.state import Growth, Style
from plaintree.model.model import Model
from plaintree.table.dataset import Dataset

STEPS_PER_ROUND = 5
FIRST_STEP = 0.2
"""As a share of the plane's greatest length. Later steps shrink with the root of their number."""


class Co2Settings(ObliqueSettings):
    nu: float = Field(default=25.0, ge=1e-6, le=1e6, description="The bound on the squared length of a split's plane.")
    rounds: int = Field(default=10, ge=1, le=1000, description="How often the rows' sides are fixed anew.")


@kernel
def descend(
    values: Floats, chosen: Ints, weights: Floats, response: Floats, nu: float, rounds: int, plane: Floats
) -> None:
    """Minimise `Σ max(-w·x + (left - y)², w·x + (right - y)²) - |w·x|` from `plane`, within `|w|² <= nu`.

    A round holds the sign of w·x fixed, which makes the sum convex in w, and takes projected subgradient steps.
    """
    n, k = len(response), len(chosen)
    by_row, gradient, sides = np.empty((3, n)), np.empty(k + 1), np.zeros((2, 2))
    margins, signs, pulls = by_row[0], by_row[1], by_row[2]
    _shrink(plane, nu, np.inf)
    for step in range(rounds * STEPS_PER_ROUND):
        project(values, chosen, plane, margins)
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
            pulls[i] = weights[i] * ((1.0 if worse_right else -1.0) - signs[i])
            gradient[k] += pulls[i]
        for j in range(k):
            gradient[j] = dot(pulls, values[chosen[j]])
        length = np.sqrt(dot(gradient, gradient))
        if not length:
            return
        add_multiple(plane, -FIRST_STEP * np.sqrt(nu / (1 + step)) / length, gradient)
        _shrink(plane, nu, 1.0)


@inner
def _shrink(plane: Floats, nu: float, largest_factor: float) -> None:
    factor = min(np.sqrt(nu / dot(plane, plane)), largest_factor)
    for j in range(len(plane)):
        plane[j] *= factor


@kernel
def grow_co2(growth: Growth, settings: tuple[float, int]) -> None:
    while open_node(growth):
        _offer_turned(growth, settings[0], settings[1])
        close_node(growth)


@inner
def _offer_turned(growth: Growth, nu: float, rounds: int) -> None:
    at, candidates, combination = growth.cursor[0], growth.candidates, growth.combination
    rows = growth.columns[-1, at["start"] : at["end"]]
    set_response(growth, rows, int64(0))
    n, count = len(rows), describe(candidates, growth.features, at["n_drawn"], growth.style.dummies, rows)
    chosen, plane = combination.chosen[:count], combination.plane[: count + 1]
    for j in range(count):
        chosen[j], plane[j] = j, candidates.features[j] == at["feature"]
    project(candidates.values, chosen, plane, combination.sums[:n])
    position = search_cut(growth, rows, 0.0)[1]
    if position and count > 1:
        plane[count] = -threshold_at(combination, n, position)
        descend(candidates.values, chosen, candidates.weights, candidates.response[:n], nu, rounds, plane)
        offer(growth, count, n, int64(OWN), 1.0)


def fit_co2(dataset: Dataset, settings: Co2Settings, run: base.Run) -> Model:
    method = partial(complete, grow_co2, (settings.nu, settings.rounds))
    return fit_oblique(dataset, settings, run, Style(single_features=True), method)


CO2 = oblique_learner(
    "co2", "Splits on sums of all features, reached by gradient steps from the best single one.", Co2Settings, fit_co2
)
