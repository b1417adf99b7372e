"""Fitting all the coefficients together: ridge regression, or Newton's method on the softmax."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from plaintree.arrays import Floats

NEWTON_STEPS = 12
GRADIENT_STEPS = 6
DAMPING = 0.05
CLOSE_ENOUGH = 2.0
"""A Newton step that promises less deviance than this is the last."""


class Point(NamedTuple):
    """The loss around some scores. Arrays are (scores, rows), or (rows)."""

    losses: Floats
    descent: Floats
    """Minus half the loss's gradient."""
    curvature: Floats
    """One number for all of a row's scores, which is exact unless there are three classes or more."""
    outputs: Floats


@dataclass(frozen=True, eq=False)
class Objective:
    """Weighted squared error or deviance."""

    truth: Floats
    """(outputs, rows): standardised numbers, or each class's share."""
    weights: Floats
    is_classes: bool

    @cached_property
    def contrasts(self) -> Floats:
        """(outputs, scores). Only differences between classes count, so they need one score fewer."""
        count = len(self.truth)
        if not self.is_classes:
            return np.eye(count)
        helmert = np.triu(np.ones((count, count - 1))) - np.eye(count, count - 1, -1) * np.arange(1, count)
        return np.asarray(-helmert / np.linalg.norm(helmert, axis=0))

    def outputs(self, scores: Floats) -> Floats:
        if not self.is_classes:
            return scores
        logits = np.dot(self.contrasts, scores)
        odds = np.exp(logits - logits.max(axis=0))
        return np.asarray(odds / odds.sum(axis=0))

    def at(self, scores: Floats) -> Point:
        if not self.is_classes:
            errors = self.truth - scores
            return Point((errors**2).sum(axis=0) * self.weights, errors * self.weights, self.weights, scores)
        logits = np.dot(self.contrasts, scores)
        logits -= logits.max(axis=0)
        shares = np.exp(logits)
        totals = shares.sum(axis=0)
        shares /= totals
        losses = 2 * self.weights * (np.log(totals) - (self.truth * logits).sum(axis=0))
        errors = np.dot(self.contrasts.T, self.truth - shares)
        squares = shares * shares
        purity = squares.sum(axis=0)
        curvature = 1 - purity
        if len(shares) > 2:  # The Hessian's eigenvalues, each weighted by itself.
            curvature = np.abs(purity - 2 * (squares * shares).sum(axis=0) + purity**2) / (curvature + 1e-6)
        # A row that is confidently wrong has hardly any curvature, and would promise far more gain than it gives.
        curvature += DAMPING * (errors * errors).sum(axis=0) + 1e-6
        return Point(losses, errors * self.weights, curvature * self.weights, shares)

    def bend(self, point: Point, change: Floats) -> Floats:
        """The softmax's Hessian times a change of the scores."""
        moved = point.outputs * (self.contrasts @ change)
        return np.asarray(self.contrasts.T @ (moved - point.outputs * moved.sum(axis=0)) * self.weights)


class Solution(NamedTuple):
    coefficients: Floats
    """(columns, scores)"""
    point: Point
    loss: float
    """With the ridge penalty."""
    curvature: Floats
    """The rows' weights in `whitening`."""
    whitening: Floats
    """Makes the columns orthonormal; its square `whitening.T @ whitening` inverts the penalised Gram matrix."""

    @property
    def worth(self) -> Floats:
        """For each column, about how much the loss would rise if the others had to do without it."""
        return np.asarray((self.coefficients**2).sum(axis=1) / (self.whitening**2).sum(axis=0))


def solve(objective: Objective, columns: Floats, ridge: float, start: Floats, thorough: bool = False) -> Solution:
    """The first column is the constant, which is all but free of the penalty."""
    penalties = np.full((len(columns), 1), ridge)
    penalties[0] *= 1e-3

    def evaluate(coefficients: Floats) -> tuple[Point, float]:
        point = objective.at(coefficients.T @ columns)
        return point, float(point.losses.sum() + (penalties * coefficients**2).sum())

    coefficients, (point, loss) = start, evaluate(start)
    for _ in range(NEWTON_STEPS):
        curvature = point.curvature
        scaled = columns * np.sqrt(curvature)
        whitening = np.linalg.inv(np.linalg.cholesky(scaled @ scaled.T + np.diag(penalties[:, 0])))
        slope = columns @ point.descent.T - penalties * coefficients
        step = whitening.T @ (whitening @ slope)
        if objective.is_classes and step.shape[1] > 1:
            step = _conjugate_gradients(objective, point, columns, penalties, whitening.T @ whitening, slope)
        before = loss
        for length in 0.4 ** np.arange(8):
            new_point, new_loss = evaluate(coefficients + length * step)
            if new_loss <= loss:
                coefficients, point, loss = coefficients + length * step, new_point, new_loss
                break
        if not objective.is_classes or before - loss < (CLOSE_ENOUGH + 0.01 * loss) * (1e-4 if thorough else 1):
            break
    return Solution(coefficients, point, loss, curvature, whitening)


def _conjugate_gradients(
    objective: Objective, point: Point, columns: Floats, penalties: Floats, guide: Floats, slope: Floats
) -> Floats:
    """Newton's step, without forming a Hessian whose size grows with the square of the classes."""
    step, direction = np.zeros_like(slope), guide @ slope
    size = first = np.vdot(slope, direction)
    for _ in range(GRADIENT_STEPS):
        if size <= 0.01 * first:
            break
        bent = columns @ objective.bend(point, direction.T @ columns).T + penalties * direction
        length = size / np.vdot(direction, bent)
        step, slope = step + length * direction, slope - length * bent
        guided = guide @ slope
        previous, size = size, np.vdot(slope, guided)
        direction = guided + size / previous * direction
    return step
