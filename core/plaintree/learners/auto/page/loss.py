"""The deviance of a page's scores, and its penalised minimum by Newton's method.

Scores are (dimensions, rows). Numbers have one dimension each: in standard deviations from their mean or, for factors,
as the logarithm of their ratio to it. Classes have one dimension fewer than there are classes.

A quantile's deviance is twice the pinball loss, with its corner rounded off so that Newton's method applies.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from plaintree.arrays import Floats
from plaintree.model.model import Link
from plaintree.resampling.losses import weighted_quantile

MAX_NEWTON_STEPS, MAX_CONJUGATE_STEPS = 30, 12
WIDTH, LEAST_WIDTH = 0.3, 0.03
"""Of a quantile's corner: a share of the median error or, where most rows are hit exactly, of the mean error."""


class Point(NamedTuple):
    """The loss at some scores. A row's Hessian is close to its `curvature` times the `metric` that all rows share."""

    scores: Floats
    outputs: Floats
    deviance: float
    residuals: Floats
    """Minus half the gradient."""
    curvature: Floats
    metric: Floats


@dataclass(frozen=True, eq=False)
class Loss:
    link: Link
    truth: Floats
    """(outputs, rows), standardised."""
    weights: Floats
    centre: Floats
    scale: Floats
    """A standardised output times the scale, plus the centre, is the output itself."""
    level: float | None = None
    """Of the quantile that is predicted."""
    width: float = 0.0
    """The standardised error within which its corner is rounded off."""

    @classmethod
    def with_link(cls, link: Link, truth: Floats, weights: Floats, level: float | None = None) -> Self:
        """`truth` is (rows, outputs)."""
        centre, scale = np.zeros(truth.shape[1]), np.ones(truth.shape[1])
        mean = truth[0] + np.average(truth - truth[0], axis=0, weights=weights)
        if level:
            mean = np.array([weighted_quantile(truth[:, 0], weights, level)])
        if link == "exp":
            scale = mean
        elif level:
            centre, scale = mean, np.average(np.abs(truth - mean), axis=0, weights=weights)
        elif link == "identity":
            largest = np.abs(truth - mean).max(axis=0) + 1e-300
            centre, scale = (
                mean,
                largest * np.sqrt(np.average(((truth - mean) / largest) ** 2, axis=0, weights=weights)),
            )
        loss = cls(link, truth, weights, centre, np.where(scale > 0, scale, 1), level).of_rows(truth, weights)
        return loss.around(np.full(loss.truth.shape, float(link == "exp"))) if level else loss

    def around(self, outputs: Floats) -> Self:
        """A quantile's loss, with the width that suits the errors of these outputs."""
        sizes = np.abs(self.truth - outputs)[0]
        typical = weighted_quantile(sizes, self.weights, 0.5)
        return replace(self, width=max(WIDTH * typical, LEAST_WIDTH * np.average(sizes, weights=self.weights), 1e-6))

    def of_rows(self, truth: Floats, weights: Floats) -> Self:
        return replace(self, truth=np.ascontiguousarray(((truth - self.centre) / self.scale).T), weights=weights)

    def unscaled(self, outputs: Floats) -> Floats:
        """(rows, outputs)"""
        return np.asarray(outputs.T * self.scale + self.centre)

    @cached_property
    def contrasts(self) -> Floats:
        """(outputs, dimensions). For classes, a basis in which a step of 1 moves the log-odds of two of them by 1."""
        count = len(self.truth)
        if self.link != "softmax":
            return np.eye(count)
        helmert = np.diag(np.arange(1.0, count), -1)[:, :-1] - np.triu(np.ones((count, count - 1)))
        return np.asarray(helmert / np.sqrt(2 * (helmert**2).sum(axis=0)))

    def whitened(self, point: Point) -> Floats:
        """The residuals in coordinates in which the metric is the identity."""
        if len(point.metric) == 1:
            return point.residuals
        return np.asarray(np.linalg.inv(np.linalg.cholesky(point.metric)) @ point.residuals)

    @property
    def n_dimensions(self) -> int:
        return int(self.contrasts.shape[1])

    def outputs_and_losses(self, scores: Floats, truth: Floats) -> tuple[Floats, Floats]:
        """The losses are each row's deviance, before its weight."""
        if self.level:
            outputs = np.exp(np.minimum(scores, 50)) if self.link == "exp" else scores
            errors, least = self._shifted(truth - outputs)[0], 2 * self.width * math.sqrt(self.level * (1 - self.level))
            return outputs, (2 * self.level - 1) * errors + np.sqrt(errors**2 + self.width**2) - least
        if self.link == "identity":
            return scores, ((truth - scores) ** 2).sum(axis=0)
        if self.link == "exp":  # Poisson's, which needs no counts, and keeps the predictions' mean right.
            outputs = np.exp(np.minimum(scores, 50))
            return outputs, 2 * (outputs - truth * (1 + scores - np.log(np.maximum(truth, 1e-300)))).sum(axis=0)
        logits = self.contrasts @ scores if len(scores) > 1 else self.contrasts * scores
        logits -= logits.max(axis=0)
        outputs = np.exp(logits)
        totals = outputs.sum(axis=0)
        return outputs / totals, 2 * (np.log(totals) - (truth * logits).sum(axis=0))

    def at(self, scores: Floats) -> Point:
        outputs, losses = self.outputs_and_losses(scores, self.truth)
        if self.level:
            return Point(scores, outputs, float(losses @ self.weights), *self._quantile_slopes(outputs), np.eye(1))
        residuals, metric = (self.truth - outputs) * self.weights, np.eye(len(scores))
        curvature = self.weights if self.link == "identity" else outputs.mean(axis=0) * self.weights
        if self.link == "softmax":
            residuals = self.contrasts.T @ residuals
            curvature = self.weights * (1 + 1e-12 - (outputs**2).sum(axis=0)) / (2 * len(scores))
            if len(scores) > 1:
                weighted = outputs * self.weights
                covariance = np.diag(weighted.sum(axis=1)) - weighted @ outputs.T
                metric = 0.98 * self.contrasts.T @ covariance @ self.contrasts / curvature.sum() + 0.02 * metric
        return Point(scores, outputs, float(losses @ self.weights), residuals, curvature, metric)

    def _quantile_slopes(self, outputs: Floats) -> tuple[Floats, Floats]:
        """The residuals and the curvature. Only rows near the corner have a Hessian, so a small rule might have none.
        Its total is therefore shared out as in iteratively reweighted least squares."""
        assert self.level
        errors, rates = self._shifted(self.truth - outputs), outputs[0] if self.link == "exp" else 1.0
        nearness = 1 / np.sqrt(errors[0] ** 2 + self.width**2)
        shares = self.weights * rates**2 * nearness / 2
        density = shares @ (self.width * nearness) ** 2 / shares.sum()
        return (self.level - 0.5 + errors * nearness / 2) * self.weights * rates, shares * density

    def _shifted(self, errors: Floats) -> Floats:
        """So that the rounded loss is least at an error of 0, as the pinball loss is."""
        assert self.level
        return errors - self.width * (self.level - 0.5) / math.sqrt(self.level * (1 - self.level))

    def curved(self, point: Point, change: Floats) -> Floats:
        """Each row's exact Hessian times its change of scores, for three classes or more."""
        moved = point.outputs * (self.contrasts @ change)
        return np.asarray(self.contrasts.T @ (moved - point.outputs * moved.sum(axis=0)) * self.weights)


class Solution(NamedTuple):
    coefficients: Floats
    """(terms, dimensions)"""
    point: Point
    objective: float
    """The deviance plus the penalty."""
    covariance: Floats
    """(terms, terms): the inverse of the penalised Gram matrix, as it was before the last step."""
    curvature: Floats
    """The rows' weights in that matrix."""


def minimise(loss: Loss, design: Floats, penalty: Floats, start: Floats, tolerance: float) -> Solution:
    """`design` is (terms, rows). Stops after a step that promised less than `tolerance`."""

    def evaluate(coefficients: Floats) -> tuple[Point, float]:
        point = loss.at(coefficients.T @ design)
        return point, point.deviance + float((coefficients * (penalty @ coefficients)).sum())

    coefficients, (point, objective) = start, evaluate(start)
    for _ in range(MAX_NEWTON_STEPS):
        rooted = design * np.sqrt(curvature := point.curvature)
        covariance = inverse(rooted @ rooted.T + penalty)
        descent = design @ point.residuals.T - penalty @ coefficients
        step = covariance @ descent
        if loss.link == "softmax" and loss.n_dimensions > 1:
            step = _conjugate_gradients(loss, design, penalty, point, covariance, descent)
        promised = float((step * descent).sum())
        for _ in range(20):
            trial, value = evaluate(coefficients + step)
            if value <= objective + 1e-9 * abs(objective):
                coefficients, point, objective = coefficients + step, trial, value
                break
            step = step / 2
        if promised < tolerance or (loss.link == "identity" and not loss.level):
            break
    return Solution(coefficients, point, objective, covariance, curvature)


def inverse(gram: Floats) -> Floats:
    return np.asarray(np.linalg.inv(gram + np.diag(1e-11 * gram.diagonal() + 1e-200)), np.float64)


def _conjugate_gradients(
    loss: Loss, design: Floats, penalty: Floats, point: Point, covariance: Floats, descent: Floats
) -> Floats:
    """A Newton step for many classes, preconditioned by the Hessian that `Point` approximates."""
    metric_inverse, step, remainder = np.linalg.inv(point.metric), np.zeros(descent.shape), descent
    direction = covariance @ remainder @ metric_inverse
    first = size = (remainder * direction).sum()
    for _ in range(MAX_CONJUGATE_STEPS):
        if size <= 0.02 * first:
            break
        curved = design @ loss.curved(point, direction.T @ design).T + penalty @ direction
        length = size / (direction * curved).sum()
        step, remainder = step + length * direction, remainder - length * curved
        preconditioned = covariance @ remainder @ metric_inverse
        previous, size = size, (remainder * preconditioned).sum()
        direction = preconditioned + size / previous * direction
    return step
