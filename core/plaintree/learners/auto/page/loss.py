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

from plaintree.arrays import Floats, Ints, Places
from plaintree.learners.auto.page.sums import RowSets
from plaintree.model.model import Link
from plaintree.resampling.losses import weighted_quantile

MAX_NEWTON_STEPS, MAX_CONJUGATE_STEPS = 30, 12
WIDTH, LEAST_WIDTH = 0.3, 0.03
"""Of a quantile's corner: a share of the median error or, where most rows are hit exactly, of the mean error."""
CURVATURE_DRIFT = 0.15
"""A row keeps its weight in the Gram matrix until its curvature has moved by this share."""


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
            return scores, _total((truth - scores) ** 2)
        if self.link == "exp":  # Poisson's, which needs no counts, and keeps the predictions' mean right.
            outputs = np.exp(np.minimum(scores, 50))
            return outputs, 2 * _total(outputs - truth * (1 + scores - np.log(np.maximum(truth, 1e-300))))
        if len(scores) == 1:  # The second class's log-odds.
            held, outputs = np.maximum(scores[0], -300), np.empty((2, scores.shape[1]))
            odds_against = np.exp(-held)
            np.multiply(odds_against, np.divide(1, totals := 1 + odds_against, out=outputs[1]), out=outputs[0])
            return outputs, 2 * (np.log(totals) + truth[0] * held)
        logits = self.contrasts @ scores
        logits -= logits.max(axis=0)
        outputs = np.exp(logits)
        totals = outputs.sum(axis=0)
        return outputs / totals, 2 * (np.log(totals) - (truth * logits).sum(axis=0))

    def at(self, scores: Floats) -> Point:
        outputs, losses = self.outputs_and_losses(scores, self.truth)
        metric, weights = self._identity, self.weights
        if self.level:
            residuals, curvature = self._quantile_slopes(outputs)
        elif self.link != "softmax":
            residuals = (self.truth - outputs) * weights
            curvature = weights if self.link == "identity" else _total(outputs) * (weights / len(outputs))
        elif len(scores) == 1:
            residuals, curvature = (self.truth[1:] - outputs[1:]) * weights, (outputs[0] * outputs[1] + 5e-13) * weights
        else:
            residuals, weighted = self.contrasts.T @ ((self.truth - outputs) * weights), outputs * weights
            curvature = weights * (1 + 1e-12 - (outputs**2).sum(axis=0)) / (2 * len(scores))
            covariance = np.diag(weighted.sum(axis=1)) - weighted @ outputs.T
            metric = 0.98 * self.contrasts.T @ covariance @ self.contrasts / curvature.sum() + 0.02 * metric
        return Point(scores, outputs, float(losses @ weights), residuals, curvature, metric)

    @cached_property
    def _identity(self) -> Floats:
        return np.eye(self.n_dimensions)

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


def _total(values: Floats) -> Floats:
    """Over the dimensions. NumPy takes long over a sum of one."""
    return np.asarray(values[0] if len(values) == 1 else values.sum(axis=0))


class Gram(NamedTuple):
    """The weighted products of the lines' columns, which cost more than all else in a step."""

    products: Floats
    weights: Floats

    @classmethod
    def of(cls, columns: Floats, weights: Floats) -> Self:
        rooted = columns * np.sqrt(weights)[:, None]
        return cls(rooted.T @ rooted, weights)

    def near(self, columns: Floats, curvature: Floats) -> "Gram":
        """With each weight close to the row's curvature. A step moves that of few rows by much."""
        if curvature is self.weights or not columns.size:
            return Gram(self.products, curvature)
        changes = curvature - self.weights
        (rows,) = (np.abs(changes) > CURVATURE_DRIFT * curvature).nonzero()
        if 2 * len(rows) > len(curvature):
            return Gram.of(columns, curvature)
        moved, weights = columns.take(rows, axis=0), self.weights.copy()
        weights[rows] = curvature[rows]
        return Gram(self.products + moved.T @ (moved * changes[rows, None]), weights)


class Design:
    """The terms of a page: one for each leaf, and then the lines' columns, which are (rows, columns)."""

    def __init__(self, positions: Places, n_leaves: int, columns: Floats) -> None:
        self.columns, self._leaves = columns, RowSets(np.arange(len(positions)), positions, n_leaves)
        self._positions, self._count = positions.astype(np.intp), n_leaves

    def scores(self, coefficients: Floats) -> Floats:
        """(dimensions, rows), from (terms, dimensions)."""
        scores = coefficients[: self._count].T.take(self._positions, axis=1)
        if self.columns.size:
            scores += coefficients[self._count :].T @ self.columns.T
        return scores

    def sums(self, values: Floats) -> Floats:
        """(terms, dimensions), from (dimensions, rows)."""
        sums = np.empty((self._count + self.columns.shape[1], len(values)))
        for k, own in enumerate(values):
            sums[: self._count, k] = np.bincount(self._positions, own, self._count)
        sums[self._count :] = (values @ self.columns).T
        return sums

    def products(self, gram: Gram) -> Floats:
        """(terms, terms)"""
        count, size = self._count, self._count + self.columns.shape[1]
        products, by_leaf = np.zeros((size, size)), self._leaves.sums(gram.weights, self.columns)
        products.ravel()[: count * size : size + 1] = by_leaf[:, -1]
        products[:count, count:], products[count:, :count] = by_leaf[:, :-1], by_leaf[:, :-1].T
        products[count:, count:] = gram.products
        return products

    def dense(self, rows: Ints) -> Floats:
        """(terms, rows)"""
        return np.concatenate([self._positions[rows] == np.arange(self._count)[:, None], self.columns[rows].T])


class Solution(NamedTuple):
    coefficients: Floats
    """(terms, dimensions)"""
    point: Point
    objective: float
    """The deviance plus the penalty."""
    covariance: Floats
    """(terms, terms): the inverse of the terms' penalised products, as they were before the last step."""
    gram: Gram
    """The lines' part of those products."""


def minimise(
    loss: Loss,
    design: Design,
    penalty: Floats,
    start: Floats,
    tolerance: float,
    gram: Gram | None = None,
    point: Point | None = None,
) -> Solution:
    """Stops after a step that promised less than `tolerance`.

    The caller may know a `gram` of the same columns, and the `point` at the start.
    """

    def objective_at(point: Point, coefficients: Floats) -> float:
        return point.deviance + float(np.vdot(coefficients, penalty @ coefficients))

    point = point or loss.at(design.scores(start))
    coefficients, objective = start, objective_at(point, start)
    gram = gram or Gram.of(design.columns, point.curvature)
    for _ in range(MAX_NEWTON_STEPS):
        gram = gram.near(design.columns, point.curvature)
        covariance = inverse(design.products(gram) + penalty)
        descent = design.sums(point.residuals) - penalty @ coefficients
        step = covariance @ descent
        if loss.link == "softmax" and loss.n_dimensions > 1:
            step = _conjugate_gradients(loss, design, penalty, point, covariance, descent)
        promised = float(np.vdot(step, descent))
        for _ in range(20):
            trial = loss.at(design.scores(moved := coefficients + step))
            if (value := objective_at(trial, moved)) <= objective + 1e-9 * abs(objective):
                coefficients, point, objective = moved, trial, value
                break
            step = step / 2
        if promised < tolerance or (loss.link == "identity" and not loss.level):
            break
    return Solution(coefficients, point, objective, covariance, gram)


def inverse(gram: Floats) -> Floats:
    lifted = gram.copy()
    lifted.ravel()[:: len(gram) + 1] = gram.diagonal() * (1 + 1e-11) + 1e-200
    return np.asarray(np.linalg.inv(lifted), np.float64)


def _conjugate_gradients(
    loss: Loss, design: Design, penalty: Floats, point: Point, covariance: Floats, descent: Floats
) -> Floats:
    """A Newton step for many classes, preconditioned by the Hessian that `Point` approximates."""
    metric_inverse, step, remainder = np.linalg.inv(point.metric), np.zeros(descent.shape), descent
    direction = covariance @ remainder @ metric_inverse
    first = size = (remainder * direction).sum()
    for _ in range(MAX_CONJUGATE_STEPS):
        if size <= 0.02 * first:
            break
        curved = design.sums(loss.curved(point, design.scores(direction))) + penalty @ direction
        length = size / (direction * curved).sum()
        step, remainder = step + length * direction, remainder - length * curved
        preconditioned = covariance @ remainder @ metric_inverse
        previous, size = size, (remainder * preconditioned).sum()
        direction = preconditioned + size / previous * direction
    return step
