"""Probability calibration: temperature scaling with an offset for each class, and shrinkage to the base rates.

The result is written into the trees' values, so rules, contributions and exports need no extra step for it.
"""

from dataclasses import dataclass, replace

import numpy as np

from plaintree.arrays import Floats
from plaintree.learners.common.rounding import round_significant
from plaintree.model.model import Model
from plaintree.model.page import POINT, Page, page_model, read_page
from plaintree.model.tree import Tree
from plaintree.table.dataset import Dataset

SLOPE_BOUNDS, BLEND_BOUNDS, OFFSET_BOUNDS = (0.05, 3.0), (0.01, 0.99), (-20.0, 20.0)
RIDGE_PENALTY = 0.1
"""Towards the identity, so that the optimum is unique."""


@dataclass(frozen=True, eq=False)
class Calibrator:
    """Probabilities become `softmax(slope × log(blend × rates + (1 − blend) × probabilities) + offsets)`."""

    rates: Floats
    """The mean of the uncalibrated probabilities."""
    offsets: Floats
    slope: float = 1.0
    blend: float = 0.0

    def blended(self, probabilities: Floats) -> Floats:
        average = self.rates * probabilities.sum(axis=1, keepdims=True)
        return np.asarray(np.maximum(self.blend * average + (1 - self.blend) * probabilities, 1e-300))

    def apply(self, probabilities: Floats) -> Floats:
        scores = self.slope * np.log(self.blended(probabilities)) + self.offsets
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def fit_calibrator(model: Model, outputs: Floats, truth: Dataset, fit_slope: bool = True) -> Calibrator:
    """Fit by maximum likelihood, which makes each class's mean probability equal its observed rate.

    Scores under a softmax cannot be blended, and a mean of many trees' shares cannot be raised to a power.
    """
    is_scores, rates = model.link == "softmax", np.average(outputs, axis=0, weights=truth.weights)
    slopes = SLOPE_BOUNDS if fit_slope and (is_scores or len(model.trees) == 1) else (1.0, 1.0)
    blends = (0.0, 0.0) if is_scores else BLEND_BOUNDS
    best = _maximise_likelihood(outputs, truth, rates, slopes, blends)
    if slopes == SLOPE_BOUNDS:  # Two digits keep a formula's numbers short.
        slope = round_significant(best.slope, 2)
        best = _maximise_likelihood(outputs, truth, rates, (slope, slope), blends)
    # Only differences count, so a class whose points are all 0 keeps them, and a formula stays as short as it was.
    first = model.trees[0]
    anchor = np.argmin(first.values[first.is_leaf].any(axis=0) | first.arrays.coefficients.any(axis=0))
    return replace(best, offsets=(best.offsets - best.offsets[anchor]).round(3))


def _maximise_likelihood(
    outputs: Floats, truth: Dataset, rates: Floats, slopes: tuple[float, float], blends: tuple[float, float]
) -> Calibrator:
    from scipy.optimize import minimize  # Here, so that serving never imports SciPy.

    actual, weights = truth.outputs(), truth.weights / truth.weights.mean()
    neutral = np.array([1.0, blends[0], *np.zeros(len(rates))])

    def unpack(point: Floats) -> Calibrator:
        return Calibrator(rates, point[2:], float(point[0]), float(point[1]))

    def loss(point: Floats) -> tuple[float, Floats]:
        calibrator, deviation = unpack(point), point - neutral
        blended, fitted = calibrator.blended(outputs), calibrator.apply(outputs)
        errors = weights[:, None] * (fitted - actual)
        blend_gradient = (
            calibrator.slope * (errors * (rates - outputs) / blended).sum() if blends[0] < blends[1] else 0.0
        )
        gradient = np.array([(errors * np.log(blended)).sum(), blend_gradient, *errors.sum(axis=0)])
        log_loss = -(weights * np.log(np.maximum((fitted * actual).sum(axis=1), 1e-300))).sum()
        return log_loss + RIDGE_PENALTY * (deviation**2).sum() / 2, gradient + RIDGE_PENALTY * deviation

    return unpack(minimize(loss, neutral, jac=True, bounds=[slopes, blends, *[OFFSET_BOUNDS] * len(rates)]).x)


def calibrated(model: Model, calibrator: Calibrator, training: Dataset) -> Model:
    if model.link == "softmax" and model.is_page:
        return _calibrated_page(model, calibrator, training)
    if model.link == "softmax":
        shifts = [calibrator.offsets / model.tree_weights[0], *[0 * calibrator.offsets] * (len(model.trees) - 1)]
        trees = [_rescaled(tree, calibrator.slope, shift) for tree, shift in zip(model.trees, shifts, strict=True)]
        return replace(model, trees=trees)
    if len(model.trees) == 1:
        return replace(model, trees=[model.only_tree.with_values(calibrator.apply(model.only_tree.values))])
    factors = np.exp(calibrator.offsets - calibrator.offsets.max())
    trees = [tree.with_values(calibrator.blended(tree.values) * factors) for tree in model.trees]
    return replace(model, trees=trees, link="normalize")


def _calibrated_page(model: Model, calibrator: Calibrator, training: Dataset) -> Model:
    """In whole points again. Each line is set to 0 at the typical value, which rebalanced rows may have misplaced."""
    page, lines, x, weights = read_page(model), [], training.x, training.weights
    starts = page.starts * calibrator.slope + calibrator.offsets

    def whole(scores: Floats) -> Floats:
        return np.asarray((scores / POINT).round() * POINT)

    for line in page.lines:
        typical = whole(calibrator.slope * line.typical_scores(model.schema, x, weights))
        missing = line.missing
        if not line.lacks_value(model.schema, x).any():  # Then it takes the average, which is now of the real rows.
            missing = np.average(line.scores(model.schema, x), axis=0, weights=weights)
        amounts, missing, *by_group = (
            whole(whole(calibrator.slope * scores) - typical)
            for scores in (line.amounts, missing, *(own for _, own in line.groups))
        )
        groups = [group._replace(amounts=own) for group, own in zip(line.groups, by_group, strict=True)]
        lines.append(replace(line, amounts=amounts, groups=groups, missing=missing))
        starts = starts + typical
    return page_model(model, Page("points", whole(starts), lines), x, weights)


def _rescaled(tree: Tree, slope: float, shift: Floats) -> Tree:
    values, coefficients = tree.values * slope + shift, tree.arrays.coefficients.copy()
    if tree.has_formulas:  # These numbers are printed, so the product's rounding error must go.
        in_formulas = tree.nodes["n_terms"].sum()
        rounded = np.vectorize(lambda number: round_significant(number, 12))
        values, coefficients[:in_formulas] = rounded(values), rounded(coefficients[:in_formulas] * slope)
    return replace(tree, arrays=tree.arrays._replace(values=values, coefficients=coefficients))


def orient_scores(model: Model, positive: int | None) -> Model:
    """Shift a two-class formula so that the negative class scores 0. The probabilities stay the same."""
    if positive is None or model.schema.target.n_outputs != 2 or len(model.trees) > 1 or not model.has_formulas:
        return model
    tree = model.only_tree
    values, coefficients = tree.values.copy(), tree.arrays.coefficients.copy()
    for points in (values, coefficients[: tree.nodes["n_terms"].sum()]):
        points -= points[:, [1 - positive]]
    return replace(model, trees=[replace(tree, arrays=tree.arrays._replace(values=values, coefficients=coefficients))])
